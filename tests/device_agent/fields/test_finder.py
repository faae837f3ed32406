"""Extraction with a real model: values come from the text, and what does not fit is flagged."""

import random
from datetime import datetime

import pytest

from compiler_worker import compile_schema
from device_agent import Model, PromptTooLong
from device_agent.fields.finder import MAX_TEXT
from device_agent.generation.decoding.sampling import TokenSampler
from maskwire import Grammar, Vocabulary
from maskwire.validator import Validator

pytestmark = pytest.mark.slow

TEXT, MAYBE = {"type": "string"}, {"type": ["string", "null"]}


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


ORDER = record(item=TEXT, quantity={"type": "integer"})
CONTACT = record(姓名=MAYBE, 电话=MAYBE | {"pattern": "^1[3-9][0-9]{9}$"})
HEATING = record(room={"enum": ["kitchen", "bedroom", None]}, temperature={"type": "integer", "maximum": 30})


@pytest.fixture(scope="module")
def extract(granite):
    vocabulary = Vocabulary.from_gguf(granite)

    def run(schema, text, **options):
        return model.generate(Grammar.from_bytes(compile_schema(schema, vocabulary).data, vocabulary), text, **options)

    with Model(granite, threads=1) as model:
        yield run


def test_an_easy_case_is_valid_with_no_examples(extract):
    result = extract(ORDER, "Please send me 12 blue pencils")
    assert result.document == {"item": "blue pencils", "quantity": 12}
    assert result.fields["/quantity"].span == (15, 17)


@pytest.mark.parametrize("colour", [TEXT, {"enum": ["red", "blue"]}])
def test_a_word_that_another_field_takes_is_left_out(extract, colour):
    result = extract(record(**ORDER["properties"], colour=colour), "Please send me 12 blue pencils")
    assert result.document == {"item": "pencils", "quantity": 12, "colour": "blue"}


def test_an_option_is_not_sure_if_the_text_denies_it_or_is_empty(extract):
    schema = record(诉求={"enum": ["退款", "换货", "维修"]})
    result = extract(schema, "不要退款，给我发个新的")
    assert result.status == "needs_review" or result.document == {"诉求": "换货"}
    assert extract(schema, "").fields["/诉求"].reason == "not_stated"


@pytest.mark.parametrize(
    ("schema", "text", "pointer", "words"),
    [
        (HEATING, "Heat the kitchen to 35 degrees", "/temperature", "35"),
        (CONTACT, "我是李雷，电话1380013800", "/电话", "1380013800"),
    ],
)
def test_a_value_that_breaks_the_schema_is_flagged_and_not_bent(extract, schema, text, pointer, words):
    result = extract(schema, text)
    field = result.fields[pointer]
    assert (result.status, field.reason, str(field.value)) == ("needs_review", "not_allowed", words)
    assert text[slice(*field.span)] == words


def test_an_option_that_the_schema_lacks_is_not_swapped_for_another(extract):
    field = extract(HEATING, "Heat the garage to 20 degrees").fields["/room"]
    assert field.review or field.value is None


def test_a_required_value_that_the_text_lacks_is_flagged(extract):
    field = extract(ORDER, "Please send me some pencils").fields["/quantity"]
    assert (field.value, field.reason) == (None, "not_stated")


def test_values_are_converted_from_their_spans(extract):
    schema = record(金额={"type": "number"}, 日期=TEXT | {"format": "date"}, 电话=CONTACT["properties"]["电话"])
    text = "明天转三千五百块，电话 138 0013 8000"
    fields = extract(schema, text, reference_time=datetime(2026, 12, 31, 9)).fields.values()
    assert [(each.value, text[slice(*each.span)]) for each in fields] == [
        (3500, "三千五百"),
        ("2027-01-01", "明天"),
        ("13800138000", "138 0013 8000"),
    ]
    assert extract(schema, text).fields["/日期"].reason == "ambiguous"


def test_nested_objects_and_arrays_are_filled(extract):
    schema = record(customer=record(name=MAYBE), lines={"type": "array", "items": ORDER})
    result = extract(schema, "Order from Maria Lopez: 3 notebooks and 12 pens.")
    assert result.document == {
        "customer": {"name": "Maria Lopez"},
        "lines": [{"item": "notebooks", "quantity": 3}, {"item": "pens", "quantity": 12}],
    }


def test_a_union_gets_the_members_of_its_branch(extract):
    call, timer = (
        record(action={"const": "call"}, person=TEXT),
        record(action={"const": "timer"}, minutes={"type": "integer"}),
    )
    assert extract({"oneOf": [call, timer]}, "Set a timer for ten minutes").document == {
        "action": "timer",
        "minutes": 10,
    }


