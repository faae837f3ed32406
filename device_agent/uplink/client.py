"""Reaches the cloud's services, the webhook and uploads through the registry, by signed HTTP(S), never MQTT."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from device_agent.store.reader import StoreReader
from device_agent.uplink.interface import CloudQuestion, SharedDocument, SharedRecording, UplinkUnavailableError
from device_agent.uplink.local_only import check_may_send
from maskwire import MaskwireError, TokenMap, Vocabulary
from maskwire.jsontools import jsontext
from maskwire.matching.token_map import map_attachment_name
from maskwire.resources.uplink import (
    MAX_QUESTION_CHARS,
    Completion,
    CompletionRequest,
    ReportedCase,
    RuleCheckRequest,
    TimedWord,
    WordTimesRequest,
)

if TYPE_CHECKING:
    from maskwire.client.uplink import UplinkClient
    from maskwire.validator import Violation

_Answer = TypeVar("_Answer")


class RegistryUplink:
    """Implements `Uplink`. It checks the local-only switch before every request. Threads may share it.

    The HTTP client is imported on first use: with the default settings, no generation needs it.
    """

    def __init__(self, directory: str | os.PathLike[str], vocabulary: str | None = None) -> None:
        """`vocabulary` is that of the generations that it serves, which may outlast a swap of the device's model."""
        self._store, self._vocabulary = StoreReader(directory), vocabulary
        self._map: tuple[Path, TokenMap] | None = None

    def complete(self, question: CloudQuestion, timeout: float) -> str | Sequence[int]:
        with self._checked_request():
            outline, text = jsontext.dumps(question.schema), question.text
            if max(len(text), len(outline)) > MAX_QUESTION_CHARS:
                raise UplinkUnavailableError(
                    f"the text or its schema is over the limit of {MAX_QUESTION_CHARS:,} characters"
                )
            request = CompletionRequest(question.name, question.version, question.pointer, outline, text, timeout)
            return self._call_with_timeout(timeout, lambda client: self._local_answer(client.complete(request)))

    def word_times(self, recording: SharedRecording, timeout: float) -> Sequence[TimedWord]:
        with self._checked_request():
            request = WordTimesRequest(recording.name, recording.version, recording.flac, timeout, recording.language)
            return self._call_with_timeout(timeout, lambda client: client.word_times(request)).words

    def check(self, shared: SharedDocument, timeout: float) -> Sequence["Violation"]:
        from maskwire.validator import Violation

        with self._checked_request():
            request = RuleCheckRequest(shared.name, shared.version, jsontext.dumps(shared.document), timeout)
            verdict = self._call_with_timeout(timeout, lambda client: client.check(request))
        return [Violation(broken.pointer, "webhook", broken.message) for broken in verdict.violations]

    def upload(self, shared: SharedDocument) -> None:
        from device_agent.uplink.outbox import Outbox

        with self._checked_request():
            Outbox(self._store.directory).add(shared.name, shared.version, jsontext.dumps(shared.document))

    def case_secret(self, name: str, text: str) -> bytes:
        # An Ed25519 signature is deterministic, and this one never leaves the device.
        with self._checked_request():
            return self._store.key().sign_bytes("maskwire/case", f"{name} {text.strip()}".encode()).signatures[0].sig

    def report(self, name: str, version: str, case: ReportedCase, document: str) -> None:
        from device_agent.uplink.outbox import Outbox

        with self._checked_request():
            Outbox(self._store.directory).add(name, version, document, case)

    @contextlib.contextmanager
    def _checked_request(self) -> Iterator[None]:
        check_may_send(self._store.directory)
        try:
            yield
        except UplinkUnavailableError:
            raise
        except (MaskwireError, OSError) as error:
            raise UplinkUnavailableError(str(error)) from error

    def _call_with_timeout(self, timeout: float, call: Callable[["UplinkClient"], _Answer]) -> _Answer:
        """Calls in a thread, because a socket's timeout limits neither a name lookup nor a slow stream of bytes."""
        from maskwire.client.uplink import UplinkClient

        outcome: Future[_Answer] = Future()

        def run() -> None:
            try:
                with UplinkClient(self._store.identity().registry, self._store.key(), timeout + 1) as client:
                    outcome.set_result(call(client))
            except Exception as error:
                outcome.set_exception(error)

        threading.Thread(target=run, name="uplink", daemon=True).start()
        try:
            return outcome.result(timeout)
        except TimeoutError:
            raise UplinkUnavailableError(f"the registry gave no answer within {timeout:g} s") from None

    def _local_answer(self, answer: Completion) -> str | list[int]:
        """Returns token ids if they can be mapped and agree with the answer's text. Otherwise returns the text."""
        try:
            if answer.tokens and answer.vocabulary:
                tokens, text = self._map_tokens(answer.tokens, answer.vocabulary)
                if answer.text is None or text == answer.text.encode():
                    return tokens
        except MaskwireError:
            if answer.text is None:
                raise
        if answer.text is None:
            raise UplinkUnavailableError("the cloud's answer is empty")
        return answer.text

    def _map_tokens(self, tokens: list[int], remote: str) -> tuple[list[int], bytes]:
        """The local tokens up to the first end token, and their bytes."""
        snapshot = self._store.snapshot()
        if snapshot.vocabulary_path is None:
            raise UplinkUnavailableError("the device has no vocabulary pack yet")
        local = Vocabulary.open(snapshot.vocabulary_path)
        if self._vocabulary not in (None, local.fingerprint):
            raise UplinkUnavailableError("the device has swapped its model, and no longer has this one's token maps")
        if remote != local.fingerprint:
            if (path := snapshot.attachments.get(map_attachment_name(remote))) is None:
                raise UplinkUnavailableError(
                    f"the answer uses vocabulary {remote[:12]}, whose token map has not arrived yet"
                )
            if (opened := self._map) is None or opened[0] != path:
                opened = self._map = path, TokenMap.open(path, local)
            tokens = opened[1].to_local(tokens)
        ends = local.eos_ids
        tokens = tokens[: next((index for index, token in enumerate(tokens) if token in ends), len(tokens))]
        return tokens, b"".join(map(local.token_bytes, tokens))
