"""A sandboxed child process that stays between calls, for work that is slow to set up, such as loading a model.

Each message on its standard input is a length and pickled bytes: first a factory, and then arguments for the function
that the factory made. The child answers each with any number of progress reports and one `Reply`. The time limit
starts again at each report. If the child ends, the next call starts another.
"""

import asyncio
import contextlib
import os
import pickle
import signal
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from typing import IO, Generic, TypeVar

import msgspec

from compiler_worker.sandbox import child
from compiler_worker.sandbox.runner import SandboxLimits, exit_error
from maskwire.extraction_tasks import ProgressCallback
from maskwire.system.subprocesses import clean_environment, limit_this_process, python
from maskwire.tasks import Result, TaskError

_Argument = TypeVar("_Argument")
_Message = tuple[str, int, int] | child.Reply
_TAIL_BYTES = 8000


class ResidentChild(Generic[_Argument, Result]):
    """Runs the function that `factory` returns, one call at a time. `niceness` lowers its priority for the CPU."""

    def __init__(
        self,
        factory: Callable[[], Callable[[_Argument, ProgressCallback], Result]],
        result_type: type[Result],
        limits: SandboxLimits,
        niceness: int = 0,
    ) -> None:
        self._factory, self._result_type, self._limits, self._niceness = factory, result_type, limits, niceness
        self._process: asyncio.subprocess.Process | None = None
        self._stderr: IO[bytes]

    async def start(self) -> None:
        """Starts the child unless it is running. Raises a TaskError if the factory fails."""
        if self._process and self._process.returncode is None:
            return
        await self.close()
        self._stderr = tempfile.TemporaryFile()  # noqa: SIM115 (`close` closes it)
        self._process = await asyncio.create_subprocess_exec(
            *python(__name__, str(self._limits.seconds), str(self._limits.megabytes), str(self._niceness)),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=self._stderr,
            env=clean_environment(),
            start_new_session=True,
        )
        if (reply := await self._exchange(self._factory, lambda *report: None)).error is not None:
            await self.close()
            raise TaskError(reply.error)

    async def __call__(self, task: _Argument, on_progress: ProgressCallback) -> Result:
        await self.start()
        if (reply := await self._exchange(task, on_progress)).error is not None:
            raise TaskError(reply.error, reply.pointer)
        return msgspec.msgpack.decode(reply.result, type=self._result_type)

    async def close(self) -> None:
        process, self._process = self._process, None
        if process:
            with contextlib.suppress(ProcessLookupError):
                process.kill()
            self._stderr.close()
            await process.communicate()

    async def _exchange(self, message: object, on_progress: ProgressCallback) -> child.Reply:
        process, sent = self._process, pickle.dumps(message)
        assert process and process.stdin and process.stdout
        try:
            try:
                process.stdin.write(child.LENGTH.pack(len(sent)) + sent)
                await process.stdin.drain()
                while True:
                    [size] = child.LENGTH.unpack(await process.stdout.readexactly(child.LENGTH.size))
                    answer: _Message = msgspec.msgpack.decode(await process.stdout.readexactly(size), type=_Message)
                    if isinstance(answer, child.Reply):
                        return answer
                    on_progress(*answer)
            except (EOFError, ConnectionError):
                status = await process.wait()
                self._stderr.seek(max(0, self._stderr.seek(0, os.SEEK_END) - _TAIL_BYTES))
                raise exit_error(status, self._stderr.read().decode(errors="replace"), self._limits) from None
        except BaseException:
            await self.close()
            raise


def _serve(seconds: int, megabytes: int, niceness: int) -> None:
    # Whatever a library prints must not get into the answers.
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    os.nice(niceness)
    limit_this_process(megabytes)
    function: Callable[[object, ProgressCallback], object] | None = None

    def send(message: _Message) -> None:
        signal.alarm(0 if isinstance(message, child.Reply) else seconds)
        encoded = msgspec.msgpack.encode(message)
        answers.write(child.LENGTH.pack(len(encoded)) + encoded)
        answers.flush()

    def handle(pickled: bytes) -> object:
        nonlocal function
        if function is None:
            function = pickle.loads(pickled)()
            return None
        return function(pickle.loads(pickled), lambda stage, done, total: send((stage, done, total)))

    while header := sys.stdin.buffer.read(child.LENGTH.size):
        signal.alarm(seconds)
        send(child.reply_to(partial(handle, sys.stdin.buffer.read(*child.LENGTH.unpack(header)))))


if __name__ == "__main__":
    try:
        _serve(*map(int, sys.argv[1:]))
    except MemoryError:
        os._exit(child.OUT_OF_MEMORY)
