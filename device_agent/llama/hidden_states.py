"""Reads a model's hidden states, which tell a span tagger what each word means in its sentence."""

import ctypes
import os
import tempfile
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from device_agent.errors import ModelError
from device_agent.llama.bindings import last_error, llama

MAX_TOKENS = 512
MAX_LOADED_ADAPTERS = 32

# The bindings do not wrap ggml. Its functions are found through libllama, which depends on it.
_tensor_name = ctypes.CFUNCTYPE(ctypes.c_char_p, ctypes.c_void_p)(("ggml_get_name", llama._lib))
_tensor_bytes = ctypes.CFUNCTYPE(ctypes.c_size_t, ctypes.c_void_p)(("ggml_nbytes", llama._lib))
_copy_tensor = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t)(
    ("ggml_backend_tensor_get", llama._lib)
)


class HiddenStates:
    """Has small contexts of its own, so that it leaves the prompt cache alone and never slows generation.

    Adapters get a second context, because llama.cpp plans its memory again whenever a context's adapter changes.
    `adopt` is given each context, to free it.
    """

    def __init__(
        self, model: llama.llama_model_p, threads: Callable[[], int], adopt: Callable[[llama.llama_context_p], None]
    ) -> None:
        self.layers: int = llama.llama_model_n_layer(model)
        self._model, self._threads, self._adopt = model, threads, adopt
        self._wanted: dict[bytes, NDArray[np.float32] | None] = {}
        self._callback = llama.ggml_backend_sched_eval_callback(self._observe)
        self._states: dict[bool, llama.llama_context_p] = {}  # by whether it has an adapter
        self._loras: dict[bytes, llama.llama_adapter_lora_p] = {}  # the last used is last; the model frees them

    def read(
        self, tokens: Sequence[int], layers: Sequence[int], lora: bytes | None = None
    ) -> list[NDArray[np.float32]]:
        """Returns the output of each of `layers`, with a row for each token. Later layers are not computed.

        `lora` is an adapter's file. It holds for this reading only, so all adapters share the model's weights.
        """
        self._wanted = {f"l_out-{layer}".encode(): None for layer in layers}
        state = self._state(has_adapter=bool(lora))
        if lora:
            self._apply(self._loaded(lora))
        llama.llama_set_n_threads(state, threads := self._threads(), threads)
        llama.llama_memory_clear(llama.llama_get_memory(state), False)
        array = (llama.llama_token * len(tokens))(*tokens)
        if status := llama.llama_decode(state, llama.llama_batch_get_one(array, len(tokens))):
            raise ModelError(f"llama.cpp failed to decode (status {status}): {last_error()}")
        found = [self._wanted[f"l_out-{layer}".encode()] for layer in layers]
        states = [each.reshape(len(tokens), -1) for each in found if each is not None and each.size % len(tokens) == 0]
        if len(states) < len(layers):
            raise ModelError("llama.cpp does not show this model's hidden states, so it cannot learn from examples")
        return states

    def _state(self, *, has_adapter: bool) -> llama.llama_context_p:
        if has_adapter not in self._states:
            parameters = llama.llama_context_default_params()
            parameters.n_ctx = parameters.n_batch = parameters.n_ubatch = MAX_TOKENS
            parameters.cb_eval = self._callback
            if not (state := llama.llama_init_from_model(self._model, parameters)):
                raise ModelError(f"llama.cpp cannot read the model's hidden states: {last_error()}")
            self._adopt(state)
            self._states[has_adapter] = state
        return self._states[has_adapter]

    def _loaded(self, data: bytes) -> llama.llama_adapter_lora_p:
        if not (lora := self._loras.pop(data, None)):
            if len(self._loras) >= MAX_LOADED_ADAPTERS:
                self._apply(None)
                llama.llama_adapter_lora_free(self._loras.pop(next(iter(self._loras))))
            with tempfile.NamedTemporaryFile(suffix=".gguf") as file:
                file.write(data)
                file.flush()
                if not (lora := llama.llama_adapter_lora_init(self._model, os.fsencode(file.name))):
                    raise ModelError(f"llama.cpp cannot load the adapter: {last_error()}")
        self._loras[data] = lora
        return lora

    def _apply(self, lora: llama.llama_adapter_lora_p | None) -> None:
        loras = (llama.llama_adapter_lora_p_ctypes * 1)(lora)  # type: ignore[misc]  # the binding's two types disagree
        scales = (ctypes.c_float * 1)(1.0)
        llama.llama_set_adapters_lora(self._states[True], loras, 1 if lora else 0, scales)

    def _observe(self, tensor: int, ask: bool, _user_data: object) -> bool:
        name = _tensor_name(tensor)
        if ask:
            return name in self._wanted
        values = np.empty(_tensor_bytes(tensor) // 4, np.float32)
        _copy_tensor(tensor, values.ctypes.data, 0, values.nbytes)
        self._wanted[name] = values
        return any(each is None for each in self._wanted.values())
