"""Lets Whisper write timed segments in its own tokens, under the masks of a schema.

Only speech is decoded, one window of at most 30 s at a time, and all windows continue one document. A mask may choose
among times, and may split a sentence. Where it changes what was said, the value is marked as doubtful. No segment is
added because the schema requires one.
"""

import itertools
import math
import time
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from device_agent.errors import ModelError
from device_agent.media.audio import RATE, Audio
from device_agent.results import MISHEARD
from device_agent.speech.decoding import detect_language
from device_agent.speech.voice import louder, pieces_of, speech_ranges
from device_agent.speech.whisper import TIME_STEP, WINDOW, WhisperEngine
from maskwire import Grammar, NumberTokens, TokenRejected, Vocabulary
from maskwire.jsontools.pointers import join_pointer
from maskwire.number_tokens import NumberGrammar, NumberMatcher

MARGIN = RATE // 4  # samples that are heard on each side of speech
NEAR = 25  # timestamp tokens: a time's confidence is the model's belief that it is right within 0.5 s
TOKENS_A_SECOND = 20  # nobody says more, so a model that writes more is repeating itself
MAX_SKIPPED = 2.0  # seconds of speech that the model may leave after its last timestamp, before it is asked again
MIN_LEFT = 0.15  # seconds of speech that can hold a word

# Whisper's authors give these three thresholds.
MIN_CONFIDENCE = math.exp(-1)
NO_SPEECH = 0.6
MAX_COMPRESSION = 2.4

_STEP = round(TIME_STEP * RATE)
_SIMPLIFIED = "这是简体。"  # without a sample, Whisper picks traditional characters about half the time
_NOTES = tuple(each.encode() for each in "([{<*♪（【")  # they open notes such as "(music)"
_REFUSED = "not_allowed", "the schema does not allow the words that the model heard"

_Chances = NDArray[np.float32]
Doubt = tuple[str, str]  # a reason for review, and its message


class HeardValue(NamedTuple):
    """One leaf of the document."""

    confidence: float
    doubt: Doubt | None = None


class HeardSegment(NamedTuple):
    """`words` is what the model wrote, and `times` are in seconds, before the schema's rounding."""

    words: str
    times: tuple[float, float]
    start: HeardValue
    text: HeardValue
    end: HeardValue


@dataclass
class HeardSegments:
    """A document, which may have fewer segments than its schema requires. `missed` says why speech is not in it."""

    grammar: NumberGrammar
    document: Any = None
    segments: list[HeardSegment] = field(default_factory=list)
    missed: Doubt | None = None
    language: str | None = None
    tokens: int = 0
    mask_seconds: float = 0.0

    def leaves(self, index: int) -> dict[str, HeardValue]:
        """Returns the leaves that the model wrote for one segment, by JSON Pointer."""
        place, segment = self.grammar.place, self.segments[index]
        values = zip((*place.numbers, place.text), (segment.start, segment.end, segment.text), strict=True)
        return {join_pointer(place.pointer, index, *path): value for path, value in values if path}


class _Tokens(NamedTuple):
    vocabulary: Vocabulary
    notes: list[int]


_tokens: WeakKeyDictionary[WhisperEngine, _Tokens] = WeakKeyDictionary()


def tokens_of(engine: WhisperEngine) -> _Tokens:
    """Returns the engine's vocabulary with its timestamps declared, and the tokens that are never speech."""
    if engine not in _tokens:
        numbers = NumberTokens.whisper(engine.first_time, engine.size - engine.first_time)
        notes = [token for token, piece in enumerate(engine.pieces) if piece.strip().startswith(_NOTES)]
        _tokens[engine] = _Tokens(engine.vocabulary.with_numbers(numbers), notes)
    return _tokens[engine]


