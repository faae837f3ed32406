import json
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jsonschema_rs
import numpy as np
import pydantic
import pytest

pytest.importorskip("llama_cpp", reason="needs llama-cpp-python (the llama extra)")

from compiler_worker import compile_choice, compile_regex, compile_schema
from device_agent import Cancelled, GenerationError, Generator, Model, ModelError, PromptTooLong
from device_agent.llama.engine import LlamaEngine
from maskwire import BudgetError, Grammar, Vocabulary
from tests.support.models import install

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[3] / "examples"
TICKET = json.loads((EXAMPLES / "ticket.json").read_bytes())
SENTENCE = "I'm Sara Kim and I need to cancel order D-20931. My number is 646-555-0101."
WRITTEN = {"x-maskwire": {"source": "written"}}


def chat(text):
    return [{"role": "user", "content": text}]


@pytest.fixture(scope="module")
def model(q4_model):
    with Model(q4_model, context=1024, threads=1) as model:
        yield model


@pytest.fixture(scope="module")
def grammar(q4_model):
    vocabulary = Vocabulary.from_gguf(q4_model)

    def grammar(source, compiler=compile_schema, **options):
        return Grammar.from_bytes(compiler(source, vocabulary, **options).data, vocabulary)

    return grammar


def test_the_model_reads_the_prompt(model, grammar):
    cities = grammar(["Paris", "Rome", "Tokyo"], compile_choice)
    answers = [model.generate(cities, f"What is the capital of {land}?").document for land in ("Japan", "France")]
    assert answers == ["Tokyo", "Paris"]


@pytest.mark.parametrize("name", ["ticket", "ticket-zh", "air-conditioner"])
def test_examples_give_valid_documents_and_stream_the_same_text(model, grammar, name):
    schema, streamed = json.loads((EXAMPLES / f"{name}.json").read_bytes()), []
    result = model.generate(grammar(schema | WRITTEN), SENTENCE + "我要退款", on_text=streamed.append)
    jsonschema_rs.validate(schema, result.document)
    assert ("".join(streamed), len(streamed) > 5) == (result.text, True)
    assert json.loads(result.text) == result.document
    assert {pointer[1:]: field.value for pointer, field in result.fields.items()} == result.document
    assert all(field.span is None and 0 < field.confidence <= 1 for field in result.fields.values())


def test_a_tight_budget_closes_the_document_and_says_so(model, grammar):
    ticket = grammar(TICKET)
    with pytest.raises(BudgetError) as caught:
        model.generate(ticket, SENTENCE, max_tokens=3)
    for seed in range(3):
        budget = caught.value.needed + 2 * seed
        result = model.generate(ticket, chat(SENTENCE), max_tokens=budget, temperature=3, seed=seed)
        jsonschema_rs.validate(TICKET, result.best_guess)
        assert (result.closed_by_budget, result.status, result.fields["/reason"].reason) == (
            True,
            "needs_review",
            "budget",
        )
        assert result.tokens <= budget
    assert not model.generate(grammar({"type": "boolean"}), chat("Is ice cold?")).closed_by_budget


def test_the_budget_fits_the_context(grammar, q4_model):
    with Model(q4_model, context=64, threads=1) as small:
        result = small.generate(grammar("[a-z ]{40,}", compile_regex), "Tell me a long story.", max_tokens=10_000)
        assert result.prompt_tokens + result.tokens <= 64
        assert re.fullmatch("[a-z ]{40,}", result.fields[""].value)
        for prompt in ("word " * 100, "a" * 100_000):
            with pytest.raises(PromptTooLong, match="context of 64"):
                small.generate(grammar(True), prompt)
        with pytest.raises(PromptTooLong, match="no room"):
            small.generate(grammar("[0-9]{60}", compile_regex), "Count.")
    with pytest.raises(GenerationError, match="closed"):
        small.generate(grammar(True), "hello")


def test_a_seed_repeats_a_sample_and_threads_take_turns(model, grammar):
    digits = grammar("[0-9]{8}", compile_regex)
    with ThreadPoolExecutor(3) as pool:
        results = pool.map(lambda seed: model.generate(digits, "Pick.", temperature=50, seed=seed).text, [1, 2, 1])
    first, other, again = results
    assert first == again != other


def test_a_stream_shows_the_document_growing_and_leaving_it_cancels(model, grammar):
    class Person(pydantic.BaseModel):
        name: str = pydantic.Field(max_length=12)
        age: int

    messages = [{"role": "user", "content": "Tom Lee is 31 years old."}]
    stream = model.stream(grammar(Person.model_json_schema(), whitespace="fixed"), messages, into=Person)
    partials = list(stream)
    assert {"name": "Tom"} in partials
    assert partials[-1] == stream.result.document == stream.result.parsed.model_dump() == {"name": "Tom Lee", "age": 31}

    stream = model.stream(grammar("[0-9]{900}", compile_regex), "Count.")
    for _ in stream:
        break
    with pytest.raises(Cancelled):
        _ = stream.result
    with pytest.raises(BudgetError):
        list(model.stream(grammar(TICKET), SENTENCE, max_tokens=1))


def test_a_cancel_in_the_middle_of_a_prompt_leaves_the_cache_sound(model):
    def give_up():
        raise Cancelled

    tokens = model.engine.tokenizer.tokenize("One two three four. " * 54 + "One two three")
    with pytest.raises(Cancelled):
        model.engine.logits_after(tokens, give_up)
    assert 0 < model.engine.cached(tokens) < len(tokens) - 1
    assert model.codec.bytes_of(model.engine.logits_after(tokens).argmax()) == b" four"


