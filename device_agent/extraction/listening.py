"""Takes a stream of samples through the model, one utterance at a time."""

from collections.abc import Iterable, Iterator
from typing import Any, Unpack

from device_agent.errors import GenerationError
from device_agent.generation.active_grammars import Pinned
from device_agent.generation.decoding.cancellation import cancellation_check
from device_agent.generation.generator import Generator
from device_agent.generation.guards import narrowed
from device_agent.generation.model import Model
from device_agent.generation.schema_cache import tree_of
from device_agent.generation.spoken.endings import endings_of
from device_agent.generation.spoken.expectation import Expectation, expectation_for
from device_agent.generation.spoken.from_speech import unheard
from device_agent.generation.spoken.heard import Heard
from device_agent.media.audio import RATE, Audio, check_rate, resampled, to_mono
from device_agent.media.transcript import Transcript
from device_agent.results import NO_COMMAND, GenerationOptions, Result
from device_agent.speech.utterances import MAX_UTTERANCE_SECONDS, PAUSE, utterances
from device_agent.speech.voice import SampleRange
from device_agent.uplink.interface import RegisteredSchema
from maskwire import Grammar

MIN_PAUSE, MAX_PAUSE = 0.2, 10.0


def listen(
    generator: Generator | Model,
    schema: str | Pinned | Grammar,
    samples: Iterable[Any],
    *,
    rate: int = RATE,
    pause: float = PAUSE,
    **options: Unpack[GenerationOptions],
) -> Iterator[Result]:
    """Yields a result for each utterance in a stream, once `pause` seconds of silence have followed it.

    The wait is two or three times as long if the speaker may not have finished.
    `samples` yields blocks of any size: floats from -1 to 1, 16-bit integers, or the bytes of those.
    Give a Generator and a schema's name, or a Model and a Grammar. Each utterance gets the version that is active.
    """
    if not MIN_PAUSE <= pause <= MAX_PAUSE:
        raise GenerationError(f"pause must be from {MIN_PAUSE} to {MAX_PAUSE:.0f} seconds, not {pause}")
    if isinstance(samples, bytes | str | Audio) or hasattr(samples, "ndim"):
        raise TypeError("samples must yield blocks of samples; give one whole recording to generate, as an Audio")

    check = cancellation_check(options)

    def current() -> tuple[Model, Grammar, RegisteredSchema | None, Expectation]:
        if isinstance(generator, Generator) and not isinstance(schema, Grammar):
            pinned = generator.pin(schema) if isinstance(schema, str) else schema
            model, grammar, origin = generator.model(pinned), pinned.grammar, generator.origin(pinned)
        elif isinstance(generator, Model) and not isinstance(schema, str):
            model, grammar, origin = generator, schema.grammar if isinstance(schema, Pinned) else schema, None
        else:
            raise TypeError("give a Generator and the name of a schema, or a Model and a Grammar")
        expectation = expectation_for(narrowed(grammar, options.get("grant"), options.get("bind")), options, origin)
        return model, grammar, origin, expectation

    def recognise(audio: Audio, ranges: list[SampleRange]) -> Transcript:
        model, _, _, expectation = current()
        speech = model.speech.get()
        return speech.transcribe(
            audio, expectation.hints, options.get("language"), ranges=ranges, check_cancelled=check
        )

    def may_go_on(text: str) -> bool:
        _, grammar, _, expectation = current()
        if grammar.schema is None or not expectation.is_for_commands:
            return True
        return endings_of(tree_of(grammar), expectation.texts).may_go_on(text)

    def blocks() -> Iterator[Any]:
        odd = b""  # a pipe may cut a sample in two
        for block in samples:
            check()
            if isinstance(block, bytes | bytearray | memoryview):
                data = odd + bytes(block)
                block, odd = data[: len(data) & ~1], data[len(data) & ~1 :]
            yield to_mono(block, "the stream")

    def results() -> Iterator[Result]:
        for transcript in utterances(resampled(blocks(), rate), recognise, may_go_on, pause):
            model, grammar, origin, expectation = current()
            if transcript is None:
                why = f"the speaker did not pause for over {MAX_UTTERANCE_SECONDS} s"
                yield unheard(grammar, Heard(Transcript("", (), None, 0.0, 0.0), expectation), origin, NO_COMMAND, why)
            elif transcript.words:
                yield model.generate(grammar, transcript, origin=origin, **options)

    # Load and learn now, so that a fault shows at the call, and the first command is as quick as the others.
    check_rate(rate, "the stream")
    model, grammar, origin, _ = current()
    model.speech.get().check_language(options.get("language"))
    model.prepare(grammar, origin=origin, **options)
    return results()
