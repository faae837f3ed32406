"""The playground's editor: the rows for an extraction's fields, a user's corrections, and the document they make.

The registry keeps nothing between requests, so the page sends the text and the extraction back with each change.
Spans count Unicode code points, as Python does. The page's script converts a selection to the same count.
"""

import contextlib
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import islice, pairwise
from typing import Any, NamedTuple

from maskwire.extraction_tasks import ExtractedField, Extraction
from maskwire.inspection.field_tree import FieldNode
from maskwire.jsontools import jsontext
from maskwire.jsontools.pointers import join_pointer, split_pointer
from maskwire.labels.examples import stated
from registry.errors import InvalidRequestError
from registry.ui.forms import FormFields

MAX_ROWS = 900

_NOT_STATED = ExtractedField("null", confidence=None)


class EditorRow(NamedTuple):
    """One leaf. A row with `adds` is a button instead, which makes room for a value at that pointer."""

    pointer: str
    node: FieldNode
    field: ExtractedField | None
    adds: str | None = None

    @property
    def label(self) -> str:
        return " / ".join(split_pointer(self.pointer)) or "(root)"

    @property
    def shown(self) -> str:
        """The content of the row's control. A list of options holds JSON."""
        if self.field is None or (value := jsontext.loads(self.field.value)) is None:
            return ""
        return value if isinstance(value, str) and not self.options else self.field.value

    @property
    def options(self) -> dict[str, str]:
        """The JSON of each option with its label, if the value is chosen from a list."""
        listed = self.node.options if self.node.kind == "chosen" else ()
        return {jsontext.dumps(each): each if isinstance(each, str) else jsontext.dumps(each) for each in listed}


class TextPiece(NamedTuple):
    """A stretch of the text, with the rows whose spans cover it and those whose spans end with it."""

    text: str
    covering: list[EditorRow]
    ending: list[EditorRow]