def test_a_generator_follows_the_device_to_another_model(q4_model, grammar, tmp_path):
    vocabulary, schemas = grammar(True).vocabulary, {"word": ("1.0.0", {"const": "a"})}
    (other := tmp_path / "other.gguf").symlink_to(q4_model)
    with Generator(install(tmp_path / "device", q4_model, vocabulary, schemas), context=128, threads=1) as generator:
        install(tmp_path / "device", other, vocabulary, schemas)
        assert generator.generate("word", "Go.").document == "a"
        assert generator.model().path == other


def test_a_deferred_keyword_is_checked(model, grammar):
    def pair(items):
        schema = {"type": "array", "items": items, "minItems": 2, "maxItems": 2}
        return grammar(schema | WRITTEN | {"prefixItems": [{"const": "aa"}]}, defer=["pattern"])

    doubled = {"type": "string", "pattern": r"^(.)\1$"}
    assert pair(doubled).deferred
    result = model.generate(pair(doubled | {"minLength": 3, "maxLength": 3}), "Go.")
    assert (result.status, result.document, result.partial) == ("needs_review", None, ["aa", None])
    assert [(each.pointer, each.keyword) for each in result.violations] == [("/1", "pattern")]
    assert [step.action for step in result.steps] == ["retry", "retry", "review"]
    lenient = pair({"type": "string", "maxLength": 3, "pattern": r"(x?)\1"})
    assert lenient.deferred
    assert model.generate(lenient, "Go.").document[0] == "aa"


def test_the_model_survives_a_callback_that_fails(model, grammar):
    word = grammar(["hello"], compile_choice)
    with pytest.raises(GenerationError, match="a callback cannot use"):
        model.generate(word, "Greet.", on_text=lambda _: model.generate(word, "Again."))
    assert model.generate(word, "Greet.").text == "hello"


def test_a_row_with_no_finite_logit_gives_no_text(model, grammar, monkeypatch):
    monkeypatch.setattr(LlamaEngine, "logits_after", lambda self, *_: np.full(self.size, -np.inf, np.float32))
    with pytest.raises(ModelError, match="no finite logit"):
        model.generate(grammar(TICKET), chat(SENTENCE))


def test_rewinding_gives_the_logits_of_a_fresh_context(q4_model):
    used, fresh = LlamaEngine(q4_model, 64, 1), LlamaEngine(q4_model, 64, 1)
    wanted = used.tokenizer.tokenize("The capital of France is")
    expected = fresh.logits_after(wanted)
    for earlier in ("The capital of Japan is a large", "The capital of France is Paris, and", "The", "One two"):
        assert np.abs(used.logits_after(used.tokenizer.tokenize(earlier)) - expected).mean() > 1
        assert np.abs(used.logits_after(wanted) - expected).mean() < 0.5


def test_a_grammar_for_another_tokenizer_is_refused(model, small_gguf):
    other = Vocabulary.from_gguf(small_gguf)
    with pytest.raises(ModelError, match=f"is for vocabulary {other.fingerprint[:12]}"):
        model.generate(Grammar.from_bytes(compile_schema(True, other).data, other), "hello")


@pytest.mark.parametrize(
    "request_", [{"prompt": "\udcff"}, {"max_tokens": 0}, {"temperature": float("nan")}, {"seed": -1}], ids=ascii
)
def test_a_bad_request_names_its_argument(model, grammar, request_):
    with pytest.raises(GenerationError, match=next(iter(request_))):
        model.generate(grammar(True), **{"prompt": "hello", **request_})


def test_a_bad_model_file_gets_one_line_and_no_noise(q4_model, small_gguf, tmp_path, capfd):
    (tmp_path / "cut.gguf").write_bytes(q4_model.read_bytes()[:-100])
    expected = {
        tmp_path / "none.gguf": "No such file",
        small_gguf: "only a vocabulary",
        tmp_path / "cut.gguf": "bounds",
    }
    for path, message in expected.items():
        with pytest.raises(ModelError, match=message):
            Model(path)
    assert capfd.readouterr().err == ""


def test_a_real_model_writes_boxes_and_timed_segments(model, grammar):
    def items(name, text, member):
        schema = json.loads((EXAMPLES / f"{name}.json").read_bytes())
        result = model.generate(grammar(schema), text, max_tokens=64)
        assert {field.reason for field in result.fields.values()} <= {None, "budget"}
        document = result.document or result.best_guess
        jsonschema_rs.validate(schema, document)
        return document[member]

    objects = items("detections", "A car at [0.1, 0.5, 0.4, 0.9].", "objects")
    assert (objects[0]["label"], objects[0]["box"]) == ("car", [0.1, 0.5, 0.4, 0.9])
    assert all(0 <= x1 < x2 <= 1 and 0 <= y1 < y2 <= 1 for x1, y1, x2, y2 in (each["box"] for each in objects))
    segments = items("transcript", "From 0 to 2.5 seconds: Good morning. From 3 to 6 seconds: It is late.", "segments")
    assert segments[0] == {"start": 0, "end": 2.5, "text": "Good morning"}
    times = [time for each in segments for time in (each["start"], each["end"])]
    assert (times, len(segments) > 1) == (sorted(times), True)
