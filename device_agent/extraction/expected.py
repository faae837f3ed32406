"""Reads the expected documents. They may be in any order, so a temporary database on disk matches them with rows."""

import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from device_agent.extraction.inputs import FileRows, id_of
from maskwire.jsontools import jsontext
from maskwire.system.text_files import UNREADABLE
from maskwire.tables.field_names import DOCUMENT_FIELDS, ID_FIELDS, find_name
from maskwire.tables.lines import InputError, InputRecord, open_lines
from maskwire.tables.records import RecordFile


class CsvCell(str):
    """An expected value from CSV, which does not say whether `24` is a number or a string."""


class ExpectedDocuments:
    """The documents that the rows should give, by the index of the row."""

    def __init__(self, database: sqlite3.Connection, are_cells: bool) -> None:
        self._database, self._are_cells = database, are_cells

    def of_row(self, index: int) -> list[Any]:
        """Returns a list with the row's expected document, or an empty list if it has none."""
        found = self._database.execute("SELECT document FROM labels WHERE row = ?", (index,))
        documents = [jsontext.loads(text) for (text,) in found]
        if self._are_cells:
            return [{name: CsvCell(cell.strip()) for name, cell in each.items()} for each in documents]
        return documents


@contextmanager
def open_expected_file(
    path: Path, rows: FileRows, id_field: str | None, encoding: str | None, quotes: str | None
) -> Iterator[ExpectedDocuments]:
    """Opens the file of expected documents, which may be the file of `rows` itself."""
    with ExitStack() as stack:
        if path.resolve() == rows.file.path.resolve():
            file, ignored = rows.file, rows.text_name
        else:
            lines = stack.enter_context(open_lines(path, encoding, "--expected-encoding"))
            format = "csv" if path.suffix.lower() in (".csv", ".tsv") else "jsonl"
            ids = (id_field, "id") if id_field else ID_FIELDS
            file, ignored = RecordFile(lines, format, ids, quotes, id_field), None
        yield stack.enter_context(open_expected(file, rows, id_field, ignored))


@contextmanager
def open_expected(
    file: RecordFile, rows: FileRows, id_field: str | None, ignored: str | None = None
) -> Iterator[ExpectedDocuments]:
    """Checks every expected document, and matches it with its row. The column `ignored` is not scored."""
    if not file.count:
        raise InputError(f"{file.path} has no expected documents")
    id_name = find_name(file.names, (id_field, "id") if id_field else ID_FIELDS)
    if id_name is None and file.count != len(rows):
        raise InputError(f"{file.path} has no ids, so it needs a document for each of the {len(rows)} input rows")
    wrapper = find_name(file.names, DOCUMENT_FIELDS) if file.format == "jsonl" else None
    with closing(sqlite3.connect("")) as database:
        database.execute("CREATE TABLE labels (row INTEGER PRIMARY KEY, document TEXT)")
        database.execute("CREATE TABLE ids (id TEXT PRIMARY KEY, row INTEGER) WITHOUT ROWID")
        ids = ((str(row.id), index) for index, row in enumerate(rows if id_name else ()) if row.id is not None)
        # An id has no row once it is repeated, or has been given its label.
        database.executemany("INSERT INTO ids VALUES (?, ?) ON CONFLICT (id) DO UPDATE SET row = NULL", ids)
        for index, record in enumerate(file):
            where = f"{file.path}, line {record.line}"
            cells = [*record.value, *record.value.values()] if isinstance(record.value, dict) else [record.value]
            if record.error or any(UNREADABLE in cell for cell in cells if isinstance(cell, str)):
                raise InputError(f"{where}: {record.error or f'it holds bytes that are not {file.encoding} text'}")
            if id_name is not None:
                key = str(id_of(record, id_name))
                found = database.execute("SELECT row FROM ids WHERE id = ?", (key,)).fetchone()
                if not found or (index := found[0]) is None:
                    problem = "is repeated, here or in the input" if found else "is not in the input"
                    raise InputError(f"{where}: the id {key!r:.80} {problem}")
                database.execute("UPDATE ids SET row = NULL WHERE id = ?", (key,))
            document = _document(record, wrapper, (id_name, ignored), where)
            database.execute("INSERT INTO labels VALUES (?, ?)", (index, jsontext.dumps(document)))
        yield ExpectedDocuments(database, file.format == "csv")


def _document(record: InputRecord, wrapper: str | None, not_fields: tuple[str | None, ...], where: str) -> Any:
    value = record.value
    if wrapper:
        if not isinstance(value, dict) or wrapper not in value:
            raise InputError(f"{where}: it has no {wrapper!r}, though other lines have one")
        return value[wrapper]
    if isinstance(value, dict) and not (value := {name: value[name] for name in value if name not in not_fields}):
        raise InputError(f"{where}: it has no fields to score")
    return value
