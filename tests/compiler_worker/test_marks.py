import json
from random import Random

import pytest

from compiler_worker import check_compatibility, compile_schema
from compiler_worker.audit import prove_guards
from compiler_worker.compatibility.privacy import privacy_relaxations
from compiler_worker.compiler import byte_vocabulary
from compiler_worker.verification import verify
from compiler_worker.verification.sampling import DocumentSampler
from maskwire import BindingError, Grammar, NotGrantedError, SchemaError
from maskwire.exports import ExportError
from maskwire.exports.c import export_c
from maskwire.inspection.sensitive import SensitiveValues
from maskwire.jsontools import jsontext
from maskwire.validator import Validator


def marked(schema, mark="g"):
    return schema | {"x-maskwire": {"sensitive": {"g": mark} if isinstance(mark, list) else mark}}


def bound(schema=None, name="lamps"):
    return (schema or {"type": "string"}) | {"x-maskwire": {"bind": name}}


def record(optional=(), **members):
    required = [name for name in members if name not in optional]
    return {"type": "object", "properties": members, "required": required, "additionalProperties": False}


def grammar_of(schema, **options):
    return Grammar.from_bytes(compile_schema(schema, byte_vocabulary(), **options).data, byte_vocabulary())


def accepts(grammar, text):
    return DocumentSampler(grammar, Random(0)).refusal(text.encode()) is None


STRING, NUMBER = {"type": "string"}, {"type": "number"}
OP = marked({"enum": ["lock", "unlock"]}, ["unlock"])
UNLOCK = marked(record(do={"const": "unlock"}, door=STRING))
TREE = record(["more"], op=OP, more={"type": "array", "items": {"$ref": "#"}})

# A schema, documents that need the grant, and documents that do not.
CASES = {
    "enum": (record(op=OP), ['{"op":"unlock"}'], ['{"op":"lock"}']),
    "escapes": (marked(STRING, ["开门", "a/b"]), ['"开门"', r'"\u5f00门"', r'"a\/b"'], ['"开"', '"开门了"']),
    "numbers": (marked(NUMBER, [1, 0]), ["1", "1.0", "1e0", "0.1e1", "-0", "0.00"], ["10", "1.5"]),
    "a range": ({"anyOf": [NUMBER, marked({"minimum": 100})]}, ["100", "1e2", "1E+3"], ["99.5", "5e0"]),
    "true is not 1": (marked({"enum": [True, 1]}, [True]), ["true"], ["1"]),
    "key order": (marked({"type": "object"}, [{"a": 1, "b": 2}]), ['{"a":1,"b":2}', '{"b":2.0,"a":1}'], ['{"a":1}']),
    "a whole field": (
        record(["pin"], pin=marked({"type": ["string", "null"]})),
        ['{"pin":"1"}'],
        ["{}", '{"pin":null}'],
    ),
    "an open string": ({"anyOf": [marked({"const": "unlock"}), STRING]}, ['"unlock"'], ['"lock"']),
    "an open branch": (
        {"anyOf": [UNLOCK, {"type": "object"}]},
        ['{"do":"unlock","door":"a"}', '{"do":"unlock"}', '{"door":5,"x":1,"do":"unlock"}'],
        ['{"do":"dim"}', "{}"],
    ),
    "a field of an open branch": (
        {"anyOf": [record(op=OP, door=STRING), {"type": "object"}]},
        ['{"op":"unlock"}', '{"x":1,"op":"unlock"}'],
        ['{"op":"open"}'],
    ),
    "another tag": (
        {"oneOf": [record(on={"const": "door"}, op=OP), record(on={"const": "phone"}, op={"enum": ["unlock"]})]},
        ['{"on":"door","op":"unlock"}'],
        ['{"on":"phone","op":"unlock"}', '{"on":"door","op":"lock"}'],
    ),
    "the same tag": (
        {"anyOf": [marked(record(do={"const": "pay"}, n={"minimum": 9})), record(do={"const": "pay"}, n=NUMBER)]},
        ['{"do":"pay","n":9}'],
        ['{"do":"pay","n":8}'],
    ),
    "a condition": (
        record(door=STRING, op={"enum": ["lock", "unlock"]})
        | {"if": {"properties": {"door": {"const": "front"}}}, "then": {"properties": {"op": OP}}},
        ['{"door":"front","op":"unlock"}'],
        ['{"door":"shed","op":"unlock"}', '{"door":"front","op":"lock"}'],
    ),
    "recursion": (TREE, ['{"op":"lock","more":[{"op":"lock"},{"op":"unlock"}]}'], ['{"op":"lock","more":[]}']),
    "a reference": (
        {
            "type": "array",
            "items": {"oneOf": [{"$ref": "#/$defs/u"}, record(do={"const": "dim"})]},
            "$defs": {"u": UNLOCK},
        },
        ['[{"do":"dim"},{"do":"unlock","door":"a"}]'],
        ['[{"do":"dim"}]'],
    ),
    "other keys": (
        {"type": "object", "properties": {"a": STRING}, "patternProperties": {"^p": OP}, "additionalProperties": OP},
        ['{"p1":"unlock"}', '{"z":"unlock"}'],
        ['{"a":"unlock"}'],
    ),
    "a tuple": ({"type": "array", "prefixItems": [STRING, OP]}, ['["a","unlock"]'], ['["unlock","lock","unlock"]']),
    "unique items": ({"type": "array", "items": marked(STRING, ["x"]), "uniqueItems": True}, ['["a","x"]'], ['["a"]']),
    "a dependency": ({"type": "object", "dependentSchemas": {"force": marked({})}}, ['{"force":1}'], ['{"a":1}']),
}


