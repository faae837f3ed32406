"""The server's decisions, with a scripted model."""

import json

import pytest

pytest.importorskip("llama_cpp", reason="needs llama-cpp-python (the llama extra)")

from device_agent.server.constraints import NO_ARGUMENTS, answer_constraint, tool_constraints
from device_agent.server.errors import OpenAIError
from device_agent.server.request import parse_request


def request_of(**parameters):
    return parse_request(json.dumps({"messages": [{"role": "user", "content": "x"}], **parameters}).encode())


def tool_with(parameters):
    return {"tools": [{"type": "function", "function": {"name": "f", "parameters": parameters}}]}


@pytest.mark.parametrize(
    "document",
    [
        {"openapi": "3.0.0", "components": {"schemas": {"A": {"type": "integer"}}}},
        {"name": "a", "schema": {"type": "integer"}},
        {"$defs": {"A": {"type": "integer"}}},
        {"name": "string", "age": "integer"},
    ],
)
def test_a_document_that_is_not_a_schema_is_refused_wherever_a_schema_is_taken(document):
    for param, read, parameters in (
        ("guided_json", answer_constraint, {"guided_json": document}),
        ("guided_json", answer_constraint, {"guided_json": json.dumps(document)}),
        ("structured_outputs.json", answer_constraint, {"structured_outputs": {"json": document}}),
        ("response_format", answer_constraint, {"response_format": {"type": "json_object", "schema": document}}),
        (
            "response_format",
            answer_constraint,
            {"response_format": {"type": "json_schema", "json_schema": {"schema": document}}},
        ),
        ("tools[0].function.parameters", tool_constraints, tool_with(document)),
    ):
        with pytest.raises(OpenAIError, match="this is not a JSON Schema") as refusal:
            read(request_of(**parameters), ())
        assert (refusal.value.status, refusal.value.code, refusal.value.param) == (400, "invalid_json_schema", param)


@pytest.mark.parametrize("schema", [{}, {"title": "Ping", "description": "Takes nothing."}])
def test_an_empty_schema_or_one_with_only_annotations_is_still_a_schema(schema):
    [(_, arguments)] = tool_constraints(request_of(**tool_with(schema)), ()).offered
    assert arguments.target == NO_ARGUMENTS
    assert json.loads(answer_constraint(request_of(guided_json=schema), ()).target.text) == schema