def hear_segments(
    engine: WhisperEngine,
    audio: Audio,
    grammar: Grammar,
    language: str | None = None,
    check_cancelled: Callable[[], None] = lambda: None,
) -> HeardSegments:
    """Returns the segments of a recording. `grammar` may be compiled for any vocabulary. Raises NumberTokensError."""
    heard = HeardSegments(native := NumberGrammar(grammar, tokens_of(engine).vocabulary))
    check_cancelled()
    ranges, matcher, floor = speech_ranges(audio.samples), native.matcher(window=(0, 0)), 0
    left = pieces_of(ranges, WINDOW - 2 * MARGIN - RATE)
    while left:
        start, end = left.pop(0)
        last = min(end + MARGIN, left[0][0] if left else len(audio.samples))
        first = min(-(-max(floor, start - MARGIN) // _STEP) * _STEP, last)
        window = _Window(engine, heard, first, last, [each for each in ranges if each[1] > start and each[0] < end])
        opened, floor = native.matcher(window=(first / RATE, last / RATE), after=matcher), last
        if not opened.has_room:
            message = f"there is speech at {start / RATE:.1f} s, but the schema allows no segment there"
            heard.missed = heard.missed or ("conflict", message)
            continue
        check_cancelled()
        engine.encode(louder(audio.samples[first:last]))
        language = language or detect_language(engine)
        if decoded := window.decode(opened, language, check_cancelled):
            matcher, heard.language = decoded, language
            heard.segments += window.segments
            if window.speech_left() > (MIN_LEFT if window.goes_on else MAX_SKIPPED):
                floor = max(round(window.until * RATE), first + MARGIN)
                left.insert(0, (max(floor, next((a for a, b in window.ranges if b > floor), floor)), end))
        elif not window.is_silent:
            heard.missed = heard.missed or (MISHEARD, f"the speech at {start / RATE:.1f} s gave no words")
    heard.document = matcher.partial
    return heard


class _Step(NamedTuple):
    """What the model and the mask say about the next token."""

    chances: _Chances
    allowed: NDArray[np.bool_]


class _Split(NamedTuple):
    """The matcher after a sentence's text, and the earliest times at which that could be split."""

    matcher: NumberMatcher
    times: list[int]


@dataclass
class _Part:
    """The text of one segment. `belief` has the chance of each token just before it, timestamps included."""

    belief: _Chances
    tokens: list[int] = field(default_factory=list)
    scores: list[float] = field(default_factory=list)
    doubt: Doubt | None = None


class _Window:
    """Decodes the samples from `first` to `last` greedily. `ranges` are the speech in them.

    A timestamp that is forced on the model in the middle of a sentence makes it skip speech. So the model always reads
    its own sentence. If that is too long for the schema, only the matcher is given the times that split it.
    """

    def __init__(
        self, engine: WhisperEngine, heard: HeardSegments, first: int, last: int, ranges: list[tuple[int, int]]
    ) -> None:
        self._engine, self._heard, self._first, self._last = engine, heard, first, last
        self._count = (last - first) // _STEP + 1  # of the timestamps in the window
        self._tokens: list[int] = []
        self._between: Callable[[], None] = lambda: None
        self._limit = min(engine.sizes.text_context - 32, 32 + TOKENS_A_SECOND * (last - first) // RATE)
        self.ranges, self.until, self.segments = ranges, first / RATE, list[HeardSegment]()
        self.goes_on = self.is_silent = False  # whether the model says that speech follows, or that there is none

    def speech_left(self) -> float:
        """Returns the seconds of speech after the last segment."""
        return sum(max(min(end, self._last) - max(start, self.until * RATE), 0) for start, end in self.ranges) / RATE

    def decode(self, matcher: NumberMatcher, language: str, between: Callable[[], None]) -> NumberMatcher | None:
        """Returns the matcher after the window's segments, or None if it has none."""
        engine, self._between = self._engine, between
        self.is_silent = bool(self._chances([engine.start])[engine.no_speech] > NO_SPEECH)
        style = [engine.previous, *engine.tokenize(_SIMPLIFIED)] if language == "zh" else []
        self._tokens = [*style, *engine.opening(language)]
        while self.speech_left() > MIN_LEFT * bool(self.segments) and (after := self._sentence(matcher.copy())):
            matcher = after
        words = "".join(each.words for each in self.segments).encode()
        if not self.segments or (self.is_silent and max(s.text.confidence for s in self.segments) < MIN_CONFIDENCE):
            return None
        if self.is_silent or len(words) > MAX_COMPRESSION * len(zlib.compress(words)):
            why = "the model doubts that anyone speaks here" if self.is_silent else "the model may be repeating itself"
            doubted = (each.text._replace(doubt=each.text.doubt or (MISHEARD, why)) for each in self.segments)
            self.segments = [each._replace(text=text) for each, text in zip(self.segments, doubted, strict=True)]
        return matcher

    def _sentence(self, matcher: NumberMatcher) -> NumberMatcher | None:
        """Decodes from one of the model's timestamps to the next, or returns None if the window has no more."""
        engine, step = self._engine, self._step(matcher)
        if self.segments and step.chances[engine.end] > step.chances[engine.first_time :].sum():
            return None
        self.goes_on = True
        if len(self._tokens) > self._limit or not self._times(step.allowed).any():
            return None
        start, start_value = self._time(step)
        matcher.advance(engine.first_time + start)
        self._tokens.append(engine.first_time + start)
        if not (found := self._text(matcher.copy(), step.chances)):
            return None
        parts, split, step = found
        end, end_value = self._time(step)
        times = [start, *self._split_times(parts, start, end), end]
        tokens = [[engine.first_time + at] * 2 + part.tokens for at, part in zip(times, parts, strict=False)]
        if not _takes(matcher, [*itertools.chain(*tokens), engine.first_time + end][2:]):
            # The schema's grid is too coarse for those times, so each part stays as short as it can be.
            (matcher := split.matcher).advance(engine.first_time + end)
            times[1:-1] = split.times
            end_value = end_value._replace(doubt=("not_allowed", "the words do not fit in the time that they take"))
        self._tokens.append(engine.first_time + end)
        values = [
            start_value,
            *(HeardValue(self._near(p.belief, at)) for at, p in zip(times[1:], parts[1:], strict=False)),
            end_value,
        ]
        for index, part in enumerate(parts):
            words = b"".join(engine.pieces[token] for token in part.tokens).decode(errors="replace")
            seconds = self._seconds(times[index]), self._seconds(times[index + 1])
            self.segments.append(HeardSegment(words, seconds, values[index], _text_value(part), values[index + 1]))
        self.until, self.goes_on = self._seconds(end), False
        return matcher

    def _text(self, matcher: NumberMatcher, belief: _Chances) -> tuple[list[_Part], _Split, _Step] | None:
        """Decodes up to the model's next timestamp. Returns the parts of its text, and the step for that timestamp."""
        engine, parts, times = self._engine, [_Part(belief)], list[int]()
        boundary: tuple[NumberMatcher, int, _Chances] | None = None  # before the word that is being written
        is_cut = False
        while True:
            step, part = self._step(matcher), parts[-1]
            spoken, may_end = step.chances[: engine.end].copy(), self._times(step.allowed).any()
            spoken[tokens_of(engine).notes] = 0
            piece = engine.pieces[token := int(spoken.argmax())]
            if not part.tokens and self.segments and step.chances[engine.end] > spoken[token]:
                return None  # a start with no text is how Whisper says that the window cuts a sentence
            wants_end = step.chances[engine.first_time :].sum() + step.chances[engine.end] > spoken[token]
            is_full = len(self._tokens) > self._limit + 16
            if may_end and (wants_end or is_full):
                part.doubt = part.doubt or (None if wants_end else ("budget", "the model did not end this segment"))
                return parts, _Split(matcher, times), step
            if len(self._tokens) >= engine.sizes.text_context - 1:
                return None
            if may_end and _starts_word(piece):
                boundary = matcher.copy(), len(part.tokens), step.chances
            if not may_end and (not step.allowed[token] or (wants_end and part.tokens)):
                part.doubt, token = _REFUSED, int(np.where(step.allowed[: engine.end], spoken, -1).argmax())
            self._tokens.append(token)
            if is_cut:
                continue
            if not _takes(matcher, [token]):
                if not (boundary and (begun := self._begun_anew(boundary[0], [*part.tokens[boundary[1] :], token]))):
                    is_cut = _has_letters(piece)  # punctuation that the schema has no room for is only left out
                    part.doubt = _REFUSED if is_cut else part.doubt
                    continue
                (matcher, at), (_, count, chances), boundary = begun, boundary, None
                parts.append(_Part(chances, part.tokens[count:], part.scores[count:]))
                del part.tokens[count:], part.scores[count:]
                times.append(at)
            parts[-1].tokens.append(token)
            parts[-1].scores.append(math.log(step.chances[token] + 1e-30))

    def _begun_anew(self, matcher: NumberMatcher, word: list[int]) -> tuple[NumberMatcher, int] | None:
        """Ends the segment as early as is allowed, and begins the next with `word`. Also returns that time."""
        at, matcher = int(self._times(matcher.allowed()).argmax()), matcher.copy()
        return (matcher, at) if _takes(matcher, [self._engine.first_time + at] * 2 + word) else None

    def _split_times(self, parts: list[_Part], start: int, end: int) -> list[int]:
        """Shares the speech from `start` to `end` among the parts, by the lengths of their texts."""
        samples = self._first + _STEP * np.arange(start, end)
        is_speech = sum((first <= samples) & (samples < last) for first, last in self.ranges)
        spoken = np.cumsum(is_speech + np.full(len(samples), 0.01))
        lengths = np.cumsum([sum(len(self._engine.pieces[token]) for token in part.tokens) for part in parts])
        return [start + 1 + int(at) for at in np.searchsorted(spoken, spoken[-1] * lengths[:-1] / lengths[-1])]

    def _time(self, step: _Step) -> tuple[int, HeardValue]:
        """Returns the index of the likeliest timestamp that is allowed."""
        allowed, chances = self._times(step.allowed), self._beliefs(step.chances)
        wanted, index, doubt = int(chances.argmax()), int(np.where(allowed, chances, -1).argmax()), None
        if not allowed[min(wanted, len(allowed) - 2) :].any() or not allowed[: wanted + NEAR + 1].any():
            doubt = "not_allowed", f"the model heard {self._seconds(wanted)} s, which the schema does not allow here"
        return index, HeardValue(self._near(step.chances, index), doubt)

    def _times(self, allowed: NDArray[np.bool_]) -> NDArray[np.bool_]:
        return allowed[self._engine.first_time :][: self._count]

    def _beliefs(self, chances: _Chances) -> _Chances:
        """Returns the share of each of the window's timestamps. A time past the window stands for its end."""
        times = chances[self._engine.first_time :].astype(np.float64) + 1e-30
        shares = np.append(times[: self._count - 1], times[self._count - 1 :].sum()) / times.sum()
        return np.asarray(shares, np.float32)

    def _near(self, chances: _Chances, index: int) -> float:
        return min(float(self._beliefs(chances)[max(index - NEAR, 0) : index + NEAR + 1].sum()), 1.0)

    def _step(self, matcher: NumberMatcher) -> _Step:
        chances, started = self._chances(self._tokens), time.perf_counter()
        allowed = matcher.allowed()
        self._heard.mask_seconds += time.perf_counter() - started
        self._heard.tokens += 1
        return _Step(chances, allowed)

    def _chances(self, tokens: list[int]) -> _Chances:
        self._between()
        logits = self._engine.logits_after(tokens)
        if not math.isfinite(best := logits.max()):
            raise ModelError("the speech model gave scores that are not numbers")
        chances = np.exp(logits - best)
        return np.asarray(chances / chances.sum())

    def _seconds(self, index: int) -> float:
        return round(self._first / RATE + index * TIME_STEP, 2)


def _takes(matcher: NumberMatcher, tokens: list[int]) -> bool:
    try:
        for token in tokens:
            matcher.advance(token)
    except TokenRejected:
        return False
    return True


def _text_value(part: _Part) -> HeardValue:
    """A text's confidence is the geometric mean of its tokens' probabilities."""
    confidence = min(math.exp(sum(part.scores) / len(part.scores)), 1.0)
    unsure = MISHEARD, f"the model's confidence in these words is only {confidence:.2g}"
    return HeardValue(confidence, part.doubt or (unsure if confidence < MIN_CONFIDENCE else None))


def _starts_word(piece: bytes) -> bool:
    """A token that begins with a Chinese character, or with its first byte, starts a word too."""
    return piece[:1] == b" " or b"\xe4" <= piece[:1] <= b"\xe9"


def _has_letters(piece: bytes) -> bool:
    return any(each.isalnum() or each == "\ufffd" for each in piece.decode(errors="replace"))
