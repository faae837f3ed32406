"""Reads the rows of a table as labelled documents.

Every row of a plain table is a label. A sheet that `extract` wrote also holds guesses that nobody has looked at. So a
row of it is a label only if someone has edited or ticked it. Each row carries what `extract` wrote there, which shows
an edit after the sheet has been sorted, cut down or saved in another format.
"""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from maskwire.inspection.field_tree import FieldNode
from maskwire.jsontools import jsontext
from maskwire.labels.cell_values import holds, read_cell
from maskwire.labels.columns import FieldPath, document_of, path_of
from maskwire.labels.examples import stated
from maskwire.system.text_files import UNREADABLE
from maskwire.tables import field_names
from maskwire.tables.cell_text import is_day_first, lost_digits, without_formula_guard
from maskwire.tables.field_names import AS_EXTRACTED, CHECKED, STATUS, TO_CHECK, added_column, find_name, split_suffix
from maskwire.tables.lines import InputError, InputRecord
from maskwire.tables.records import Records

log = logging.getLogger(__name__)

_NOT_TICKS = ("no", "n", "false", "0", "否", "不", "☐")


@dataclass(frozen=True)
class WrittenRow:
    """What `extract` wrote in one row. It is kept as JSON in the column "as extracted"."""

    text_column: str
    status: str
    values: dict[str, Any] = field(default_factory=dict)  # by column
    flagged: list[str] = field(default_factory=list)
    reference_time: str | None = None
    is_cut: bool = False  # the text was too long for its cell
    is_csv: bool = False  # so an apostrophe stands before text that looks like a formula


