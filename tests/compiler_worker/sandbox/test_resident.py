"""The child process that stays between calls."""

import asyncio
import os

import pytest

from compiler_worker.sandbox.resident import ResidentChild
from compiler_worker.sandbox.runner import SandboxLimits
from maskwire.tasks import TaskError
from tests.support.resident_tasks import make_worker


@pytest.mark.slow
def test_a_child_is_kept_until_it_passes_a_limit(monkeypatch):
    monkeypatch.setenv("MASKWIRE_DATABASE_URL", "secret")

    async def run():
        child, reports = ResidentChild(make_worker, int, SandboxLimits(5, 1024)), []

        def call(task):
            return child(task, lambda *report: reports.append(report))

        try:
            first = await call("report")
            with pytest.raises(TaskError, match="refused"):
                await call("refuse")
            assert await call("report") == first and reports == [("reading", 1, 2)] * 2
            for task, cause in ("grow", "memory cap"), ("hang", "time cap"), ("crash", "crashed"):
                with pytest.raises(TaskError, match=cause):
                    await call(task)
            last = await call("report")
            assert last != first
        finally:
            await child.close()
        with pytest.raises(ProcessLookupError):
            os.kill(last, 0)

    asyncio.run(run())
