"""Shows images to a model, through llama.cpp's multimodal library (mtmd)."""

import ctypes
import os
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from device_agent.errors import MediaError, ModelError, PromptTooLong
from device_agent.llama import bindings
from device_agent.llama.bindings import last_error, llama
from device_agent.llama.branches import BATCH
from device_agent.llama.engine import LlamaEngine
from maskwire import VocabularyError
from maskwire.tokenizers.gguf_header import read_header

IMAGE = -1  # stands for one position of an image in a list of tokens
MAX_IMAGE_TOKENS = 1024  # of a model that takes images of any size
MAX_TILES = 4  # of a model that cuts them into tiles
SIDE_BY_SIDE = 16  # continuations that are decoded at once

_MISSING_LIBRARY = (
    "this build of llama-cpp-python cannot read images, as it was built without its multimodal library. "
    "In a checkout, run make with IMAGES=1. Otherwise, leave -DLLAVA_BUILD=OFF out of CMAKE_ARGS, and run: "
    "pip install --force-reinstall --no-deps --no-cache-dir llama-cpp-python==0.3.38"
)

Logits = NDArray[np.float32]
Pixels = NDArray[np.uint8]  # rows, columns and RGB
Patches = NDArray[np.float32]  # what the projector made of some squares of an image: one vector for each
Part = list[int] | Pixels | Patches


class TileGrid(NamedTuple):
    """The geometry of a projector that turns a square tile into a grid of patches."""

    pixels: int  # along a side of the tile
    patches: int
    patch_pixels: int


@cache
def library() -> Any:
    """Returns the bindings of mtmd. Raises ModelError if llama-cpp-python was built without it."""
    try:
        import llama_cpp.mtmd_cpp as mtmd
    except FileNotFoundError:
        raise ModelError(_MISSING_LIBRARY) from None
    mtmd.mtmd_helper_log_set(bindings._callback, ctypes.c_void_p())
    return mtmd


