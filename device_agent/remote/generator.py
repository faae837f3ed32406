"""`RemoteGenerator` fills a device's schemas from texts, with the model of a vLLM server."""

import functools
import os
import threading
import time
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, TypeVar, Unpack

from device_agent.errors import Cancelled, GenerationError, PromptTooLong
from device_agent.fields.adapters import learned_of
from device_agent.generation.active_grammars import ActiveGrammars, Pinned
from device_agent.generation.assembly.found_draft import FoundDraft
from device_agent.generation.decoding.token_codec import TokenCodec
from device_agent.generation.decoding.turn import minimum_budget
from device_agent.generation.document import conclude
from device_agent.generation.finders import given_examples
from device_agent.generation.guards import for_drafts, narrowed
from device_agent.generation.recovery.found_ladder import FoundLadder
from device_agent.generation.schema_cache import tree_of
from device_agent.llama.ahead import run_ahead
from device_agent.remote.client import ServerClient, ServerDraft, ServerError, TextRefusedError
from device_agent.remote.grounding import Grounding
from device_agent.remote.privacy import check_may_send
from device_agent.remote.probabilities import DraftProbabilities
from device_agent.remote.prompts import ChatPrompt
from device_agent.remote.thresholds import Thresholds
from device_agent.results import FieldResult, GenerationOptions, Result
from device_agent.store.reader import Store, StoreReader
from device_agent.uplink.client import RegistryUplink
from device_agent.uplink.gate import PrivacyGate
from device_agent.uplink.interface import RegisteredSchema
from maskwire import Grammar, MaskwireError, SourceTextError, Vocabulary
from maskwire.jsontools import jsontext
from maskwire.jsontools.pointers import value_at, with_value
from maskwire.labels.example_checks import check_examples
from maskwire.labels.examples import Example, without_repeats
from maskwire.matching.source_text import index_text
from maskwire.settings import Settings

MAX_IN_FLIGHT = 1024
MAX_FITTED_EXAMPLES = 200
MAX_PREPARED = 16
SPARE_TOKENS = 512  # by default, a draft has these beyond its schema's shortest document and its text's length

_DEVICE_ONLY = ("adapter", "reasoning_tokens")
_MAY_BE_THE_TEXTS = (400, 413, 500)
_PROBE = "Hello."
_CUT = "budget", "the token budget may have cut the document short"
_Row = TypeVar("_Row")
_Done = TypeVar("_Done")


@dataclass
class _Prepared:
    """What one version and one set of examples have in common for all texts."""

    prompt: ChatPrompt
    examples: Sequence[Example]
    thresholds: Thresholds | None = None
    lock: threading.Lock = field(default_factory=threading.Lock)


