"""Matches ECMA-262 patterns within a time limit.

RE2 takes linear time, and runs every pattern that it can express. Lookarounds, back-references and large counts go to
`regex`, which backtracks but can be stopped. Both release the GIL. They get the pattern with each class spelt out as
code points, so that neither one's own reading of a class counts.
"""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import re2
import regex

from maskwire.patterns import PATTERN_TOKEN, code_points, normalise_pattern

MAX_SECONDS = 1.0  # of CPU time, for all the matches in one document
_MAX_LINEAR_STEPS = 50_000_000  # RE2 cannot be stopped, and at worst takes a step for each instruction and character
_MAX_LENGTH = 200_000  # of a translated pattern
_MAX_SIZE = 5_000_000  # the same, with its required repetitions written out as `regex` does
_ENDLESS = 99_999_999  # more than the length of any document
_COUNTS = {"*": "{0,}", "+": "{1,}", "?": "{0,1}"}
_LOOKS = ("(?=", "(?!", "(?<=", "(?<!")

_seconds_left: ContextVar[float] = ContextVar("seconds_left")


class PatternTimeoutError(Exception):
    """A pattern ran out of time. No keyword catches this, so no negation can turn it into a match."""

    def __init__(self, pattern: str) -> None:
        super().__init__(f"the pattern {pattern!r:.150} could not be checked within the limit of {MAX_SECONDS:g} s")


@contextmanager
def time_limit() -> Iterator[None]:
    """Makes all pattern matching inside the block share one time limit."""
    token = _seconds_left.set(MAX_SECONDS)
    try:
        yield
    finally:
        _seconds_left.reset(token)


def matches(pattern: str, text: str) -> bool:
    """Whether the pattern matches somewhere in `text`. Call it inside `time_limit`."""
    engines, left = _engines(pattern), _seconds_left.get()
    is_linear = engines.linear and engines.linear.programsize * len(text) <= _MAX_LINEAR_STEPS
    engine = engines.linear if is_linear else engines.backtracking
    if left <= 0 or engine is None:
        raise PatternTimeoutError(pattern)
    started = time.thread_time()
    try:
        found = engine.search(text.encode()) if is_linear else engine.search(text, timeout=left, concurrent=True)
    except (TimeoutError, MemoryError):
        raise PatternTimeoutError(pattern) from None
    _seconds_left.set(left - (time.thread_time() - started))
    return found is not None


class _Engines:
    """One pattern, compiled for each engine on first use. An engine that cannot run the pattern is None."""

    def __init__(self, pattern: str) -> None:
        self._pieces: list[str] = PATTERN_TOKEN.findall(normalise_pattern(pattern))

    @cached_property
    def linear(self) -> Any:
        options = re2.Options()
        options.log_errors = False
        try:
            # RE2 would find a \B between the bytes of one character.
            part = _Translation(self._pieces, r"\b", None).whole()
            return part and re2.compile(part.text.encode(), options)
        except re2.error:
            return None

    @cached_property
    def backtracking(self) -> Any:
        part = _Translation(self._pieces, r"(?a:\b)", r"(?a:\B)").whole()
        return regex.compile(part.text, regex.V0) if part and part.size <= _MAX_SIZE else None


_engines = lru_cache(maxsize=4096)(_Engines)


@dataclass
class _Part:
    text: str = ""
    size: int = 0
    groups: tuple[int, ...] = ()  # the capturing groups in it


class _TooLargeError(Exception):
    """The translated pattern is longer than the limit."""


