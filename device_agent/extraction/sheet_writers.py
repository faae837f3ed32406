"""Writes the input's table with the marked columns added, as a workbook or as CSV. Text always stays text."""

import csv
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from io import TextIOWrapper
from typing import Any, BinaryIO

from openpyxl import Workbook
from openpyxl.comments import Comment
from openpyxl.styles import Alignment, Font, PatternFill, Protection
from openpyxl.utils import get_column_letter
from openpyxl.worksheet.cell_range import CellRange
from openpyxl.worksheet.table import TableColumn

from device_agent.extraction.marked_rows import MAX_CELL_LENGTH, MarkedCell, MarkedColumns
from maskwire.jsontools import jsontext
from maskwire.labels.columns import cell_text
from maskwire.tables.cell_text import EXCEL_DIGITS, with_formula_guard
from maskwire.tables.field_names import TEXT_FIELDS, find_name
from maskwire.tables.lines import InputRecord
from maskwire.tables.records import Records
from maskwire.tables.workbooks import WorkbookFile

MAX_COMMENTS = 10_000  # more would make Excel slow; the column "to check" has every reason

_CUT = " [cut]"
_SURROGATE = re.compile("[\ud800-\udfff]")  # stands for bytes that were not text
_NOT_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
_TEXT_WIDTH = 60
_LINE_HEIGHT, _MAX_LINES = 15, 27  # Excel allows a row 409 points
_WRAPPED = Alignment(wrap_text=True)
_BOLD = Font("Calibri", 11, bold=True)
_FLAGGED = PatternFill("solid", "FFFFE699")
_HEADER = PatternFill("solid", "FFDDEBF7")


@dataclass(frozen=True)
class InputTable:
    """Any input as a table. `records` can be read several times."""

    records: Iterable[InputRecord]
    header: Sequence[str]
    text_name: str
    above: Sequence[Sequence[str]] = ()
    delimiter: str = ","

    @classmethod
    def of_file(cls, file: Records, text_name: str | None) -> "InputTable":
        """Makes the table of a file. Its header is as wide as the widest row."""
        if not file.table:
            return cls(file, file.names or ["text"], text_name or "text")
        width = max(len(record.cells) for record in file)
        header = [*file.table.header, *[""] * (width - len(file.table.header))]
        delimiter = ";" if getattr(file.table, "delimiter", None) == ";" else ","  # Excel's, in much of Europe
        return cls(file, header, text_name or "text", file.table.rows_above(), delimiter)

    @classmethod
    def of_values(cls, values: Sequence[Any], text_field: str | None) -> "InputTable":
        """Makes the table of a list of texts or mappings."""
        keys = (name for value in values if isinstance(value, Mapping) for name in value if isinstance(name, str))
        names = list(dict.fromkeys(keys)) or ["text"]
        records = [InputRecord(number, value) for number, value in enumerate(values, 1)]
        return cls(records, names, find_name(names, [text_field] if text_field else TEXT_FIELDS) or "text")

    def cells(self, record: InputRecord) -> list[Any]:
        """Returns a row's own cells."""
        if record.cells:
            return [*record.cells, *[""] * (len(self.header) - len(record.cells))]
        members = record.value if isinstance(record.value, Mapping) else {self.text_name: record.value}
        return [_scalar(members.get(name)) for name in self.header]


def write_csv(
    out: BinaryIO, table: InputTable, columns: MarkedColumns, results: Iterable[Mapping[str, Any]], delimiter: str
) -> None:
    """Writes UTF-8 with a byte order mark, without which Excel would guess another encoding."""
    writer = csv.writer(text := TextIOWrapper(out, "utf-8-sig", newline=""), delimiter=delimiter)

    def write(values: Iterable[Any]) -> None:
        writer.writerow(with_formula_guard(_SURROGATE.sub("\ufffd", cell_text(value))) for value in values)

    for row in [*table.above, [*table.header, *(cell.value for cell in columns.header)]]:
        write(row)
    for record, result in zip(table.records, results, strict=False):
        write([*table.cells(record), *(cell.value for cell in columns.cells(result, is_csv=True))])
    text.detach()


def write_workbook(
    out: BinaryIO, table: InputTable, columns: MarkedColumns, results: Iterable[Mapping[str, Any]]
) -> None:
    """Adds the columns to a copy of the input's workbook, or writes a new one."""
    sheet: Any
    if isinstance(source := table.records, WorkbookFile):
        with source.open() as book:
            sheet, top = book[source.sheet], source.header_line
        merged = (each.max_col for each in sheet.merged_cells.ranges if each.max_row >= top)
        width = max([source.width, *merged])
    else:
        sheet, top, width = (book := Workbook()).worksheets[0], len(table.above) + 1, len(table.header)
        for line, values in enumerate([*table.above, table.header], 1):
            _put_all(sheet, line, values)
        for column in range(1, width + 1):
            sheet.cell(top, column).font = _BOLD
            sheet.column_dimensions[get_column_letter(column)].width = 14
        sheet.freeze_panes = f"A{top + 1}"
    widths, comments, line = [_width(cell.value) + 2 for cell in columns.header], 0, top
    for column, cell in enumerate(columns.header, width + 1):
        header = _mark(sheet.cell(top, column), cell, with_comment=True)
        header.font, header.fill = _BOLD, _HEADER
    for record, result in zip(table.records, results, strict=False):
        line = record.line if isinstance(source, WorkbookFile) else line + 1
        is_cut = not isinstance(source, WorkbookFile) and _put_all(sheet, line, table.cells(record))
        for index, cell in enumerate(columns.cells(result, is_cut=is_cut)):
            comments += bool(cell.note)
            target = _mark(sheet.cell(line, width + 1 + index), cell, with_comment=comments <= MAX_COMMENTS)
            if _width(cell.value) == _TEXT_WIDTH and index < len(widths) - 1:  # the last column is hidden
                _wrap(target)
            widths[index] = max(widths[index], _width(cell.value))
    for column in (column for column, name in enumerate(table.header, 1) if name.strip() == table.text_name):
        _show_whole_texts(sheet, column, range(top + 1, line + 1))
    _size_columns(sheet, width, widths)
    _extend_filters(sheet, CellRange(None, 1, top, width, line), len(widths))
    book.active = sheet
    for each in book.worksheets:  # an edit would go to every selected sheet
        each.sheet_view.tabSelected = each is sheet
    book.save(out)