class LabelSheet:
    """The labelled rows of a table. `text_name` is the column of texts, if it has one."""

    def __init__(
        self,
        file: Records,
        root: FieldNode,
        text_name: str | None,
        id_name: str | None = None,
        warn: Callable[[str], None] = log.warning,
    ) -> None:
        self._file, self._root, self.warn = file, root, warn
        names = [cell.strip() for cell in file.table.header if cell.strip()] if file.table else []
        added = (STATUS, TO_CHECK, CHECKED, AS_EXTRACTED) if field_names.is_marked(names) else ()
        self._added = {base: added_column(names, base) for base in added}
        recorded = next((each.text_column for record in file if added and (each := self.written(record))), None)
        self.text_name = recorded if recorded in names else text_name
        others = {self.text_name, id_name, *self._added.values()}
        self.columns = self._field_columns([name for name in names if name not in others])
        dates = [name for name, path in self.columns.items() if self._node(path, {}).target.startswith("date")]
        self._day_first = {name: is_day_first(_cell(record, name) for record in file) for name in dates}

    def place(self, record: InputRecord) -> str:
        """Names a row for a message."""
        return f"{self._file.path}, {'row' if self._file.format == 'xlsx' else 'line'} {record.line}"

    def written(self, record: InputRecord) -> WrittenRow | None:
        """Returns what `extract` wrote in a row, if the row still says so."""
        try:
            row = WrittenRow(**jsontext.loads(_cell(record, self._added.get(AS_EXTRACTED))))
        except (jsontext.JSONTextError, TypeError):
            return None
        kinds = zip(vars(row).values(), (str, str, dict, list, str | None, bool, bool), strict=True)
        return row if all(isinstance(value, kind) for value, kind in kinds) else None

    def rows(self) -> Iterator[InputRecord]:
        """Yields the rows that are labels, and logs which were left out. Raises InputError if there is none."""
        reasons, unchanged_flags = Counter[str](), 0
        for record in map(self._as_written, self._file):
            reasons[reason := self._reason(record)] += 1
            if not reason:
                continue
            if record.error or any(UNREADABLE in cell for cell in record.cells):
                problem = record.error or f"it holds bytes that are not {self._file.encoding} text"
                raise InputError(f"{self.place(record)}: {problem}")
            if reason == "edited" and (written := self.written(record)):
                unchanged_flags += any(name not in self._edits(record, written) for name in written.flagged)
            yield record
        if self._added:
            self._report(reasons, unchanged_flags)

    def document(self, record: InputRecord, text: str) -> Any:
        """Returns a row's document. An empty cell is null, and an array's item with only empty cells is left out."""
        written, values = self.written(record), dict[FieldPath, Any]()
        for name, path in self.columns.items():
            cell = _cell(record, name)
            if written and name in written.values and holds(cell, written.values[name]) and not lost_digits(cell):
                values[path] = written.values[name]
                continue
            try:
                values[path] = read_cell(cell, self._node(path, values), text, self._day_first.get(name))
            except InputError as error:
                raise InputError(f"{self.place(record)}, column {name!r}: {error}") from None
        return _without_empty_items(document_of(values), self._root)

    def _as_written(self, record: InputRecord) -> InputRecord:
        """A CSV file that was saved as a workbook still has the apostrophes that guarded its text."""
        if self._file.format != "xlsx" or not (written := self.written(record)) or not written.is_csv:
            return record
        return replace(record, value={name: without_formula_guard(cell) for name, cell in record.value.items()})

    def _node(self, path: FieldPath, values: dict[FieldPath, Any]) -> FieldNode:
        """Returns a column's field, in the branch of each union that an earlier cell has named."""
        node = self._root
        for depth, step in enumerate(path):
            branch = node.branch(values.get((*path[:depth], node.tag))) if node.tag else None
            node = (branch if branch and step in branch.members else node).child(step)
        return node

    def _field_columns(self, names: Sequence[str]) -> dict[str, FieldPath]:
        by_path, unknown = dict[FieldPath, str](), list[str]()
        for name in sorted(names, key=lambda name: split_suffix(name)[1]):  # "a (extracted)" replaces the input's "a"
            path = path_of(name, self._root)
            if path is None and " (maskwire" not in name:
                path = path_of(split_suffix(name)[0], self._root)
            if path is None:
                unknown.append(name)
            elif path in by_path and split_suffix(by_path[path])[1] == split_suffix(name)[1]:
                raise InputError(f"{self._file.path}: the columns {by_path[path]!r} and {name!r} are for one field")
            else:
                by_path[path] = name
        if not by_path:
            fields = f"{', '.join(map(repr, self._root.members or ['value']))!s:.300}"
            raise InputError(f"{self._file.path} has no column for any field of the schema, such as {fields}")
        usual = (*field_names.ID_FIELDS, *field_names.TIME_FIELDS)
        if not self._added and (unknown := [repr(name) for name in unknown if not find_name([name], usual)]):
            self.warn(f"{self._file.path}: the schema has no field for the columns {', '.join(unknown)!s:.300}.")
        return {name: path for path, name in by_path.items()}

    def _reason(self, record: InputRecord) -> str:
        """Says why a row is a label, or returns "" if it is not."""
        tick, status = (_cell(record, self._added.get(base)).strip().casefold() for base in (CHECKED, STATUS))
        if tick:
            return "" if tick in _NOT_TICKS else "ticked"
        if not (written := self.written(record)):
            is_flagged = status not in ("", "valid") or _cell(record, self._added.get(TO_CHECK)).strip()
            return "" if is_flagged or _cell(record, self._added.get(AS_EXTRACTED)) else "not flagged"
        if status == "valid" != written.status:
            return "set to valid"
        return "edited" if self._edits(record, written) else ""

    def _edits(self, record: InputRecord, written: WrittenRow) -> list[str]:
        """A column that `extract` did not write may be the input's own, unless it is for one more item of an array."""
        return [
            name
            for name, path in self.columns.items()
            if name in written.values or (written.values and any(isinstance(step, int) for step in path))
            if not holds(_cell(record, name), written.values.get(name))
        ]

    def _report(self, reasons: Counter[str], unchanged_flags: int) -> None:
        left, path = reasons.pop("", 0), self._file.path
        advice = f"type yes in the column {self._added[CHECKED] or CHECKED!r} of each row that is right as it is"
        if not reasons:
            raise InputError(f"nobody has edited or ticked a row of {path}: correct the wrong values, and {advice}")
        why = ", ".join(f"{count:,} {reason}" for reason, count in reasons.items())
        message = f"{path}: took {reasons.total():,} of {reasons.total() + left:,} rows ({why})."
        if unchanged_flags:
            message += f" In {unchanged_flags:,} of the edited rows, a flagged cell is unchanged and counts as right."
        self.warn(message + f" To take more, {advice}." * bool(left))


def _cell(record: InputRecord, name: str | None) -> str:
    return record.value.get(name, "") if name and isinstance(record.value, dict) else ""


def _without_empty_items(value: Any, node: FieldNode) -> Any:
    if isinstance(value, dict):
        return {name: _without_empty_items(member, node.child(name)) for name, member in value.items()}
    if not isinstance(value, list):
        return value
    kept = [(n, item) for n, item in enumerate(value) if n < len(node.prefix) or stated(item) is not None]
    return [_without_empty_items(item, node.child(n)) for n, item in kept]
