"""What the masks accept and refuse. The cases in cases/decoding.jsonl are model-written."""

import json
from decimal import Decimal
from pathlib import Path

import pytest

from compiler_worker import compile_choice, compile_regex, compile_schema
from compiler_worker.verification import verify
from maskwire import Grammar, SchemaError, Vocabulary
from maskwire.validator import Validator
from tests.support.grammars import BYTES, accepts, allowed, allowed_by_trying, byte_vocabulary, fed, grammar_of

CASES = [
    json.loads(line) for line in (Path(__file__).parent / "cases" / "decoding.jsonl").read_text("utf-8").splitlines()
]
DRAFT4, DRAFT7 = "http://json-schema.org/draft-04/schema#", "http://json-schema.org/draft-07/schema#"
INTEGER = {"type": "integer"}


def case(kind, schema, accept, reject=(), narrowed=(), **options):
    return {
        "kind": kind,
        "schema": schema,
        "options": options,
        "accept": accept,
        "reject": reject,
        "narrowed": narrowed,
    }


def fields(*names, **more):
    return {"type": "object", "properties": dict.fromkeys(names, INTEGER), **more}


CASES += [
    case(
        "a free string takes every escape",
        {"type": "string", "maxLength": 2},
        [r'"\u4F60\/"', r'"\ud83d\ude00a"'],
        [r'"\u0061bc"', r'"\u12"'],
        [r'"\ud83d"', r'"\ude00"'],
    ),
    case(
        "a pattern takes the canonical escapes",
        {"pattern": "^.a$"},
        [r'"\u001fa"', r'"\ta"'],
        [],
        [r'"\u0061a"', r'"\u0009a"'],
    ),
    case("whitespace may lead but not trail", INTEGER, [" 1", "\n" * 40 + "1"], [], ["1 ", "\n" * 41 + "1"]),
    case(
        "fixed whitespace",
        fields("a", "b"),
        ['{"a": 1, "b": 2}', "{}"],
        [],
        ['{"a":1}', '{ "a": 1}', '{"a":  1}', '{"a": 1,"b": 2}'],
        whitespace="fixed",
    ),
    case("an integer is digits alone", INTEGER, ["10", "0"], ["1.5"], ["1.0", "1e1", "-0"]),
    case(
        "exponents inside a range",
        {"type": "number", "minimum": 0, "maximum": 500},
        ["1e-05", "2.5E+1"],
        ["1e3", "6e2", "-1e-05"],
        ["1e2"],
    ),
    case("exponents stay within a double", {"type": "number"}, ["1e+300", "12e3", "-0.0"], [], ["1e999"]),
    case(
        "bounds are exact decimals",
        {"exclusiveMaximum": Decimal("0.30000000000000000001")},
        ["0.3"],
        ["0.30000000000000000001"],
    ),
    case(
        "an enum of mixed types",
        {"enum": [1, 1e-07, True, None, "1", [1], {"a": 1}]},
        ["1.0", "1e-07", "true", "null", '"1"', "[1]", '{"a":1}'],
        ["false", "0", "[true]", "{}"],
    ),
    case("draft 4's exclusive flag", {"$schema": DRAFT4, "minimum": 1, "exclusiveMinimum": True}, ["1.1"], ["1"]),
    case(
        "older spellings without a draft",
        {"items": [INTEGER], "additionalItems": False, "dependencies": {"a": ["b"]}},
        ["[1]", "{}"],
        ["[1,2]", '{"a":1}'],
    ),
    case(
        "an old $ref hides its siblings",
        {"$schema": DRAFT7, "$ref": "#/definitions/n", "maximum": 1, "definitions": {"n": INTEGER}},
        ["5"],
        ['""'],
    ),
    case(
        "merged keys keep the order written",
        {"allOf": [fields("c", "a")], **fields("b", "a"), "required": ["z"]},
        ['{"c":1,"a":1,"b":1,"z":1}'],
        [],
        ['{"b":1,"a":1,"z":1}'],
    ),
    case(
        "a key pattern invites only its own keys",
        fields("a", patternProperties={"^x-": INTEGER}),
        ['{"a":1,"x-b":2}'],
        ['{"x-b":""}'],
        ['{"b":2}', '{"x-b":2,"a":1}'],
    ),
    case("a negated key names nothing", {"type": "object", "not": {"required": ["x"]}}, ['{"y":1}'], ['{"x":1}']),
    case(
        "minProperties brings keys if it must",
        fields("a", minProperties=2),
        ['{"a":1,"b":2}'],
        ['{"a":1}', '{"b":1,"b":2}'],
    ),
    case(
        "counts leave room for required keys",
        fields("a", "b", "c", required=["c"], maxProperties=2),
        ['{"b":1,"c":1}'],
        ['{"a":1,"b":1,"c":1}'],
    ),
    case("keys in a format", {"propertyNames": {"format": "date"}}, ['{"2024-02-29":1}'], ['{"2023-02-29":1}']),
    case(
        "a minimum length with gaps",
        {"pattern": "^(ab)*$", "minLength": 3, "maxLength": 5},
        ['"abab"'],
        ['"ab"', '"ababab"'],
    ),
    case(
        "a long counted class", {"pattern": "^[a-z]{3000,100000}$"}, ['"' + "a" * 3000 + '"'], ['"' + "a" * 2999 + '"']
    ),
    case(
        "unique objects from a finite set",
        {"uniqueItems": True, "items": fields(additionalProperties=False, properties={"on": {"type": "boolean"}})},
        ['[{"on":true},{}]'],
        ['[{},{"on":true},{}]'],
    ),
    case(
        "unique integers in a range",
        {"uniqueItems": True, "items": {**INTEGER, "minimum": 1, "maximum": 99}},
        ["[1,10,99]"],
        ["[10,1,10]"],
    ),
    case(
        "an item must repeat", {"items": {"enum": [1, 2]}, "not": {"uniqueItems": True}}, ["[1,2,1]"], ["[1,2]", "[]"]
    ),
    case(
        "a leap second",
        {"format": "date-time"},
        ['"1998-12-31T23:59:60Z"'],
        ['"1998-12-31T23:58:60Z"'],
        ['"1998-12-31T15:59:60-08:00"'],
    ),
    case(
        "a doubtful string is not offered under not",
        {"type": "string", "not": {"format": "time"}},
        ['"noon"'],
        ['"15:59:60-08:00"', '"12:00:00Z"'],
        ['"12:00:60Z"'],
    ),
    case(
        "ambiguous recursion stays small",
        {
            "anyOf": [
                INTEGER,
                *(
                    {
                        "type": "object",
                        "properties": {"left": {"$ref": "#"}, "op": {"const": op}},
                        "required": ["left", "op"],
                    }
                    for op in "+-*"
                ),
            ]
        },
        ['{"left":' * 60 + "1" + ',"op":"*"}' * 60],
        ['{"left":1,"op":"/"}'],
    ),
    case(
        "oneOf over open objects with a key each",
        {"oneOf": [fields(f"k{n}", required=[f"k{n}"]) for n in range(40)]},
        ['{"k7":1}', '{"k7":1,"k3":"x"}'],
        ['{"k7":1,"k3":1}', "{}"],
        extra_keys="spec",
    ),
    case(
        "a condition does not reorder the keys beside it",
        {"if": fields("c"), "oneOf": [{"required": ["b"]}, {"required": ["z"]}], "then": {}, **fields("a", "b", "c")},
        ['{"a":1,"b":1,"c":1}'],
        narrowed=['{"b":1,"a":1}'],
    ),
    case("keys are named branch by branch", {"anyOf": [fields("a"), fields("b")]}, ['{"b":1}'], [], ['{"a":1,"b":1}']),
    case(
        "oneOf over many open objects",
        {"oneOf": [fields(f"a{n}", f"b{n}", f"c{n}", required=[f"a{n}", f"b{n}"]) for n in range(12)]},
        ['{"a7":1,"b7":1}', '{"a0":1,"b0":1,"c0":1}'],
        ['{"a7":1,"b7":1,"a3":1,"b3":1}', '{"a7":1}'],
    ),
    case(
        "oneOf over a large union of tools",
        {
            "oneOf": [
                {"properties": {"name": {"enum": [f"f{n}", f"f{n % 398}"]}}, "required": ["name"], "type": "object"}
                for n in range(400)
            ]
        },
        ['{"name":"f399"}', '{"name":"f2"}'],
        ['{"name":"f0"}', '{"name":"f1"}'],
    ),
    case(
        "oneOf over titled constants",
        {"oneOf": [{"const": n % 1999, "title": "x"} for n in range(2000)]},
        ["1998"],
        ["0"],
    ),
    case(
        "recursion closed where it is used",
        {
            "oneOf": [
                fields("n", required=["n"]),
                {
                    "type": "object",
                    "properties": {"not": {"$ref": "#", "unevaluatedProperties": False}},
                    "required": ["not"],
                },
            ]
        },
        ['{"not":{"not":{"n":1}}}', '{"n":1,"x":1}'],
        ['{"not":{"n":1,"x":1}}'],
        extra_keys="spec",
    ),
    case(
        "an item that leads only to a dead end is dropped",
        {"type": "array", "prefixItems": [{"enum": [[], 1]}], "items": False, "contains": INTEGER},
        ["[1]"],
        ["[[]]"],
    ),
    case(
        "a document in references",
        {"$ref": "urn:money#amount"},
        ["5"],
        ["-5"],
        references={"urn:money": {"$defs": {"a": {"$anchor": "amount", "minimum": 0}}}},
    ),
    case("settings in the schema", {**fields("a", "b"), "x-maskwire": {"key_order": "any"}}, ['{"b":1,"a":1}']),
    case(
        "an argument overrides a setting",
        {**fields("a", "b"), "x-maskwire": {"key_order": "any"}},
        [],
        [],
        ['{"b":1,"a":1}'],
        key_order="declared",
    ),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["kind"])
