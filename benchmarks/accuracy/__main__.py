"""python -m benchmarks.accuracy: see docs/benchmarks/accuracy.md."""

import dataclasses
import sys
from fnmatch import fnmatch
from pathlib import Path

import click

from benchmarks.accuracy.engines import ENGINES, EnginePaths
from benchmarks.accuracy.labelled import model_labelled_suites, public_suites
from benchmarks.accuracy.plot import write_plot
from benchmarks.accuracy.runs import WARM_UP, AccuracyRun
from benchmarks.accuracy.tables import accuracy_table, differences_table, pooled
from benchmarks.report import write_page
from maskwire import MaskwireError
from maskwire_cli.hub.models import granite, smollm2
from maskwire_cli.render.output import progress

PAGE = Path(__file__).parents[2] / "docs" / "benchmarks" / "accuracy.md"
MAIN_MODEL = "granite-4.0-350m-Q4_K_M"

_FOLDER = click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path)


def _split(_context: click.Context, _parameter: click.Parameter, value: str) -> list[str]:
    return value.split(",")


@click.command(context_settings={"show_default": True})
@click.option("--results", type=click.Path(path_type=Path), required=True, help="Save answers here, and resume.")
@click.option("--data", type=_FOLDER, envvar="MASKWIRE_TEST_DATA", help="The public data.")
@click.option("--model", default="granite", help="granite, smollm2-360M, smollm2-1.7B or the path of a GGUF.")
@click.option("--base", default="ibm-granite/granite-4.0-350m", help="What the engine `adapter` trains on.")
@click.option("--engines", default="maskwire,release,grammar", callback=_split, help="Also: adapter.")
@click.option("--release", type=_FOLDER, help="A built checkout of commit 2a93595, for the engine `release`.")
@click.option("--suites", "patterns", default="snips-*,xsid-*", callback=_split, help="Model-labelled: en-*,zh-*.")
@click.option("--examples", "limits", type=click.IntRange(0), multiple=True, default=(0, 70), help="Learn from N.")
@click.option("--cases", type=click.IntRange(1), help="Only the first N cases of each suite.")
@click.option("--report-only", is_flag=True, help="Run no model: draw the tables and the plot from saved answers.")
@click.option("--by-suite", is_flag=True, help="Do not pool the suites of a language in the printed tables.")
@click.option("--write", is_flag=True, help="Put the tables and the plot in docs/benchmarks/accuracy.md.")
def main(
    results: Path,
    data: Path | None,
    model: str,
    base: str,
    engines: list[str],
    release: Path | None,
    patterns: list[str],
    limits: tuple[int, ...],
    cases: int | None,
    report_only: bool,
    by_suite: bool,
    write: bool,
) -> None:
    """Measure how right extracted values are. The tables cover every model that has answers in the results folder."""
    if unknown := set(engines) - set(ENGINES):
        raise click.UsageError(f"{min(unknown)!r} is not one of the engines: {', '.join(ENGINES)}")
    if "release" in engines and not report_only and not (release and (release / "device_agent").is_dir()):
        raise click.UsageError("give a checkout with --release, or leave `release` out of --engines")
    known = [*(public_suites(data) if data else []), *model_labelled_suites()]
    if missed := [pattern for pattern in patterns if not any(fnmatch(suite.name, pattern) for suite in known)]:
        raise click.UsageError(f"no suite matches {missed[0]!r}" + ("" if data else "; the public ones need --data"))
    suites = [suite for suite in known if any(fnmatch(suite.name, pattern) for pattern in patterns)]

    def runs_of(name: str) -> list[AccuracyRun]:
        return [
            AccuracyRun(results, name, engine, suite, limit)
            for limit in limits
            for suite in suites
            for engine in engines
            if ((suite.examples and ENGINES[engine].takes_examples) if limit else not ENGINES[engine].needs_examples)
        ]

    if not report_only:
        paths = EnginePaths(_model_path(model), release, base)
        for run in runs_of(paths.model.stem):
            _complete(run, paths, cases)
    models = sorted((each.name for each in results.glob("*/")), key=lambda name: (name != MAIN_MODEL, name))
    runs = [run for name in models for run in runs_of(name)]
    if not (pools := pooled(runs, cases, by_suite=False)):
        raise MaskwireError(f"{results} has no answers for these engines and suites")
    shown = pooled(runs, cases, by_suite=True) if by_suite else pools
    tables = [accuracy_table(shown), differences_table(shown)]
    click.echo("\n\n".join(table.markdown() for table in tables if table.rows))
    for name in models:
        write_plot(pools, name, results / f"{name}.png")
    if write:
        prefix = "adapter-" if "adapter" in engines else ""  # training is slow, so its run has tables of its own
        write_page([dataclasses.replace(table, name=prefix + table.name) for table in tables], PAGE)
        write_plot(pools, models[0], PAGE.with_name(f"{prefix}accuracy.png"))


def _model_path(model: str) -> Path:
    if model == "granite":
        return granite(progress)
    if model in ("smollm2-360M", "smollm2-1.7B"):
        return smollm2(model.partition("-")[2], progress)
    return Path(model).absolute()


def _complete(run: AccuracyRun, paths: EnginePaths, cases: int | None) -> None:
    """Answers the cases that have no saved answer."""
    saved = run.saved()
    if not (waiting := run.suite.cases[:cases][len(saved[1:]) :]):
        return
    progress(f"{run.engine}, {run.suite.name}, {len(run.examples)} examples: {len(waiting)} cases to do")
    with ENGINES[run.engine].open(run, paths) as answer:
        warm_up = answer(WARM_UP)
        if not saved:
            run.save(warm_up)
        for case in waiting:
            run.save(answer(case))


if __name__ == "__main__":
    try:
        main(prog_name="python -m benchmarks.accuracy")
    except MaskwireError as error:
        sys.exit(f"error: {error}")
