"""Reports the model's log probability for each token of an answer, from before any mask, bias or temperature."""

from typing import Any

import numpy as np

from device_agent.generation.decoding.sampling import Logits, log_sum_exp
from device_agent.generation.decoding.turn import Turn

_LOWEST = -9999.0  # what OpenAI sends for a token that is all but impossible


class LogprobRecorder:
    """Watches the logits of a turn, so that a token that was sampled needs no second pass through the model."""

    def __init__(self, turn: Turn, alternatives: int) -> None:
        self._turn, self._alternatives = turn, alternatives
        self._reported = len(turn.tokens)
        self._last: tuple[list[int], Logits] | None = None
        self._entries: dict[int, dict[str, Any]] = {}  # by the hash of all tokens up to and with this one
        turn.on_logits = self._observe

    def take(self) -> list[dict[str, Any]]:
        """Returns an entry for each token that the turn has gained since the last call."""
        tokens, start = self._turn.tokens, self._reported
        self._reported = max(start, len(tokens))
        return [self._entry_of(tokens[: at + 1]) for at in range(start, len(tokens))]

    def _observe(self, tokens: list[int], logits: Logits) -> None:
        if self._last and self._last[0] == tokens[:-1]:
            self._entries[hash(tuple(tokens))] = self._entry(self._last[1], tokens[-1])
        self._last = tokens, logits - np.float32(log_sum_exp(logits))

    def _entry_of(self, tokens: list[int]) -> dict[str, Any]:
        if entry := self._entries.get(hash(tuple(tokens))):
            return entry
        if not self._last or self._last[0] != tokens[:-1]:  # it was forced, so the model has not been asked
            self._turn.logits_after(tokens[:-1])
        assert self._last
        return self._entry(self._last[1], tokens[-1])

    def _entry(self, row: Logits, token: int) -> dict[str, Any]:
        def described(each: int) -> dict[str, Any]:
            data = self._turn.codec.bytes_of(each)
            logprob = min(float(row[each]), 0.0) if row[each] > _LOWEST else _LOWEST
            return {"token": data.decode(errors="replace"), "logprob": logprob, "bytes": list(data)}

        best = np.argpartition(-row, self._alternatives)[: self._alternatives].tolist()
        return described(token) | {
            "top_logprobs": [described(each) for each in sorted(best, key=lambda each: -row[each])]
        }
