"""A file's bytes as text. Bytes that are not text become a mark, so that they spoil only the row that holds them."""

import codecs
import json
import sys
from pathlib import Path

from maskwire.errors import MaskwireError

MAX_FILE_SIZE = 256 * 1024 * 1024
UNREADABLE = "\udcff"  # a lone surrogate, which no decoder gives for good bytes

_SAMPLE_SIZE = 1024 * 1024
_NOT_TEXT = {
    b"PK\x03\x04": "a workbook or a ZIP archive",
    b"\xd0\xcf\x11\xe0": "a workbook or an Office document",
    b"\x1f\x8b": "compressed",
    b"%PDF-": "a PDF",
}

codecs.register_error("maskwire.mark", lambda error: (UNREADABLE, getattr(error, "end", 0)))


class InputError(MaskwireError):
    """A file of inputs, results or expected documents that cannot be used at all."""


def read_text(path: Path, encoding: str | None) -> tuple[str, str]:
    """The text of `path`, or of standard input for `-`, and the encoding that it was read in."""
    try:
        with sys.stdin.buffer if str(path) == "-" else path.open("rb") as file:
            data = file.read(MAX_FILE_SIZE + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > MAX_FILE_SIZE:
        raise InputError(f"{path} is larger than the limit of {MAX_FILE_SIZE >> 20} MiB: split it")
    for magic, kind in _NOT_TEXT.items():
        if data.startswith(magic):
            raise InputError(f"{path} is {kind}: save it as CSV, JSON Lines or text")
    encoding = encoding or _encoding_of(data[:_SAMPLE_SIZE] if not data[:_SAMPLE_SIZE].isascii() else data, path)
    try:
        return data.decode(encoding, "maskwire.mark").removeprefix("\ufeff").removesuffix("\x1a"), encoding
    except (LookupError, ValueError):
        raise InputError(f"{encoding!r} is not the name of a text encoding, such as utf-8 or gb18030") from None


def _encoding_of(sample: bytes, path: Path) -> str:
    """Almost any bytes are valid GB18030, so a file counts as that only if it then reads as everyday Chinese."""
    if (encoding := json.detect_encoding(sample)) != "utf-8":
        return encoding
    unicode = _beyond_ascii(sample, "utf-8")
    if 4 * unicode.count(UNREADABLE) <= len(unicode):
        return "utf-8"
    chinese = _beyond_ascii(sample, "gb18030")
    if 2 * len(chinese.encode("gb2312", "ignore").decode("gb2312")) > len(chinese):
        return "gb18030"
    lines = sample.splitlines()
    bad = [number for number, line in enumerate(lines, 1) if UNREADABLE in line.decode("utf-8", "maskwire.mark")]
    if 2 * len(bad) < len(lines):
        return "utf-8"
    raise InputError(
        f"{path}, line {bad[0]}: this is not UTF-8, UTF-16 or GB18030; name its encoding, as in --encoding cp1252"
    )


def _beyond_ascii(sample: bytes, encoding: str) -> str:
    return sample.decode(encoding, "maskwire.mark").translate(dict.fromkeys(range(128)))