class Projector:
    """A model's image encoder, with a context of its own. `show` starts a prompt, and the other methods continue it.

    Threads must not share it, and it is valid only while the engine is open.
    """

    def __init__(self, engine: LlamaEngine, path: str | os.PathLike[str]) -> None:
        self.path, self.context, self._size = Path(path), engine.context, engine.size
        self._mtmd = mtmd = library()
        if not engine.close.alive:
            raise ModelError("the model is closed")
        try:  # our reader refuses files on which llama.cpp would abort the process
            metadata = read_header(self.path).metadata
        except VocabularyError as error:
            raise ModelError(str(error)) from None
        if not metadata.get("clip.has_vision_encoder"):
            raise ModelError(f"{self.path} is not an image projector; such a file often has mmproj in its name")
        self.grid = _grid_of(metadata)
        last_error()  # forget any earlier one
        loading = mtmd.mtmd_context_params_default()
        loading.n_threads, loading.warmup, loading.print_timings = engine.threads, False, False
        loading.image_max_tokens = MAX_TILES * self.grid.patches**2 if self.grid else MAX_IMAGE_TOKENS
        if not (encoder := mtmd.mtmd_init_from_file(os.fsencode(self.path), engine._model, loading)):
            raise ModelError(f"llama.cpp cannot use the projector {self.path} with this model: {last_error()}")
        self._encoder, states = encoder, list[llama.llama_context_p]()
        weakref.finalize(self, _free, encoder, states, engine).atexit = False  # a daemon thread may still be at work
        parameters = llama.llama_context_default_params()
        parameters.n_ctx, parameters.n_seq_max, parameters.kv_unified = self.context, 1 + SIDE_BY_SIDE, True
        parameters.n_batch = parameters.n_ubatch = BATCH
        if mtmd.mtmd_decode_use_non_causal(encoder, None):  # all of an image must then be in one batch
            parameters.n_batch = parameters.n_ubatch = MAX_IMAGE_TOKENS
        parameters.n_threads = parameters.n_threads_batch = engine.threads
        if not (state := llama.llama_init_from_model(engine._model, parameters)):
            raise ModelError(f"llama.cpp cannot make a context for images: {last_error()}")
        states.append(state)
        engine._states.append(state)
        self._state, self._memory = state, llama.llama_get_memory(state)
        self._width: int = llama.llama_model_n_embd_inp(engine._model)
        self._tokens: list[int] = []  # of the prompt, and of what `logits_after` has added
        self.decoded = 0  # tokens and patches, since it was loaded

    def encode_tile(self, pixels: Pixels) -> Patches:
        """Returns the patches of one tile, by row and column. The projector must have a `grid`."""
        assert self.grid
        with self._chunks(pixels) as chunks:
            whole = [chunk for chunk in chunks if self._text_of(chunk) is None][-1]  # it follows its parts
            values = np.ctypeslib.as_array(self._encode(whole), (self.grid.patches, self.grid.patches, self._width))
            return values.copy()

    def show(self, parts: Sequence[Part], between: Callable[[], None] = lambda: None) -> list[int]:
        """Starts a new prompt, and returns its tokens. `between` is called between steps, and may raise to give up."""
        llama.llama_memory_clear(self._memory, False)
        self._tokens = []
        for part in parts:
            between()
            if isinstance(part, list) or part.dtype != np.uint8:
                self._append(part)
                continue
            with self._chunks(np.asarray(part, np.uint8)) as chunks:
                for chunk in chunks:
                    between()
                    if (tokens := self._text_of(chunk)) is None:
                        self._append_image(chunk)
                    else:
                        self._append(tokens)
        return self._tokens.copy()

    def cached(self, tokens: list[int]) -> int:
        """Returns how many of `tokens` need no decoding."""
        length = min(len(self._tokens), len(tokens) - 1)
        return next((at for at in range(length) if tokens[at] != self._tokens[at]), length)

    def logits_after(self, tokens: list[int], between: Callable[[], None] | None = None) -> Logits:
        """Returns the logits that follow `tokens`, which must begin with the images that were shown."""
        kept = self.cached(tokens)
        if not llama.llama_memory_seq_rm(self._memory, 0, kept, -1):
            raise ModelError("this model cannot rewind its context, which writing about an image needs")
        del self._tokens[kept:]
        for start in range(kept, len(tokens) - 1, BATCH):
            if between:
                between()
            self._append(tokens[start : min(start + BATCH, len(tokens) - 1)])
        self._decode([(tokens[-1], len(tokens) - 1, 0)], wants_logits=True)
        self._tokens.append(tokens[-1])
        return self._logits(0)

    def continue_each(
        self, starts: Sequence[tuple[Patches | None, list[int]]], pick: Callable[[int, Logits], int | None]
    ) -> None:
        """Continues the prompt with each start, side by side. `pick` gives a start's next token, or None to end it."""
        for first in range(0, len(starts), SIDE_BY_SIDE):
            group = dict(enumerate(starts[first : first + SIDE_BY_SIDE], 1))
            patches: list[tuple[Any, int, int]] = []
            tokens, live = patches.copy(), patches.copy()
            try:
                for sequence, (seen, said) in group.items():
                    llama.llama_memory_seq_cp(self._memory, 0, sequence, -1, -1)
                    values = [*(() if seen is None else seen), *said]
                    entries = [(value, at, sequence) for at, value in enumerate(values, len(self._tokens))]
                    patches += entries[: -len(said)]
                    tokens += entries[-len(said) : -1]
                    live.append(entries[-1])
                self._decode(patches)
                self._decode(tokens)
                while live:
                    self._decode(live, wants_logits=True)
                    picked = [pick(first + entry[2] - 1, self._logits(row)) for row, entry in enumerate(live)]
                    steps = zip(picked, live, strict=True)
                    live = [(token, at + 1, sequence) for token, (_, at, sequence) in steps if token is not None]
            finally:
                for sequence in group:
                    llama.llama_memory_seq_rm(self._memory, sequence, -1, -1)

    def _append(self, part: list[int] | NDArray[Any]) -> None:
        self._decode([(value, at, 0) for at, value in enumerate(part, len(self._tokens))])
        self._tokens += part if isinstance(part, list) else [IMAGE] * len(part)

    def _append_image(self, chunk: Any) -> None:
        mtmd, start, end = self._mtmd, len(self._tokens), llama.llama_pos()
        if start + (count := mtmd.mtmd_input_chunk_get_n_tokens(chunk)) > self.context:
            raise self._too_long()
        place = start, 0, llama.llama_n_batch(self._state), ctypes.byref(end)
        no_callback = mtmd.mtmd_helper_post_decode_callback(), None
        self._check(
            mtmd.mtmd_helper_decode_image_chunk(
                self._encoder, self._state, chunk, self._encode(chunk), *place, *no_callback
            )
        )
        self._tokens += [IMAGE] * (end.value - start)
        self.decoded += count

    def _decode(self, entries: Sequence[tuple[Any, int, int]], *, wants_logits: bool = False) -> None:
        """Decodes tokens, or else patches. Each entry is one of them, with its position and its sequence."""
        for start in range(0, len(entries), BATCH):
            values = np.array([value for value, _, _ in entries[start : start + BATCH]])
            batch = llama.llama_batch_init(len(values), self._width if values.ndim > 1 else 0, 1)
            try:
                data = values.astype(np.float32 if values.ndim > 1 else np.int32)
                ctypes.memmove(batch.embd if values.ndim > 1 else batch.token, data.ctypes.data, data.nbytes)
                for at, (_, position, sequence) in enumerate(entries[start : start + BATCH]):
                    batch.pos[at], batch.n_seq_id[at], batch.seq_id[at][0] = position, 1, sequence
                    batch.logits[at] = wants_logits
                batch.n_tokens = len(values)
                self._check(llama.llama_decode(self._state, batch))
            finally:
                llama.llama_batch_free(batch)
        self.decoded += len(entries)

    def _check(self, status: int) -> None:
        if status == 1:
            raise self._too_long()
        if status:
            raise ModelError(f"llama.cpp failed to decode (status {status}): {last_error()}")

    def _too_long(self) -> PromptTooLong:
        return PromptTooLong(f"the image and its prompt exceed the context of {self.context}: use a larger context")

    def _logits(self, row: int) -> Logits:
        values = ctypes.cast(llama.llama_get_logits_ith(self._state, row), ctypes.POINTER(ctypes.c_float))
        return np.ctypeslib.as_array(values, (self._size,))

    def _encode(self, chunk: Any) -> Any:
        """Returns a pointer to the patches of an image chunk, which is valid until the next call."""
        if self._mtmd.mtmd_encode_chunk(self._encoder, chunk):
            raise ModelError(f"llama.cpp failed to encode the image: {last_error()}")
        return self._mtmd.mtmd_get_output_embd(self._encoder)

    def _text_of(self, chunk: Any) -> list[int] | None:
        if self._mtmd.mtmd_input_chunk_get_type(chunk) != self._mtmd.MTMD_INPUT_CHUNK_TYPE_TEXT:
            return None
        count = ctypes.c_size_t()
        tokens = self._mtmd.mtmd_input_chunk_get_tokens_text(chunk, ctypes.byref(count))
        return list(tokens[: count.value])

    @contextmanager
    def _chunks(self, pixels: Pixels) -> Iterator[list[Any]]:
        """Yields what stands for an image in a prompt: its tiles, and the tokens around them."""
        mtmd, (height, width, _) = self._mtmd, pixels.shape
        with ExitStack() as stack:
            data = np.ascontiguousarray(pixels)
            bitmap = mtmd.mtmd_bitmap_init(width, height, data.ctypes.data_as(ctypes.POINTER(ctypes.c_uint8)))
            stack.callback(mtmd.mtmd_bitmap_free, bitmap)
            stack.callback(mtmd.mtmd_input_chunks_free, chunks := mtmd.mtmd_input_chunks_init())
            part = ctypes.pointer(mtmd.mtmd_input_part(None, bitmap))
            if mtmd.mtmd_tokenize_from_parts(self._encoder, chunks, (type(part) * 1)(part), 1, False):
                raise MediaError(f"llama.cpp cannot prepare the image: {last_error()}")
            yield [mtmd.mtmd_input_chunks_get(chunks, at) for at in range(mtmd.mtmd_input_chunks_size(chunks))]


def _free(encoder: Any, states: list[llama.llama_context_p], engine: LlamaEngine) -> None:
    """A context must go before its model, so an engine that was closed first has freed it already."""
    library().mtmd_free(encoder)
    for state in states if engine.close.alive else ():
        engine._states.remove(state)
        llama.llama_free(state)


def _grid_of(metadata: Any) -> TileGrid | None:
    if metadata.get("clip.projector_type") != "idefics3":
        return None
    sizes = [metadata.get(f"clip.vision.{name}") for name in ("image_size", "patch_size", "projector.scale_factor")]
    if not all(isinstance(size, int) and size > 0 for size in sizes):
        return None
    return TileGrid(sizes[0], sizes[0] // (sizes[1] * sizes[2]), sizes[1] * sizes[2])
