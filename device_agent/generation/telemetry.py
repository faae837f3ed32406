"""What a generator counts of each finished document, beyond its result: the shadow candidate, and drift."""

import logging
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple
from weakref import WeakKeyDictionary

from device_agent.generation.draft import Piece
from device_agent.generation.drift import FieldCounter, Written
from device_agent.generation.shadow import shadow_counters
from device_agent.store.local_only import is_local_only
from device_agent.store.spool import Spool
from maskwire import Grammar

log = logging.getLogger(__name__)


class Candidate(NamedTuple):
    """`grammar` is None if this process could not open it."""

    version: str
    grammar: Grammar | None


class Observer:
    """Nothing that goes wrong here reaches the application."""

    def __init__(self, spool: Spool, directory: Path) -> None:
        self._spool, self._directory, self._lock = spool, directory, threading.Lock()
        self._fields: WeakKeyDictionary[Grammar, FieldCounter] = WeakKeyDictionary()
        self._complained: set[str] = set()

    def observe(
        self,
        name: str,
        version: str,
        grammar: Grammar,
        candidate: Candidate | None,
        pieces: Sequence[Piece],
        share: bool,
    ) -> None:
        if candidate:
            # A candidate that cannot be run must not pass its gate, and that is the counter that says so.
            counters = {"shadow_documents": 1, "shadow_dead_ends": 1}
            try:
                if candidate.grammar:
                    text = b"".join(piece.data for piece in pieces)
                    counters = shadow_counters(grammar, candidate.grammar, [piece.token for piece in pieces], text)
            except Exception:
                self._complain(f"running {name} {candidate.version} in the shadow")
            self._spool.add(name, candidate.version, counters)
        try:
            with self._lock:
                if grammar not in self._fields:
                    self._fields[grammar] = FieldCounter(grammar)
                counter = self._fields[grammar]
            written = [Written(each.data, each.overruled) for each in pieces]
            fields = counter.count(written, share=share and not is_local_only(self._directory))
            self._spool.add(name, version, {}, fields)
        except Exception:
            self._complain(f"counting the fields of {name} {version}")

    def _complain(self, what: str) -> None:
        if what not in self._complained:
            self._complained.add(what)
            log.exception("%s failed", what)
