"""The copy mask with a schema's. The oracle lists a text's spans, and asks the validator and the plain matcher."""

import contextlib
import json
import re
from functools import cache
from random import Random

import numpy as np
import pytest

from compiler_worker import compile_regex
from maskwire import Grammar, SchemaError, TokenRejected, Vocabulary
from maskwire.jsontools.pointers import join_pointer, split_pointer
from maskwire.validator import Validator
from tests.support.grammars import (
    BYTES,
    EFFORT,
    allowed,
    allowed_by_trying,
    awkward_pieces,
    awkward_vocabulary,
    byte_vocabulary,
    grammar_of,
)
from tests.support.schemas import PATTERNS, random_options, random_schema
from tests.support.spans import escaped, random_text, spans_of

TEXT = {"type": "string"}
PHONE = TEXT | {"pattern": "^1\\d{10}$"}
DATE = TEXT | {"format": "date"}
WRITTEN = {"x-maskwire": {"source": "written"}}
COPIED = {"x-maskwire": {"source": "copied"}}


def record(required=(), **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def listed(items, **more):
    return {"type": "array", "items": items, **more}


@cache
def sparse_vocabulary():
    """Some bytes have no token, and others only inside longer ones."""
    pieces = [b"" if piece in b"zx\xb8\xf0" else piece for piece in BYTES]
    return Vocabulary.from_tokens([*pieces, b"", *awkward_pieces(2, 300)], eos_ids=[256])


def written(schema, text, document, max_tokens=None, **options):
    """The spans after writing the document byte by byte, or the part that was written before a byte was refused."""
    matcher = grammar_of(schema).matcher(max_tokens, copy_from=text, **options)
    for at, byte in enumerate(document.encode()):
        try:
            matcher.advance(byte)
        except TokenRejected:
            return document.encode()[:at].decode(errors="replace")
    assert matcher.is_complete
    return matcher.spans


@pytest.mark.parametrize(
    ("schema", "text", "document", "outcome"),
    [
        (TEXT, "Anagram by Ana Silva", '"Ana"', {"": (11, 14)}),
        (TEXT, "Anagram", '"Ana"', '"Ana'),
        (TEXT, "Anagram", '"gram"', '"'),
        (TEXT, "Ana Silva", '"Ana "', '"Ana '),
        (TEXT, "Ana", '""', '"'),
        (TEXT, "Ana", '"\\u0041na"', '"'),
        (TEXT, '😀 说"好"\n\\ \x01.', r'"说\"好\"\n\\ \u0001"', {"": (2, 10)}),
        (PHONE, "1380013800 或 13900139000", '"138', '"13'),
        (PHONE, "电话13900139000。", '"13900139000"', {"": (2, 13)}),
        (TEXT | {"minLength": 3, "maxLength": 4}, "no problem at a", '"no', '"'),
        # No span satisfies the field: another way stays open, or else the value is reported as missing.
        (PHONE | {"type": ["string", "null"]}, "1380013800", '"', ""),
        (record(phone=PHONE, place=TEXT), "1380013800", '{"phone', '{"p'),
        (record(["a"], a=TEXT, phone=PHONE), "x", '{"a":"x",', '{"a":"x"'),
        (listed(PHONE), "1380013800", '["', "["),
        (listed(TEXT | {"maxLength": 1}, uniqueItems=True), "a b a", '["a","b",', '["a","b"'),
        (record(["phone"], phone=PHONE), "1380013800", '{"phone":"13800138000"}', {"/phone": None}),
        (listed(TEXT, minItems=2, uniqueItems=True), "a", '["a","b"]', {"/0": (0, 1), "/1": None}),
        (TEXT, " \n", '"x"', {"": None}),
        # Each value takes an occurrence that no earlier one used, while there is one.
        (listed(TEXT), "a b a", '["a b","a","a"]', {"/0": (0, 3), "/1": (4, 5), "/2": (0, 1)}),
        # What is not copied.
        (record(a={"enum": ["x"]}, b={"const": "y"}, c=DATE), "z", '{"a":"x","b":"y","c":"2026-01-02"}', {}),
        (record(a=TEXT | WRITTEN, b=TEXT), "z", '{"a":"x","b":"z"}', {"/b": (0, 1)}),
        (record(a=TEXT, b=TEXT | COPIED) | WRITTEN, "z", '{"a":"x","b":"z"}', {"/b": (0, 1)}),
        (listed(DATE, prefixItems=[TEXT]), "z", '["z","2026-01-02"]', {"/0": (0, 1)}),
        ({"anyOf": [PHONE, {"const": "none"}]}, "z", '"none"', {}),
        ({"additionalProperties": TEXT}, "z", '{"a/~\\n中":"z"}', {"/a~1~0\n中": (0, 1)}),
        (
            record(on=DATE, who=TEXT, more=listed({"$ref": "#"})),
            "z",
            '{"more":[{"more":[{},{"on":"2026-01-02","who":"z"}]}]}',
            {"/more/0/more/1/who": (0, 1)},
        ),
        # Values that the compiler lists are still copied, and so is an enum that asks for it.
        (listed(TEXT | {"pattern": "^[A-Z]{2}$"}, uniqueItems=True), "CN and US", '["US","DE"]', '["US","'),
        ({"enum": ["red", "blue"]} | COPIED, "a blue car", '"red"', '"'),
        ({"enum": ["red", "blue"]} | COPIED, "a car", '"red"', {"": None}),
    ],
)
def test_documents(schema, text, document, outcome):
    assert written(schema, text, document) == outcome


def test_the_caller_exempts_pointers():
    schema = record(a=listed(record(b=TEXT, bc=TEXT)), d=listed(TEXT))
    document = '{"a":[{"b":"x","bc":"z"}],"d":["x"]}'
    assert written(schema, "z", document, exempt=["/a/*/b", "/d"]) == {"/a/0/bc": (0, 1)}
    assert written(schema, "z", document, exempt=["/a/1/b", "/d"]) == '{"a":[{"b":"'
    assert written(schema, "z", document, exempt=[""]) == {}


def test_the_budget_keeps_the_spans_that_fit():
    assert written(TEXT, "extraordinary egg", '"ex', 5) == '"e'
    assert written(TEXT, "extraordinary", '"ex"', 5) == {"": None}
    assert written(TEXT | {"type": ["string", "null"]}, "extraordinary", '"', 5) == ""
    assert written(listed(TEXT), "apple", '["apple",', 14) == '["apple"'
    grammar = grammar_of(TEXT)
    for budget, first_bytes in ((14, b"a"), (15, b"ae")):
        matcher, logits = grammar.matcher(budget, copy_from="an extraordinary"), np.zeros(257, np.float32)
        matcher.advance(ord('"'))
        matcher.apply(logits)
        assert (bytes(np.flatnonzero(logits == 0).tolist()), matcher.narrowed) == (first_bytes, budget == 14)


def test_mistakes_are_named():
    grammar, vocabulary = grammar_of(TEXT), byte_vocabulary()
    with pytest.raises(ValueError, match="'summary', which is not a JSON Pointer"):
        grammar.matcher(copy_from="a", exempt=["summary"])
    with pytest.raises(TypeError, match="list of JSON Pointers"):
        grammar.matcher(copy_from="a", exempt="/summary")
    with pytest.raises(TypeError, match="not bytes"):
        grammar.matcher(copy_from=b"a")
    with pytest.raises(ValueError, match="no JSON strings"):
        Grammar.from_bytes(compile_regex("a", vocabulary).data, vocabulary).matcher(copy_from="a")


def random_field(random):
    field = TEXT | {"minLength": random.choice([0, 0, 2, 5])} | ({"maxLength": 6} if random.random() < 0.3 else {})
    return field | ({"pattern": random.choice(PATTERNS)} if random.random() < 0.5 else {})


def random_form(random, depth=2):
    """A schema like those for extraction, in which every string is free."""
    kind = random.randrange(4 if depth else 2)
    if kind < 2:
        return random_field(random) | ({"type": ["string", "null"]} if random.random() < 0.3 else {})
    if kind == 2:
        items = random_form(random, random.randrange(depth))
        return listed(items, minItems=random.choice([0, 0, 1, 2]), uniqueItems=items["type"] == "string")
    names = random.sample(["a", "ab", "b", "中", '"/'], random.randint(1, 4))
    fields = {name: random_form(random, depth - 1) for name in names}
    return {"type": "object", "properties": fields, "required": [name for name in names if random.random() < 0.5]}


def strings_in(value, pointer=""):
    if isinstance(value, dict | list):
        for step, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield from strings_in(each, join_pointer(pointer, step))
    elif isinstance(value, str):
        yield pointer, value


def copying_walk(grammar, text, budget, random, check_advance):
    """Takes random tokens to the end. Returns the document and its spans, or None if it goes on for too long."""
    vocabulary, plain = grammar.vocabulary, grammar.matcher(budget)
    matcher, output = grammar.matcher(budget, copy_from=text), b""
    for step in range(150):
        options = allowed(grammar, matcher)
        assert options, f"dead end after {output!r}"
        assert np.isin(options, allowed(grammar, plain)).all()
        assert set(matcher.forced_tokens()[:1]) <= set(options)
        if check_advance and random.random() < 0.04:
            assert allowed_by_trying(grammar, matcher) == options, output
        picks = random.choices(options, k=random.choice([1, 3, 30]))
        token = min(picks, key=lambda pick: (piece := vocabulary.token_bytes(pick)).isspace() * 2 + (b'"' not in piece))
        if random.random() < 0.1:
            matcher = matcher.copy()
            matcher.advance(picks[0])
            matcher.rollback()
        matcher.advance(token)
        plain.advance(token)
        if token in vocabulary.eos_ids:
            assert budget is None or step <= budget
            return json.loads(output), matcher.spans, output
        output += vocabulary.token_bytes(token)
    return None


def check_walks(vocabulary, make_schema, random, count, check_advance=True):
    copied = 0
    for _ in range(count):
        schema, text = make_schema(random), random_text(random)
        try:
            grammar = grammar_of(schema, vocabulary, **random_options(random))
        except SchemaError:
            continue
        for spare in (None, random.randrange(4), random.randrange(30)):
            budget = None if spare is None else grammar.matcher().distance + spare
            if not (result := copying_walk(grammar, text, budget, random, check_advance)):
                continue
            document, spans, output = result
            context, strings = (schema, text, budget, output), dict(strings_in(document))
            assert spans.keys() <= strings.keys(), context
            for pointer, span in spans.items():
                assert span is None or span in spans_of(text)[strings[pointer]], context
                copied += span is not None
            if make_schema is random_form:
                assert spans.keys() == strings.keys(), context
                if budget is None and vocabulary is not sparse_vocabulary():
                    check_missing_values(schema, text, document, spans)
    assert copied > count / 5


def check_missing_values(schema, text, document, spans):
    """With no budget, a value is missing only if it is required, and no span could stand in its place."""
    for pointer in (pointer for pointer, span in spans.items() if span is None):
        field, holder, value, steps = schema, None, document, split_pointer(pointer)
        for step in steps:
            holder, outer = field, value
            if isinstance(value, list):
                field, value = field["items"], value[int(step)]
            elif step in field.get("properties", {}):
                field, value = field["properties"][step], value[step]
            else:
                pytest.fail(f"{pointer} is undeclared, so it could have been null")
        earlier = outer[: int(steps[-1])] if holder and "items" in holder else []
        assert field["type"] == "string"
        assert not holder or steps[-1] in holder.get("required", map(str, range(holder.get("minItems", 0))))
        assert not any(is_valid(field, each) for each in spans_of(text) if each not in earlier), (field, text)


def is_valid(schema, value):
    return Validator(schema).is_valid(value)


@pytest.mark.parametrize("make_schema", [random_form, random_schema])
@pytest.mark.parametrize("make_vocabulary", [byte_vocabulary, awkward_vocabulary, sparse_vocabulary])
def test_a_copied_value_is_its_span_and_there_is_no_dead_end(make_vocabulary, make_schema):
    check_walks(make_vocabulary(), make_schema, Random(make_vocabulary.__name__), 10 * EFFORT)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["qwen2", "llama-spm"])
