"""Whisper writes timed segments in its own tokens."""

import json
import re
import socket
import threading

import numpy as np
import pytest

pytest.importorskip("pywhispercpp")

from device_agent import Audio, Cancelled, GenerationError, Model, Violation
from device_agent.generation.transcripts.retiming import correct_times
from device_agent.generation.transcripts.segmenting import transcribe_segments
from device_agent.media.audio import RATE
from device_agent.speech import segments
from device_agent.speech.recogniser import SpeechModel
from maskwire import Vocabulary
from maskwire.number_tokens import NumberTokensError
from maskwire.validator import Validator
from tests.support.grammars import EFFORT, grammar_of
from tests.support.number_tokens import END, FIRST, PIECES, example
from tests.support.speech import noise, say

SENTENCES = ("The train to the coast leaves at noon.", "Please bring a warm coat, because the evening will be cold.")


def schema_with(text=(), time=(), **keywords):
    array = (schema := example("transcript"))["properties"]["segments"]
    array.update(keywords)
    array["items"]["properties"]["text"].update(text)
    for name in ("start", "end"):
        array["items"]["properties"][name].update(time)
    return schema


class RandomEngine:
    """Stands for a model that has learned nothing: it wants any token at any time."""

    pieces, end, first_time, size = [*PIECES, *[b""] * 1501], END, FIRST, FIRST + 1501
    start, no_speech, languages, sizes = 0, 1, (), type("Sizes", (), {"text_context": 64})
    vocabulary = Vocabulary.from_tokens(pieces, [END])

    def __init__(self, seed):
        self._random = np.random.default_rng(seed)

    def encode(self, samples):
        assert 0 < len(samples) <= 30 * RATE

    def opening(self, language):
        return [self.start]

    def logits_after(self, tokens):
        assert len(tokens) <= self.sizes.text_context
        logits = self._random.normal(size=self.size).astype(np.float32)
        wanted = self._random.choice([END, FIRST + self._random.integers(1501), *self._random.integers(32, FIRST, 6)])
        logits[wanted] = 12
        return logits


@pytest.mark.parametrize("seed", range(12 * EFFORT))
def test_whatever_the_model_wants_the_document_is_valid(seed, monkeypatch):
    monkeypatch.setattr(segments, "speech_ranges", lambda samples: [(RATE, 33 * RATE), (40 * RATE, 41 * RATE)])
    text = [{"maxLength": 3}, {"pattern": "^[a-z ]{2,}$"}, {"enum": ["car", "ab"]}, {}][seed % 4]
    schema = schema_with(text, [{}, {"multipleOf": 2}, {"minimum": 3, "maximum": 20}][seed % 3], minItems=0, maxItems=9)
    heard = segments.hear_segments(RandomEngine(seed), Audio(np.zeros(41 * RATE, np.float32)), grammar_of(schema), "en")
    assert not Validator(schema).errors(heard.document)
    assert [each["text"] for each in heard.document["segments"]] == [each.words.lstrip() for each in heard.segments]
    assert heard.segments or heard.missed
    assert all(each.times[1] <= 41 for each in heard.segments)


@pytest.fixture(scope="module")
def speech(whisper):
    with SpeechModel(whisper) as model:
        yield model


def wrong_words(heard, said):
    pairs = zip(*(re.findall(r"\w+", each.lower()) for each in (heard, said)), strict=True)
    return sum(one != other for one, other in pairs)


def times_of(result):
    return [each[name] for each in (result.document or result.best_guess)["segments"] for name in ("start", "end")]


