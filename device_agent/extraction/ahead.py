"""Works on several rows at once, so that the model can decode them in one batch, and yields them in order."""

import queue
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any, TypeVar

from device_agent.errors import Cancelled
from device_agent.results import GenerationOptions

_ROWS_PER_THREAD = 4  # that may be finished while an earlier row is still running
_CALLBACKS = ("on_progress", "on_text")
_CANCEL_SECONDS, _CLOSE_SECONDS = 0.05, 10

_Row = TypeVar("_Row")
_Done = TypeVar("_Done")
_Calls = queue.SimpleQueue[Callable[[], None] | None]


def run_ahead(
    run: Callable[[_Row, GenerationOptions], _Done], rows: Iterable[_Row], options: GenerationOptions, width: int
) -> Generator[_Done, None, None]:
    """Yields `run(row, options)` for each row, with at most `width` of them running.

    The caller sees what it would if they ran one by one: the callbacks come in its thread and in the rows' order, and
    an error comes after all the rows before it. Closing the iterator cancels the rows that were begun.
    """
    rows, stop, started = iter(rows), threading.Event(), deque[tuple[Future[_Done], _Calls]]()
    failure: Exception | None = None

    def start(row: _Row) -> None:
        calls = _Calls()
        later: Any = {name: partial(_defer, calls, each) for name in _CALLBACKS if (each := options.get(name))}
        future = pool.submit(run, row, options | later | {"cancel": stop})
        future.add_done_callback(lambda _: calls.put(None))
        started.append((future, calls))

    def check_cancelled() -> None:
        if (cancel := options.get("cancel")) and cancel.is_set():
            stop.set()
            raise Cancelled("the generation was cancelled")

    for row in islice(rows, 1 if width > 1 else None):  # the first runs alone, as it may learn from the examples
        yield run(row, options)
    pool = ThreadPoolExecutor(width, "maskwire-row")
    try:
        while True:
            try:
                for row in islice(rows, 0 if failure else width * _ROWS_PER_THREAD - len(started)):
                    start(row)
            except Exception as error:  # raised below, after the rows that were read before it
                failure = error
            if not started:
                break
            future, calls = started[0]
            while call := _next_call(calls, check_cancelled):
                call()
            started.popleft()
            yield future.result()
    finally:
        stop.set()
        pool.shutdown(wait=False, cancel_futures=True)
        # The wait is limited, because the garbage collector may close this in a thread that the rows are waiting for.
        wait([each for each, _ in started if not each.cancelled()], _CLOSE_SECONDS)
    if failure:
        raise failure


def _defer(calls: _Calls, callback: Any, *arguments: Any) -> None:
    calls.put(partial(callback, *arguments))


def _next_call(calls: _Calls, check: Callable[[], None]) -> Callable[[], None] | None:
    while True:
        check()
        with suppress(queue.Empty):
            return calls.get(timeout=_CANCEL_SECONDS)
