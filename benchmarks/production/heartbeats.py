"""Measures PostgreSQL's write-ahead log for a heartbeat that changes nothing, and for one with new counters.

It also runs as a script with an earlier release on PYTHONPATH, so it uses only names that the release has. The
arguments are then a model's path and the number of devices, and the result is one line of JSON.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.production.cluster import Cluster
from benchmarks.production.seeding import DEPLOYED, deploy
from benchmarks.report import Table, size

HEARTBEAT_SECONDS = 3
# PostgreSQL makes a checkpoint every 5 minutes by default, and then logs each page whole at its first change.
BEATS_BETWEEN_CHECKPOINTS = 5
FLEET, BEATS_A_DAY = 100_000, 1440


def measure(model: Path, devices: int, earlier: Path | None) -> list[Table]:
    rows = []
    for name, tree in {"Commit 2a93595": earlier, "This release": Path(__file__).parents[2]}.items():
        if tree:
            command = [sys.executable, "-P", __file__, str(model), str(devices)]
            env = os.environ | {"PYTHONPATH": str(tree)}
            for kind, (steady, whole) in json.loads(subprocess.check_output(command, cwd=tree, env=env)).items():
                rows.append((kind, name, size(steady), size(whole), size(whole * FLEET * BEATS_A_DAY)))
    header = ("A heartbeat", "Release", "Log", "With checkpoints", f"A day, for {FLEET:,} devices")
    return [Table("heartbeats", header, sorted(rows), f"Measured on {devices:,} devices with {DEPLOYED} schemas each.")]


def _run(folder: Path, model: Path, devices: int) -> dict[str, tuple[float, float]]:
    """Returns the bytes of log for each kind of heartbeat, without checkpoints and with them."""
    with Cluster(folder, heartbeat_seconds=HEARTBEAT_SECONDS) as cluster:
        deploy(cluster, model, 1).stop()
        table = cluster.value("SELECT coalesce(to_regclass('presence'), 'devices')::text")

        def watch() -> float:
            meters = f"SELECT sum(counter), pg_current_wal_insert_lsn() - '0/0' FROM {table}"
            before = cluster.sql(meters)[0]
            time.sleep(BEATS_BETWEEN_CHECKPOINTS * HEARTBEAT_SECONDS)
            after = cluster.sql(meters)[0]
            return float((after[1] - before[1]) / (after[0] - before[0]))

        def cost(rate: int) -> tuple[float, float]:
            applied = "SELECT count(version) FROM deployments"
            wanted = cluster.value(applied) + devices * DEPLOYED
            options = ("--devices", devices, "--model", model, "--rate", rate)
            simulator = cluster.spawn("fleet", "simulate", *options, env=cluster.env)
            cluster.wait(lambda: cluster.value(applied) == wanted, "the fleet's first sync", 0.5)
            # Otherwise the end of the first sync, and the cleaning up after it, would be counted.
            time.sleep(HEARTBEAT_SECONDS)
            cluster.sql("VACUUM ANALYZE")
            cluster.sql("CHECKPOINT")
            whole, steady = watch(), watch()
            simulator.stop()
            return steady, whole

        return {"Idle": cost(0), "With new counters": cost(25)}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="maskwire-benchmark-") as temporary:
        print(json.dumps(_run(Path(temporary), Path(sys.argv[1]), int(sys.argv[2]))))
