"""Compares documents with the expected ones, field by field.

A field is a scalar in an expected document, or the length of an array there. Items are compared by position and
counted together, under `*`. A member that a document lacks counts as null.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from maskwire import jsontext
from maskwire.pointers import join
from maskwire_cli.extraction.inputs import ID_FIELDS, Row, field_in, id_of
from maskwire_cli.extraction.records import Records
from maskwire_cli.extraction.text_files import UNREADABLE, InputError

DOCUMENT_FIELDS = ("document", "expected")
MAX_MISSES_KEPT = 5  # for each field


class Cell(str):
    """An expected value from CSV, which does not say whether `24` is a number or a string."""


@dataclass(frozen=True)
class Comparison:
    field: str
    expected: Any
    found: Any
    right: bool


@dataclass
class FieldScore:
    right: int = 0
    total: int = 0
    misses: list[dict[str, Any]] = field(default_factory=list)

    @property
    def accuracy(self) -> float:
        return self.right / self.total


def compare(expected: Any, found: Any, place: str = "") -> Iterator[Comparison]:
    if isinstance(expected, dict) and expected:
        for name, value in expected.items():
            yield from compare(value, found.get(name) if isinstance(found, dict) else None, join(place, name))
    elif isinstance(expected, list):
        items = found if isinstance(found, list) else []
        yield Comparison(place, expected, found, isinstance(found, list) and len(items) == len(expected))
        for index, value in enumerate(expected):
            yield from compare(value, items[index] if index < len(items) else None, join(place, "*"))
    else:
        yield Comparison(place, expected, found, _equal(expected, found))


def _equal(expected: Any, found: Any) -> bool:
    if isinstance(expected, Cell) and not isinstance(found, str):
        try:
            # A spreadsheet writes TRUE, and leaves the cell of a null empty.
            expected = jsontext.loads(expected.lower() if expected.isalpha() else expected or "null")
        except jsontext.JSONTextError:
            return False
    return bool(expected == found and isinstance(expected, bool) == isinstance(found, bool))


def score(expected: dict[int, Any], results: Sequence[dict[str, Any]]) -> dict[str, FieldScore]:
    """`expected` is keyed by index into `results`. A row that is not valid gets all of its fields wrong."""
    scores: dict[str, FieldScore] = {}
    for index, document in expected.items():
        result = results[index]
        for each in compare(document, result["document"]):
            entry = scores.setdefault(each.field, FieldScore())
            entry.total += 1
            if each.right and result["status"] == "valid":
                entry.right += 1
            elif len(entry.misses) < MAX_MISSES_KEPT:
                miss = {"id": result["id"], "status": result["status"], "expected": each.expected, "found": each.found}
                entry.misses.append(miss)
    return scores


def expected_documents(
    file: Records, rows: Sequence[Row], id_field: str | None, ignored: str | None = None
) -> dict[int, Any]:
    """The expected document for each row that has one, by its index. `ignored` is a column that is no field."""
    if not file.records:
        raise InputError(f"{file.path} has no expected documents")
    id_name = field_in(file, (id_field, "id") if id_field else ID_FIELDS)
    if id_name is None and len(file.records) != len(rows):
        raise InputError(f"{file.path} has no ids, so it needs a document for each of the {len(rows)} input rows")
    indexes = {str(row.id): index for index, row in enumerate(rows) if row.id is not None}
    counts = Counter(str(row.id) for row in rows)
    wrapper = field_in(file, DOCUMENT_FIELDS) if file.format == "jsonl" else None
    documents: dict[int, Any] = {}
    for index, record in enumerate(file.records):
        where, value = f"{file.path}, line {record.line}", record.value
        if record.fault or UNREADABLE in (value if isinstance(value, str) else "".join(map(str, _cells(value)))):
            raise InputError(f"{where}: {record.fault or f'it holds bytes that are not {file.encoding.upper()} text'}")
        if id_name is not None:
            key = str(id_of(record, id_name))
            if key not in indexes or counts[key] > 1 or indexes[key] in documents:
                problem = "is not in the input" if key not in indexes else "is repeated, here or in the input"
                raise InputError(f"{where}: the id {key!r:.80} {problem}")
            index = indexes[key]
        if wrapper:
            if not isinstance(value, dict) or wrapper not in value:
                raise InputError(f"{where}: it has no {wrapper!r}, as other lines have")
            value = value[wrapper]
        elif isinstance(value, dict):
            value = {name: member for name, member in value.items() if name not in (id_name, ignored)}
            if not value:
                raise InputError(f"{where}: it has no fields to score")
            if file.format == "csv":
                value = {name: Cell(cell.strip()) for name, cell in value.items()}
        documents[index] = value
    return documents


def _cells(value: Any) -> list[Any]:
    return [*value, *value.values()] if isinstance(value, dict) else []
