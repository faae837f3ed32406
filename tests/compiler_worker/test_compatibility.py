"""The cases in cases/compatibility.jsonl are model-written."""

import json
from decimal import Decimal
from pathlib import Path
from random import Random

import jsonschema_rs
import pytest

from compiler_worker import check_compatibility
from compiler_worker.verification.sampling import Sampler
from maskwire import SchemaError
from maskwire.validator import Validator
from tests.support.grammars import EFFORT, accepts, grammar_of
from tests.support.schemas import random_schema

LINES = (Path(__file__).parent / "cases" / "compatibility.jsonl").read_text("utf-8").splitlines()


@pytest.mark.parametrize("case", list(map(json.loads, LINES)), ids=lambda case: case["kind"])
def test_case(case):
    verdict = check_compatibility(writer=case["writer"], reader=case["reader"], extra_keys=case["extra_keys"])
    assert verdict.status == case["status"]
    if verdict.status == "incompatible":
        assert jsonschema_rs.is_valid(case["writer"], verdict.witness)
        assert not jsonschema_rs.is_valid(case["reader"], verdict.witness)


def test_a_witness_is_small_and_placed():
    def command(most):
        return {"type": "object", "properties": {"on": {}, "to": {"type": "integer", "minimum": 16, "maximum": most}}}

    verdict = check_compatibility(command(32), command(30))
    assert (verdict.witness, verdict.pointer) == ({"to": 31}, "/to")
    assert "maximum" in verdict.reason


def test_what_no_automaton_decides_is_unknown_unless_it_has_a_witness():
    def twice(pattern):
        return {"type": "string", "pattern": pattern}

    assert check_compatibility(twice(r"(a)\1"), twice(r"(a)\1|b")).status == "unknown"
    assert check_compatibility({"type": "string"}, twice(r"(a)\1")).witness == ""


def test_a_malformed_schema_is_an_error():
    with pytest.raises(SchemaError, match="/type"):
        check_compatibility({}, {"type": "text"})


def edited(schema, random):
    """The schema with one part, somewhere inside it, dropped or replaced."""
    places = [
        key for key in ("properties", "items", "not") if isinstance(schema, dict) and isinstance(schema.get(key), dict)
    ]
    if places and random.random() < 0.6:
        key = random.choice(places)
        if key != "properties":
            return schema | {key: edited(schema[key], random)}
        name = random.choice(list(schema[key]))
        return schema | {key: schema[key] | {name: edited(schema[key][name], random)}}
    other = random_schema(random, 1)
    if not (schema and isinstance(schema, dict) and isinstance(other, dict)):
        return other
    dropped = random.choice(list(schema))
    return {key: value for key, value in schema.items() if key != dropped} if random.random() < 0.5 else schema | other


def test_no_verdict_on_generated_schemas_can_be_refuted():
    statuses = []
    for seed in range(300 * EFFORT):
        random = Random(seed)
        writer, extra_keys = random_schema(random), random.choice(["declared", "spec"])
        reader = edited(writer, random)
        try:
            grammar = grammar_of(writer, extra_keys=extra_keys, key_order="any")
        except SchemaError:
            continue
        verdict, oracle = check_compatibility(writer, reader, extra_keys), jsonschema_rs.Draft202012Validator(reader)
        statuses.append(verdict.status)
        if verdict.status == "incompatible":
            assert accepts(grammar, json.dumps(verdict.witness, ensure_ascii=False)), seed
            assert not oracle.is_valid(verdict.witness), seed
        elif verdict.status == "compatible":
            sampler = Sampler(grammar, random)
            # Sampled numbers can be too long for jsonschema-rs's floats.
            documents = (json.loads(sampler.document(), parse_float=Decimal) for _ in range(20))
            assert all(map(Validator(reader).is_valid, documents)), seed
    assert min(statuses.count("compatible"), statuses.count("incompatible")) > 10 * statuses.count("unknown")
