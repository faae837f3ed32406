"""Runs the production processes on one machine, with any number of replicas of each."""

import asyncio
import contextlib
import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import asyncpg
import psutil

from maskwire import MaskwireError
from tests.support.servers.postgres import DurablePostgres
from tests.support.servers.processes import Process, free_port
from tests.support.servers.stack import ProductionStack

PATIENCE_SECONDS = 900
_TICKET = Path(__file__).parents[2] / "examples" / "ticket.json"


def ticket(added: int = 0, **more: object) -> dict[str, Any]:
    """Returns the example schema, with that many optional fields added."""
    schema: dict[str, Any] = json.loads(_TICKET.read_text()) | more
    schema["properties"] |= {f"note_{number}": {"type": "string", "maxLength": 30 + number} for number in range(added)}
    return schema


class Cluster(ProductionStack):
    """It starts with "api", "gateway" and "worker" in `services`. A replica's name is one of those and a number."""

    postgres_kind = DurablePostgres

    def __init__(self, folder: Path, **settings: object) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        super().__init__(folder, **settings)
        self.own_settings: dict[str, dict[str, str]] = {}

    def add_api(self, name: str) -> str:
        self.own_settings[name] = {"MASKWIRE_PORT": str(port := free_port())}
        self.start_service(name)
        return f"http://127.0.0.1:{port}"

    def _spawn_service(self, name: str) -> Process:
        kind = name.split()[0]
        env = self.server_env | (self.gateway_env if kind == "gateway" else {}) | self.own_settings.get(name, {})
        self.services[name] = self.spawn(kind, "server", kind, env=env)
        return self.services[name]

    @property
    def database_process(self) -> Process:
        return self.postgres._process

    def sql(self, statement: str, *arguments: object) -> list[Any]:
        async def run() -> list[Any]:
            connection = await asyncpg.connect(self.server_env["MASKWIRE_DATABASE_URL"])
            try:
                return list(await connection.fetch(statement, *arguments))
            finally:
                await connection.close()

        return asyncio.run(run())

    def value(self, statement: str, *arguments: object) -> Any:
        return self.sql(statement, *arguments)[0][0]

    def reporting(self, name: str, version: str) -> int:
        """Counts the devices whose last signed report names the version."""
        return self.value("SELECT count(*) FROM deployments WHERE name = $1 AND version = $2", name, version)

    def unfinished_jobs(self) -> int:
        return self.value("SELECT count(*) FROM jobs WHERE finished_at IS NULL")

    def wait(self, condition: Callable[[], object], what: str, pause: float = 0.2) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not condition():
            if time.monotonic() > deadline:
                tails = "\n".join(f"--- {each.log_path.name}\n{each.log[-1500:]}" for each in self._processes)
                raise MaskwireError(f"gave up waiting for {what}\n{tails}")
            time.sleep(pause)


def processor_seconds(process: Process) -> float:
    """Returns the CPU time of a process and of all its children, running or ended."""
    parent, total = psutil.Process(process.popen.pid), 0.0
    for each in (parent, *parent.children(recursive=True)):
        with contextlib.suppress(psutil.NoSuchProcess):
            total += sum(each.cpu_times()[:4])
    return total


def resident_bytes(process: Process) -> int:
    return int(psutil.Process(process.popen.pid).memory_info().rss)
