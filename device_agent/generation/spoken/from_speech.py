"""Makes the result for a recording. No recording leaves the device here, and overheard talk is not even counted."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from device_agent.errors import GenerationError
from device_agent.generation.decoding.cancellation import cancellation_check
from device_agent.generation.decoding.sampling import TokenSampler
from device_agent.generation.decoding.turn import minimum_budget
from device_agent.generation.document import write_document
from device_agent.generation.flags import unread_fields
from device_agent.generation.schema_cache import finds_values
from device_agent.generation.spoken.expectation import expectation_for
from device_agent.generation.spoken.heard import Heard
from device_agent.generation.transcripts import wants_segments
from device_agent.generation.transcripts.segmenting import from_segments
from device_agent.media.audio import Audio
from device_agent.media.transcript import Transcript
from device_agent.results import NO_SPEECH, GenerationOptions, Result
from device_agent.uplink.interface import RegisteredSchema
from maskwire import Grammar
from maskwire.validator import Violation

if TYPE_CHECKING:
    from device_agent.generation.model import Model

NOBODY_SPEAKS = "nobody speaks in the recording"


def from_speech(
    model: "Model",
    grammar: Grammar,
    speech: Audio | Transcript,
    sampler: TokenSampler,
    options: GenerationOptions,
    origin: RegisteredSchema | None = None,
    *,
    instructions: str = "",
    on_change: Callable[[bytes], None] | None = None,
    check_open: Callable[[], None] | None = None,
) -> Result:
    """Fills a schema from a recording, or from its transcript."""
    check = cancellation_check(options, check_open)
    if wants_segments(grammar):
        if not isinstance(speech, Audio):  # the language model would make the times up
            raise GenerationError("timed segments are written from a whole recording: give it to generate as an Audio")
        return from_segments(model.speech.get(), grammar, speech, options, origin, check)
    expectation = expectation_for(grammar, options, origin)
    if isinstance(speech, Audio):
        speech = model.speech.get().transcribe(
            speech, expectation.hints, options.get("language"), check_cancelled=check
        )
    heard = Heard(speech, expectation)
    if not speech.words:
        return unheard(grammar, heard, origin, NO_SPEECH, NOBODY_SPEAKS)
    if finds_values(grammar):
        return model.fill(
            grammar,
            speech.text,
            sampler,
            options,
            origin,
            instructions=instructions,
            on_change=on_change,
            check_open=check_open,
            heard=heard,
        )
    with model.turn(
        model.messages(grammar, speech.text, instructions), sampler, minimum_budget(grammar), options
    ) as turn:
        turn.reason(options.get("reasoning_tokens", 0), model.special_tokens)
        return write_document(turn, grammar, options, origin, prompt=speech.text, on_change=on_change, heard=heard)


def unheard(grammar: Grammar, heard: Heard, origin: RegisteredSchema | None, reason: str, message: str) -> Result:
    """Returns the result for a recording in which there is nothing to read."""
    return Result(
        status="needs_review",
        text="",
        document=None,
        fields=unread_fields(grammar, reason, message),
        violations=(Violation("", reason, message),),
        name=origin.name if origin else None,
        version=origin.version if origin else None,
        closed_by_budget=False,
        prompt_tokens=0,
        cached_tokens=0,
        tokens=0,
        forced_tokens=0,
        seconds=heard.transcript.seconds,
        prompt_seconds=0.0,
        mask_seconds=0.0,
        **heard.measures,
    )
