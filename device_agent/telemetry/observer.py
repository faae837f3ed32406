"""Counts each finished generation for the device's report: its result, its fields, and the shadow candidate."""

import logging
import threading
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple
from weakref import WeakKeyDictionary

from device_agent.results import GeneratedToken, Result
from device_agent.store.spool import Spool
from device_agent.telemetry.drift import FieldCounter
from device_agent.telemetry.shadow import ShadowQueue, ShadowRun
from maskwire import Grammar
from maskwire.protocol.counters import QUALITY_PARTS, latency_counter

# Reasons for a flag: those that leave the document valid under its schema, and those that show that it does not fit.
_SCHEMA_IS_MET = {"uncertain", "written", "budget"}
_DOES_NOT_FIT = ("not_allowed", "not_stated", "conflict")

log = logging.getLogger(__name__)


class ShadowCandidate(NamedTuple):
    """A version that runs in shadow mode. `grammar` is None if this process could not open it."""

    version: str
    grammar: Grammar | None


class DocumentObserver:
    """Adds each result's counters to the spool. A failure in shadow mode or in counting fields is only logged."""

    def __init__(self, spool: Spool, directory: Path) -> None:
        self._spool, self._directory, self._lock = spool, directory, threading.Lock()
        self._fields: WeakKeyDictionary[Grammar, FieldCounter] = WeakKeyDictionary()
        self._failure_logged: set[tuple[str, str]] = set()
        self._shadow = ShadowQueue(spool)

    def observe(
        self,
        grammar: Grammar,
        candidate: ShadowCandidate | None,
        result: Result,
        pieces: Sequence[GeneratedToken],
        share: bool,
    ) -> None:
        name, version = result.name, result.version
        assert name and version, "only the results of registered schemas are counted"
        self._spool.add(name, version, _result_counters(result, grammar.take_overruns()))
        reasons = {field.reason for field in result.fields.values() if field.review}
        if candidate and reasons <= _SCHEMA_IS_MET:
            tokens, text = [piece.token for piece in pieces], b"".join(piece.data for piece in pieces)
            self._shadow.add(ShadowRun(name, candidate.version, grammar, candidate.grammar, tokens, text))
        try:
            with self._lock:
                if grammar not in self._fields:
                    self._fields[grammar] = FieldCounter(grammar, self._directory)
                counter = self._fields[grammar]
            refused = {pointer for pointer, field in result.fields.items() if field.reason in _DOES_NOT_FIT}
            self._spool.add(name, version, {}, counter.count(pieces, refused, share=result.status == "valid" and share))
        except Exception:
            if (name, version) not in self._failure_logged:
                self._failure_logged.add((name, version))
                log.exception("counting the fields of %s %s failed", name, version)

    def count_error(self, name: str, version: str) -> None:
        """Counts a generation that raised an error, and so has no result."""
        self._spool.add(name, version, {"calls": 1, "errors": 1})

    def count_score(self, name: str, version: str, quality: float) -> None:
        if not 0 <= quality <= 1:
            raise ValueError(f"a quality score is from 0 to 1, not {quality!r}")
        self._spool.add(name, version, {"quality_scores": 1, "quality_sum": round(quality * QUALITY_PARTS)})

    def close(self) -> None:
        """Finishes the shadow runs, and writes the remaining counters."""
        self._shadow.close()
        self._spool.close()


def _result_counters(result: Result, overruns: int) -> dict[str, int]:
    """Returns the counts and the latency bucket of one result. They hold no text."""
    milliseconds = round(result.seconds * 1000)
    tried = [step.action for step in result.steps if step.outcome != "skipped"]
    recoveries = [action for action in tried if action in ("retry", "cloud", "default")]
    # A document with no leaf, such as {}, counts as one null field.
    values = [field.value for field in result.fields.values()] or [None]
    counts = {
        "calls": 1,
        "generations": 1,
        "fields": len(values),
        "fields_null": sum(value in (None, "") for value in values),
        "fields_flagged": sum(field.review for field in result.fields.values()),
        "tokens": result.tokens,
        "budget_closed": int(result.closed_by_budget),
        "mask_overruns": overruns,
        "needs_review": int(result.status == "needs_review"),
        "recovered": int(bool(recoveries) and result.status == "valid"),
        "latency_ms": milliseconds,
        latency_counter(milliseconds): 1,
        **Counter(f"steps_{action}" for action in recoveries),
    }
    return {name: count for name, count in counts.items() if count}
