"""Lets several threads use one model, and gathers what they want decoded into batches.

Each thread gets a *lane*. Only the lane that has the *turn* runs, and it gives way only while it waits for the model or
the network, so the code in a lane needs no locks. When every lane is waiting, one of them decodes a batch for all.

A lane that is cancelled while it waits leaves without the turn. So its cleanup must touch nothing that lanes share.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, Generic, TypeVar

MAX_LANES = 16

_ENTRIES_PER_BATCH = 4 * MAX_LANES  # so that calls which decode nothing cannot hold a batch back for ever
_RECHECK_SECONDS = 0.1  # nothing wakes a waiting lane when its call is cancelled

_Job = TypeVar("_Job")
_lane = threading.local()


def lent_seconds() -> float:
    """Returns how long this thread's lane has waited for the others, with each batch's time shared out equally.

    A document's time leaves this out. Or a rollout's latency gate would blame a version for a busier hour.
    """
    return float(getattr(_lane, "lent", 0.0))


def stepping_aside() -> AbstractContextManager[None]:
    """Lets the other lanes run during a wait that uses nothing of the model. Outside a lane, it does nothing."""
    lanes: Lanes[Any] | None = getattr(_lane, "lanes", None)
    return lanes.aside() if lanes and not getattr(_lane, "keeps_turn", False) else nullcontext()


@contextmanager
def keeping_turn() -> Iterator[None]:
    """Turns `stepping_aside` off, for a call with state that another lane would overwrite."""
    before, _lane.keeps_turn = getattr(_lane, "keeps_turn", False), True
    try:
        yield
    finally:
        _lane.keeps_turn = before


class Lanes(Generic[_Job]):
    """`step` does one batch's worth of the jobs that it is given. `leave` is told of each lane that ends."""

    def __init__(self, width: int, step: Callable[[list[_Job]], None], leave: Callable[[int], None]) -> None:
        self.width, self._step, self._leave = width, step, leave
        self._changed = threading.Condition()  # held only for a moment, so that a waiting lane can always give up
        self._turn: int | None = None
        self._checks: dict[int, Callable[[], None] | None] = {}
        self._aside: set[int] = set()
        self._left: list[int] = []  # `leave` needs the turn, so whoever has that next tells it of these
        self._arriving: list[int] = []
        self._inside: dict[int, _Job | None] = {}  # by thread, with the job of each that waits
        self._entries, self._emptying, self._is_alone = 0, 0, False
        self._share = 0.0  # each job's part of the last batch's seconds

    @property
    def is_inside(self) -> bool:
        """Whether this thread has a lane."""
        return threading.get_ident() in self._inside

    @contextmanager
    def enter(self, check: Callable[[], None] | None = None) -> Iterator[None]:
        """Gives this thread a lane, unless it has one. Threads get lanes in the order in which they ask.

        `check` is called whenever the thread waits, to enter or later, and may raise to give up.
        """
        if self.is_inside:
            self._resume()
            yield
            return
        me, outer = threading.get_ident(), getattr(_lane, "lanes", None)
        try:
            with self._changed:
                self._checks[me] = check
                self._arriving.append(me)
                self._take_turn(lambda: self._arriving[0] == me and self._has_room())
                self._inside[me], self._entries = None, self._entries + 1
                self._arriving.remove(me)
            _lane.lanes = self
            yield
        finally:
            _lane.lanes, _lane.lent = outer, 0.0
            with self._changed:
                self._checks.pop(me, None)
                if me in self._arriving:
                    self._arriving.remove(me)
                if me in self._inside:
                    del self._inside[me]
                    self._left.append(me)
                self._give_way()

    @contextmanager
    def aside(self) -> Iterator[None]:
        """Keeps this thread's lane, but lets the others run and decode without it, unless it is `alone`."""
        if self._is_alone:
            yield
            return
        try:
            with self._changed:
                self._aside.add(threading.get_ident())
                self._give_way()
            yield
        finally:
            returned = time.perf_counter()
            with self._changed:
                self._aside.discard(threading.get_ident())
            self._resume()
            _lane.lent = lent_seconds() + time.perf_counter() - returned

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
        """Lets no further thread in, waits until none has a lane, and keeps them all out."""
        with self._changed:
            self._emptying += 1
        try:
            with self._changed:
                self._take_turn(lambda: not self._inside)
            yield
        finally:
            with self._changed:
                self._emptying -= 1
                self._give_way()

    def submit(self, job: _Job) -> None:
        """Returns after the next batch, which may have done all of `job`, a part of it, or none."""
        self._resume()
        if self._is_alone:
            self._step([job])
            return
        me, submitted = threading.get_ident(), time.perf_counter()
        with self._changed:
            try:
                self._inside[me] = job
                self._give_way()
                self._take_turn(lambda: self._inside[me] is None or self._is_batch_ready())
                jobs = [] if self._inside[me] is None else [each for each in self._inside.values() if each is not None]
            finally:
                self._inside[me] = None
            if jobs:
                self._inside.update(dict.fromkeys(self._inside))
                self._entries = 0
        if jobs:
            started = time.perf_counter()
            self._step(jobs)
            self._share = (time.perf_counter() - started) / len(jobs)
        _lane.lent = lent_seconds() + max(0.0, time.perf_counter() - submitted - self._share)

    def _resume(self) -> None:
        if self._turn != threading.get_ident():
            with self._changed:
                self._take_turn(lambda: True)

    def _take_turn(self, is_ready: Callable[[], bool]) -> None:
        while self._turn is not None or not is_ready():
            if check := self._checks.get(threading.get_ident()):
                check()
            self._changed.wait(_RECHECK_SECONDS)
        self._turn = threading.get_ident()
        self._report_left()

    def _give_way(self) -> None:
        if self._turn == threading.get_ident():
            self._turn = None
            self._report_left()
        self._changed.notify_all()

    def _report_left(self) -> None:
        while self._left:
            self._leave(self._left.pop(0))

    def _is_batch_ready(self) -> bool:
        all_wait = all(job is not None or lane in self._aside for lane, job in self._inside.items())
        return all_wait and not (self._arriving and self._has_room())

    def _has_room(self) -> bool:
        if self._emptying or len(self._inside) >= self.width:
            return False
        return self._entries < _ENTRIES_PER_BATCH or len(self._inside) == len(self._aside)
