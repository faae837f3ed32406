"""Chooses how many threads llama.cpp gets: one for each core that other programs leave free.

Its threads wait for each other hundreds of times a token. So one thread too many makes it many times slower.
"""

import contextlib
import os
import time
from pathlib import Path
from typing import NamedTuple

import psutil  # type: ignore[import-untyped, unused-ignore]

MAX_OWN_CHOICE = 16  # memory is the limit long before this

_SAMPLE_SECONDS = 0.25  # the kernel counts idle time in ticks of 10 ms
_NEARLY_FREE = 0.25  # of a core, which others may use
_QUOTA = Path("/sys/fs/cgroup/cpu.max")


class CoreTimes(NamedTuple):
    """`available` is the seconds in which our processors were idle or ran this process."""

    wall: float
    available: float


class FreeCores:
    """Until it has a first sample, it takes half of the processors to be free."""

    def __init__(self) -> None:
        self._most, self._before = usable_cores(), core_times()
        self._count = min(self._most, half_of_processors())

    def count(self) -> int:
        """Returns the cores that were free since the last sample. It is cheap enough to call for each batch."""
        if self._most > 1 and time.monotonic() - self._before.wall >= _SAMPLE_SECONDS:
            before, now = self._before, core_times()
            free = (now.available - before.available) / (now.wall - before.wall)
            self._before, self._count = now, max(1, min(self._most, int(free + _NEARLY_FREE)))
        return self._count


def half_of_processors() -> int:
    """Returns a number of threads that is safe with no sample."""
    return max(1, min(8, len(_processors()) // 2))


def usable_cores() -> int:
    """Returns the physical cores that this process may use, within its container's quota."""
    limits = [MAX_OWN_CHOICE, len(_processors()), psutil.cpu_count(logical=False) or MAX_OWN_CHOICE]
    with contextlib.suppress(OSError, ValueError):  # "max" stands for no quota
        quota, period = map(int, _QUOTA.read_text().split())
        limits.append(quota // period)
    return max(1, min(limits))


def core_times() -> CoreTimes:
    own, times = _processors(), enumerate(psutil.cpu_times(percpu=True))
    idle = sum(each.idle + getattr(each, "iowait", 0.0) for index, each in times if index in own)
    return CoreTimes(time.monotonic(), idle + time.process_time())


def _processors() -> set[int]:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))
