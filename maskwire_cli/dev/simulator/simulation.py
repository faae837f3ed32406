"""Enrols the simulated devices, runs their agents, and counts what they hold."""

import asyncio
import contextlib
import resource
import secrets
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import msgspec

from device_agent.store.records import STORE_FORMAT, DeviceIdentity
from device_agent.sync import model_info, trust
from device_agent.sync.agent import Agent
from device_agent.sync.enrolment import save_credentials, signed_request, token_root_fingerprint
from maskwire import MaskwireError, Vocabulary
from maskwire.client import Client
from maskwire.client.device_client import DeviceClient
from maskwire.protocol.signing import SigningKey, device_id
from maskwire.system.threads import in_daemon_thread
from maskwire_cli.dev.simulator.faults import SimulatedFault
from maskwire_cli.dev.simulator.memory_store import MemoryStore, SharedFiles

# Documents a second for each device and schema: enough for one device to satisfy a gate in a few seconds.
DEFAULT_RATE = 25.0
ENROLLERS = 2
BATCH_DEVICES = 100
CREDENTIALS_SECONDS = 30
STATUS_SECONDS = 2.0
# A device that goes silent has this long to report that it loaded the version.
SILENT_AFTER_SECONDS = 1.0
_OTHER_FILES = 256


@dataclass(frozen=True)
class SimulationOptions:
    """The options of `maskwire simulate`."""

    devices: int
    model: Path
    broken: frozenset[SimulatedFault]
    accepts: dict[str, str]
    broker_url: str | None
    rate: float = DEFAULT_RATE


class SimulationStatus(msgspec.Struct):
    """The fleet's state. `schemas` counts devices by version, `models` by delivered model, and `problems` by code.

    `refused` counts messages.
    """

    devices: int
    connected: int
    schemas: dict[str, dict[str, int]]
    models: dict[str, int]
    problems: dict[str, int]
    refused: dict[str, int]

    def __str__(self) -> str:
        parts = [f"{self.connected:,} of {self.devices:,} devices connected"]
        parts += [f"{name} {v}: {n:,}" for name, versions in self.schemas.items() for v, n in versions.items()]
        parts += [f"model {name}: {count:,}" for name, count in self.models.items()]
        parts += [f"problem {code}: {count:,}" for code, count in self.problems.items()]
        parts += [f"refused as {code}: {count:,}" for code, count in self.refused.items()]
        return "; ".join(parts)


async def simulate(
    options: SimulationOptions, client: Client, stop: asyncio.Event, on_change: Callable[[SimulationStatus], object]
) -> SimulationStatus:
    """Run the fleet until `stop` is set, and return its last status."""
    token_root_fingerprint(client.token)
    allow_open_files(options.devices + _OTHER_FILES)
    with tempfile.TemporaryDirectory(prefix="maskwire-simulate-") as folder:
        try:
            return await _Fleet(options, client, Path(folder)).run(stop, on_change)
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None


def allow_open_files(count: int) -> None:
    """Raise this process's limit of open files to at least `count`."""
    allowed, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    if most != resource.RLIM_INFINITY and count > most:
        raise MaskwireError(f"{count:,} open files are needed, but the limit is {most:,}: raise it with 'ulimit -Hn'")
    if allowed != resource.RLIM_INFINITY and count > allowed:
        resource.setrlimit(resource.RLIMIT_NOFILE, (count, most))


class _Fleet:
    def __init__(self, options: SimulationOptions, client: Client, folder: Path) -> None:
        vocabulary = Vocabulary.from_gguf(options.model)
        self._options, self._client, self._vocabulary = options, client, vocabulary.fingerprint
        self._model_file = model_info.read_model_info(options.model, tokenizer=False).file
        self._shared = SharedFiles(bytes(vocabulary.data), options.broken, folder, options.rate)
        self._name = f"simulated-{secrets.token_hex(2)}"
        self._running: list[tuple[Agent, MemoryStore]] = []
        numbers = range(options.devices)
        self._batches = iter([numbers[start : start + BATCH_DEVICES] for start in numbers[::BATCH_DEVICES]])

    async def run(self, stop: asyncio.Event, on_change: Callable[[SimulationStatus], object]) -> SimulationStatus:
        async with asyncio.TaskGroup() as tasks:
            stop_agents = asyncio.Event()
            enrollers = [tasks.create_task(self._enrol(tasks, stop_agents)) for _ in range(ENROLLERS)]
            shown = None
            while not stop.is_set():
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(stop.wait(), STATUS_SECONDS)
                if (status := self._count()) != shown and not stop.is_set():
                    on_change(shown := status)
            for enroller in enrollers:
                enroller.cancel()
            status = self._count()
            stop_agents.set()
        return status

    async def _enrol(self, tasks: asyncio.TaskGroup, stop_agents: asyncio.Event) -> None:
        # Making an HTTP client costs more than enrolling, so one serves many keys.
        with DeviceClient(self._client.url, SigningKey()) as device_client:
            for numbers in self._batches:
                for store in await in_daemon_thread(self._enrol_batch, numbers, device_client):
                    agent = Agent(store, store.models, self._options.broker_url)
                    store.models.on_shared_pack = agent.device.look_for_files
                    self._running.append((agent, store))
                    running = tasks.create_task(agent.run(stop_agents))
                    store.on_fatal = partial(running.get_loop().call_later, SILENT_AFTER_SECONDS, running.cancel)

    def _enrol_batch(self, numbers: Sequence[int], device_client: DeviceClient) -> list[MemoryStore]:
        stores = [self._enrol_one(number) for number in numbers]
        deadline = time.monotonic() + CREDENTIALS_SECONDS
        for store in stores:
            device_client.prove_with(store.key())
            while not save_credentials(store, device_client.credentials()) and time.monotonic() < deadline:
                time.sleep(0.1)
        return stores

    def _enrol_one(self, number: int) -> MemoryStore:
        key, client = SigningKey(), self._client
        identity = DeviceIdentity(
            STORE_FORMAT,
            device=device_id(key.public),
            name=f"{self._name}-{number}",
            registry=client.url,
            broker=None,
            model=model_info.storable_path(self._options.model),
            vocabulary=self._vocabulary,
            accepts=self._options.accepts,
            model_file=self._model_file,
        )
        answer = client.enrol(signed_request(key, client.token, identity))
        identity = msgspec.structs.replace(identity, broker=answer.broker)
        anchor = trust.pin(answer.keys, token_root_fingerprint(client.token))
        return MemoryStore(self._shared, number, key, identity, anchor)

    def _count(self) -> SimulationStatus:
        schemas: dict[str, Counter[str]] = defaultdict(Counter)
        models, problems, refused = Counter[str](), Counter[str](), Counter[str]()
        for agent, store in self._running:
            for name, entry in store.manifest().schemas.items():
                schemas[name][entry.active.version] += 1
            ledger, state = store.ledger(), agent.device.state
            for problem in (*ledger.problems, *(state.lacking if state else ())):
                problems[problem.code] += 1
            problems.update(each.error.code for each in ledger.model_progress.values() if each.error)
            models.update(model.name for model in store.manifest().models.values())
            if ledger.refused:
                refused.update(ledger.refused)
        return SimulationStatus(
            devices=self._options.devices,
            connected=sum(agent.connection.is_up for agent, _ in self._running),
            schemas={name: dict(sorted(counts.items())) for name, counts in sorted(schemas.items())},
            models=dict(sorted(models.items())),
            problems=dict(sorted(problems.items())),
            refused=dict(sorted(refused.items())),
        )
