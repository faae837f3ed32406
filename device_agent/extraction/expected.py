"""Reads the expected documents. They may be in any order, so a temporary database on disk matches them with rows."""

import logging
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from device_agent.extraction.inputs import FileRows, InputRow, id_of
from maskwire.inspection.field_tree import FieldNode
from maskwire.jsontools import jsontext
from maskwire.labels.cell_values import read_cell
from maskwire.labels.columns import ROOT_HEADER, cell_text
from maskwire.labels.examples import text_key
from maskwire.labels.measures import count_case
from maskwire.labels.sheets import LabelSheet
from maskwire.system.text_files import UNREADABLE
from maskwire.tables.field_names import AS_EXTRACTED, DOCUMENT_FIELDS, ID_FIELDS, TEXT_FIELDS, find_name
from maskwire.tables.lines import InputError, InputRecord
from maskwire.tables.records import Records, open_records
from maskwire.tables.workbooks import WORKBOOK_SUFFIXES


class ExpectedDocuments:
    """The documents that the rows should give, by the index of the row. `fields` has all that they name."""

    def __init__(self, database: sqlite3.Connection, fields: set[str]) -> None:
        self._database, self.fields = database, fields

    def of_row(self, index: int) -> list[Any]:
        """Returns a list with the row's expected document, or an empty list if it has none."""
        found = self._database.execute("SELECT document FROM labels WHERE row = ?", (index,))
        return [jsontext.loads(text) for (text,) in found]

    def count_texts(self, texts: Iterable[str]) -> int:
        """Counts the labelled rows that have one of these texts."""
        query = "SELECT count(*) FROM inputs WHERE text = ? AND done"
        return sum(self._database.execute(query, (text,)).fetchone()[0] for text in set(map(text_key, texts)))


@contextmanager
def open_expected_file(
    path: Path, rows: FileRows, root: FieldNode, id_field: str | None, encoding: str | None, quotes: str | None
) -> Iterator[ExpectedDocuments]:
    """Opens the file of expected documents, which may be the file of `rows` itself."""
    with ExitStack() as stack:
        if path.resolve() == rows.file.path.resolve():
            file = rows.file
        else:
            format = None if path.suffix.lower() in (*WORKBOOK_SUFFIXES, ".csv", ".tsv") else "jsonl"
            ids = (id_field, "id") if id_field else ID_FIELDS
            wanted = (*ids, AS_EXTRACTED, rows.text_name or "text", *TEXT_FIELDS, *(root.members or [ROOT_HEADER]))
            layout: dict[str, Any] = {"format": format, "encoding": encoding, "quotes": quotes, "id_field": id_field}
            open_file = partial(open_records, path, wanted, encoding_option="--expected-encoding", **layout)
            try:  # in a copy of the input's workbook, the labels are on the same sheet
                file = stack.enter_context(open_file(sheet=getattr(rows.file, "sheet", None)))
            except InputError:
                file = stack.enter_context(open_file())
        yield stack.enter_context(open_expected(file, rows, root, id_field))


@contextmanager
def open_expected(file: Records, rows: FileRows, root: FieldNode, id_field: str | None) -> Iterator[ExpectedDocuments]:
    """Checks every expected document, and matches it with its row: by id, or else by text, or else by position."""
    if not file.count:
        raise InputError(f"{file.path} has no expected documents")
    id_name = find_name(file.names, (id_field, "id") if id_field else ID_FIELDS)
    text_name = find_name(file.names, [rows.text_name or "text"])
    if text_name in root.members and file is not rows.file:
        text_name = None
    if sheet := LabelSheet(file, root, text_name, id_name) if file.table else None:
        text_name = sheet.text_name
    if id_name is None and text_name is None and file.count != len(rows):
        raise InputError(f"{file.path} has no ids, so it needs a document for each of the {len(rows)} input rows")
    wrapper = find_name(file.names, DOCUMENT_FIELDS)
    with closing(sqlite3.connect("")) as database:
        _index_rows(database, rows)
        fields = set[str]()
        for position, record in enumerate(sheet.rows() if sheet else _json_labels(file)):
            where = sheet.place(record) if sheet else f"{file.path}, line {record.line}"
            key: tuple[str, object]
            if file is rows.file:
                key = "line", record.line
            elif id_name:
                key = "id", str(id_of(record, id_name))
            elif text_name and isinstance(record.value, dict):
                key = "text", text_key(str(record.value.get(text_name)))
            else:
                key = "row", position
            index, text = _find_row(database, key[0], key[1], where)
            if sheet:
                document = sheet.document(record, text)
            else:
                document = _reread(_document(record, wrapper, (id_name, text_name), where), root, text)
            database.execute("INSERT INTO labels VALUES (?, ?)", (index, jsontext.dumps(document)))
            fields.update(count_case(document, {}))
        if not fields:
            raise InputError(f"{file.path} has no expected documents")
        yield ExpectedDocuments(database, fields)


