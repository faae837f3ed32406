"""Calls a function in a sandboxed child process. Whatever the child does, the caller goes on.

A launcher process (see `child`) forks the child. It runs one call at a time, and is kept a while for the next.
"""

import asyncio
import atexit
import contextlib
import logging
import os
import pickle
import signal
import socket
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TypeVar, get_type_hints

import msgspec

from compiler_worker.sandbox import child
from maskwire.protocol.definitions import one_line
from maskwire.system.subprocesses import clean_environment, last_line, python
from maskwire.tasks import Result, TaskError

# The child's own alarm starts after its imports. This extra time covers a child that never gets that far.
_START_SECONDS = 60
# An idle launcher exits by itself, so it is reused only well before that.
_REUSE_SECONDS = child.IDLE_SECONDS * 2 / 3
_Argument = TypeVar("_Argument")
_idle: list["_Launcher"] = []

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SandboxLimits:
    """The most time and memory that one child may use."""

    seconds: int = 300
    megabytes: int = 4096


async def run(limits: SandboxLimits, function: Callable[[_Argument], Result], argument: _Argument) -> Result:
    """Returns `function(argument)`, or raises a TaskError. The function must be at the top level of its module.

    The child reads untrusted input, so its result is never unpickled: it is decoded by the return annotation.
    """
    call, launcher = pickle.dumps(partial(function, argument)), _take_launcher()
    try:
        async with asyncio.timeout(limits.seconds + _START_SECONDS):
            reply = await launcher.run(function.__module__, call, limits)
    except BaseException as error:
        launcher.close()
        if isinstance(error, TimeoutError):
            raise exit_error(-signal.SIGALRM, "", limits) from None
        raise
    _idle.append(launcher)
    if reply.error is not None:
        raise TaskError(reply.error, reply.pointer)
    result: Result = msgspec.msgpack.decode(reply.result, type=get_type_hints(function)["return"])
    return result


@atexit.register
def close_idle() -> None:
    """Ends the launchers that are waiting for a call."""
    while _idle:
        _idle.pop().close()


def _take_launcher() -> "_Launcher":
    with contextlib.suppress(IndexError):
        while not (launcher := _idle.pop()).is_usable():
            launcher.close()
        return launcher
    return _Launcher()


class _Launcher:
    def __init__(self) -> None:
        self._channel, theirs = socket.socketpair()
        self._channel.setblocking(False)
        with theirs:
            self._process = subprocess.Popen(
                python(child.__name__),
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                env=clean_environment(),
                # Ctrl-C must not reach the child: the job would fail, when it should only run again later.
                start_new_session=True,
            )
        self._last_used = time.monotonic()

    def is_usable(self) -> bool:
        return time.monotonic() - self._last_used < _REUSE_SECONDS and self._process.poll() is None

    async def run(self, module: str, call: bytes, limits: SandboxLimits) -> child.Reply:
        line = f"{limits.seconds} {limits.megabytes} {module} {len(call)}\n".encode()
        try:
            await asyncio.get_running_loop().sock_sendall(self._channel, line + call)
            reply = await self._receive(*child.LENGTH.unpack(await self._receive(child.LENGTH.size)))
        except (EOFError, ConnectionError):
            stderr = (await asyncio.to_thread(self._process.communicate))[1]
            raise exit_error(self._process.returncode, stderr.decode(errors="replace"), limits) from None
        self._last_used = time.monotonic()
        return msgspec.msgpack.decode(reply, type=child.Reply)

    def close(self) -> None:
        if self._process.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._channel.close()
        with self._process:
            pass

    async def _receive(self, size: int) -> bytearray:
        received = bytearray()
        while len(received) < size:
            more = await asyncio.get_running_loop().sock_recv(self._channel, min(size - len(received), 1 << 20))
            if not more:
                raise EOFError
            received += more
        return received


def exit_error(status: int, stderr: str, limits: SandboxLimits) -> Exception:
    """Returns the error to raise for a child that ended with `status`."""
    if status == -signal.SIGALRM:
        return TaskError(f"the job ran past its time cap of {limits.seconds} s (MASKWIRE_JOB_SECONDS)")
    if status == child.OUT_OF_MEMORY:
        return TaskError(f"the job needed more than its memory cap of {limits.megabytes} MB (MASKWIRE_JOB_MEGABYTES)")
    if status in (0, -signal.SIGTERM, -signal.SIGINT):
        return InterruptedError("the job's process was told to stop")
    log.error("a job's process ended with status %s:\n%s", status, stderr)
    return TaskError(one_line(f"the job's process crashed with status {status}: {last_line(stderr)}"))