class _Translation:
    """Rewrites a pattern for an engine, and adds three rules of ECMA-262 that back-references need.

    A group that has not matched counts as empty; each repetition forgets the groups in it; and an optional repetition
    must not match the empty string. `regex` lets several groups share a name, so an empty group resets one.
    """

    def __init__(self, pieces: list[str], boundary: str, inside_word: str | None) -> None:
        self._pieces = pieces[::-1]
        self._fixed = {"^": r"\A", "$": r"\z", r"\b": boundary, r"\B": inside_word or r"(?!\b)"}
        self._names = [piece[3:-1] for piece in pieces if re.fullmatch(r"\(|\(\?<.*>", piece)]
        self._refers = any(re.match(r"\\[1-9k]", piece) for piece in pieces)
        self._opened = 0
        self._open: list[int] = []

    def whole(self) -> _Part | None:
        try:
            part = self._alternatives(backward=False)
        except _TooLargeError:
            return None
        return _Part(f"{_reset(part.groups)}(?:{part.text})", part.size)

    def _alternatives(self, backward: bool) -> _Part:
        whole = _Part()
        while self._pieces and (piece := self._pieces.pop()) != ")":
            part = _Part("|") if piece == "|" else self._repeated(self._atom(piece, backward), backward)
            whole = _Part(whole.text + part.text, whole.size + part.size, whole.groups + part.groups)
            if len(whole.text) > _MAX_LENGTH:
                raise _TooLargeError
        return whole

    def _atom(self, piece: str, backward: bool) -> _Part:
        if piece in (*_LOOKS, "(?:", "(?i:"):
            inner = self._alternatives(piece.startswith("(?<") if piece in _LOOKS else backward)
            return _Part(f"{piece}{inner.text})", inner.size + 1, inner.groups)
        if piece.startswith("("):
            self._opened += 1
            self._open.append(self._opened)
            inner, number = self._alternatives(backward), self._open.pop()
            if self._refers:
                return _Part(f"(?P<g{number}>{inner.text})", inner.size + 1, (number, *inner.groups))
            return _Part(f"(?:{inner.text})", inner.size + 1)
        if re.match(r"\\[1-9k]", piece):
            named = [number for number, name in enumerate(self._names, 1) if name == piece[3:-1]]
            numbers = named if piece[1] == "k" else [int(piece[1:])]
            text = "".join(f"(?P=g{number})" for number in numbers if number not in self._open)
        else:
            text = self._fixed.get(piece) or _spelt_out(piece)
        return _Part(text, len(text) + 1)

    def _repeated(self, part: _Part, backward: bool) -> _Part:
        if not self._pieces or self._pieces[-1][0] not in "*+?{":
            return part
        counts = self._pieces.pop()
        bounds = _COUNTS.get(counts, counts)[1:-1].split(",")
        least, most = (int(min(float(bound or "inf"), _ENDLESS)) for bound in (bounds[0], bounds[-1]))
        lazy = self._pieces.pop() if self._pieces[-1:] == ["?"] else ""

        def loop(steps: list[str], least: int, more: int) -> str:
            body = "".join(steps[::-1] if backward else steps)
            return f"(?:{body}){{{least},{'' if most == _ENDLESS and more else least + more}}}{lazy}"

        size = part.size * (least + 1)
        if not (self._refers and part.text.startswith("(")):
            return _Part(loop([part.text], least, most - least), size)
        rest, reset = f"r{len(self._pieces)}", _reset(part.groups)
        mark, moved = f"(?=(?P<{rest}>(?s:.*)))", rf"(?!(?P={rest})\z)"
        loops = [
            loop([reset, part.text], least, 0) * bool(least),
            loop([mark, reset, part.text, moved], 0, most - least),
        ]
        return _Part("".join(loops[::-1] if backward else loops), size, part.groups)


def _reset(groups: tuple[int, ...]) -> str:
    return "".join(f"(?P<g{number}>)" for number in groups)


def _spelt_out(atom: str) -> str:
    def spelt(code: int) -> str:
        return rf"\x{code:02x}" if code < 0x80 else chr(code)

    if len(atom) == 1 and atom != ".":
        return spelt(ord(atom))
    members = "".join(f"{spelt(low)}-{spelt(high)}" for low, high in code_points(atom))
    return f"[{members}]" if members else "[^\\x00-\U0010ffff]"
