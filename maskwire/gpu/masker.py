"""`GpuMasker` keeps a vocabulary's base masks on a GPU. A step is one copy of the rows' deltas, and one kernel."""

import operator
import random
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import triton

from maskwire._native import fill_deltas
from maskwire.errors import MaskwireError, TokenRejected
from maskwire.gpu import kernels
from maskwire.matching.grammar import Matcher
from maskwire.matching.vocabulary import Vocabulary

MAX_ROWS = 16_384
MIN_TEMPERATURE, MAX_TEMPERATURE = 1e-6, 1e6
DTYPES = (torch.float32, torch.float16, torch.bfloat16)

# One row's sampling settings and result, as `kernels.sample_tokens` reads them.
DRAW = np.dtype([("best", "<i8"), ("seed", "<u8"), ("stream", "<i4"), ("temperature", "<f4")])
_NO_TOKEN = -(1 << 63)
_INFINITE_SCORE = 0x7F800000 << 32

# The words of a mask that one program takes, and its warps.
_APPLY_SHAPE = 128, 4
_SAMPLE_SHAPE = 128, 4


class GpuMasker:
    """Applies the masks of a batch of matchers to logits on a GPU. The matchers may follow different grammars.

    Make one for each vocabulary and device, and keep it. Threads and CUDA streams may share it.
    """

    def __init__(self, vocabulary: Vocabulary, device: torch.device | str = "cuda") -> None:
        is_gpu = torch.device(device).type == "cuda" and torch.cuda.is_available()
        if not (is_gpu or triton.knobs.runtime.interpret):
            raise MaskwireError(f"the GPU kernel needs a CUDA device that PyTorch can use, and {device!s} is not one")
        self._vocabulary = vocabulary
        self._words = vocabulary.mask_words
        self._row_capacity = 3 + 2 * -(-self._words // 32) + self._words
        self._bases = torch.from_numpy(np.frombuffer(vocabulary._sections["BASE"], np.int32).copy()).to(device)
        self._device = self._bases.device
        offsets = np.asarray(vocabulary._offsets)
        self._min_width = max(int(np.searchsorted(offsets, offsets[-1])), vocabulary.eos_ids[-1] + 1)

    @property
    def min_width(self) -> int:
        """The fewest logits that a row may have. No token past them is text or an end token."""
        return self._min_width

    def apply(self, logits: torch.Tensor, matchers: Sequence[Matcher | None]) -> None:
        """Set forbidden logits to minus infinity, in place. A row whose matcher is None is left as it is.

        It does not wait for the GPU, and the matchers may advance as soon as it returns.
        """
        if rows := self._rows(logits, matchers):
            if rows > 1 and logits.stride(0) < logits.shape[1]:
                raise ValueError("the rows of logits share memory, so they cannot be masked in place: clone them")
            self._launch(kernels.apply_masks, _APPLY_SHAPE, logits, matchers, np.empty(0, np.int32))

    def sample(
        self,
        logits: torch.Tensor,
        matchers: Sequence[Matcher],
        temperature: float | Sequence[float] = 0.0,
        seed: int | Sequence[int] | None = None,
    ) -> list[int]:
        """Return an allowed token for each row: the best at temperature 0. The logits and matchers do not change.

        `temperature` and `seed` are one value, or one for each row. Keep the same seed for a whole document: each
        position has its own random numbers. Raises TokenRejected if a row has no allowed token with a finite logit,
        or has one whose logit is NaN or infinity.
        """
        if not (rows := self._rows(logits, matchers)):
            return []
        if None in matchers:
            row = [matcher is None for matcher in matchers].index(True)
            raise TypeError(f"sample needs a matcher for every row, and row {row} has None")
        draws = _draws(rows, temperature, seed).view(np.int32)
        sent = self._launch(kernels.sample_tokens, _SAMPLE_SHAPE, logits, matchers, draws)
        keys = sent[: len(draws)].cpu().numpy().view(DRAW)["best"].tolist()
        if min(keys) == _NO_TOKEN:
            raise TokenRejected(f"in row {keys.index(_NO_TOKEN)}, every allowed token has a logit of minus infinity")
        if max(keys) >= _INFINITE_SCORE:
            raise TokenRejected(f"in row {keys.index(max(keys))}, an allowed token has a logit of NaN or infinity")
        return [~key & 0x7FFFFFFF for key in keys]

    def _rows(self, logits: torch.Tensor, matchers: Sequence[Matcher | None]) -> int:
        """Check what the kernels rely on, because they would read and write out of bounds."""
        if not isinstance(logits, torch.Tensor) or logits.dtype not in DTYPES:
            found = logits.dtype if isinstance(logits, torch.Tensor) else type(logits).__name__
            raise TypeError(f"logits must be a tensor of float32, float16 or bfloat16, not {found}")
        shape, rows = logits.shape, len(matchers)
        if len(shape) != 2 or shape[0] != rows:
            raise ValueError(f"logits has the shape {tuple(shape)}; it needs one row for each of {rows} matchers")
        if rows > MAX_ROWS:
            raise ValueError(f"the batch has {rows} rows; the limit is {MAX_ROWS}")
        if shape[1] < self._min_width:
            raise ValueError(f"a row has {shape[1]} logits, and this vocabulary needs {self._min_width}")
        if logits.stride(1) != 1:
            raise ValueError("each row of logits must be contiguous")
        if logits.device != self._device:
            raise ValueError(f"the logits are on {logits.device}, and this masker is on {self._device}")
        return rows

    def _launch(
        self,
        kernel: Any,
        shape: tuple[int, int],
        logits: torch.Tensor,
        matchers: Sequence[Matcher | None],
        prefix: np.ndarray,
    ) -> torch.Tensor:
        """Send `prefix` and the deltas, and start the kernel on them. Returns their tensor on the device."""
        (rows, width), (block, warps), gpu = logits.shape, shape, self._bases.get_device()
        with torch.cuda.device(gpu):
            # PyTorch reuses pinned memory only after the copy from it has finished.
            staging = torch.empty(len(prefix) + rows * self._row_capacity, dtype=torch.int32, pin_memory=gpu >= 0)
            words = staging.numpy()
            words[: len(prefix)] = prefix
            used = len(prefix) + fill_deltas(self._vocabulary._pack, matchers, words[len(prefix) :])
            sent = staging[:used].to(self._device, non_blocking=True)
            grid = rows, -(-width // (32 * block))
            kernel[grid](logits, logits.stride(0), self._bases, sent, width, self._words, block, num_warps=warps)
        return sent


def _draws(rows: int, temperature: float | Sequence[float], seed: int | Sequence[int] | None) -> np.ndarray:
    temperatures = _values("temperature", temperature, rows)
    for each in temperatures:
        if not 0 <= each <= MAX_TEMPERATURE:
            raise ValueError(f"temperature is {each}; it must be from 0 to {MAX_TEMPERATURE:,.0f}")
    seeds = _values("seed", random.getrandbits(64) if seed is None else seed, rows)
    draws = np.zeros(rows, DRAW)
    draws["best"] = _NO_TOKEN
    draws["temperature"] = [each and max(each, MIN_TEMPERATURE) for each in temperatures]
    draws["seed"] = [operator.index(each) % (1 << 64) for each in seeds]
    if len(seeds) < rows:  # rows that share a seed must still differ
        draws["stream"] = np.arange(rows)
    return draws


def _values(name: str, value: Any, rows: int) -> Any:
    """Return a sequence of one value for all rows, or of one for each."""
    if not hasattr(value, "__len__"):
        return [value]
    if len(value) != rows:
        raise ValueError(f"{name} has {len(value)} values for {rows} rows")
    return value
