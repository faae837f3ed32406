"""Runs a function on many rows at once, and yields its results in the rows' order."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

READ_AHEAD = 4  # rows for each thread, so that one slow row does not leave the others idle

_Row = TypeVar("_Row")
_Done = TypeVar("_Done")


def in_order(function: Callable[[_Row], _Done], rows: Iterable[_Row], threads: int) -> Iterator[_Done]:
    """An error, of a row or of reading the rows, is raised after the results of all earlier rows."""
    pool, waiting = ThreadPoolExecutor(threads, "maskwire-row"), deque[Future[_Done]]()
    try:
        for future in _started(pool, function, rows):
            waiting.append(future)
            while waiting and (len(waiting) >= READ_AHEAD * threads or waiting[0].done()):
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _started(
    pool: ThreadPoolExecutor, function: Callable[[_Row], _Done], rows: Iterable[_Row]
) -> Iterator[Future[_Done]]:
    try:
        for row in rows:
            yield pool.submit(function, row)
    except Exception as error:
        (failed := Future[_Done]()).set_exception(error)
        yield failed
