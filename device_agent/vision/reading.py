"""Has the model read a page one line at a time.

A small model that is shown a whole page describes it, skips lines and invents others. Shown one line, it copies it.
Encoding a tile costs far more than reading a line, so the lines are set on a tile with one in each row of patches, and
the model is then shown one row at a time. The ink says how long a reading may be. The model tends to guess at a
line's first word, which each of the two readings counters in its own way.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import PIL.Image
import PIL.ImageDraw
import PIL.ImageFont

from device_agent.errors import MediaError
from device_agent.llama.multimodal import Logits, Part, Patches
from device_agent.vision.lines import PrintedLine, WordShape, find_lines
from device_agent.vision.viewer import MAX_STACKED, Answer, Viewer

MAX_ROWS = 240  # lines of a page; a long one counts once for each part

_ROW = 512, 64  # pixels, for a projector that has no grid
_PRIOR_RANGE = 9
_RETRIED = 0.6  # a reading with a less sure character is tried again
_MISCOUNTED = 0.4  # the most chance of a word that has fewer letters than its ink has marks
_SMALL_LETTERS = "acegmnopqrsuvwxyz"
_REQUEST, _OPENING = " Transcribe the line of text in this image exactly.", 'The line of text reads "'


class _Style(NamedTuple):
    """How lines are set. The two readings differ in this, so that their mistakes differ."""

    height: float  # of the letters, in rows
    indent: float
    longest: float  # a part's width, in heights of its letters
    anchor: str  # it is set before each line, and the answer is begun with it
    prior: float  # how much of the model's liking for a first word on a blank row is taken away


_FIRST, _SECOND = _Style(0.44, 0.12, 24, "", 0.6), _Style(0.52, 1.0, 22, "Re:", 0.0)


class ReadLine(NamedTuple):
    """What the model read. A tab stands for a wide gap. `chances` has one for each character, and for the end."""

    text: str
    chances: list[float]
    fits: bool  # its length agrees with the ink

    def chance(self, start: int = 0, end: int | None = None) -> float:
        """Returns the probability of the least sure character in a part of the text, or of what follows it."""
        return min(self.chances[start : None if end is None else end + 1]) * (1 if self.fits else 0.5)


class Page:
    """The lines of one picture. The model reads them on first use."""

    def __init__(self, viewer: Viewer, picture: PIL.Image.Image) -> None:
        self._viewer, self._picture, self._printed = viewer, picture, find_lines(picture)
        self._parts = [part for line in self._printed for part in line.wrapped(_FIRST.longest)]
        if (count := len(self._parts)) > MAX_ROWS:
            raise MediaError(f"the image has {count} lines of print, or parts of long lines; the limit is {MAX_ROWS}")
        grid = viewer.projector.grid
        self.is_seen_whole = not grid or count <= MAX_STACKED * grid.patches  # by `ask`

    @cached_property
    def lines(self) -> list[ReadLine]:
        """The first reading."""
        return self._read(self._printed, _FIRST, [""] * len(self._printed))

    def read_again(self, starts: Mapping[int, int]) -> dict[int, ReadLine]:
        """Reads some lines a second time, set larger. The words before a line's start are taken from the first time."""
        known = [" ".join(re.split(r"\s", self.lines[number].text[:start])[:-1]) for number, start in starts.items()]
        return dict(zip(starts, self._read([self._printed[number] for number in starts], _SECOND, known), strict=True))

    def spare_rows(self, numbers: Iterable[int]) -> int:
        """Returns how many more short lines `read_again` could take at next to no cost."""
        rows = sum(len(self._printed[number].wrapped(_SECOND.longest)) for number in numbers)
        return -rows % grid.patches if (grid := self._viewer.projector.grid) else 0

    def ask(self, questions: Sequence[str], most: int) -> list[Answer]:
        """Returns the model's answers about the whole page. Each is one line of at most `most` characters."""
        viewer, answers = self._viewer, [Answer(self._viewer.codec, most) for _ in questions]
        if questions:
            seen: list[Part] = [viewer.fit(self._picture)]
            if (grid := viewer.projector.grid) and self._parts:
                tiles = self._tiles(self._parts[: MAX_STACKED * grid.patches], _FIRST)
                seen = viewer.stacked(tiles)
            viewer.show([viewer.around_image("")[0], *seen])
            viewer.answer([(None, viewer.around_image(question)[1]) for question in questions], answers)
        return answers

    def _tiles(self, parts: Sequence[PrintedLine], style: _Style) -> list[Patches]:
        grid = self._viewer.projector.grid
        assert grid
        groups = (parts[first : first + grid.patches] for first in range(0, len(parts), grid.patches))
        return [self._viewer.encode(_typeset(each, style, (grid.pixels,) * 2, grid.patch_pixels)) for each in groups]

    def _read(self, lines: Sequence[PrintedLine], style: _Style, known: Sequence[str]) -> list[ReadLine]:
        viewer, wrapped = self._viewer, [line.wrapped(style.longest) for line in lines]
        if not (parts := [part for line in wrapped for part in line]):
            return []
        answers: list[Answer] = []
        for line, words in zip(wrapped, known, strict=True):
            counts = [part.characters() for part in line]
            answers += (Answer(viewer.codec, most + 2, least, b'"\n') for least, most in counts)
            if len(line) == 1 or len(words) < counts[0][0]:
                answers[-len(line)].begin_with(words)
        before, after = viewer.around_image("", _REQUEST)
        after += viewer.opening(_OPENING + style.anchor)
        if viewer.projector.grid:
            rows = [row for tile in self._tiles(parts, style) for row in tile]
            # The row is the last of an otherwise blank tile, so that all rows share the start of the prompt.
            viewer.show([before + viewer.frame[0], np.concatenate(viewer.blank[:-1])])
            after = viewer.frame[1] + after
            bias = -style.prior * self._on_blank(after) if style.prior else None
            answers = self._copy(parts, rows, after, [replace(answer, first_bias=bias) for answer in answers])
        else:
            for at, part in enumerate(parts):
                viewer.show([before, np.asarray(_typeset([part], style, _ROW, _ROW[1]).convert("RGB"))])
                [answers[at]] = self._copy([part], [None], after, [answers[at]])
        read = iter(answers)
        return [_as_line(line, own, [next(read) for _ in own]) for line, own in zip(lines, wrapped, strict=True)]

    def _on_blank(self, tokens: list[int]) -> Logits:
        """Returns how much less than its favourite the model likes each first token, if the row is blank."""
        seen: list[Logits] = []
        start = self._viewer.blank[-1], tokens
        self._viewer.projector.continue_each([start], lambda _, logits: seen.append(logits - logits.max()))
        return seen[0].clip(-_PRIOR_RANGE)

    def _copy(
        self, parts: Sequence[PrintedLine], rows: Sequence[Patches | None], after: list[int], best: list[Answer]
    ) -> list[Answer]:
        """Reads each part. A poor reading is tried again from where the model was least sure, and the best is kept."""
        self._viewer.answer([(row, after) for row in rows[: len(parts)]], best)
        poor = [at for at, each in enumerate(best) if not _fits(parts[at], each) or min(each.chances) < _RETRIED]
        forks = [best[at].forked() for at in poor]
        self._viewer.answer([(rows[at], after) for at in poor], forks)
        for at, fork in zip(poor, forks, strict=True):
            if (_fits(parts[at], fork), fork.logprob) > (_fits(parts[at], best[at]), best[at].logprob):
                best[at] = fork
        return best


