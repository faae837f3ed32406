"""Times rollouts to a simulated fleet, alternating with the baseline's round trip, and then the loss of the broker."""

import asyncio
import contextlib
import json
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import asyncpg
import psutil

from benchmarks.fleet import bare
from maskwire import MaskwireError
from tests.support.servers.mosquitto import ShippedMosquitto
from tests.support.servers.postgres import DurablePostgres
from tests.support.servers.processes import Process
from tests.support.servers.stack import ProductionStack

PATIENCE_SECONDS = 1800
_TICKET = Path(__file__).parents[2] / "examples" / "ticket.json"


class Stack(ProductionStack):
    postgres_kind = DurablePostgres

    def prepare(self, model: Path, versions: int) -> list[str]:
        """Publishes versions that each add one optional field, and rolls out the first."""
        self.run("vocab", "add", model)
        self.api, schema, published = self.client(), json.loads(_TICKET.read_text()), []
        for number in range(versions):
            published.append(self.api.wait(self.api.publish("ticket", schema)).result.version)
            schema["properties"][f"note_{number}"] = {"type": "string", "maxLength": 30 + number}
        self.api.roll_out_to_all("ticket", published[0])
        return published

    def wait_for_reports(self, version: str, count: int) -> None:
        """Waits until the database has signed reports of the version from that many devices."""

        async def poll() -> None:
            connection = await asyncpg.connect(self.server_env["MASKWIRE_DATABASE_URL"])
            query = "SELECT count(*) FROM deployments WHERE version = $1"
            while (missing := count - await connection.fetchval(query, version)) > 0:
                # Counting takes processor time from the rollout, so it is frequent only near the end.
                await asyncio.sleep(max(0.04, missing / 10_000))
            await connection.close()

        try:
            asyncio.run(asyncio.wait_for(poll(), PATIENCE_SECONDS))
        except TimeoutError:
            raise MaskwireError(f"the fleet did not reach {version}:\n{self.logs()[-4000:]}") from None


@dataclass
class Scale:
    """Times are in seconds. `processor` has each process's processor time for each rollout."""

    devices: int
    bare: list[float] = field(default_factory=list)
    rollouts: list[float] = field(default_factory=list)
    processor: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    reconnect: float = 0.0
    in_sync: int = 0
    refused: int = 0
    patch_jobs: int = 0

    @property
    def median(self) -> float:
        return statistics.median(self.rollouts)

    @contextlib.contextmanager
    def counting(self, processes: dict[str, int]) -> Iterator[None]:
        before = {name: _processor_seconds(pid) for name, pid in processes.items()}
        yield
        for name, pid in processes.items():
            self.processor[name].append(_processor_seconds(pid) - before[name])


def _processor_seconds(pid: int) -> float:
    """Returns the CPU time of a process and of all its children, running or ended."""
    parent, total = psutil.Process(pid), 0.0
    for process in (parent, *parent.children(recursive=True)):
        with contextlib.suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


def measure(folder: Path, model: Path, devices: int, rounds: int) -> Scale:
    result = Scale(devices)
    (yard := folder / "bare").mkdir(parents=True)
    with Stack(folder, heartbeat_seconds=60) as stack, ShippedMosquitto(yard, yard / "keys") as broker:
        first, *versions, last = stack.prepare(model, rounds + 2)
        echo = Process([sys.executable, "-m", bare.__name__, broker.url, yard, devices], yard / "log")
        try:
            fleet = stack.spawn("simulate", "simulate", "--devices", devices, "--model", model, env=stack.env)
            stack.wait_for_reports(first, devices)
            echo.wait_for_log("all connected")
            ids = (yard / "ids").read_text().split()
            running = {**stack.services, "simulator": fleet, "database": stack.postgres._process}
            working = {name: each.popen.pid for name, each in (running | {"broker": stack.broker._process}).items()}
            echoing = {"bare": echo.popen.pid, "bare broker": broker._process.popen.pid}
            for version in versions:
                with result.counting(echoing):
                    before = time.process_time()
                    result.bare.append(asyncio.run(bare.round_trip(broker.settings, ids)))
                    result.processor["bare sender"].append(time.process_time() - before)
                with result.counting(working):
                    began = time.perf_counter()
                    stack.api.roll_out_to_all("ticket", version)
                    stack.wait_for_reports(version, devices)
                    result.rollouts.append(time.perf_counter() - began)
                spent = ", ".join(f"{name} {times[-1]:.2f}" for name, times in result.processor.items())
                print(
                    f"{devices}: bare {result.bare[-1]:.2f}, rollout {result.rollouts[-1]:.2f} ({spent})",
                    file=sys.stderr,
                )
        finally:
            echo.stop()

        stack.broker.kill()
        stack.api.roll_out_to_all("ticket", last)
        stack.broker.start()
        began = time.perf_counter()
        stack.wait_for_reports(last, devices)
        result.reconnect = time.perf_counter() - began
        listed = list(stack.api.devices())
        result.in_sync = sum(each.in_sync and each.online for each in listed)
        result.refused = sum(sum(each.refused.values()) for each in listed)
        result.patch_jobs = asyncio.run(_count_patch_jobs(stack.server_env["MASKWIRE_DATABASE_URL"]))
    return result


async def _count_patch_jobs(url: str) -> int:
    connection = await asyncpg.connect(url)
    count: int = await connection.fetchval("SELECT count(*) FROM jobs WHERE kind = 'patch'")
    await connection.close()
    return count
