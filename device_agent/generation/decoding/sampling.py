"""Picks a token from a row of logits, under a mask or with the forbidden ones at minus infinity."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from device_agent.errors import GenerationError
from maskwire._native import sample
from maskwire.matching.grammar import Sample

Logits = NDArray[np.float32]
Mask = NDArray[np.uint32]


@dataclass
class TokenSampler:
    """Holds one request's sampling settings, and remembers the picked tokens for the penalties."""

    temperature: float = 0.0
    top_p: float = 1.0
    seed: int | None = None
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    bias: Mapping[int, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not 0 <= self.temperature < math.inf or (self.seed is not None and self.seed < 0):
            raise GenerationError("temperature and seed must be finite and not negative")
        if not 0 <= self.top_p <= 1:
            raise GenerationError(f"top_p must be from 0 to 1, not {self.top_p}")
        self._random = np.random.default_rng(self.seed)
        self._picked: Counter[int] = Counter()

    @property
    def adjusts(self) -> bool:
        """Whether `adjust` would change any logit."""
        return bool(self.bias or (self._picked and (self.presence_penalty or self.frequency_penalty)))

    def adjust(self, logits: Logits) -> None:
        """Applies the bias and the penalties in place."""
        if self.bias:
            logits[list(self.bias)] += list(self.bias.values())
        if self._picked and (self.presence_penalty or self.frequency_penalty):
            counts = np.array(list(self._picked.values()))
            logits[list(self._picked)] -= self.presence_penalty + self.frequency_penalty * counts

    def pick(self, logits: Logits, floor: float = 0.0) -> int | None:
        """Samples a token at a temperature of at least `floor`. Returns None if no logit is finite."""
        picked = self.sample(logits, None, floor, probabilities=False)
        return picked.token if picked else None

    def sample(self, logits: Logits, mask: Mask | None, floor: float = 0.0, *, probabilities: bool) -> Sample | None:
        """Like `pick`, among the tokens of `mask`. Without `probabilities`, only the token and its margin are set."""
        temperature = max(self.temperature, floor)
        draw = self._random.random() if temperature else 0.0
        found = sample(np.ascontiguousarray(logits, np.float32), mask, temperature, self.top_p, draw, probabilities)
        if found is None:
            return None
        self._picked[found[0]] += 1
        return Sample(*found)


def best(logits: Logits, mask: Mask | None, *, probabilities: bool) -> Sample | None:
    """Returns the token of `mask` with the highest logit, or None if that is not finite."""
    found = sample(np.ascontiguousarray(logits, np.float32), mask, 0.0, 1.0, 0.0, probabilities)
    return found and Sample(*found)


def log_sum_exp(logits: Logits) -> float:
    """Returns log(sum(exp(logits))) without overflow."""
    found = best(logits, None, probabilities=True)
    return found.log_total if found else float(logits.max())
