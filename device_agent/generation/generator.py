"""Generates by a schema's name, with the version that is active in a device's store."""

import functools
import os
import weakref
from collections.abc import Sequence
from contextlib import AbstractContextManager
from datetime import datetime
from pathlib import Path
from typing import Any, Unpack

from device_agent.errors import ModelError
from device_agent.generation.active_grammars import ActiveGrammars, Pinned
from device_agent.generation.loaded_models import DeliveredProjector, LoadedModels
from device_agent.generation.model import DEFAULT_CONTEXT, Input, Model
from device_agent.generation.stream import Stream
from device_agent.media.audio import Audio
from device_agent.results import CorrectionReceipt, GeneratedToken, GenerationOptions, Result
from device_agent.store.reader import LEARNED, Snapshot, Store, StoreReader
from device_agent.store.spool import Spool
from device_agent.telemetry.observer import DocumentObserver
from device_agent.uplink.client import RegistryUplink
from device_agent.uplink.interface import RegisteredSchema
from maskwire import FormatError
from maskwire.labels.examples import Example


class Generator(AbstractContextManager["Generator"]):
    """Generates documents with the device's model. Each uses the version and the model that are active as it starts.

    It needs neither the agent nor a network. It writes only counters, and what it learns from examples, to the store.
    Threads may share it. With no `speech_model` or `projector`, it uses those that the device was sent.
    """

    def __init__(
        self,
        directory: str | os.PathLike[str],
        *,
        model: str | os.PathLike[str] | None = None,
        context: int = DEFAULT_CONTEXT,
        threads: int | None = None,
        gpu_layers: int | None = None,
        speech_model: str | os.PathLike[str] | None = None,
        projector: str | os.PathLike[str] | None = None,
    ) -> None:
        self.store = Store(directory)
        self._grammars = ActiveGrammars(StoreReader(directory))
        self._uplink_for = functools.cache(functools.partial(RegistryUplink, directory))
        self._observers: dict[str | None, DocumentObserver] = {}  # by the hash of a delivered model
        self._producers: dict[int, DocumentObserver] = {}  # by the id of a result, for as long as that exists
        store = self.store

        def load(path: Path) -> Model:
            hears = speech_model or (lambda: store.snapshot().speech_model_path)
            sees = projector or DeliveredProjector(store, path)
            return Model(
                path, context=context, threads=threads, gpu_layers=gpu_layers, speech_model=hears, projector=sees
            )

        self._models = LoadedModels(StoreReader(directory), load, Path(model) if model else None)

    @property
    def model_names(self) -> frozenset[str]:
        """The names of the device's own model, and of each model that this generator has loaded."""
        return frozenset(self._models.names)

    def pin(self, name: str) -> Pinned:
        """Returns the active version of `name`. Pass it in place of the name to keep that version and its model."""
        try:
            return self._grammars.get(name)
        except (OSError, FormatError):
            if active := (snapshot := self.store.snapshot()).schemas.get(name):
                self._observer(snapshot).count_error(name, active.version)
            raise

    def generate(self, name: str | Pinned, prompt: Input, **options: Unpack[GenerationOptions]) -> Result:
        """Generates a document for `prompt`, under the active version of the schema `name`."""
        pinned = self.pin(name) if isinstance(name, str) else name
        return self.model(pinned).generate(pinned.grammar, prompt, origin=self.origin(pinned), **options)

    def stream(self, name: str | Pinned, prompt: Input, **options: Unpack[GenerationOptions]) -> Stream:
        """Works like `generate`, but returns a `Stream` that shows the document as it grows."""
        pinned = self.pin(name) if isinstance(name, str) else name
        return self.model(pinned).stream(pinned.grammar, prompt, origin=self.origin(pinned), **options)

    def model(self, pinned: Pinned | None = None) -> Model:
        """Returns the model for `pinned`, or else the device's current model. Reloads it if the device changed it."""
        try:
            return self._models.get(pinned)
        except ModelError:
            if pinned:
                self._observer(pinned).count_error(pinned.name, pinned.version)
            raise

    def origin(self, pinned: Pinned) -> RegisteredSchema:
        """Returns the `origin` argument that makes a `Model` count and share results under this version."""
        observer = self._observer(pinned)

        def observe(result: Result, pieces: Sequence[GeneratedToken], share: bool) -> None:
            self._producers[id(result)] = observer
            weakref.finalize(result, self._producers.pop, id(result), None)
            observer.observe(pinned.grammar, pinned.shadow, result, pieces, share)

        learned = self.store.directory / LEARNED
        on_error = functools.partial(observer.count_error, pinned.name, pinned.version)
        return RegisteredSchema(
            pinned.name,
            pinned.version,
            self._uplink_for(pinned.grammar.vocabulary.fingerprint),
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
        observer = self._producers.get(id(result)) or self._observer(self.store.snapshot())
        observer.count_score(result.name, result.version, quality)

    def score_version(self, name: str, version: str, quality: float) -> None:
        """Records a score when only the result's `name` and `version` are known. It counts for the current model."""
        self._observer(self.store.snapshot()).count_score(name, version, quality)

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

    def correct_times(self, result: Result, audio: Audio, *, pinned: Pinned | None = None, **options: Any) -> Result:
        """Returns a transcript with better times, from a local `model` or, with `share_audio=True`, from the cloud."""
        from device_agent.generation.transcripts.retiming import correct_times

        if result.name is None:
            raise ValueError("this result did not come from one of the device's schemas")
        pinned = pinned or self.pin(result.name)
        return correct_times(result, pinned.grammar, audio, origin=self.origin(pinned), **options)

    def close(self) -> None:
        """Frees the model, and writes the remaining counters to the store."""
        self._models.close()
        for observer in self._observers.copy().values():
            observer.close()

    def __exit__(self, *_exception: object) -> None:
        self.close()

    def _observer(self, active: Pinned | Snapshot) -> DocumentObserver:
        """Returns what counts the work of the model that was active then."""
        delivered = active.delivered_model if self._models.is_for(active.model_path) else None
        if (sha256 := delivered.sha256 if delivered else None) not in self._observers:
            directory = self.store.directory
            self._observers.setdefault(sha256, DocumentObserver(Spool(directory, sha256), directory))
        return self._observers[sha256]
