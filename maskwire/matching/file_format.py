"""The container format of vocabulary packs, artifacts and token maps.

The files are read in place from a memory mapping, so they are little-endian, aligned and divided into sections.
This module writes them, maps them, and finds the sections of a file that has already been validated.
"""

import mmap
import os
import struct
import zlib
from array import array
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TypeAlias

from maskwire.errors import FormatError
from maskwire.system.files import StrPath

PACK_FORMAT = 1
ARTIFACT_FORMAT = 1
PACK_MAGIC = b"MWVOCAB\n"
ARTIFACT_MAGIC = b"MWARTIF\n"
NONE = 0xFFFFFFFF

Buffer: TypeAlias = bytes | bytearray | memoryview | mmap.mmap

_CHECKED_FROM = 12
_HEADER = struct.Struct("<III32s")
_ENTRY = struct.Struct("<4sIII")
_ALIGNMENT = 64


def pack_words(values: Iterable[int]) -> bytes:
    """Encodes numbers as unsigned 32-bit words."""
    return array("I", values).tobytes()


def write_sections(
    magic: bytes, version: int, fingerprint: str, required: Mapping[str, bytes], optional: Mapping[str, bytes]
) -> bytes:
    """Build a file from sections. A reader refuses an unknown required section, and skips an unknown optional one."""
    contents = {**required, **optional}
    start = _CHECKED_FROM + _HEADER.size + _ENTRY.size * len(contents)
    table, body = bytearray(), bytearray()
    for tag, content in contents.items():
        body += bytes(-(start + len(body)) % _ALIGNMENT)
        table += _ENTRY.pack(tag.encode(), tag in required, start + len(body), len(content))
        body += content
    checked = _HEADER.pack(version, start + len(body), len(contents), bytes.fromhex(fingerprint)) + table + body
    return magic + pack_words([zlib.crc32(checked)]) + checked


def with_optional_section(data: bytes, tag: str, content: bytes) -> bytes:
    """Return a validated file with one more optional section."""
    return with_sections(data, {tag: content})


def with_sections(data: Buffer, changed: Mapping[str, bytes]) -> bytes:
    """Return a validated file with some sections replaced. Those that are new are optional."""
    version, _, count, _ = _HEADER.unpack_from(data, _CHECKED_FROM)
    table = data[_CHECKED_FROM + _HEADER.size :][: count * _ENTRY.size]
    is_required = {name.decode("latin-1"): flag for name, flag, _, _ in _ENTRY.iter_unpack(table)}
    fingerprint, sections = read_sections(data)
    contents = {name: bytes(section) for name, section in sections.items()} | dict(changed)
    required = {name: content for name, content in contents.items() if is_required.get(name)}
    optional = {name: content for name, content in contents.items() if name not in required}
    return write_sections(bytes(data[: len(ARTIFACT_MAGIC)]), version, fingerprint, required, optional)


def read_sections(data: Buffer) -> tuple[str, dict[str, memoryview]]:
    """Return the vocabulary fingerprint and the sections of a file that has already been validated."""
    view = memoryview(data)
    _, _, count, fingerprint = _HEADER.unpack_from(view, _CHECKED_FROM)
    table = view[_CHECKED_FROM + _HEADER.size :][: count * _ENTRY.size]
    entries = _ENTRY.iter_unpack(table)
    return fingerprint.hex(), {tag.decode("latin-1"): view[offset : offset + size] for tag, _, offset, size in entries}


def as_words(section: memoryview) -> memoryview:
    """Views a section as unsigned 32-bit words, without copying it."""
    return section[: len(section) // 4 * 4].cast("I")


def map_file(path: StrPath, kind: str) -> Buffer:
    """Maps a file into memory for reading. `kind` names it in an error."""
    try:
        with Path(path).open("rb") as file:
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if os.fstat(file.fileno()).st_size else b""
    except OSError as error:
        raise FormatError(f"cannot open {kind} {path}: {error.strerror}") from error
