"""Reads examples or labelled cases from JSON Lines, a workbook, CSV or TSV."""

import logging
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypedDict, Unpack

from maskwire.inspection.field_tree import FieldNode, field_tree
from maskwire.labels.examples import (
    Example,
    ExamplesError,
    example_from_json,
    parse_examples,
    stated,
)
from maskwire.labels.sheets import LabelSheet
from maskwire.protocol.definitions import MAX_EXAMPLES_BYTES
from maskwire.system.files import StrPath
from maskwire.tables.field_names import AS_EXTRACTED, NAME_THE_TEXT, TEXT_FIELDS, find_name
from maskwire.tables.lines import InputError
from maskwire.tables.records import Records, open_records
from maskwire.tables.row_times import find_time_column
from maskwire.tables.workbooks import WORKBOOK_SUFFIXES

SHEET_SUFFIXES = (*WORKBOOK_SUFFIXES, ".csv", ".tsv")
MAX_FILE_BYTES = 4 * MAX_EXAMPLES_BYTES  # escapes, ignored members and other rows may make a file larger


class SheetOptions(TypedDict, total=False):
    """How to read a sheet. The column `text_field` or `time_field` is used if the sheet has it."""

    text_field: str | None
    time_field: str | None
    sheet: str | None
    encoding: str | None
    warn: Callable[[str], None]  # gets each remark on the sheet; the default logs it


def read_example_file(
    path: StrPath, schema: Any, references: Mapping[str, Any] | None = None, **options: Unpack[SheetOptions]
) -> list[Example]:
    """Reads a file with `load_examples`."""
    try:
        with Path(path).open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ExamplesError(f"cannot read {path}: {error.strerror}") from None
    return load_examples(data, str(path), schema, references, **options)


def load_examples(
    data: bytes, name: str, schema: Any, references: Mapping[str, Any] | None = None, **options: Unpack[SheetOptions]
) -> list[Example]:
    """Parses a file's content. The schema gives the type of each cell; `check_examples` then checks the values.

    From a sheet that `extract` wrote, only the rows that someone has edited or ticked are taken.
    """
    if len(data) > MAX_FILE_BYTES:
        raise ExamplesError(f"{name} is larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
    is_zip = data.startswith(b"PK\x03\x04")
    if not is_zip and Path(name).suffix.lower() not in SHEET_SUFFIXES:
        return parse_examples(data, name)
    wanted = [*filter(None, [options.get("text_field")]), *TEXT_FIELDS, AS_EXTRACTED]
    layout = {"format": "xlsx" if is_zip else None, "encoding": options.get("encoding"), "sheet": options.get("sheet")}
    try:
        with open_records(Path(name), wanted, data=data, **layout) as file:  # type: ignore[arg-type]
            if not file.count:
                raise InputError(f"{name} has no rows")
            text_name, time_field = find_name(file.names, wanted[:-1]), options.get("time_field")
            warn = options.get("warn", logging.getLogger(__name__).warning)
            return list(_examples(file, field_tree(schema, references), text_name, time_field, warn))
    except InputError as error:
        raise ExamplesError(str(error).replace(NAME_THE_TEXT, "give the column of texts that name")) from None
    except (TypeError, AttributeError) as error:
        # `publish` and `check` read a sheet before the registry has checked the schema.
        reason = f"the schema does not give the types of the cells of {name} ({error})"
        raise ExamplesError(f"{reason}: check the schema alone first, because a keyword may be malformed") from error


def _examples(
    file: Records, root: FieldNode, text_name: str | None, time_field: str | None, warn: Callable[[str], None]
) -> Iterator[Example]:
    sheet = LabelSheet(file, root, text_name, warn=warn)
    if sheet.text_name is None:
        raise InputError(f"{file.path} has no column 'text': {NAME_THE_TEXT}")
    if missing := [repr(name) for name in root.members if not any(path[0] == name for path in sheet.columns.values())]:
        listed = f"{', '.join(missing)!s:.300}"
        warn(f"{file.path} has no column for {listed}, which counts as not stated.")
    others = [name for name in file.names if name not in sheet.columns]
    times = find_time_column(file, others, find_name(others, [time_field]) if time_field else None)
    for record in sheet.rows():
        place, text, written = (
            sheet.place(record),
            record.value.get(sheet.text_name, "").rstrip("\0").strip(),
            sheet.written(record),
        )
        if written and written.is_cut:
            raise InputError(f"{place}: the text was too long for its cell, so the row cannot be an example; delete it")
        try:
            time = None if written or not times else times.read(record.value)
        except InputError as error:
            raise InputError(f"{place}: {error}") from None
        document = stated(sheet.document(record, text))
        if not text and document is None:
            continue
        given = written.reference_time if written else time and time.isoformat()
        document = {} if document is None and root.members else document
        yield example_from_json({"text": text, "document": document, "reference_time": given}, place)
