"""Parses a pattern into a tree, after `normalise_pattern` has checked it and rewritten it as ECMA-262 (`u` flag)."""

import re
from dataclasses import dataclass
from typing import TypeAlias

from compiler_worker.automata import ranges
from compiler_worker.automata.ranges import EVERYTHING, Ranges, inverted, merged
from compiler_worker.errors import CompileError, UnenforceableError
from maskwire import SchemaError
from maskwire.patterns import code_points, normalise_pattern


@dataclass(frozen=True)
class Characters:
    """Matches one character from `ranges`."""

    ranges: Ranges


@dataclass(frozen=True)
class Concat:
    """Matches its parts one after another."""

    parts: tuple["Regex", ...]


@dataclass(frozen=True)
class Alternation:
    """Matches any one of its options."""

    options: tuple["Regex", ...]


@dataclass(frozen=True)
class Repeat:
    """Matches `body` from `least` to `most` times. None means no upper limit."""

    body: "Regex"
    least: int
    most: int | None


@dataclass(frozen=True)
class Lookaround:
    """Tests the text before or after a position, and consumes none of it."""

    body: "Regex"
    behind: bool
    negated: bool


@dataclass(frozen=True)
class Start:
    """The anchor `^`. The anchor `$` is END, a negative lookahead for any character."""


Regex: TypeAlias = Characters | Concat | Alternation | Repeat | Lookaround | Start

START = Start()
END = Lookaround(Characters(EVERYTHING), behind=False, negated=True)
WORD = merged([(0x30, 0x39), (0x41, 0x5A), (0x5F, 0x5F), (0x61, 0x7A)])
_SPACE = merged([(9, 13), (0x2000, 0x200A), *ranges.of(" \xa0\u1680\u2028\u2029\u202f\u205f\u3000\ufeff")])
_CLASSES: dict[str, Ranges] = {"d": ((0x30, 0x39),), "w": WORD, "s": _SPACE}
_DOT = inverted(ranges.of("\n\r\u2028\u2029"))
_CONTROLS = {"t": 9, "n": 10, "v": 11, "f": 12, "r": 13}
_QUANTIFIERS = {"*": (0, None), "+": (1, None), "?": (0, 1)}


def _boundary(present: bool) -> Regex:
    word = Characters(WORD)
    sides = ((Lookaround(word, True, before), Lookaround(word, False, before != present)) for before in (False, True))
    return Alternation(tuple(map(Concat, sides)))


class _Parser:
    def __init__(self, pattern: str) -> None:
        self._text = pattern
        self._at = 0

    def _take(self, syntax: str) -> re.Match[str] | None:
        match = re.compile(syntax, re.ASCII | re.DOTALL).match(self._text, self._at)
        if match:
            self._at = match.end()
        return match

    def _next(self) -> str:
        self._at += 1
        return self._text[self._at - 1]

    def alternatives(self) -> Regex:
        options: list[list[Regex]] = [[]]
        while self._at < len(self._text) and not self._take(r"\)"):
            if self._take(r"\|"):
                options.append([])
            else:
                options[-1].append(self._quantified(self._atom()))
        series = [parts[0] if len(parts) == 1 else Concat(tuple(parts)) for parts in options]
        return series[0] if len(series) == 1 else Alternation(tuple(series))

    def _quantified(self, atom: Regex) -> Regex:
        if match := self._take(r"([*+?])\??"):
            return Repeat(atom, *_QUANTIFIERS[match[1]])
        if match := self._take(r"\{(\d+)(,?)(\d*)\}\??"):
            least, most = match[1], match[3] if match[2] else match[1]
            return Repeat(atom, _count(least), _count(most) if most else None)
        return atom

    def _atom(self) -> Regex:
        character = self._next()
        if character == "(":
            if match := self._take(r"\?(<?)([=!])"):
                return Lookaround(self.alternatives(), bool(match[1]), match[2] == "!")
            self._take(r"\?i?:|\?<[^>]*>")
            return self.alternatives()
        if character == "[":
            return Characters(self._class())
        if character == "\\":
            if match := self._take("[bB]"):
                return _boundary(match[0] == "b")
            if self._take("[1-9]|k<"):
                raise UnenforceableError("the pattern has a back-reference, which no automaton can enforce")
            return Characters(_as_ranges(self._escape()))
        special: dict[str, Regex] = {"^": START, "$": END, ".": Characters(_DOT)}
        return special.get(character) or Characters(ranges.of(character))

    def _class(self) -> Ranges:
        negated = self._take(r"\^")
        members: list[tuple[int, int]] = []
        while not self._take(r"\]"):
            first = self._class_member()
            if self._take(r"-(?!\])"):
                last = self._class_member()
                assert isinstance(first, int) and isinstance(last, int)
                members.append((first, last))
            else:
                members += _as_ranges(first)
        return inverted(merged(members)) if negated else merged(members)

    def _class_member(self) -> int | Ranges:
        character = self._next()
        return self._escape() if character == "\\" else ord(character)

    def _escape(self) -> int | Ranges:
        if match := self._take(r"([dwsDWS])|([pP])\{([^}]*)\}"):
            members = _CLASSES[match[1].lower()] if match[1] else code_points(rf"\p{{{match[3]}}}")
            return inverted(members) if match[0][0].isupper() else members
        if match := self._take(r"u([dD][89abAB][\da-fA-F]{2})\\u([dD][c-fC-F][\da-fA-F]{2})"):
            return 0x10000 + (int(match[1], 16) - 0xD800 << 10) + int(match[2], 16) - 0xDC00
        if match := self._take(r"x[\da-fA-F]{2}|u[\da-fA-F]{4}|u\{[\da-fA-F]+\}"):
            return int(match[0][1:].strip("{}"), 16)
        if match := self._take("c[a-zA-Z]"):
            return ord(match[0][1]) % 32
        character = self._next()
        return 8 if character == "b" else _CONTROLS.get(character, ord(character))


def _count(digits: str) -> int:
    return int(digits.lstrip("0")[:18] or "0")


def _as_ranges(member: int | Ranges) -> Ranges:
    return merged([(member, member)]) if isinstance(member, int) else member


def parse(pattern: str) -> Regex:
    """Returns a pattern's syntax tree. Raises CompileError if it is invalid or not supported."""
    try:
        return _Parser(normalise_pattern(pattern)).alternatives()
    except SchemaError as error:
        raise CompileError(error.reason) from None
