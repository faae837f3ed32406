"""Generation by a schema's name, following the swaps that the agent makes in a device's store."""

import dataclasses
import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Self

from device_agent.errors import UnknownSchema
from device_agent.model import DEFAULT_CONTEXT, Model, Result
from device_agent.store import Snapshot, Store
from maskwire import FormatError, Grammar, Vocabulary


class Generator:
    """Loads the device's model once, and gives each generation the version that is active when it starts.

    It only reads the store, and needs neither the agent nor a network. Threads may share it.
    """

    def __init__(
        self,
        directory: str | os.PathLike[str],
        *,
        model: str | os.PathLike[str] | None = None,
        context: int = DEFAULT_CONTEXT,
        threads: int | None = None,
    ) -> None:
        self._grammars = ActiveGrammars(Store(directory))
        self._model = Model(model or self._grammars.store.model_path(), context=context, threads=threads)

    def generate(
        self,
        name: str,
        prompt: str,
        *,
        max_tokens: int | None = None,
        temperature: float = 0.0,
        seed: int | None = None,
        on_text: Callable[[str], None] | None = None,
    ) -> Result:
        """`Model.generate`, under the active version of the schema `name`."""
        version, grammar = self._grammars.get(name)
        result = self._model.generate(
            grammar, prompt, max_tokens=max_tokens, temperature=temperature, seed=seed, on_text=on_text
        )
        return dataclasses.replace(result, name=name, version=version)

    def close(self) -> None:
        self._model.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()


class ActiveGrammars:
    """Keeps the store's active artifacts open. A replaced one stays mapped for as long as a generation holds it."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._lock = threading.Lock()
        self._vocabulary: tuple[Path, Vocabulary] | None = None
        self._open: dict[Path, Grammar] = {}

    def get(self, name: str) -> tuple[str, Grammar]:
        """The active version of `name`, and its grammar."""
        with self._lock:
            snapshot = self.store.snapshot()
            while True:
                try:
                    return self._get(snapshot, name)
                except (OSError, FormatError):
                    # The agent may have swapped, and removed the old file, since the snapshot was taken.
                    stale, snapshot = snapshot, self.store.snapshot()
                    if snapshot == stale:
                        raise

    def _get(self, snapshot: Snapshot, name: str) -> tuple[str, Grammar]:
        if name not in snapshot.schemas or snapshot.vocabulary_path is None:
            held = ", ".join(sorted(snapshot.schemas)) or "none yet: roll one out, and let 'maskwire agent run' sync"
            raise UnknownSchema(f"the device in {self.store.directory} has no schema {name!r} (it has {held})")
        if self._vocabulary is None or self._vocabulary[0] != snapshot.vocabulary_path:
            self._vocabulary, self._open = (snapshot.vocabulary_path, Vocabulary.open(snapshot.vocabulary_path)), {}
        active = snapshot.schemas[name]
        if active.path not in self._open:
            in_use = {schema.path for schema in snapshot.schemas.values()}
            self._open = {path: grammar for path, grammar in self._open.items() if path in in_use}
            self._open[active.path] = Grammar.open(active.path, self._vocabulary[1])
        return active.version, self._open[active.path]
