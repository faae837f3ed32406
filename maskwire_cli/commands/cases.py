"""`maskwire cases` keeps the labelled cases that a schema's versions are scored on."""

from pathlib import Path
from typing import Unpack

import click

from maskwire.jsontools import jsontext
from maskwire.labels.example_files import SheetOptions, read_example_file
from maskwire.labels.examples import Example
from maskwire.resources.evaluation import CasesChange
from maskwire_cli.commands._shared.client import connect
from maskwire_cli.commands._shared.version_examples import fetch_references
from maskwire_cli.render.output import json_option, print_result, print_warnings


@click.group("cases")
def command() -> None:
    """Keep the labelled cases that versions are scored on. They never reach a device."""


@command.command()
@click.argument("name")
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--replace", is_flag=True, help="Remove the cases that are not in FILE.")
@click.option("--version", default="latest", show_default=True, help="The version that the labels were written for.")
@click.option("--text-field", metavar="COLUMN", help="A sheet's column of texts.")
@click.option("--time-field", metavar="COLUMN", help="A sheet's column of reference times.")
@click.option("--sheet", metavar="NAME", help="The sheet of a workbook.")
@click.option("--encoding", metavar="NAME", help="The file's encoding. Default: detected.")
@json_option
def add(name: str, file: Path, replace: bool, version: str, as_json: bool, **reading: Unpack[SheetOptions]) -> None:
    """Add the cases in FILE to the schema NAME.

    FILE is JSON Lines of {"text", "document"}, or a corrected Excel or CSV sheet. A text that is already a case gets
    the new label.
    """
    client = connect()
    target = client.version(name, version)
    schema = jsontext.loads(bytes(target.schema))
    cases = read_example_file(file, schema, fetch_references(schema, client), **reading)
    change = client.add_cases(name, cases, version=target.version, replace=replace)
    print_warnings(filter(None, [client.scores(name).warning]))
    _print_change(as_json, name, change, f"\nSee the score with: maskwire score {name}")


@command.command("list")
@click.argument("name")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object in place of JSON Lines.")
def list_cases(name: str, as_json: bool) -> None:
    """Print the cases of the schema NAME as JSON Lines, in a form that `add` reads."""
    rows = (
        {"id": each.id, **Example(each.text, jsontext.loads(bytes(each.document)), each.reference_time).to_json()}
        for each in connect().cases(name)
    )
    for row in [{"cases": list(rows)}] if as_json else rows:
        click.echo(jsontext.dumps(row, indent=2 if as_json else None))


@command.command()
@click.argument("name")
@click.argument("case_id", metavar="[ID]", type=click.IntRange(0, 2**53), required=False)
@click.option("--all", "every_case", is_flag=True, help="Remove every case.")
@json_option
def remove(name: str, case_id: int | None, every_case: bool, as_json: bool) -> None:
    """Remove a case from the schema NAME, with all that was extracted from it."""
    if every_case == (case_id is not None):
        raise click.UsageError("give either the ID of a case or --all")
    _print_change(as_json, name, connect().remove_cases(name, case_id))


def _print_change(as_json: bool, name: str, change: CasesChange, hint: str = "") -> None:
    counts = f"{change.added:,} added, {change.changed:,} changed, {change.removed:,} removed"
    print_result(as_json, change, f"Labelled cases of {name}: {change.total:,} ({counts}){hint}")