def test_case(case):
    grammar = grammar_of(case["schema"], **case["options"])
    assert [text for text in case["accept"] if not accepts(grammar, text)] == []
    assert [text for text in (*case["reject"], *case["narrowed"]) if accepts(grammar, text)] == []
    validator = Validator(grammar.schema, grammar.references)
    assert all(validator.is_valid(json.loads(text, parse_float=Decimal)) for text in case["accept"])


@pytest.mark.parametrize("text", [b'"\xc0\x80"', b'"\xed\xa0\x80"', b'"\xf4\x90\x80\x80"', b'"\xe4\xb8"', b'"\x80"'])
def test_a_string_is_utf8(text):
    assert not accepts(grammar_of({"type": "string"}), text)


def test_nesting_is_bounded_and_can_always_be_closed():
    grammar = grammar_of({"type": "array", "items": {"$ref": "#"}})
    matcher, depth = grammar.matcher(), 0
    while ord("[") in allowed(grammar, matcher):
        matcher.advance(ord("["))
        depth += 1
    assert 128 <= depth <= 140
    assert matcher.shortest_completion() == b"]" * depth


def test_deep_recursion_never_opens_what_it_cannot_finish():
    pad = {"type": "array", "minItems": 1, "items": {"type": "array", "minItems": 1}}
    grammar = grammar_of({"type": "object", "properties": {"n": {"$ref": "#"}, "pad": pad}, "required": ["pad"]})
    matcher, text = grammar.matcher(), b""
    while (byte := b'{"n":'[len(text) % 5]) in allowed(grammar, matcher):
        matcher.advance(byte)
        text += bytes([byte])
    assert text.count(b"{") >= 128
    assert Validator(grammar.schema).is_valid(json.loads(text + matcher.shortest_completion()))


