"""python -m benchmarks.generation: see docs/benchmarks/generation.md."""

import json
from pathlib import Path

import click

from benchmarks.generation import memory
from benchmarks.generation.measure import Bench
from benchmarks.generation.suites import SUITES
from benchmarks.generation.tables import tables
from benchmarks.report import Table, machine, write_page
from device_agent import Model
from maskwire import Vocabulary
from maskwire_cli.hub.models import smollm2
from maskwire_cli.render.output import progress

PAGE = Path(__file__).parents[2] / "docs" / "benchmarks" / "generation.md"


@click.command()
@click.option("--model", "path", type=click.Path(exists=True, path_type=Path), help="Default: SmolLM2-360M in Q4_0.")
@click.option("--runs", type=click.Path(path_type=Path), help="Save each case here as it ends, and resume from it.")
@click.option("--cases", type=click.IntRange(min=1), help="Only this many of each suite, for a quick look.")
@click.option("--time-every", type=click.IntRange(min=1), default=3, show_default=True, help="Time each Nth case.")
@click.option("--write", is_flag=True, help="Put the tables in docs/benchmarks/generation.md.")
def main(path: Path | None, runs: Path | None, cases: int | None, time_every: int, write: bool) -> None:
    if write and cases:
        raise click.UsageError("--write takes a run of every case")
    path = path or smollm2("360M", progress)
    saved = [json.loads(line) for line in runs.read_bytes().splitlines()] if runs and runs.exists() else []
    records = {record["id"]: record for record in saved if record["model"] == path.name}
    vocabulary = Vocabulary.from_gguf(path)
    with Model(path, context=memory.CONTEXT, threads=1) as model:
        for suite in SUITES:
            if not (waiting := [case for case in suite.cases[:cases] if case.id not in records]):
                continue
            bench = Bench(model, vocabulary, suite)
            for case in waiting:
                records[case.id] = bench.run(case, timed=suite.cases.index(case) % time_every == 0) | {
                    "model": path.name
                }
                if runs:
                    with runs.open("a") as file:
                        print(json.dumps(records[case.id]), file=file)
                progress(f"{len(records)} done: {case.id}")
        peaks = memory.peaks(model, vocabulary)
    found = tables(list(records.values()), peaks)
    row = (path.stem, len(records), sum(each["timed"] for each in records.values()), machine(["llama-cpp-python"]))
    setup = Table("setup", ("Model", "Cases", "Of them timed", "Machine"), [row])
    for table in (setup, *found):
        click.echo(table.markdown() + "\n")
    if write:
        write_page([setup, *found], PAGE)


if __name__ == "__main__":
    main()
