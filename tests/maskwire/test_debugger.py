import json
from pathlib import Path
from random import Random

import jsonschema_rs
import pytest
from click.testing import CliRunner

from compiler_worker.verification.mutation import mutated
from compiler_worker.verification.sampling import DocumentSampler
from maskwire import SchemaError
from maskwire.debugger import examples, explain, state_graph
from maskwire_cli.commands.explain import command
from tests.support.grammars import EFFORT, accepts, allowed_by_trying, awkward_vocabulary, fed, grammar_of
from tests.support.schemas import random_options, random_schema

EXAMPLES = Path(__file__).parents[2] / "examples"


def kind(name, **fields):
    return {"type": "object", "properties": {"kind": {"const": name}, **fields}, "required": ["kind"]}


SCHEMA = {
    "type": "object",
    "properties": {
        "动作": {"enum": ["开", "关"]},
        "to": {"$ref": "#/$defs/degrees"},
        "id": {"type": "string", "pattern": "^[a-c]+$", "minLength": 2, "maxLength": 3},
        "tags": {"type": "array", "items": {"type": "boolean"}, "minItems": 1, "maxItems": 2},
        "shut": {"properties": {"a": {}}, "additionalProperties": False},
        "either": {"oneOf": [kind("a", n={"maximum": 1}), kind("b", n={"minimum": 5})]},
        "other": {"type": "string", "not": {"const": "no"}},
        "box": {"type": "array", "format": "bbox_xyxy_norm"},
    },
    "required": ["动作"],
    "$defs": {"degrees": {"type": "integer", "minimum": 16, "maximum": 30}},
}
START = '{"动作": "开", '


@pytest.fixture(scope="module")
def grammar():
    return grammar_of(SCHEMA, awkward_vocabulary())


@pytest.mark.parametrize(
    ("accepted", "refused", "keyword", "pointer", "schema_pointer"),
    [
        ("", "[", "type", "", "/type"),
        ("", "Sure!", "json", "", None),
        ("{", "}", "required", "", "/required"),
        ('{"', 'to"', "key_order", "", None),
        ('{"动作": "', "弁", "enum", "/动作", "/properties/动作/enum"),
        ('{"动作"', "=", "json", "/动作", None),
        (START, "}", "json", "", None),
        (START + '"', "动", "json", "", None),
        (START + '"', 'new": 1', "extra_keys", "", None),
        (START + '"to": 3', "5", "maximum", "/to", "/$defs/degrees/maximum"),
        (START + '"to": 1', "}", "minimum", "/to", "/$defs/degrees/minimum"),
        (START + '"to": 20', ".5", "type", "/to", "/$defs/degrees/type"),
        (START + '"to": 20', ".0", "spelling", "/to", None),
        (START + '"id": "', "x", "pattern", "/id", "/properties/id/pattern"),
        (START + '"id": "a', '"', "minLength", "/id", "/properties/id/minLength"),
        (START + '"id": "abc', "a", "maxLength", "/id", "/properties/id/maxLength"),
        (START + '"tags": [', "]", "minItems", "/tags", "/properties/tags/minItems"),
        (START + '"tags": [true, ', "nu", "type", "/tags/1", "/properties/tags/items/type"),
        (START + '"tags": [true, true', ",", "maxItems", "/tags", "/properties/tags/maxItems"),
        (START + '"shut": {"', "b", "additionalProperties", "/shut/b", "/properties/shut/additionalProperties"),
        (START + '"shut": {"a": 1', ",", "additionalProperties", "/shut", "/properties/shut/additionalProperties"),
        (START + '"either": {"kind": "b", "n": 4', "}", "minimum", "/either/n",
         "/properties/either/oneOf/1/properties/n/minimum"),
        (START + '"either": {"kind": "', "c", "oneOf", "/either", "/properties/either/oneOf"),
        (START + '"other": "no', '"', "not", "/other", "/properties/other/not"),
        (START + '"box": [0.5, 0, 0.', "4", "format", "/box", "/properties/box/format"),
        (START + " " * 39, " ", "whitespace", "", None),
        ('{"动作": "开"}', " ok", "whitespace", "", None),
    ],
)  # fmt: skip
def test_names_what_forbids_a_text(grammar, accepted, refused, keyword, pointer, schema_pointer):
    found = explain(grammar, accepted + refused)
    assert (found.accepted, found.refused) == (accepted, refused)
    assert (found.reason.keyword, found.reason.pointer, found.reason.schema_pointer) == (
        keyword,
        pointer,
        schema_pointer,
    )


def test_a_key_that_skips_a_required_one_is_told_which(grammar):
    assert explain(grammar, '{"to"').reason.message.endswith("'动作' is needed before it")
    assert explain(grammar, START + '"id": "ab", "to"').reason.message.endswith("'to' cannot be next")


