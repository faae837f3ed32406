"""Reads the rows to extract from. Each row has an id and an input, or an error that says why it has no input."""

import hashlib
import logging
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, replace
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Any

from device_agent.extraction.media_rows import RowMedia, media_of
from maskwire.system.text_files import UNREADABLE
from maskwire.tables.field_names import (
    AUDIO_FIELDS,
    DOCUMENT_FIELDS,
    ID_FIELDS,
    IMAGE_FIELDS,
    INPUT_FIELDS,
    NAME_THE_TEXT,
    TEXT_FIELDS,
    added_column,
    find_name,
)
from maskwire.tables.lines import InputError, InputRecord
from maskwire.tables.records import Records, open_records
from maskwire.tables.row_times import TimeColumn, find_time_column
from maskwire.tables.workbooks import WorkbookFile

MAX_ID_LENGTH = 1024

_NO_VALUE = "the row's text is a formula with no value: save the file in a spreadsheet program, or type it as text"
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")  # UNREADABLE is one of these


@dataclass(frozen=True)
class InputRow:
    """One input. `line` is where it starts in its file, or its number from 1. With `media`, `text` is its path."""

    id: Any
    line: int
    text: str
    error: str | None
    _: KW_ONLY
    reference_time: datetime | None = None
    offset: int = 0  # how many spaces were removed before the text
    media: RowMedia | None = None

    @property
    def digest(self) -> str:
        """A hash of the text, by which a resumed run sees that the input has changed."""
        content = self.media.digest if self.media else b""
        return hashlib.sha256(self.text.encode(errors="surrogatepass") + content).hexdigest()[:12]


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

    def __init__(self, file: Records, text_field: str | None, id_field: str | None, first: Sequence[str] = ()) -> None:
        """A row's text comes before its recording and its image, unless `first` has the names of one of those."""
        if not file.count:
            raise InputError(f"{file.path} has no rows")
        self.file = file
        self._times: TimeColumn | None = None
        self._default_time: datetime | None = None
        self._inputs = _input_names(file.names, text_field, first)
        self.text_name = next(iter(self._inputs), None)
        self._id_name = find_name(file.names, (id_field,) if id_field else ID_FIELDS)
        fields = f"the first has {', '.join(map(repr, file.first))!s:.300}" if file.first else "its rows have no fields"
        if self.text_name is None and (file.first or text_field):
            raise InputError(f"no row of {file.path} has a field {text_field or 'text'!r}; {fields}: {NAME_THE_TEXT}")
        if self._id_name is None and id_field:
            raise InputError(f"no row of {file.path} has a field {id_field!r}; {fields}: set id_field (--id-field)")

    def use_times(self, time_field: str | None, default: datetime | None, labels: Collection[str] = ()) -> None:
        """Gives each row a reference time. With no `time_field` or `default`, a column's name may suggest one.

        If the file also holds labels, `labels` names the fields. Their columns are not taken for the time.
        """
        names = self.file.names
        if not time_field and not find_name(names, DOCUMENT_FIELDS):
            answers = [added_column(names, label) or find_name(names, [label]) for label in labels]
            names = [name for name in names if name not in answers]
        self._times, self._default_time = find_time_column(self.file, names, time_field, guess=not default), default
        if self._times and not self._times.is_named:
            logging.getLogger(__name__).warning(
                f"Dates such as 'tomorrow' are counted from the column {self._times.name!r} (see --time-field)."
            )

    def __len__(self) -> int:
        return self.file.count

    def __iter__(self) -> Iterator[InputRow]:
        number = 0
        for number, record in enumerate(islice(self.file, len(self)), 1):
            row_id = number if self._id_name is None else id_of(record, self._id_name)
            kind = f"{self.file.encoding} text: set encoding (--encoding)"
            row = _row(row_id, record, self._inputs, self.file.path.parent, kind)
            if (
                row.error
                and isinstance(file := self.file, WorkbookFile)
                and file.is_formula(row.line, str(self.text_name))
            ):
                row = replace(row, error=_NO_VALUE)
            yield _with_time(row, record, self._times, self._default_time)
        if number < len(self):
            raise InputError(f"{self.file.path} changed during the run: it had {len(self):,} rows, and has {number:,}")


