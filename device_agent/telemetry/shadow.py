"""Shadow mode: runs a candidate version over the tokens of a document that the active version has finished.

It runs afterwards, in its own thread, so it can neither change nor delay the output. It costs two masks a token.
"""

import logging
import threading
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import numpy as np

from device_agent.store.spool import Spool
from maskwire import Grammar, TokenRejected
from maskwire.jsontools.spans import parse_generated

if TYPE_CHECKING:
    from maskwire.validator import Validator

MAX_WAITING = 64  # documents; more are not run in the shadow
CLOSE_SECONDS = 1.0

# A candidate that cannot be run must not pass its gate, and this is the counter that says so.
_CANNOT_RUN = {"shadow_documents": 1, "shadow_dead_ends": 1}

log = logging.getLogger(__name__)
_validators: "WeakKeyDictionary[Grammar, Validator]" = WeakKeyDictionary()


@dataclass
class ShadowRun:
    """One document to run under one candidate. `candidate` is None if this process could not open it."""

    name: str
    version: str
    active: Grammar
    candidate: Grammar | None
    tokens: Sequence[int]
    text: bytes
    counters: dict[str, int] = field(default_factory=dict)  # as far as they are known


class ShadowQueue:
    """Runs documents in order, and adds their counters to the spool. Its thread ends when the queue is empty."""

    def __init__(self, spool: Spool) -> None:
        self._spool, self._changed = spool, threading.Condition()
        self._waiting: deque[ShadowRun] = deque()
        self._failure_logged: set[tuple[str, str]] = set()

    def add(self, run: ShadowRun) -> None:
        with self._changed:
            if not self._waiting:
                threading.Thread(target=self._work, args=(run,), name="maskwire-shadow", daemon=True).start()
            if len(self._waiting) < MAX_WAITING:
                self._waiting.append(run)

    def close(self) -> None:
        """Waits briefly for the remaining documents. One that is still being validated then counts as invalid."""
        with self._changed:
            if not self._changed.wait_for(lambda: not self._waiting, CLOSE_SECONDS):
                if (run := self._waiting[0]).counters:
                    self._spool.add(run.name, run.version, run.counters)
                self._waiting.clear()

    def _work(self, run: ShadowRun) -> None:
        while True:
            self._count(run)
            with self._changed:
                if not self._waiting or self._waiting[0] is not run:  # `close` gave up on it
                    return
                self._waiting.popleft()
                self._spool.add(run.name, run.version, run.counters)
                if not self._waiting:
                    self._changed.notify_all()
                    return
                run = self._waiting[0]

    def _count(self, run: ShadowRun) -> None:
        try:
            if run.candidate is None:
                run.counters = _CANNOT_RUN
                return
            run.counters = _compare_masks(run.active, run.candidate, run.tokens)
            run.counters = _apply_validator(run.counters, run.candidate, run.text)
        except Exception:
            run.counters = _CANNOT_RUN
            if (run.name, run.version) not in self._failure_logged:
                self._failure_logged.add((run.name, run.version))
                log.exception("the shadow run of %s %s failed", run.name, run.version)


def shadow_counters(active: Grammar, candidate: Grammar, tokens: Sequence[int], text: bytes) -> dict[str, int]:
    """Compares the two grammars on one document, and returns the shadow counters."""
    active, candidate = (each.grant(each.grants) for each in (active, candidate))  # a guard is no incompatibility
    return _apply_validator(_compare_masks(active, candidate, tokens), candidate, text)


def _compare_masks(active: Grammar, candidate: Grammar, tokens: Sequence[int]) -> dict[str, int]:
    """Compares the masks at each token and at the end. Neither matcher has a budget, so only the schemas differ."""
    ours, theirs = active.matcher(), candidate.matcher()
    our_mask, their_mask = (np.empty(active.vocabulary.mask_words, np.uint32) for _ in range(2))
    steps = differing = 0
    dead_end, diverged = False, True
    for token in (*tokens, None):
        ours.fill_mask(our_mask)
        theirs.fill_mask(their_mask)
        steps += 1
        if not np.array_equal(our_mask, their_mask):
            differing += 1
            if dead_end := not their_mask.any():
                break
        if token is None:
            diverged = not theirs.is_complete
            break
        ours.advance(token)
        try:
            theirs.advance(token)
        except TokenRejected:
            break
    counts = {
        "shadow_documents": 1,
        "shadow_steps": steps,
        "shadow_differing_steps": differing,
        "shadow_diverged": int(diverged),
        "shadow_invalid": int(diverged or bool(candidate.deferred)),  # until the validator says otherwise
        "shadow_dead_ends": int(dead_end),
    }
    return {name: count for name, count in counts.items() if count}


def _apply_validator(counters: dict[str, int], candidate: Grammar, text: bytes) -> dict[str, int]:
    """Lets the validator decide validity, because masks also refuse valid documents, such as reordered keys."""
    if "shadow_invalid" not in counters:
        return counters
    from maskwire.validator import Validator  # slow to import, and most candidates never diverge

    if candidate not in _validators:
        _validators[candidate] = Validator(candidate.schema, candidate.references)
    is_valid = _validators[candidate].is_valid(parse_generated(text))
    return {name: count for name, count in counters.items() if not (is_valid and name == "shadow_invalid")}
