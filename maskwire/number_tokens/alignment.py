"""Makes a patch from another recogniser's word times, by aligning its words to a transcript's text.

The alignment is an edit distance over words. A word can pair only with one that is within `MAX_SHIFT` of its segment,
so the cost is the transcript's words times the words in about 50 seconds, and a repeated phrase pairs with its own
occurrence. The other recogniser's spelling never enters the transcript.
"""

import math
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import regex

from maskwire.jsontools import jsontext
from maskwire.jsontools.pointers import join_pointer, value_at
from maskwire.matching.grammar import Grammar
from maskwire.number_tokens.places import MILLION, find_grids, find_place
from maskwire.number_tokens.time_patches import MAX_SHIFT, TimePatch, TimePatchError, is_time, transcript_id
from maskwire.resources.uplink import TimedWord

MIN_AGREEMENT = 0.5  # the share of words that must be the same, in a segment and in the whole transcript
MAX_OVERLAP = 0.1  # seconds by which a recogniser's neighbouring words may overlap
MAX_PAIRS = 50_000_000

_COST_A_SECOND = 0.05  # of pairing a word with one that is outside its segment
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
_WORD = regex.compile(rf"(?=[\p{{L}}\p{{N}}]){_UNSPACED}|(?:(?!{_UNSPACED})[\p{{L}}\p{{N}}\p{{M}}])+")
_PAIRED, _ONLY_OURS, _ONLY_THEIRS = range(3)


class Segment(NamedTuple):
    """A segment of a transcript, with its times in seconds."""

    text: str
    start: float
    end: float


def segments_of(grammar: Grammar, document: Any) -> list[Segment]:
    """Returns the segments of a transcript. Raises TimePatchError if they have no times or no text."""
    place, found = find_place(grammar, are_times=True), []
    if not isinstance(items := value_at(document, place.pointer), list):
        raise TimePatchError(f"the document has no segments at {place.pointer or 'its root'}")
    for index, item in enumerate(items):
        start, end, text = (value_at(item, join_pointer("", *path)) for path in (*place.numbers, place.text or ()))
        if not (is_time(start) and is_time(end) and isinstance(text, str)):
            raise TimePatchError(f"{join_pointer(place.pointer, index)} is not a segment with two times and a text")
        found.append(Segment(text, float(start) / place.per_second, float(end) / place.per_second))
    return found


