"""Writes one value in the model's own syntax, under the masks of a JSON grammar.

It is rejection sampling: a token is picked, the value so far is translated to JSON, and the matcher must accept that.
So one artifact serves every call syntax, and the probability that the mask removed is known.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from device_agent.generation.decoding.sampling import Logits
from device_agent.generation.decoding.token_codec import TokenCodec
from device_agent.tools.writing.literals import Reading, read_literal
from device_agent.tools.writing.scoring import ReplyScorer
from maskwire import Matcher, TokenRejected

MAX_REJECTED = 48  # in one step; after that, only tokens in the JSON mask are tried

Reader = Callable[[bytes], Reading | None]


class WrittenValue(NamedTuple):
    """A value as JSON, with what was measured while it was written."""

    json: bytes
    probability: float
    legal: float  # the share of the probability that the mask left
    is_cut: bool  # by the token budget


def advanced(matcher: Matcher, codec: TokenCodec, data: bytes) -> Matcher | None:
    """Returns a copy of `matcher` that has taken `data`, or None if it refuses."""
    tokens, matcher = codec.tokenize(data), matcher.copy()
    try:
        for token in tokens:
            matcher.advance(token)
    except TokenRejected:
        return None
    return matcher if sum(len(codec.bytes_of(token)) for token in tokens) == len(data) else None


class ValueWriter:
    """Writes the value that follows `text`. With no matcher, it shows what the model wants to write."""

    def __init__(
        self, scorer: ReplyScorer, text: str, read: Reader, matcher: Matcher | None, markers: Mapping[int, bytes]
    ) -> None:
        """`markers` are the special tokens that may stand in or after a value, with their names."""
        self._scorer, self._codec, self._read, self._markers = scorer, scorer.turn.codec, read, markers
        self._start = self._matcher = matcher
        self._tokens, self._written, self._json = scorer.tokens(text), b"", b""
        # The last token is written again, as it may join the value's start: a space and a quote are one token.
        self._owed = self._codec.bytes_of(self._tokens[-1])
        self._spare = self._tokens.pop() if self._owed else None
        self._probability = self._legal = 1.0

    def write(self, max_tokens: int, floor: float = 0.0) -> WrittenValue:
        """Writes until the value ends or the reply has `max_tokens`. Gives up at a probability below `floor`."""
        while len(self._tokens) + (self._matcher.distance if self._matcher else 0) < max_tokens:
            if (is_whole := self._step()) is None or self._probability < floor:
                return WrittenValue(self._completed(), 0.0, 0.0, False)
            if is_whole:
                return WrittenValue(self._json, self._probability, self._legal, False)
        return WrittenValue(self._completed(), self._probability, self._legal, True)

    def _step(self) -> bool | None:
        """Adds a token. Returns whether the value is whole, or None if no token fits."""
        row, ignored, removed = self._scorer.logprobs(self._tokens), 0.0, 0.0
        for token in self._candidates(row):
            piece, share = self._markers.get(token) or self._codec.bytes_of(token), math.exp(row[token])
            if not piece.startswith(self._owed):
                ignored += share
            elif piece and (is_whole := self._take(piece[len(self._owed) :])) is not None:
                self._tokens.append(token)
                self._owed, total = b"", max(1 - ignored, share, 1e-30)
                self._probability *= share / total
                self._legal *= max(share, total - removed) / total
                return is_whole
            else:
                removed += share
        if self._owed and self._spare is not None:
            self._tokens.append(self._spare)
            self._owed, self._legal = b"", self._legal * max(0.0, 1 - removed)
            return False
        return None

    def _candidates(self, logprobs: Logits) -> Iterator[int]:
        row, sampler = logprobs.copy(), self._scorer.turn.sampler
        for attempt in range(2 * MAX_REJECTED):
            if attempt == MAX_REJECTED:
                if self._owed or not self._matcher:
                    return
                self._matcher.apply(row)
            if (token := sampler.pick(row)) is None:
                return
            yield token
            row[token] = -np.inf

    def _take(self, piece: bytes) -> bool | None:
        if (reading := self._read(self._written + piece)) is None:
            return None
        matcher = self._matcher
        if matcher and self._start:
            is_longer = reading.json.startswith(self._json)
            origin, new = (matcher, reading.json[len(self._json) :]) if is_longer else (self._start, reading.json)
            if not (matcher := advanced(origin, self._codec, new)):
                return None
            sequels = (b",", b"}", b":") if reading.is_whole else (reading.held, b'"') if reading.held else (b"",)
            if not any(advanced(matcher, self._codec, sequel) for sequel in sequels):
                return None
        self._written, self._json, self._matcher = self._written + piece, reading.json, matcher
        return reading.is_whole

    def _completed(self) -> bytes:
        """Ends the value in the shortest way that the grammar allows."""
        if not self._matcher:
            return self._json + b'"'  # a string's start is worth having, and any other value will not parse
        reading = read_literal(self._json + self._matcher.shortest_completion(), b'"')
        assert reading, "the grammar's own text is JSON"
        return reading.json