def test_a_text_longer_than_the_context_has_spans_into_the_whole(granite):
    vocabulary, steps = Vocabulary.from_gguf(granite), []
    schema = record(order_id=MAYBE | {"pattern": "^ORD-[0-9]{6}$"})
    grammar = Grammar.from_bytes(compile_schema(schema, vocabulary).data, vocabulary)
    text = (
        "The weather was fine, and we walked along the river. " * 32 + "My order is ORD-553018. " + "Thanks again. " * 9
    )
    with Model(granite, threads=1, context=384) as model:
        field = model.generate(grammar, text, on_progress=lambda *step: steps.append(step)).fields["/order_id"]
        with pytest.raises(PromptTooLong, match="the limit is 1,000,000"):
            model.generate(grammar, "a" * (MAX_TEXT + 1))
    assert field.value == text[slice(*field.span)] == "ORD-553018"
    assert len(steps) > 3
    assert steps[-1][1] == steps[-1][2] > 384


def test_examples_teach_what_names_cannot_and_are_learned_once(extract, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    trips = [
        ("Oslo", "Rome"),
        ("Lima", "Cairo"),
        ("Paris", "Delhi"),
        ("Quito", "Seoul"),
        ("Bern", "Tunis"),
        ("Riga", "Doha"),
    ]
    examples = [{"text": f"A ticket from {a} to {b}, please", "document": {"f1": b, "f2": a}} for a, b in trips]
    schema, runs = record(f1=MAYBE, f2=MAYBE), []

    def run(text):
        runs.append(set())
        result = extract(schema, text, examples=examples, on_progress=lambda stage, *_: runs[-1].add(stage))
        return [field.value for field in result.fields.values()]

    first = run("One ticket from Vienna to Lisbon")
    assert first == ["Lisbon", "Vienna"]
    assert run("A ticket, please") == [None, None]  # nothing comes from an example
    (cached,) = tmp_path.rglob("*.npz")
    cached.write_bytes(cached.read_bytes()[:999])
    assert run("One ticket from Vienna to Lisbon") == first
    assert ["learning" in stages for stages in runs] == [True, False, True]


@pytest.mark.parametrize("seed", range(6))
def test_a_copied_value_is_always_its_span(extract, seed):
    chance = random.Random(seed)
    parts = [
        '"quoted"',
        "back\\slash",
        "张伟",
        "😀",
        "e\u0301",
        "\n",
        "\t",
        "<|end_of_text|>",
        "Tom",
        "  ",
        "北京",
        "42",
    ]
    text = " ".join(chance.choices(parts, k=seed * 2))
    schema = record(name=MAYBE, places={"type": "array", "items": TEXT})
    result = extract(schema, text)
    for field in result.fields.values():
        assert field.value in (None, []) or field.value == text[slice(*field.span)]
        assert 0 <= field.confidence <= 1
    assert (result.status == "valid") == (not any(field.review for field in result.fields.values()))
    assert result.status != "valid" or not Validator(schema).errors(result.document)


PIZZA = record(
    crust={"enum": ["thin crust", "extra thin crust", "large pan", None]}, size={"enum": ["small", "large", None]}
)


def test_an_option_inside_a_longer_one_is_not_stated(extract):
    fields = extract(PIZZA, "One large pan pizza, please.").fields
    assert fields["/crust"].value == "large pan"
    assert fields["/size"].value is None or fields["/size"].review
    fields = extract(PIZZA, "A small pizza with an extra thin crust?").fields
    assert [each.value for each in fields.values()] == ["extra thin crust", "small"]
    assert extract(PIZZA, "A large pan pizza, and make it small.").fields["/size"].value == "small"


def test_what_is_saved_of_a_prompt_holds_no_text_example_bound_list_or_calls_instructions(granite, monkeypatch):
    vocabulary, saved = Vocabulary.from_gguf(granite), []

    def grammar(**properties):
        return Grammar.from_bytes(compile_schema(record(**properties), vocabulary).data, vocabulary)

    def keep_prefix(tokens, between=None, folder=None):
        saved.extend([b"".join(map(model.codec.bytes_of, tokens))] if folder else [])
        return 0

    with Model(granite, threads=1, save_prefixes=True) as model:
        monkeypatch.setattr(model.engine, "keep_prefix", keep_prefix)
        model.generate(
            grammar(guest=TEXT), "Secret", examples=[{"text": "I am Secret", "document": {"guest": "Secret"}}]
        )
        model.generate(
            grammar(host=TEXT | {"x-maskwire": {"bind": "hosts"}}), "Secret", bind={"hosts": ["Secret", "B"]}
        )
        model.fill(grammar(cook=TEXT), "Secret", TokenSampler(), {}, instructions="Secret")
    assert [(b"- guest" in each, b"Secret" in each) for each in saved] == [(True, False)]
