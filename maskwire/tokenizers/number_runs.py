"""Declares that a run of tokens stands for numbers, and recognises the well-known runs by their tokens' names."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Self

from maskwire.errors import VocabularyError

TEXT = "text"
TIMES = ("start", "end")
CORNERS = ("x1", "y1", "x2", "y2")

_BEFORE = (("start", "end"), ("x1", "x2"), ("y1", "y2"))
_LARGEST = 10**6


@dataclass(frozen=True)
class NumberTokens:
    """Token `first + n` stands for `lowest + n * step`: a time in seconds, or a share of the image's width or height.

    `order` is how the model writes one segment or box: "start" and "end", or "x1", "y1", "x2" and "y2", and "text"
    if it writes words too. `separator` is the mark that it writes between two of them.
    """

    first: int
    count: int
    step: float
    order: tuple[str, ...]
    lowest: float = 0.0
    separator: str = ""

    def __post_init__(self) -> None:
        if not (type(self.first) is type(self.count) is int and self.first >= 0 and self.count >= 2):
            raise VocabularyError(f"a run needs its first token and at least 2 tokens, not {self.first}, {self.count}")
        are_numbers = all(isinstance(each, int | float) for each in (self.step, self.lowest))
        if not (are_numbers and 0 < self.step <= _LARGEST and 0 <= self.lowest <= _LARGEST):
            raise VocabularyError(f"step must be above 0, lowest at least 0, and both at most {_LARGEST:,}")
        object.__setattr__(self, "order", order := tuple(self.order))
        names = {*order} - {TEXT}
        if len({*order}) < len(order) or names not in ({*TIMES}, {*CORNERS}):
            choices = f"{' and '.join(TIMES)}, or {', '.join(CORNERS)}"
            raise VocabularyError(f"order must name {choices}, and may name {TEXT}, each once; not {order!r:.80}")
        for near, far in _BEFORE:
            if near in names and order.index(far) < order.index(near):
                raise VocabularyError(f"in order, {near} must come before {far}")
        if not isinstance(self.separator, str) or self.separator != self.separator.strip():
            raise VocabularyError(f"separator must be a mark without spaces, such as ';', not {self.separator!r:.80}")

    @property
    def are_times(self) -> bool:
        """Whether the numbers are times. Otherwise they are the corners of boxes."""
        return TIMES[0] in self.order

    @classmethod
    def whisper(cls, first: int, count: int = 1501) -> Self:
        """`<|0.00|> text<|1.24|><|1.24|> text<|3.00|>`"""
        return cls(first, count, 0.02, ("start", TEXT, "end"))

    @classmethod
    def paligemma(cls, first: int, count: int = 1024) -> Self:
        """`<loc0100><loc0200><loc0300><loc0400> cat ; <loc0...`, with y before x."""
        return cls(first, count, 1 / 1024, ("y1", "x1", "y2", "x2", TEXT), separator=";")

    @classmethod
    def florence(cls, first: int, count: int = 1000) -> Self:
        """`cat<loc_100><loc_200><loc_300><loc_400>dog<loc_...`. A token stands for the middle of its bin."""
        return cls(first, count, 0.001, (TEXT, *CORNERS), lowest=0.0005)


_KNOWN: tuple[tuple[Callable[[int], str], int, Callable[[int], NumberTokens]], ...] = (
    (lambda index: f"<|{index / 50:.2f}|>", 1501, NumberTokens.whisper),
    ("<loc{:04d}>".format, 1024, NumberTokens.paligemma),
    ("<loc_{}>".format, 1000, NumberTokens.florence),
)


def find_number_tokens(ids: Mapping[str, int]) -> NumberTokens | None:
    """Returns the well-known run that these names hold. A longer or shorter run has another scale, so it is not one."""
    for name, count, declare in _KNOWN:
        if (first := ids.get(name(0))) is None or name(count) in ids:
            continue
        if all(ids.get(name(index)) == first + index for index in range(count)):
            return declare(first)
    return None
