"""Mirrors llama.cpp's KV cache as a trie of tokens, so that all sequences which start alike share their cells.

Each node is one cell. Each leaf has a llama.cpp sequence, which holds the path from the root to that leaf.
"""

import ctypes
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from device_agent.errors import ModelError
from device_agent.llama.bindings import last_error, llama
from device_agent.llama.branches import BATCH


@dataclass(eq=False, slots=True, repr=False)
class TokenNode:
    """`key` is its token, except in a second copy of a node, which is decoded only for its logits and never found."""

    token: int
    key: object
    depth: int
    parent: "TokenNode | None"
    children: "dict[object, TokenNode]" = field(default_factory=dict)

    def follow(self, tokens: Iterable[int]) -> "TokenNode":
        """Returns the deepest node on the path that `tokens` take from here."""
        node = self
        for token in tokens:
            if (child := node.children.get(token)) is None:
                break
            node = child
        return node

    def upwards(self) -> "Iterator[TokenNode]":
        """Yields this node and those above it, without the root."""
        node = self
        while node.parent:
            yield node
            node = node.parent


class TokenTree:
    """Tokens are added, and then decoded in one batch. Nothing may be removed, saved or loaded in between."""

    def __init__(self, state: llama.llama_context_p, size: int) -> None:
        self._state, self._memory, self._size = state, llama.llama_get_memory(state), size
        self.clear()

    def clear(self) -> None:
        llama.llama_memory_clear(self._memory, False)
        self.root, self.free_cells = TokenNode(0, 0, 0, None), int(llama.llama_n_ctx(self._state))
        self._spare, *self._free = range(llama.llama_n_seq_max(self._state))
        self._leaves: dict[TokenNode, int] = {}
        self.added: dict[TokenNode, list[int]] = {}  # not decoded yet; `decode` notes the sequences of each

    @property
    def free_sequences(self) -> int:
        return len(self._free)

    def can_extend(self, node: TokenNode) -> bool:
        """Returns whether there is a sequence for tokens that follow `node`."""
        return node in self._leaves or bool(self._free)

    def add(self, node: TokenNode, tokens: Sequence[int]) -> TokenNode:
        """Adds `tokens` below `node`, and returns the last. There must be room for them."""
        sequence = self._leaves.pop(node) if node in self._leaves else self._copy(node, self._free.pop())
        new = list(self._grow(node, tokens))
        self.added |= {each: [] for each in new}
        self._leaves[new[-1]] = sequence
        return new[-1]

    def decode(self, wanted: Sequence[TokenNode]) -> list[NDArray[np.float32]]:
        """Decodes all that was added, and returns the logits after each of `wanted`. After an error, call `clear`."""
        for leaf, sequence in self._leaves.items():
            for node in leaf.upwards():
                if node not in self.added:
                    break
                self.added[node].append(sequence)
        batch = llama.llama_batch_init(BATCH, 0, len(self._leaves))
        places, read = {node: at for at, node in enumerate(self.added)}, set(wanted)
        try:
            for at, (node, sequences) in enumerate(self.added.items()):
                batch.token[at], batch.pos[at] = node.token, node.depth - 1
                batch.n_seq_id[at], batch.logits[at] = len(sequences), node in read
                for index, sequence in enumerate(sequences):
                    batch.seq_id[at][index] = sequence
            batch.n_tokens, self.added = len(places), {}
            if status := llama.llama_decode(self._state, batch):
                raise ModelError(f"llama.cpp failed to decode (status {status}): {last_error()}")
        finally:
            llama.llama_batch_free(batch)
        return [self._row(places[node]) for node in wanted]

    def keep_only(self, live: set[TokenNode]) -> None:
        """Removes the nodes that are not in `live`, which must hold each of its nodes' parents."""
        for leaf in [each for each in self._leaves if each not in live]:
            node, sequence = leaf, self._leaves.pop(leaf)
            while node.parent and not node.children and node not in live:
                del node.parent.children[node.key]
                node, self.free_cells = node.parent, self.free_cells + 1
            if node.parent and not node.children:
                llama.llama_memory_seq_rm(self._memory, sequence, node.depth, -1)
                self._leaves[node] = sequence
            else:
                self._drop(sequence)

    def save(self, node: TokenNode) -> bytes:
        """Returns the keys and values of the path to `node`."""
        self._copy(node, self._spare)
        data = (ctypes.c_uint8 * llama.llama_state_seq_get_size(self._state, self._spare))()
        llama.llama_state_seq_get_data(self._state, data, len(data), self._spare)
        llama.llama_memory_seq_rm(self._memory, self._spare, -1, -1)
        return bytes(data)

    def load(self, tokens: Sequence[int], data: bytes) -> TokenNode | None:
        """Puts back what `save` gave for `tokens`. Returns None if there is no room, or if llama.cpp refuses it."""
        if len(tokens) > self.free_cells or not self._free:
            return None
        node, sequence = self.root.follow(tokens), self._free.pop()
        array = (ctypes.c_uint8 * len(data)).from_buffer_copy(data)
        is_read = llama.llama_state_seq_set_data(self._state, array, len(data), sequence)
        if not is_read or llama.llama_memory_seq_pos_max(self._memory, sequence) != len(tokens) - 1:
            last_error()
            self._drop(sequence)
            return None
        if node.parent:  # the tree has the start already
            llama.llama_memory_seq_rm(self._memory, sequence, 0, node.depth)
            self._copy(node, sequence)
        if node in self._leaves:
            self._drop(self._leaves.pop(node))
        *_, last = self._grow(node, tokens[node.depth :])
        self._leaves[last] = sequence
        return last

    def _grow(self, node: TokenNode, tokens: Sequence[int]) -> Iterator[TokenNode]:
        for token in tokens:
            key = object() if token in node.children else token
            node.children[key] = child = TokenNode(token, key, node.depth + 1, node)
            self.free_cells -= 1
            yield (node := child)

    def _copy(self, node: TokenNode, sequence: int) -> int:
        """Makes `sequence` hold what has been decoded of the path to `node`."""
        leaf = node
        while leaf.children:
            leaf = next(iter(leaf.children.values()))
        if node.parent:
            llama.llama_memory_seq_cp(self._memory, self._leaves[leaf], sequence, 0, node.depth)
        return sequence

    def _drop(self, sequence: int) -> None:
        llama.llama_memory_seq_rm(self._memory, sequence, -1, -1)
        self._free.append(sequence)

    def _row(self, index: int) -> NDArray[np.float32]:
        if not (row := llama.llama_get_logits_ith(self._state, index)):
            raise ModelError("this model gives no logits, so it cannot generate text")
        return np.ctypeslib.as_array(ctypes.cast(row, ctypes.POINTER(ctypes.c_float)), (self._size,)).copy()
