"""Reads the metadata at the start of a GGUF file (versions 2 and 3, little-endian) and leaves the weights alone.

The `gguf` package makes an array object for each string, which takes seconds for a large vocabulary.
"""

import math
import mmap
import stat
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from maskwire.errors import VocabularyError
from maskwire.system.files import StrPath

MAX_ENTRIES = 1 << 16  # metadata keys, or tensors
MAX_ARRAY_LENGTH = 1 << 23

_NUMBER_FORMATS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
_STRING, _ARRAY = 8, 9
_FLOAT_TENSOR = 0
_LENGTH = struct.Struct("<Q")
_TRUNCATED = "the GGUF file is truncated or damaged"


@dataclass(frozen=True)
class GGUFHeader:
    """The metadata of a GGUF file, and its number of tensors.

    `vectors` has the offset and size of each row of floats.
    `last_tensor` has the type, the number of weights and the offset of the tensor that comes last in the file.
    """

    metadata: dict[str, Any]
    tensors: int
    vectors: dict[str, tuple[int, int]]
    last_tensor: tuple[int, int, int]


def read_header(path: StrPath) -> GGUFHeader:
    """Reads the header of a GGUF file. Raises VocabularyError if it cannot."""
    try:
        if not stat.S_ISREG(Path(path).stat().st_mode):
            raise VocabularyError("it is not a file")
        with Path(path).open("rb") as file:
            if file.read(4) != b"GGUF":
                raise VocabularyError("it is not a GGUF file")
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                return parse_header(data)
    except OSError as error:
        raise VocabularyError(f"cannot read the model {path}: {error.strerror}") from None
    except VocabularyError as error:
        raise VocabularyError(f"{path}: {error}") from None


def parse_header(data: bytes | mmap.mmap) -> GGUFHeader:
    """Reads the header from a whole file's bytes."""
    if data[:4] != b"GGUF":
        raise VocabularyError("it is not a GGUF file")
    try:
        return _HeaderReader(data).header()
    except (struct.error, OverflowError):
        raise VocabularyError(_TRUNCATED) from None


class _HeaderReader:
    def __init__(self, data: bytes | mmap.mmap) -> None:
        self._data = data
        self._offset = 4

    def header(self) -> GGUFHeader:
        version, tensors, keys = self._unpack("IQQ")
        if version not in (2, 3):
            raise VocabularyError(f"GGUF version {version} is not supported, only little-endian versions 2 and 3")
        if max(tensors, keys) > MAX_ENTRIES:
            raise VocabularyError(f"the GGUF file declares more than the limit of {MAX_ENTRIES} keys or tensors")
        metadata = {}
        for _ in range(keys):
            key = self._strings(1)[0]
            metadata[key] = self._value()
        # A weight takes at least one bit, which finds a broken download without a table of tensor types.
        end, vectors, last = 0, {}, (0, 0, 0)
        for _ in range(tensors):
            (name,) = self._strings(1)
            (dimensions,) = self._unpack("I")
            if dimensions > 4:
                raise VocabularyError(_TRUNCATED)
            *shape, kind, offset = self._unpack(f"{dimensions}QIQ")
            end = max(end, offset + math.prod(shape) // 8)
            last = max(last, (offset, math.prod(shape), kind))
            if dimensions == 1 and kind == _FLOAT_TENSOR:
                vectors[name] = offset, 4 * shape[0]
        if self._offset + end > len(self._data):
            raise VocabularyError(_TRUNCATED)
        if not isinstance(alignment := metadata.get("general.alignment", 32), int) or alignment < 1:
            raise VocabularyError(_TRUNCATED)
        start = self._offset + -self._offset % alignment
        vectors = {name: (start + at, size) for name, (at, size) in vectors.items()}
        return GGUFHeader(metadata, tensors, vectors, (last[2], last[1], start + last[0]))

    def _value(self) -> Any:
        (kind,) = self._unpack("I")
        if kind != _ARRAY:
            return self._values(kind, 1)[0]
        kind, count = self._unpack("IQ")
        if count > MAX_ARRAY_LENGTH:
            raise VocabularyError(f"an array in the GGUF file is longer than the limit of {MAX_ARRAY_LENGTH}")
        return self._values(kind, count)

    def _values(self, kind: int, count: int) -> list[Any]:
        if kind == _STRING:
            return self._strings(count)
        if kind not in _NUMBER_FORMATS:
            raise VocabularyError(f"the GGUF file has a value of unknown type {kind} before byte {self._offset}")
        return list(self._unpack(f"{count}{_NUMBER_FORMATS[kind]}"))

    def _strings(self, count: int) -> list[str]:
        data, end, size, strings = self._data, self._offset, len(self._data), []
        for _ in range(count):
            start = end + 8
            end = start + _LENGTH.unpack_from(data, end)[0]
            if end > size:
                raise VocabularyError(_TRUNCATED)
            strings.append(data[start:end].decode(errors="surrogateescape"))
        self._offset = end
        return strings

    def _unpack(self, layout: str) -> tuple[Any, ...]:
        values = struct.unpack_from("<" + layout, self._data, self._offset)
        self._offset += struct.calcsize("<" + layout)
        return values