def test_shows_the_path_and_what_may_follow(grammar):
    text = START + '"to": 2'
    found, labels = explain(grammar, text), {node.id: node.label for node in state_graph(grammar).nodes}
    steps = [(step.text, step.pointer, *map(labels.get, step.nodes)) for step in found.path if step.text not in ",:"]
    assert steps == [
        ("{", "", "object"),
        ('"动作"', "", "object"),
        ('"开"', "/动作", '"关" | "开"'),
        ('"to"', "", "object"),
        ("2", "/to", "number"),
    ]
    allowed = allowed_by_trying(grammar, fed(grammar, text))
    assert found.allowed_count == len(allowed)
    assert [token.text for token in found.allowed[:10]] == list("0123456789")
    assert (found.reason, found.pointer, found.completion, found.is_complete) == (None, "/to", "0}", False)


def test_a_document_that_only_a_deferred_keyword_refuses_is_not_called_good(tmp_path):
    file = tmp_path / "list.json"
    file.write_text(json.dumps({"type": "array", "uniqueItems": True, "x-maskwire": {"defer": ["uniqueItems"]}}))
    runs = [CliRunner().invoke(command, [str(file), text, "--json"]) for text in ("[1, 2]", "[1, 1", "[1, 1]")]
    assert [run.exit_code for run in runs] == [0, 0, 1]
    assert json.loads(runs[2].output)["deferred"]["schema_pointer"] == "/uniqueItems"


@pytest.mark.parametrize("whitespace", ["bounded", "fixed"])
def test_examples_show_optional_keys_and_are_refused_for_the_reason_given(whitespace):
    fields = {"a": {"type": "null"}, "b, c": {"enum": ["x:y"]}, "d": {"type": "null"}}
    grammar = grammar_of({"type": "object", "properties": fields, "required": ["a", "d"]}, whitespace=whitespace)
    shown = examples(grammar)
    assert shown.accepted == ['{"a": null, "d": null}', '{"a": null, "b, c": "x:y", "d": null}']
    blamed = {each.reason.keyword: explain(grammar, each.text).reason.keyword for each in shown.rejected}
    assert (blamed["type"], blamed["enum"]) == ("type", "enum")


def test_the_graph_has_an_edge_for_each_key(grammar):
    graph = state_graph(grammar)
    leaving = {edge.label: edge.required for edge in graph.edges if edge.source == graph.nodes[0].id}
    assert leaving == {name: name == "动作" for name in SCHEMA["properties"]}
    wide = state_graph(grammar_of({"properties": {str(n): {"const": str(n)} for n in range(300)}}))
    assert (graph.is_whole, wide.is_whole, len(wide.nodes)) == (True, False, 200)


@pytest.mark.parametrize(
    ("schema", "label"),
    [
        ({"type": "string", "pattern": "^[0-9]{4}$"}, "string, 4 characters, by a pattern of 1 state"),
        ({"type": "array", "minItems": 1}, "array, at least 1 item"),
        ({"type": "array", "minItems": 1, "maxItems": 2}, "array, 1 to 2 items"),
    ],
)
def test_a_states_label_counts_in_plain_words(schema, label):
    assert state_graph(grammar_of(schema)).nodes[0].label == label


def test_generated_schemas_and_texts_get_true_explanations():
    blamed = set()
    for seed in range(120 * EFFORT):
        random = Random(seed)
        try:
            grammar = grammar_of(schema := random_schema(random), **random_options(random))
        except SchemaError:
            continue
        oracle, shown, sampler = (
            jsonschema_rs.Draft202012Validator(schema),
            examples(grammar),
            DocumentSampler(grammar, random),
        )
        assert all(accepts(grammar, text) and oracle.is_valid(json.loads(text)) for text in shown.accepted), seed
        assert not any(accepts(grammar, e.text) or oracle.is_valid(json.loads(e.text)) for e in shown.rejected), seed
        known = {node.id for node in state_graph(grammar).nodes}
        for _ in range(6):
            text = json.dumps(mutated(json.loads(sampler.document()), random, "abc"), ensure_ascii=False, default=float)
            at = random.randrange(len(text) + 1)
            text = random.choice([text, text[:at] + random.choice('"\\,:]}[{ x1中\n') + text[at:]])
            found = explain(grammar, text)
            assert accepts(grammar, found.accepted + found.completion), (seed, text)
            assert (found.is_complete and not found.reason) == accepts(grammar, text), (seed, text)
            assert known.issuperset(node for step in found.path for node in step.nodes), (seed, text)
            if found.reason and (pointer := found.reason.schema_pointer):
                assert pointer.endswith(found.reason.keyword), (seed, text)
                blamed.add(found.reason.keyword)
    assert len(blamed) > 12


def test_the_command():
    def run(*arguments, **options):
        return CliRunner().invoke(command, [str(EXAMPLES / "air-conditioner.json"), *arguments], **options)

    refused = run("-", input='{"action": "explode"}\n')
    assert refused.exit_code == 1
    assert "Forbidden by enum (in the schema at /properties/action/enum), at /action" in refused.output
    assert json.loads(run("{", "--json").output)["reason"] is None
    everything = json.loads(run('{"action": "turn_on", "temperature": ', "--tokens", "2", "--json").output)
    assert len(everything["allowed"]) == 2 < everything["allowed_count"]
    assert run("--graph").output.startswith("digraph {")
    assert "Accepted: {" in run().output and "Rejected: {" in run().output
