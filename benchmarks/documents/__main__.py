"""python -m benchmarks.documents: see docs/benchmarks/documents.md."""

import os
import shlex
from collections.abc import Sequence
from fnmatch import fnmatch
from pathlib import Path
from unittest import mock

import click

from benchmarks.accuracy.labelled import public_suites
from benchmarks.documents.measure import EXAMPLES, SETTINGS, Comparison, SuiteBench
from benchmarks.documents.peer import PeerSettings
from benchmarks.report import Table, duration, machine, write_page
from device_agent import Model
from maskwire.labels.measures import Estimate, difference, measure
from maskwire_cli.hub.models import granite
from maskwire_cli.render.output import progress

PAGE = Path(__file__).parents[2] / "docs" / "benchmarks" / "documents.md"
TITLES = {
    "written": "Every value written",
    "none": "No examples",
    "examples": f"{EXAMPLES} examples",
    "few": f"{EXAMPLES} examples, server shown a few",
    "adapter": "An adapter",
}

_FILE = click.Path(exists=True, dir_okay=False, resolve_path=True, path_type=Path)
_COUNT = click.IntRange(1)


@click.command(context_settings={"show_default": True})
@click.option("--server", type=_FILE, required=True, help="The program llama-server.")
@click.option("--data", type=click.Path(exists=True, path_type=Path), envvar="MASKWIRE_TEST_DATA", required=True)
@click.option("--work", type=click.Path(resolve_path=True, path_type=Path), required=True, help="Keeps what is slow.")
@click.option("--model", "path", type=_FILE, help="Default: Granite 4.0 350M in Q4_K_M.")
@click.option("--base", default="ibm-granite/granite-4.0-350m", help="What the adapter is trained on.")
@click.option("--suites", "patterns", default="snips-GetWeather", help="Names or patterns, with commas.")
@click.option("--setting", "settings", type=click.Choice(SETTINGS), multiple=True, default=SETTINGS)
@click.option("--singles", type=_COUNT, default=8, help="Documents that are timed one at a time.")
@click.option("--rows", type=_COUNT, default=32, help="Rows of the file.")
@click.option("--threads", type=_COUNT, default=1, help="For each of the two.")
@click.option("--slots", type=_COUNT, default=16, help="The server's parallel slots.")
@click.option("--server-arguments", default="", help="More arguments for the server.")
@click.option("--cpu-time", is_flag=True, help="Count CPU time, for one thread on a busy machine.")
@click.option("--write", is_flag=True, help="Put the tables in docs/benchmarks/documents.md.")
def main(
    server: Path,
    data: Path,
    work: Path,
    path: Path | None,
    base: str,
    patterns: str,
    settings: tuple[str, ...],
    singles: int,
    rows: int,
    threads: int,
    slots: int,
    server_arguments: str,
    cpu_time: bool,
    write: bool,
) -> None:
    """Time one document and a file of rows, beside llama-server with a JSON schema."""
    suites = [each for each in public_suites(data) if any(fnmatch(each.name, name) for name in patterns.split(","))]
    if not suites:
        raise click.UsageError(f"no suite matches {patterns!r}")
    path, found = path or granite(progress), []
    work.mkdir(parents=True, exist_ok=True)
    peer = PeerSettings(server, path, work, threads, slots, shlex.split(server_arguments))
    with mock.patch.dict(os.environ, XDG_CACHE_HOME=str(work)), Model(path, threads=threads) as model:
        for suite in suites:
            for each in SuiteBench(suite, model, peer, base, singles, rows, cpu_time).run(settings):
                found.append(each)
                progress(_speed([each], "").markdown().splitlines()[-1])
    clock = "CPU time" if cpu_time else "Wall-clock time"
    note = f"{clock}; threads: {threads}; slots: {slots}; {singles} documents alone, and {rows} rows. {path.stem}, "
    tables = [_speed(found, note + machine(["llama-cpp-python"])), _accuracy(found)]
    click.echo("\n\n".join(table.markdown() for table in tables))
    if write:
        write_page(tables, PAGE)


def _speed(found: Sequence[Comparison], note: str) -> Table:
    header = ["Suite", "Setting", "One document", "Server", "Ratio", "Rows a second", "Server", "Ratio", "Goals met"]
    table = Table("speed", header, note=note)
    for each in found:
        own, peer = each.own, each.peer
        one = [duration(own.one * 1e9), duration(peer.one * 1e9), f"{own.one / peer.one:.2f}"]
        many = [f"{own.rate:.2f}", f"{peer.rate:.2f}", f"{own.rate / peer.rate:.1f}"]
        goals = {"time": own.one <= peer.one / 2, "rows": own.rate >= 3 * peer.rate}
        met = ", ".join(name for name, is_met in goals.items() if is_met)
        table.rows.append([each.suite, TITLES[each.setting], *one, *many, met or "neither"])
    return table


def _accuracy(found: Sequence[Comparison]) -> Table:
    table = Table("accuracy", ["Suite", "Setting", "F1", "Server", "Difference", "Unflagged values right", "Server"])
    for each in found:
        own, peer = (measure(timing.counts).overall for timing in (each.own, each.peer))
        gain = difference(each.peer.counts, each.own.counts).overall.f1
        interval = f"{gain.value:+.2f} ({gain.low:+.2f} to {gain.high:+.2f})" if gain else "none"
        right = [_shown(measures.unflagged_right, ".1%") for measures in (own, peer)]
        table.rows.append([each.suite, TITLES[each.setting], _shown(own.f1), _shown(peer.f1), interval, *right])
    return table


def _shown(estimate: Estimate | None, form: str = ".2f") -> str:
    return format(estimate.value, form) if estimate else "none"


if __name__ == "__main__":
    main(prog_name="python -m benchmarks.documents")
