"""Turns a recording into a transcript: finds the speech, decodes each piece of it, and times the words."""

import os
import threading
import time
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from itertools import accumulate
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from device_agent.errors import GenerationError, ModelError
from device_agent.media.audio import RATE, Audio, Samples
from device_agent.media.transcript import Transcript, Word, confidence_of
from device_agent.speech.decoding import HeardPiece, HeardToken, PieceDecoder, detect_language
from device_agent.speech.hints import SpeechHints
from device_agent.speech.model_file import model_file_of
from device_agent.speech.sounds import sounds_of
from device_agent.speech.voice import SampleRange, louder, pieces_of, speech_ranges
from device_agent.speech.whisper import TIME_STEP, WINDOW, WhisperEngine
from device_agent.speech.word_times import word_frames

BEFORE, AFTER = RATE // 4, RATE // 6  # samples that are kept around speech
PADDING = RATE // 2  # of silence after that. Whisper was trained on 30 s, which costs ten times as much for a command.
SHORTEST = 3 * RATE
UNCLEAR = 0.4  # with a token below this, a short piece is heard again in the whole window
OTHER_TONES = 0.5  # the most confidence in a Chinese phrase that was heard with other tones

_FRAME = round(TIME_STEP * RATE)


class SpeechModel(AbstractContextManager["SpeechModel"]):
    """A loaded Whisper model: a whisper.cpp file, or a folder of safetensors. Threads may share it."""

    def __init__(self, path: str | os.PathLike[str], *, threads: int = 1) -> None:
        if not Path(path).exists():
            raise ModelError(f"there is no speech model {path}: give a whisper.cpp file, or a folder of safetensors")
        self.path = model_file_of(Path(path))
        self._engine, self._lock = WhisperEngine(self.path, threads), threading.RLock()

    def transcribe(
        self,
        audio: Audio,
        hints: SpeechHints | None = None,
        language: str | None = None,
        *,
        ranges: list[SampleRange] | None = None,
        check_cancelled: Callable[[], None] = lambda: None,
    ) -> Transcript:
        """Returns the words of a recording. `ranges` say where its speech is, if that is already known."""
        started, language = time.perf_counter(), self.check_language(language)
        ranges = speech_ranges(audio.samples) if ranges is None else ranges
        is_speech = np.zeros(len(audio.samples) // _FRAME + 1, bool)
        for start, end in ranges:
            is_speech[start // _FRAME : -(-end // _FRAME)] = True
        text, words, left = "", list[Word](), pieces_of(ranges, WINDOW - BEFORE - AFTER - PADDING - RATE)
        floor = 0  # the samples before it have been heard
        with self.locked() as engine:
            while left:
                start, end = left.pop(0)
                first = max(floor, start - BEFORE) // _FRAME * _FRAME
                samples = louder(audio.samples[first : min([end + AFTER, *(each[0] for each in left[:1])])])
                piece = _hear(engine, samples, (end - first) / RATE, language, hints, check_cancelled)
                language = piece.language
                floor = min(end, max(first + round(piece.until * RATE), start + RATE // 2))
                left[:0] = [(floor, end)] if end - floor > RATE // 4 else []  # the model stopped early
                frames = np.flatnonzero(is_speech[first // _FRAME : -(-floor // _FRAME)])
                text, new = _with_words(text, piece.tokens, frames, first / RATE)
                words += new
        text, words = _respelled(text, words, hints) if hints else (text, words)
        seconds = time.perf_counter() - started
        return Transcript(text if words else "", tuple(words), language if words else None, audio.seconds, seconds)

    def check_language(self, language: str | None) -> str | None:
        """Returns Whisper's code for a language such as "zh-CN", or raises GenerationError."""
        code, known = language and language.lower().replace("_", "-").partition("-")[0], self._engine.languages
        if code and code not in (known or ["en"]):
            examples = "such as en or zh" if known else "and this model knows only en"
            raise GenerationError(f"{language!r:.40} is not the code of a language that Whisper knows, {examples}")
        return code or None

    @contextmanager
    def locked(self) -> Iterator[WhisperEngine]:
        """Yields the engine, for one thread at a time."""
        with self._lock:
            if not self._engine.close.alive:
                raise GenerationError("the speech model is closed")
            yield self._engine

    def close(self) -> None:
        with self._lock:
            self._engine.close()

    def __exit__(self, *_exception: object) -> None:
        self.close()


def _hear(
    engine: WhisperEngine,
    samples: Samples,
    speech_end: float,
    language: str | None,
    hints: SpeechHints | None,
    between: Callable[[], None],
) -> HeardPiece:
    """Decodes a piece with little padding. If a word is unclear, it also tries the whole window, and keeps the best."""

    def attempt(length: int) -> HeardPiece:
        between()
        engine.encode(samples, min(WINDOW, length))
        return PieceDecoder(engine, language or detect_language(engine, hints), hints, between).decode(speech_end)

    piece = attempt(max(SHORTEST, len(samples) + PADDING))
    if piece.least_confidence >= UNCLEAR or 2 * len(samples) > WINDOW:
        return piece
    return max(attempt(WINDOW), piece, key=lambda each: each.least_confidence)


def _with_words(
    before: str, tokens: list[HeardToken], frames: NDArray[np.intp], offset: float
) -> tuple[str, list[Word]]:
    """Adds a piece's text to the text `before`. A word's confidence is the product of those of its tokens."""
    data = b"".join(each.data for each in tokens)
    own, ends = data.decode(errors="surrogateescape"), list(accumulate(len(each.data) for each in tokens))
    places = [0, *accumulate(len(each.encode(errors="surrogateescape")) for each in own)]
    own = "".join("\ufffd" if "\ud800" <= each <= "\udfff" else each for each in own)
    if not (sounds := sounds_of(own)) or not len(frames):
        return before, []
    runs = [
        tokens[bisect_right(ends, places[a]) : bisect_left(ends, places[b]) + 1] for a, b in (s.span for s in sounds)
    ]
    # A number or a character takes longer to say than its spelling suggests.
    weights = [4.0 if s.tone else 1.5 + len(s.key) * (3 if s.key[0].isdigit() else 1) for s in sounds]
    times = word_frames(weights, [run[0].start for run in runs], frames)
    text = (before + own).lstrip()
    shift, words = len(text) - len(own), []
    for (start, end), run, (first, last) in zip((each.span for each in sounds), runs, times, strict=True):
        begins, stops = (round(offset + each * TIME_STEP, 2) for each in (first, last))
        confidence = float(np.prod([each.confidence for each in run]))
        words.append(Word(own[start:end], (start + shift, end + shift), begins, stops, round(confidence, 4)))
    return text, words


def _respelled(text: str, words: list[Word], hints: SpeechHints) -> tuple[str, list[Word]]:
    """Gives each phrase of the hints its own spelling, where the text has another for the same sounds."""
    parts, result, copied, shift, taken = list[str](), list[Word](), 0, 0, 0
    starts = [word.span[0] for word in words]
    for (start, end), phrase, has_tones in hints.respellings(text):
        if text[start:end].lower() == phrase.lower():
            continue
        first, last = bisect_left(starts, start), bisect_left(starts, end)
        if first == last:
            continue
        confidence = min(confidence_of(words[first:last]), 1.0 if has_tones else OTHER_TONES)
        result += (_moved(word, shift) for word in words[taken:first])
        span = (start + shift, start + shift + len(phrase))
        result.append(Word(phrase, span, words[first].start, words[last - 1].end, confidence))
        parts += [text[copied:start], phrase]
        copied, shift, taken = end, shift + len(phrase) - (end - start), last
    return "".join([*parts, text[copied:]]), [*result, *(_moved(word, shift) for word in words[taken:])]


def _moved(word: Word, shift: int) -> Word:
    return replace(word, span=(word.span[0] + shift, word.span[1] + shift))
