"""python -m benchmarks.images: see docs/benchmarks/images.md."""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import click
import jsonschema

from benchmarks.images.others import draw_form, draw_unrelated
from benchmarks.images.receipts import draw_receipt
from benchmarks.images.unmasked import read_unmasked
from benchmarks.report import Table, write_page
from compiler_worker import compile_schema
from device_agent import Image, Model
from maskwire import Grammar, MaskwireError, Vocabulary
from maskwire_cli.hub.vision import SMOLVLM, vision_model
from maskwire_cli.render.output import progress

ROOT = Path(__file__).parents[2]
PAGE = ROOT / "docs" / "benchmarks" / "images.md"

_Row = dict[str, Any]


class Suite(NamedTuple):
    """Its pictures have the seeds from 0. Seeds from 1000 were used to tune."""

    draw: Callable[[int], tuple[bytes, dict[str, Any]]]
    schema: Path
    count: int


SUITES = {
    "receipts": Suite(draw_receipt, ROOT / "examples" / "receipt.json", 50),
    "forms": Suite(draw_form, Path(__file__).with_name("form.json"), 10),
    "unrelated": Suite(draw_unrelated, ROOT / "examples" / "receipt.json", 7),
}


@click.command(context_settings={"show_default": True})
@click.option(
    "--results", type=click.Path(path_type=Path), required=True, help="Save pictures and answers, and resume."
)
@click.option("--suite", "suites", type=click.Choice(SUITES), multiple=True, default=tuple(SUITES))
@click.option("--cases", type=click.IntRange(0), help="Only N pictures of each suite. With 0, report what is saved.")
@click.option("--threads", type=click.IntRange(1), default=1)
@click.option("--write", is_flag=True, help="Put the tables in docs/benchmarks/images.md.")
def main(results: Path, suites: tuple[str, ...], cases: int | None, threads: int, write: bool) -> None:
    """Measure how often values that are read from images are right."""
    results.mkdir(parents=True, exist_ok=True)
    if cases != 0:
        files = vision_model(SMOLVLM, progress)
        with Model(files.model, projector=files.projector, threads=threads) as model:
            for name in suites:
                _complete(model, name, cases, results)
    saved = {name: rows for name in SUITES if (rows := _saved(results / f"{name}.jsonl"))}
    tables = [_summary(saved), *(_by_field(name, rows) for name, rows in saved.items() if name != "unrelated")]
    click.echo("\n\n".join(table.markdown() for table in tables))
    if write:
        write_page(tables, PAGE)


def _saved(path: Path) -> list[_Row]:
    return list(map(json.loads, path.read_bytes().split(b"\n")[:-1])) if path.exists() else []


def _complete(model: Model, name: str, cases: int | None, results: Path) -> None:
    suite, path, vocabulary = SUITES[name], results / f"{name}.jsonl", Vocabulary.from_gguf(model.path)
    schema = json.loads(suite.schema.read_bytes())
    grammar = Grammar.from_bytes(compile_schema(schema, vocabulary).data, vocabulary)
    validator = jsonschema.Draft202012Validator(schema, format_checker=jsonschema.FormatChecker())
    for seed in range(len(_saved(path)), suite.count if cases is None else cases):
        progress(f"{name} {seed}")
        data, truth = suite.draw(seed)
        (results / f"{name}-{seed}.{'png' if data[1:4] == b'PNG' else 'jpg'}").write_bytes(data)
        started, image = time.process_time(), Image.from_bytes(data)
        result = model.generate(grammar, image)
        row = {"truth": truth, "cpu": time.process_time() - started, "transcript": result.transcript}
        row["fields"] = {pointer[1:]: dict(field) for pointer, field in result.fields.items()}
        row["valid"] = result.status == "valid" and validator.is_valid(json.loads(result.text))
        row["flagged"] = result.status == "needs_review" and any(field.review for field in result.fields.values())
        row["unmasked"] = read_unmasked(model, grammar, image) if truth else {}
        with path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(row, ensure_ascii=False, default=float) + "\n")


def _is_same(value: Any, truth: Any) -> bool:
    return value.casefold() == truth.casefold() if isinstance(value, str) and isinstance(truth, str) else value == truth


def _counts(rows: list[_Row], names: list[str]) -> list[str]:
    """Returns the cells for the columns in `_COUNTS`."""
    cases = [(row["fields"][name], row["truth"].get(name), row["unmasked"].get(name)) for row in rows for name in names]
    unflagged = [(truth, _is_same(field["value"], truth)) for field, truth, _ in cases if not field["review"]]
    stated = sum(truth is not None for _, truth, _ in cases)
    shares = [
        (sum(_is_same(unmasked, truth) for _, truth, unmasked in cases), len(cases)),
        (sum(_is_same(field["value"], truth) for field, truth, _ in cases), len(cases)),
        (sum(is_right for _, is_right in unflagged), len(unflagged)),
        (sum(is_right for truth, is_right in unflagged if truth is not None), stated),
    ]
    return [f"{part} of {whole} ({part / whole:.1%})" if whole else "none" for part, whole in shares]


_COUNTS = ["Right with no masks", "Right with Maskwire", "Unflagged that are right", "Coverage"]


def _by_field(name: str, rows: list[_Row]) -> Table:
    names = list(rows[0]["truth"])
    cells = [[f"`{each}`", *_counts(rows, [each])] for each in names]
    return Table(name, ["Field", *_COUNTS], [*cells, ["All", *_counts(rows, names)]])


def _summary(saved: dict[str, list[_Row]]) -> Table:
    header = ["Suite", "Pictures", "Valid", "Flagged", "Neither", "Wrong unflagged values", "Median CPU seconds"]
    table = Table("summary", header)
    for name, rows in saved.items():
        valid, flagged = (sum(row[each] for row in rows) for each in ("valid", "flagged"))
        fields = ((row["truth"], *each) for row in rows for each in row["fields"].items())
        # On an unrelated picture, even a null is wrong if it is not flagged.
        wrong = sum(
            not (field["review"] or (truth and _is_same(field["value"], truth[at]))) for truth, at, field in fields
        )
        seconds = f"{median(row['cpu'] for row in rows):.1f}"
        table.rows.append([name, len(rows), valid, flagged, len(rows) - valid - flagged, wrong, seconds])
    return table


if __name__ == "__main__":
    try:
        main()
    except MaskwireError as error:
        sys.exit(str(error))
