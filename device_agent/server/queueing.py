"""The request queue. Requests start in the order in which they become ready, and the model batches those that run."""

import asyncio
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor

from device_agent.errors import Cancelled
from device_agent.llama.lanes import MAX_LANES
from device_agent.server.answering import ReplySummary, answer
from device_agent.server.calling import Delta
from device_agent.server.errors import OpenAIError
from device_agent.server.preparation import PreparedRequest
from device_agent.uplink.interface import counting_errors


class QueuedRequest:
    """One accepted request. It counts towards the queue's limit from compiling until the model's last token."""

    def __init__(self, prepare: Callable[[], Awaitable[PreparedRequest]], worker: ThreadPoolExecutor) -> None:
        self.prepared: PreparedRequest
        self._deltas: asyncio.Queue[Delta | None] = asyncio.Queue()  # bounded by the context
        self._cancel = threading.Event()
        self.task = asyncio.create_task(self._run(prepare, worker))
        self.task.add_done_callback(self._ended)

    async def deltas(self) -> AsyncIterator[Delta]:
        """Yields the reply's deltas, or raises the request's error. After the last one, `summary` is ready."""
        while (delta := await self._deltas.get()) is not None:
            yield delta
        if self.task.cancelled():
            raise Cancelled("the request was cancelled")
        self.task.result()

    @property
    def summary(self) -> ReplySummary:
        return self.task.result()

    def cancel(self) -> None:
        self._cancel.set()
        self.task.cancel()

    async def _run(self, prepare: Callable[[], Awaitable[PreparedRequest]], worker: ThreadPoolExecutor) -> ReplySummary:
        self.prepared, loop = await prepare(), asyncio.get_running_loop()

        def emit(delta: Delta) -> None:
            if not self._cancel.is_set():
                loop.call_soon_threadsafe(self._deltas.put_nowait, delta)

        # Every schema that the request offers is in its prompt, so any of them may be the cause of an error.
        offered = (self.prepared.answer, *self.prepared.tools.values())
        with counting_errors(*(each.origin for each in offered if each)):
            return await loop.run_in_executor(worker, answer, self.prepared, emit, self._cancel)

    def _ended(self, task: "asyncio.Task[ReplySummary]") -> None:
        if not task.cancelled():
            task.exception()  # the reader may have gone, and then it is nobody's concern
        self._deltas.put_nowait(None)


class RequestQueue:
    """Accepts one request and `waiting` more, and refuses the rest. The model runs as many of them as it can batch.

    A rule may hold what only one thread can use, such as a SQLite connection. So with rules, one thread runs them all.
    """

    def __init__(self, waiting: int, *, has_rules: bool = False) -> None:
        self._waiting = waiting
        self._requests: set[QueuedRequest] = set()
        self._worker = ThreadPoolExecutor(1 if has_rules else MAX_LANES, thread_name_prefix="maskwire-model")

    def admit(self, prepare: Callable[[], Awaitable[PreparedRequest]]) -> QueuedRequest:
        if len(self._requests) > self._waiting:
            reason = f"the queue is full: {len(self._requests)} requests are running or waiting; try again later"
            raise OpenAIError(reason, None, "queue_full", 429)
        self._requests.add(queued := QueuedRequest(prepare, self._worker))
        queued.task.add_done_callback(lambda _: self._requests.discard(queued))
        return queued

    def cancel_all(self) -> None:
        for queued in self._requests:
            queued.cancel()

    async def close(self) -> None:
        self.cancel_all()
        await asyncio.to_thread(self._worker.shutdown)
