"""The rows to extract from: each has an id and a text, or the reason that it has none."""

import hashlib
from dataclasses import dataclass
from typing import Any

from maskwire_cli.extraction.records import Record, Records, find_name
from maskwire_cli.extraction.text_files import UNREADABLE, InputError

TEXT_FIELDS = ("text", "input", "prompt", "content", "message", "文本", "内容")
ID_FIELDS = ("id", "编号", "序号")
MAX_ID_LENGTH = 1024


@dataclass(frozen=True)
class Row:
    id: str | int | None
    line: int
    text: str
    fault: str | None

    @property
    def digest(self) -> str:
        """Lets a resumed run see that the input has changed, without copying it into the results."""
        return hashlib.sha256(self.text.encode(errors="surrogatepass")).hexdigest()[:12]


def field_in(file: Records, wanted: tuple[str, ...]) -> str | None:
    """One name for the whole file, so that a row which lacks it is not read from some other field."""
    names = {name: None for record in file.records if isinstance(record.value, dict) for name in record.value}
    return find_name(list(names), wanted)


def id_of(record: Record, field: str) -> str | int | None:
    value = record.value.get(field) if isinstance(record.value, dict) else None
    if isinstance(value, str):
        return value.strip() or None if UNREADABLE not in value and len(value) <= MAX_ID_LENGTH else None
    if isinstance(value, float) and value.is_integer():  # as data frames write a column with gaps
        return int(value)
    return value if type(value) is int else None


def rows_of(file: Records, text_field: str | None, id_field: str | None) -> list[Row]:
    """In a file without ids, a row's id is its number, from 1."""
    if not file.records:
        raise InputError(f"{file.path} has no rows")
    text_name = field_in(file, (text_field,) if text_field else TEXT_FIELDS)
    id_name = field_in(file, (id_field,) if id_field else ID_FIELDS)
    first = next((record.value for record in file.records if isinstance(record.value, dict)), None)
    fields = f"the first has {', '.join(map(repr, first))!s:.300}" if first else "its rows have no fields"
    if text_name is None and (first or text_field):
        raise InputError(f"no row of {file.path} has a field {text_field or 'text'!r}; {fields}: see --text-field")
    if id_name is None and id_field:
        raise InputError(f"no row of {file.path} has a field {id_field!r}; {fields}: see --id-field")
    rows = []
    for number, record in enumerate(file.records, 1):
        text = record.value.get(text_name) if isinstance(record.value, dict) else record.value
        text = text.rstrip("\0").strip() if isinstance(text, str) else text  # fixed-width exports pad with NUL
        fault = record.fault or _fault(text, text_name or "text", file.encoding)
        row_id = number if id_name is None else id_of(record, id_name)
        rows.append(Row(row_id, record.line, "" if fault else str(text), fault))
    return rows


def _fault(text: Any, field: str, encoding: str) -> str | None:
    if not isinstance(text, str):
        return f"it has no string in {field!r}"
    if UNREADABLE in text or "\0" in text:
        return f"it holds bytes that are not {encoding.upper().removesuffix('-SIG')} text (see --encoding)"
    return None if text else f"its {field!r} is empty"
