"""Masks and samples logits on a GPU, with Triton. Only the logits processor imports this package."""

from maskwire.errors import MissingExtraError

try:
    from maskwire.gpu.masker import GpuMasker
except ModuleNotFoundError:
    raise MissingExtraError("the GPU kernel", "gpu") from None

__all__ = ["GpuMasker"]
