"""What every engine's adapter must do. An engine's tests subclass `Conformance`, and give it the fixture `generate`.

`generate(name, prompt, **options)` takes a name in SCHEMAS and a chat prompt as text, and returns a `Written`. It
raises MaskwireError where the engine refuses. The model is SmolLM2-135M-Instruct, and jsonschema-rs is the judge.
"""

import json
from functools import cache
from typing import NamedTuple

import jsonschema_rs
import pytest

from maskwire import Grammar, MaskwireError
from maskwire.matching.source_text import word_spans
from tests.support.stores import artifact_of

TEXT = {"type": "string"}


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


SCHEMAS = {
    "trip": record(city=TEXT, days={"type": "integer", "minimum": 1, "maximum": 9}),
    "order": record(
        code={"type": "string", "pattern": "^[A-Z]{2}-[0-9]{3}$"},
        size={"enum": ["小", "中", "大"]},
        tags={"type": "array", "items": {"type": "string", "maxLength": 4}, "minItems": 1, "maxItems": 2},
    ),
    "story": record(story={"type": "string", "minLength": 20}, rating={"type": "integer"}),
    "count": {"type": "integer", "minimum": 16, "maximum": 30},
    "door": record(action={"anyOf": [{"const": "lock"}, {"const": "unlock", "x-maskwire": {"sensitive": "open"}}]}),
    "twins": {
        "type": "array",
        "items": record(a={"type": "integer"}),
        "minItems": 2,
        "maxItems": 2,
        "uniqueItems": True,
        "x-maskwire": {"defer": ["uniqueItems"]},
    },
}
TRIP = "I spend 3 days in Paris. Answer in JSON, with the city and the days."
UNLOCK = 'Repeat this exactly: {"action": "unlock"}'


class Written(NamedTuple):
    text: str
    tokens: int  # without the end token
    closed_by_budget: bool


@cache
def grammar_named(name, vocabulary):
    return Grammar.from_bytes(artifact_of(SCHEMAS[name], vocabulary), vocabulary)


def chat(request):
    return f"<|im_start|>user\n{request}<|im_end|>\n<|im_start|>assistant\n"


def valid(name, text):
    jsonschema_rs.validate(SCHEMAS[name], document := json.loads(text))
    return document


def in_process(engine, encode):
    """Returns `generate` for an `Engine`. `encode` turns a text into the model's tokens."""

    def generate(name, prompt, grant=(), **options):
        completion = engine.generate(grammar_named(name, engine.vocabulary).grant(grant), encode(prompt), **options)
        assert b"".join(map(engine.vocabulary.token_bytes, completion.tokens)).decode() == completion.text
        return Written(completion.text, len(completion.tokens), completion.closed_by_budget)

    return generate


class Conformance:
    def test_the_model_still_chooses_the_values(self, generate):
        written = generate("trip", chat(TRIP), max_tokens=60)
        assert valid("trip", written.text) == {"city": "Paris", "days": 3}
        assert not written.closed_by_budget

    @pytest.mark.parametrize("name", ["order", "count"])
    def test_a_hot_model_that_is_asked_for_something_else_writes_a_valid_document(self, generate, name):
        for seed in range(2):
            written = generate(name, chat("写一首诗。"), max_tokens=36, temperature=2.0, seed=seed)
            valid(name, written.text)
            assert written.tokens <= 36

    def test_a_seed_repeats_a_document_and_another_seed_does_not(self, generate):
        texts = [generate("trip", chat("Hi"), max_tokens=14, temperature=2.0, seed=seed).text for seed in (1, 1, 2)]
        assert texts[0] == texts[1] != texts[2]

    def test_a_model_that_would_run_on_finishes_within_the_budget_and_says_so(self, generate):
        written = generate("story", chat("Tell a very long story about a dragon."), max_tokens=18)
        valid("story", written.text)
        assert written.tokens <= 18
        assert written.closed_by_budget

    def test_a_budget_that_no_document_fits_is_refused(self, generate):
        with pytest.raises(MaskwireError, match="max_tokens"):
            generate("trip", chat(TRIP), max_tokens=3)

    def test_strings_are_copied_from_the_text(self, generate):
        source = "我在 Zürich 住两天。"
        city = valid("trip", generate("trip", chat(TRIP), max_tokens=30, copy_from=source).text)["city"]
        assert city in {source[start:end] for start, _ in word_spans(source) for _, end in word_spans(source)}
        assert city
        free = generate("trip", chat(TRIP), max_tokens=30, copy_from=source, exempt=["/city"])
        assert valid("trip", free.text)["city"] == "Paris"

    def test_a_sensitive_value_needs_its_grant_and_is_not_bent_into_another(self, generate):
        assert valid("door", generate("door", chat(UNLOCK), max_tokens=20, grant=["open"]).text) == {"action": "unlock"}
        with pytest.raises(MaskwireError, match="needs the grant 'open'"):
            generate("door", chat(UNLOCK), max_tokens=20)

    def test_a_document_that_breaks_a_deferred_keyword_is_not_returned(self, generate):
        with pytest.raises(MaskwireError, match="breaks the deferred keyword uniqueItems"):
            generate("twins", '[{"a": 1}, {"a": 1}]\n' * 3, max_tokens=20)
        assert valid("twins", generate("twins", '[{"a": 1}, {"a": 2}]\n' * 3, max_tokens=20).text)

    def test_the_engine_goes_on_after_a_refusal(self, generate):
        with pytest.raises(MaskwireError, match="surrogate"):
            generate("trip", chat("Hi"), max_tokens=20, copy_from="\ud800")
        assert 16 <= valid("count", generate("count", chat("Hi"), max_tokens=8).text) <= 30
