"""Decodes many short continuations of one prompt side by side, each in a sequence of its own."""

import ctypes
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from device_agent.errors import ModelError, PromptTooLong
from device_agent.llama.bindings import last_error, llama

BATCH = 256

Tokens = tuple[int, ...]


def common_start(one: list[int], other: list[int]) -> list[int]:
    return [token for token, _ in takewhile(lambda pair: pair[0] == pair[1], zip(one, other, strict=False))]


class Continuations(Protocol):
    """Gives the logits after any tokens that follow one prompt."""

    @property
    def takes_drafts(self) -> bool:
        """Whether continuations of one call share their common starts, so that a longer one costs only its end."""

    def logits(self, continuations: Sequence[Tokens]) -> Iterator[NDArray[np.float32]]: ...

    def share(self, start: Tokens) -> None:
        """Says that many of the next continuations begin with `start`, so that it is decoded only once."""


class Branches:
    """Continuations of the prompt in sequence 0. They share the prompt's cache, and each other's common starts."""

    takes_drafts = False

    def __init__(self, state: llama.llama_context_p, size: int, prompt_length: int, *, can_rewind: bool) -> None:
        self._state, self._memory, self._size = state, llama.llama_get_memory(state), size
        self._start, self._can_rewind = prompt_length, can_rewind
        self._room = llama.llama_n_ctx(state) - prompt_length
        self._free = list(range(1, llama.llama_n_seq_max(state)))
        self._width = max(1, len(self._free) // 2)  # the other half keeps what the next batch continues
        self._held: dict[int, Tokens] = {}  # by sequence, the least recently used first
        self.decoded = 0

    def logits(self, continuations: Sequence[Tokens]) -> Iterator[NDArray[np.float32]]:
        """Yields the logits that follow each continuation. A row is valid until the next one is taken."""
        pending = list(reversed(continuations))
        while pending:
            batch: list[tuple[int, Tokens, int]] = []  # a sequence, its tokens, and how many of them it already holds
            new = 0
            while pending and len(batch) < self._width:
                tokens = pending[-1]
                parent, shared = self._nearest(tokens, {sequence for sequence, _, _ in batch})
                if batch and new + len(tokens) - shared > BATCH:
                    break
                if (sequence := self._fork(parent, shared, tokens, batch)) is None:
                    break
                pending.pop()
                while len(tokens) - shared > BATCH:
                    self._decode([(sequence, tokens[: shared + BATCH], shared)])
                    shared += BATCH
                batch.append((sequence, tokens, shared))
                new += len(tokens) - shared
            if not batch:
                raise PromptTooLong("the prompt leaves no room for a value: use a larger context")
            for index in self._decode(batch):
                row = llama.llama_get_logits_ith(self._state, index)
                yield np.ctypeslib.as_array(ctypes.cast(row, ctypes.POINTER(ctypes.c_float)), (self._size,))

    def share(self, start: Tokens) -> None:
        next(self.logits([start]))

    def clear(self) -> None:
        """Removes every continuation from the cache."""
        for sequence in list(self._held):
            self._drop(sequence)

    def _nearest(self, tokens: Tokens, undecoded: set[int]) -> tuple[int, int]:
        """Returns the sequence that holds the longest start of `tokens`, and the length of that start."""
        best = 0, 0
        for sequence, held in self._held.items():
            if sequence not in undecoded:
                limit = min(len(held), len(tokens) - 1)
                shared = next((at for at in range(limit) if held[at] != tokens[at]), limit)
                if shared > best[1] and (self._can_rewind or shared == len(held)):
                    best = sequence, shared
        return best

    def _fork(self, parent: int, shared: int, tokens: Tokens, batch: list[tuple[int, Tokens, int]]) -> int | None:
        """Copies the start of `parent` into a free sequence. Returns None if only `batch` could make room."""
        in_use = {parent, *(sequence for sequence, _, _ in batch)}
        while not self._free or self._cells(tokens) > self._room:
            if (oldest := next((sequence for sequence in self._held if sequence not in in_use), None)) is None:
                return None
            self._drop(oldest)
        if parent:
            self._held[parent] = self._held.pop(parent)
        sequence = self._free.pop()
        llama.llama_memory_seq_cp(self._memory, parent, sequence, 0, self._start + shared)
        self._held[sequence] = tokens
        return sequence

    def _cells(self, tokens: Tokens) -> int:
        """An upper bound on the cache's cells, as sequences that start alike may have been decoded apart."""
        return len(tokens) + sum(map(len, self._held.values()))

    def _drop(self, sequence: int) -> None:
        llama.llama_memory_seq_rm(self._memory, sequence, -1, -1)
        del self._held[sequence]
        self._free.append(sequence)

    def _decode(self, parts: list[tuple[int, Tokens, int]]) -> list[int]:
        """Decodes what each sequence lacks, and returns the index of each one's last token in the batch."""
        batch, lasts, count = llama.llama_batch_init(BATCH, 0, 1), [], 0
        try:
            for sequence, tokens, shared in parts:
                for at in range(shared, len(tokens)):
                    batch.token[count], batch.pos[count] = tokens[at], self._start + at
                    batch.n_seq_id[count], batch.seq_id[count][0] = 1, sequence
                    batch.logits[count] = at == len(tokens) - 1
                    count += 1
                lasts.append(count - 1)
            batch.n_tokens = count
            if status := llama.llama_decode(self._state, batch):
                raise ModelError(f"llama.cpp failed to decode (status {status}): {last_error()}")
        finally:
            llama.llama_batch_free(batch)
        self.decoded += count
        return lasts
