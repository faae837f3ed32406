"""Converts between tokens and bytes in the middle of a text, where no byte may be added or changed."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray

from maskwire.matching.vocabulary import MAX_TOKEN_BYTES

_STRUCTURAL = re.compile(rb'\s*[",\]}][\s",\]}]*')


class TokenCodec:
    """Holds the bytes of every token. End tokens and special tokens have none."""

    def __init__(self, pieces: Sequence[bytes], eos_ids: Sequence[int], tokenize: Callable[[str], list[int]]) -> None:
        self.eos_ids = frozenset(eos_ids)
        # One block of bytes takes a fifth of the memory of a list of them.
        pieces = [b"" if token in self.eos_ids else piece for token, piece in enumerate(pieces)]
        self._text = b"".join(pieces)
        self._offsets = np.cumsum([0, *map(len, pieces)], dtype=np.uint32)
        self._tokenize = tokenize
        self._starting_with = LRUCache[bytes, NDArray[np.intp]](4096)

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def bytes_of(self, token: int) -> bytes:
        return self._text[self._offsets[token] : self._offsets[token + 1]]

    def tokenize(self, data: bytes) -> list[int]:
        """Uses the model's tokenizer if it is exact, or else the longest tokens. Stops at a byte with no token."""
        tokens = self._tokenize(data.decode(errors="replace")) if data else []
        if b"".join(map(self.bytes_of, tokens)) == data and all(map(self.bytes_of, tokens)):
            return tokens
        tokens, at = [], 0
        while starts := list(self.prefix_tokens(data[at : at + self._longest])):
            tokens.append(starts[-1])
            at += len(self.bytes_of(starts[-1]))
        return tokens

    def prefix_tokens(self, data: bytes) -> Iterator[int]:
        """Yields the tokens that `data` begins with, shortest first."""
        for length in range(1, min(len(data), MAX_TOKEN_BYTES) + 1):
            if (token := self._by_bytes.get(data[:length])) is not None:
                yield token

    def starting_with(self, data: bytes) -> NDArray[np.intp]:
        """Returns the tokens whose bytes begin with `data`."""
        if data not in self._starting_with:
            text, tokens = np.frombuffer(self._text, np.uint8), np.flatnonzero(np.diff(self._offsets) >= len(data))
            for at, byte in enumerate(data):
                tokens = tokens[text[self._offsets[tokens] + at] == byte]
            self._starting_with[data] = tokens
        return self._starting_with[data]

    @cached_property
    def structural(self) -> NDArray[np.intp]:
        """The tokens made only of quotes, commas, closing brackets and whitespace."""
        return np.flatnonzero([bool(_STRUCTURAL.fullmatch(self.bytes_of(token))) for token in range(len(self))])

    @cached_property
    def single_bytes(self) -> tuple[NDArray[np.uint8], NDArray[np.intp]]:
        """The bytes that have a token of their own, in order, and those tokens."""
        tokens = np.flatnonzero(np.diff(self._offsets) == 1)
        values, firsts = np.unique(np.frombuffer(self._text, np.uint8)[self._offsets[tokens]], return_index=True)
        return values, tokens[firsts]

    @cached_property
    def non_text_tokens(self) -> NDArray[np.intp]:
        return np.flatnonzero(np.diff(self._offsets) == 0)

    @cached_property
    def _longest(self) -> int:
        return int(np.diff(self._offsets).max())

    @cached_property
    def _by_bytes(self) -> dict[bytes, int]:
        # Of tokens with the same bytes, the last is the ordinary piece and the first the byte fallback.
        return {self.bytes_of(token): token for token in range(len(self))}