class PlaygroundEditor:
    """Edits `extraction` in place."""

    def __init__(self, root: FieldNode, text: str, extraction: Extraction) -> None:
        self._root, self.text, self.extraction = root, text, extraction

    def rows(self) -> list[EditorRow]:
        return list(islice(self._rows(self._root, "", self._steps()), MAX_ROWS))

    def pieces(self) -> list[TextPiece]:
        spans = [(*row.field.span, row) for row in self.rows() if row.field and row.field.span]
        cuts = sorted({0, len(self.text), *(at for start, end, _ in spans for at in (start, end))})
        return [
            TextPiece(
                self.text[first:last],
                [row for start, end, row in spans if start <= first and last <= end],
                [row for start, end, row in spans if start < last == end],
            )
            for first, last in pairwise(cuts)
        ]

    def apply_typed(self, form: Mapping[str, str]) -> None:
        """Takes each row's control, which is named by the row's number."""
        for number, row in enumerate(self.rows()):
            if row.adds is None and (typed := form[f"value-{number}"].strip()) != row.shown.strip():
                start = self.text.find(typed) if typed and not row.options else -1
                self._set(row, typed, None if start < 0 else (start, start + len(typed)))

    def apply_selection(self, number: int, start: int, end: int) -> None:
        """Gives a row the selected part of the text. A number or a date becomes the value that the words state."""
        selected, rows = self.text[start:end], self.rows()
        if not selected.strip() or number >= len(rows):
            raise InvalidRequestError("first select some words in the text above")
        start += len(selected) - len(selected.lstrip())
        span, row = (start, start + len(selected.strip())), rows[number]
        touched = [each for each in self._mentions(row) if each[0] < span[1] and span[0] < each[1]]
        if len(touched) == 1:
            self.extraction.fields[row.pointer] = ExtractedField(touched[0][2], touched[0][:2])
        else:
            self._set(row, selected.strip(), span)

    def apply_button(self, form: FormFields) -> None:
        """Does what the button that sent the form asks for: to use the selection, or to add an item."""
        if form["select"]:
            self.apply_selection(form.number("select"), form.number("selection_start"), form.number("selection_end"))
        if form["add"]:
            self.add(form["add"])

    def add(self, pointer: str) -> None:
        self.extraction.fields.setdefault(pointer, _NOT_STATED)

    def document(self) -> Any:
        """Returns the stated values as a document. An array closes up over the items that were emptied."""
        holder, containers = dict[str, Any](), self._steps()
        for pointer, field in self.extraction.fields.items():
            if pointer not in containers and (value := stated(jsontext.loads(field.value))) is not None:
                parent, (*path, last) = holder, ["", *split_pointer(pointer)]
                for step in path:
                    parent = parent.setdefault(step, {})
                parent[last] = _Leaf(value)
        return _assemble(self._root, holder[""]) if holder else [] if _is_array(self._root) else {}

    def _steps(self) -> dict[str, dict[str, None]]:
        """Returns the keys or indexes that the extraction has in each container, by the container's pointer."""
        steps = defaultdict[str, dict[str, None]](dict)
        for pointer in self.extraction.fields:
            path = split_pointer(pointer)
            for depth, step in enumerate(path):
                steps[join_pointer("", *path[:depth])][step] = None
        return steps

    def _rows(self, node: FieldNode, pointer: str, steps: Mapping[str, Mapping[str, None]]) -> Iterator[EditorRow]:
        present, field = steps.get(pointer, {}), self.extraction.fields.get(pointer)
        if field and field.value not in ("null", "[]", "{}") and not present:
            yield EditorRow(pointer, node, field)
        elif _is_array(node):
            indexes = sorted({*map(int, filter(_is_index, present)), *range(len(node.prefix))})
            if field and field.review and not indexes:
                yield EditorRow(pointer, node, field, join_pointer(pointer, 0))
                return
            for index in indexes:
                yield from self._rows(node.child(index), join_pointer(pointer, index), steps)
            if node.item and (node.max_items is None or len(indexes) < node.max_items):
                yield EditorRow(pointer, node, None, join_pointer(pointer, max(indexes, default=-1) + 1))
        elif node.members and node.recursion and not present:
            yield EditorRow(pointer, node, None, join_pointer(pointer, next(iter(node.members))))
        elif node.members or present:
            for step in dict.fromkeys([*node.members, *present]):
                yield from self._rows(node.child(step), join_pointer(pointer, step), steps)
        else:
            yield EditorRow(pointer, node, field)

    def _mentions(self, row: EditorRow) -> list[tuple[int, int, str]]:
        return self.extraction.mentions.get(row.node.target, []) if row.node.kind == "converted" else []

    def _set(self, row: EditorRow, typed: str, span: tuple[int, int] | None) -> None:
        """Stores the first reading of `typed` that the field accepts. If there is none, saving will say why."""
        readings: list[Any] = [typed]
        with contextlib.suppress(jsontext.JSONTextError):
            parsed = jsontext.loads(typed if row.options else unicodedata.normalize("NFKC", typed))
            readings.insert(0 if row.options or row.node.target in ("integer", "number") else 1, parsed)
        readings += [jsontext.loads(value) for start, end, value in self._mentions(row) if (start, end) == span]
        value = next((each for each in readings if row.node.fault(each) is None), readings[0]) if typed else None
        self.extraction.fields[row.pointer] = ExtractedField(jsontext.dumps(value), span)


class _Leaf(NamedTuple):
    value: Any


def _assemble(node: FieldNode, part: Any) -> Any:
    if isinstance(part, _Leaf):
        return part.value
    if node.members or not all(map(_is_index, part)):
        steps = [step for step in dict.fromkeys([*node.members, *part]) if step in part]
        return {step: _assemble(node.child(step), part[step]) for step in steps}
    items = {int(step): _assemble(node.child(int(step)), member) for step, member in part.items()}
    return [items.get(index) for index in sorted({*items, *range(min(len(node.prefix), max(items)))})]


def _is_array(node: FieldNode) -> bool:
    return not node.members and bool(node.item or node.prefix)


def _is_index(step: str) -> bool:
    return step.isascii() and step.isdigit() and len(step) < 10
