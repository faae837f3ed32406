"""Lays documents out as columns, such as `customer.name` and `items[1].price`, and reads their headers."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from maskwire.inspection.field_tree import FieldNode
from maskwire.jsontools import jsontext
from maskwire.jsontools.pointers import join_pointer, split_pointer
from maskwire.tables.field_names import find_name

FieldPath = tuple[str | int, ...]

MAX_ITEM_COLUMNS = 20  # the objects of a longer array share one cell, as JSON
MAX_ITEM_NUMBER = 1000
MAX_FIELD_COLUMNS = 1000
ROOT_HEADER = "value"

_ITEM_SEPARATORS = re.compile(r"[;；,，、\n]|\A\s*[\[{]|\A\s|\s\Z|\A\Z")


def column_paths(root: FieldNode, documents: Sequence[Any]) -> list[FieldPath]:
    """Returns the columns that hold these documents. If there would be too many, nested values share a cell."""
    for depth in (jsontext.MAX_DEPTH, 2, 1):
        if len(paths := list(_paths(root, documents, (), depth))) <= MAX_FIELD_COLUMNS:
            return paths
    return [()]


def header_of(path: FieldPath, root: FieldNode) -> str:
    """Returns a column's name. It is a JSON Pointer where a name with dots would mean another field."""
    steps = (f"[{step + 1}]" if isinstance(step, int) else f".{step}" for step in path)
    header = "".join(steps).removeprefix(".") if path else ROOT_HEADER
    return header if header and header == header.strip() and path_of(header, root) == path else join_pointer("", *path)


def path_of(header: str, root: FieldNode) -> FieldPath | None:
    """Returns the field that a column's name means, or None if the schema has none."""
    if (path := _resolve(header, root)) is not None:
        return path
    if header.startswith("/"):
        return path_at(header, root, declared=True)
    return () if header.casefold() == ROOT_HEADER and not root.members else None


def path_at(pointer: str, root: FieldNode, declared: bool = False) -> FieldPath | None:
    """Splits a pointer into names and indexes. With `declared`, returns None if the schema does not name a member."""
    path, node = list[str | int](), root
    for step in split_pointer(pointer):
        is_index = re.fullmatch("[0-9]{1,9}", step) and step not in node.members and (node.item or node.prefix)
        if declared and not (int(step) < MAX_ITEM_NUMBER if is_index else step in node.members):
            return None
        path.append(int(step) if is_index else step)
        node = node.child(path[-1])
    return tuple(path)


def value_at(document: Any, path: FieldPath) -> Any:
    """Returns the value at a path, or None if the document lacks it."""
    for step in path:
        if isinstance(step, int):
            document = document[step] if isinstance(document, list) and step < len(document) else None
        else:
            document = document.get(step) if isinstance(document, dict) else None
    return document


def document_of(values: Mapping[FieldPath, Any]) -> Any:
    """Puts values together as one document. A stated value for a whole object or array wins over those inside it."""
    if values.get(()) is not None or not any(values):
        return values.get(())
    groups: dict[str | int, dict[FieldPath, Any]] = {}
    for path in filter(None, values):
        groups.setdefault(path[0], {})[path[1:]] = values[path]
    members = {step: document_of(group) for step, group in groups.items()}
    indexes = [step for step in members if isinstance(step, int)]
    return [members.get(index) for index in range(max(indexes) + 1)] if len(indexes) == len(members) else members


def cell_text(value: Any) -> str:
    """Writes a value for people to read and edit. A list of simple values is `a; b`, and any other one is JSON."""
    if value is None or value in ([], {}):
        return ""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, list) and all(item is not None and not isinstance(item, dict | list) for item in value):
        items = list(map(cell_text, value))
        if not any(map(_ITEM_SEPARATORS.search, items)):
            return "; ".join(items)
    return value if isinstance(value, str) else jsontext.dumps(value)


def _paths(node: FieldNode, values: Sequence[Any], path: FieldPath, depth: int) -> Iterator[FieldPath]:
    values = [value for value in values if value is not None]
    steps: Sequence[str | int] = ()
    if depth and (values or not (node.recursion or len(path) > 3)):
        if node.members and all(isinstance(value, dict) and value.keys() <= node.members.keys() for value in values):
            steps = list(node.members)
        elif (node.prefix or (node.item and node.item.members)) and all(isinstance(value, list) for value in values):
            count = max(1, len(node.prefix), *map(len, values))
            steps = range(count if count <= MAX_ITEM_COLUMNS else 0)
    if not steps:
        yield path
    for step in steps:
        yield from _paths(node.child(step), [value_at(value, (step,)) for value in values], (*path, step), depth - 1)


def _resolve(header: str, node: FieldNode) -> FieldPath | None:
    if (name := find_name(list(node.members), [header])) is not None:
        return (name,)
    heads: list[tuple[str | int, str]] = [
        (name, header[len(name) :]) for name in node.members if header.startswith((f"{name}.", f"{name}[")) and name
    ]
    index = re.match(r"\[([1-9][0-9]{0,3})\]", header)
    if index and int(index[1]) <= MAX_ITEM_NUMBER and (node.item or node.prefix):
        heads.append((int(index[1]) - 1, header[index.end() :]))
    for step, rest in heads:
        if (path := _resolve(rest.removeprefix("."), node.child(step)) if rest else ()) is not None:
            return step, *path
    return None
