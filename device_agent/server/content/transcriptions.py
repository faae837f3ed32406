"""Answers /v1/audio/transcriptions in OpenAI's formats."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from html import escape
from typing import Any, NamedTuple

from device_agent.generation.generator import Generator
from device_agent.media.audio import Audio
from device_agent.media.transcript import Transcript, Word, confidence_of
from device_agent.server.content.media import naming
from device_agent.server.errors import OpenAIError
from maskwire.jsontools import jsontext

FORMATS = ("json", "text", "verbose_json", "srt", "vtt")
SEGMENT_PAUSE, SEGMENT_SECONDS = 0.8, 10.0  # a segment ends at a full stop, at such a pause, or at this length

_SENTENCE_END = re.compile(r"[.!?。！？]")


class TranscriptionReply(NamedTuple):
    body: str
    media_type: str


def transcription(
    generator: Generator, recording: bytes, form: Mapping[str, Sequence[str]], check_cancelled: Callable[[], None]
) -> TranscriptionReply:
    """Transcribes a recording. If the form's `model` is one of the device's schemas, that biases the recogniser."""
    name, language, prompt, kind, stream = (
        (form.get(key) or [""])[-1] for key in ("model", "language", "prompt", "response_format", "stream")
    )
    if (kind := kind or "json") not in FORMATS:
        raise OpenAIError(f"response_format must be one of {', '.join(FORMATS)}", "response_format")
    if stream.lower() == "true":
        raise OpenAIError("stream is not supported for transcriptions: leave it out", "stream", "unsupported_parameter")
    pinned = generator.pin(name) if name in generator.store.snapshot().schemas else None
    with naming("file"):
        speech, audio = generator.model(pinned).speech.get(), Audio.from_bytes(recording)

    from device_agent.generation.spoken.expectation import expectation_of_all
    from device_agent.speech.hints import SpeechHints

    if pinned:
        hints = expectation_of_all([(pinned.grammar, generator.origin(pinned))], [prompt]).hints
    else:
        hints = SpeechHints(map(str.strip, re.split("[,，、\n]", prompt)), [prompt])
    heard = speech.transcribe(audio, hints, language or None, check_cancelled=check_cancelled)
    if kind == "json":
        return TranscriptionReply(jsontext.dumps({"text": heard.text}), "application/json")
    if kind == "verbose_json":
        return TranscriptionReply(jsontext.dumps(_verbose(heard)), "application/json")
    return TranscriptionReply(heard.text + "\n" if kind == "text" else _subtitles(heard, kind), "text/plain")


def _verbose(heard: Transcript) -> dict[str, Any]:
    words = [{"word": w.text, "start": w.start, "end": w.end, "confidence": w.confidence} for w in heard.words]
    segments = [
        {"id": index, "start": own[0].start, "end": own[-1].end, "text": text, "confidence": confidence_of(own)}
        for index, (text, own) in enumerate(_segments(heard))
    ]
    head = {"task": "transcribe", "language": heard.language or "", "duration": round(heard.duration, 2)}
    return head | {"text": heard.text, "words": words, "segments": segments}


def _segments(heard: Transcript) -> Iterator[tuple[str, list[Word]]]:
    own, start = list[Word](), 0
    for word, following in zip(heard.words, [*heard.words[1:], None], strict=False):
        own.append(word)
        end = following.span[0] if following else len(heard.text)
        is_long = (
            not following or following.start - word.end > SEGMENT_PAUSE or word.end - own[0].start > SEGMENT_SECONDS
        )
        if is_long or _SENTENCE_END.search(heard.text, word.span[1], end):
            yield heard.text[start:end].strip(), own
            own, start = [], end


def _subtitles(heard: Transcript, kind: str) -> str:
    def clock(seconds: float) -> str:
        minutes, rest = divmod(round(seconds * 1000), 60_000)
        return f"{minutes // 60:02}:{minutes % 60:02}:{rest // 1000:02}{',' if kind == 'srt' else '.'}{rest % 1000:03}"

    cues = ["WEBVTT\n\n"] if kind == "vtt" else []
    for number, (text, words) in enumerate(_segments(heard), 1):
        line = " ".join((escape(text, quote=False) if kind == "vtt" else text).split())
        cues.append(f"{number}\n{clock(words[0].start)} --> {clock(words[-1].end)}\n{line}\n\n")
    return "".join(cues)
