"""Opens a file of rows as text that can be read several times, a line at a time."""

import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from io import BytesIO, TextIOWrapper
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO, cast

from maskwire.errors import MaskwireError
from maskwire.jsontools import jsontext
from maskwire.system.text_files import open_text

MAX_ROW_SIZE = jsontext.MAX_TEXT_SIZE

_NOT_TEXT = {
    b"PK\x03\x04": "a workbook or a ZIP archive",
    b"\xd0\xcf\x11\xe0": "a workbook or an Office document",
    b"\x1f\x8b": "compressed",
    b"%PDF-": "a PDF",
}


class InputError(MaskwireError):
    """The inputs, the file of results or the expected documents cannot be used at all."""


@dataclass(frozen=True)
class InputRecord:
    """One parsed row, or the `error` that says why it could not be parsed."""

    line: int
    value: Any = None  # a CSV row is a dict of its cells
    error: str | None = None
    cells: Sequence[Any] = ()  # all the cells of a table's row, also those with no header


@dataclass(frozen=True)
class TextLines:
    """The numbered lines of a file, with their endings. Each iteration starts again, so only one may run at a time."""

    path: Path
    text: TextIOWrapper

    def rewound(self) -> TextIOWrapper:
        self.text.seek(0)
        if self.text.read(1) != "\ufeff":
            self.text.seek(0)
        return self.text

    def __iter__(self) -> Iterator[tuple[int, str]]:
        text = self.rewound()
        for number in count(1):
            if len(line := text.readline(MAX_ROW_SIZE + 1)) > MAX_ROW_SIZE:
                raise InputError(f"{self.path}, line {number}: longer than the limit of {MAX_ROW_SIZE:,} characters")
            if not line:
                return
            # Files that were joined keep their byte order marks, and DOS ends a file with Ctrl-Z.
            yield number, line.removeprefix("\ufeff").removesuffix("\x1a")


@contextmanager
def open_seekable(path: Path) -> Iterator[BinaryIO]:
    """Opens a file, or standard input for `-`. A pipe is copied to disk."""
    with ExitStack() as stack:
        try:
            file = sys.stdin.buffer if str(path) == "-" else stack.enter_context(path.open("rb"))
            if not file.seekable() or file.tell():
                shutil.copyfileobj(file, copy := stack.enter_context(tempfile.TemporaryFile()))
                file = cast(BinaryIO, copy)
            file.seek(0)
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from None
        yield file


@contextmanager
def open_lines(path: Path, encoding: str | None, option: str, data: bytes | None = None) -> Iterator[TextLines]:
    """Opens a file as text, or `data` if it has been read. Errors suggest `option` for the encoding."""
    with open_seekable(path) if data is None else BytesIO(data) as file:
        start = file.read(8)
        file.seek(0)
        for magic, kind in _NOT_TEXT.items():
            if start.startswith(magic):
                raise InputError(f"{path} is {kind}: save it as .xlsx, CSV, JSON Lines or text")
        with open_text(file, path, encoding, option) as text:
            yield TextLines(path, text)
