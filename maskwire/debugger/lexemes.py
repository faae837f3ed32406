"""Splits the beginning of a JSON text, which may go wrong at any point, into lexemes that know their place."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

_LEXEME = re.compile(rb'"(?:[^"\\]|\\.?)*+"?|[\[\]{},:]|[ \t\r\n]++|[^ \t\r\n\[\]{},:"]++', re.DOTALL)
Path = tuple[str | int, ...]
Expected = Literal["value", "key", "colon", "more", "nothing"]


@dataclass(frozen=True)
class Container:
    start: int
    path: Path
    closer: bytes


@dataclass(frozen=True)
class Lexeme:
    """`expected` is what JSON wants here. `path` leads to the value that it belongs to; for a key, to its object."""

    text: bytes
    start: int
    expected: Expected
    path: Path
    container: Container | None

    @property
    def end(self) -> int:
        return self.start + len(self.text)

    @property
    def is_bare(self) -> bool:
        return self.text[:1] not in b'"[]{},: \t\r\n'


def lexemes(text: bytes) -> Iterator[Lexeme]:
    """The caller stops at the first one that the automaton refuses; up to there the text is well formed."""
    stack: list[Container] = []
    path: Path = ()
    expected: Expected = "value"
    for match in _LEXEME.finditer(text):
        piece, inside = match[0], stack[-1] if stack else None
        is_about_container = inside and (expected in ("key", "more") or piece == b"]")
        yield Lexeme(piece, match.start(), expected, inside.path if inside and is_about_container else path, inside)
        if piece in (b"{", b"["):
            stack.append(Container(match.start(), path, b"}" if piece == b"{" else b"]"))
            expected, path = ("key", path) if piece == b"{" else ("value", (*path, 0))
        elif piece == b",":
            last = path[-1]
            expected, path = ("value", (*path[:-1], last + 1)) if isinstance(last, int) else ("key", path[:-1])
        elif piece == b":":
            expected = "value"
        elif expected == "key" and piece.startswith(b'"'):
            expected, path = "colon", (*path, closed_string(piece))
        elif not piece.isspace():
            path = stack.pop().path if piece in (b"}", b"]") else path
            expected = "more" if stack else "nothing"


def closed_string(lexeme: bytes) -> str:
    """The string's value, or that of as much as has been written. Raises ValueError if it is not JSON."""
    text = lexeme.decode(errors="replace")
    unfinished_escape = re.sub(r"(?<!\\)((?:\\\\)*)\\(?:u[0-9a-fA-F]{0,3})?$", r"\1", text)
    for candidate in (text, unfinished_escape + '"'):
        try:
            return re.sub("[\ud800-\udfff]", "\ufffd", json.loads(candidate))
        except ValueError:
            continue
    raise ValueError(text)
