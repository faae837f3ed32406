"""An editor's text, with the conversion between its offsets and the protocol's positions."""

import re
from bisect import bisect_right
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

from lsprotocol import types

from compiler_worker.sources.reading import is_json, without_fence
from maskwire_cli.lsp.outline import Outline, TextSpan

DATA_SUFFIXES = (".json", ".jsonc", ".yaml", ".yml")


class EditorText:
    """`text` has LF line ends and no byte order mark. `units` measures a string as the editor does, often in UTF-16.

    pygls has such conversions too, but it also ends a line at U+2028 and at a form feed, which editors do not.
    """

    def __init__(self, path: Path, source: str, units: Callable[[str], int]) -> None:
        self.path, self._units = path, units
        self._mark = units("\ufeff") if source.startswith("\ufeff") else 0
        self.text = re.sub("[\ud800-\udfff]", "\ufffd", re.sub(r"\r\n?", "\n", source.removeprefix("\ufeff")))

    @cached_property
    def is_json(self) -> bool:
        return is_json(self.path, without_fence(self.text))

    @cached_property
    def outline(self) -> Outline:
        return Outline(without_fence(self.text), self.is_json)

    @cached_property
    def _starts(self) -> list[int]:
        return [0, *(found.end() for found in re.finditer("\n", self.text))]

    def line(self, index: int) -> TextSpan:
        """Returns the span of a line, counted from 0, without its line end. A line past the end is the last one."""
        index = min(index, len(self._starts) - 1)
        return self._starts[index], self._starts[index + 1] - 1 if index + 1 < len(self._starts) else len(self.text)

    def position(self, offset: int) -> types.Position:
        line = bisect_right(self._starts, offset) - 1
        return types.Position(line, self._units(self.text[self._starts[line] : offset]) + self._mark * (line == 0))

    def range(self, span: TextSpan) -> types.Range:
        return types.Range(self.position(span[0]), self.position(span[1]))

    def offset(self, position: types.Position) -> int:
        offset, end = self.line(position.line)
        left = position.character - self._mark * (position.line == 0)
        while left > 0 and offset < end:
            offset, left = offset + 1, left - self._units(self.text[offset])
        return offset
