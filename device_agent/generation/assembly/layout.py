"""Lays out a document around the leaves that were found.

A value that the text does not state is null if that is valid, and is otherwise left out if it is optional. If it is
neither, it is null all the same, and the checks flag it. Nothing here puts in a value that was not found, except a
constant, which is the only valid value.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from device_agent.results import FieldResult
from maskwire.inspection.field_tree import FieldNode
from maskwire.jsontools.pointers import ancestors, join_pointer

_UNDECIDED = FieldResult(None, None, 0.0, False)


class DocumentLayout(NamedTuple):
    """A document in which each value that the model must write is null. `unwritten` has their pointers, in order."""

    document: Any
    fields: dict[str, FieldResult]
    unwritten: list[str]


class _Part(NamedTuple):
    value: Any
    is_stated: bool
    fields: dict[str, FieldResult]
    unwritten: list[str]
    is_left_out: bool = False


def lay_out(tree: FieldNode, found: Mapping[str, FieldResult], *, optional_nulls: bool = True) -> DocumentLayout:
    """Returns the document for `found`. Without `optional_nulls`, no optional key is given for an unstated value."""
    part = _LayoutBuilder(found, optional_nulls).part(tree, "")
    # These belong to another branch of a union.
    others = {pointer: field for pointer, field in found.items() if field.value is None and pointer not in part.fields}
    return DocumentLayout(part.value, part.fields | others, part.unwritten)


class _LayoutBuilder:
    def __init__(self, found: Mapping[str, FieldResult], optional_nulls: bool) -> None:
        self._found, self._optional_nulls = found, optional_nulls
        self._visited = {"", *(each for pointer in found for each in ancestors(pointer))}
        self._stated = {each for pointer, field in found.items() if _is_stated(field) for each in ancestors(pointer)}

    def part(self, node: FieldNode, pointer: str) -> _Part:
        if node.kind == "written":
            return _Part(None, False, {pointer: _UNDECIDED}, [pointer])
        if node.kind not in ("object", "union", "array"):
            part = self._leaf(node, pointer)
        elif pointer not in self._visited and (node.nullable or not node.required):
            part = _Part([] if node.kind == "array" else None, False, {}, [])  # which also ends a recursive schema
        else:
            part = self._array(node, pointer) if node.kind == "array" else self._object(node, pointer)
        return part if part.is_stated else self._unstated(node, part)

    def _unstated(self, node: FieldNode, part: _Part) -> _Part:
        # The guess for a constant is no longer part of the document, but a doubt about a missing value still counts.
        absent = {pointer: field for pointer, field in part.fields.items() if field.value is None}
        if not (node.required or self._optional_nulls):
            return _Part(None, False, absent, [], is_left_out=True)
        if node.nullable and (node.path or node.kind not in ("object", "array")):
            return _Part(None, False, absent, [])
        if node.required or (part.value == [] and not node.fault([])):
            return part
        return _Part(None, False, absent, [], is_left_out=True)

    def _leaf(self, node: FieldNode, pointer: str) -> _Part:
        if node.is_constant and pointer not in self._stated:
            value = node.options[0] if node.options else None
            return _Part(value, False, {pointer: FieldResult(value, None, 1.0, False)}, [])
        field = self._found.get(pointer, _UNDECIDED)
        return _Part(field.value, _is_stated(field), {pointer: field}, [])

    def _object(self, node: FieldNode, pointer: str) -> _Part:
        members, tag = node.members, self._found.get(join_pointer(pointer, node.tag or ""))
        if node.tag is not None and tag and tag.value is not None and (branch := node.branch(tag.value)):
            members = {**branch.members, node.tag: node.members[node.tag]}
        elif variant := self._variant(node, pointer):
            members = variant.members
        parts = {name: self.part(member, join_pointer(pointer, name)) for name, member in members.items()}
        return _joined({name: part.value for name, part in parts.items() if not part.is_left_out}, [*parts.values()])

    def _variant(self, node: FieldNode, pointer: str) -> FieldNode | None:
        """Returns the kind of object that has every stated member, and lacks the fewest required ones."""
        stated = {name for name in node.members if join_pointer(pointer, name) in self._stated}

        def lacking(variant: FieldNode) -> list[bool]:
            unstated = [member for name, member in variant.members.items() if member.required and name not in stated]
            return sorted((not (member.nullable or member.is_constant) for member in unstated), reverse=True)

        return min((each for each in node.variants if stated <= each.members.keys()), key=lacking, default=None)

    def _array(self, node: FieldNode, pointer: str) -> _Part:
        count = len(node.prefix)
        while join_pointer(pointer, count) in self._visited:
            count += 1
        parts = [self.part(node.child(index), join_pointer(pointer, index)) for index in range(count)]
        # An item before a stated one keeps its position.
        stated = max((index + 1 for index, part in enumerate(parts) if part.is_stated), default=0)
        written = [index + 1 for index, item in enumerate(node.prefix) if stated and item.kind == "written"]
        length = max(stated, min(node.min_items, len(node.prefix)), *written)
        parts[length:] = [part._replace(unwritten=[]) for part in parts[length:]]
        joined = _joined([part.value for part in parts[:length]], parts)
        if pointer in self._found or not parts:
            joined.fields[pointer] = self._found.get(pointer, _UNDECIDED)
        return joined


def _is_stated(field: FieldResult) -> bool:
    return field.value is not None or field.span is not None


def _joined(value: Any, parts: list[_Part]) -> _Part:
    fields = {pointer: field for part in parts for pointer, field in part.fields.items()}
    unwritten = [pointer for part in parts for pointer in part.unwritten]
    return _Part(value, any(part.is_stated for part in parts), fields, unwritten)
