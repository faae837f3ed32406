"""Finds the role of a model's file, and checks that the file is whole and can be delivered to devices.

A language model and a projector are GGUF files. A speech model is a whisper.cpp file: a magic number, 11 sizes, the mel
filters, the text tokens, and then each tensor with its shape and name.
"""

import contextlib
import math
import struct
from pathlib import Path
from typing import BinaryIO, NamedTuple

from maskwire.errors import MaskwireError
from maskwire.protocol.definitions import LANGUAGE, MAX_MODEL_BYTES, PROJECTOR
from maskwire.tokenizers.gguf_header import GGUFHeader

WHISPER_MAGIC = b"lmgg"
WHISPER_FREQUENCIES = 201
# A file with a longer token is read out of step, and so is refused.
_MAX_PIECE_BYTES = 1024


class UnusableModelError(MaskwireError):
    """A file is not a model that the registry can deliver."""


class WhisperSizes(NamedTuple):
    """The sizes at the start of a whisper.cpp file, in their order."""

    tokens: int
    audio_context: int
    audio_width: int
    audio_heads: int
    audio_layers: int
    text_context: int
    text_width: int
    text_heads: int
    text_layers: int
    mels: int


class WhisperHeader(NamedTuple):
    """What a whisper.cpp file holds. `pieces` are its text tokens, and `weights` is the type of its token embedding."""

    sizes: WhisperSizes
    pieces: list[bytes]
    weights: str


def check_size(size: int) -> None:
    if size > MAX_MODEL_BYTES:
        raise UnusableModelError(f"the file has {size:,} bytes; the limit for a model is {MAX_MODEL_BYTES >> 30} GiB")


def role_of_gguf(header: GGUFHeader) -> str:
    """Returns LANGUAGE or PROJECTOR. Raises UnusableModelError for an adapter, a shard, or a file with no weights."""
    kind, shards = header.metadata.get("general.type", "model"), header.metadata.get("split.count", 1)
    is_projector = kind == "mmproj" or header.metadata.get("general.architecture") == "clip"
    if kind == "adapter":
        raise UnusableModelError("the file is an adapter, which belongs to a schema's version, and not a whole model")
    if is_projector and not (header.metadata.get("clip.has_vision_encoder") and header.tensors):
        raise UnusableModelError("the file is a projector with no image encoder, which devices cannot use")
    if shards not in (0, 1):
        raise UnusableModelError("the file is one shard of a split model: join them with 'llama-gguf-split --merge'")
    if not header.tensors:
        raise UnusableModelError("the file has no weights: to build for its vocabulary, use 'maskwire vocab add'")
    return PROJECTOR if is_projector else LANGUAGE


def check_pairing(role: str, language_model: str | None) -> None:
    """A projector's file does not say which language model it was trained with, so the operator must."""
    if role == PROJECTOR and not language_model:
        raise UnusableModelError("the file is an image projector: add its language model, and name that with --for")
    if role != PROJECTOR and language_model:
        raise UnusableModelError(f"the file is a {role} model, and only a projector belongs to another model (--for)")


def is_whisper_file(path: Path) -> bool:
    with contextlib.suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(4) == WHISPER_MAGIC
    return False


def read_whisper_header(path: Path) -> WhisperHeader:
    """Raises UnusableModelError for a file on which whisper.cpp would abort, or run half loaded."""
    from gguf import GGML_QUANT_SIZES, GGMLQuantizationType

    try:
        with path.open("rb") as file:
            if file.read(4) != WHISPER_MAGIC:
                raise UnusableModelError(f"{path} is not a whisper.cpp model file")
            *values, _file_type, mels, frequencies = _integers(file, 13)
            sizes, largest = WhisperSizes(*values), (0, "")
            is_square = sizes.audio_width == sizes.text_width == 64 * sizes.audio_heads == 64 * sizes.text_heads
            if not (is_square and min(sizes) > 0 and max(sizes) < 1 << 16 and max(values[4], values[8]) <= 64):
                raise ValueError
            if (mels, frequencies) != (sizes.mels, WHISPER_FREQUENCIES) or not 51_864 <= sizes.tokens <= 51_866:
                raise ValueError
            file.seek(4 * mels * frequencies, 1)
            lengths = (_integers(file, 1)[0] for _ in range(min(_integers(file, 1)[0], sizes.tokens)))
            pieces = [file.read(length % _MAX_PIECE_BYTES) for length in lengths]
            for _ in range(11 + 15 * sizes.audio_layers + 24 * sizes.text_layers):
                dimensions, name_length, number = _integers(file, 3)
                block, size = GGML_QUANT_SIZES[kind := GGMLQuantizationType(number)]
                count = math.prod(shape := _integers(file, dimensions & 3))
                if min(name_length, *shape, 1) < 1 or count > MAX_MODEL_BYTES:
                    raise ValueError
                file.seek(name_length + count // block * size, 1)
                largest = max(largest, (count, kind.name))
            if file.tell() != path.stat().st_size:
                raise ValueError
    except OSError as error:
        raise UnusableModelError(f"cannot read the speech model {path}: {error.strerror}") from None
    except (struct.error, ValueError, KeyError):
        raise UnusableModelError(f"the speech model {path} is damaged, or was cut short") from None
    return WhisperHeader(sizes, pieces, largest[1])


def _integers(file: BinaryIO, count: int) -> tuple[int, ...]:
    return struct.unpack(f"<{count}i", file.read(4 * count))