def without_marks(schema):
    return json.loads(json.dumps(schema).replace("x-maskwire", "x-nothing"))


@pytest.mark.parametrize("name", CASES)
def test_a_sensitive_value_is_unreachable_without_its_grant(name):
    schema, sensitive, harmless = CASES[name]
    grammar, values = grammar_of(schema), SensitiveValues(Validator(schema))
    for text in sensitive:
        assert (accepts(grammar, text), accepts(grammar.grant("g"), text)) == (False, True), text
        assert values.find(jsontext.loads(text), ["g"])
    for text in harmless:
        assert accepts(grammar, text), text
        assert not values.find(jsontext.loads(text), ["g"])


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_the_proof_and_the_samples_agree_and_the_proof_can_fail(name):
    schema = CASES[name][0]
    grammar = grammar_of(schema)
    assert verify(grammar, samples=300)
    assert [each.proved for each in prove_guards(schema)] == [True]
    for unguarded in (grammar.grant("g"), grammar_of(without_marks(schema))):
        [proof] = prove_guards(schema, grammar=unguarded)
        assert not proof.proved
        assert SensitiveValues(Validator(schema)).find(jsontext.loads(proof.witness), ["g"])


def test_a_number_that_rounds_to_a_sensitive_one_is_kept_out():
    assert not accepts(grammar_of(marked(NUMBER, [1])), "1.00000000000000000001")


def test_each_grant_opens_only_its_own_values():
    grammar = grammar_of(marked({"enum": ["a", "b", "c"]}, {"one": ["a"], "two": ["b"]}))
    for grants, allowed in [([], "c"), (["one"], "ac"), (["two"], "bc"), (["two", "one"], "abc")]:
        assert "".join(each for each in "abc" if accepts(grammar.grant(grants), f'"{each}"')) == allowed
    assert (grammar.withheld, grammar.grant("one").withheld) == (("one", "two"), ("two",))
    with pytest.raises(BindingError, match="no grant 'three'; it has one, two"):
        grammar.grant(["three"])


def test_a_sensitive_function_has_no_document():
    schema = marked(record(amount={"type": "number", "multipleOf": 0.1234567}), "pay")
    data = compile_schema(schema, byte_vocabulary(), defer=["multipleOf"]).data
    grammar = Grammar.from_bytes(data, byte_vocabulary())
    with pytest.raises(NotGrantedError, match="needs the grant 'pay'"):
        grammar.matcher()
    assert accepts(grammar.grant("pay"), '{"amount":0}')
    with pytest.raises(ExportError, match="sensitive"):
        export_c(byte_vocabulary(), {"pay": data})


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        (marked(STRING, True), "the name of a grant"),
        (STRING | {"x-maskwire": {"sensitive": ["a"]}}, "the name of a grant"),
        (record(a=STRING | {"x-maskwire": {"sensitve": "g"}}), "did you mean 'sensitive'"),
        (marked({"enum": ["unlock"]}, ["unlok"]), "guards nothing"),
        ({"not": marked({"const": 1})}, "under not"),
        ({"contains": {"$ref": "#/$defs/a"}, "$defs": {"a": bound()}}, "under contains"),
        (bound({"type": "array"}), "put it in"),
        (marked(STRING, {str(n): ["a"] for n in range(9)}), "the limit is 8"),
        ({"anyOf": [NUMBER, marked({"multipleOf": 0.1234567})]}, "cannot prove"),
    ],
)
def test_a_mark_that_would_not_hold_is_refused(schema, message):
    with pytest.raises(SchemaError, match=message):
        compile_schema(schema, byte_vocabulary(), defer=["multipleOf"])


