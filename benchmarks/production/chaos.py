"""Runs two of each service under a stream of publishes, and kills one process after another during a rollout."""

import contextlib
import itertools
import json
import sys
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from benchmarks.production.cluster import Cluster, ticket
from benchmarks.report import Table, figure
from maskwire import MaskwireError
from maskwire.client import Client, RegistryError
from maskwire.resources.rollouts import Gates, RolloutRequest, Stage
from tests.support.servers.nats import NatsCluster
from tests.support.servers.processes import Process

SERVICES = ("api", "api 2", "gateway", "gateway 2", "worker", "worker 2")
HEARTBEAT_SECONDS = 15
DOWN_SECONDS = 3
PUBLISH_SECONDS = 1.0
MAX_OPEN_PUBLISHES = 6
STREAM_VERSIONS = 4


class Publisher(threading.Thread):
    """Publishes through each API in turn. `accepted` has the job, the name and the schema of each that got a 202."""

    def __init__(self, clients: list[Client]) -> None:
        super().__init__(daemon=True)
        self._clients, self.stopping = clients, threading.Event()
        self.accepted: list[tuple[int, str, object]] = []
        self.unanswered = 0
        self._open: list[int] = []

    def run(self) -> None:
        for number in itertools.count():
            if self.stopping.wait(PUBLISH_SECONDS):
                return
            client, name = self._clients[number % 2], f"stream-{number // STREAM_VERSIONS}"
            schema = ticket(description=f"第 {number} 次发布")
            try:
                # A machine that cannot keep up is given no more, or the run would time its backlog.
                if len(self._open) >= MAX_OPEN_PUBLISHES:
                    jobs = map(client.job, self._open)
                    self._open = [job.id for job in jobs if job.state in ("queued", "running") or job.builds_unfinished]
                if len(self._open) < MAX_OPEN_PUBLISHES:
                    self._open.append(client.publish(name, schema).id)
                    self.accepted.append((self._open[-1], name, schema))
            except RegistryError:
                self.unanswered += 1


