"""Parses ECMA-262 patterns: with the `u` flag where that is valid, and otherwise with the web's older, laxer syntax.

`regress` decides which syntax applies and rejects what is valid in neither. It is also our Unicode database.
"""

import re
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import TypeAlias

import regress

from compiler_worker.languages import ranges
from compiler_worker.languages.ranges import EVERYTHING, Ranges, inverted, merged
from compiler_worker.limits import MAX_PATTERN_LENGTH, MAX_PATTERN_NESTING, Refusal, Unenforceable


@dataclass(frozen=True)
class Characters:
    ranges: Ranges


@dataclass(frozen=True)
class Series:
    parts: tuple["Node", ...]


@dataclass(frozen=True)
class Either:
    options: tuple["Node", ...]


@dataclass(frozen=True)
class Repeat:
    body: "Node"
    least: int
    most: int | None


@dataclass(frozen=True)
class Look:
    body: "Node"
    behind: bool
    negated: bool


@dataclass(frozen=True)
class Start:
    pass


Node: TypeAlias = Characters | Series | Either | Repeat | Look | Start

START = Start()
END = Look(Characters(EVERYTHING), behind=False, negated=True)
WORD = merged([(0x30, 0x39), (0x41, 0x5A), (0x5F, 0x5F), (0x61, 0x7A)])
_SPACE = merged([(9, 13), (0x2000, 0x200A), *ranges.of(" \xa0\u1680\u2028\u2029\u202f\u205f\u3000\ufeff")])
_CLASSES: dict[str, Ranges] = {"d": ((0x30, 0x39),), "w": WORD, "s": _SPACE}
_DOT = inverted(ranges.of("\n\r\u2028\u2029"))
_CONTROLS = {"t": 9, "n": 10, "v": 11, "f": 12, "r": 13}
_QUANTIFIERS = {"*": (0, None), "+": (1, None), "?": (0, 1)}


def _boundary(present: bool) -> Node:
    word = Characters(WORD)
    sides = ((Look(word, True, before), Look(word, False, before != present)) for before in (False, True))
    return Either(tuple(map(Series, sides)))


@cache
def _all_characters() -> tuple[str, ...]:
    return tuple("".join(map(chr, range(low, high + 1))) for low, high in EVERYTHING)


@lru_cache(maxsize=256)
def _unicode_property(name: str) -> Ranges:
    finder = regress.Regex(rf"\p{{{name}}}+", "u")
    found = []
    for text in _all_characters():
        encoded = text.encode()
        runs = (encoded[match.range()].decode() for match in finder.find_iter(text) or ())
        found += [(ord(run[0]), ord(run[-1])) for run in runs]
    return merged(found)


