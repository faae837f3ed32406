"""Cuts a printed page into its lines, without a model. The cost is linear in the pixels.

The paper's brightness is a morphological closing of the page, and ink is what is darker. The tilt is the angle at which
the ink's projection is sharpest. Rules and frames are long runs of ink, and lines are the bands that remain.
"""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import PIL.Image
import PIL.ImageFilter
from numpy.typing import NDArray

MAX_TILT = 12  # degrees

_LEAST_CONTRAST = 0.12  # between ink and paper
_LEAST_HEIGHT = 5  # pixels

Ink = NDArray[np.float32]  # 0 is paper, and 1 is full ink
_Mask = NDArray[np.bool_]


class WordShape(NamedTuple):
    """What the outline of a word says about its letters."""

    small: float  # the share of its width whose top is as high as a small letter
    starts_tall: bool
    marks: int  # as high as a letter; there are fewer than letters if those touch


class PrintedLine(NamedTuple):
    """The ink of one line, in which wide gaps are closed up, as between a label and its value."""

    ink: Ink
    height: int  # of its letters, in pixels
    breaks: tuple[float, ...] = ()  # where those gaps were, as shares of its print

    def wrapped(self, longest: float) -> list["PrintedLine"]:
        """Cuts the line at wide gaps near its middle, until no part is wider than `longest` heights of its letters."""
        width = self.ink.shape[1]
        if width <= longest * self.height:
            return [self]

        def worth(gap: tuple[int, int]) -> float:
            return float((gap[1] - gap[0]) * (1 - abs(gap[0] / width - 0.5)))

        gaps = [(a, b) for a, b in _runs(~(self.ink > 0.5).any(0)) if width / 5 < a < 4 * width / 5]
        start, end = max(gaps, key=worth, default=(width // 2, width // 2))
        halves = self.ink[:, : start + 1], self.ink[:, end - 1 :]
        return [part for half in halves for part in PrintedLine(half, self.height).wrapped(longest)]

    def characters(self) -> tuple[int, int]:
        """Returns the fewest and the most characters that the line can hold, without spaces."""
        widths = [end - start for start, end, top, bottom in self._marks(0.3) if bottom - top > 0.55 * self.height]
        # Letters may touch. Narrow ones, side by side, take a third of their height each.
        most = sum(max(1, round((end - start) / (0.5 * self.height))) for start, end, _, _ in self._marks(0.5))
        return len(widths), max(most, len(widths))

    def ends_in_dot(self) -> bool:
        """Returns whether the line may end in a full stop or a comma: only low ink is at its right edge."""
        inked = self.ink > 0.4
        edge = inked[:, np.flatnonzero(inked.any(0))[-max(2, self.height // 5) :]]
        marks = list(self._marks(0.5))
        is_apart = bool(marks) and marks[-1][1] - marks[-1][0] < 0.4 * self.height
        return is_apart and not edge[: len(edge) // 2].any()

    def word_shapes(self, count: int) -> list[WordShape]:
        """Cuts the line at its widest gaps into `count` words. Returns none if the gaps do not show that many."""
        marks = list(self._marks(0.5))
        gaps = sorted(((b[0] - a[1], at) for at, (a, b) in enumerate(itertools.pairwise(marks), 1)), reverse=True)
        if not 0 < count <= len(marks) or (1 < count <= len(gaps) and gaps[count - 2][0] <= gaps[count - 1][0]):
            return []
        tall = [(top, bottom) for _, _, top, bottom in marks if bottom - top > 0.4 * self.height] or [marks[0][2:]]
        highest, base = np.percentile([top for top, _ in tall], 10), np.median([bottom for _, bottom in tall])
        inked = self.ink > 0.5
        depths = np.where(inked.any(0), (inked.argmax(0) - highest) / max(1, base - highest), np.nan)
        shapes = []
        for first, end in itertools.pairwise([0, *sorted(at for _, at in gaps[: count - 1]), len(marks)]):
            own = depths[marks[first][0] : marks[end - 1][1]]
            own = own[~np.isnan(own)]
            starts_tall = own[: round(0.4 * self.height)].min() < 0.15
            letters = sum(bottom - top > 0.45 * self.height for _, _, top, bottom in marks[first:end])
            shapes.append(WordShape(float(((own > 0.17) & (own < 0.45)).mean()), bool(starts_tall), letters))
        return shapes

    def _marks(self, level: float) -> Iterator[tuple[int, int, int, int]]:
        """Yields the left, right, top and bottom of each mark that has paper on both sides."""
        marks = self.ink > level
        for start, end in _runs(marks.any(0)):
            rows = np.flatnonzero(marks[:, start:end].any(1))
            yield start, end, int(rows[0]), int(rows[-1]) + 1


def find_lines(picture: PIL.Image.Image) -> list[PrintedLine]:
    """Returns the lines from top to bottom. There are none on a blank page."""
    lines = _lines(picture)
    if any(line.height > picture.height / 3 for line in lines):  # a patterned table runs all lines together
        return max(lines, _lines(_paper_alone(picture)), key=len)
    return lines


def _lines(picture: PIL.Image.Image) -> list[PrintedLine]:
    ink = _ink(picture)
    if not (ink > 0.5).any():
        return []
    if abs(angle := _tilt(ink > 0.5)) > 0.1:
        ink = np.asarray(PIL.Image.fromarray(ink).rotate(angle, PIL.Image.Resampling.BICUBIC, expand=True)).clip(0, 1)
    ink = _without_rules(ink)
    marks = ink > 0.5
    bands = [(top, end) for top, end in _runs(marks.sum(1) > 1) if end - top >= _LEAST_HEIGHT]
    if not bands:
        return []
    usual = float(np.median([end - top for top, end in bands]))
    lines = []
    for top, end in bands:
        if end - top < 0.4 * usual:
            continue
        margin = (end - top) // 8 + 1
        strip, gap = ink[max(0, top - margin) : end + margin], round(1.5 * (end - top))
        spans = _runs(marks[top:end].any(0), gap)
        cells = [strip[:, max(0, a - 2) : b + 2] for a, b in spans if marks[top:end, a:b].sum() > usual]
        if cells and marks[top:end].any(0).sum() > (end - top) / 4:  # or it is a sliver of the paper's edge
            space = np.zeros((len(strip), end - top), np.float32)
            joined = np.hstack([part for cell in cells for part in (space, cell)][1:])
            ends = np.cumsum([cell.shape[1] for cell in cells])
            lines.append(PrintedLine(joined, end - top, tuple((ends[:-1] / ends[-1]).tolist())))
    return lines


def _ink(picture: PIL.Image.Image) -> Ink:
    grey = picture.convert("L")
    sharp, smooth = (np.asarray(each, np.float32) for each in (grey, grey.filter(PIL.ImageFilter.GaussianBlur(0.8))))
    window = max(15, min(max(grey.size), 3 * grey.width) // 40) | 1
    detail = smooth - np.asarray(grey.filter(PIL.ImageFilter.BoxBlur(window // 2)))
    if (detail**3).mean() > 0:  # the rare shade is the lighter one, as on a dark screen
        sharp, smooth = 255 - sharp, 255 - smooth
    paper = -_widen(-_widen(smooth, window, 0, 1), window, 0, 1)
    bright = float(np.percentile(paper, 95)) + 1
    ink: Ink = (paper - sharp) / np.maximum(paper, 0.75 * bright)
    grain = float(np.median(ink))
    strong = ink[(paper - smooth) / bright > grain + _LEAST_CONTRAST]
    if len(strong) < _LEAST_HEIGHT**2:
        return np.zeros_like(ink)
    full = float(np.percentile(strong, 80))
    return ((ink - 1.5 * grain) / max(full - 1.5 * grain, _LEAST_CONTRAST)).clip(0, 1).astype(np.float32)


def _widen(values: NDArray[Any], window: int, *axes: int) -> NDArray[Any]:
    """Returns the maximum of a centred window, whose size is odd, along each of `axes`."""
    for axis in axes:
        rows, reach = np.pad(values.swapaxes(0, axis), ((window // 2,) * 2, (0, 0)), "edge"), 1
        while reach < window:
            step = min(reach, window - reach)
            rows, reach = np.maximum(rows[:-step], rows[step:]), reach + step
        values = rows.swapaxes(0, axis)
    return values


def _tilt(marks: _Mask) -> float:
    rows, columns = (each[:: len(each) // 40_000 + 1] for each in np.nonzero(marks))

    def sharpness(angle: float) -> float:
        heights = rows - columns * np.tan(np.radians(angle))
        return float((np.bincount((heights - heights.min()).round().astype(int)) ** 2.0).sum())

    rough = max(sorted(np.arange(-MAX_TILT, MAX_TILT + 0.1, 0.5), key=abs), key=sharpness)
    return float(max(rough + np.array(sorted(np.arange(-0.4, 0.41, 0.1), key=abs)), key=sharpness))


def _without_rules(ink: Ink) -> Ink:
    faint, size = ink > 0.25, min(max(ink.shape), 3 * ink.shape[1])

    def long_runs(marks: _Mask, length: int, axis: int) -> _Mask:
        return _widen(_widen(~_widen(~marks, length | 1, axis), length | 1, axis), 5, 0, 1)

    across, down = long_runs(faint, max(41, size // 12), 1), long_runs(_widen(faint, 3, 1), max(81, size // 6), 0)
    # The side of a box is short, but runs from one rule to another.
    columns, ruled = (np.pad(each.T, ((0, 0), (1, 1))).ravel() for each in (faint, across))
    starts, ends = (np.flatnonzero(np.diff(columns)) + 1).reshape(-1, 2).T
    is_side, steps = ruled[starts] & ruled[ends - 1], np.zeros(len(columns), np.int8)
    steps[starts[is_side]], steps[ends[is_side]] = 1, -1
    sides = steps.cumsum(dtype=np.int8).reshape(ink.shape[1], -1)[:, 1:-1].T > 0
    return np.where(across | down | _widen(sides, 3, 1), np.float32(0), ink)


def _paper_alone(picture: PIL.Image.Image) -> PIL.Image.Image:
    """Returns the large bright part of a picture, with the colour of its paper all around."""
    grey, window = picture.convert("L"), max(15, max(picture.size) // 40) | 1
    blurred = np.asarray(grey.filter(PIL.ImageFilter.BoxBlur(window // 4)))
    bright = _widen(blurred > np.percentile(blurred, [10, 98]) @ [0.35, 0.65], window, 0, 1)
    paper = ~_widen(~bright, window + window // 2 | 1, 0, 1)
    if not paper.any():
        return grey
    mask, alone = PIL.Image.fromarray(paper), PIL.Image.new("L", grey.size, int(np.median(np.asarray(grey)[paper])))
    alone.paste(grey, mask=mask)
    return alone.crop(mask.getbbox())


def _runs(marks: Any, gap: int = 0) -> Iterator[tuple[int, int]]:
    """Yields the start and the end of each run of marks. A run goes on over up to `gap` unmarked places."""
    places = np.flatnonzero(marks)
    for run in np.split(places, np.flatnonzero(np.diff(places) > gap + 1) + 1) if len(places) else ():
        yield int(run[0]), int(run[-1]) + 1