@dataclass
class Run:
    cluster: Cluster
    devices: int
    clients: list[Client] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)

    def roll_out(self, version: str, victim: str, kill: Callable[[], object]) -> tuple[object, ...]:
        """A killed service stays dead until the rollout is done, so it is the other replica that finishes it."""
        cluster, client = self.cluster, self.clients[victim == "api"]
        stages, gates = [Stage(10), Stage(100)], Gates(min_documents=0)
        rollout = client.roll_out("ticket", RolloutRequest(version, stages=stages, soak_seconds=1, gates=gates)).id
        if victim.startswith("worker"):
            # Its launcher's child is a job in progress.
            worker = psutil.Process(cluster.services[victim].popen.pid)
            cluster.wait(lambda: len(worker.children(recursive=True)) > len(worker.children()), "a job", 0.01)
        else:
            cluster.wait(lambda: cluster.reporting("ticket", version) > self.devices // 5, "the second stage", 0.03)
        reached, began = cluster.reporting("ticket", version), time.perf_counter()
        kill()
        cluster.wait(lambda: cluster.reporting("ticket", version) == self.devices, f"{version} without {victim}")
        seconds = time.perf_counter() - began
        cluster.wait(lambda: cluster.value("SELECT state = 'done' FROM rollouts WHERE id = $1", rollout), "its end")
        print(f"{victim}: killed at {reached:,} devices; all had it {seconds:.1f} s later", file=sys.stderr)
        return victim, reached, f"{figure(seconds)} s"

    def check_publishes(self, publisher: Publisher) -> tuple[int, int]:
        """Returns how many publishes were lost, and how many versions have no successful build."""
        client, lost = self.clients[0], 0
        for job_id, name, schema in publisher.accepted:
            try:
                result = client.job(job_id).result
                stored = result and json.loads(bytes(client.version(name, result.version).schema))
            except RegistryError:
                stored = None
            if stored != schema:
                lost += 1
                self.faults.append(f"the publish of job {job_id} is lost")
        every = [version for schema in client.schemas() for version in client.versions(schema.name)]
        unbuilt = [version for version in every if [build.state for build in version.builds] != ["ready"]]
        self.faults += [f"{version.name} {version.version} has the builds {version.builds}" for version in unbuilt]
        if len({(version.name, version.sha256) for version in every}) < len(every):
            self.faults.append("a publish made two versions")
        return lost, len(unbuilt)

    def check_devices(self, simulator: Process, version: str) -> int:
        """Checks the devices' versions in the registry, and then on the devices themselves."""
        self.cluster.wait(lambda: all(device.in_sync for device in self.clients[0].devices()), "devices in sync", 2)
        simulator.stop()
        census = json.loads(simulator.log[simulator.log.rindex("\n{") :])
        if census["schemas"] != {"ticket": {version: self.devices}} or census["problems"]:
            self.faults.append(f"the devices say {census}")
        return int(census["schemas"]["ticket"].get(version, 0))


def measure(folder: Path, model: Path, devices: int, broker: str) -> list[Table]:
    """Raises if anything was lost or left stuck."""
    with contextlib.ExitStack() as stack:
        cluster = stack.enter_context(Cluster(folder, heartbeat_seconds=HEARTBEAT_SECONDS, worker_jobs=1))
        nats = _use_nats(cluster, stack.enter_context(NatsCluster(folder))) if broker == "nats" else None
        second_api = stack.enter_context(Client(cluster.add_api("api 2"), cluster.env["MASKWIRE_TOKEN"]))
        for name in ("gateway 2", "worker 2"):
            cluster.start_service(name)
        run, api = Run(cluster, devices, [cluster.client(), second_api]), cluster.client()
        cluster.run("vocab", "add", model)
        kills = list(_kills(cluster, nats))
        first, *versions = [api.wait(api.publish("ticket", ticket(n))).result.version for n in range(len(kills) + 1)]
        api.roll_out_to_all("ticket", first)
        fleet = cluster.spawn("fleet", "simulate", "--devices", devices, "--model", model, "--json", env=cluster.env)
        cluster.wait(lambda: cluster.reporting("ticket", first) == devices, "the fleet's first sync", 1)

        publisher, rows = Publisher(run.clients), []
        publisher.start()
        stack.callback(publisher.stopping.set)
        for (victim, kill), version in zip(kills, versions, strict=True):
            rows.append(run.roll_out(version, victim, kill))
            if victim in SERVICES:
                cluster.start_service(victim)
        publisher.stopping.set()
        publisher.join()
        cluster.wait(lambda: not cluster.unfinished_jobs(), "the last jobs")

        (lost, unbuilt), converged = run.check_publishes(publisher), run.check_devices(fleet, versions[-1])
        run.faults += [f"{name} ended" for name, each in cluster.services.items() if each.popen.poll() is not None]
        # pgqueuer logs a traceback for each write that it has to try again.
        ours = [line for line in cluster.logs().splitlines() if '"logger": "pgqueuer"' not in line]
        run.faults += [line for line in ours if "Traceback" in line]
        if run.faults:
            raise MaskwireError("\n".join(run.faults))
        repeated = cluster.value("SELECT count(*) FROM jobs WHERE attempts > 1")
    note = (
        f"Of {len(publisher.accepted):,} acknowledged publishes, {lost} were lost; {publisher.unanswered:,} other "
        f"requests got an error or no answer. {repeated} jobs were interrupted and ran again, and {unbuilt} versions "
        f"were left without a build. {converged:,} of {devices:,} devices ended on the last version."
    )
    return [Table(f"chaos on {broker}", ("Killed", "Devices updated by then", "All updated after"), rows, note)]


def _use_nats(cluster: Cluster, nats: NatsCluster) -> NatsCluster:
    """The devices and each gateway are on a node of their own."""
    cluster.server_env["MASKWIRE_DEVICE_MQTT_URL"] = nats.urls[0]
    cluster.gateway_env = {name: value for name, value in cluster.gateway_env.items() if "_MQTT_" not in name}
    for name, url in zip(("gateway", "gateway 2"), nats.urls[1:], strict=True):
        cluster.own_settings[name] = {"MASKWIRE_MQTT_URL": url}
    for name in ("api", "gateway"):
        cluster.services[name].stop()
        cluster.start_service(name)
    cluster.broker.stop()
    return nats


def _kills(cluster: Cluster, nats: NatsCluster | None) -> Iterator[tuple[str, Callable[[], object]]]:
    def outage(stop: Callable[[], object], start: Callable[[], object]) -> Callable[[], object]:
        return lambda: (stop(), time.sleep(DOWN_SECONDS), start())

    for name in SERVICES:
        yield name, lambda name=name: cluster.services[name].kill()
    yield "PostgreSQL", outage(cluster.postgres.crash, cluster.postgres.start)
    if nats:
        # After the kills above, the first gateway is the elected reader.
        yield "the reader's NATS node", lambda: nats.nodes[1].kill()
    else:
        yield "Mosquitto", outage(cluster.broker.kill, cluster.broker.start)
