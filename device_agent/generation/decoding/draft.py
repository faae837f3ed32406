"""A document while it is being written.

Every token is added by `_append`, which asks the matcher first, and the model runs only on tokens that were added, or
that a copy of the matcher took as a guess. So no token reaches the KV cache without passing the automaton.
"""

import math
import time
from collections.abc import Callable, Iterable
from typing import Any, Protocol

import numpy as np

from device_agent.errors import ModelError
from device_agent.generation.decoding.lookahead import Lookahead
from device_agent.generation.decoding.sampling import Logits, best
from device_agent.generation.decoding.turn import Turn
from device_agent.results import GeneratedToken
from maskwire import Grammar, Matcher, TokenRejected
from maskwire.jsontools.spans import WHITESPACE, Span, find_spans, parse_generated
from maskwire.settings import Settings

MAX_VETOES = 256  # in one step

# Given the text with a token added, whether that token is unwanted.
Veto = Callable[[bytes], bool]


class FinishedDraft(Protocol):
    """A whole document, as the checks and the result read it."""

    grammar: Grammar
    is_json: bool
    text: bytes
    pieces: list[GeneratedToken]

    def document(self) -> Any: ...

    def spans(self) -> dict[str, Span]: ...

    def save(self) -> Any: ...

    def restore(self, state: Any, /) -> None: ...


