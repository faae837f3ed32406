"""Generates by a schema's name, with the version that is active in a device's store."""

import functools
import os
import threading
from contextlib import AbstractContextManager
from datetime import datetime
from typing import Any, Unpack

from device_agent.errors import GenerationError
from device_agent.generation.active_grammars import ActiveGrammars, Pinned
from device_agent.generation.model import DEFAULT_CONTEXT, Model
from device_agent.generation.prompt import Prompt
from device_agent.generation.stream import Stream
from device_agent.results import CorrectionReceipt, GenerationOptions, Result
from device_agent.store.reader import LEARNED, Store, StoreReader
from device_agent.store.spool import Spool
from device_agent.telemetry.observer import DocumentObserver
from device_agent.uplink.client import RegistryUplink
from device_agent.uplink.interface import RegisteredSchema
from maskwire import FormatError
from maskwire.labels.examples import Example
from maskwire.protocol.counters import QUALITY_PARTS


class Generator(AbstractContextManager["Generator"]):
    """Generates documents with the device's model. Each uses the schema version that is active when it starts.

    It needs neither the agent nor a network. It writes only counters, and what it learns from examples, to the store.
    Threads may share it.
    """

    def __init__(
        self,
        directory: str | os.PathLike[str],
        *,
        model: str | os.PathLike[str] | None = None,
        context: int = DEFAULT_CONTEXT,
        threads: int | None = None,
        gpu_layers: int | None = None,
    ) -> None:
        self.store = Store(directory)
        self._grammars, self._spool = ActiveGrammars(StoreReader(directory)), Spool(directory)
        self._uplink = RegistryUplink(directory)
        self._observer = DocumentObserver(self._spool, self.store.directory)
        self._follows_device = model is None
        self._load = functools.partial(Model, context=context, threads=threads, gpu_layers=gpu_layers)
        self._lock, self._closed = threading.Lock(), False
        self._model = self._load(model or self.store.model_path())

    def pin(self, name: str) -> Pinned:
        """Returns the active version of `name`. Pass it in place of the name to keep using that version."""
        try:
            return self._grammars.get(name)
        except (OSError, FormatError):
            if active := self.store.snapshot().schemas.get(name):
                self._observer.count_error(name, active.version)
            raise

    def generate(self, name: str | Pinned, prompt: Prompt, **options: Unpack[GenerationOptions]) -> Result:
        """Generates a document for `prompt`, under the active version of the schema `name`."""
        pinned = self.pin(name) if isinstance(name, str) else name
        return self.model(pinned).generate(pinned.grammar, prompt, origin=self.origin(pinned), **options)

    def stream(self, name: str | Pinned, prompt: Prompt, **options: Unpack[GenerationOptions]) -> Stream:
        """Works like `generate`, but returns a `Stream` that shows the document as it grows."""
        pinned = self.pin(name) if isinstance(name, str) else name
        return self.model(pinned).stream(pinned.grammar, prompt, origin=self.origin(pinned), **options)

    def model(self, pinned: Pinned | None = None) -> Model:
        """Returns the model for `pinned`, or else the device's current model. Reloads it if the device changed it."""
        with self._lock:
            if self._closed:
                raise GenerationError("the generator is closed")
            if self._follows_device:
                path = (pinned.model_path if pinned else self.store.snapshot().model_path) or self._model.path
                retokenized = pinned and pinned.grammar.vocabulary.fingerprint != self._model.fingerprint
                if path != self._model.path or (retokenized and self._model.is_stale()):
                    # The old one is freed when the last generation that uses it ends.
                    self._model = self._load(path)
            return self._model

    def origin(self, pinned: Pinned) -> RegisteredSchema:
        """Returns the `origin` argument that makes a `Model` count and share results under this version."""
        observe = functools.partial(self._observer.observe, pinned.grammar, pinned.shadow)
        learned = self.store.directory / LEARNED
        on_error = functools.partial(self._observer.count_error, pinned.name, pinned.version)
        return RegisteredSchema(
            pinned.name,
            pinned.version,
            self._uplink,
            observe,
            lambda: pinned.examples,
            learned,
            on_error,
            pinned.adapter,
        )

    def score(self, result: Result, quality: float) -> None:
        """Records the application's score for a result, from 0 (useless) to 1. A rollout's quality gate uses it."""
        if result.name is None or result.version is None:
            raise ValueError("this result did not come from one of the device's schemas")
        self.score_version(result.name, result.version, quality)

    def score_version(self, name: str, version: str, quality: float) -> None:
        """Records a score when only the result's `name` and `version` are still known."""
        if not 0 <= quality <= 1:
            raise ValueError(f"a quality score is from 0 to 1, not {quality!r}")
        self._spool.add(name, version, {"quality_scores": 1, "quality_sum": round(quality * QUALITY_PARTS)})

    def correct(
        self,
        result: Result | str,
        text: str,
        document: Any,
        *,
        reference_time: datetime | None = None,
        share_text: bool = False,
    ) -> CorrectionReceipt:
        """Reports `document` as the right one for `text`. `result` is the wrong result, or only its schema's name.

        Raises CorrectionError if it does not fit the active version. The receipt says whether it will leave the device.
        """
        from device_agent.uplink.corrections import CorrectionReporter

        name, found = (result, {}) if isinstance(result, str) else (result.name, result.fields)
        if name is None:
            raise ValueError("this result did not come from one of the device's schemas")
        if not isinstance(reference_time, datetime | None):
            raise TypeError(f"reference_time must be a datetime, not {reference_time!r:.80}")
        pinned = self.pin(name)
        reporter = CorrectionReporter(pinned.grammar, self.origin(pinned))
        return reporter.report(Example(text, document, reference_time), found, share_text=share_text)

    def close(self) -> None:
        """Frees the model, and writes the remaining counters to the store."""
        self._model.close()
        self._closed = True
        self._observer.close()
        self._spool.close()

    def __exit__(self, *_exception: object) -> None:
        self.close()
