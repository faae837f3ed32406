"""Has the model read a page one line at a time.

A small model that is shown a whole page describes it, skips lines and invents others. Shown one line, it copies it.
Encoding a tile costs far more than reading a line, so the lines are set on a tile with one in each row of patches, and
the model is then shown one row at a time. The ink says how long a reading may be.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import PIL.Image

from device_agent.errors import MediaError
from device_agent.llama.multimodal import Logits, Part, Patches
from device_agent.vision.lines import PrintedLine, find_lines
from device_agent.vision.viewer import MAX_STACKED, Answer, Viewer

MAX_ROWS = 240  # lines of a page; a long one counts once for each part

_LONGEST = 24  # a part's width, in heights of its letters
_ROW = 512, 64  # pixels, for a projector that has no grid
_PRIOR = 0.6  # how much of the model's liking for a first word on a blank image is taken away
_TRIES = 3


class _Style(NamedTuple):
    """How lines are set and asked for. The two readings differ in all of it, so that their mistakes differ."""

    height: float  # of the letters, in rows
    indent: float
    request: str
    opening: str


_FIRST = _Style(0.44, 0.12, " Transcribe the line of text in this image exactly.", 'The line of text reads "')
_SECOND = _Style(0.56, 0.4, " What does the text in this image say?", 'The text says "')


class ReadLine(NamedTuple):
    """What the model read. `chances` has a probability for each character, and one for the end."""

    text: str
    chances: list[float]
    fits: bool  # its length agrees with the ink


@dataclass
class Page:
    """The lines of one picture, and their first reading."""

    viewer: Viewer
    picture: PIL.Image.Image

    def __post_init__(self) -> None:
        self._parts = [line.wrapped(_LONGEST) for line in find_lines(self.picture)]
        if (count := sum(map(len, self._parts))) > MAX_ROWS:
            raise MediaError(f"the image has about {count} short lines of print, and the limit is {MAX_ROWS}")
        self.lines, self._tiles = self._read(self._parts, _FIRST)

    def read_again(self, numbers: Sequence[int]) -> list[ReadLine]:
        """Reads some lines a second time, from new pixels and with other words."""
        return self._read([self._parts[number] for number in numbers], _SECOND)[0]

    @property
    def is_seen_whole(self) -> bool:
        """Whether `ask` shows the model every line."""
        return len(self._tiles) <= MAX_STACKED

    def ask(self, questions: Sequence[str], most: int) -> list[Answer]:
        """Returns the model's answers about the whole page, each of at most `most` characters."""
        viewer, answers = self.viewer, [Answer(self.viewer.codec, most) for _ in questions]
        if questions:
            seen: list[Part] = viewer.stacked(self._tiles[:MAX_STACKED]) if self._tiles else [viewer.fit(self.picture)]
            viewer.show([viewer.around_image("")[0], *seen])
            viewer.answer([(None, viewer.around_image(question)[1]) for question in questions], answers)
        return answers

    def _read(self, lines: Sequence[list[PrintedLine]], style: _Style) -> tuple[list[ReadLine], list[Patches]]:
        viewer, grid, parts = self.viewer, self.viewer.projector.grid, [part for line in lines for part in line]
        if not parts:
            return [], []
        before, after = viewer.around_image("", style.request)
        after += viewer.opening(style.opening)
        tiles: list[Patches] = []
        if grid:
            for first in range(0, len(parts), grid.patches):
                tile = _typeset(parts[first : first + grid.patches], style, (grid.pixels,) * 2, grid.patch_pixels)
                tiles.append(viewer.encode(tile))
            # The row is the last of an otherwise blank tile, so that all rows share the start of the prompt.
            viewer.show([before + viewer.frame[0], np.concatenate(viewer.blank[:-1])])
            after = viewer.frame[1] + after
            rows = [row for tile in tiles for row in tile]
            answers = self._copy(parts, rows, after, -_PRIOR * self._logits(viewer.blank[-1], after))
        else:
            answers = []
            for part in parts:
                viewer.show([before, np.asarray(_typeset([part], style, _ROW, _ROW[1]).convert("RGB"))])
                answers += self._copy([part], [None], after, np.zeros_like(self._logits(None, after)))
        read = iter(map(_as_line, parts, answers))
        return [_joined([next(read) for _ in line]) for line in lines], tiles

    def _logits(self, row: Patches | None, tokens: list[int]) -> Logits:
        seen: list[Logits] = []
        self.viewer.projector.continue_each([(row, tokens)], lambda _, logits: seen.append(logits.copy()))
        return np.asarray(np.maximum(seen[0] - seen[0].max(), -9))

    def _copy(
        self, parts: Sequence[PrintedLine], rows: Sequence[Patches | None], after: list[int], bias: Logits
    ) -> list[Answer]:
        """Reads each part. One that does not fit its ink is read again, and must then start with another token."""
        tries: list[list[Answer]] = [[] for _ in parts]
        for _ in range(_TRIES):
            pending = [at for at, made in enumerate(tries) if not (made and made[-1].is_ended)]
            biases = [bias.copy() for _ in pending]
            for at, own in zip(pending, biases, strict=True):
                own[[token for answer in tries[at] for token in answer.tokens[:1]]] = -np.inf
                least, most = parts[at].characters()
                tries[at].append(Answer(self.viewer.codec, most + 2, least, b'"\n'))
            self.viewer.answer([(rows[at], after) for at in pending], [tries[at][-1] for at in pending], biases)
        return [made[-1] if made[-1].is_ended else made[0] for made in tries]


def _typeset(parts: Sequence[PrintedLine], style: _Style, size: tuple[int, int], row: int) -> PIL.Image.Image:
    """Returns a white image with one part in each row. A long part is set smaller and narrower."""
    sheet, indent = PIL.Image.new("L", size, 255), round(style.indent * row)
    for number, part in enumerate(parts):
        print_ = PIL.Image.fromarray((255 - 255 * part.ink).astype(np.uint8))
        scale, fitting = style.height * row / part.height, (size[0] - indent - row / 8) / print_.width
        width, height = print_.width * min(scale, fitting), print_.height * min(scale, 1.2 * fitting)
        print_ = print_.resize((max(1, round(width)), max(1, round(height))), PIL.Image.Resampling.LANCZOS)
        sheet.paste(print_, (indent, number * row + (row - print_.height) // 2))
    return sheet


def _as_line(part: PrintedLine, answer: Answer) -> ReadLine:
    text = answer.data.decode(errors="ignore")
    by_byte = iter(answer.chances)
    chances = [min(next(by_byte) for _ in character.encode()) for character in text] + [next(by_byte, 0.0)]
    # The model is careless about case, and the ink is not.
    is_capitals = text.isascii() and any(letter in text for letter in "acemnorsuvwxz") and part.is_capitals()
    return ReadLine(text.upper() if is_capitals else text, chances, answer.is_ended)


def _joined(parts: Sequence[ReadLine]) -> ReadLine:
    chances = [chance for part in parts for chance in part.chances]
    return ReadLine(" ".join(part.text for part in parts), chances, all(part.fits for part in parts))
