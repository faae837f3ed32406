"""Masks a batch of PyTorch logits where they are: with the Triton kernel on a GPU, and with the runtime on the CPU."""

import logging
from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np
import torch

from maskwire.errors import MaskwireError
from maskwire.matching.grammar import Matcher
from maskwire.matching.vocabulary import Vocabulary

if TYPE_CHECKING:
    from maskwire.gpu import GpuMasker

_log = logging.getLogger(__name__)


def mask_in_place(logits: torch.Tensor, matchers: Sequence[Matcher | None], vocabulary: Vocabulary) -> None:
    """Set the forbidden logits of each row to minus infinity. A row whose matcher is None is left as it is."""
    width, is_contiguous = logits.shape[-1], logits.stride(-1) == 1
    masker = gpu_masker(vocabulary, logits.device)
    if masker and is_contiguous and width >= masker.min_width and logits.dtype != torch.float64:
        masker.apply(logits, matchers)
    elif logits.device.type == "cpu" and is_contiguous and width >= len(vocabulary) and logits.dtype == torch.float32:
        Matcher.apply_masks(matchers, logits.detach().numpy())
    else:
        _copy_whole_masks(logits, matchers, vocabulary)


def allow_only(logits: torch.Tensor, rows: list[int], token: int) -> None:
    """Leave one token as the only choice in these rows."""
    if rows:
        logits[rows] = -torch.inf
        logits[rows, token] = 0


def too_few_logits(width: int, vocabulary: Vocabulary) -> MaskwireError:
    return MaskwireError(f"the model has {width} logits, but the vocabulary has {len(vocabulary)} tokens")


@lru_cache(maxsize=16)
def gpu_masker(vocabulary: Vocabulary, device: torch.device) -> "GpuMasker | None":
    """Return None where the kernel cannot run. Triton needs Linux, a recent GPU and a C compiler; PyTorch does not."""
    if device.type != "cuda":
        return None
    try:
        from maskwire.gpu import GpuMasker

        masker = GpuMasker(vocabulary, device)
        masker.apply(torch.zeros(1, masker.min_width, device=device), [None])
    except Exception as error:
        _log.warning("masks are copied whole to %s, which is slower, because the kernel cannot run: %s", device, error)
        return None
    return masker


def _copy_whole_masks(logits: torch.Tensor, matchers: Sequence[Matcher | None], vocabulary: Vocabulary) -> None:
    width = logits.shape[-1]
    words = np.zeros((len(matchers), max(vocabulary.mask_words, (width + 31) // 32)), dtype="<u4")
    for row, matcher in zip(words, matchers, strict=True):
        if matcher is not None:
            matcher.fill_mask(row)
    allowed = np.unpackbits(words.view(np.uint8), axis=1, bitorder="little").view(np.bool_)
    if allowed[:, width:].any():
        raise too_few_logits(width, vocabulary)
    allowed[[matcher is None for matcher in matchers]] = True
    logits.masked_fill_(torch.from_numpy(~allowed[:, :width]).to(logits.device), -torch.inf)
