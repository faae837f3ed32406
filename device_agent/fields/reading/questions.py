"""Asks the model how likely each way to continue its answer is.

Options are scored whole, along a trie of their tokens. Spans of the text are found by a beam search under the copy
mask. All questions advance together, one token a round, so each round is one batch. The probabilities are the model's
own and are not renormalised: what they lack is what the model wanted to say and could not.

A likely answer is drafted: all its tokens go into the first batch. That saves rounds, and changes no probability.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from device_agent.errors import ModelError
from device_agent.fields.model_parts import TokenText
from device_agent.fields.slots import TextSpan
from device_agent.llama.branches import Continuations, Tokens
from device_agent.llama.lanes import lent_seconds
from maskwire.matching.source_text import SourceText, SpanCursor

BEAM = 2  # and one more for a span's first token
_BEAM_RATIO = 0.05  # a span is dropped once it is this much less likely than the best
_UNLIKELY = 1e-3  # an option is not followed below this
_OPENING = -1
_MAX_DRAFTED = 24  # tokens in one batch


@dataclass(eq=False)
class Question:
    """What may follow `context`. Each option has one or more spellings, and counts whatever starts with one of them."""

    context: str
    options: Sequence[Sequence[str]]
    opening: str | None = None  # up to and including a string's quote; with it, spans are searched too
    span_floor: float = 3e-3  # the least probability of a span, given that the string was opened
    only_tell_apart: bool = False  # stop at the first token that identifies an option
    draft: str | None = None  # a spelling that the model is likely to follow
    answers: list[float] = field(default_factory=list)  # the probability of each option
    spans: dict[tuple[TextSpan, ...], float] = field(default_factory=dict)  # by all the places of one string
    opened: float = 0.0


class _Step(NamedTuple):
    question: Question
    tokens: Tokens
    probability: float
    paths: Sequence[tuple[int, Tokens]] = ()  # the options that go on from here, with all their tokens
    cursor: SpanCursor | None = None


class Questioner:
    """Puts questions about one text, after one prompt."""

    def __init__(
        self, branches: Continuations, codec: TokenText, source: SourceText, check: Callable[[], None]
    ) -> None:
        self._branches, self._codec, self._source, self._check = branches, codec, source, check
        self.first_row_at: float | None = None  # by `perf_counter` less `lent_seconds`; the prompt has been read then

    def ask(self, questions: Sequence[Question]) -> None:
        """Fills in the answers and the spans of each question."""
        steps = [self._first_step(question) for question in questions]
        if len(steps) > 2 and len(common := _common_start([step.tokens[:-1] for step in steps])) > 2:
            self._branches.share(common)
        drafted: dict[Tokens, NDArray[np.float32]] = {}
        drafts = [tokens for step in steps for tokens in self._drafts(step)][:_MAX_DRAFTED]
        while steps:
            self._check()
            waiting = defaultdict[Tokens, list[_Step]](list)
            for step in steps:
                waiting[step.tokens].append(step)
            steps, spans = [], defaultdict[Question, list[_Step]](list)
            for tokens, chances in self._chances(list(waiting), drafts, drafted):
                for step in waiting[tokens]:
                    if step.cursor:
                        spans[step.question] += self._extend_span(step, step.cursor, chances)
                    else:
                        steps += self._extend_options(step, chances)
            drafts = []
            for question, rivals in spans.items():
                rivals.sort(key=lambda step: -step.probability)
                best = max([0.0, *question.spans.values(), *(step.probability for step in rivals[:1])])
                steps += (
                    step for step in rivals[: BEAM + (not question.spans)] if step.probability > best * _BEAM_RATIO
                )

    def _chances(
        self, needed: list[Tokens], drafts: list[Tokens], drafted: dict[Tokens, NDArray[np.float32]]
    ) -> Iterator[tuple[Tokens, NDArray[np.float32]]]:
        """Yields the probabilities after each of `needed`. Those after `drafts` are added to `drafted`."""
        wanted = set(needed)
        yield from ((tokens, drafted[tokens]) for tokens in needed if tokens in drafted)
        new = [tokens for tokens in dict.fromkeys([*needed, *drafts]) if tokens not in drafted]
        for tokens, logits in zip(new, self._branches.logits(new), strict=True):
            self.first_row_at = self.first_row_at or time.perf_counter() - lent_seconds()
            if tokens in drafts:
                drafted[tokens] = _softmax(logits)
            if tokens in wanted:
                yield tokens, _softmax(logits)

    def _drafts(self, step: _Step) -> list[Tokens]:
        if not (self._branches.takes_drafts and (draft := step.question.draft)):
            return []
        path = tuple(self._codec.tokenize((step.question.context + draft).encode()))
        return [path[:end] for end in range(len(step.tokens) + 1, len(path))]

    def _first_step(self, question: Question) -> _Step:
        spellings = [(index, text) for index, option in enumerate(question.options) for text in option]
        spellings += [(_OPENING, question.opening)] if question.opening else []
        # Each is tokenized with the context, because a token may cross from the one into the other.
        paths = [(index, tuple(self._codec.tokenize((question.context + text).encode()))) for index, text in spellings]
        question.answers = [0.0] * len(question.options)
        return _Step(question, _common_start([path[:-1] for _, path in paths]), 1.0, list(dict.fromkeys(paths)))

    def _extend_options(self, step: _Step, chances: NDArray[np.float32]) -> list[_Step]:
        question, at, steps = step.question, len(step.tokens), []
        groups = defaultdict[int, list[tuple[int, Tokens]]](list)
        for index, path in step.paths:
            if len(path) > at + 1:
                groups[path[at]].append((index, path))
            elif index == _OPENING:
                question.opened = step.probability * float(chances[path[at]])
                if question.opened > _UNLIKELY:
                    steps.append(_Step(question, path, question.opened, cursor=self._source.cursor()))
            else:
                longer = self._codec.starting_with(self._codec.bytes_of(path[at]))
                question.answers[index] += step.probability * float(chances[longer].sum())
        for token, paths in groups.items():
            probability = step.probability * float(chances[token])
            is_identified = question.only_tell_apart and (len(paths) == 1 or probability < 0.02)
            if probability > _UNLIKELY and not is_identified:
                steps.append(_Step(question, (*step.tokens, token), probability, paths))
                continue
            for index in (index for index, _ in paths if index != _OPENING):
                question.answers[index] += probability / len(paths) * (1 if question.only_tell_apart else 0.3)
        return steps

    def _extend_span(self, step: _Step, cursor: SpanCursor, chances: NDArray[np.float32]) -> list[_Step]:
        question, steps = step.question, []
        if places := tuple(cursor.spans):
            closed = step.probability * float(chances[self._codec.starting_with(b'"')].sum())
            question.spans[places] = question.spans.get(places, 0.0) + closed
        tokens = np.array(cursor.next_tokens(), np.intp)
        for token in tokens[np.argsort(-chances[tokens])[: BEAM + 1]].tolist():
            if (probability := step.probability * float(chances[token])) > question.span_floor * question.opened:
                (longer := cursor.copy()).advance(token)
                steps.append(_Step(question, (*step.tokens, token), probability, cursor=longer))
        return steps


def _common_start(paths: list[Tokens]) -> Tokens:
    low, high = min(paths), max(paths)
    return low[: next((at for at, token in enumerate(low) if token != high[at]), len(low))]


def _softmax(logits: NDArray[np.float32]) -> NDArray[np.float32]:
    if not np.isfinite(best := logits.max()):
        raise ModelError("the model gave logits that are not finite; it may be damaged")
    chances = np.exp(logits - best)
    chances /= chances.sum()
    return np.asarray(chances, np.float32)
