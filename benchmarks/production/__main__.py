import os
import sys
import tempfile
from pathlib import Path

import click

from benchmarks.data import QWEN2
from benchmarks.production import chaos, growth, heartbeats, reads, sizing, workers
from benchmarks.report import PAGE, machine, write_page
from maskwire import MaskwireError
from maskwire_cli.dev.simulator.simulation import allow_open_files

PARTS = ("chaos", "nats", "reads", "workers", "growth", "heartbeats", "sizing")


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
@click.option("--data", envvar="MASKWIRE_TEST_DATA", required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--devices", type=click.IntRange(10), default=1000, show_default=True, help="How many to simulate.")
@click.option("--rounds", type=click.IntRange(1), default=5, show_default=True)
@click.option("--logs", type=click.Path(path_type=Path), help="Keep the processes' logs in this new folder.")
@click.option("--earlier", type=click.Path(exists=True, path_type=Path), help="A built checkout of commit 2a93595.")
@click.option("--write", is_flag=True, help="Put the tables in docs/benchmarks/production.md.")
def main(
    parts: tuple[str, ...], data: Path, devices: int, rounds: int, logs: Path | None, earlier: Path | None, write: bool
) -> None:
    """Run the PARTS named, or all. Fails if a publish is lost, a build is stuck or a device does not converge."""
    allow_open_files(devices + 1024)
    model = (data / QWEN2).resolve()
    measures = {
        "chaos": lambda folder: chaos.measure(folder, model, devices, "mosquitto"),
        "nats": lambda folder: chaos.measure(folder, model, devices // 5, "nats"),
        "reads": lambda folder: reads.measure(folder, model, rounds),
        "workers": lambda folder: workers.measure(folder, model, data, rounds),
        "growth": lambda folder: growth.measure(folder, model, rounds),
        "heartbeats": lambda folder: heartbeats.measure(model, devices, earlier and earlier.resolve()),
        "sizing": lambda folder: sizing.measure(folder, model, devices),
    }
    for part in parts or PARTS:
        with tempfile.TemporaryDirectory(prefix="maskwire-benchmark-") as name:
            try:
                tables = measures[part]((logs or Path(name)).absolute() / part)
            except MaskwireError as error:
                sys.exit(f"{part}: {error}")
        where = f"{machine(['litestar', 'asyncpg'])} Load average at the end: {os.getloadavg()[1]:.1f}."
        tables[0].note = f"{tables[0].note} {where}"
        click.echo("".join(f"{table.markdown()}\n\n" for table in tables))
        if write:
            write_page(tables, PAGE.with_name("production.md"))


main(prog_name="python -m benchmarks.production")
