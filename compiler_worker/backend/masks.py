"""The stored masks of a lexer's states: a base, a length to cut it to, and the tokens to flip.

The runtime's own code surveys each state, one walk of the token trie. A state that few tokens leave is cheaper to walk
on the device than to store. One past the budgets below is walked there too: slower, and just as exact.
"""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from maskwire import Grammar, Vocabulary
from maskwire.formats import NONE, as_words
from maskwire.packing import BASE_STRING, LONGEST_BASE

_Words: TypeAlias = NDArray[np.uint32]

_WORTH_STORING = 24  # trie nodes visited
_MAX_VISITS = 400_000_000
_MAX_STORED_BYTES = 1 << 20
_MAX_BASES_TRIED = 24


@dataclass(frozen=True)
class StateMask:
    """`base` is True for the pack's string tokens, False for none, or a mask of its own."""

    base: bool | bytes
    cap: int
    least_left: int
    most_left: int
    reach: int
    exits: bytes | None
    flips: bytes


class MaskMaker:
    """Serves one artifact, whose lexers share bases and budgets."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._by_length = np.frombuffer(vocabulary._sections["BASE"], dtype=np.uint32).reshape(
            -1, vocabulary.mask_words
        )
        self._long = np.array(as_words(vocabulary._sections["LONG"]), dtype=np.intp).reshape(-1, 2)
        self._most_flips = max(vocabulary.mask_words // 4, 8)
        self._bases: list[_Words] = []
        self._known: dict[tuple[bytes, int], tuple[bool | bytes, int, bytes] | None] = {}
        self._visits = self._stored = 0

    def masks(self, grammar: Grammar, lexer: int, states: int, raw: bool) -> list[StateMask | None]:
        """States nearer the start come first, as they tend to allow more, and so make the better bases."""
        masks: list[StateMask | None] = []
        for state in range(states):
            if self._visits > _MAX_VISITS:
                return masks + [None] * (states - state)
            staying, exits, least_left, most_left, reach, longest, visited = grammar._automaton.survey(lexer, state)
            self._visits += visited
            key = (staying, NONE if raw else longest)
            if visited >= _WORTH_STORING and key not in self._known:
                self._known[key] = self._encode(np.frombuffer(staying, dtype=np.uint32), key[1])
            if visited < _WORTH_STORING or not (encoded := self._known[key]):
                masks.append(None)
                continue
            base, cap, flips = encoded
            masks.append(StateMask(base, cap, least_left, most_left, reach, exits if any(exits) else None, flips))
        return masks

    def _up_to(self, characters: int) -> _Words:
        words: _Words = self._by_length[min(characters, BASE_STRING)].copy()
        if characters > LONGEST_BASE:
            tokens = self._long[self._long[:, 1] > characters, 0]
            np.bitwise_and.at(words, tokens // 32, ~(np.uint32(1) << (tokens % 32).astype(np.uint32)))
        return words

    def _encode(self, wanted: _Words, longest: int) -> tuple[bool | bytes, int, bytes] | None:
        short = self._up_to(longest)
        options: list[tuple[bool | _Words, int, _Words]] = [(False, NONE, wanted), (True, longest, wanted ^ short)]
        for words in self._bases[-_MAX_BASES_TRIED:]:
            options.append((words, NONE, wanted ^ words))
            if longest != NONE:
                options.append((words, longest, wanted ^ (words & short)))
        count, best = min((int(np.bitwise_count(option[2]).sum()), index) for index, option in enumerate(options))
        base, cap, difference = options[best]
        size = wanted.nbytes if count > self._most_flips else 4 * count
        if self._stored + size > _MAX_STORED_BYTES:
            return None
        self._stored += size
        if count > self._most_flips:
            self._bases.append(wanted)
            return wanted.tobytes(), NONE, b""
        flips = np.flatnonzero(np.unpackbits(difference.view(np.uint8), bitorder="little")).astype("<u4")
        return base if isinstance(base, bool) else base.tobytes(), cap, flips.tobytes()