def _index_rows(database: sqlite3.Connection, rows: Iterable[InputRow]) -> None:
    database.execute("CREATE TABLE labels (row INTEGER PRIMARY KEY, document TEXT)")
    database.execute("CREATE TABLE inputs (row INTEGER PRIMARY KEY, line, id, bare_id, text, done)")
    ids = ((row, None if row.id is None else str(row.id)) for row in rows)
    values = ((n, row.line, id, id and id.lstrip("0"), text_key(row.text)) for n, (row, id) in enumerate(ids))
    database.executemany("INSERT INTO inputs VALUES (?, ?, ?, ?, ?, 0)", values)
    for column in ("line", "id", "bare_id", "text"):
        database.execute(f"CREATE INDEX by_{column} ON inputs ({column}, done)")


def _find_row(database: sqlite3.Connection, column: str, key: object, where: str) -> tuple[int, str]:
    """Returns the index and the text of a label's row. Rows with equal texts get their labels in order."""
    query = "SELECT row, text, done FROM inputs WHERE {} = ? ORDER BY done, row LIMIT 2"
    found = database.execute(query.format(column), (key,)).fetchall()
    if not found and column == "id":  # a spreadsheet has dropped its leading zeros
        found = database.execute(query.format("bare_id"), (key,)).fetchall()
    if not found or found[0][2] or (column == "id" and len(found) > 1):
        problem = "is repeated, here or in the input" if found else "is not in the input"
        raise InputError(f"{where}: the {column} {key!r:.80} {problem}")
    database.execute("UPDATE inputs SET done = 1 WHERE row = ?", found[0][:1])
    return found[0][0], found[0][1]


def _json_labels(file: Records) -> Iterator[InputRecord]:
    """Leaves out the lines of a file of results that have no document."""
    left_out = 0
    for record in file:
        members = record.value if isinstance(record.value, dict) else {"": record.value}
        if record.error or any(UNREADABLE in cell for cell in (*members, *members.values()) if isinstance(cell, str)):
            problem = record.error or f"it holds bytes that are not {file.encoding} text"
            raise InputError(f"{file.path}, line {record.line}: {problem}")
        if members.get("model_labelled") is True and "document" in members:
            raise InputError(f"{file.path}, line {record.line}: it is model-labelled, and no score counts such labels")
        if members.get("status") in ("needs_review", "failed") and "input" in members and not members.get("document"):
            left_out += 1
        else:
            yield record
    if left_out:
        logging.getLogger(__name__).warning(f"{file.path}: {left_out:,} results have no document, and are not labels.")


def _document(record: InputRecord, wrapper: str | None, not_fields: tuple[str | None, ...], where: str) -> Any:
    value = record.value
    if wrapper:
        if not isinstance(value, dict) or wrapper not in value:
            raise InputError(f"{where}: it has no {wrapper!r}, though other lines have one")
        return value[wrapper]
    ignored = (*not_fields, "reference_time")
    if isinstance(value, dict) and not (value := {name: value[name] for name in value if name not in ignored}):
        raise InputError(f"{where}: it has no fields to score")
    return value


def _reread(value: Any, node: FieldNode, text: str) -> Any:
    """JSON labels may have come from a sheet. A value that breaks its field is read as a cell, if it then fits."""
    if isinstance(value, dict):
        return {name: _reread(member, node.child(name), text) for name, member in value.items()}
    if isinstance(value, list):
        return [_reread(item, node.child(index), text) for index, item in enumerate(value)]
    if value is not None and node.fault(value):
        with suppress(InputError):
            again = read_cell(cell_text(value), node, text)
            return value if node.fault(again) else again
    return value
