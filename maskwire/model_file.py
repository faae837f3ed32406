"""Checks that a GGUF file is a whole language model that can be delivered to devices."""

from maskwire.errors import MaskwireError
from maskwire.protocol.definitions import MAX_MODEL_BYTES
from maskwire.tokenizers.gguf_header import GGUFHeader


class UnusableModelError(MaskwireError):
    """A GGUF file is not a model that the registry can deliver."""


def check_size(size: int) -> None:
    if size > MAX_MODEL_BYTES:
        raise UnusableModelError(f"the file has {size:,} bytes; the limit for a model is {MAX_MODEL_BYTES >> 30} GiB")


def check_deliverable(header: GGUFHeader) -> None:
    """Raises UnusableModelError for an adapter, a projector, a shard, or a file with no weights."""
    kind, shards = header.metadata.get("general.type", "model"), header.metadata.get("split.count", 1)
    if kind == "adapter":
        raise UnusableModelError("the file is an adapter, which belongs to a schema's version, and not a whole model")
    if kind == "mmproj" or header.metadata.get("general.architecture") == "clip":
        raise UnusableModelError("the file is an image projector, and not a language model")
    if shards not in (0, 1):
        raise UnusableModelError("the file is one shard of a split model: join them with 'llama-gguf-split --merge'")
    if not header.tensors:
        raise UnusableModelError("the file has no weights: to build for its vocabulary, use 'maskwire vocab add'")
