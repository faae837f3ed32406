"""Lets several threads use one model, and gathers what they want decoded into batches.

Each thread gets a *lane*. Only one lane runs at a time, and it gives way only while it waits for the model, so the code
in a lane needs no locks. When every lane is waiting, one of them decodes a batch for all.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

MAX_LANES = 16

_ENTRIES_PER_BATCH = 4 * MAX_LANES  # so that calls which decode nothing cannot hold a batch back for ever
_RECHECK_SECONDS = 0.1  # a thread that is interrupted on its way in cannot wake the others

_Job = TypeVar("_Job")
_lane = threading.local()


def lent_seconds() -> float:
    """Returns how long this thread's lane has waited for the others, with each batch's time shared out equally.

    A document's time leaves this out. Or a rollout's latency gate would blame a version for a busier hour.
    """
    return float(getattr(_lane, "lent", 0.0))


class Lanes(Generic[_Job]):
    """`step` does one batch's worth of the jobs that it is given. `leave` is told of each lane that ends."""

    def __init__(self, width: int, step: Callable[[list[_Job]], None], leave: Callable[[int], None]) -> None:
        self.width, self._step, self._leave = width, step, leave
        self._turn = threading.Condition()  # the running lane holds it
        self._arriving: list[int] = []
        self._inside: dict[int, _Job | None] = {}  # by thread, with the job of each that waits
        self._entries, self._is_alone = 0, False
        self._share = 0.0  # each job's part of the last batch's seconds

    @property
    def is_inside(self) -> bool:
        """Whether this thread has a lane."""
        return threading.get_ident() in self._inside

    @contextmanager
    def enter(self) -> Iterator[None]:
        """Gives this thread a lane, unless it has one. Threads get lanes in the order in which they ask."""
        if self.is_inside:
            yield
            return
        self._arriving.append(me := threading.get_ident())
        try:
            with self._turn:
                while not (self._arriving[0] == me and self._has_room()):
                    self._turn.wait(_RECHECK_SECONDS)
                try:
                    self._inside[me], self._entries = None, self._entries + 1
                    self._arriving.remove(me)
                    yield
                finally:
                    del self._inside[me]
                    _lane.lent = 0.0
                    self._turn.notify_all()
                    self._leave(me)
        finally:
            if me in self._arriving:
                self._arriving.remove(me)

    @contextmanager
    def alone(self) -> Iterator[None]:
        """Keeps the other lanes still, for work that they must not see half done."""
        with self.enter():
            before, self._is_alone = self._is_alone, True
            try:
                yield
            finally:
                self._is_alone = before

    @contextmanager
    def emptied(self) -> Iterator[None]:
        """Waits until no thread has a lane, and keeps them all out."""
        with self._turn:
            self._turn.wait_for(lambda: not self._inside)
            yield

    def submit(self, job: _Job) -> None:
        """Returns after the next batch, which may have done all of `job`, a part of it, or none."""
        if self._is_alone:
            self._step([job])
            return
        self._inside[me := threading.get_ident()] = job
        self._turn.notify_all()
        submitted = time.perf_counter()
        while self._inside[me] is not None:
            jobs = [each for each in self._inside.values() if each is not None]
            if len(jobs) < len(self._inside) or (self._arriving and self._has_room()):
                self._turn.wait(_RECHECK_SECONDS)
                continue
            self._inside.update(dict.fromkeys(self._inside))
            self._entries = 0
            self._turn.notify_all()
            started = time.perf_counter()
            self._step(jobs)
            self._share = (time.perf_counter() - started) / len(jobs)
        _lane.lent = lent_seconds() + max(0.0, time.perf_counter() - submitted - self._share)

    def _has_room(self) -> bool:
        return not self._inside or (len(self._inside) < self.width and self._entries < _ENTRIES_PER_BATCH)