@contextmanager
def open_rows(
    path: Path, text_field: str | None, id_field: str | None, first: Sequence[str] = (), **layout: Any
) -> Iterator[FileRows]:
    """Opens a file of rows, and checks all of it. `layout` has its `format`, `encoding`, `quotes` and `sheet`."""
    with open_records(path, (text_field,) if text_field else INPUT_FIELDS, id_field=id_field, **layout) as file:
        yield FileRows(file, text_field, id_field, first)


def rows_from_values(
    values: Iterable[Any],
    text_field: str | None,
    id_field: str | None,
    time_field: str | None,
    default_time: datetime | None,
) -> Iterator[InputRow]:
    """Yields a row for each text or mapping. The first mapping with a text decides the names of the text and the id."""
    text_name = id_name = None
    for number, value in enumerate(values, 1):
        error = None
        if isinstance(value, Mapping) and text_name is None:
            names = [name for name in value if isinstance(name, str)]
            text_name = next(iter(_input_names(names, text_field)), None)
            id_name = find_name(names, (id_field,) if id_field else ID_FIELDS)
            if text_name is None:
                error = f"the row has no field {text_field or 'text'!r}: give one of {names!s:.300} as text_field"
            elif id_field and id_name is None:
                raise InputError(f"row {number} has no field {id_field!r}: give one of {names!s:.300} as id_field")
        row_id = value.get(id_name) if id_name and isinstance(value, Mapping) else number
        record = InputRecord(number, value, error)
        if isinstance(value, InputRow):
            yield replace(value, reference_time=value.reference_time or default_time)
            continue
        names = [name for name in value if isinstance(name, str)] if isinstance(value, Mapping) else []
        has_field = number == 1 or not time_field or find_name(names, [time_field])
        times = find_time_column([record], names, time_field, guess=not default_time) if has_field else None
        inputs = [*filter(None, [text_name]), *([] if text_field else _media_names(names))]
        yield _with_time(_row(row_id, record, inputs, Path(), "text"), record, times, default_time)


def _input_names(names: Sequence[str], text_field: str | None, first: Sequence[str] = ()) -> list[str]:
    """Returns the fields that may hold a row's input, in the order in which they are tried."""
    if text_field:
        return [*filter(None, [find_name(names, [text_field])])]
    return [*filter(None, [find_name(names, first), find_name(names, TEXT_FIELDS)]), *_media_names(names)]


def _media_names(names: Sequence[str]) -> list[str]:
    return [*filter(None, (find_name(names, each) for each in (AUDIO_FIELDS, IMAGE_FIELDS)))]


def _with_time(row: InputRow, record: InputRecord, times: TimeColumn | None, default: datetime | None) -> InputRow:
    try:
        return replace(row, reference_time=(times.read(record.value) if times else None) or default)
    except InputError as error:
        return replace(row, error=row.error or str(error))


def _row(row_id: Any, record: InputRecord, fields: Sequence[str], folder: Path, kind_of_text: str) -> InputRow:
    values = record.value if isinstance(record.value, Mapping) else None
    filled = (name for name in fields if values and (each := values.get(name)) is not None and str(each).strip())
    field = next(filled, fields[0] if fields else None)
    text = whole = record.value if values is None else values.get(field)
    if not record.error and (media := media_of(text, None if values is None else field, folder)):
        return InputRow(row_id, record.line, str(text).strip().replace(UNREADABLE, "?"), None, media=media)
    if record.error or not isinstance(text, str):
        error = record.error or f"the row has no string in {field or 'text'!r}"
    elif not (text := text.rstrip("\0").strip()):  # fixed-width exports pad with NUL
        error = f"the row's {field or 'text'!r} is empty"
    elif _NOT_TEXT.search(text):
        error = f"the row holds bytes that are not {kind_of_text}"
    else:
        return InputRow(row_id, record.line, text, None, offset=str(whole).index(text))
    return InputRow(row_id, record.line, "", error)
