"""Works on several rows at once, so that a model or a server can batch them, and yields them in order."""

import atexit
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, wait
from functools import partial
from itertools import islice
from typing import Any, TypeVar

from device_agent.errors import Cancelled
from device_agent.llama.calls import AheadCancel
from device_agent.results import GenerationOptions

_ROWS_PER_THREAD = 4  # that may be finished while an earlier row is still running
_CALLBACKS = ("on_progress", "on_text")
_CANCEL_SECONDS, _CLOSE_SECONDS = 0.05, 10

_Row = TypeVar("_Row")
_Done = TypeVar("_Done")
_Calls = deque[Callable[[], None]]


def run_ahead(
    run: Callable[[_Row, GenerationOptions], _Done], rows: Iterable[_Row], options: GenerationOptions, width: int
) -> Generator[_Done, None, None]:
    """Yields `run(row, options)` for each row, with at most `width` of them running.

    The caller sees what it would if they ran one by one: the callbacks come in its thread and in the rows' order, and
    an error comes after all the rows before it. A row begins only while the caller asks for one. Those that were begun
    are cancelled by the caller's `cancel`, and when the iterator or the model is closed or the program ends.
    """
    rows, cancel = iter(rows), options.get("cancel")
    stop, changed = AheadCancel(cancel), threading.Event()
    started, running = deque[tuple[Future[_Done], _Calls]](), set[Future[_Done]]()
    failure: Exception | None = None

    def defer(calls: _Calls, callback: Any, *arguments: Any) -> None:
        calls.append(partial(callback, *arguments))
        changed.set()

    def work(row: _Row, future: Future[_Done], calls: _Calls) -> None:
        later: Any = {name: partial(defer, calls, each) for name in _CALLBACKS if (each := options.get(name))}
        try:
            future.set_result(run(row, options | later | {"cancel": stop}))
        except BaseException as error:  # raised in the caller's thread
            future.set_exception(error)
        running.discard(future)
        changed.set()

    def start_more() -> None:
        for row in islice(rows, min(width - len(running), width * _ROWS_PER_THREAD - len(started))):
            running.add(future := Future[_Done]())
            threading.Thread(
                target=work, args=(row, future, calls := _Calls()), name="maskwire-row", daemon=True
            ).start()
            started.append((future, calls))

    def end() -> None:
        stop.set()
        # The wait is limited, because the garbage collector may close this in a thread that the rows are waiting for.
        wait([each for each, _ in started], _CLOSE_SECONDS)

    for row in islice(rows, 1 if width > 1 else None):  # the first runs alone, as it may learn from the examples
        yield run(row, options)
    atexit.register(end)  # a thread that is still decoding could crash the exit
    try:
        while width > 1:
            if cancel and cancel.is_set():
                raise Cancelled("the generation was cancelled")
            changed.clear()
            was_idle = not running
            try:
                if not failure:
                    start_more()
            except Exception as error:  # raised below, after the rows that were read before it
                failure = error
            if not started and was_idle:
                break
            is_done = bool(started) and started[0][0].done()
            while started and started[0][1]:
                started[0][1].popleft()()
            if is_done:
                yield started.popleft()[0].result()
            else:
                changed.wait(_CANCEL_SECONDS)
    finally:
        atexit.unregister(end)
        end()
    if failure:
        raise failure
