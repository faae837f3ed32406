"""Runs a task in a child process under a time and a memory cap. Whatever the child does, the worker goes on."""

import asyncio
import contextlib
import logging
import os
import signal
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import msgspec

from compiler_worker.jobs.child import OUT_OF_MEMORY
from compiler_worker.jobs.tasks import Outcome, Result, Task
from maskwire.errors import MaskwireError
from maskwire.protocol import brief
from registry import settings

# The child's alarm starts once its imports are done; this covers a child that never gets that far.
_START_SECONDS = 60

log = logging.getLogger(__name__)


class TaskFailed(MaskwireError):
    """A task that was refused or overran. Running it again would end the same way."""

    def __init__(self, detail: str, pointer: str | None = None) -> None:
        super().__init__(detail if pointer is None else f"{detail} (at {pointer or 'the root'})")
        self.detail = detail
        self.pointer = pointer


@dataclass(frozen=True)
class Caps:
    seconds: int = 300
    megabytes: int = 4096

    @classmethod
    def from_environment(cls) -> Self:
        return cls(
            settings.number("MASKWIRE_JOB_SECONDS", cls.seconds, 1, 86_400),
            settings.number("MASKWIRE_JOB_MEGABYTES", cls.megabytes, 256, 1 << 20),
        )


async def run_task(task: Task[Result], kind: type[Result], caps: Caps) -> Result:
    child = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", "compiler_worker.jobs.child", str(caps.seconds), str(caps.megabytes)),
        f"{type(task).__module__}:{type(task).__name__}",
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
        env=_environment(),
        # Ctrl-C at the terminal must interrupt the job, which then runs again, and not fail it.
        start_new_session=True,
    )
    try:
        async with asyncio.timeout(caps.seconds + _START_SECONDS):
            output, complaints = await child.communicate(msgspec.msgpack.encode(task))
    except TimeoutError:
        raise _overran(caps) from None
    finally:
        if child.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                child.kill()
            await child.wait()

    if child.returncode == -signal.SIGALRM:
        raise _overran(caps)
    if child.returncode == OUT_OF_MEMORY:
        raise TaskFailed(f"the job needed more than its memory cap of {caps.megabytes} MB (MASKWIRE_JOB_MEGABYTES)")
    if child.returncode in (-signal.SIGTERM, -signal.SIGINT):
        raise InterruptedError("the job's process was told to stop")
    if child.returncode != 0:
        report = complaints.decode(errors="replace").strip()
        log.error("a job's process ended with status %s:\n%s", child.returncode, report[-8000:])
        last_line = report.rpartition("\n")[2]
        raise TaskFailed(brief(f"the job's process crashed with status {child.returncode}: {last_line}"))
    outcome_of: Any = Outcome
    outcome: Outcome[Result] = msgspec.msgpack.decode(output, type=outcome_of[kind])
    if outcome.failure:
        raise TaskFailed(outcome.failure.detail, outcome.failure.pointer)
    assert outcome.result is not None
    return outcome.result


def _overran(caps: Caps) -> TaskFailed:
    return TaskFailed(f"the job ran past its time cap of {caps.seconds} s (MASKWIRE_JOB_SECONDS)")


def _environment() -> dict[str, str]:
    """The child reads authors' input, so it gets no credentials."""
    kept = ("PATH", "HOME", "LANG", "LC_", "TMPDIR", "PYTHON", "LD_LIBRARY_PATH", "DYLD_", "VIRTUAL_ENV")
    environment = {name: value for name, value in os.environ.items() if name.startswith(kept)}
    # The child must run the same code as the worker, however that was found.
    environment["PYTHONPATH"] = os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)
    # Each BLAS thread reserves address space that would count against the memory cap.
    return environment | {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
