"""The benchmark commands. Each prints its tables, and a full run also writes them into docs/benchmarks/masks.md."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from benchmarks.corpus.pass_rates import corpus_tables
from benchmarks.corpus.scaling import scaling_table
from benchmarks.corpus.standard_suite import suite_table
from benchmarks.engines import engine_named
from benchmarks.masks.budgets import budget_table
from benchmarks.masks.comparison import comparison, slowest_tables, time_pairs
from benchmarks.masks.copying import copying_table
from benchmarks.masks.costs import cost_tables
from benchmarks.masks.plot import PLOTTED, write_plot
from benchmarks.masks.quota import quota_tables
from benchmarks.report import PAGE, Table, duration, write_page
from benchmarks.walks.soundness import walk_tables
from benchmarks.workspace import Workspace
from maskwire import MaskwireError

_slowest = click.option("--slowest", type=click.IntRange(0), default=0, metavar="N", help="List the N worst schemas.")
_keep = click.option(
    "--keep",
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
    help="Keep compiled grammars in this folder, and use those already there.",
)


def _engines(*known: str, default: str = ""):
    def parse(_context: click.Context, _parameter: click.Parameter, value: str) -> list[str]:
        chosen = {"maskwire", *value.split(",")}
        if unknown := sorted(chosen - set(known)):
            raise click.BadParameter(f"{unknown[0]!r} is not one of {', '.join(known)}")
        return [name for name in known if name in chosen]

    return click.option("--engines", default=default or ",".join(known), show_default=True, callback=parse)


def _common(command):
    folder = click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path)
    for option in (
        click.option("--data", type=folder, required=True, envvar="MASKWIRE_TEST_DATA", help="The public data."),
        click.option("--every", type=click.IntRange(1), default=1, metavar="N", help="Take every Nth schema."),
        click.option("--json", "as_json", is_flag=True, help="Print the tables as JSON."),
    ):
        command = option(command)
    return command


@contextmanager
def _workspace(data: Path, every: int, keep: Path | None = None) -> Iterator[Workspace]:
    with TemporaryDirectory(prefix="maskwire-benchmarks-") as folder:
        yield Workspace(data, keep or Path(folder), every)


def _report(tables: list[Table], details: list[Table], as_json: bool, is_full: bool) -> None:
    if as_json:
        click.echo(json.dumps([asdict(table) for table in tables + details], ensure_ascii=False))
    else:
        click.echo("\n\n".join(table.markdown() for table in tables + details))
    if is_full:
        write_page(tables)
        click.echo(f"wrote {PAGE}", err=True)


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
@_common
@_engines("maskwire", "llguidance", "outlines-core", "xgrammar", default="llguidance,outlines-core")
@click.option("--tuning", is_flag=True, help="Take the quarter of the schemas that is for tuning, and not the others.")
@_slowest
@_keep
def masks(
    data: Path, every: int, as_json: bool, engines: list[str], tuning: bool, slowest: int, keep: Path | None
) -> None:
    """Speed, start-up and memory, beside the other engines."""
    for name in engines:
        engine_named(name)
    if len(engines) == 1:
        raise click.BadParameter("name an engine to compare Maskwire with", param_hint="--engines")
    with _workspace(data, every, keep) as workspace:
        workspace.cases = [case for case in workspace.cases if (case.position % 4 == 1) == tuning]
        timings = [each for peer in engines[1:] for each in time_pairs(workspace, peer)]
        tables = [comparison(workspace, each) for each in timings]
        details = slowest_tables(workspace, timings[0].ours, slowest) if slowest else []
    _report(tables, details, as_json, is_full := every == 1 and not tuning)
    if is_full and len(plotted := [each for each in timings if each.pair.name in PLOTTED]) == len(PLOTTED):
        write_plot(plotted)


@main.command()
@_common
@click.option("--patches/--no-patches", default=True, help="Patches compile every schema a second time.")
@_slowest
@_keep
def costs(data: Path, every: int, as_json: bool, patches: bool, slowest: int, keep: Path | None) -> None:
    """The sizes of artifacts and patches, and the time of logits and budgets."""
    with _workspace(data, every, keep) as workspace:
        tables = cost_tables(workspace, patches, slowest)
    details = [table for table in tables if table.name == "worst"]
    _report([table for table in tables if table.name != "worst"], details, as_json, every == 1 and patches)


@main.command()
@_common
@_engines("maskwire", "llguidance", "xgrammar")
@click.option("--failures", is_flag=True, help="List every schema that Maskwire does not pass.")
def corpus(data: Path, every: int, as_json: bool, engines: list[str], failures: bool) -> None:
    """Pass rates, the JSON Schema test suite, compile time and its scaling."""
    for name in engines:
        engine_named(name)
    with _workspace(data, every) as workspace:
        tables, listing = corpus_tables(workspace, engines)
        tables += [suite_table(workspace, data, every), scaling_table(workspace.vocabulary)]
    _report(tables, [listing] if failures else [], as_json, every == 1 and len(engines) == 3)


@main.command()
@_common
@_keep
def budgets(data: Path, every: int, as_json: bool, keep: Path | None) -> None:
    """The time of a step under the budget that a generation gets by default."""
    with _workspace(data, every, keep) as workspace:
        _report([budget_table(workspace)], [], as_json, every == 1)


@main.command()
@_common
def quota(data: Path, every: int, as_json: bool) -> None:
    """Each build's stated worst case, beside its slowest step. Fails if an accepted build is slower than it states."""
    with _workspace(data, every) as workspace:
        tables, wrong = quota_tables(workspace)
    _report(tables, [], as_json, every == 1)
    if wrong:
        listed = "; ".join(f"{each.name}: {duration(each.found)}, not {duration(each.stated)}" for each in wrong)
        raise MaskwireError(f"steps took longer than stated: {listed}")


@main.command()
@_common
def copying(data: Path, every: int, as_json: bool) -> None:
    """The time of a step with the copy mask, by the length of the text."""
    _report([copying_table(data)], [], as_json, every == 1)


@main.command()
@_common
@click.option("--seed", default=0, help="Another seed takes other walks.")
def walks(data: Path, every: int, as_json: bool, seed: int) -> None:
    """Random walks through the masks, with and without budgets. Fails if any goes wrong."""
    table, faults = walk_tables(data, every, seed)
    _report([table], [faults] if faults.rows else [], as_json, every == 1 and seed == 0)
    if faults.rows:
        raise MaskwireError(f"walks went wrong in {len(faults.rows)} schemas")


if __name__ == "__main__":
    try:
        main(prog_name="python -m benchmarks")
    except MaskwireError as error:
        sys.exit(f"error: {error}")
