"""Times the language server's diagnostics beside `maskwire check`. It writes the table in docs/benchmarks/editor.md."""

import json
import os
import statistics
import tempfile
import time
from pathlib import Path

import click

from benchmarks.report import PAGE, Table, duration, machine, write_page
from tests.support.editor import Editor
from tests.support.servers.stack import DevStack

TICKET = json.loads((Path(__file__).parents[1] / "examples" / "ticket-zh.json").read_text(encoding="utf-8"))


def with_fields(count):
    kinds = (
        lambda number: {"type": "string", "pattern": f"^[A-Z]{{2}}-[0-9]{{{number % 9 + 1}}}$"},
        lambda number: {"type": "integer", "minimum": 0, "maximum": number * 37},
        lambda number: {"enum": [f"选项{number}-{each}" for each in range(5)]},
        lambda number: {"type": "string", "maxLength": number + 1},
    )
    return {"type": "object", "properties": {f"字段{n}": kinds[n % len(kinds)](n) for n in range(count)}}


def with_level(schema, maximum):
    level = {"level": {"type": "integer", "minimum": 1, "maximum": maximum}}
    changed = {"properties": schema["properties"] | level, "required": [*schema.get("required", []), "level"]}
    return json.dumps(schema | changed, ensure_ascii=False, indent=2)


def timed(call, *arguments):
    began = time.perf_counter_ns()
    result = call(*arguments)
    return time.perf_counter_ns() - began, result


def measure(stack, path, schema, maximums, word):
    """Each repeat uses a new text, and runs the three ways in turn, so that they meet the same load."""
    times = []
    for first, second in maximums:
        path.write_text(text := with_level(schema, first), encoding="utf-8")
        checking, result = timed(stack.attempt, "check", path.stem, path)
        assert result.returncode == 1 and word in result.stdout, result
        starting, editor = timed(Editor, stack.env)
        with editor:
            opening, found = timed(editor.check, path, text)
            typing, again = timed(editor.check, path, with_level(schema, second))
        assert all(any(word in each["message"] for each in shown) for shown in (found, again)), (found, again)
        times.append((checking, typing, opening, starting))
    return [duration(statistics.median(column)) for column in zip(*times, strict=True)]


@click.command()
@click.option("--repeats", default=5, show_default=True)
def main(repeats):
    header = ["Schema", "Edit", "`maskwire check`", "After a keystroke", "The first file opened", "The server's start"]
    table = Table("diagnostics", header)
    with tempfile.TemporaryDirectory() as folder, DevStack(Path(folder)) as stack:
        for title, schema in {"The Chinese ticket": TICKET, "200 fields": with_fields(200)}.items():
            path = Path(folder, f"schema{len(table.rows)}.json")
            path.write_text(with_level(schema, 5), encoding="utf-8")
            stack.run("publish", path.stem, path)
            for edit, word, sign in (("A contradiction", "contradict", -1), ("A breaking change", "witness", 1)):
                maximums = [(sign * (10 + each), sign * (1000 + each)) for each in range(repeats)]
                table.rows.append([title, edit, *measure(stack, path, schema, maximums, word)])
    table.note = f"Medians of {repeats}, at a load average of {os.getloadavg()[0]:.0f}. {machine(['pygls'])}"
    click.echo(table.markdown())
    write_page([table], PAGE.with_name("editor.md"))


if __name__ == "__main__":
    main()
