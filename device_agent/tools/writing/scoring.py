"""Asks the model how likely the continuations of a reply are.

A reply is kept as text and tokenized whole each time, so the model always reads the tokens that it would have written
itself, such as `"}}`, which ends a value and a call at once.
"""

import copy
import dataclasses
import math
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import TypeVar

import numpy as np
from cachetools import LRUCache

from device_agent.generation.decoding.sampling import Logits, log_sum_exp
from device_agent.generation.decoding.turn import Turn
from device_agent.llama.chat_template import ChatTemplate, shared_length

NEGLIGIBLE = 0.02  # options with less probability than this are not told apart
_KEPT_ROWS = 12

_Label = TypeVar("_Label", bound=Hashable)


class ReplyScorer:
    """Scores replies to the prompt of one turn. It leaves the turn's own tokens as they are."""

    def __init__(self, turn: Turn, chat: ChatTemplate) -> None:
        self.turn, self.chat = turn, chat
        self._rows: LRUCache[tuple[int, ...], Logits] = LRUCache(_KEPT_ROWS)

    def tokens(self, text: str) -> list[int]:
        return self.chat.encode(text, lambda run: self.turn.codec.tokenize(run.encode()))

    def logprobs(self, tokens: Sequence[int]) -> Logits:
        """Returns the log probability of each token after `tokens`. The caller must not change it."""
        if (key := tuple(tokens)) not in self._rows:
            logits = self.turn.logits(tokens).copy()
            self.turn.sampler.adjust(logits)
            self._rows[key] = logits - np.float32(log_sum_exp(logits))
        return self._rows[key]

    def probability(self, text: str, continuation: str, floor: float = 0.0, given: bytes | None = None) -> float:
        """Returns the probability that `continuation` follows `text`. It stops reading once that is below `floor`.

        A token that spells `given` counts as certain.
        """
        tokens, probability = self.tokens(text + continuation)[: self.turn.tokens_left], 1.0
        for at in range(shared_length(self.tokens(text), tokens), len(tokens)):
            if self.turn.codec.bytes_of(tokens[at]) == given:
                continue
            if (probability := probability * math.exp(self.logprobs(tokens[:at])[tokens[at]])) < floor:
                break
        return probability

    def best_other(self, openings: Sequence[str]) -> float:
        """Returns the probability of the reply's likeliest first token that starts none of `openings`."""
        row = self.logprobs([]).copy()
        row[[self.tokens(each)[0] for each in openings]] = -np.inf
        return math.exp(row.max())

    def after(self, prompt: list[int]) -> "ReplyScorer":
        """Returns a scorer for another prompt, with the same budget and no chance in its picks."""
        turn = copy.copy(self.turn)
        turn.tokens, turn.limit = prompt, min(len(prompt) + turn.tokens_left, turn.limit)
        turn.sampler = dataclasses.replace(turn.sampler, temperature=0.0)
        return ReplyScorer(turn, self.chat)

    def choose(self, text: str, options: Mapping[str, _Label]) -> dict[_Label, float]:
        """Returns the probability of each label, the highest first. `options` gives each continuation its label.

        The model is asked only where the options part. An option that ends there stands for all other tokens.
        """
        shares: dict[_Label, float] = dict.fromkeys(options.values(), 0.0)
        pending = [(1.0, [(self.tokens(text + option), label) for option, label in options.items()])]
        while pending:
            mass, group = pending.pop()
            labels = dict.fromkeys(label for _, label in group)
            shared = group[0][0][: shared_length(*(tokens for tokens, _ in group))]
            by_token = defaultdict(list)
            for tokens, label in group:
                by_token[tokens[len(shared)] if tokens != shared else None].append((tokens, label))
            if len(labels) == 1 or len(by_token) == 1 or mass < NEGLIGIBLE or len(shared) >= self.turn.tokens_left:
                for label in labels:
                    shares[label] += mass / len(labels)
                continue
            row = self.logprobs(shared)
            weights: dict[int | None, float] = {token: math.exp(row[token]) for token in by_token if token is not None}
            if None in by_token:
                weights[None] = max(0.0, 1 - sum(weights.values()))
            total = sum(weights.values()) or 1.0
            # The likeliest comes last, so that the model's cache is left on the path that will be taken.
            pending += [
                (mass * weights[token] / total, by_token[token])
                for token in sorted(weights, key=lambda each: -weights[each])
            ]
        return dict(sorted(shares.items(), key=lambda each: -each[1]))