def test_with_real_vocabularies(shared_data, name):
    vocabulary = Vocabulary.from_gguf(shared_data / "vocab" / f"ggml-vocab-{name}.gguf")
    check_walks(vocabulary, random_form, Random(name), 6 * EFFORT, check_advance=False)


@pytest.mark.parametrize("pattern", ["@", "^(..)*@", "^[^!]*@[^!]*!$"])
@pytest.mark.parametrize("budget", [None, 150])
def test_a_pattern_may_need_a_span_that_ends_far_ahead(pattern, budget):
    random = Random(pattern)
    words = [f"{letter}{'x' * random.randrange(200)}" for letter in "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvw"]
    text = " ".join([*words[:30], "@ !", *words[30:40], "@", *words[40:]])
    longest = 2048 if budget is None else budget - 2
    expected = {ord(each[0]) for each in spans_of(text) if len(each) <= longest and re.search(pattern, each)}
    grammar = grammar_of(TEXT | {"pattern": pattern})
    matcher = grammar.matcher(budget, copy_from=text)
    matcher.advance(ord('"'))
    assert set(allowed(grammar, matcher)) == expected


def expected_masks(grammar, documents, budget):
    """For each sequence of tokens that begins some document within the plain masks, the tokens that go on to one."""
    pieces, masks, ends = grammar.vocabulary.pieces(), {}, grammar.vocabulary.eos_ids

    def explore(matcher, output, count):
        if (output, count) not in masks:
            masks[output, count] = found = [*ends] * (output in documents)
            for token in allowed(grammar, matcher):
                if pieces[token] and (longer := output + pieces[token]) in prefixes:
                    after = matcher.copy()
                    after.advance(token)
                    found += [token] * bool(explore(after, longer, count + (budget is not None)))
        return masks[output, count]

    prefixes = {document[:size] for document in documents for size in range(len(document) + 1)}
    explore(grammar.matcher(budget), b"", 0)
    return masks


