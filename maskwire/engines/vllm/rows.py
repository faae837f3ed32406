"""Keeps a matcher for each request in a worker's batch, and masks the batch. It imports nothing of vLLM.

An exception here would stop the whole server. So a row that fails may only end its text, and the scheduler's check then
fails that one request.
"""

import logging
from collections.abc import Callable, Sequence
from typing import Any

import torch

from maskwire.engines.tensors import allow_only, mask_in_place
from maskwire.engines.vllm.admitted import AdmittedRequest
from maskwire.errors import MaskwireError
from maskwire.matching.grammar import Matcher
from maskwire.matching.vocabulary import Vocabulary

_log = logging.getLogger(__name__)


class MaskedRow:
    """One request's matcher. vLLM may resume a request with any tokens, or take some back."""

    def __init__(self, params: Any, vocabulary: Vocabulary) -> None:
        self._start: Matcher | None = None
        try:
            self._start = AdmittedRequest.read(params).constraint(vocabulary).matcher()
        except Exception:
            _log.exception("a request's schema cannot be opened")
        self._matcher: Matcher | None = None
        self._count, self._last = 0, -1

    def after(self, count: int, last: int, tokens: Callable[[], Sequence[int]]) -> Matcher | None:
        """Return the matcher after `count` tokens, of which `last` is the last, or None if they are not legal.

        `tokens` reads all of them. It is called only if this step does not follow the one before.
        """
        if self._start is None:
            return None
        matcher, self._matcher = self._matcher, None
        try:
            if matcher and count == self._count + 1:
                matcher.advance(last)
            elif not (matcher and (count, last) == (self._count, self._last)):
                matcher = self._start.copy()
                for token in tokens() if count else ():
                    matcher.advance(token)
        except (MaskwireError, OverflowError, ValueError):
            return None
        self._matcher, self._count, self._last = matcher, count, last
        return matcher


def mask_rows(logits: torch.Tensor, matchers: dict[int, Matcher | None], vocabulary: Vocabulary) -> None:
    """Mask the rows that `matchers` has. One whose matcher is None has failed, and may only end."""
    mask_in_place(logits, [matchers.get(row) for row in range(len(logits))], vocabulary)
    allow_only(logits, [row for row, matcher in matchers.items() if matcher is None], vocabulary.eos_ids[0])


class ListedBatch:
    """The batch of vLLM's first model runner, in which each row's tokens are a list that vLLM extends."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self.rows: dict[int, tuple[MaskedRow, list[int]]] = {}

    def new_row(self, params: Any, _prompt: object, tokens: list[int]) -> tuple[MaskedRow, list[int]] | None:
        return (MaskedRow(params, self._vocabulary), tokens) if AdmittedRequest.is_in(params) else None

    def apply(self, logits: torch.Tensor) -> None:
        if self.rows:
            matchers = {
                index: row.after(len(tokens), tokens[-1] if tokens else -1, tokens.copy)
                for index, (row, tokens) in self.rows.items()
                if index < len(logits)
            }
            mask_rows(logits, matchers, self._vocabulary)


class SlottedBatch:
    """The batch of vLLM's second model runner, in which each request has a slot, and its tokens are on the device."""

    def __init__(self, vocabulary: Vocabulary, requests: Any) -> None:
        """`requests` is vLLM's `LogitsProcRequestState`."""
        self._vocabulary, self._requests = vocabulary, requests
        self._slots: dict[int, MaskedRow] = {}

    def add(self, slot: int, params: Any) -> bool:
        """Give a slot to a new request. Returns whether that request is masked."""
        self._slots.pop(slot, None)
        if AdmittedRequest.is_in(params):
            self._slots[slot] = MaskedRow(params, self._vocabulary)
        return slot in self._slots

    def apply(self, logits: torch.Tensor, step: Any) -> None:
        """`step` is vLLM's `LogitsContext`. There is one row for each request, as nothing is decoded speculatively."""
        slots = {row: slot for row, slot in enumerate(step.idx_mapping_np.tolist()) if slot in self._slots}
        if slots:
            # This waits for the GPU. Two numbers for each row are all that comes to the host.
            inputs, positions = torch.stack([step.input_ids.long(), step.pos.long()]).tolist()
            matchers = {row: self._matcher(slot, inputs[row], positions[row]) for row, slot in slots.items()}
            mask_rows(logits, matchers, self._vocabulary)

    def _matcher(self, slot: int, last: int, position: int) -> Matcher | None:
        start = int(self._requests.prompt_len.np[slot])
        count = max(0, position + 1 - start)  # 0 inside a prompt too, where vLLM discards the sampled token

        def tokens() -> list[int]:
            earlier: list[int] = self._requests.all_token_ids.gpu[slot, start:position].tolist()
            return [*earlier, last]

        return self._slots[slot].after(count, last, tokens)
