"""Reads the rows of one sheet of an Excel workbook. Each cell becomes text, as in a CSV file that lost nothing."""

import logging
import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import cached_property
from io import BytesIO
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from maskwire.tables.cell_text import TypedText
from maskwire.tables.csv_files import MAX_ROWS_ABOVE_HEADER, is_header
from maskwire.tables.field_names import NAME_THE_TEXT, find_name, is_marked
from maskwire.tables.lines import InputError, InputRecord, open_seekable

if TYPE_CHECKING:
    from openpyxl import Workbook

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods", ".et", ".numbers")  # only the first two can be read
MAX_WORKBOOK_BYTES = 256 * 1024 * 1024  # unpacked
MAX_ROWS = 1_048_576
MAX_CELLS = 20_000_000

_ESCAPE = re.compile("_x(00[01][0-9A-F]|005F|FFF[EF])_")


class WorkbookFile:
    """The rows below the header of `sheet`, or of the first sheet that has a column among `wanted`."""

    format, encoding = "xlsx", "Unicode"

    def __init__(self, path: Path, data: bytes | None, wanted: Sequence[str], sheet: str | None) -> None:
        if data is None:
            with open_seekable(path) as file:
                data = file.read(MAX_WORKBOOK_BYTES + 1)
        self.path, self._data = path, data
        with self.open(read_only=True, data_only=True) as book:
            self.sheet, self.header_line = self._find_header(book, wanted, sheet)
            rows = list(self._rows(book[self.sheet]))
        self._above, self.header = rows[: self.header_line - 1], rows[self.header_line - 1]
        self.width = max(map(len, rows))
        self._columns = columns = [cell.strip() for cell in self.header]
        if repeated := [name for name in columns if find_name([name], wanted) and columns.count(name) > 1]:
            raise InputError(f"{path}, row {self.header_line}: two columns are named {repeated[0]!r}")
        below = islice(enumerate(rows, 1), self.header_line, None)
        self._body = [(line, cells) for line, cells in below if "".join(cells).strip() and cells != self.header]
        self.count = len(self._body)
        self.names = self.first = list(dict.fromkeys(filter(None, columns)))

    def __iter__(self) -> Iterator[InputRecord]:
        for line, cells in self._body:
            padded = [*cells, *[""] * (len(self._columns) - len(cells))]
            members = {name: cell for name, cell in zip(self._columns, padded, strict=False) if name}
            yield InputRecord(line, members, cells=cells)

    @property
    def table(self) -> "WorkbookFile":
        return self

    def rows_above(self) -> list[list[str]]:
        """Returns the rows above the header, such as a title."""
        return [cells for cells in self._above if cells]

    def is_formula(self, line: int, name: str) -> bool:
        """Whether a row's cell in the column `name` is a formula."""
        return (line, self._columns.index(name) + 1) in self._formulas

    @cached_property
    def _formulas(self) -> set[tuple[int, int]]:
        with self.open(read_only=True) as book:
            sheet: Any = book[self.sheet]
            sheet.reset_dimensions()
            return {(cell.row, cell.column) for row in sheet.iter_rows() for cell in row if cell.data_type == "f"}

    @contextmanager
    def open(self, **options: bool) -> Iterator["Workbook"]:
        """Loads the workbook as it was when this file was opened. The options are those of `load_workbook`."""
        from openpyxl import load_workbook

        if self._data.startswith(b"\xd0\xcf\x11\xe0"):
            raise InputError(f"{self.path} is an old .xls workbook or has a password: save it as .xlsx, with none")
        try:
            unpacked = len(self._data)
            if unpacked <= MAX_WORKBOOK_BYTES:
                unpacked = sum(part.file_size for part in zipfile.ZipFile(BytesIO(self._data)).infolist())
            if unpacked > MAX_WORKBOOK_BYTES:
                raise InputError(f"{self.path} unpacks to more than {MAX_WORKBOOK_BYTES >> 20} MiB: save it as CSV")
            with warnings.catch_warnings(action="ignore"):  # about styles and extensions that openpyxl does not know
                yield load_workbook(BytesIO(self._data), **options)
        except InputError:
            raise
        except Exception as error:  # openpyxl has no error class of its own, and parses a sheet only as it is read
            advice = "open it in a spreadsheet program and save it as .xlsx"
            raise InputError(f"{self.path} cannot be read as an .xlsx workbook ({error!s:.100}): {advice}") from None

    def _find_header(self, book: "Workbook", wanted: Sequence[str], name: str | None) -> tuple[str, int]:
        titles = [each.title for each in book.worksheets if name is not None or each.sheet_state == "visible"]
        listed = f"{', '.join(map(repr, titles))!s:.300}"
        if name is not None:
            if not (title := find_name(titles, [name])):
                raise InputError(f"{self.path} has no sheet {name!r}; its sheets are {listed}")
            titles = [title]
        found, widest = list[tuple[bool, str, int]](), list[str]()
        for title in titles:
            above = 0
            for line, cells in enumerate(islice(self._rows(book[title]), MAX_ROWS_ABOVE_HEADER + 1), 1):
                names = [cell.strip() for cell in cells]
                if is_header(names, wanted, above):
                    found.append((is_marked(names), title, line))
                    break
                above, widest = max(above, sum(map(bool, names))), max(widest, names, key=len)
        if not found:
            seen = f" (its columns may be {', '.join(map(repr, widest))!s:.300})" if widest else ""
            raise InputError(f"{self.path} has no header with a column {wanted[0]!r}{seen}: {NAME_THE_TEXT}")
        _, title, line = max(found, key=lambda each: each[0])  # the sheet that extract marked, or else the first
        if others := [repr(each[1]) for each in found if each[1] != title]:
            logging.getLogger(__name__).warning(
                f"{self.path}: reading the sheet {title!r}, and not {', '.join(others)!s:.300} (see --sheet)."
            )
        return title, line

    def _rows(self, sheet: Any) -> Iterator[list[str]]:
        sheet.reset_dimensions()  # some programs record a wrong size
        count = 0
        for line, row in enumerate(sheet.iter_rows(), 1):
            if line > MAX_ROWS or (count := count + len(row)) > MAX_CELLS:
                raise InputError(f"{self.path} has more than {MAX_ROWS:,} rows or {MAX_CELLS:,} cells: save it as CSV")
            cells = ["" if cell.value is None else _text(cell) for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            yield cells


def _text(cell: Any) -> str:
    match value := cell.value:
        case str():
            return TypedText(re.sub("\r\n?", "\n", _ESCAPE.sub(lambda code: chr(int(code[1], 16)), value)))
        case bool():
            return str(value).upper()
        case datetime():
            return value.isoformat(" ").removesuffix(" 00:00:00")
        case date() | time():
            return value.isoformat()
        case timedelta():
            return str(value)
    digits = f"{Decimal(f'{value:.15g}' if isinstance(value, float) else value):f}"  # Excel keeps 15 digits
    return digits.zfill(len(cell.number_format)) if set(cell.number_format or "") == {"0"} else digits