@pytest.mark.parametrize("make_vocabulary", [awkward_vocabulary, sparse_vocabulary])
def test_the_mask_is_exactly_the_tokens_that_lead_to_a_legal_span(make_vocabulary):
    random, vocabulary, compared = Random(make_vocabulary.__name__), make_vocabulary(), 0
    for _ in range(12 * EFFORT):
        field, text = random_field(random), random_text(random, random.choice([5, 5, 12]))
        with contextlib.suppress(SchemaError):
            grammar = grammar_of(listed(field, minItems=1, maxItems=1), vocabulary, whitespace="fixed")
            budget = random.choice([None, grammar.matcher().distance + random.randrange(random.choice([8, 40]))])
            documents = {b'["%s"]' % escaped(each) for each in spans_of(text) if is_valid(field, each)}
            masks = expected_masks(grammar, documents, budget)
            pending, seen = [(grammar.matcher(budget, copy_from=text), b"", 0)] * bool(masks[b"", 0]), set()
            while pending:
                matcher, output, count = pending.pop()
                # Before the quote, the mask does not look ahead to a string that is required.
                options = [t for t in allowed(grammar, matcher) if b'"' in output + vocabulary.token_bytes(t)]
                expected = [t for t in masks[output, count] if b'"' in output + vocabulary.token_bytes(t)]
                assert options == sorted(expected), (field, text, budget, output)
                compared += 1
                for token in masks[output, count]:
                    place = output + vocabulary.token_bytes(token), count + (budget is not None)
                    if place[0] != output and place not in seen:
                        seen.add(place)
                        pending.append((after := matcher.copy(), *place))
                        after.advance(token)
    assert compared > 100
