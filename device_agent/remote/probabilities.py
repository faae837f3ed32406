"""Finds the probability that a model gave to each part of its draft."""

import bisect
import itertools
import math
from collections import defaultdict

from device_agent.remote.client import ServerDraft
from maskwire.jsontools.spans import find_spans

_SPACES = b" \t\r\n"


class DraftProbabilities:
    """Tokens are placed by counting the bytes that are not whitespace, because a decoded token may lose its space.

    If the tokens do not spell the text, nothing can be placed, and every probability is 0.
    """

    def __init__(self, draft: ServerDraft) -> None:
        text = draft.text.encode()
        pieces = [piece.encode().translate(None, _SPACES) for piece, _ in draft.pieces]
        self._is_placed = b"".join(pieces) == text.translate(None, _SPACES)
        self._spans = find_spans(text, finished=True)
        self._counts = [*itertools.accumulate((byte not in _SPACES for byte in text), initial=0)]
        self._starts = [*itertools.accumulate(map(len, pieces), initial=0)][:-1]
        # A token with nothing to count is whitespace or a part of a character, and goes with the byte after it.
        self._ends = [start + max(1, len(piece)) for start, piece in zip(self._starts, pieces, strict=True)]
        self._totals = [*itertools.accumulate((min(0.0, logprob) for _, logprob in draft.pieces), initial=0.0)]
        self._children = defaultdict[str, list[str]](list)
        for pointer in filter(None, self._spans):
            self._children[pointer.rpartition("/")[0]].append(pointer)

    def of_value(self, pointer: str) -> float:
        """Returns the probability of all tokens that hold a part of the value."""
        span = self._spans[pointer]
        return self._of_ranges([(span.start, span.end or 0)])

    def of_end(self, pointer: str) -> float:
        """Returns the probability of the token that closes a container."""
        end = self._spans[pointer].end or 0
        return self._of_ranges([(end - 1, end)])

    def of_structure(self, pointer: str) -> float:
        """Returns the probability of a container's own keys and punctuation, which decide what it leaves out."""
        span, inner = self._spans[pointer], (self._spans[child] for child in self._children[pointer])
        edges = [span.start, *(edge for each in inner for edge in (each.start, each.end or 0)), span.end or 0]
        return self._of_ranges(list(zip(edges[::2], edges[1::2], strict=True)))

    def _of_ranges(self, ranges: list[tuple[int, int]]) -> float:
        total, counted = 0.0, 0
        for start, end in ranges:
            first = max(counted, bisect.bisect_right(self._ends, self._counts[start]))
            counted = max(first, bisect.bisect_left(self._starts, self._counts[end]))
            total += self._totals[counted] - self._totals[first]
        return math.exp(total) if self._is_placed and total <= 0 else 0.0