def _scalar(value: Any) -> Any:
    """A row from Python may hold anything, such as a date, or a data frame's NaN for a missing value."""
    if isinstance(value, float) and math.isnan(value):
        return None
    try:
        text = jsontext.dumps(value)
    except jsontext.JSONTextError:
        return str(value)
    return text if isinstance(value, dict | list | tuple) else value


def _mark(target: Any, cell: MarkedCell, with_comment: bool) -> Any:
    _put(target, cell.value)
    target.protection = Protection(locked=False)
    if cell.is_flagged:
        target.fill = _FLAGGED
    if cell.note and with_comment:
        target.comment = Comment(_NOT_XML.sub(" ", cell.note)[:1000], "Maskwire", height=100, width=300)
    return target


def _put_all(sheet: Any, line: int, values: Sequence[Any]) -> bool:
    """Returns whether a value was cut."""
    return sum(_put(sheet.cell(line, column), value) for column, value in enumerate(values, 1)) > 0


def _put(target: Any, value: Any) -> bool:
    """Writes a value so that Excel neither changes it nor runs it. Returns whether it had to be cut."""
    text = cell_text(value)
    if isinstance(value, int | float) and "e" not in text and sum(map(str.isdigit, text)) <= EXCEL_DIGITS:
        target.value, target.number_format = value, "0" if type(value) is int else "General"
        return False
    target.number_format = "@"  # also of an empty cell, so that a correction keeps its leading zeros
    text = _NOT_XML.sub(lambda found: f"_x{ord(found[0]):04X}_", _SURROGATE.sub("\ufffd", text))
    if is_cut := len(units := text.encode("utf-16-le")) > 2 * MAX_CELL_LENGTH:
        text = units[: 2 * (MAX_CELL_LENGTH - len(_CUT))].decode("utf-16-le", "ignore") + _CUT
    if text:
        target.value, target.data_type = text, "s"
        target.quotePrefix = with_formula_guard(text) != text
    return is_cut


def _width(value: Any) -> int:
    """A Chinese character is twice as wide as a letter."""
    return min(_TEXT_WIDTH, len(cell_text(value)[:_TEXT_WIDTH].encode("gb18030", "replace")) + 2)


def _show_whole_texts(sheet: Any, column: int, lines: range) -> None:
    """Widens and wraps the texts. The added columns would hide the ends of those that ran over their cells."""
    if not any((each.min or 0) < column <= (each.max or 0) for each in sheet.column_dimensions.values()):
        dimension = sheet.column_dimensions[get_column_letter(column)]
        if dimension.max in (None, column):  # otherwise it is the width of several columns
            dimension.width = max(dimension.width, _TEXT_WIDTH)
    for line in lines:
        _wrap(sheet.cell(line, column))


def _wrap(cell: Any) -> None:
    """Also makes the row tall enough, as a spreadsheet program keeps the height that a row was saved with."""
    cell.alignment = copy(cell.alignment) + _WRAPPED
    paragraphs = cell_text(cell.value).encode("gb18030", "replace").splitlines()
    if (lines := min(_MAX_LINES, sum(len(each) // _TEXT_WIDTH + 1 for each in paragraphs))) > 1:
        row = cell.parent.row_dimensions[cell.row]
        row.height = max(row.height or 0, lines * _LINE_HEIGHT)


def _size_columns(sheet: Any, after: int, widths: Sequence[int]) -> None:
    for letter, dimension in list(sheet.column_dimensions.items()):  # Excel refuses ranges of columns that overlap
        dimension.reindex()
        if dimension.min > after:
            del sheet.column_dimensions[letter]
        else:
            dimension.max = min(dimension.max, after)
    for column, width in enumerate(widths, after + 1):
        sheet.column_dimensions[get_column_letter(column)].width = width
    sheet.column_dimensions[get_column_letter(after + len(widths))].hidden = True


def _extend_filters(sheet: Any, rows: CellRange, added: int) -> None:
    """Puts the new columns inside the sheet's filter or table. Otherwise sorting would part them from their rows."""
    last = rows.max_col + added
    for table in sheet.tables.values():
        if (area := CellRange(table.ref)).min_row != rows.min_row:
            continue
        names = [sheet.cell(rows.min_row, column).value for column in range(area.max_col + 1, last + 1)]
        if all(isinstance(name, str) for name in names):
            first_id = max(column.id for column in table.tableColumns) + 1
            table.tableColumns += [TableColumn(id=id, name=name) for id, name in enumerate(names, first_id)]
            for part in filter(None, (table, table.autoFilter)):
                part.ref = _up_to(part.ref, last)
        return
    sheet.auto_filter.ref = _up_to(sheet.auto_filter.ref or rows.coord, last)


def _up_to(reference: str, last_column: int) -> str:
    area = CellRange(reference)
    area.max_col = last_column
    return area.coord
