"""Builds, splits and follows JSON Pointers (RFC 6901)."""

import json
from collections.abc import Iterator
from typing import Any

from maskwire.jsontools.lexer import scan


def join_pointer(pointer: str, *steps: str | int) -> str:
    """Append keys and indexes to a pointer, escaped."""
    return pointer + "".join("/" + str(step).replace("~", "~0").replace("/", "~1") for step in steps)


def split_pointer(pointer: str) -> list[str]:
    """Return the unescaped keys and indexes that a pointer names."""
    return [step.replace("~1", "/").replace("~0", "~") for step in pointer.split("/")[1:]]


def ancestors(pointer: str) -> list[str]:
    """Return the pointer itself, then those of the values around it, up to the root."""
    steps = pointer.split("/")
    return ["/".join(steps[:count]) for count in range(len(steps), 0, -1)]


def value_at(document: Any, pointer: str, default: Any = None) -> Any:
    """Return the value that a pointer names, or `default` if there is none."""
    for step in split_pointer(pointer):
        if isinstance(document, dict) and step in document:
            document = document[step]
        elif isinstance(document, list) and step.isdecimal() and len(step) < 10 and int(step) < len(document):
            document = document[int(step)]
        else:
            return default
    return document


def with_value(document: Any, pointer: str, value: Any) -> Any:
    """Return a copy of `document` with `value` at a pointer whose parent exists. The other values are shared."""
    if not pointer:
        return value
    around, step = pointer.rpartition("/")[0], split_pointer(pointer)[-1]
    parent = value_at(document, around).copy()
    parent[int(step) if isinstance(parent, list) else step] = value
    return with_value(document, around, parent)


def leaves(value: Any, pointer: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each scalar with its pointer, in order. An empty array or object is a leaf whose value is None."""
    if not isinstance(value, dict | list):
        yield pointer, value
    elif not value:
        yield pointer, None
    else:
        for step, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(child, join_pointer(pointer, step))


def pointer_at_end(prefix: bytes) -> str:
    """Return the pointer of the value where an unfinished JSON text stops. Inside a key, that is the key's object."""
    path: list[str | int | None] = []
    for match in scan(prefix):
        if (lexeme := match[0]) in (b"{", b"["):
            path.append(0 if lexeme == b"[" else None)
        elif lexeme in (b"}", b"]"):
            path.pop()
        elif lexeme == b",":
            path[-1] = path[-1] + 1 if isinstance(path[-1], int) else None
        elif path and path[-1] is None:
            try:
                path[-1] = json.loads(lexeme)
            except ValueError:
                break
    return join_pointer("", *(step for step in path if step is not None))
