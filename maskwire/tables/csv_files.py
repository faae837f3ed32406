"""Reads the rows of a CSV or TSV file.

A quote at the start of a cell either opens a quoted cell or is only text. If it is text and a later row happens to end
with a quote, a CSV parser takes all the rows between them for one cell. So when the lines of a quoted cell look like
rows, the file is refused until the user says what its quotes are. TSV usually has no quoting, so there lines that each
have all the header's columns are taken as rows.
"""

import csv
import logging
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import dropwhile, islice, takewhile
from typing import NamedTuple

from maskwire.tables.cell_text import without_formula_guard
from maskwire.tables.field_names import ID_FIELDS, NAME_THE_TEXT, find_name, is_marked
from maskwire.tables.lines import MAX_ROW_SIZE, InputError, InputRecord, TextLines

MAX_ROWS_ABOVE_HEADER = 20
MAX_LINES_IN_ROW = 10_000

_DELIMITERS = ",\t;|"
_NO_DELIMITER = "\udc00"  # no decoder gives it
_UNPAIRED = 'its quotes do not pair up: write a quote inside a quoted cell as "", or give --quotes text'


class _CsvRow(NamedTuple):
    line: int
    cells: list[str] | None  # None if its quotes do not pair up
    lines: list[str]


class CsvFile:
    """A table whose header is the first row with a column among `wanted`. `quotes` is "cells", "text" or None."""

    def __init__(self, file: TextLines, wanted: Sequence[str], quotes: str | None, id_field: str | None) -> None:
        csv.field_size_limit(MAX_ROW_SIZE)
        self._file = file
        self._header, self._delimiter = _header(file, wanted)
        self._is_marked = is_marked(self._header.cells or ())
        self._quotes = quotes or ("cells" if self._is_marked else None)
        self.header = self._texts(self._header.cells or ())
        self._names = [cell.strip() for cell in self.header]
        if repeated := [name for name in self._names if find_name([name], wanted) and self._names.count(name) > 1]:
            raise InputError(f"{file.path}, line {self._header.line}: two columns are named {repeated[0]!r}")
        self._is_tsv = self._delimiter == "\t" or (len(self._names) == 1 and file.path.suffix.lower() == ".tsv")
        id_name = find_name(self._names, (id_field,) if id_field else ID_FIELDS)
        self._id_column = self._names.index(id_name) if id_name else None
        if self._quotes is None:
            self._detect_quoting()

    @property
    def delimiter(self) -> str:
        return self._delimiter

    def rows_above(self) -> list[list[str]]:
        """Returns the rows above the header, such as a title."""
        rows = _parsed(takewhile(lambda each: each[0] < self._header.line, self._file), self._delimiter, None)
        return [self._texts(row.cells or self._split(row.lines[0])) for row in rows if row.lines[0][:4] != "sep="]

    def __iter__(self) -> Iterator[InputRecord]:
        names = self._names
        for line, cells, lines in self._rows():
            if cells is None and not self._is_tsv:
                yield InputRecord(line, error=_UNPAIRED, cells=self._split(lines[0]))
                continue
            cells = self._split(lines[0]) if cells is None else self._texts(cells)
            members = {name: cell for name, cell in zip(names, cells, strict=False) if name}
            if any(cell.strip() for cell in cells[len(names) :]):
                advice = f"put quotes around a cell that contains {self._delimiter!r}"
                error = f"it has {len(cells)} cells but the header has {len(names)}: {advice}"
                yield InputRecord(line, members, error, cells)
            elif [cell.strip() for cell in cells] != names:  # files that were joined repeat their header
                yield InputRecord(line, members, cells=cells)

    def _texts(self, cells: Iterable[str]) -> list[str]:
        return [re.sub("\r\n?", "\n", without_formula_guard(cell) if self._is_marked else cell) for cell in cells]

    def _rows(self) -> Iterator[_CsvRow]:
        body = dropwhile(lambda each: each[0] < self._header.line + len(self._header.lines), self._file)
        if self._quotes == "text":
            rows = (_CsvRow(number, self._split(line), [line]) for number, line in body)
            return (row for row in rows if "".join(row.cells or ()).strip())
        return _parsed(body, self._delimiter, None if self._quotes else self._refuse_ambiguous)

    def _split(self, line: str) -> list[str]:
        return line.rstrip("\r\n").split(self._delimiter)

    def _detect_quoting(self) -> None:
        has_bare, has_quoted = False, '"' in self._header.lines[0]
        long_rows, first_long = 0, ""
        for line, cells, lines in self._rows():
            if len(lines) > 1:
                long_rows, first_long = long_rows + 1, first_long or f"lines {line} to {line + len(lines) - 1}"
            escaped = [cell.replace('"', '""') in "".join(lines) for cell in cells or () if '"' in cell]
            has_bare |= cells is None or not all(escaped)
            has_quoted |= len(lines) > 1 or any(escaped)
        if self._is_tsv and has_bare and not has_quoted:
            self._quotes = "text"
        if long_rows:
            logging.getLogger(__name__).warning(
                f"{self._file.path}: a quoted cell joins {first_long} into one row (rows like this: {long_rows:,});"
                " if the quotes are part of the text, give --quotes text."
            )

    def _refuse_ambiguous(self, row: _CsvRow) -> None:
        if not self._looks_like_rows(row):
            return
        widths = {len(self._split(line)) for line in row.lines if line.strip()}
        if self._delimiter == "\t" and widths == {len(self._names)}:
            raise csv.Error  # the first line is then split at its tabs, and reading goes on with the second
        raise InputError(
            f"{self._file.path}: a quote opens on line {row.line} and closes on line {row.line + len(row.lines) - 1},"
            " but the text between them looks like separate cells or rows:"
            " give --quotes text if the quotes are part of the text, or --quotes cells if they enclose one cell"
            " (in Python, quotes='text' or quotes='cells')"
        )

    def _looks_like_rows(self, row: _CsvRow) -> bool:
        width, cells = len(self._names), row.cells or []
        if len(row.lines) == 1:
            return self._delimiter == "\t" and len(cells) < width and "\t" in "".join(cells)
        ends_with_crlf = self._header.lines[-1].endswith("\r\n") and not re.search(r"[^\r]\n\Z", row.lines[-1])
        if ends_with_crlf and "\r" not in "".join(cells):
            return False  # spreadsheets end a row with CR LF, and a line inside a cell with LF
        if self._delimiter == "\t":  # TSV often has no quoting at all, and a real cell seldom holds a tab
            return "\t" in "".join(cells)
        if width == 1:
            return self._is_tsv
        rows = [self._split(line) for line in row.lines if line.strip()]
        if self._id_column is not None and len(rows) > 1 and all(len(cells) > self._id_column for cells in rows):
            ids = [cells[self._id_column] for cells in rows]
            if not any(ids[1:]) or len(rows[-1]) == 1:
                return False
            if {_shape(each) for each in ids if each} == {_shape(ids[0])} and re.search(r"\d", ids[0]):
                return True
        if any(cell.startswith(" ") for cells in rows[1:] for cell in cells[:2]):
            return False  # prose has a space after its commas
        return all(len(cells) == width for cells in rows) and self._id_column is None


