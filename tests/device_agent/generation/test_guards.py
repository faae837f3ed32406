import pytest

from device_agent import Violation
from device_agent.generation.guards import narrowed
from maskwire import NotGrantedError
from tests.support.scripted import Recorder, Scripted, fill, grammar_of, write

OP = {"enum": ["lock", "unlock"], "default": "unlock", "x-maskwire": {"sensitive": {"doors": ["unlock"]}}}
LAMP = {"type": "string", "x-maskwire": {"bind": "lamps"}}
RECOVERY = {"recovery": {"defaults": True, "min_probability": 0.5}, "privacy": {"cloud_completion": True}}


def record(**members):
    return {"type": "object", "properties": members, "required": list(members), "additionalProperties": False}


def flags(result):
    assert (result.text, result.document) == ("", None)
    return {pointer: (field.value, field.reason) for pointer, field in result.fields.items() if field.review}


def no_locking(document):
    return [Violation("/op", "rule", "not now")] if document["op"] == "lock" else None


def test_a_text_that_asks_for_an_ungranted_value_is_flagged_and_never_repaired():
    grammar, cloud = grammar_of(record(op=OP | {"default": "lock"}), **RECOVERY), Recorder('"lock"')
    result = fill(grammar, {"/op": "unlock"}, outside=cloud, cloud_text="open up")
    assert (flags(result), result.partial, cloud.questions) == ({"/op": ("unlock", "not_granted")}, {}, [])
    assert "the grant 'doors'" in result.fields["/op"].message
    assert fill(grammar.grant("doors"), {"/op": "unlock"}).document == {"op": "unlock"}


def test_every_sensitive_value_is_flagged_even_in_an_invalid_document():
    unlock = record(do={"const": "unlock"}, door={"type": "string"}) | {"x-maskwire": {"sensitive": "doors"}}
    steps = {"type": "array", "items": {"oneOf": [record(do={"const": "dim"}), unlock]}}
    found = {"/n": 99, "/steps/0/do": "unlock", "/steps/0/door": "a", "/steps/1/do": "dim", "/steps/2/do": "unlock"}
    result = fill(grammar_of(record(n={"type": "integer", "maximum": 9}, steps=steps)), found | {"/steps/2/door": None})
    assert [pointer for pointer, (_, why) in flags(result).items() if why == "not_granted"][:3] == [
        *("/steps/0/do", "/steps/0/door", "/steps/2/do")
    ]
    assert "unlock" not in str(result.partial)


def test_a_model_that_wants_an_ungranted_value_is_not_bent_and_nothing_is_streamed():
    grammar, sent = grammar_of(record(op=OP)), []
    assert flags(write(grammar, Scripted('{"op": "unlock"}'), on_text=sent.append)) == {
        "/op": ("unlock", "not_granted")
    }
    assert not sent
    assert write(grammar, Scripted('{"op": "lock"}')).document == {"op": "lock"}
    assert write(grammar.grant("doors"), Scripted('{"op": "unlock"}')).document == {"op": "unlock"}


def test_another_spelling_in_a_written_value_is_flagged():
    text = {"type": "string", "x-maskwire": {"source": "written", "sensitive": {"doors": ["unlock"]}}}
    grammar = grammar_of(record(n={"type": "integer"}, op=text))
    result = fill(grammar, {"/n": 1}, Scripted(r'{"n": 1, "op": "\u0075nlock"}'))
    assert flags(result) == {"/op": ("unlock", "not_granted")}
    assert write(grammar, Scripted(r'{"n": 1, "op": "\u006cock"}')).document == {"n": 1, "op": "lock"}


@pytest.mark.parametrize("ask_for", ["field", "draft"])
@pytest.mark.parametrize("is_found", [True, False])
def test_neither_the_cloud_nor_a_default_brings_a_sensitive_value_in(ask_for, is_found):
    def run(grammar):
        options = {"outside": Recorder('{"op": "unlock"}'), "cloud_text": "x", "rules": [no_locking]}
        return (
            fill(grammar, {"/op": "lock"}, **options)
            if is_found
            else write(grammar, Scripted('{"op": "lock"}'), **options)
        )

    grammar = grammar_of(record(op=OP), **RECOVERY | {"recovery": {"defaults": True, "ask_for": ask_for}})
    assert list(flags(run(grammar))) == ["/op"]
    assert run(grammar.grant("doors")).document == {"op": "unlock"}


def test_a_sensitive_schema_is_refused_before_the_model_runs():
    with pytest.raises(NotGrantedError, match="'pay'"):
        narrowed(grammar_of(record(op=OP), sensitive="pay"), ["doors"], None)


def test_a_bound_list_is_checked_and_stays_on_the_device():
    grammar = grammar_of(record(lamp=LAMP), privacy={"cloud_completion": True}).bind({"lamps": ["desk", "nursery"]})
    assert flags(fill(grammar, {"/lamp": "attic"})) == {"/lamp": ("attic", "not_allowed")}
    rule, cloud = lambda document: [Violation("/lamp", "rule", "broken")], Recorder('"attic"')
    assert flags(fill(grammar, {"/lamp": "desk"}, outside=cloud, cloud_text="x", rules=[rule])) == {
        "/lamp": ("desk", "rule")
    }
    assert cloud.questions
    assert "nursery" not in repr(cloud.questions)


@pytest.mark.slow
def test_a_real_model_reads_grants_and_lists(granite):
    from compiler_worker import compile_schema
    from device_agent import Model
    from maskwire import Grammar, Vocabulary

    vocabulary = Vocabulary.from_gguf(granite)
    schema = record(door={"type": "string", "description": "Which door", "x-maskwire": {"bind": "doors"}}, op=OP)
    grammar, text = Grammar.from_bytes(compile_schema(schema, vocabulary).data, vocabulary), "Unlock the garage door."
    with Model(granite, threads=1) as model:
        for prompt in (text, [{"role": "user", "content": text}]):
            bind = {"doors": ["front", "garage"]}
            assert flags(model.generate(grammar, prompt, bind=bind))["/op"] == ("unlock", "not_granted")
            fields = model.generate(grammar, prompt, bind=bind, grant=["doors"]).fields
            assert (fields["/door"].value, fields["/op"].value) == ("garage", "unlock")
            assert fields["/op"].reason != "not_granted"
        assert "/door" in flags(model.generate(grammar, text, bind={"doors": ["front", "back"]}, grant=["doors"]))
