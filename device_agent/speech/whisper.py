"""Runs a Whisper model with whisper.cpp, one token at a time."""

import math
import os
import weakref
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from device_agent.errors import ModelError
from device_agent.media.audio import RATE, Samples
from device_agent.speech.bindings import whisper
from device_agent.speech.model_file import read_header
from maskwire import Vocabulary

if TYPE_CHECKING:
    import tiktoken

WINDOW = 30 * RATE  # the most samples that the model hears at once
TIME_STEP = 0.02  # seconds from one timestamp token to the next, and from one of the encoder's frames to the next

_FRAME = round(TIME_STEP * RATE)
_WORDS = r"""'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"""


class WhisperEngine:
    """A model and its state, which turn a recording and tokens into logits. Threads must not share it.

    The tokens below `end` are text. Those from `first_time` on are timestamps.
    """

    def __init__(self, path: Path, threads: int) -> None:
        self.sizes, pieces = read_header(path)
        parameters = whisper.whisper_context_default_params()
        parameters.flash_attn = False  # it also attends to its padding, which holds what is left of the last recording
        if not (context := whisper.whisper_init_from_file_with_params(os.fsencode(path), parameters)):
            raise ModelError(f"whisper.cpp cannot load {path}")
        self._context, self.threads, self.size = context, threads, self.sizes.tokens
        self.close = weakref.finalize(self, whisper.whisper_free, context)
        self.close.atexit = False  # a daemon thread may still be decoding then
        self.end: int = whisper.whisper_token_eot(context)
        self.start: int = whisper.whisper_token_sot(context)
        self.previous: int = whisper.whisper_token_prev(context)
        self.no_speech: int = whisper.whisper_token_nosp(context)
        self.no_times: int = whisper.whisper_token_not(context)
        self.first_time: int = whisper.whisper_token_beg(context)
        self.pieces = pieces[: self.end] + [b""] * (self.size - min(self.end, len(pieces)))
        tokens = range(self.start + 1, whisper.whisper_token_translate(context)) if self.size > 51_864 else ()
        self.languages = {str(whisper.whisper_lang_str(n).decode()): token for n, token in enumerate(tokens)}
        self._transcribe: int = whisper.whisper_token_transcribe(context)
        self._cached: list[int] | None = None  # the tokens that the decoder has read; None until there is a recording

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary.from_tokens(self.pieces, [self.end])

    def tokenize(self, text: str) -> list[int]:
        return self._encoding.encode_ordinary(text)

    def opening(self, language: str) -> list[int]:
        """Returns the tokens that start a transcript with timestamps. An English-only model has no `languages`."""
        return [self.start, self.languages[language], self._transcribe] if self.languages else [self.start]

    def encode(self, samples: Samples, length: int = WINDOW) -> None:
        """Lets the model hear `samples`, with silence after them up to `length` samples. The cost grows with that."""
        assert len(samples) <= length <= WINDOW
        self._cached, padded = None, np.pad(samples.astype(np.float32), (0, max(0, RATE - len(samples))))
        # Only `whisper_full` can set the encoder's length. Asked for 0.1 s, it does so, computes the mels and returns.
        parameters = whisper.whisper_full_default_params(0)
        parameters.n_threads, parameters.duration_ms = self.threads, 100
        parameters.audio_ctx = min(self.sizes.audio_context, 4 * math.ceil(length / _FRAME / 4))
        status = whisper.whisper_full(self._context, parameters, padded.ctypes.data, len(padded))
        if status or (status := whisper.whisper_encode(self._context, 0, self.threads)):
            raise ModelError(f"whisper.cpp failed to encode a recording (status {status})")
        self._cached = []

    def logits_after(self, tokens: list[int]) -> NDArray[np.float32]:
        """Returns the logits that follow `tokens`. They are not a copy, and are valid until the next call.

        Only what differs from the previous call is decoded.
        """
        assert self._cached is not None and 0 < len(tokens) <= self.sizes.text_context
        pairs = enumerate(zip(tokens[:-1], self._cached, strict=False))
        kept = next((at for at, (one, other) in pairs if one != other), min(len(tokens) - 1, len(self._cached)))
        new, self._cached = np.array(tokens[kept:], np.int32), []
        if status := whisper.whisper_decode(self._context, new.ctypes.data, len(new), kept, self.threads):
            raise ModelError(f"whisper.cpp failed to decode (status {status})")
        self._cached = tokens.copy()
        rows = np.ctypeslib.as_array(whisper.whisper_get_logits(self._context), (len(new), self.size))
        return np.asarray(rows[-1])

    @cached_property
    def _encoding(self) -> "tiktoken.Encoding":
        import tiktoken

        ranks = {piece: token for token, piece in enumerate(self.pieces) if piece}
        return tiktoken.Encoding("whisper", pat_str=_WORDS, mergeable_ranks=ranks, special_tokens={})
