"""Seeds a registry of any size: publishes a few schemas, syncs one device, and then copies their rows."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from benchmarks.production.cluster import Cluster, ticket
from registry.db.tables.base import Base

DEPLOYED = 5


def name_of(number: int) -> str:
    return f"schema-{number}"


def deploy(cluster: Cluster, model: Path, devices: int):
    """Rolls out DEPLOYED schemas to a simulated fleet, and returns the simulator."""
    cluster.run("vocab", "add", model)
    api = cluster.client()
    for number in range(1, DEPLOYED + 1):
        api.wait(api.publish(name_of(number), ticket(title=f"工单 {number}")))
        api.roll_out_to_all(name_of(number), "1.0.0")
    simulator = cluster.spawn("fleet", "simulate", "--devices", devices, "--model", model, env=cluster.env)
    applied = "SELECT count(version) FROM deployments"
    cluster.wait(lambda: cluster.value(applied) == devices * DEPLOYED, "the fleet's first sync", 0.5)
    return simulator


@contextlib.contextmanager
def seeded(folder: Path, model: Path, schemas: int, devices: int) -> Iterator[Cluster]:
    """Every device runs the first DEPLOYED schemas. No gateway is running, and no rate is limited."""
    with Cluster(folder, token_rate=0, heartbeat_seconds=60) as cluster:
        deploy(cluster, model, 1).stop()
        cluster.services["gateway"].stop()
        more = range(DEPLOYED + 1, schemas + 1)
        _copy(cluster, "schemas", "id", more, name="'schema-' || n")
        _copy(cluster, "versions", "id", more, schema_id="n", words="words || ' schema-' || n")
        _copy(cluster, "builds", "id", more, version_id="n")
        more = range(2, devices + 1)
        site = "json_build_object('site', 'site-' || n % 10)"
        _copy(cluster, "devices", "number", more, id="md5(n::text)", name="'device-' || n", labels=site)
        for table in ("deployments", "admissions", "presence"):
            _copy(cluster, table, "device_number", more)
        _copy(cluster, "certificates", "device_number", more, serial="md5(n::text)")
        cluster.run("server", "advance-ids", env=cluster.server_env)
        cluster.sql("VACUUM ANALYZE")
        cluster.sql("CHECKPOINT")
        yield cluster


def _copy(cluster: Cluster, table: str, key: str, numbers: range, **changed: str) -> None:
    """For each number n, a copy of the rows whose `key` is 1."""
    columns = Base.metadata.tables[table].columns.keys()
    values = ", ".join(({key: "n"} | changed).get(column, f'"{column}"') for column in columns)
    names = ", ".join(f'"{column}"' for column in columns)
    series = f"generate_series({numbers.start}, {numbers.stop - 1}) AS n"
    cluster.sql(f"INSERT INTO {table} ({names}) SELECT {values} FROM {series}, {table} WHERE {key} = 1 ORDER BY n")
