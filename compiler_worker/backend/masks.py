"""Computes the token mask to store for each state of a lexer: a base mask, a length to cut it to, and tokens to flip.

The runtime's own code finds each state's tokens, in one walk of the token trie. A state that allows few tokens, or that
is past the budgets below, gets no stored mask. The device then walks the trie itself, which gives the same result.
"""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from compiler_worker.automata.dfa import Dfa
from compiler_worker.limits import check_work_limit
from maskwire import Grammar, Vocabulary
from maskwire.matching.file_format import NONE, as_words
from maskwire.matching.vocabulary_pack import BASE_STRING, LONGEST_BASE

_Words: TypeAlias = NDArray[np.uint32]

_WORTH_STORING = 24  # trie nodes visited
_MAX_VISITS = 400_000_000
_MAX_STORED_BYTES = 1 << 20
_COLD_DEPTH = 44  # characters into a lexeme
_MAX_BASES_TRIED = 32


@dataclass(frozen=True)
class StateMask:
    """One state's mask. `base` is True for the vocabulary's string tokens, False for none, or else a bit set."""

    base: bool | bytes
    cap: int
    flips: bytes
    least_left: int
    most_left: int
    reach: int
    exits: bytes | None


@dataclass
class LexerWork:
    """The most that one token can do in any state of a lexer: tokens allowed, trie nodes walked, and states reached."""

    tokens: int = 0
    walked: int = 0
    states: int = 0


_Recipe: TypeAlias = tuple[bool | bytes, int, bytes]


def _count(words: _Words) -> int:
    return int(np.bitwise_count(words).sum())


def _words(data: bytes) -> _Words:
    return np.frombuffer(data, dtype=np.uint32)


class MaskBuilder:
    """Builds the masks of one artifact, whose lexers share base masks and budgets."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._by_length = _words(bytes(vocabulary._sections["BASE"])).reshape(-1, vocabulary.mask_words)
        self._long = np.array(as_words(vocabulary._sections["LONG"]), dtype=np.intp).reshape(-1, 2)
        self._most_flips = max(vocabulary.mask_words // 4, 8)
        self._bases: list[_Words] = []
        self._recipes: dict[bytes, _Recipe] = {}
        self._visits = self._stored = 0
        self._everything = len(vocabulary), len(vocabulary._sections["LABL"])
        self.work: dict[Dfa, LexerWork] = {}

    def masks(self, grammar: Grammar, lexer: int, language: Dfa) -> list[StateMask | None]:
        """Returns each state's mask. Early states go first, as they allow more and so make better bases."""
        masks: list[StateMask | None] = [None] * len(language.rows)
        depths, work = {0: 0}, self.work.setdefault(language, LexerWork())
        for state, row in enumerate(language.rows):
            if self._visits > _MAX_VISITS:
                (work.tokens, work.walked), work.states = self._everything, work.states or len(masks)
                break
            check_work_limit()
            for _, _, target in row:
                depths.setdefault(target, depths[state] + 1)
            staying, exits, least_left, most_left, reach, visited, reached = grammar._automaton.survey(lexer, state)
            self._visits += visited
            work.tokens, work.states = max(work.tokens, _count(_words(staying))), max(work.states, reached)
            if visited < _WORTH_STORING:
                continue
            key = hashlib.sha256(staying).digest()
            if recipe := self._recipes.get(key) or self._encode(_words(staying), depths[state] >= _COLD_DEPTH):
                self._recipes[key] = recipe
                masks[state] = StateMask(*recipe, least_left, most_left, reach, exits if any(exits) else None)
            else:
                work.walked = max(work.walked, visited)
        return masks

    def _up_to(self, characters: int) -> _Words:
        words: _Words = self._by_length[min(characters, BASE_STRING)].copy()
        if characters > LONGEST_BASE:
            tokens = self._long[self._long[:, 1] > characters, 0]
            np.bitwise_and.at(words, tokens // 32, ~(np.uint32(1) << (tokens % 32).astype(np.uint32)))
        return words

    def _candidates(self, wanted: _Words, around: list[_Words]) -> Iterator[tuple[bool | _Words, int, _Words]]:
        """Yields (base, length, resulting mask), starting with those that are quickest on the device."""
        strings = self._by_length[BASE_STRING]
        yield False, NONE, np.zeros_like(wanted)
        yield True, NONE, strings
        yield from ((base, NONE, base) for base in around)
        long = self._long[(wanted[self._long[:, 0] // 32] >> (self._long[:, 0] % 32).astype(np.uint32) & 1) == 1, 1]
        for base in [strings, *sorted(around, key=lambda base: _count(base ^ wanted))[:3]]:
            misses = np.bitwise_count(self._by_length[:BASE_STRING] & base ^ wanted).sum(axis=1)
            for cap in (int(misses.argmin()), *long[:1].tolist()):
                yield base is strings or base, cap, base & self._up_to(cap)

    def _encode(self, wanted: _Words, cold: bool) -> _Recipe | None:
        """Picks the smallest encoding. A `cold` state, which few texts reach, gets no base of its own."""
        around = [base for base in self._bases[-_MAX_BASES_TRIED:] if _count(wanted & ~base) <= self._most_flips]
        options = []
        for base, cap, given in self._candidates(wanted, around):
            options.append((_count(given ^ wanted), base, cap, given ^ wanted))
            if options[-1][0] <= self._most_flips // 16:
                break
        count, base, cap, difference = min(options, key=lambda option: option[0])
        size = wanted.nbytes if count > self._most_flips else 4 * count
        if self._stored + size > _MAX_STORED_BYTES or (cold and around and count > self._most_flips):
            return None
        self._stored += size
        if count > self._most_flips:
            self._bases.append(wanted)
            return wanted.tobytes(), NONE, b""
        flips = np.flatnonzero(np.unpackbits(difference.view(np.uint8), bitorder="little")).astype("<u4").tobytes()
        return base if isinstance(base, bool) else base.tobytes(), cap, flips