class _Parser:
    def __init__(self, pattern: str, unicode: bool) -> None:
        self._text = pattern
        self._unicode = unicode
        self._at = 0

    def _take(self, syntax: str) -> re.Match[str] | None:
        match = re.compile(syntax, re.ASCII | re.DOTALL).match(self._text, self._at)
        if match:
            self._at = match.end()
        return match

    def _next(self) -> str:
        if self._at == len(self._text):
            raise Refusal("the pattern ends too soon")
        self._at += 1
        return self._text[self._at - 1]

    def alternatives(self, depth: int) -> Node:
        if depth > MAX_PATTERN_NESTING:
            raise Refusal(f"the pattern nests groups deeper than the limit of {MAX_PATTERN_NESTING}")
        options: list[list[Node]] = [[]]
        while self._at < len(self._text) and not self._take(r"\)"):
            if self._take(r"\|"):
                options.append([])
            else:
                options[-1].append(self._quantified(self._atom(depth)))
        series = [parts[0] if len(parts) == 1 else Series(tuple(parts)) for parts in options]
        return series[0] if len(series) == 1 else Either(tuple(series))

    def _quantified(self, atom: Node) -> Node:
        if match := self._take(r"([*+?])\??"):
            return Repeat(atom, *_QUANTIFIERS[match[1]])
        if match := self._take(r"\{(\d+)(,?)(\d*)\}\??"):
            least, most = match[1], match[3] if match[2] else match[1]
            return Repeat(atom, _count(least), _count(most) if most else None)
        return atom

    def _atom(self, depth: int) -> Node:
        character = self._next()
        if character == "(":
            if match := self._take(r"\?(<?)([=!])"):
                return Look(self.alternatives(depth + 1), bool(match[1]), match[2] == "!")
            if not self._take(r"\?:|\?<[^>]*>") and self._take(r"\?"):
                raise Unenforceable("the pattern has an inline flag, which is not supported")
            return self.alternatives(depth + 1)
        if character == "[":
            return Characters(self._class())
        if character == "\\":
            if match := self._take("[bB]"):
                return _boundary(match[0] == "b")
            if self._take("[1-9]|k<"):
                raise Unenforceable("the pattern has a back-reference, which no automaton can enforce")
            return Characters(_as_ranges(self._escape(in_class=False)))
        special: dict[str, Node] = {"^": START, "$": END, ".": Characters(_DOT)}
        return special.get(character) or Characters(ranges.of(character))

    def _class(self) -> Ranges:
        negated = self._take(r"\^")
        members: list[tuple[int, int]] = []
        while not self._take(r"\]"):
            first = self._class_member()
            if self._take(r"-(?!\])"):
                last = self._class_member()
                if isinstance(first, int) and isinstance(last, int):
                    members.append((first, last))
                    continue
                members += (*_as_ranges(last), *ranges.of("-"))
            members += _as_ranges(first)
        return inverted(merged(members)) if negated else merged(members)

    def _class_member(self) -> int | Ranges:
        character = self._next()
        return self._escape(in_class=True) if character == "\\" else ord(character)

    def _escape(self, in_class: bool) -> int | Ranges:
        if not self._unicode and self._take(r"[pPu]\{"):
            raise Refusal(
                r"\p{...} and \u{...} need a pattern that is valid in Unicode mode, where scripts are written"
                rf" \p{{Script=Han}} and needless escapes are errors; this one is not: {_syntax_error(self._text, 'u')}"
            )
        if match := self._take(r"([dwsDWS])|([pP])\{([^}]*)\}"):
            members = _CLASSES[match[1].lower()] if match[1] else _unicode_property(match[3])
            return inverted(members) if match[0][0].isupper() else members
        if match := self._take(r"u([dD][89abAB][\da-fA-F]{2})\\u([dD][c-fC-F][\da-fA-F]{2})"):
            return 0x10000 + (int(match[1], 16) - 0xD800 << 10) + int(match[2], 16) - 0xDC00
        if match := self._take(r"x[\da-fA-F]{2}|u[\da-fA-F]{4}|u\{[\da-fA-F]+\}"):
            return int(match[0][1:].strip("{}"), 16)
        if match := self._take(r"c\w" if in_class else "c[a-zA-Z]"):
            return ord(match[0][1]) % 32
        if match := self._take("[0-3][0-7]{0,2}|[4-7][0-7]?"):
            return int(match[0], 8)
        if self._take("(?=c)"):
            return ord("\\")
        character = self._next()
        return 8 if character == "b" else _CONTROLS.get(character, ord(character))


def _count(digits: str) -> int:
    return int(digits.lstrip("0")[:18] or "0")


def _as_ranges(member: int | Ranges) -> Ranges:
    return merged([(member, member)]) if isinstance(member, int) else member


def _syntax_error(pattern: str, flags: str) -> str | None:
    try:
        regress.Regex(pattern, flags)
    except (regress.RegressError, UnicodeError) as error:
        return str(error)
    return None


def parse(pattern: str) -> Node:
    if len(pattern) > MAX_PATTERN_LENGTH:
        raise Refusal(f"the pattern is longer than the limit of {MAX_PATTERN_LENGTH} characters")
    unicode = _syntax_error(pattern, "u") is None
    if not unicode and (error := _syntax_error(pattern, "")):
        raise Refusal(f"the pattern is not a valid ECMA-262 regular expression: {error}")
    return _Parser(pattern, unicode).alternatives(0)


def foreign_syntax(pattern: str) -> str | None:
    """The first piece of another engine's syntax that the older ECMA-262 syntax reads as plain text."""
    pieces = re.finditer(r"(\\[AZzhGQRK]|\[:[a-z]+:\]|\{,\d+\})|\\.", pattern)
    return next((piece[1] for piece in pieces if piece[1]), None)
