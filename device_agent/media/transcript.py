"""What the recogniser heard. This module needs no extra."""

from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Word:
    """A word, or one Chinese character. `span` is its place in the text, and its times are in seconds."""

    text: str
    span: tuple[int, int]
    start: float
    end: float
    confidence: float


@dataclass(frozen=True)
class Transcript:
    """The words of a recording. If nobody speaks in it, `text` is empty and `language` is None."""

    text: str
    words: tuple[Word, ...]
    language: str | None
    duration: float  # of the recording
    seconds: float  # that recognising took

    def words_in(self, span: tuple[int, int]) -> list[Word]:
        """Returns the words that a span of the text touches."""
        return [word for word in self.words if word.span[0] < span[1] and span[0] < word.span[1]]


def confidence_of(words: Iterable[Word]) -> float:
    """Returns the confidence of the weakest word."""
    return min((word.confidence for word in words), default=1.0)
