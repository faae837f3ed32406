"""Finds the function for a task, and runs it in the sandbox."""

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from compiler_worker.jobs import builds, checks, version_files
from compiler_worker.sandbox import runner
from maskwire.tasks import (
    BuildTask,
    CheckTask,
    DiffTask,
    FilesTask,
    PackTask,
    PatchTask,
    QuotaTask,
    Result,
    Task,
    TokenMapTask,
)

FUNCTIONS: dict[type[Task[Any]], Callable[[Any], Any]] = {
    CheckTask: checks.check,
    DiffTask: checks.diff,
    FilesTask: version_files.make_files,
    PackTask: builds.make_pack,
    BuildTask: builds.make_artifact,
    QuotaTask: builds.check_quota,
    PatchTask: builds.make_patch,
    TokenMapTask: builds.make_token_map,
}

# Proofs get this share of the time limit, so that a long history ends in "unknown" and not in a failed job.
_PROOF_SHARE = 0.6


async def run_task(limits: runner.SandboxLimits, task: Task[Result]) -> Result:
    """Returns the task's result, or raises a TaskError."""
    proof_limit = {"proof_seconds": limits.seconds * _PROOF_SHARE} if isinstance(task, CheckTask | DiffTask) else {}
    result: Result = await runner.run(limits, FUNCTIONS[type(task)], replace(task, **proof_limit))
    return result
