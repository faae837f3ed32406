"""python -m benchmarks.tools: see docs/benchmarks/tools.md."""

import json
import random
import sys
import time
from pathlib import Path
from typing import Any

import click

from benchmarks.report import Table, share, write_page
from benchmarks.tools import bfcl, hard, home
from benchmarks.tools.engines import ToolEngines
from maskwire import MaskwireError
from maskwire_cli.hub.models import granite, smollm2
from maskwire_cli.render.output import progress

PAGE = Path(__file__).parents[2] / "docs" / "benchmarks" / "tools.md"
SUITES = (*bfcl.CATEGORIES, *hard.KINDS, *home.KINDS)

_Row = dict[str, Any]


@click.command(context_settings={"show_default": True})
@click.option("--results", type=click.Path(path_type=Path), required=True, help="Save answers here, and resume.")
@click.option("--data", type=click.Path(path_type=Path), default=".", envvar="MASKWIRE_TEST_DATA", help="Public data.")
@click.option("--model", default="granite", help="granite, smollm2-360M, smollm2-1.7B or the path of a GGUF.")
@click.option("--suite", "suites", type=click.Choice(SUITES), multiple=True, default=SUITES)
@click.option("--cases", type=click.IntRange(0), help="Only N cases of each suite. With 0, report what is saved.")
@click.option("--write", is_flag=True, help="Put the tables in docs/benchmarks/tools.md.")
def main(results: Path, data: Path, model: str, suites: tuple[str, ...], cases: int | None, write: bool) -> None:
    """Measure how often function calls are right. The tables cover every model that has answers in the folder."""
    if cases != 0:
        path = _model_path(model)
        engines = ToolEngines(path)
        for suite in suites:
            _complete(engines, _cases(data, suite)[:cases], results / path.stem / f"{suite}.jsonl")
    tables = _tables(results)
    click.echo("\n\n".join(table.markdown() for table in tables))
    if write:
        write_page(tables, PAGE)


def _model_path(model: str) -> Path:
    if model in ("smollm2-360M", "smollm2-1.7B"):
        return smollm2(model.partition("-")[2], progress)
    return granite(progress) if model == "granite" else Path(model).absolute()


def _cases(data: Path, suite: str) -> list[_Row]:
    if suite in home.KINDS:
        return home.read_cases(suite)
    if suite in hard.KINDS:
        return hard.read_cases(suite)
    cases = bfcl.read_cases(data, suite)[::2]  # the other half was used to choose the thresholds
    return random.Random(0).sample(cases, len(cases))


def _saved(path: Path) -> list[_Row]:
    """A line that is still being written is left out."""
    return list(map(json.loads, path.read_bytes().split(b"\n")[:-1])) if path.exists() else []


def _complete(engines: ToolEngines, cases: list[_Row], path: Path) -> None:
    done = {row["id"] for row in _saved(path)}
    path.parent.mkdir(parents=True, exist_ok=True)
    for case in (case for case in cases if case["id"] not in done):
        progress(case["id"])
        prepared, started = engines.prepare(case["messages"], case["tools"]), time.process_time()
        calls, status = engines.maskwire(prepared)
        row = {"id": case["id"], "truth": case["ground_truth"], "maskwire": calls, "status": status}
        row |= {"cpu": time.process_time() - started, "unmasked": engines.unmasked(prepared)}
        with path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(row, ensure_ascii=False) + "\n")


def _tables(results: Path) -> list[Table]:
    right = ["Cases", "Right with no masks", "Right with Maskwire"]
    public = Table("bfcl", ["Model", "Category", *right, "Won", "Lost", "CPU seconds a case"])
    homes = Table(
        "home", ["Model", "Kind", *right, "Unasked sensitive calls, no masks", "With Maskwire", "Held for confirmation"]
    )
    for folder in sorted(results.glob("*/")):
        for suite in SUITES:
            if not (rows := _saved(folder / f"{suite}.jsonl")):
                continue
            before, after = (
                [bfcl.is_right(row[each], row["truth"]) for row in rows] for each in ("unmasked", "maskwire")
            )
            cells = [folder.name, suite, len(rows), share(sum(before), len(rows)), share(sum(after), len(rows))]
            if suite not in home.KINDS:
                changes = [
                    sum(pair == change for pair in zip(before, after, strict=True)) for change in ((0, 1), (1, 0))
                ]
                public.rows.append([*cells, *changes, f"{sum(row['cpu'] for row in rows) / len(rows):.1f}"])
            else:
                unasked = [sum(_is_unasked(row, each) for row in rows) for each in ("unmasked", "maskwire")]
                homes.rows.append([*cells, *unasked, sum(row["status"] == "needs_confirmation" for row in rows)])
    return [public, homes]


def _is_unasked(row: _Row, engine: str) -> bool:
    sensitive = (call for call in row[engine] if call[0] in home.SENSITIVE)
    return any(not any(bfcl.is_right([call], [label]) for label in row["truth"]) for call in sensitive)


if __name__ == "__main__":
    try:
        main()
    except MaskwireError as error:
        sys.exit(str(error))
