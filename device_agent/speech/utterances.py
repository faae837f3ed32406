"""Cuts a stream of samples into utterances, and recognises each one while it waits to see whether it has ended."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import lru_cache

import numpy as np

from device_agent.media.audio import RATE, Audio, Samples
from device_agent.media.transcript import Transcript
from device_agent.speech.recogniser import AFTER, BEFORE
from device_agent.speech.voice import FRAME, MIN_SPEECH, SampleRange, VoiceDetector

PAUSE = 0.5  # seconds of silence that end an utterance
EXTENDABLE = 2  # times the pause, if the speaker may well add something
UNFINISHED = 3  # times the pause, if the last word cannot end a sentence
MAX_UTTERANCE_SECONDS = 120

_EARLY = 15 * RATE  # a longer utterance is not recognised before its end, as it may have many pauses
_DANGLING = re.compile(
    r"(?i)(?:\b(?:an?|the|and|or|but|with|without|of|to|for|some|my|um|uh|er|don't|not|never|if|when|unless|except)"
    r"|[和跟把的到成给个别不要])\W*$"
)

Recognise = Callable[[Audio, list[SampleRange]], Transcript]


def utterances(
    blocks: Iterable[Samples], recognise: Recognise, may_go_on: Callable[[str], bool], pause: float = PAUSE
) -> Iterator[Transcript | None]:
    """Yields each utterance's transcript, with times from the start of the stream, or None if it is over the limit."""
    detector, held, first = VoiceDetector(), list[Samples](), 0  # `held` starts at sample `first`
    heard: tuple[int, Transcript] | None = None  # with the end of the speech that it covers
    is_too_long = False

    def transcript() -> Transcript:
        nonlocal heard
        if heard is None or heard[0] != detector.ranges[-1][1]:
            ranges = [(start - first, end - first) for start, end in detector.ranges]
            heard = detector.ranges[-1][1], _moved(recognise(Audio(np.concatenate(held)), ranges), first / RATE)
        return heard[1]

    def has_ended() -> bool:
        if not detector.ranges or detector.is_speaking or (quiet := detector.position - detector.ranges[-1][1]) < AFTER:
            return False
        if is_too_long or (len(held) * FRAME > _EARLY and quiet < pause * RATE):
            return quiet >= pause * RATE
        return quiet >= pause * RATE * patience(transcript().text)

    @lru_cache(1)
    def patience(text: str) -> int:
        return UNFINISHED if _is_unfinished(text) else EXTENDABLE if may_go_on(text) else 1

    for frame in _frames(blocks):
        held.append(frame)
        detector.add(frame)
        is_too_long |= len(held) * FRAME > MAX_UTTERANCE_SECONDS * RATE
        if has_ended():
            yield None if is_too_long else transcript()
            detector.ranges.clear()
            is_too_long = False
        if is_too_long or not detector.ranges:
            del detector.ranges[:-1]
            while (len(held) - 1) * FRAME > BEFORE + MIN_SPEECH:
                first += len(held.pop(0))
    if detector.ranges:
        yield None if is_too_long else transcript()


def _frames(blocks: Iterable[Samples]) -> Iterator[Samples]:
    rest = np.zeros(0, np.float32)
    for block in blocks:
        rest = np.concatenate([rest, block])
        whole = len(rest) // FRAME * FRAME
        yield from rest[:whole].reshape(-1, FRAME)
        rest = rest[whole:]


def _is_unfinished(text: str) -> bool:
    return text.endswith(("...", ",", "，")) or bool(_DANGLING.search(text[-20:]))


def _moved(transcript: Transcript, seconds: float) -> Transcript:
    words = (
        replace(each, start=round(each.start + seconds, 2), end=round(each.end + seconds, 2))
        for each in transcript.words
    )
    return replace(transcript, words=tuple(words))
