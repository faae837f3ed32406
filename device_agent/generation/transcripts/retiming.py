"""Corrects the times of a finished transcript, from the word times of a larger local model or of the cloud."""

import copy
import dataclasses
import io
import math
from collections.abc import Iterator
from typing import Any, Unpack

from device_agent.generation.decoding.cancellation import cancellation_check
from device_agent.generation.guards import narrowed
from device_agent.generation.recovery.found_ladder import FoundLadder
from device_agent.generation.transcripts.checking import draft_of
from device_agent.media.audio import RATE, Audio
from device_agent.results import GenerationOptions, Result
from device_agent.speech.recogniser import SpeechModel
from device_agent.uplink.gate import PrivacyGate
from device_agent.uplink.interface import RegisteredSchema
from maskwire import Grammar
from maskwire.jsontools.pointers import join_pointer, split_pointer, value_at
from maskwire.number_tokens.alignment import align_words, segments_of
from maskwire.number_tokens.places import find_place
from maskwire.number_tokens.time_patches import MAX_SHIFT, TimePatch, TimePatchError
from maskwire.resources.uplink import MAX_RECORDING_SECONDS, TimedWord
from maskwire.settings import Settings

OVERLAP = 10  # seconds that two parts of a long recording share, so that no word is cut in both

_NOTE = "a later alignment gave this time"


def correct_times(
    result: Result,
    grammar: Grammar,
    audio: Audio,
    *,
    model: SpeechModel | None = None,
    origin: RegisteredSchema | None = None,
    share_audio: bool = False,
    timeout: float = 120,
    **options: Unpack[GenerationOptions],
) -> Result:
    """Returns `result` with better times. With a `model`, the recording stays on the device.

    Otherwise it goes to the registry's transcription service, if the schema, the device and `share_audio` all allow
    that. Raises UplinkUnavailableError if they do not or if no answer comes, and TimePatchError if it is refused.
    """
    if origin and (result.name, result.version) != (origin.name, origin.version):
        raise TimePatchError(f"the transcript is of {result.name} {result.version}, not {origin.name} {origin.version}")
    segments, check_cancelled = segments_of(grammar, document := _document_of(result)), cancellation_check(options)
    words, language = list[TimedWord](), options.get("language")
    if model and segments:
        heard = model.transcribe(audio, language=language, check_cancelled=check_cancelled)
        words += (TimedWord(each.text, each.start, each.end) for each in heard.words)
    elif not model:
        gate = PrivacyGate(grammar, options.get("settings") or Settings.of(grammar.schema), options, origin)
        ask = gate.word_times(share_audio=share_audio, language=language, timeout=timeout)
        for start, end, keep in _parts(audio.seconds):
            if any(each.start - MAX_SHIFT < keep[1] and keep[0] < each.end + MAX_SHIFT for each in segments):
                check_cancelled()
                moved = (TimedWord(w.word, start + w.start, start + w.end) for w in ask(_flac(audio, start, end)))
                words += (each for each in moved if keep[0] <= (each.start + each.end) / 2 < keep[1])
    patch = align_words(grammar, document, words, duration=audio.seconds)
    return apply_patch(result, grammar, patch, duration=audio.seconds, origin=origin, **options)


def apply_patch(
    result: Result,
    grammar: Grammar,
    patch: TimePatch,
    *,
    duration: float | None = None,
    origin: RegisteredSchema | None = None,
    **options: Unpack[GenerationOptions],
) -> Result:
    """Returns a new result with all the times of `patch`, or raises TimePatchError. It is not counted or uploaded.

    A valid result must pass `rules`, `into` and the webhook again. One that needs review keeps its flags.
    """
    grammar = narrowed(grammar, options.get("grant"), options.get("bind"))
    document = patch.apply(grammar, _document_of(result), duration=duration)
    fields = dict(result.fields)
    for pointer in patch.times.keys() & fields.keys():
        message = fields[pointer].message if fields[pointer].review else _NOTE
        fields[pointer] = dataclasses.replace(fields[pointer], value=value_at(document, pointer), message=message)
    place = find_place(grammar, are_times=True)
    for item in {pointer.rpartition("/")[0] for pointer in patch.times}:
        start, end = (float(value_at(document, join_pointer(item, *at))) / place.per_second for at in place.numbers)
        for pointer in (join_pointer(item, name) for name in value_at(document, item)):
            if pointer in fields and fields[pointer].times:
                fields[pointer] = dataclasses.replace(fields[pointer], times=(start, end))
    if result.status != "valid":
        partial = copy.deepcopy(result.partial)
        for pointer in patch.times:
            if isinstance(item := value_at(partial, pointer.rpartition("/")[0]), dict):
                item.update({name: value_at(document, pointer) for name in item.keys() & split_pointer(pointer)[-1:]})
        return dataclasses.replace(result, best_guess=document, partial=partial, fields=fields)
    # Nothing may repair a patch, so the ladder only checks.
    settings = options.get("settings") or Settings.of(grammar.schema)
    settings = dataclasses.replace(
        settings,
        recovery=dataclasses.replace(settings.recovery, defaults=False, min_probability=0.0),
        privacy=dataclasses.replace(settings.privacy, cloud_completion=False),
    )
    draft, gate = draft_of(grammar, document, fields), PrivacyGate(grammar, settings, options, origin)
    ladder = FoundLadder(draft, result.transcript or "", settings, options, gate, cancellation_check(options))
    for violation in () if ladder.run() else ladder.reasons:
        raise TimePatchError(f"the patched transcript fails at {violation.pointer or 'its root'}: {violation.message}")
    into = options.get("into") or (None if result.parsed is None else type(result.parsed))
    try:
        parsed = into.model_validate_json(draft.text) if into else None
    except ValueError as error:
        raise TimePatchError(f"the patched transcript does not fit its class: {error!s:.200}") from None
    changed = {"text": draft.text.decode(), "document": draft.document(), "parsed": parsed, "fields": fields}
    return dataclasses.replace(result, **changed, steps=(*result.steps, *ladder.steps))


def _document_of(result: Result) -> Any:
    return result.document if result.status == "valid" else result.best_guess


def _parts(seconds: float) -> Iterator[tuple[int, int, tuple[float, float]]]:
    """Yields the start and the end of each part, and the times whose words are taken from it."""
    starts = range(0, max(math.ceil(seconds) - OVERLAP, 1), MAX_RECORDING_SECONDS - OVERLAP)
    for start in starts:
        end = start + MAX_RECORDING_SECONDS
        yield start, end, (start + OVERLAP / 2 if start else 0, math.inf if start == starts[-1] else end - OVERLAP / 2)


def _flac(audio: Audio, start: int, end: int) -> bytes:
    """Encodes the samples anew, so that nothing else of the user's file leaves."""
    import soundfile  # `Audio` has named the extra if it is missing

    soundfile.write(file := io.BytesIO(), audio.samples[start * RATE : end * RATE].clip(-1, 1), RATE, format="FLAC")
    return file.getvalue()