class DocumentDraft:
    """Holds a document's tokens and its matcher. It can grow, and it can be cut back for recovery."""

    def __init__(
        self,
        turn: Turn,
        grammar: Grammar,
        settings: Settings,
        *,
        jump: bool = True,
        revisable: bool = False,
        on_change: Callable[[bytes], None] | None = None,
    ) -> None:
        self.turn, self.grammar = turn, grammar
        self.is_json = grammar.schema is not None
        self.pieces: list[GeneratedToken] = []
        self.text = b""
        self._narrowed_at_end = False
        self._matcher = grammar.matcher(max_tokens=turn.tokens_left)
        self._sampling, self._needs_probability = settings.sampling, bool(settings.recovery.min_probability)
        self._jump, self._revisable, self.on_change = jump, revisable, on_change
        self._mask = np.empty(grammar.vocabulary.mask_words, np.uint32)
        self._lookahead = Lookahead(turn.codec, turn.tokens, len(self._mask)) if jump and self.is_json else None

    @property
    def tokens(self) -> list[int]:
        return [piece.token for piece in self.pieces]

    @property
    def is_complete(self) -> bool:
        return self._matcher.is_complete

    @property
    def closed_by_budget(self) -> bool:
        return self._narrowed_at_end or any(piece.narrowed for piece in self.pieces)

    def document(self) -> Any:
        """Parses the finished text. Each call returns a new copy, so a rule that changes it does no harm."""
        return parse_generated(self.text) if self.is_json else self.text.decode()

    def spans(self, *, finished: bool = True) -> dict[str, Span]:
        """Returns the byte range of each value, by JSON Pointer."""
        if self.is_json:
            return find_spans(self.text, finished=finished)
        return {"": Span(0, 0, len(self.text) if finished else None)}

    def finish(self, veto: Veto | None = None) -> None:
        """Writes to the end, which the budget guarantees. `veto` applies to the first step, where that is possible."""
        more = self.step(veto) if veto else True
        while more is not False:
            if (more := self.step()) is None:
                raise ModelError("the model gave no finite logit to any allowed token; it may be damaged")

    def step(self, veto: Veto | None = None) -> bool | None:
        """Adds the forced tokens, or one sampled token. Returns False at the end, and None if it cannot pick one."""
        started = time.perf_counter()
        ended, forced = self._must_end(self._matcher), self._forced()
        self.turn.mask_seconds += time.perf_counter() - started
        if ended:
            self._narrowed_at_end = self._matcher.narrowed and not self._must_end(self._matcher_without_budget())
            return False
        if forced and not (veto and veto(self.text + b"".join(piece.data for piece in forced))):
            taken = self.extend(forced)
            assert taken, "forced tokens are legal"
        else:
            if (piece := self._sample(veto)) is None:
                return None
            if piece.token in self.turn.codec.eos_ids and self._matcher.is_complete:
                self._narrowed_at_end = piece.narrowed
                return False
            if not self._append(piece):
                raise ModelError(f"token {piece.token} was sampled, but the matcher rejects it")
        if self.on_change:
            self.on_change(self.text)
        return True

    def tokenize(self, data: bytes) -> list[GeneratedToken]:
        return [GeneratedToken(token, self.turn.codec.bytes_of(token)) for token in self.turn.codec.tokenize(data)]

    def extend(self, pieces: Iterable[GeneratedToken]) -> bool:
        """Adds `pieces` up to the first illegal one. Returns whether all were added."""
        return all(map(self._append, pieces))

    def write(self, data: bytes) -> bool:
        """Adds `data` up to its first illegal token. Returns whether all of it was added."""
        wanted = len(self.text) + len(data)
        return self.extend(self.tokenize(data)) and len(self.text) == wanted

    def allows(self, data: bytes) -> bool:
        count = len(self.pieces)
        allowed = self.write(data)
        self.keep_tokens(count)
        return allowed

    def keep_tokens(self, count: int) -> None:
        """Removes all tokens except the first `count`."""
        self._matcher.rollback(len(self.pieces) - count)
        self._narrowed_at_end = False
        del self.pieces[count:]
        self.text = b"".join(piece.data for piece in self.pieces)

    def save(self) -> list[GeneratedToken]:
        if self._narrowed_at_end and self.pieces:
            return [*self.pieces[:-1], self.pieces[-1]._replace(narrowed=True)]
        return list(self.pieces)

    def restore(self, pieces: list[GeneratedToken]) -> None:
        """Returns to a state that `save` gave."""
        self.keep_tokens(0)
        restored = self.extend(pieces)
        assert restored, "the matcher took these before"

    def truncate(self, offset: int) -> bool:
        """Keeps exactly `offset` bytes. A token that crosses the offset is split, which a tight budget may refuse."""
        count, start = self._locate(offset)
        if start == offset:
            self.keep_tokens(count)
            return True
        split = self.pieces[count]
        self.keep_tokens(count)
        parts = [split._replace(token=p.token, data=p.data) for p in self.tokenize(split.data[: offset - start])]
        parts[1:] = [part._replace(logprob=0.0) for part in parts[1:]]
        return self.extend(parts) and len(self.text) == offset

    def tokens_after(self, offset: int) -> list[GeneratedToken]:
        """Returns the tokens of the text from `offset` on."""
        count, start = self._locate(offset)
        if start == offset:
            return self.pieces[count:]
        return [*self.tokenize(self.pieces[count].data[offset - start :]), *self.pieces[count + 1 :]]

    def tokens_within(self, span: Span) -> list[tuple[int, GeneratedToken]]:
        """Returns the tokens that overlap a value or the whitespace before it, each with its end offset."""
        count, at = self._locate(span.lead)
        found = []
        for piece in self.pieces[count:]:
            if span.end is not None and at >= span.end:
                break
            found.append((at := at + len(piece.data), piece))
        return found

    def probability(self, span: Span) -> float:
        """Returns the probability of the legal tokens, as a geometric mean over a value's sampled tokens."""
        logs = [piece.legal_logprob for _, piece in self.tokens_within(span) if piece.legal_logprob is not None]
        return math.exp(sum(logs) / len(logs)) if logs else 1.0

    def _locate(self, offset: int) -> tuple[int, int]:
        """How many tokens end at or before `offset`, and where the last of them ends."""
        at = 0
        for count, piece in enumerate(self.pieces):
            if at + len(piece.data) > offset:
                return count, at
            at += len(piece.data)
        return len(self.pieces), at

    def _append(self, piece: GeneratedToken) -> bool:
        if not piece.data:
            return False
        started = time.perf_counter()
        try:
            self._matcher.advance(piece.token)
        except TokenRejected:
            return False
        self.turn.mask_seconds += time.perf_counter() - started
        self.pieces.append(piece)
        self.text += piece.data
        return True

    def _matcher_without_budget(self) -> Matcher:
        matcher = self.grammar.matcher()
        for piece in self.pieces:
            matcher.advance(piece.token)
        return matcher

    def _budget_interferes(self, logits: Logits) -> bool:
        """Returns whether the budget forbade the model's first choice, or with a temperature, any token."""
        if not self._matcher.narrowed or self.turn.sampler.temperature or self._sampling.temperature_floor:
            return self._matcher.narrowed
        unbounded = np.empty_like(self._mask)
        self._matcher_without_budget().fill_mask(unbounded)
        first = best(logits, unbounded, probabilities=False)
        return first is None or not self._mask[first.token // 32] >> first.token % 32 & 1

    def _adjusted(self, logits: Logits) -> Logits:
        """Returns a copy with the biases and penalties, or if there are none, the same row."""
        structural_bias = self._sampling.structural_bias if self.is_json else 0
        if not (structural_bias or self.turn.sampler.adjusts):
            return logits
        self.turn.sampler.adjust(adjusted := logits.copy())
        adjusted[self.turn.codec.structural] += structural_bias
        return adjusted

    def _must_end(self, matcher: Matcher) -> bool:
        """Whether only an end token can follow, so that there is no need to ask the model."""
        if not matcher.is_complete:
            return False
        matcher.fill_mask(self._mask)
        return int(np.bitwise_count(self._mask).sum()) == len(self.turn.codec.eos_ids)

    def _forced(self) -> list[GeneratedToken]:
        tokens = self._matcher.forced_tokens() if self._jump else []
        if self._lookahead and not (tokens or self.pieces):
            tokens = self._lookahead.opening(self._matcher, self.grammar)
        forced = [GeneratedToken(token, self.turn.codec.bytes_of(token), forced=True) for token in tokens]
        # A value's opening is where the model shows that it wanted another kind of value, so it must be asked there.
        while self._needs_probability and forced and forced[-1].data.strip(WHITESPACE) in (b"", b'"'):
            forced.pop()
        return forced

    def _guesses(self) -> list[tuple[int, ...]]:
        return self._lookahead.guesses(self._matcher, self.text) if self._lookahead else []

    def _sample(self, veto: Veto | None) -> GeneratedToken | None:
        turn, mask = self.turn, self._mask
        logits = turn.logits(self.tokens, self._guesses)
        adjusted = self._adjusted(logits)
        started = time.perf_counter()
        self._matcher.fill_mask(mask)
        narrowed = self._budget_interferes(adjusted)
        turn.mask_seconds += time.perf_counter() - started
        # The probabilities are the model's own. Unless a bias changes the row, the pass that picks gives them too.
        own = None if adjusted is logits else best(logits, mask, probabilities=True)
        for _ in range(MAX_VETOES):
            picked = turn.sampler.sample(adjusted, mask, self._sampling.temperature_floor, probabilities=own is None)
            if picked is None:
                break
            own, token = own or picked, picked.token
            data = turn.codec.bytes_of(token)
            if not (veto and veto(self.text + data)):
                legal = own.legal_logprob if self._needs_probability else None
                lead = picked.margin if self._revisable else math.inf
                logprob = float(logits[token]) - own.log_total
                return GeneratedToken(token, data, False, legal, lead, narrowed, own.overruled, logprob)
            mask[token // 32] ^= 1 << token % 32
        return None
