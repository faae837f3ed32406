"""Lays a run's results out as columns to add to its input: one for each field, and four for the people who check."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from maskwire.inspection.field_tree import FieldNode
from maskwire.jsontools import jsontext
from maskwire.jsontools.pointers import join_pointer
from maskwire.labels.columns import FieldPath, cell_text, column_paths, document_of, header_of, path_at, value_at
from maskwire.labels.sheets import WrittenRow
from maskwire.tables.field_names import AS_EXTRACTED, CHECKED, STATUS, TO_CHECK, TRANSCRIPT, unused_name

MAX_CELL_LENGTH = 32_767  # Excel's limit, in UTF-16 units

_CUT = "a text was too long for its cell, and is cut here"
_HOW_TO_CHECK = "Type yes if the row is right as it is. Rows that you edit or tick can be used as examples."


@dataclass(frozen=True)
class MarkedCell:
    """A value to write, and why someone should check it."""

    value: Any
    is_flagged: bool = False
    note: str = ""


def best_guess(result: Mapping[str, Any], root: FieldNode) -> Any:
    """Returns the document of a valid result, and otherwise one that is put together from its guesses."""
    if result["status"] == "valid" or not result.get("fields"):
        return result["document"] if result["status"] == "valid" else result.get("partial")
    return document_of({path_at(pointer, root) or (): each["value"] for pointer, each in result["fields"].items()})


class MarkedColumns:
    """The columns for `results`, named so that none is among the input's `names`."""

    def __init__(
        self, root: FieldNode, results: Iterable[Mapping[str, Any]], names: Sequence[str], text_name: str
    ) -> None:
        guesses = [(best_guess(result, root), TRANSCRIPT in result) for result in results]
        self._root, self._paths = root, column_paths(root, [document for document, _ in guesses])
        self._fields = [unused_name(header_of(path, root), names, "extracted") for path in self._paths]
        self._pointers = [join_pointer("", *path) for path in self._paths]
        # A corrected row becomes an example of what was heard, and not of a file's name.
        self._has_transcripts = any(has_transcript for _, has_transcript in guesses)
        self._text_name = (
            unused_name(TRANSCRIPT, [*names, *self._fields], "maskwire") if self._has_transcripts else text_name
        )
        self.header = [
            *[MarkedCell(self._text_name)] * self._has_transcripts,
            *(
                MarkedCell(name, note=self._describe(path))
                for name, path in zip(self._fields, self._paths, strict=True)
            ),
            *(
                MarkedCell(
                    unused_name(name, [*names, *self._fields], "maskwire"), note=_HOW_TO_CHECK * (name == CHECKED)
                )
                for name in (STATUS, TO_CHECK, CHECKED, AS_EXTRACTED)
            ),
        ]

    def cells(self, result: Mapping[str, Any], *, is_cut: bool = False, is_csv: bool = False) -> list[MarkedCell]:
        """Returns one row's cells. `is_cut` says that a cell of the input has lost its end."""
        document, notes, summary = best_guess(result, self._root), defaultdict[str, list[str]](list), list[str]()
        for pointer, message in _problems(result):
            names = [
                name
                for name, column in zip(self._fields, self._pointers, strict=True)
                if f"{column}/".startswith(f"{pointer}/") or pointer.startswith(f"{column}/")
            ]
            for name in names:
                notes[name].append(message)
            summary.append(f"{names[0] if len(names) == 1 else pointer[1:] or 'all fields'}: {message}")
        summary += filter(None, [result.get("error"), _CUT if is_cut else None])
        values = {name: value_at(document, path) for name, path in zip(self._fields, self._paths, strict=True)}
        written = WrittenRow(
            self._text_name, result["status"], values, list(notes), result.get("reference_time"), is_cut, is_csv
        )
        if len((record := jsontext.dumps(vars(written))).encode("utf-16")) > MAX_CELL_LENGTH:
            record = jsontext.dumps(vars(dataclasses.replace(written, values={}, flagged=[])))
        return [
            *[MarkedCell(result.get(TRANSCRIPT))] * self._has_transcripts,
            *(MarkedCell(value, name in notes, "\n".join(notes.get(name, ()))) for name, value in values.items()),
            MarkedCell(result["status"], result["status"] != "valid"),
            MarkedCell(" | ".join(summary)),
            MarkedCell(None),
            MarkedCell(record),
        ]

    def _describe(self, path: FieldPath) -> str:
        node = self._root
        for step in path:
            node = node.child(step)
        options = ", ".join(map(cell_text, (node.item or node).options))
        lines = node.description, options and f"One of: {options:.500}", "Put ; between items." if node.item else ""
        return "\n".join(filter(None, lines))


def _problems(result: Mapping[str, Any]) -> list[tuple[str, str]]:
    if result["status"] != "needs_review":
        return []
    flagged = {
        pointer: each.get("message") or (each.get("reason") or "uncertain").replace("_", " ")
        for pointer, each in result.get("fields", {}).items()
        if each["review"]
    }
    others = ((each["pointer"], each["message"]) for each in result.get("violations", ()))
    return [*flagged.items(), *(each for each in others if each[0] not in flagged)]
