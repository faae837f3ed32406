import asyncio
import random
import sys

import psutil
import pytest

from compiler_worker.compiler import byte_vocabulary
from compiler_worker.jobs import sandbox
from compiler_worker.jobs.sandbox import Caps, TaskFailed, run_task
from compiler_worker.jobs.tasks import fleet
from registry.drafts import Source


def build(text):
    return fleet.Build(Source(text), bytes(byte_vocabulary().data))


def endless_diff():
    """bsdiff needs many seconds for this much noise, and 16 times its size in memory."""
    generator = random.Random(6)
    return fleet.Diff(generator.randbytes(40_000_000), generator.randbytes(20_000_000), 1)


def test_a_refusal_crosses_back_with_its_pointer():
    with pytest.raises(TaskFailed) as raised:
        asyncio.run(run_task(build('{"items": {"minLength": -1}}'), fleet.Built, Caps()))
    assert raised.value.pointer.startswith("/items")


def test_the_time_cap_ends_a_task_even_inside_c_code():
    with pytest.raises(TaskFailed, match="time cap of 1 s"):
        asyncio.run(run_task(endless_diff(), fleet.Diffed, Caps(seconds=1)))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a limit on address space")
def test_the_memory_cap_ends_a_task():
    with pytest.raises(TaskFailed, match="memory cap of 400 MB"):
        asyncio.run(run_task(endless_diff(), fleet.Diffed, Caps(megabytes=400)))


def test_a_crash_is_a_failure_and_a_cancelled_task_leaves_no_process():
    async def start():
        before = set(psutil.Process().children())
        running = asyncio.create_task(run_task(build("{}"), fleet.Built, Caps()))
        while not (children := set(psutil.Process().children()) - before):
            await asyncio.sleep(0)
        await asyncio.sleep(0.01)
        return running, children.pop()

    async def check():
        running, child = await start()
        child.kill()
        with pytest.raises(TaskFailed, match="crashed with status -9"):
            await running
        running, child = await start()
        running.cancel()
        await asyncio.wait([running])
        assert not child.is_running()

    asyncio.run(check())


def test_the_child_gets_no_credentials(monkeypatch):
    for name in ("MASKWIRE_DATABASE_URL", "PGPASSWORD"):
        monkeypatch.setenv(name, "hunter2")
    assert "hunter2" not in sandbox._environment().values()
