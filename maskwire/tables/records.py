"""Parses a JSON Lines, CSV or text file into records. A bad record carries its error, and reading goes on.

No file is held in memory. It is read once to count and check its records, and again for each use of them.
"""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from maskwire.jsontools import jsontext
from maskwire.system.text_files import UNREADABLE
from maskwire.tables.csv_files import CsvFile
from maskwire.tables.lines import MAX_ROW_SIZE, InputError, InputRecord, TextLines, open_lines
from maskwire.tables.workbooks import WORKBOOK_SUFFIXES, WorkbookFile

FORMATS = {".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "jsonl", ".csv": "csv", ".tsv": "csv", ".txt": "text"}
MAX_NAMES = 10_000

_CHUNK_SIZE = 64 * 1024
_BLANK = re.compile(r"\s*")
_SEPARATOR = re.compile(r"\s*([,\]])")


class RecordFile:
    """The records of a file. `names` has all their columns or members, and `first` has those of the first record."""

    def __init__(
        self, file: TextLines, format: str | None, wanted: Sequence[str], quotes: str | None, id_field: str | None
    ) -> None:
        self._file, self.path = file, file.path
        self.encoding = file.text.encoding.upper().removesuffix("-SIG")
        self.format = format or FORMATS.get(file.path.suffix.lower())
        if not self.format:
            raise InputError(
                f"cannot tell the format of {self.path}: set format (--format) to xlsx, csv, jsonl or text"
            )
        if not (start := file.rewound().read(_CHUNK_SIZE).lstrip()):
            raise InputError(f"{self.path} has no rows")
        self.table = CsvFile(file, wanted, quotes, id_field) if self.format == "csv" else None
        self._layout = _json_layout(file, start) if self.format == "jsonl" else None
        self.count, self.first, names = 0, list[str](), dict[str, None]()
        for record in self:
            self.count += 1
            if isinstance(record.value, dict) and len(names) < MAX_NAMES:
                self.first = self.first or list(record.value)
                names |= dict.fromkeys(record.value)
        self.names = list(names)

    def __iter__(self) -> Iterator[InputRecord]:
        if self.table:
            return iter(self.table)
        if self._layout == "array":
            return (_json_record(number, item) for number, item in enumerate(_items(self._file), 1))
        if self._layout == "object":
            return iter([_json_record(1, self._file.rewound().read(MAX_ROW_SIZE + 1))])
        record = _json_record if self._layout else InputRecord
        return (record(number, line.strip()) for number, line in self._file if line.strip())


Records = RecordFile | WorkbookFile


@contextmanager
def open_records(
    path: Path,
    wanted: Sequence[str],
    *,
    data: bytes | None = None,
    format: str | None = None,
    encoding: str | None = None,
    encoding_option: str = "--encoding",
    quotes: str | None = None,
    id_field: str | None = None,
    sheet: str | None = None,
) -> Iterator[Records]:
    """Opens a file, or `data` if it has been read. A table's header is the first row with a column among `wanted`."""
    if format == "xlsx" or (not format and path.suffix.lower() in WORKBOOK_SUFFIXES):
        yield WorkbookFile(path, data, wanted, sheet)
    elif sheet is not None:
        raise InputError(f"{path} is not a workbook, so it has no sheet {sheet!r}")
    else:
        with open_lines(path, encoding, encoding_option, data) as lines:
            yield RecordFile(lines, format, wanted, quotes, id_field)


def _json_record(number: int, text: str) -> InputRecord:
    try:
        return InputRecord(number, UNREADABLE if UNREADABLE in text else jsontext.loads(text))
    except jsontext.JSONTextError as error:
        return InputRecord(number, error=str(error).replace("(line 1, ", "("))


def _json_layout(file: TextLines, start: str) -> str:
    first_line = re.split("[\r\n]", start, maxsplit=1)[0].strip()
    try:
        if first_line == "{":
            jsontext.loads(file.rewound().read(MAX_ROW_SIZE + 1))
            return "object"
        if first_line.startswith("["):
            for _ in _items(file):
                pass
            return "array"
    except jsontext.JSONTextError as error:
        if not first_line.endswith("]"):
            raise InputError(f"{file.path} is neither JSON Lines nor one JSON array: {error}") from None
    return "lines"


def _items(file: TextLines) -> Iterator[str]:
    text, decoder = file.rewound(), json.JSONDecoder(parse_int=str, parse_float=str)
    held, at = text.read(_CHUNK_SIZE).lstrip().removeprefix("["), 0
    for number in count(1):
        while True:
            at = _BLANK.match(held, at).end()  # type: ignore[union-attr]
            try:
                end = at if held.startswith("]", at) else decoder.raw_decode(held, at)[1]
                if separator := _SEPARATOR.match(held, end):
                    break
            except (ValueError, RecursionError):
                pass  # the item may go on in the text that is not read yet
            if len(held) - at > MAX_ROW_SIZE or not (more := text.read(max(_CHUNK_SIZE, len(held) - at))):
                raise jsontext.JSONTextError(f"item {number} is not valid JSON, is too long, or ends too early")
            held, at = held[at:] + more, 0
        if end > at:
            yield held[at:end]
        at = separator.end()
        if separator[1] == "]":
            if (held[at:] + text.read(_CHUNK_SIZE)).strip():
                raise jsontext.JSONTextError("more text follows the array")
            return
