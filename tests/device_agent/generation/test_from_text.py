import json
import random
from decimal import Decimal

import jsonschema_rs
import pydantic
import pytest

from compiler_worker import compile_schema
from device_agent import FieldResult, Violation
from device_agent.generation.decoding.turn import minimum_budget
from device_agent.generation.schema_cache import tree_of
from maskwire import BudgetError, Grammar, SchemaError
from maskwire.jsontools.pointers import ancestors, leaves
from tests.support.scripted import VOCABULARY, Recorder, Scripted, fill, grammar_of, sure, write

STRING, INTEGER = {"type": "string"}, {"type": "integer"}
MAYBE = {"type": ["string", "null"]}
WRITTEN = STRING | {"x-maskwire": {"source": "written"}}
DEGREES = {"type": "integer", "minimum": 16, "maximum": 30, "default": 22}
EVERYTHING = {"cloud_completion": True, "webhook": True, "upload": True}


def record(*required, **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def doubtful(value, reason="uncertain"):
    return FieldResult(value, (0, 2), 0.4, True, reason, "a doubt")


def flags(result):
    assert (result.status == "needs_review") == any(field.review for field in result.fields.values())
    assert all(field.message for field in result.fields.values() if field.review)
    return {pointer: field.reason for pointer, field in result.fields.items() if field.review}


def trail(result):
    return [(step.action, *step.pointers, step.outcome) for step in result.steps]


def test_what_is_not_stated_is_null_or_left_out_and_never_invented():
    place = record("city", city=STRING, kind={"const": "place"}) | {"required": ["city", "kind"]}
    schema = record(
        *("name", "v", "home"),
        name=STRING,
        v={"const": 2},
        phone=MAYBE,
        degrees=DEGREES,
        tags={"type": "array", "items": STRING},
        pair={"type": "array", "items": STRING, "minItems": 2},
        home={"anyOf": [place, {"type": "null"}]},
        work=place,
        boss={"$ref": "#"},
    )
    absent = dict.fromkeys(["/phone", "/degrees", "/tags", "/pair", "/home/city", "/work/city"])
    sent = []
    result = fill(grammar_of(schema), {"/name": sure('王"\n芳', (3, 7)), **absent}, on_text=sent.append)
    assert result.document == {"name": '王"\n芳', "v": 2, "phone": None, "tags": [], "home": None}
    assert (sent, list(result.fields)) == ([result.text], ["/name", "/v", *absent])
    assert json.loads(json.dumps(result.as_dict()))["fields"]["/name"] == dict(result.fields["/name"])
    assert (result.fields["/name"]["span"], result.fields["/name"].span) == ([3, 7], (3, 7))


def test_a_flagged_result_keeps_every_guess_but_gives_no_document():
    schema, sent = record("name", "degrees", name=STRING, degrees=DEGREES, room=STRING, fan=INTEGER), []
    found = {"/name": None, "/degrees": doubtful(35, "not_allowed"), "/room": doubtful("hall"), "/fan": 2}
    result = fill(grammar_of(schema), found, on_text=sent.append)
    assert flags(result) == {"/name": "not_stated", "/degrees": "not_allowed", "/room": "uncertain"}
    assert (result.text, result.document, result.partial, sent) == ("", None, {"fan": 2}, [])
    assert result.best_guess == {"name": None, "degrees": 35, "room": "hall", "fan": 2}
    assert sorted(each.pointer for each in result.violations) == ["/degrees", "/name", "/room"]


COOLING = record("mode", mode={"enum": ["cool", "heat"]}, degrees=DEGREES, fan=INTEGER) | {
    "if": {"properties": {"mode": {"const": "cool"}}},
    "then": {"properties": {"degrees": {"maximum": 20}}, "required": ["fan"]},
}
TAGS = {"type": "array", "items": STRING, "minItems": 2, "maxItems": 3, "uniqueItems": True}
CAT, DOG = ({"kind": {"const": kind}, "lives": INTEGER | {"maximum": most}} for kind, most in [("c", 9), ("d", 1)])
PETS = {"oneOf": [record("kind", "lives", **CAT), record("kind", "lives", **DOG)]}


@pytest.mark.parametrize(
    ("schema", "found", "flagged"),
    [
        (COOLING, {"/mode": "cool", "/degrees": 25, "/fan": 1}, {"/degrees": "conflict"}),
        (COOLING, {"/mode": "cool", "/degrees": 18, "/fan": None}, {"/fan": "not_stated"}),
        (COOLING, {"/mode": "heat", "/degrees": 35, "/fan": None}, {"/degrees": "not_allowed"}),
        (COOLING, {"/mode": "heat", "/degrees": 25, "/fan": None}, {}),
        (record(a=STRING, b=STRING) | {"dependentRequired": {"a": ["b"]}}, {"/a": "x"}, {"/b": "not_stated"}),
        (record(a=MAYBE, b=MAYBE) | {"oneOf": [{"required": ["a"]}, {"required": ["b"]}]}, {"/b": "x"}, {}),
        (TAGS, {"/0": "a", "/1": "b", "/2": "a"}, {"/2": "conflict"}),
        (TAGS, {"/0": "a", "/1": "b", "/2": "c", "/3": "d"}, {"/3": "conflict"}),
        (TAGS, {"/0": "a"}, {"/1": "not_stated"}),
        (TAGS, {"": None}, {"": "not_stated"}),
        ({"type": "array", "prefixItems": [STRING, INTEGER]}, {"/0": None, "/1": 2}, {"/0": "not_stated"}),
        (PETS, {"/kind": "d", "/lives": 5}, {"/lives": "conflict"}),
        (PETS, {"/kind": "c", "/lives": 5}, {}),
        (PETS, {"/kind": None, "/lives": 1}, {"/kind": "not_stated"}),
        ({"anyOf": [record("a", "b", a=MAYBE, b=STRING), record("c", "b", c=MAYBE, b=INTEGER)]}, {"/b": "x"}, {}),
        ({"oneOf": [record("a", a=STRING, n=MAYBE), record("b", b=STRING, m=MAYBE)]}, {"/a": None, "/b": "x"}, {}),
        ({"const": {"a": 1, "b": [2.5]}}, {}, {}),
        (record(a={"enum": [{"b": 1}, [2]]}), {"/a": [2]}, {}),
        (INTEGER, {"": None}, {"": "not_stated"}),
        (record(n=INTEGER, s=STRING), {"/n": 10**60, "/s": "x"}, {"/n": "not_allowed"}),
        (record(n={"type": "number", "minimum": 0}), {"/n": 1e-7}, {}),
        (record(n={"type": "number"}), {"/n": Decimal("0.12345678901234567891")}, {}),
    ],
)
def test_a_value_that_does_not_fit_is_flagged_and_none_is_bent(schema, found, flagged):
    result = fill(grammar_of(schema), found)
    assert flags(result) == flagged
    assert {pointer: result.fields[pointer].value for pointer in found} == found


def test_a_long_document_fits_the_default_budget_and_a_small_budget_flags_what_it_cuts():
    grammar, found = grammar_of(record("a", "b", a=STRING, b=STRING)), {"/a": "x", "/b": "y" * 9000}
    assert fill(grammar, found).document == {"a": "x", "b": "y" * 9000}
    result = fill(grammar, found, max_tokens=30)
    assert (flags(result), result.closed_by_budget, result.partial) == ({"/b": "budget"}, True, {"a": "x"})
    assert result.fields["/b"].value == found["/b"]
    with pytest.raises(BudgetError):
        fill(grammar, found, max_tokens=2)


NOTE = record("degrees", "note", "room", degrees=DEGREES, note=WRITTEN, room=STRING)


@pytest.mark.parametrize("whitespace", ["fixed", "bounded"])
def test_the_model_writes_only_written_values_after_those_that_were_found(whitespace):
    engine = Scripted('{"degrees": 20, "note": "warm", "room": "invented"}')
    result = fill(grammar_of(NOTE, whitespace=whitespace), {"/degrees": 20, "/room": "hall"}, engine)
    assert result.document == {"degrees": 20, "note": "warm", "room": "hall"}
    assert list(result.fields) == ["/degrees", "/note", "/room"]
    assert all(text.startswith(b'{"degrees": 20, "note":') and b"room" not in text for text in engine.seen)
    assert (result.fields["/note"].span, result.fields["/note"].confidence) == (None, pytest.approx(1))
    result = fill(grammar_of(NOTE, whitespace=whitespace), {"/degrees": 35, "/room": "hall"}, engine)
    assert result.best_guess == {"degrees": 35, "note": "warm", "room": "hall"}


def test_a_written_value_that_runs_on_or_that_nobody_asked_for_is_flagged():
    engine = Scripted('{"degrees": 20, "note": "' + "ab" * 400)
    assert flags(fill(grammar_of(NOTE), {"/degrees": 20, "/room": "hall"}, engine)) == {"/note": "budget"}
    grammar = grammar_of(record(room=STRING, more={"type": "object"}))
    assert flags(fill(grammar, {"/room": "a"}, Scripted('{"room": "a", "more": {"n": 1}}'))) == {"/more/n": "written"}
    assert flags(fill(grammar, {"/room": "a"}, Scripted('{"room": "a", "more": {}}'))) == {}


def test_a_text_too_long_for_the_context_loses_only_its_written_values():
    engine = Scripted()
    engine.context = 5
    result = fill(grammar_of(NOTE), {"/degrees": 20, "/room": "hall"}, engine)
    assert (flags(result), result.partial) == ({"/note": "budget"}, {"degrees": 20, "room": "hall"})


@pytest.mark.parametrize(
    ("wish", "room", "flagged"),
    [
        ('{"a": true, "b": "yyyyyyyyyyyyyyyyyyyyyyyyyyyyyy"}', 12, {"/b": "budget"}),
        ('{"a": true, "list": [1, 2, 3, 4, 5, 6, 7, 8]}', 14, {"/list/1": "budget"}),
        ('{"a": true, "b": "y"}', 2, {"/b": "budget", "/list": "budget"}),
        ('{"a": true, "b": "y"}', 30, {}),
    ],
)
def test_in_a_conversation_the_budget_flags_what_it_cut(wish, room, flagged):
    schema = record("a", a={"type": "boolean"}, b=STRING, list={"type": "array", "items": INTEGER})
    grammar = grammar_of(schema, whitespace="fixed")
    result = write(grammar, Scripted(wish), max_tokens=minimum_budget(grammar) + room)
    assert (flags(result), result.fields["/a"].value, result.closed_by_budget) == (flagged, True, bool(flagged))


def test_rules_get_the_text_if_they_ask_for_it():
    def quoted(document, text):
        return [Violation("/room", "quoted", "not in the text")] * (document["room"] not in text)

    class Small(pydantic.BaseModel):
        fan: int = pydantic.Field(lt=3)

    grammar, found, seen = grammar_of(record(room=STRING, fan=INTEGER)), {"/room": "hall", "/fan": 2}, []
    rules = [quoted, lambda _, own=7: seen.append(own), lambda _, *, text: seen.append(text), lambda _: None]
    assert fill(grammar, found, text="the hall", rules=rules, into=Small).parsed == Small(fan=2)
    assert seen == [7, "the hall"]
    assert flags(fill(grammar, found, text="the attic", rules=rules)) == {"/room": "rule"}
    assert flags(fill(grammar, found | {"/fan": 3}, into=Small)) == {"/fan": "rule"}
    assert flags(fill(grammar, found | {"/room": 5}, rules=rules)) == {"/room": "not_allowed"}


@pytest.mark.parametrize("guess", [doubtful(20), doubtful(35, "not_allowed"), doubtful(None, "ambiguous")], ids=str)
def test_a_flagged_guess_is_not_replaced_and_nothing_leaves(guess):
    grammar = grammar_of(record("degrees", degrees=DEGREES), privacy=EVERYTHING, recovery={"defaults": True})
    result = fill(grammar, {"/degrees": guess}, outside=(outside := Recorder("24")), share=True, cloud_text="text")
    assert (result.fields, trail(result)) == ({"/degrees": guess}, [("review", "/degrees", "done")])
    assert outside.questions == outside.checked == outside.uploaded == []


def test_a_default_stands_in_for_an_unstated_value_only_if_the_author_says_so():
    schema, outside = record("degrees", degrees=DEGREES), Recorder("24")
    assert flags(fill(grammar_of(schema), {"/degrees": None})) == {"/degrees": "not_stated"}
    grammar = grammar_of(schema, privacy=EVERYTHING, recovery={"defaults": True})
    result = fill(grammar, {"/degrees": None}, outside=outside, share=True, cloud_text="text")
    assert ([step.action for step in result.steps], outside.questions) == (["default", "webhook", "upload"], [])
    assert outside.checked == outside.uploaded == [result.document] == [{"degrees": 22}]
    assert result.fields["/degrees"].message == "this is the schema's default"


@pytest.mark.parametrize("ask_for", ["field", "draft"])
@pytest.mark.parametrize(("answer", "wanted"), [("5533", "5533"), ("5534", None)])
def test_a_deferred_keyword_goes_to_the_cloud_with_no_retry_and_no_private_words(ask_for, answer, wanted):
    schema = record("id", id=STRING | {"pattern": r"^\d*(\d)\1$"}, room=STRING, fee=INTEGER)
    privacy = {"cloud_completion": True, "private": ["/fee"]}
    grammar = grammar_of(schema, defer=["pattern"], privacy=privacy, recovery={"ask_for": ask_for})
    outside = Recorder(json.dumps(answer if ask_for == "field" else {"id": answer, "room": "attic", "fee": 1}))
    text, found = (
        "三千五百块 5530",
        {"/id": doubtful("5530", "not_allowed"), "/room": "hall", "/fee": sure(3500, (0, 4))},
    )
    result = fill(grammar, found, outside=outside, text=text, cloud_text=text)
    assert (result.document or result.best_guess) == {"id": wanted or "5530", "room": "hall", "fee": 3500}
    assert trail(result)[0] == ("cloud", "/id", "fixed" if wanted else "refused")
    assert (outside.questions[0].text, result.fields["/fee"].span) == ("[private]块 5530", (0, 4))


def test_min_probability_sends_a_doubtful_value_up_the_ladder():
    recovery = {"min_probability": 0.5, "defaults": True}
    grammar = grammar_of(record(degrees=DEGREES), privacy={"cloud_completion": True}, recovery=recovery)
    result = fill(grammar, {"/degrees": doubtful(35, "not_allowed")}, outside=Recorder("40"), cloud_text="")
    assert trail(result) == [("cloud", "/degrees", "refused"), ("default", "/degrees", "fixed")]
    assert result.document == {"degrees": 22}


def test_whatever_is_found_a_valid_result_is_valid_and_no_value_changes():
    schema = record(
        "tags", air=COOLING, tags=TAGS, pets={"type": "array", "items": PETS}, note=WRITTEN | {"maxLength": 3}
    )
    grammar, oracle, statuses = grammar_of(schema), jsonschema_rs.validator_for(schema), set()
    choices = {
        "/air/mode": ["cool", "heat"],
        "/air/degrees": [18, 25, 35],
        "/air/fan": [1],
        "/tags/0": ["a"],
        "/tags/1": ["a", "b", "c"],
        "/pets/0/kind": ["c", "d"],
        "/pets/0/lives": [1, 5],
    }
    for seed in range(60):
        rng = random.Random(seed)
        found = {pointer: rng.choice([*values * 6, None]) for pointer, values in choices.items()}
        result = fill(grammar, found, Scripted(seed=seed))
        statuses.add(result.status)
        assert {pointer: result.fields[pointer].value for pointer in found} == found, seed
        assert oracle.is_valid(result.document or result.best_guess) == (not flags(result)), seed
    assert statuses == {"valid", "needs_review"}


@pytest.mark.slow
def test_real_documents_come_back_from_their_leaves(shared_data):
    tried, lost = 0, []
    for file in sorted((shared_data / "maskbench").glob("*.json"))[::8]:
        case = json.loads(file.read_bytes())
        if len(json.dumps(case["schema"])) > 6000:
            continue
        try:
            grammar = Grammar.from_bytes(compile_schema(case["schema"], VOCABULARY).data, VOCABULARY)
        except SchemaError:
            continue
        for document in (test["data"] for test in case["tests"] if test["valid"]):
            found, tree = dict(leaves(document)), tree_of(grammar)
            kinds = [tree.at(each).kind for pointer in found for each in ancestors(pointer)]
            # Where a union allows a scalar or a container, only the container is filled.
            stated = [tree.at(pointer).kind for pointer, value in found.items() if value is not None]
            if "written" not in kinds and {"object", "union", "array"}.isdisjoint(stated):
                result, tried = fill(grammar, found, Scripted(), max_tokens=4000), tried + 1
                guesses = {pointer: field.value for pointer, field in result.fields.items()}
                changed = {at: guesses.get(at) for at, value in found.items() if value not in (None, guesses.get(at))}
                if changed or {*flags(result).values()} - {"written", "budget"}:
                    lost.append((file.name, [*changed.items()][:1], result.violations[:1]))
    assert (tried > 100, lost) == (True, [])
