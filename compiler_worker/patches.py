"""The two encodings in which a file reaches a device: compressed whole, or as a bsdiff4 patch."""

import zlib

import bsdiff4

from maskwire.errors import MaskwireError


def compress(data: bytes) -> bytes:
    return zlib.compress(data)


def make_patch(base: bytes, target: bytes, whole_size: int) -> bytes | None:
    """A patch that is known to give `target`, or None where the compressed whole, of `whole_size`, is no larger."""
    patch: bytes = bsdiff4.diff(base, target)
    if len(patch) >= whole_size:
        return None
    if bsdiff4.patch(base, patch) != target:
        raise MaskwireError("bsdiff4 made a patch that does not give its target")
    return patch
