"""`maskwire correct` reports the right document for a text, on a device."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import click

from maskwire.jsontools import jsontext
from maskwire.labels.example_files import SHEET_SUFFIXES, SheetOptions, read_example_file
from maskwire.labels.examples import Example, ExamplesError
from maskwire.tables.cell_text import read_given_time
from maskwire_cli.render.output import json_option, print_result, print_warnings, printable

if TYPE_CHECKING:
    from maskwire import Grammar
    from maskwire.inspection.field_tree import FieldNode

_path = click.Path(path_type=Path)


@click.command("correct")
@click.argument("name")
@click.argument("text", required=False)
@click.argument("document", required=False)
@click.option("--dir", "directory", type=_path, required=True, help="The device's folder.")
@click.option("--file", type=_path, help='Many corrections: JSON Lines of {"text", "document"}, or a corrected sheet.')
@click.option("--reference-time", metavar="TIME", help='When the text was written, for "tomorrow": a time, or now.')
@click.option("--share-text", is_flag=True, help="Let the text go to the registry for review, if the schema allows.")
@click.option("--text-field", metavar="COLUMN", help="A sheet's column of texts.")
@click.option("--time-field", metavar="COLUMN", help="A sheet's column of reference times.")
@click.option("--sheet", metavar="NAME", help="The sheet of a workbook.")
@click.option("--encoding", metavar="NAME", help="The file's encoding. Default: detected.")
@json_option
def command(
    name: str,
    text: str | None,
    document: str | None,
    directory: Path,
    file: Path | None,
    reference_time: str | None,
    share_text: bool,
    as_json: bool,
    **reading: Unpack[SheetOptions],
) -> None:
    """Report DOCUMENT, in JSON, as the right one for TEXT under the schema NAME. This needs no network.

    It says whether the correction will leave the device. If one correction of a file is not valid, none is reported.
    """
    from device_agent.errors import CorrectionError
    from device_agent.generation.active_grammars import ActiveGrammars
    from device_agent.store.reader import StoreReader
    from device_agent.uplink.client import RegistryUplink
    from device_agent.uplink.corrections import CorrectionReporter
    from device_agent.uplink.interface import RegisteredSchema

    if (document is None) if file is None else (text is not None):
        raise click.UsageError("give either TEXT and DOCUMENT, or --file")
    time = None if reference_time is None else read_given_time(reference_time)
    pinned = ActiveGrammars(StoreReader(directory)).get(name)
    reporter = CorrectionReporter(pinned.grammar, RegisteredSchema(name, pinned.version, RegistryUplink(directory)))
    try:
        given = _read(file, pinned.grammar, reading) if file else [Example(text or "", jsontext.loads(document or ""))]
    except jsontext.JSONTextError as error:
        raise CorrectionError(f"DOCUMENT is not JSON: {error}") from None
    for each in given:
        try:
            print_warnings(_placed(each, warning) for warning in reporter.check(each.text, each.document))
        except CorrectionError as error:
            raise CorrectionError(_placed(each, str(error))) from None
    timed = (Example(each.text, each.document, each.reference_time or time) for each in given)
    receipts = [reporter.report(each, {}, share_text=share_text) for each in timed]
    if file is None:
        lines = [f"The correction fits {name} {pinned.version}.", receipts[0].message]
        return print_result(as_json, receipts[0], "\n".join(map(printable, lines)))
    leaving = sum(each.leaves_device for each in receipts)
    places: dict[str, list[str]] = {}
    for each, receipt in zip(given, receipts, strict=True):
        places.setdefault(receipt.message, []).append(each.place.rpartition(", ")[2])
    lines = [f"Corrections that fit {name} {pinned.version}: {len(given):,}. Of those, {leaving:,} will leave."]
    lines += (f"{', '.join(at[:5])}{' and more' * (len(at) > 5)}: {message}" for message, at in places.items())
    return print_result(as_json, {"leaving": leaving, "corrections": receipts}, "\n".join(map(printable, lines)))


def _placed(example: Example, message: str) -> str:
    return f"{example.place}: {message}" if example.place else message


def _read(file: Path, grammar: "Grammar", reading: SheetOptions) -> list[Example]:
    from maskwire.inspection.field_tree import field_tree

    remarks: list[str] = []
    found = read_example_file(file, grammar.schema, grammar.references, **reading | {"warn": remarks.append})
    print_warnings(remarks)
    if not found:
        raise ExamplesError(f"{file} has no corrections")
    # An empty cell means "not stated". A missing column does not, because the texts may still hold its private values.
    if file.suffix.lower() not in SHEET_SUFFIXES or any("has no column" in each for each in remarks):
        return found
    root = field_tree(grammar.schema, grammar.references)
    return [Example(each.text, _with_nulls(root, each.document), each.reference_time, each.place) for each in found]


def _with_nulls(node: "FieldNode", value: Any) -> Any:
    if isinstance(value, list):
        return [_with_nulls(node.child(index), item) for index, item in enumerate(value)]
    if not isinstance(value, dict):
        return value
    node = (node.tag in value and node.branch(value[node.tag])) or node
    return {name: _with_nulls(node.child(name), value.get(name)) for name in dict.fromkeys([*node.members, *value])}
