"""Looks for a grammar's slowest step: in valid instances, and in random walks that press against limits and budgets."""

from collections.abc import Iterable, Iterator
from random import Random
from time import thread_time_ns
from typing import NamedTuple

import numpy as np

from maskwire import Grammar, Matcher, Vocabulary

SPARE_TOKENS = (0, 2, 9, 30, 120)
MAX_STEPS = 400


class SlowStep(NamedTuple):
    nanoseconds: int
    budget: int
    tokens: list[int]  # the last is the one that the step took


class Hunter:
    """A walk follows an instance for a while, if there is one, and then prefers long, short or closing tokens."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        pieces = vocabulary.pieces()
        self._words = np.zeros(vocabulary.mask_words, np.uint32)
        self._lengths = [len(piece) if piece.strip() else 0 for piece in pieces]
        self._closing = [token for token, piece in enumerate(pieces) if piece and set(piece) <= set(b'",:[]{}')]
        self._escapes = [token for token, piece in enumerate(pieces) if piece == b"\\"]
        self._ends = vocabulary.eos_ids

    def slowest(self, grammar: Grammar, instances: Iterable[list[int]], seed: object) -> SlowStep:
        """The slowest steps of each walk are timed again, with new matchers, and the least time counts."""
        random, needed, worst = Random(str(seed)), grammar.matcher().distance, SlowStep(0, 0, [])
        instances = [*instances] or [[]]
        for spare in SPARE_TOKENS:
            instance = random.choice(instances)[: MAX_STEPS // 2]
            followed = instance[: random.randint(0, len(instance))]
            if (budget := self._budget_after(grammar, followed)) is None:
                followed, budget = [], needed
            tokens, times = self._walk(grammar.matcher(budget := budget + spare), followed, random)
            for _ in range(2):
                if slow := [at for at, time in enumerate(times) if time > worst.nanoseconds]:
                    _, again = self._walk(grammar.matcher(budget), tokens[: slow[-1]], None)
                    times = list(map(min, times, again))
            if max(times) > worst.nanoseconds:
                worst = SlowStep(max(times), budget, tokens[: times.index(max(times))])
        return worst

    def _budget_after(self, grammar: Grammar, tokens: list[int]) -> int | None:
        matcher = grammar.matcher()
        for token in tokens:
            matcher.fill_mask(self._words)
            if not self._allows(token):
                return None
            matcher.advance(token)
        return max(len(tokens) + matcher.distance, grammar.matcher().distance)

    def _walk(self, matcher: Matcher, followed: list[int], random: Random | None) -> tuple[list[int], list[int]]:
        start = thread_time_ns()
        matcher.fill_mask(self._words)
        times, tokens = [thread_time_ns() - start], []
        for token in self._tokens(followed, random):
            start = thread_time_ns()
            matcher.advance_and_fill(token, self._words)
            times.append(thread_time_ns() - start)
            tokens.append(token)
        return tokens, times

    def _tokens(self, followed: list[int], random: Random | None) -> Iterator[int]:
        for token in followed:
            if not self._allows(token):
                break
            yield token
        closes, longest = (random.choice([0.1, 0.4]), random.choice([1, 1, 8])) if random else (0, 0)
        for _ in range(MAX_STEPS // 2 if random else 0):
            filled = np.flatnonzero(self._words)
            options = [self._any_token(int(random.choice(filled)), random) for _ in range(8)]
            closing = [token for token in self._closing if self._allows(token)]
            options = [token for token in options if self._lengths[token]][:longest]
            if random.random() < 0.1 and any(map(self._allows, self._escapes)):
                yield self._escapes[0]
            elif closing and (not options or random.random() < closes):
                yield random.choice(closing)
            elif (token := max(options or [self._lowest_token(filled)], key=self._lengths.__getitem__)) in self._ends:
                return
            else:
                yield token

    def _allows(self, token: int) -> bool:
        return bool(int(self._words[token >> 5]) >> (token & 31) & 1)

    def _any_token(self, word: int, random: Random) -> int:
        bits = int(self._words[word])
        return 32 * word + random.choice([bit for bit in range(32) if bits >> bit & 1])

    def _lowest_token(self, filled: np.ndarray) -> int:
        bits = int(self._words[filled[0]])
        return 32 * int(filled[0]) + (bits & -bits).bit_length() - 1