@pytest.mark.slow
def test_a_long_recording_has_segments_only_where_someone_speaks(speech):
    first, second = (say(each) for each in SENTENCES)
    audio = Audio(np.concatenate([first.samples, noise(40, 0.005).samples, second.samples]))
    result = transcribe_segments(speech, grammar_of(example("transcript")), audio)
    assert result.status == "valid"
    assert wrong_words(result.transcript, " ".join(SENTENCES)) <= 1  # Whisper base hears "leads" for "leaves"
    times = times_of(result)
    assert times == sorted(times)
    assert [times[0], times[1], times[2], times[-1]] == pytest.approx(
        [0.3, first.seconds - 0.3, first.seconds + 40.3, audio.seconds - 0.3], abs=0.6
    )
    field = result.fields["/segments/0/text"]
    assert (result.transcript[slice(*field.span)], field.times) == (field.value, tuple(times[:2]))
    assert all(0.3 < each.confidence <= 1 for each in result.fields.values())


@pytest.mark.slow
def test_silence_and_noise_give_no_segment(speech):
    for audio in (Audio(np.zeros(0, np.float32)), Audio(np.zeros(3 * RATE, np.float32)), noise(3)):
        assert transcribe_segments(speech, grammar_of(schema_with(minItems=0)), audio).document == {"segments": []}
        result = transcribe_segments(speech, grammar_of(example("transcript")), audio)
        assert (result.status, result.fields["/segments"].reason) == ("needs_review", "no_speech")


@pytest.mark.slow
def test_a_long_sentence_is_split_and_what_does_not_fit_is_flagged(speech):
    audio = say(SENTENCES[1])
    result = transcribe_segments(speech, grammar_of(schema_with({"maxLength": 24})), audio)
    whole = transcribe_segments(speech, grammar_of(example("transcript")), audio)
    assert " ".join(each["text"] for each in result.document["segments"]) == whole.transcript
    assert wrong_words(whole.transcript, SENTENCES[1]) == 0
    assert all(end - start > 0.1 for start, end in zip(times_of(result)[::2], times_of(result)[1::2], strict=True))
    result = transcribe_segments(speech, grammar_of(schema_with({"maxLength": 24}, maxItems=1)), audio)
    assert (result.status, result.fields["/segments/0/text"].reason) == ("needs_review", "not_allowed")


@pytest.mark.slow
def test_generate_writes_segments_under_the_usual_checks(q4_model, whisper):
    audio, vocabulary, shown = say(SENTENCES[0]), Vocabulary.from_gguf(q4_model), []
    grammar = grammar_of(example("transcript"), vocabulary)
    with Model(q4_model, threads=1, speech_model=whisper) as model:
        result = model.generate(grammar, audio, on_text=shown.append)
        said = result.transcript
        assert [each["text"] for each in json.loads(*shown)["segments"]] == [said]
        assert wrong_words(said, SENTENCES[0]) <= 1
        assert result.as_dict()["fields"]["/segments/0/end"]["times"] == times_of(result)
        result = model.generate(grammar, audio, rules=[lambda _, text: [Violation("/segments/0/text", "rule", text)]])
        assert (result.status, result.fields["/segments/0/text"].message) == ("needs_review", said)
        (schema := example("transcript"))["properties"]["speaker"] = {"type": "string"}
        with pytest.raises(NumberTokensError, match="requires /speaker"):
            model.generate(grammar_of(schema | {"required": ["speaker"]}, vocabulary), audio)
        with pytest.raises(GenerationError, match="from a whole recording"):
            model.generate(grammar, model.speech.get().transcribe(audio))
        (cancel := threading.Event()).set()
        with pytest.raises(Cancelled):
            model.generate(grammar, audio, cancel=cancel)


@pytest.mark.slow
def test_a_local_model_corrects_the_times_and_nothing_leaves(speech, monkeypatch):
    audio, grammar = say(SENTENCES[0], silence=1), grammar_of(example("transcript"))
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("a connection was made"))
    before = transcribe_segments(speech, grammar, audio)
    after = correct_times(before, grammar, audio, model=speech)
    words = speech.transcribe(audio).words
    assert times_of(before) != times_of(after) == [words[0].start, words[-1].end]
    assert after.document["segments"][0]["text"] == before.document["segments"][0]["text"]
