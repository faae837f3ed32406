"""Reads the rows to extract from. Each row has an id and a text, or an error that says why it has no text."""

import hashlib
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from maskwire.system.text_files import UNREADABLE
from maskwire.tables.field_names import ID_FIELDS, NAME_THE_TEXT, TEXT_FIELDS, find_name
from maskwire.tables.lines import InputError, InputRecord, open_lines
from maskwire.tables.records import RecordFile

MAX_ID_LENGTH = 1024

_NOT_TEXT = re.compile("[\0\ud800-\udfff]")  # UNREADABLE is one of these


@dataclass(frozen=True)
class InputRow:
    """One input. `line` is where it starts in its file, or its number from 1."""

    id: Any
    line: int
    text: str
    error: str | None

    @property
    def digest(self) -> str:
        """A hash of the text, by which a resumed run sees that the input has changed."""
        return hashlib.sha256(self.text.encode(errors="surrogatepass")).hexdigest()[:12]


def id_of(record: InputRecord, field: str) -> str | int | None:
    """Returns the id in a file's record, or None if it has no usable one."""
    value = record.value.get(field) if isinstance(record.value, dict) else None
    if isinstance(value, str):
        return value.strip() or None if UNREADABLE not in value and len(value) <= MAX_ID_LENGTH else None
    if isinstance(value, float) and value.is_integer():  # as data frames write a column with gaps
        return int(value)
    return value if type(value) is int else None


class FileRows:
    """The rows of a file. If the file has no ids, a row's id is its number, from 1.

    A field has one name for the whole file, so that a row which lacks it is not read from some other field.
    """

    def __init__(self, file: RecordFile, text_field: str | None, id_field: str | None) -> None:
        if not file.count:
            raise InputError(f"{file.path} has no rows")
        self.file = file
        self.text_name = find_name(file.names, (text_field,) if text_field else TEXT_FIELDS)
        self._id_name = find_name(file.names, (id_field,) if id_field else ID_FIELDS)
        fields = f"the first has {', '.join(map(repr, file.first))!s:.300}" if file.first else "its rows have no fields"
        if self.text_name is None and (file.first or text_field):
            raise InputError(f"no row of {file.path} has a field {text_field or 'text'!r}; {fields}: {NAME_THE_TEXT}")
        if self._id_name is None and id_field:
            raise InputError(f"no row of {file.path} has a field {id_field!r}; {fields}: set id_field (--id-field)")

    def __len__(self) -> int:
        return self.file.count

    def __iter__(self) -> Iterator[InputRow]:
        number = 0
        for number, record in enumerate(islice(self.file, len(self)), 1):
            row_id = number if self._id_name is None else id_of(record, self._id_name)
            yield _row(row_id, record, self.text_name, f"{self.file.encoding} text: set encoding (--encoding)")
        if number < len(self):
            raise InputError(f"{self.file.path} changed during the run: it had {len(self):,} rows, and has {number:,}")


@contextmanager
def open_rows(path: Path, text_field: str | None, id_field: str | None, **layout: str | None) -> Iterator[FileRows]:
    """Opens a file of rows, and checks all of it. `layout` has its `format`, `encoding` and `quotes`."""
    with open_lines(path, layout["encoding"], "--encoding") as lines:
        wanted = (text_field,) if text_field else TEXT_FIELDS
        yield FileRows(RecordFile(lines, layout["format"], wanted, layout["quotes"], id_field), text_field, id_field)


def rows_from_values(values: Iterable[Any], text_field: str | None, id_field: str | None) -> Iterator[InputRow]:
    """Yields a row for each text or mapping. The first mapping with a text decides the names of the text and the id."""
    text_name = id_name = None
    for number, value in enumerate(values, 1):
        error = None
        if isinstance(value, Mapping) and text_name is None:
            names = [name for name in value if isinstance(name, str)]
            text_name = find_name(names, (text_field,) if text_field else TEXT_FIELDS)
            id_name = find_name(names, (id_field,) if id_field else ID_FIELDS)
            if text_name is None:
                error = f"the row has no field {text_field or 'text'!r}: give one of {names!s:.300} as text_field"
            elif id_field and id_name is None:
                raise InputError(f"row {number} has no field {id_field!r}: give one of {names!s:.300} as id_field")
        row_id = value.get(id_name) if id_name and isinstance(value, Mapping) else number
        record = InputRecord(number, value, error)
        yield value if isinstance(value, InputRow) else _row(row_id, record, text_name, "text")


def _row(row_id: Any, record: InputRecord, field: str | None, kind_of_text: str) -> InputRow:
    text = record.value.get(field) if isinstance(record.value, Mapping) else record.value
    if record.error or not isinstance(text, str):
        error = record.error or f"the row has no string in {field or 'text'!r}"
    elif not (text := text.rstrip("\0").strip()):  # fixed-width exports pad with NUL
        error = f"the row's {field or 'text'!r} is empty"
    elif _NOT_TEXT.search(text):
        error = f"the row holds bytes that are not {kind_of_text}"
    else:
        return InputRow(row_id, record.line, text, None)
    return InputRow(row_id, record.line, "", error)
