"""Saves a recurrent model's state along its sequence, because that state cannot be cut back to an earlier token.

A checkpoint holds only the recurrent layers. The keys and values of a hybrid model's attention stay in the context.
"""

import ctypes
from itertools import pairwise

from device_agent.llama.bindings import llama

MAX_CHECKPOINTS = 16
MAX_BYTES = 256 << 20  # of all checkpoints, unless that leaves fewer than `_FEWEST`

_FEWEST = 3
_PARTIAL = llama.LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY


class Checkpoints:
    """The states of sequence 0, each by the number of tokens that came before it."""

    def __init__(self, state: llama.llama_context_p) -> None:
        self._state = state
        self._saved: dict[int, ctypes.Array[ctypes.c_uint8]] = {}

    def nearest(self, length: int) -> int:
        """Returns the last checkpoint within `length` tokens, or 0."""
        return max((each for each in self._saved if each <= length), default=0)

    def save(self, length: int) -> None:
        """Saves the current state. To make room, it drops the checkpoint that spares the fewest tokens."""
        size = llama.llama_state_seq_get_size_ext(self._state, 0, _PARTIAL)
        while len(self._saved) >= min(MAX_CHECKPOINTS, max(_FEWEST, MAX_BYTES // max(size, 1))):
            del self._saved[min(pairwise([0, *sorted(self._saved)]), key=lambda pair: pair[1] - pair[0])[1]]
        data = (ctypes.c_uint8 * size)()
        if llama.llama_state_seq_get_data_ext(self._state, data, size, 0, _PARTIAL) == size:
            self._saved[length] = data

    def restore(self, length: int) -> bool:
        """Returns to a checkpoint, and forgets the later ones."""
        self.forget_after(length)
        data = self._saved[length]
        return int(llama.llama_state_seq_set_data_ext(self._state, data, len(data), 0, _PARTIAL)) == len(data)

    def forget_after(self, length: int) -> None:
        self._saved = {each: data for each, data in self._saved.items() if each <= length}
