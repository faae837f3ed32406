"""A build states its worst case from counts, and is refused at the place that breaks its quota."""

import json
from itertools import product

import pytest
from click.testing import CliRunner

from compiler_worker import compile_choice, compile_regex, compile_schema
from compiler_worker.build import build_artifact
from maskwire import Grammar, SchemaError, Vocabulary
from maskwire_cli.main import cli
from tests.support.grammars import BYTES, accepts, awkward_vocabulary, byte_vocabulary

TEXT = {"type": "string"}


def holding(value, **quota):
    return {"type": "object", "properties": {"a": TEXT, "b": value}, "x-maskwire": {"quota": quota}}


def branches(count):
    return {"anyOf": [{"type": "object", "properties": {"a": {}}, "required": [f"k{n}"]} for n in range(count)]}


@pytest.fixture(scope="module")
def words():
    letters = (bytes(word) for length in (2, 3) for word in product(b"abcdefghijklmnopqrstuvwxyz", repeat=length))
    return Vocabulary.from_tokens([*BYTES, b"", *letters], eos_ids=[256])


def test_the_stated_memory_is_the_artifact_and_one_matcher():
    artifact = compile_schema(holding({}), awkward_vocabulary())
    block = Grammar.from_bytes(artifact.data, awkward_vocabulary())._automaton.matcher_size
    assert (artifact.worst_case.memory_bytes, artifact.over_quota) == (block + len(artifact.data), None)
    assert compile_schema(holding({}), awkward_vocabulary()) == artifact


def test_the_stated_time_grows_with_the_work_and_with_the_vocabulary(words):
    values = [{"type": "integer"}, TEXT | {"pattern": "ab$"}, {"anyOf": [TEXT | {"pattern": "ab$"}, branches(30)]}]
    times = [compile_schema(holding(value), words).worst_case.token_us for value in values]
    assert times == sorted(set(times))
    assert compile_schema(holding(values[1]), byte_vocabulary()).worst_case.token_us < times[1]
    assert compile_choice(["a", "b"], words).worst_case.token_us < compile_regex(".*ab", words).worst_case.token_us


def patterns(count):
    return {
        "anyOf": [
            {"properties": {"p": TEXT | {"pattern": f"{chr(97 + n)}$"}}, "required": ["p", f"k{n}"]}
            for n in range(count)
        ]
    }


@pytest.mark.parametrize(
    ("value", "pointer", "cause"),
    [
        (patterns(10) | {"type": "object"}, "/properties/b/anyOf/0/properties/p", "ms because of its pattern"),
        (branches(140), "/properties/b", "because of its branches"),
    ],
)
def test_a_build_over_the_quota_is_refused_at_its_place(words, value, pointer, cause):
    with pytest.raises(SchemaError, match=cause) as caught:
        build_artifact(holding(value), words)
    assert caught.value.pointer == pointer


def test_the_quota_that_a_refusal_suggests_is_enough_and_drops_no_constraint():
    schema = holding(branches(20), memory_mb=0.1)
    refusal = compile_schema(schema, byte_vocabulary()).over_quota
    assert refusal.pointer == "/properties/b" and "alternatives that can be open at once" in refusal.reason
    assert str(refusal) in build_artifact(schema, byte_vocabulary(), has_quota=False).artifact.warnings
    schema |= json.loads("{" + refusal.reason.partition("raise the quota with ")[2] + "}")
    grammar = Grammar.from_bytes(build_artifact(schema, byte_vocabulary()).artifact.data, byte_vocabulary())
    assert accepts(grammar, '{"b":{"k7":1}}') and not accepts(grammar, '{"b":{"a":1}}')


@pytest.mark.parametrize("quota", [3, {"ms": 3}, {"token_ms": 0}, {"token_ms": True}, {"memory_mb": "5"}])
def test_a_wrong_quota_is_refused(quota):
    with pytest.raises(SchemaError, match="must be") as caught:
        compile_schema({"x-maskwire": {"quota": quota}}, byte_vocabulary())
    assert caught.value.pointer == "/x-maskwire/quota"


def test_compile_shows_the_worst_case_and_writes_nothing_that_is_over_the_quota(tmp_path, small_gguf):
    def compiled(schema):
        (tmp_path / "s.json").write_text(json.dumps(schema))
        options = ["--model", small_gguf, "-o", tmp_path / "out", "--samples", 9, "--json"]
        return CliRunner().invoke(cli, ["compile", *map(str, [tmp_path / "s.json", *options])])

    refused = compiled(holding(TEXT, memory_mb=0.01))
    assert "over the quota of 0.01 MB" in str(refused.exception) and not (tmp_path / "out").exists()
    stated = compile_schema(holding(TEXT), Vocabulary.from_gguf(small_gguf)).worst_case
    shown = json.loads(compiled(holding(TEXT)).stdout)["worst_case"]
    assert shown == {"token_us": stated.token_us, "memory_bytes": stated.memory_bytes}
