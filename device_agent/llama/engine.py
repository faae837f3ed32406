"""Runs a model with llama.cpp."""

import ctypes
import os
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from device_agent.errors import ModelError
from device_agent.llama.bindings import last_error, llama
from device_agent.llama.branches import BATCH, Branches
from device_agent.llama.checkpoints import Checkpoints
from device_agent.llama.hidden_states import HiddenStates
from device_agent.llama.tokenizer import LlamaTokenizer

_BRANCHES = 48
_RECURRENT_BRANCHES = 8  # each holds a whole copy of the model's state
_PROMPT = 16  # this many new tokens at once are taken for a prompt, which a later call is likely to continue
_OPENING = 4  # tokens at the end of a prompt, which a template may write differently in the next turn


class LlamaEngine:
    """A model and its context, which turn tokens into logits. Threads must not share it."""

    def __init__(
        self, path: Path, context: int, threads: int, gpu_layers: int | None = None, *, repack: bool = True
    ) -> None:
        """By default, all layers go to the GPU if llama.cpp was built for one."""
        last_error()  # forget any earlier one
        loading = llama.llama_model_default_params()
        loading.use_extra_bufts = repack
        if gpu_layers and not llama.llama_supports_gpu_offload():
            raise ModelError("GPU layers were asked for, but this build of llama-cpp-python finds no GPU")
        if gpu_layers is not None:
            loading.n_gpu_layers = gpu_layers
        model = llama.llama_model_load_from_file(os.fsencode(path), loading)
        if not model:
            raise ModelError(f"llama.cpp cannot load {path}: {last_error()}")
        self.context: int = min(context, llama.llama_model_n_ctx_train(model) or context)
        parameters = llama.llama_context_default_params()
        parameters.n_ctx = self.context
        parameters.n_batch = parameters.n_ubatch = BATCH
        self._can_rewind = not (llama.llama_model_is_recurrent(model) or llama.llama_model_is_hybrid(model))
        parameters.n_seq_max, parameters.kv_unified = 1 + (_BRANCHES if self._can_rewind else _RECURRENT_BRANCHES), True
        parameters.n_threads = parameters.n_threads_batch = threads
        if llama.llama_model_has_encoder(model) or not (state := llama.llama_init_from_model(model, parameters)):
            reason = "it is not a decoder-only model" if llama.llama_model_has_encoder(model) else last_error()
            llama.llama_model_free(model)
            raise ModelError(f"llama.cpp cannot run {path}: {reason}")
        vocab = llama.llama_model_get_vocab(model)
        assert vocab, "a loaded model has a vocabulary"
        self._model, self._state, self.threads = model, state, threads
        self._states = [state]
        self.tokenizer = LlamaTokenizer(vocab)
        self._memory = llama.llama_get_memory(state)
        self._cached: list[int] = []  # the tokens whose keys and values the context holds
        self._checkpoints = None if self._can_rewind else Checkpoints(state)
        self.size: int = llama.llama_vocab_n_tokens(vocab)
        self.close = weakref.finalize(self, _free, self._states, model)
        self.close.atexit = False  # a daemon thread may still be decoding then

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
        return np.ctypeslib.as_array(ctypes.cast(row, ctypes.POINTER(ctypes.c_float)), (self.size,))

    @contextmanager
    def branches(self, prompt: list[int], between: Callable[[], None] | None = None) -> Iterator[Branches]:
        """Decodes `prompt`, and yields a way to decode many continuations of it at once."""
        self.logits_after(prompt, between)
        branches = Branches(self._state, self.size, len(prompt), can_rewind=self._can_rewind)
        try:
            yield branches
        finally:
            branches.clear()

    @cached_property
    def hidden_states(self) -> HiddenStates:
        """The reader of this model's hidden states. It takes memory only once it is used."""
        reader = HiddenStates(self._model, self.threads)
        self._states.append(reader.state)
        return reader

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


def _free(states: list[llama.llama_context_p], model: llama.llama_model_p) -> None:
    for state in states:
        llama.llama_free(state)
    llama.llama_model_free(model)