class RemoteGenerator(AbstractContextManager["RemoteGenerator"]):
    """Takes schemas and examples from the store in `directory`, and sends texts to `server` and nowhere else.

    Threads may share it. Up to `in_flight` of them wait for the server at once, and their rules run one at a time.
    """

    def __init__(
        self,
        directory: str | os.PathLike[str],
        server: str,
        *,
        api_key: str | None = None,
        in_flight: int = 32,
        timeout: float = 600.0,
    ) -> None:
        if not 1 <= in_flight <= MAX_IN_FLIGHT or not timeout > 0:
            raise GenerationError(f"in_flight must be from 1 to {MAX_IN_FLIGHT:,}, and timeout above 0")
        self.store, self.in_flight = Store(directory), in_flight
        self._grammars = ActiveGrammars(StoreReader(directory))
        self._client = ServerClient(server, api_key, in_flight, timeout)
        self._uplink_for = functools.cache(functools.partial(RegistryUplink, directory))
        self._prepared = list[tuple[tuple[Grammar, tuple[Example, ...]], _Prepared]]()  # the latest first
        self._preparing, self._checking = threading.Lock(), threading.RLock()

    @property
    def model_name(self) -> str:
        """The name of the server's model."""
        return self._client.model_name

    def pin(self, name: str) -> Pinned:
        """Returns the active version of `name`. Pass it in place of the name to keep that version."""
        return self._grammars.get(name)

    def check(self, pinned: Pinned, settings: Settings | None = None) -> None:
        """Raises an error if no text of this version may go to the server. It sends nothing."""
        check_may_send(self.store.directory, pinned, self._client.host, settings)
        if pinned.adapter and learned_of(pinned.adapter).guard:
            raise GenerationError(f"{pinned.name!r} has a semantic guard, which runs only with the device's own model")

    def generate(self, name: str | Pinned, text: str, **options: Unpack[GenerationOptions]) -> Result:
        """Fills the schema `name` from `text`. Only PromptTooLong and TextRefusedError concern this text alone."""
        pinned = self.pin(name) if isinstance(name, str) else name
        _check_options(text, options)
        grammar = narrowed(pinned.grammar, options.get("grant"), options.get("bind"))
        self.check(pinned, options.get("settings"))
        prepared = self._prepare(pinned, options.get("examples"))
        thresholds = self._thresholds(pinned, prepared, options)
        started = time.perf_counter()
        draft = self._draft(pinned, prepared.prompt, text, options)
        with self._checking:
            _check_cancelled(options)
            document, grounding = _grounded(pinned.grammar, draft, text, options.get("reference_time"))
            fields = thresholds.apply(grounding)
            if draft.closed_by_budget:
                fields = fields or {"": FieldResult(None, None, 0.0, False)}
                fields = {pointer: each.flagged(*_CUT) for pointer, each in fields.items()}
            found = FoundDraft(grammar, _codec(grammar.vocabulary), document, fields)
            return self._conclude(pinned, found, draft, text, options, started)

    def in_order(self, function: Callable[[_Row], _Done], rows: Iterable[_Row]) -> Generator[_Done, None, None]:
        """Yields `function(row)` for each row in order, with `in_flight` of them running at once."""
        return run_ahead(lambda row, _: function(row), rows, {}, self.in_flight)

    def close(self) -> None:
        """Closes the connections."""
        self._client.close()

    def __exit__(self, *_exception: object) -> None:
        self.close()

    def _prepare(self, pinned: Pinned, given: Any) -> _Prepared:
        """Examples are compared by value, because a list or a file may have changed since the last call."""
        key = pinned.grammar, pinned.examples if given is None else given_examples(given, pinned.grammar)
        with self._preparing:
            prepared = next((each for other, each in self._prepared if other == key), None)
            if prepared is None:
                if given is not None:
                    check_examples(key[1], pinned.grammar.schema, pinned.grammar.references)
                prepared = _Prepared(ChatPrompt(pinned.grammar, examples := without_repeats(key[1])), examples)
            others = (each for each in self._prepared if each[1] is not prepared)
            self._prepared = [(key, prepared), *others][:MAX_PREPARED]
            return prepared

    def _thresholds(self, pinned: Pinned, prepared: _Prepared, options: GenerationOptions) -> Thresholds:
        """The first call sends the examples as if they were new texts, to see how far this model can be trusted."""
        with prepared.lock:
            if prepared.thresholds is None:
                usable = [each for each in prepared.examples if not each.model_labelled]
                chosen = usable[:: max(1, -(-len(usable) // MAX_FITTED_EXAMPLES))]

                def attempt(example: Example, own: GenerationOptions) -> tuple[Grounding, Any] | None:
                    try:
                        draft = self._draft(pinned, prepared.prompt, example.text, own, hides_same=True)
                    except (PromptTooLong, TextRefusedError):
                        return None
                    with self._checking:
                        grounding = _grounded(pinned.grammar, draft, example.text, example.reference_time)[1]
                    return None if draft.closed_by_budget else (grounding, example.document)

                attempts = []
                with closing(run_ahead(attempt, chosen, {"cancel": options.get("cancel")}, self.in_flight)) as running:
                    for done, each in enumerate(running, 1):
                        attempts += [each] if each else []
                        if report := options.get("on_progress"):
                            report("learning", done, len(chosen))
                prepared.thresholds = Thresholds.fitted(attempts, Settings.of(pinned.grammar.schema).precision)
            return prepared.thresholds

    def _draft(
        self, pinned: Pinned, prompt: ChatPrompt, text: str, options: GenerationOptions, *, hides_same: bool = False
    ) -> ServerDraft:
        """A refusal is the text's fault only if the server answers another text, and then refuses this one again.

        Otherwise a server that has broken would fail every remaining row, and a resumed run would not try them again.
        """
        request = functools.partial(self._request, pinned, prompt, options=options, hides_same=hides_same)
        try:
            return request(text)
        except ServerError as error:
            if error.status not in _MAY_BE_THE_TEXTS:
                raise
        request(_PROBE)
        try:
            return request(text)
        except ServerError as error:
            if error.status not in _MAY_BE_THE_TEXTS:
                raise
            raise TextRefusedError(str(error), error.status) from None

    def _request(
        self, pinned: Pinned, prompt: ChatPrompt, text: str, options: GenerationOptions, *, hides_same: bool
    ) -> ServerDraft:
        def before_sending() -> None:
            self.check(pinned, options.get("settings"))  # the device's switch takes effect at once

        def ask(messages: list[dict[str, str]], max_tokens: int | None) -> ServerDraft:
            sampling = {"temperature": options.get("temperature", 0.0), "top_p": options.get("top_p", 1.0)}
            others = {"seed": options.get("seed"), "max_tokens": max_tokens and max_tokens + 1}  # for the end token
            checks = before_sending, functools.partial(_check_cancelled, options)
            return self._client.draft(pinned.name, pinned.version, messages, text, sampling | others, *checks)

        try:
            index_text(text)
        except SourceTextError as error:
            raise PromptTooLong(str(error)) from None
        asked = options.get("max_tokens")
        usual = SPARE_TOKENS + 2 * minimum_budget(for_drafts(pinned.grammar)) + len(text)
        # Only the server can count tokens. Without a limit, a draft may have the rest of the context.
        for limit in dict.fromkeys([asked or usual, asked]):
            try:
                return ask(prompt.messages(text, hides_same=hides_same), limit)
            except PromptTooLong:
                continue
        return ask(prompt.messages(text, shown=0), asked)

    def _conclude(
        self,
        pinned: Pinned,
        found: FoundDraft,
        draft: ServerDraft,
        text: str,
        options: GenerationOptions,
        started: float,
    ) -> Result:
        """Runs the checks of a local result. Nothing is counted here, as it was not the device's model that wrote."""
        settings = options.get("settings") or Settings.of(pinned.grammar.schema)
        origin = RegisteredSchema(pinned.name, pinned.version, self._uplink_for(found.grammar.vocabulary.fingerprint))
        gate = PrivacyGate(found.grammar, settings, options, origin)
        unlimited = options | {"max_tokens": None}  # the budget was in the server's tokens
        (ladder := FoundLadder(found, text, settings, unlimited, gate, lambda: _check_cancelled(options))).run()
        measures = {"prompt_tokens": draft.prompt_tokens, "tokens": draft.tokens, "mask_seconds": found.mask_seconds}
        measures |= {"cached_tokens": 0, "forced_tokens": 0, "prompt_seconds": 0.0}
        result = conclude(found, found.fields, ladder, options, gate, measures, started)
        if result.status == "valid" and (on_text := options.get("on_text")):
            on_text(result.text)
        return gate.with_report(result, text)


def _grounded(
    grammar: Grammar, draft: ServerDraft, text: str, reference_time: datetime | None
) -> tuple[Any, Grounding]:
    """Returns the draft's document, with each number and date as the text states it, and its grounded leaves."""
    try:
        document = jsontext.loads(draft.text)
    except MaskwireError:
        raise ServerError("the server's answer is not a JSON document") from None
    grounding = Grounding(tree_of(grammar), document, DraftProbabilities(draft), text, reference_time)
    for pointer, each in grounding.fields.items():
        if each.span and each.value != value_at(document, pointer):
            document = with_value(document, pointer, each.value)
    return document, grounding


@functools.lru_cache(maxsize=2)
def _codec(vocabulary: Vocabulary) -> TokenCodec:
    """With no tokenizer, it takes the longest tokens. They serve only to run the automaton over a document."""
    return TokenCodec(vocabulary.pieces(), vocabulary.eos_ids, lambda _: [])


def _check_cancelled(options: GenerationOptions) -> None:
    if (cancel := options.get("cancel")) and cancel.is_set():
        raise Cancelled("the generation was cancelled")


def _check_options(text: str, options: GenerationOptions) -> None:
    if not isinstance(text, str):
        raise TypeError(f"a server fills a schema from a text, not from {type(text).__name__}")
    for name in options.keys() - GenerationOptions.__optional_keys__:
        raise TypeError(f"{name!r} is not an option of generate")
    for name in (each for each in _DEVICE_ONLY if options.get(each)):
        raise GenerationError(f"{name} works only with the device's own model, and not with a server")
    if (max_tokens := options.get("max_tokens")) is not None and max_tokens < 1:
        raise GenerationError(f"max_tokens must be at least 1, not {max_tokens}")
    if not isinstance(when := options.get("reference_time"), datetime | None):
        raise GenerationError(f"reference_time must be a datetime, not {when!r:.80}")
