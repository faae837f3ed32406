"""Runs a model with llama.cpp."""

import os
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from device_agent.errors import ModelError
from device_agent.llama.bindings import last_error, llama
from device_agent.llama.branches import BATCH, Continuations, Tokens
from device_agent.llama.cache.prefix_files import PrefixFile
from device_agent.llama.cache.shared import SEQUENCES, DecodeJob, SharedCache
from device_agent.llama.cache.single import SingleCache
from device_agent.llama.cores import FreeCores, half_of_processors
from device_agent.llama.hidden_states import HiddenStates
from device_agent.llama.lanes import MAX_LANES, Lanes
from device_agent.llama.tokenizer import LlamaTokenizer

MIN_PREFIX = 32  # tokens; a shorter one is not worth keeping

_RECURRENT_SEQUENCES = 9  # each holds a whole copy of the model's state
_BF16 = 30  # ggml's number for this type
_MAX_BF16_CONTEXT = 8192  # without flash attention, a batch's scores for the whole context are in memory at once
_RUNTIME = version("llama-cpp-python")
_ROWS = 32  # of logits, that one lane holds at a time

_Between = Callable[[], None] | None
_Rows = dict[Tokens, NDArray[np.float32]]


class LlamaEngine:
    """A model and its context, which turn tokens into logits. Threads that share it each hold one of its `lanes`."""

    def __init__(
        self, path: Path, context: int, threads: int | None, gpu_layers: int | None = None, *, repack: bool = True
    ) -> None:
        """By default, each free core gets a thread, and all layers go to the GPU if llama.cpp was built for one."""
        last_error()  # forget any earlier one
        self._count_threads = FreeCores().count if threads is None else lambda: threads
        self.threads = threads or half_of_processors()  # for work that cannot change its number as it goes
        loading = llama.llama_model_default_params()
        loading.use_extra_bufts = repack
        if gpu_layers and not llama.llama_supports_gpu_offload():
            raise ModelError("GPU layers were asked for, but this build of llama-cpp-python finds no GPU")
        if gpu_layers is not None:
            loading.n_gpu_layers = gpu_layers
        status = path.stat() if path.exists() else None
        self._key = repr([path.resolve(), status and (status.st_ino, status.st_size, status.st_mtime_ns)])
        model = llama.llama_model_load_from_file(os.fsencode(path), loading)
        if not model:
            raise ModelError(f"llama.cpp cannot load {path}: {last_error()}")
        self.context: int = min(context, llama.llama_model_n_ctx_train(model) or context)
        parameters = llama.llama_context_default_params()
        parameters.n_ctx = self.context
        parameters.n_batch = parameters.n_ubatch = BATCH
        can_rewind = not (llama.llama_model_is_recurrent(model) or llama.llama_model_is_hybrid(model))
        parameters.n_seq_max, parameters.kv_unified = SEQUENCES if can_rewind else _RECURRENT_SEQUENCES, True
        parameters.n_threads = parameters.n_threads_batch = self.threads
        on_gpu = gpu_layers != 0 and llama.llama_supports_gpu_offload()
        if attends_in_bf16() and not on_gpu and self.context <= _MAX_BF16_CONTEXT:
            parameters.flash_attn_type = llama.LLAMA_FLASH_ATTN_TYPE_DISABLED
            parameters.type_k = parameters.type_v = _BF16
        self._key += f" {_RUNTIME} {parameters.type_k}"
        if llama.llama_model_has_encoder(model) or not (state := llama.llama_init_from_model(model, parameters)):
            reason = "it is not a decoder-only model" if llama.llama_model_has_encoder(model) else last_error()
            llama.llama_model_free(model)
            raise ModelError(f"llama.cpp cannot run {path}: {reason}")
        vocab = llama.llama_model_get_vocab(model)
        assert vocab, "a loaded model has a vocabulary"
        self._model, self._state, self._states = model, state, [state]
        self.tokenizer = LlamaTokenizer(vocab)
        self.size: int = llama.llama_vocab_n_tokens(vocab)
        self._cache: SharedCache | SingleCache
        if can_rewind and not llama.llama_model_n_swa(model):
            self._cache = shared = SharedCache(state, self.size)
            self.lanes = Lanes(MAX_LANES, shared.step, shared.leave)
        else:
            self._cache = SingleCache(state, self.size, can_rewind=can_rewind)
            self.lanes = Lanes(1, lambda _jobs: None, lambda _lane: None)
        self._on_disk: set[Path] = set()
        self.close = weakref.finalize(self, _free, self._states, model)
        self.close.atexit = False  # a daemon thread may still be decoding then

    def cached(self, tokens: list[int]) -> int:
        """Returns how many of `tokens` need no decoding."""
        return self._cache.cached(tokens[:-1] if isinstance(self._cache, SharedCache) else tokens)

    def logits_after(self, tokens: list[int], between: _Between = None) -> NDArray[np.float32]:
        """Returns the logits that follow `tokens`. They are valid until the next call.

        Only what the cache lacks is decoded, so this one method appends, rewinds and reuses a prefix.
        `between` is called between batches, and may raise to give up.
        """
        return self.logits_ahead(tokens, (), between)[()]

    def logits_ahead(self, tokens: list[int], guesses: Sequence[Tokens], between: _Between = None) -> _Rows:
        """Returns the logits that follow `tokens`, under the key `()`, and from the same batch those after each guess.

        A model that cannot cut its cache back ignores the guesses.
        """
        with self.lanes.enter():
            if isinstance(self._cache, SharedCache):
                return self._run(DecodeJob(tokens, [(), *guesses]), between)
            self._set_threads()
            return {(): self._cache.logits_after(tokens, between)}

    @contextmanager
    def branches(self, prompt: list[int], between: _Between = None) -> Iterator[Continuations]:
        """Yields a way to decode many continuations of `prompt` at once."""
        with self.lanes.enter():
            if isinstance(self._cache, SharedCache):
                yield _SharedBranches(prompt, lambda job: self._run(job, between))
            else:
                self._set_threads()
                with self._cache.branches(prompt, between) as branches:
                    yield branches

    def keep_prefix(self, tokens: Sequence[int], between: _Between = None, folder: Path | None = None) -> int:
        """Puts the start of many prompts into the cache, and keeps a copy in memory when others take its place.

        With `folder`, it is also kept on disk, so it must hold no user's text. Returns how many tokens were decoded.
        """
        cache, prefix, decoded = self._cache, tuple(tokens), 0
        if not isinstance(cache, SharedCache) or not MIN_PREFIX <= len(prefix) < self.context:
            return 0
        with self.lanes.enter():
            file = PrefixFile(folder, f"{self._key} {prefix}") if folder else None
            if not cache.restore(prefix):
                if file and (data := file.read()) and cache.restore(prefix, data):
                    self._on_disk.add(file.path)
                else:
                    self._on_disk -= {file.path} if file else set()
                    decoded = len(prefix) - cache.cached(prefix)
                    self._run(DecodeJob(prefix, [()]), between)
            if cache.restore(prefix) and file and file.path not in self._on_disk:
                self._on_disk.add(file.path)
                file.write(cache.saved(prefix))
        return decoded

    def recall_prefix(self, tokens: Sequence[int]) -> None:
        """Like `keep_prefix`, but decodes nothing. Call it before a prompt that may need it, and again afterwards."""
        if isinstance(self._cache, SharedCache) and len(tokens) >= MIN_PREFIX:
            with self.lanes.enter():
                self._cache.restore(tuple(tokens))

    @cached_property
    def hidden_states(self) -> HiddenStates:
        """The reader of this model's hidden states. It takes memory only once it is used."""
        return HiddenStates(self._model, self._count_threads, self._states.append)

    def _run(self, job: DecodeJob, between: _Between) -> _Rows:
        while True:
            self._set_threads()
            self.lanes.submit(job)
            if job.error:
                raise job.error
            if not job.missing:
                return job.rows
            if between:
                between()

    def _set_threads(self) -> None:
        llama.llama_set_n_threads(self._state, threads := self._count_threads(), threads)


@dataclass
class _SharedBranches:
    prompt: list[int]
    run: Callable[[DecodeJob], _Rows]
    takes_drafts = True

    def logits(self, continuations: Sequence[Tokens]) -> Iterator[NDArray[np.float32]]:
        for start in range(0, len(continuations), _ROWS):
            part, near = continuations[start : start + _ROWS], continuations[max(0, start - _ROWS) : start + 2 * _ROWS]
            yield from map(self.run(DecodeJob(self.prompt, part, near)).__getitem__, part)

    def share(self, start: Tokens) -> None:
        """The tree shares it within the batch."""


def attends_in_bf16() -> bool:
    """Returns whether this processor multiplies BF16. Plain attention in BF16 then beats flash attention in F16."""
    return b"AVX512_BF16 = 1" in llama.llama_print_system_info()


def _free(states: list[llama.llama_context_p], model: llama.llama_model_p) -> None:
    for state in states:
        llama.llama_free(state)
    llama.llama_model_free(model)
