"""Opens the grammars that are active in a device's store, when they are first needed."""

import threading
from dataclasses import dataclass, field
from pathlib import Path

from device_agent.errors import UnknownSchema
from device_agent.store.reader import ActiveSchema, Snapshot, StoredExamples, StoreReader, read_version_file
from device_agent.telemetry.observer import ShadowCandidate
from maskwire import FormatError, Grammar, Vocabulary
from maskwire.labels.examples import Example
from maskwire.protocol.messages import DesiredModel


@dataclass(frozen=True)
class Pinned:
    """One fixed version of a schema. It stays usable after the device has switched to another version or model."""

    name: str
    version: str
    grammar: Grammar
    model_path: Path | None = None
    shadow: ShadowCandidate | None = None
    stored_examples: StoredExamples | None = None
    adapter: bytes | None = field(default=None, repr=False)  # the version's adapter for the device's base model
    delivered_model: DesiredModel | None = None  # the name and hash of `model_path`, if it came from the registry

    @property
    def examples(self) -> tuple[Example, ...]:
        """The examples that were published with this version."""
        return () if self.stored_examples is None else self.stored_examples.items


class ActiveGrammars:
    """Keeps the active artifacts open. A replaced artifact stays mapped while a generation still uses it."""

    def __init__(self, store: StoreReader) -> None:
        self.store = store
        self._lock = threading.Lock()
        self._vocabulary: tuple[Path, Vocabulary] | None = None
        self._open: dict[Path, Grammar] = {}
        self._examples: dict[Path, StoredExamples] = {}
        self._adapters: dict[Path, bytes] = {}

    def get(self, name: str) -> Pinned:
        """Returns the active version of the schema `name`, or raises UnknownSchema."""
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

    def _get(self, snapshot: Snapshot, name: str) -> Pinned:
        if name not in snapshot.schemas or snapshot.vocabulary_path is None:
            held = ", ".join(sorted(snapshot.schemas)) or "none yet: roll one out, and let 'maskwire agent run' sync"
            raise UnknownSchema(f"the device in {self.store.directory} has no schema {name!r} (it has {held})")
        if self._vocabulary is None or self._vocabulary[0] != snapshot.vocabulary_path:
            self._vocabulary, self._open = (snapshot.vocabulary_path, Vocabulary.open(snapshot.vocabulary_path)), {}
        active = snapshot.schemas[name]
        if active.path not in self._open:
            in_use = {each.path for schema in snapshot.schemas.values() for each in (schema, schema.shadow) if each}
            self._open = {path: grammar for path, grammar in self._open.items() if path in in_use}
            self._open[active.path] = Grammar.open(active.path, self._vocabulary[1]).count_overruns()
        shadow = self._candidate(active.shadow, self._vocabulary[1]) if active.shadow else None
        if (path := active.examples_path) and path not in self._examples:
            wanted = {schema.examples_path for schema in snapshot.schemas.values()}
            self._examples = {other: examples for other, examples in self._examples.items() if other in wanted}
            self._examples[path] = StoredExamples(path)
        examples = self._examples[path] if path else None
        if (path := active.adapter_path) and path not in self._adapters:
            wanted = {schema.adapter_path for schema in snapshot.schemas.values()}
            self._adapters = {other: data for other, data in self._adapters.items() if other in wanted}
            self._adapters[path] = read_version_file(path, "adapter")
        adapter = self._adapters[path] if path else None
        files = self._open[active.path], snapshot.model_path, shadow, examples, adapter
        return Pinned(name, active.version, *files, snapshot.delivered_model)

    def _candidate(self, shadow: ActiveSchema, vocabulary: Vocabulary) -> ShadowCandidate | None:
        try:
            if shadow.path not in self._open:
                self._open[shadow.path] = Grammar.open(shadow.path, vocabulary).count_overruns()
        except (OSError, FormatError):
            # One that has gone was withdrawn since the snapshot.
            return ShadowCandidate(shadow.version, None) if shadow.path.exists() else None
        return ShadowCandidate(shadow.version, self._open[shadow.path])
