"""The two ways from a recording to a document that are compared, and a clock for a stream."""

import json
from collections.abc import Iterator
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from pywhispercpp.model import Model as PlainWhisper

from benchmarks.accuracy.engines import PEER_INSTRUCTION, PEER_MAX_TOKENS
from benchmarks.generation import baselines
from compiler_worker import compile_schema
from device_agent import Audio, Model, Result, listen
from device_agent.media.audio import RATE
from device_agent.speech.voice import speech_ranges
from maskwire import Grammar, Vocabulary

BLOCK = 320  # samples, as a microphone gives them


class Outcome(NamedTuple):
    """`acts` says that an application would carry `values` out. The times are seconds."""

    values: Any
    acts: bool
    heard: str
    hearing: float
    reading: float


def grammar_for(schema: Any, model: Model) -> Grammar:
    vocabulary = Vocabulary.from_gguf(model.path)
    return Grammar.from_bytes(compile_schema(schema, vocabulary).data, vocabulary)


class Maskwire:
    """The public calls, under default settings."""

    def __init__(self, model: Model, schema: Any, examples: list[dict]) -> None:
        self._model, self._grammar = model, grammar_for(schema, model)
        self._options: dict[str, Any] = {"examples": examples} if examples else {}
        model.prepare(self._grammar, **self._options)

    def __call__(self, audio: Audio) -> Outcome:
        started = perf_counter()
        result = self._model.generate(self._grammar, audio, **self._options)
        return _outcome(result, perf_counter() - started)

    def in_a_stream(self, audio: Audio) -> tuple[list[Outcome], float]:
        """Returns the outcomes, and the seconds from the end of speech to the last one.

        Nothing sleeps: the clock jumps to the moment at which a microphone would have given the next block.
        """
        samples, ahead, ended = np.pad(audio.samples, (0, 2 * RATE)), 0.0, 0.0

        def blocks() -> Iterator[np.ndarray]:
            nonlocal ahead
            ahead = -perf_counter()
            for at in range(0, len(samples), BLOCK):
                ahead = max(ahead, (at + BLOCK) / RATE - perf_counter())
                yield samples[at : at + BLOCK]

        outcomes = []
        for result in listen(self._model, self._grammar, blocks(), **self._options):
            outcomes.append(_outcome(result, result.seconds))
            ended = perf_counter() + ahead
        return outcomes, ended - speech_ranges(audio.samples)[-1][1] / RATE


class Baseline:
    """whisper.cpp's own transcription, told the language. Then llama.cpp's grammar, after cached examples."""

    def __init__(self, model: Model, whisper: Path, schema: Any, examples: list[dict], language: str = "en") -> None:
        self._model, self._grammar, self._gbnf = model, grammar_for(schema, model), baselines.gbnf_for("gbnf", schema)
        self._whisper = PlainWhisper(
            str(whisper), redirect_whispercpp_logs_to=None, print_progress=False, language=language
        )
        self._messages = [{"role": "system", "content": PEER_INSTRUCTION}]
        for each in examples:
            answer = json.dumps(each["document"], ensure_ascii=False)
            self._messages += [{"role": "user", "content": each["text"]}, {"role": "assistant", "content": answer}]
        self._read("")

    def __call__(self, audio: Audio) -> Outcome:
        started = perf_counter()
        samples = np.pad(audio.samples, (0, max(0, RATE - len(audio.samples))))
        text = " ".join(each.text for each in self._whisper.transcribe(samples, n_threads=self._model.engine.threads))
        heard = perf_counter()
        values = self._read(text)
        return Outcome(values, any(values.values()), text, heard - started, perf_counter() - heard)

    def _read(self, text: str) -> dict[str, Any]:
        prompt = self._model.prompt_tokens(self._grammar, [*self._messages, {"role": "user", "content": text}])
        return json.loads(baselines.decode(self._model, prompt, self._gbnf, PEER_MAX_TOKENS)["text"])


def _outcome(result: Result, seconds: float) -> Outcome:
    values = {pointer[1:]: each.value for pointer, each in result.fields.items()}
    hearing = result.speech_seconds
    return Outcome(values, result.status == "valid", result.transcript or "", hearing, seconds - hearing)
