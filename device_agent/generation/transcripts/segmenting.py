"""Builds the result for a recording whose schema has timed segments."""

import dataclasses
import time
from collections.abc import Callable
from typing import Unpack

from device_agent.generation.decoding.cancellation import cancellation_check
from device_agent.generation.document import conclude
from device_agent.generation.flags import Fields
from device_agent.generation.guards import for_drafts, narrowed
from device_agent.generation.recovery.found_ladder import FoundLadder
from device_agent.generation.transcripts.checking import draft_of
from device_agent.media.audio import Audio
from device_agent.results import NO_SPEECH, FieldResult, GenerationOptions, Result
from device_agent.speech.recogniser import SpeechModel
from device_agent.speech.segments import HeardSegments, hear_segments
from device_agent.uplink.gate import PrivacyGate
from device_agent.uplink.interface import RegisteredSchema, counting_errors
from maskwire import Grammar
from maskwire.jsontools.pointers import join_pointer, leaves
from maskwire.settings import Settings


def transcribe_segments(
    speech: SpeechModel,
    grammar: Grammar,
    audio: Audio,
    *,
    origin: RegisteredSchema | None = None,
    **options: Unpack[GenerationOptions],
) -> Result:
    """Returns the timed segments of a recording, with no language model. `grammar` may be for any vocabulary.

    Raises NumberTokensError if the schema requires a value that the speech model does not write.
    """
    grammar = narrowed(grammar, options.get("grant"), options.get("bind"))
    speech.check_language(options.get("language"))  # a fault here is not the version's
    with counting_errors(origin):
        return from_segments(speech, grammar, audio, options, origin, cancellation_check(options))


def from_segments(
    speech: SpeechModel,
    grammar: Grammar,
    audio: Audio,
    options: GenerationOptions,
    origin: RegisteredSchema | None,
    check_cancelled: Callable[[], None],
) -> Result:
    """Works like `transcribe_segments`, for a caller that has applied the grants and lists, and counts errors."""
    language, began = speech.check_language(options.get("language")), time.perf_counter()
    with speech.locked() as engine:
        heard = hear_segments(engine, audio, for_drafts(grammar), language, check_cancelled)
    started, (text, fields) = time.perf_counter(), _fields(heard)
    settings, draft = options.get("settings") or Settings.of(grammar.schema), draft_of(grammar, heard.document, fields)
    gate, ladder = PrivacyGate(grammar, settings, options, origin), None
    if draft.faults and not (heard.segments or heard.missed):
        # The schema requires a segment. As for any other schema, silence is neither counted nor reported.
        silent = FieldResult(None, None, 0.0, True, NO_SPEECH, "nobody speaks in the recording")
        draft.fields = {heard.grammar.place.pointer: silent}
        gate = PrivacyGate(grammar, settings, options, origin and dataclasses.replace(origin, on_result=None))
    else:
        (ladder := FoundLadder(draft, text, settings, options, gate, check_cancelled)).run()
    counts = {"prompt_tokens": 0, "cached_tokens": 0, "tokens": heard.tokens, "forced_tokens": 0, "transcript": text}
    seconds = {"prompt_seconds": 0.0, "mask_seconds": heard.mask_seconds, "speech_seconds": started - began}
    result = conclude(draft, draft.fields, ladder, options, gate, counts | seconds, started)
    if result.status == "valid" and (on_text := options.get("on_text")):
        on_text(result.text)
    return gate.with_report(result, text) if text else result


def _fields(heard: HeardSegments) -> tuple[str, Fields]:
    """Returns all the words as one text, and each leaf. A segment's leaves have its span in that, and its times."""
    text, fields = "", {at: FieldResult(value, None, 1.0, False) for at, value in leaves(heard.document)}
    for index, segment in enumerate(heard.segments):
        text += segment.words if text else segment.words.lstrip()
        span = len(text) - len(segment.words.lstrip()), len(text)
        for pointer, (confidence, doubt) in heard.leaves(index).items():
            field = FieldResult(fields[pointer].value, span, round(confidence, 4), False, times=segment.times)
            fields[pointer] = field.flagged(*doubt) if doubt else field
    if heard.missed:
        pointer = join_pointer(heard.grammar.place.pointer, len(heard.segments))
        fields[pointer] = FieldResult(None, None, 0.0, False).flagged(*heard.missed)
    return text, fields