def _shape(text: str) -> str:
    """Replaces the parts of an id that have digits, so that ids of one kind, such as T-9 and T-10, are equal."""
    return re.sub(r"(?a)\w*\d\w*", "0", text)


def is_header(names: Sequence[str], wanted: Sequence[str], widest_above: int) -> bool:
    """A header has a wanted column. It must be wider than the rows above it, unless it has an id column."""
    is_wide = sum(map(bool, names)) > widest_above
    return bool(find_name(names, wanted) and (is_wide or find_name(names, ID_FIELDS)))


def _header(file: TextLines, wanted: Sequence[str]) -> tuple[_CsvRow, str]:
    """Finds the header and the delimiter."""
    found, widest = [], list[str]()
    for delimiter in _DELIMITERS:
        above = 0
        for row in islice(_parsed(file, delimiter, None), MAX_ROWS_ABOVE_HEADER + 1):
            names = [cell.strip() for cell in row.cells or []]
            widest = max(widest, names, key=len)
            if is_header(names, wanted, above):
                found.append((row, delimiter if len(names) > 1 else _NO_DELIMITER))
                break
            above = max(above, sum(map(bool, names)))
    if not found:
        seen = f" (its columns may be {', '.join(map(repr, widest))!s:.300})" if widest else ""
        raise InputError(f"{file.path} has no header with a column {wanted[0]!r}{seen}: {NAME_THE_TEXT}")
    return min(found, key=lambda header: (header[0].line, -len(header[0].cells or ())))


def _parsed(
    lines: Iterable[tuple[int, str]], delimiter: str, check: Callable[[_CsvRow], None] | None
) -> Iterator[_CsvRow]:
    """Yields the rows that are not blank. After a stray quote, reading starts again on the next line."""
    unread, again, taken = iter(lines), deque[tuple[int, str]](), list[tuple[int, str]]()

    def feed() -> Iterator[str]:
        while len(taken) < MAX_LINES_IN_ROW and (line := again.popleft() if again else next(unread, None)):
            taken.append(line)
            yield line[1]

    while True:
        try:
            for cells in csv.reader(feed(), delimiter=delimiter, strict=True, skipinitialspace=True):
                if any(cell.strip() for cell in cells):
                    row = _CsvRow(taken[0][0], cells, [line for _, line in taken])
                    if check:
                        check(row)
                    yield row
                taken.clear()
            return
        except csv.Error:
            yield _CsvRow(taken[0][0], None, [taken[0][1]])
            again.extendleft(reversed(taken[1:]))
            taken.clear()
