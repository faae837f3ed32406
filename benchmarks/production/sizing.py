"""Measures what one device costs each process on a simulated fleet, and scales that up to larger fleets."""

import math
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks.production.cluster import Cluster, processor_seconds, resident_bytes, ticket
from benchmarks.production.seeding import deploy, name_of
from benchmarks.report import Table, figure, size
from maskwire.protocol.definitions import DEFAULT_HEARTBEAT_SECONDS

FLEETS = (100_000, 1_000_000)
HEARTBEAT_SECONDS = 3
WATCH_SECONDS = 30
HEADROOM = 2
SLOW_HEARTBEAT_SECONDS = 600
_DEVICE_TABLES = ["devices", "presence", "deployments", "admissions", "certificates"]
_DEVICE_TABLES += ["later_usage", "device_usage", "rollout_records"]


def measure(folder: Path, model: Path, devices: int) -> list[Table]:
    with Cluster(folder, heartbeat_seconds=HEARTBEAT_SECONDS) as cluster:
        parts = {"Gateway": cluster.services["gateway"], "PostgreSQL": cluster.database_process}
        parts["Mosquitto"] = cluster.broker._process

        def cost_of(action: Callable[[], object]) -> dict[str, float]:
            """Processor seconds, and reports."""

            def meters() -> dict[str, float]:
                reports = cluster.value("SELECT sum(counter) FROM presence")
                spent = {name: processor_seconds(process) for name, process in parts.items()}
                return spent | {"reports": float(reports)}

            before = meters()
            action()
            return {name: value - before[name] for name, value in meters().items()}

        def roll_out() -> None:
            api.roll_out_to_all(name_of(1), version)
            cluster.wait(lambda: cluster.reporting(name_of(1), version) == devices, "the rollout", 0.5)

        api, empty = cluster.client(), resident_bytes(parts["Mosquitto"])
        deploy(cluster, model, devices)
        version = api.wait(api.publish(name_of(1), ticket(1))).result.version
        beating, rolling = cost_of(lambda: time.sleep(WATCH_SECONDS)), cost_of(roll_out)
        beat = {name: value / beating["reports"] for name, value in beating.items()}
        # Heartbeats go on during a rollout, which itself needs one report from each device.
        others = max(0, rolling["reports"] - devices)
        update = {name: (value - others * beat[name]) / devices for name, value in rolling.items()}
        link = (resident_bytes(parts["Mosquitto"]) - empty) / devices
        memory = ", ".join(f"the {name} {size(resident_bytes(each))}" for name, each in cluster.services.items())
        cluster.sql("VACUUM FULL")
        tables = "SELECT sum(pg_total_relation_size(name::regclass)) FROM unnest($1::text[]) AS name"
        disk = float(cluster.value(tables, _DEVICE_TABLES)) / devices

    rows = [(f"{name}'s processor time", *(f"{figure(1000 * c[name])} ms" for c in (beat, update))) for name in parts]
    note = (
        f"Measured on {devices:,} devices and {beating['reports']:,.0f} heartbeats. A device takes {size(disk)} of "
        f"the database, and {size(link)} of Mosquitto's memory. Resident memory: {memory}."
    )
    cases = [(fleet, seconds) for fleet in FLEETS for seconds in (DEFAULT_HEARTBEAT_SECONDS, SLOW_HEARTBEAT_SECONDS)]
    columns = [_estimate(fleet, seconds, beat, update, disk, link) for fleet, seconds in cases]
    header = ("Estimate", *(f"{fleet:,} devices, heartbeat {seconds} s" for fleet, seconds in cases))
    return [
        Table("costs", ("For one device", "A heartbeat", "An update"), rows, note),
        Table("sizing", header, [(row, *(column[row] for column in columns)) for row in columns[0]]),
    ]


def _estimate(
    fleet: int, heartbeat: int, beat: dict[str, float], update: dict[str, float], disk: float, link: float
) -> dict[str, object]:
    rate = fleet / heartbeat
    cores = {name: max(1, math.ceil(HEADROOM * rate * beat[name])) for name in ("Gateway", "PostgreSQL", "Mosquitto")}
    gateways = max(2, cores["Gateway"])
    cores["PostgreSQL"] = max(2, cores["PostgreSQL"])
    spare = {name: count - rate * beat[name] for name, count in (cores | {"Gateway": gateways}).items()}
    return {
        "Reports a second": round(rate),
        "Gateways, one core each": gateways,
        "PostgreSQL's cores": cores["PostgreSQL"],
        "Database": size(HEADROOM * fleet * disk),
        "Broker's cores": cores["Mosquitto"],
        "Broker's memory": size(HEADROOM * fleet * link),
        "Updating every device": f"{figure(max(fleet * update[name] / spare[name] for name in spare) / 60)} min",
    }
