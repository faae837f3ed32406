"""Runs child processes: for work that may crash, hang, or leave large imports in the parent's memory."""

import contextlib
import functools
import os
import pickle
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, ParamSpec, TypeVar, get_type_hints

import msgspec

from maskwire.errors import MaskwireError

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

_SAFE_VARIABLES = ("PATH", "HOME", "XDG_CACHE_HOME", "LANG", "LC_", "TMPDIR", "PYTHON", "LD_", "DYLD_", "VIRTUAL_ENV")


class ChildResult(NamedTuple):
    """How a child ended and what it wrote. A negative `status` is the signal that ended it."""

    status: int
    stdout: bytes
    stderr: str


def python(module: str, *arguments: str) -> list[str]:
    """Returns the command that runs `module`. Files in the current folder cannot shadow its imports."""
    return [sys.executable, "-P", "-m", module, *arguments]


def run(command: Sequence[str], seconds: float, timeout_error: Exception, cwd: Path | None = None) -> ChildResult:
    """Runs a command with no input. After `seconds`, kills it and raises `timeout_error`."""
    try:
        child = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=seconds, cwd=cwd)
    except subprocess.TimeoutExpired:
        raise timeout_error from None
    return ChildResult(child.returncode, child.stdout, child.stderr.decode(errors="replace"))


async def run_async(
    command: Sequence[str], stdin: bytes, seconds: float | None = None, env: Mapping[str, str] | None = None
) -> ChildResult:
    """Runs a command. Kills it on cancellation, or after `seconds`; the result then has the output so far."""
    import asyncio

    pipe = subprocess.PIPE
    child = await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe, stderr=pipe, env=env)

    def kill() -> None:
        with contextlib.suppress(ProcessLookupError):
            child.kill()

    timer = None if seconds is None else asyncio.get_running_loop().call_later(seconds, kill)
    try:
        stdout, stderr = await child.communicate(stdin)
    finally:
        if timer:
            timer.cancel()
        kill()
        status = await child.wait()
    return ChildResult(status, stdout, stderr.decode(errors="replace"))


async def call(
    what: str, function: Callable[_Arguments, _Result], *args: _Arguments.args, **kwargs: _Arguments.kwargs
) -> _Result:
    """Calls a module-level function in a child. Its result returns as JSON, so it needs a return annotation.

    A failure is raised as a MaskwireError. `what` names the work, for a child that ends without a message.
    """
    child = await run_async(python(__name__), pickle.dumps(functools.partial(function, *args, **kwargs)))
    if child.status:
        raise MaskwireError(last_line(child.stderr) or f"{what} ended with status {child.status}")
    result: _Result = msgspec.json.decode(child.stdout, type=get_type_hints(function)["return"])
    return result


def exit_with(parent: int) -> None:
    """Makes this process end when its parent, whose id is `parent`, has ended. A killed parent cannot end it."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def last_line(stderr: str) -> str:
    """Returns the last line of a child's error output, which usually has the cause."""
    return stderr.strip().rpartition("\n")[2]


def clean_environment() -> dict[str, str]:
    """Returns the variables for a child that reads untrusted input: it runs the same code, with no credentials."""
    variables = {name: value for name, value in os.environ.items() if name.startswith(_SAFE_VARIABLES)}
    variables["PYTHONPATH"] = os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)
    # A BLAS thread reserves address space that would count against a memory limit, and would not survive a fork.
    return variables | {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}


def limit_this_process(megabytes: int, cpu_seconds: int | None = None) -> None:
    """Limits the memory and the CPU time of the calling process, and turns off its core dumps."""
    import resource

    limits = {resource.RLIMIT_AS: megabytes << 20, resource.RLIMIT_CPU: cpu_seconds, resource.RLIMIT_CORE: 0}
    for name, limit in limits.items():
        # macOS refuses a memory limit, and a tighter limit that is already in force cannot be raised.
        with contextlib.suppress(ValueError, OSError):
            if limit is not None:
                resource.setrlimit(name, (limit, limit))


if __name__ == "__main__":
    try:
        sys.stdout.buffer.write(msgspec.json.encode(pickle.load(sys.stdin.buffer)()))
    except MaskwireError as error:
        sys.exit(str(error))