def align_words(
    grammar: Grammar, document: Any, words: Iterable[TimedWord], *, duration: float | None = None
) -> TimePatch:
    """Returns the patch that moves each segment to its first and last word. Raises TimePatchError if too few agree.

    A segment whose words were not found keeps its times, unless a neighbour that moved needs the room.
    """
    place, segments = find_place(grammar, are_times=True), segments_of(grammar, document)
    times = _new_times(segments, list(_split(words)))
    grids, changed = find_grids(grammar, are_times=True), {}
    for at, seconds in enumerate(times):
        if seconds is None:
            continue
        pointer, grid = join_pointer(place.pointer, at // 2, *place.numbers[at % 2]), grids[at % 2]
        millionths = round(seconds * 1000) * place.per_second * MILLION // 1000
        if duration is not None:
            millionths = min(millionths, math.floor(duration * 1000) * place.per_second * 1000 // grid.unit * grid.unit)
        if (value := jsontext.loads(grid.spell(millionths))) != value_at(document, pointer):
            changed[pointer] = value
    return TimePatch(transcript_id(document), changed)


def _words_in(text: str) -> list[str]:
    folded = unicodedata.normalize("NFKC", text).casefold().replace("'", "").replace("\u2019", "")
    return [match[0] for match in _WORD.finditer(folded)]


def _split(words: Iterable[TimedWord]) -> Iterator[TimedWord]:
    """Splits "twenty-one", or a Chinese word, into parts that share its time evenly."""
    for word in words:
        if not (is_time(word.start) and is_time(word.end) and word.start <= word.end):
            raise TimePatchError(f"a word's times must be in order and from 0, not {word.start!r} and {word.end!r}")
        parts = _words_in(word.word)
        step = (word.end - word.start) / max(len(parts), 1)
        yield from (TimedWord(part, word.start + n * step, word.start + (n + 1) * step) for n, part in enumerate(parts))


def _new_times(segments: Sequence[Segment], theirs: Sequence[TimedWord]) -> list[float | None]:
    """Returns the start and the end of each segment in turn, with None for a time that stays."""
    texts = [_words_in(each.text) for each in segments]
    pairs = iter(
        _pairs([each._replace(text=w) for each, text in zip(segments, texts, strict=True) for w in text], theirs)
    )
    times, agreed = list[float | None](), 0
    for text in texts:
        own = [next(pairs) for _ in text]
        agreed += (same := sum(other is not None and other.word == word for word, other in zip(text, own, strict=True)))
        first, last = (own[0], own[-1]) if text and same >= MIN_AGREEMENT * len(text) else (None, None)
        is_empty = first and last and last.end <= first.start  # some services give a short word no length
        times += (first.start if first and not is_empty else None, last.end if last and not is_empty else None)
    if agreed < MIN_AGREEMENT * (total := sum(map(len, texts))):
        raise TimePatchError(f"the alignment has only {agreed:,} of the transcript's {total:,} words near their times")
    for index in range(1, len(segments)):
        end, start = times[2 * index - 1], times[2 * index]
        if start is None and end is not None and end > segments[index].start:
            times[2 * index] = end
        elif start is not None and start < (segments[index - 1].end if end is None else end):
            times[2 * index - 1] = start if end is None or end - start <= MAX_OVERLAP else end
    return times


def _pairs(ours: Sequence[Segment], theirs: Sequence[TimedWord]) -> list[TimedWord | None]:
    """Returns, for each of our words, the word of theirs that stands in its place."""
    ids = {word.word: index for index, word in enumerate(theirs)}
    spelt = np.array([ids[word.word] for word in theirs], np.intp)
    starts, ends = np.array([word.start for word in theirs]), np.array([word.end for word in theirs])
    lows = np.searchsorted(np.maximum.accumulate(starts), np.maximum.accumulate([w.start - MAX_SHIFT for w in ours]))
    highs = np.searchsorted(np.maximum.accumulate(ends), [w.end + MAX_SHIFT for w in ours], "right")
    highs = np.maximum.accumulate(np.maximum(highs, lows))
    if (highs - lows + 1).sum() > MAX_PAIRS:
        raise TimePatchError(f"the alignment would compare more than the limit of {MAX_PAIRS:,} pairs of words")
    # A row has the cost of aligning our words so far with their first j words, less j, for j from `low` to `high`.
    row, before, moves = np.zeros(1), 0, []
    for word, low, high in zip(ours, lows.tolist(), highs.tolist(), strict=True):
        above = row[np.minimum(np.arange(low, high + 1) - before, len(row) - 1)]
        away = np.maximum(np.maximum(word.start - starts[low:high], ends[low:high] - word.end), 0)
        paired = above[:-1] - (spelt[low:high] == ids.get(word.text, -1)) + _COST_A_SECOND * away
        own = np.minimum(above + 1, np.append(np.inf, paired))
        row, before = np.minimum.accumulate(own), low
        moves.append(np.where(row < own, _ONLY_THEIRS, np.where(own < above + 1, _PAIRED, _ONLY_OURS)).astype(np.int8))
    found, at = list[TimedWord | None](), len(theirs)
    for move, low in zip(moves[::-1], lows.tolist()[::-1], strict=True):
        at = min(at, low + len(move) - 1)
        while move[at - low] == _ONLY_THEIRS:
            at -= 1
        is_paired = bool(move[at - low] == _PAIRED)
        at -= is_paired
        found.append(theirs[at] if is_paired else None)
    return found[::-1]
