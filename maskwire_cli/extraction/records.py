"""The records of a JSON Lines, CSV or text file. A record that cannot be read carries its fault, and the rest go on."""

import csv
import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from maskwire import jsontext
from maskwire_cli.extraction.text_files import MAX_FILE_SIZE, UNREADABLE, InputError, read_text

FORMATS = {".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "jsonl", ".csv": "csv", ".tsv": "csv", ".txt": "text"}
MAX_ROWS_ABOVE_HEADER = 20

_DELIMITERS = ",\t;|"
_NO_DELIMITER = "\udc00"  # read_text never gives it


@dataclass(frozen=True)
class Record:
    line: int
    value: Any = None  # a CSV row is a dict of its cells
    fault: str | None = None


@dataclass(frozen=True)
class Records:
    path: Path
    format: str
    encoding: str
    records: list[Record]


def read_records(path: Path, format: str | None, encoding: str | None, wanted: Sequence[str]) -> Records:
    """A CSV file's header is the first row with a column named like one of `wanted`."""
    text, encoding = read_text(path, encoding)
    if not (format := format or FORMATS.get(path.suffix.lower())):
        raise InputError(f"cannot tell the format of {path} from its name: give --format jsonl, csv or text")
    # Not str.splitlines, which also splits at characters that JSON strings and prose may hold.
    lines = io.StringIO(text, newline=None).readlines()
    if not text.strip():
        raise InputError(f"{path} has no rows")
    if format == "csv":
        records = _csv(lines, path, wanted)
    elif format == "jsonl":
        records = _json(lines, path)
    else:
        records = (Record(number, line.strip()) for number, line in enumerate(lines, 1) if line.strip())
    return Records(path, format, encoding, list(records))


def find_name(names: Sequence[str], wanted: Sequence[str]) -> str | None:
    """The first of `wanted` that is among `names`, as it is spelt there. Case matters only between two that match."""
    folded = {name.strip().casefold(): name for name in reversed(names)}
    found = (name if name in names else folded.get(name.strip().casefold()) for name in wanted)
    return next((name for name in found if name is not None), None)


def _json(lines: list[str], path: Path) -> Iterator[Record]:
    """One value a line; or a whole file that is one array, whose items are numbered in place of lines."""
    first = next((line.strip() for line in lines if line.strip()), "")
    if first.startswith("[") or first == "{":
        try:
            whole = jsontext.loads("".join(lines))
        except jsontext.JSONTextError as error:
            if first in ("[", "{"):
                raise InputError(f"{path} is neither one JSON value a line nor one array: {error}") from None
        else:
            yield from (Record(n, item) for n, item in enumerate(whole if isinstance(whole, list) else [whole], 1))
            return
    for number, line in enumerate(lines, 1):
        if UNREADABLE in line:
            yield Record(number, UNREADABLE)
        elif line.strip():
            try:
                yield Record(number, jsontext.loads(line.rstrip()))
            except jsontext.JSONTextError as error:
                yield Record(number, fault=str(error).replace("(line 1, ", "("))


def _csv(lines: list[str], path: Path, wanted: Sequence[str]) -> Iterator[Record]:
    csv.field_size_limit(MAX_FILE_SIZE)
    start, delimiter, header = _header(lines, path, wanted)
    named = [name for name in header if name]
    if repeated := [name for name in named if named.count(name) > 1 and find_name([name], wanted)]:
        raise InputError(f"{path}, line {start}: two columns are named {repeated[0]!r}")
    rows = _rows(lines, delimiter)
    for row in (row for row in rows if row.line > start):
        cells = row.value or []
        members = {name: cell for name, cell in zip(header, cells, strict=False) if name}
        if any(cell.strip() for cell in cells[len(header) :]):
            fault = f"it has {len(cells)} cells and the header {len(header)}: put quotes round a {delimiter!r} in text"
            yield Record(row.line, members, fault)
        elif [cell.strip() for cell in cells] != header:  # files that were joined repeat their header
            yield Record(row.line, members, row.fault)


def _header(lines: list[str], path: Path, wanted: Sequence[str]) -> tuple[int, str, list[str]]:
    """The header's line, the delimiter and the names.

    A title above the header is narrower than it. Under a row as wide, a cell that says "text" is more likely data.
    """
    found, widest = [], list[str]()
    for delimiter in _DELIMITERS:
        above = 0
        for row in islice(_rows(lines, delimiter), MAX_ROWS_ABOVE_HEADER + 1):
            names = [cell.strip() for cell in row.value or []]
            widest = max(widest, names, key=len)
            width = sum(map(bool, names))
            if find_name(names, wanted) and (width > above or find_name(names, ["id"])):
                found.append((row.line, delimiter if len(names) > 1 else _NO_DELIMITER, names))
                break
            above = max(above, width)
    if not found:
        seen = f" (its columns may be {', '.join(map(repr, widest))!s:.300})" if widest else ""
        raise InputError(f"{path} has no header with a column {wanted[0]!r}{seen}: see --text-field and --id-field")
    return min(found, key=lambda header: (header[0], -len(header[2])))


def _rows(lines: list[str], delimiter: str) -> Iterator[Record]:
    """Rows that are not blank. After a stray quote, reading starts again on the next line."""
    done = 0
    while done < len(lines):
        start = done
        rest = map(lines.__getitem__, range(start, len(lines)))
        reader = csv.reader(rest, delimiter=delimiter, strict=True, skipinitialspace=True)
        try:
            for cells in reader:
                if any(cell.strip() for cell in cells):
                    yield Record(done + 1, cells)
                done = start + reader.line_num
        except csv.Error:
            done += 1
            yield Record(done, fault='its quotes do not pair up: write a quote inside a quoted cell as ""')