def test_a_key_after_a_witness_can_be_finished():
    schema = {"type": "object", "not": {"properties": {"a": {}}, "additionalProperties": INTEGER}}
    assert fed(grammar_of(schema, extra_keys="spec"), '{"":"b",').shortest_completion() == b'"a":0}'


def test_an_empty_key_and_a_long_one_cost_differently():
    vocabulary = Vocabulary.from_tokens([*BYTES, b"", b'{"long', b'{"', b'{"":0'], eos_ids=[256])
    grammar = grammar_of({"type": "object", "minProperties": 2, "additionalProperties": INTEGER}, vocabulary)
    for budget in range(grammar.matcher().distance, 14):
        assert allowed(grammar, grammar.matcher(budget)) == allowed_by_trying(grammar, grammar.matcher(budget))


def text_grammar(artifact):
    return Grammar.from_bytes(artifact.data, byte_vocabulary())


def test_a_regex_is_the_whole_output():
    grammar = text_grammar(compile_regex(r'\d{2}|"中\n+\\', byte_vocabulary()))
    assert [accepts(grammar, text) for text in ("42", '"中\n\n\\', "421", "a42", '"42"')] == [
        True,
        True,
        False,
        False,
        False,
    ]
    assert grammar.schema is None


def test_one_choice_may_begin_another():
    grammar = text_grammar(compile_choice(["是", "是的", 'a"', ""], byte_vocabulary()))
    assert allowed(grammar, fed(grammar, "是")) == ["的".encode()[0], 256]
    assert [accepts(grammar, text) for text in ("是的", 'a"', "", "a")] == [True, True, True, False]


def test_a_tiny_vocabulary_gets_only_what_it_can_finish():
    pieces = [b"", b'{"', b"a", b'":', b'"', b"\xe4\xbd", b"\xa0", b'"}', b"b", b"true}"]
    vocabulary = Vocabulary.from_tokens(pieces, eos_ids=[0])
    value = {"enum": ["你", "bc"]}
    grammar = grammar_of({"type": "object", "properties": {"a": value}, "required": ["a"]}, vocabulary)
    matcher, path = grammar.matcher(), []
    while not matcher.is_complete:
        token = max(allowed(grammar, matcher))
        matcher.advance(token)
        path.append(pieces[token])
    assert path == [b'{"', b"a", b'":', b'"', b"\xe4\xbd", b"\xa0", b'"}']
    with pytest.raises(SchemaError, match="vocabulary cannot spell"):
        compile_schema({"const": "c"}, vocabulary)


@pytest.mark.parametrize(
    ("schema", "pieces"),
    [
        (INTEGER, ["10"]),
        (fields("a", required=["a"]), ['{"a": ', "1", "}"]),
        ({"properties": {"n": {"minLength": 2}}, "required": ["n"], "type": "object"}, ["{", '"n"', ":", '"Bob"', "}"]),
    ],
)
def test_a_tiny_vocabulary_need_not_spell_the_shortest_document(schema, pieces):
    grammar = grammar_of(schema, Vocabulary.from_tokens([b"", *map(str.encode, pieces)], eos_ids=[0]))
    matcher = grammar.matcher(max_tokens=len(pieces))
    for token in [*range(1, len(pieces) + 1), 0]:
        assert allowed(grammar, matcher) == [token]
        matcher.advance(token)
    assert verify(grammar, samples=50) == 50
