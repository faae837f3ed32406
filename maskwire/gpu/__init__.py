"""Masks and samples logits on a GPU, with Triton. The adapters for transformers and vLLM use it."""

from maskwire.errors import MissingExtraError

try:
    from maskwire.gpu.masker import GpuMasker
except ModuleNotFoundError:
    raise MissingExtraError("the GPU kernel", "gpu") from None

__all__ = ["GpuMasker"]
