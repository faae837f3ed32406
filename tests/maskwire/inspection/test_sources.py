import pydantic
import pytest

from compiler_worker import convert_schema
from compiler_worker.build import check_schema
from maskwire import SchemaError
from maskwire.inspection.field_tree import field_tree
from maskwire.versioning.prompt_changes import differences

WRITTEN = {"x-maskwire": {"source": "written"}}


def holding(field):
    return {"type": "object", "properties": {"a": field}}


@pytest.mark.parametrize(
    ("kind", "settings", "place", "words"),
    [
        ("string", {"source": "writen"}, "/source", "must be 'copied' or"),
        ("string", {"source": ["written"]}, "/source", "must be 'copied' or"),
        ("string", {"Source": "written"}, "/Source", "did you mean 'source'"),
        ("string", "written", "", 'write {"source": "written"}'),
        (["string", "null"], {"source": "chosen"}, "/source", "give the options"),
        ("integer", {"source": "copied"}, "/source", "only a string"),
        ("boolean", {"source": "converted"}, "/source", "only a number"),
    ],
)
def test_a_source_that_cannot_work_is_refused_with_its_place(kind, settings, place, words):
    with pytest.raises(SchemaError, match=words) as caught:
        check_schema(holding({"type": kind, "x-maskwire": settings}))
    assert caught.value.pointer == f"/properties/a/x-maskwire{place}"


def test_a_source_from_pydantic_is_published_without_a_warning():
    class Advice(pydantic.BaseModel):
        model_config = pydantic.ConfigDict(json_schema_extra=WRITTEN)
        text: str

    class Ticket(pydantic.BaseModel):
        model_config = pydantic.ConfigDict(json_schema_extra={"x-maskwire": {"privacy": {"private": ["/name"]}}})
        name: str
        summary: str | None = pydantic.Field(json_schema_extra=WRITTEN)
        advice: Advice

    converted = convert_schema(Ticket)
    assert [*converted.warnings, *check_schema(converted.schema)] == []
    assert [node.kind for node in field_tree(converted.schema).members.values()] == ["copied", "written", "written"]


def test_a_change_of_source_is_named_as_one_that_may_change_results():
    old = holding({"type": "string"}), {}
    assert differences(old, (holding({"type": "string"} | WRITTEN), {}), equivalent=True) == [
        "the sources of its fields"
    ]
    assert differences(old, (old[0] | WRITTEN, {}), equivalent=True) == ["the setting source"]