def test_versions_are_compared_with_every_grant_and_a_weaker_guard_is_reported():
    assert check_compatibility(record(op=OP), record(op={"const": "lock"})).witness == {"op": "unlock"}
    old = record(op=OP), {}
    assert privacy_relaxations(old, (without_marks(old[0]), {})) == ["a value no longer needs the grant 'g'"]
    assert not privacy_relaxations(old, (record(["x"], op=OP, x=STRING), {}))
    assert not privacy_relaxations(old, (record(op={"const": "lock"}), {}))


def listed(schema, values):
    """The oracle: the schema with the list written in, for the compiler."""
    if isinstance(schema, dict) and "bind" in schema.get("x-maskwire", ()):
        return {"allOf": [without_marks(schema), {"enum": [*values, None]}]}
    if isinstance(schema, dict):
        return {name: listed(each, values) for name, each in schema.items()}
    return [listed(each, values) for each in schema] if isinstance(schema, list) else schema


LAMPS = {"type": "array", "items": bound()}
BOUND = [
    record(["b"], a=bound({"type": ["string", "null"]}), b=bound(), c={"type": "boolean"}),
    {"anyOf": [record(do={"const": "dim"}, lamp=bound()), record(do={"const": "a much longer tag"}), {"const": 5}]},
    record(lamps=LAMPS | {"uniqueItems": True, "minItems": 2}),
    record(lamps={"type": "array", "items": bound({"enum": ["a", "客厅灯", 'q"', "ab"]}), "uniqueItems": True}),
    record(["a"], a=LAMPS | {"minItems": 2}, b={"anyOf": [bound(), {"const": "all"}]}),
    record(lamp=bound(), n={"enum": [1, 2]})
    | {"if": {"properties": {"lamp": {"const": "a"}}}, "then": record(lamp={}, n={"const": 1})},
    record(["more", "lamp"], lamp=bound(), more={"$ref": "#"}) | {"minProperties": 1},
    record(list(map(str, range(40))), **{str(n): bound() if n % 2 else {"type": "null"} for n in range(40)}),
]


@pytest.mark.parametrize("schema", BOUND)
def test_a_bound_list_gives_the_masks_of_a_compiled_enum(schema):
    grammar, random = grammar_of(schema, whitespace="fixed"), Random(0)
    for values in ([], ["ab"], ["a", "客厅灯", 'q"', "ab"]):
        ours = grammar.bind({"lamps": values})
        try:
            theirs = grammar_of(listed(schema, values), whitespace="fixed")
        except SchemaError:
            with pytest.raises(BindingError, match="too few values"):
                ours.matcher()
            continue
        for _ in range(8):
            budget = len(theirs.matcher().shortest_completion()) + random.randrange(40)
            pair, text = (ours.matcher(budget), theirs.matcher(budget)), bytearray()
            while True:
                masks = [memoryview(bytearray(36)).cast("I") for _ in pair]
                for matcher, mask in zip(pair, masks, strict=True):
                    matcher.fill_mask(mask)
                assert masks[0] == masks[1], text
                token = random.choice([each for each in range(257) if masks[0][each // 32] >> each % 32 & 1])
                if token == 256:
                    break
                text.append(token)
                for matcher in pair:
                    matcher.advance(token)
            assert Validator(ours.schema).is_valid(json.loads(text))


def test_a_bound_list_cannot_let_a_sensitive_value_in():
    grammar = grammar_of(STRING | {"x-maskwire": {"bind": "doors", "sensitive": {"g": ["front"]}}})
    doors = {"doors": ["front", "shed"]}
    assert [accepts(grammar.bind(doors), f'"{each}"') for each in ("front", "shed", "back")] == [False, True, False]
    assert accepts(grammar.bind(doors).grant("g"), '"front"')
    assert accepts(grammar.grant("g").bind(doors), '"front"')
    assert not accepts(grammar.bind(doors).grant("g"), '"back"')
    assert grammar.bind(doors) is grammar.bind(doors)
    assert grammar.bind(doors).schema["enum"] == ["front", "shed"]


def test_a_list_is_bound_in_a_referenced_schema():
    references = {"maskwire:lamp@1.0.0": bound()}
    grammar = grammar_of(record(a={"$ref": "maskwire:lamp@1.0.0"}), references=references).bind({"lamps": ["x"]})
    assert grammar.references["maskwire:lamp@1.0.0"]["enum"] == ["x"]
    assert not accepts(grammar, '{"a":"y"}')


@pytest.mark.parametrize(
    ("lists", "message"),
    [
        ({"lamp": ["a"]}, "no list 'lamp'; it has lamps"),
        ({"lamps": "a"}, "a list of strings"),
        ({"lamps": ["toolong"]}, "does not allow 'toolong'"),
        ({"lamps": ["\ud800"]}, "not valid Unicode"),
    ],
)
def test_a_bad_list_is_refused(lists, message):
    with pytest.raises(BindingError, match=message):
        grammar_of(bound(STRING | {"maxLength": 3})).bind(lists)
