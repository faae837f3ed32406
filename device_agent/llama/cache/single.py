"""The cache of a model with recurrent layers or a sliding window. It holds one sequence, for one lane at a time."""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from device_agent.errors import ModelError
from device_agent.llama.bindings import last_error, llama
from device_agent.llama.branches import BATCH, Branches
from device_agent.llama.cache.checkpoints import Checkpoints

_PROMPT = 16  # this many new tokens at once are taken for a prompt, which a later call is likely to continue
_OPENING = 4  # tokens at the end of a prompt, which a template may write differently in the next turn


class SingleCache:
    """Without `can_rewind`, it goes back to a checkpoint instead of cutting the sequence."""

    def __init__(self, state: llama.llama_context_p, size: int, *, can_rewind: bool) -> None:
        self._state, self._memory, self._size = state, llama.llama_get_memory(state), size
        self._can_rewind = can_rewind
        self._cached: list[int] = []  # the tokens whose keys and values the context holds
        self._checkpoints = None if can_rewind else Checkpoints(state)

    def cached(self, tokens: list[int]) -> int:
        """Returns how many of `tokens` need no decoding."""
        shared = self._shared(tokens)
        if shared == len(self._cached):
            return shared
        if self._checkpoints:
            return self._checkpoints.nearest(shared)
        # A sliding window may have dropped the start.
        return shared if llama.llama_memory_seq_pos_min(self._memory, 0) == 0 else 0

    def logits_after(self, tokens: list[int], between: Callable[[], None] | None = None) -> NDArray[np.float32]:
        """Returns the logits that follow `tokens`. They are not a copy, and are valid until the next call.

        Only what differs from the previous call is decoded, so this one method appends, rewinds and reuses a prefix.
        `between` is called between batches, and may raise to give up.
        """
        shared, kept = self._shared(tokens), self.cached(tokens)
        previous, self._cached = self._cached, []  # until decoding has succeeded, the cache is not to be trusted
        if not kept or (kept < len(previous) and not self._rewind(kept)):
            llama.llama_memory_clear(self._memory, False)
            kept = 0
        saves = self._plan_checkpoints(kept, shared, len(tokens))
        for start, end in pairwise(sorted({*range(kept, len(tokens), BATCH), *saves, len(tokens)})):
            if between and start > kept:
                self._cached = tokens[:start]
                between()
                self._cached = []
            array = (llama.llama_token * (end - start))(*tokens[start:end])
            if status := llama.llama_decode(self._state, llama.llama_batch_get_one(array, len(array))):
                raise ModelError(f"llama.cpp failed to decode (status {status}): {last_error()}")
            if self._checkpoints and (end in saves or end - self._checkpoints.nearest(end) >= BATCH):
                self._checkpoints.save(end)
        self._cached = tokens.copy()
        if not (row := llama.llama_get_logits_ith(self._state, -1)):
            raise ModelError("this model gives no logits, so it cannot generate text")
        return np.ctypeslib.as_array(ctypes.cast(row, ctypes.POINTER(ctypes.c_float)), (self._size,))

    @contextmanager
    def branches(self, prompt: list[int], between: Callable[[], None] | None = None) -> Iterator[Branches]:
        """Decodes `prompt`, and yields a way to decode many continuations of it at once."""
        self.logits_after(prompt, between)
        branches = Branches(self._state, self._size, len(prompt), can_rewind=self._can_rewind)
        try:
            yield branches
        finally:
            branches.clear()

    def _shared(self, tokens: list[int]) -> int:
        # The last token is always decoded, because removing tokens from the cache leaves the logits stale.
        length = min(len(self._cached), len(tokens) - 1)
        if tokens[:length] == self._cached[:length]:
            return length
        return next(index for index in range(length) if tokens[index] != self._cached[index])

    def _rewind(self, length: int) -> bool:
        if self._checkpoints and not self._checkpoints.restore(length):
            return False
        return bool(llama.llama_memory_seq_rm(self._memory, 0, length, -1))

    def _plan_checkpoints(self, kept: int, shared: int, length: int) -> set[int]:
        """Returns the places to save: where this call left the last one, and the end of a prompt."""
        if not self._checkpoints:
            return set()
        self._checkpoints.forget_after(kept)
        ends = (length - _OPENING, length) if length - kept >= _PROMPT else ()
        return {each for each in (shared, *ends) if each > kept}