def _fits(part: PrintedLine, answer: Answer) -> bool:
    return answer.is_ended and len(answer.text.split()) > len(part.breaks)


def _typeset(parts: Sequence[PrintedLine], style: _Style, size: tuple[int, int], row: int) -> PIL.Image.Image:
    """Returns a white image with one part in each row. A long part is set smaller and narrower."""
    sheet, indent = PIL.Image.new("L", size, 255), round(style.indent * row)
    draw, font = PIL.ImageDraw.Draw(sheet), PIL.ImageFont.load_default(row / 2)
    for number, part in enumerate(parts):
        draw.text((row / 8, (number + 0.5) * row), style.anchor, 0, font, "lm")
        print_ = PIL.Image.fromarray((255 - 255 * part.ink).astype(np.uint8))
        scale, fitting = style.height * row / part.height, (size[0] - indent - row / 8) / print_.width
        width, height = print_.width * min(scale, fitting), print_.height * min(scale, 1.2 * fitting)
        print_ = print_.resize((max(1, round(width)), max(1, round(height))), PIL.Image.Resampling.LANCZOS)
        sheet.paste(print_, (indent, number * row + (row - print_.height) // 2))
    return sheet


def _as_line(printed: PrintedLine, parts: Sequence[PrintedLine], answers: Sequence[Answer]) -> ReadLine:
    """Joins the readings of a line's parts. The model is careless about case and gaps, so the ink decides those."""
    text, chances = " ".join(answer.text for answer in answers), [each for one in answers for each in one.chances]
    end = len(text.rstrip() if printed.ends_in_dot() else text.rstrip(" .,"))
    kept = [at for at in range(end) if not text[at].isspace() or (at and not text[at - 1].isspace())]
    text, chances = "".join(text[at] for at in kept), [*(chances[at] for at in kept), min(chances[end:])]
    words, characters = list(re.finditer(r"\S+", text)), list(text.replace("\t", " "))
    shapes = printed.word_shapes(len(words))
    for word, shape in zip(words, shapes, strict=False):
        characters[word.start() : word.end()] = _recased(word[0], shape)
        if shape.marks > len(word[0].encode()):
            chances[word.start() : word.end()] = (min(each, _MISCOUNTED) for each in chances[word.start() : word.end()])
    smallest = max((shape.small for word, shape in zip(words, shapes, strict=False) if len(word[0]) > 2), default=1)
    if smallest < 0.36 and re.search(r"\b[A-Z]{4,}\b", "".join(characters)):
        characters = [each.upper() if each.isascii() else each for each in characters]
    spaces = [word.start() - 1 for word in words[1:]]
    for number, share in enumerate(printed.breaks if spaces else ()):
        place = share * (len(text) - len(printed.breaks)) + number
        characters[min(spaces, key=lambda space: abs(space - place))] = "\t"
    return ReadLine("".join(characters), chances, all(map(_fits, parts, answers)))


def _recased(word: str, shape: WordShape) -> str:
    if not re.fullmatch(r"[A-Za-z]{3,}[:.,!]?", word):
        return word
    small = sum(letter in _SMALL_LETTERS for letter in word[1:].lower()) / len(word)
    if small >= 0.3 and shape.small < 0.14 + 0.3 * small:
        return word.upper()
    if word.isupper() and shape.small > 0.42:
        return word.capitalize()
    return word.capitalize() if word[0] in _SMALL_LETTERS and shape.starts_tall else word
