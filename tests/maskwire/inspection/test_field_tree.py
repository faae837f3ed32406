import datetime
import decimal
import json
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from maskwire.inspection.field_tree import field_tree
from maskwire.validator import Validator

WRITTEN = {"x-maskwire": {"source": "written"}}
STRING = {"type": "string"}


def sourced(source, **keywords):
    return {"x-maskwire": {"source": source}, **keywords}


@pytest.mark.parametrize(
    ("schema", "kind", "target"),
    [
        (STRING, "copied", "string"),
        ({"pattern": "^a"}, "copied", "string"),
        ({"type": ["string", "integer"]}, "copied", "string"),
        ({"type": ["integer", "null"]}, "converted", "integer"),
        ({"allOf": [{"type": "number"}, {"type": "integer"}]}, "converted", "integer"),
        ({"anyOf": [{"const": "auto"}, {"type": "number"}]}, "converted", "number"),
        ({"type": "string", "format": "duration"}, "converted", "duration"),
        ({"type": "string", "format": "email"}, "copied", "string"),
        (sourced("copied", type="string", format="date"), "copied", "string"),
        (sourced("copied", enum=["Paris", "Rome"]), "copied", "string"),
        (sourced("converted", enum=[1, 2, 5]), "converted", "integer"),
        ({"type": "boolean"}, "chosen", None),
        ({"type": "string", "enum": ["a", "b"]}, "chosen", None),
        ({"type": "null"}, "chosen", None),
        (True, "written", None),
        ({"description": "anything"}, "written", None),
        ({"type": "object", "additionalProperties": STRING}, "written", None),
        ({"type": "array"}, "written", None),
        ({"type": "array", "items": {"format": "bbox_xyxy"}}, "written", None),
        ({"timed_segments": True, "items": {"properties": {"text": STRING}}}, "written", None),
        ({"type": "array", "items": STRING | WRITTEN}, "written", None),
        ({"properties": {"a": STRING, "more": {"$ref": "#"}}} | WRITTEN, "written", None),
        ({"properties": {"a": sourced("copied", type="string"), "b": STRING}} | WRITTEN, "object", None),
        ({"type": "object", "additionalProperties": False}, "object", None),
    ],
)
def test_the_source_of_a_value(schema, kind, target):
    node = field_tree(schema)
    assert (node.kind, target and node.target) == (kind, target)


class Cat(BaseModel):
    """a cat"""

    kind: Literal["cat"]
    lives: int = Field(le=9)


class Dog(BaseModel):
    """a dog"""

    kind: Literal["dog", "puppy"]
    lives: int = Field(le=1)
    breed: str | None = None


class Owner(BaseModel):
    pet: Annotated[Cat | Dog, Field(discriminator="kind")] | None
    born: datetime.date | None = Field(description="date of\nbirth")
    fee: decimal.Decimal
    place: tuple[float, str]
    note: str = Field("", json_schema_extra=WRITTEN)
    friends: list["Owner"] = Field([], max_length=3)


def test_what_pydantic_writes():
    root = field_tree(Owner.model_json_schema())
    pet, born, fee, place, note, friends = root.members.values()
    assert (pet.kind, pet.tag, pet.nullable, pet.required) == ("union", "kind", True, True)
    assert pet.members["kind"].options == ("cat", "dog", "puppy")
    assert pet.members["kind"].option_descriptions == ("a cat", "a dog", "a dog")
    assert [list(branch.members) for branch in pet.branches] == [["kind", "lives"], ["kind", "lives", "breed"]]
    assert pet.branch("puppy").members["lives"].fault(5) == "5 is greater than 1"
    assert pet.branch("cat").members["lives"].fault(5) is pet.members["lives"].fault(5) is None
    assert (born.target, born.nullable, born.description) == ("date", True, "date of birth")
    assert born.fault("2027-02-30") == "'2027-02-30' is not a valid date"
    assert (fee.target, fee.nullable) == ("number", False)
    assert ([each.target for each in place.prefix], place.item) == (["number", "string"], None)
    assert (note.kind, note.source, note.required) == ("written", "written", False)
    assert (friends.max_items, friends.item.recursion, root.recursion) == (3, 1, 0)
    assert root.at("/friends/2/friends/0/born").path == ("friends", None, "friends", None, "born")


def test_options_keep_their_meanings():
    options = [{"const": 1, "title": "low"}, {"const": 2.5, "description": "high"}, {"type": "null"}]
    node = field_tree({"$ref": "urn:levels", "title": "level"}, {"urn:levels": {"oneOf": options}})
    assert (node.options, node.option_descriptions) == ((1, 2.5), ("low", "high"))
    assert (node.description, node.nullable) == ("level", True)
    assert field_tree({"type": "string", "enum": ["a", "bb", 3, None], "maxLength": 1}).options == ("a",)
    assert field_tree({"type": "boolean", "nullable": True}).options == (True, False)


def test_a_condition_adds_members_but_does_not_narrow_the_others():
    cooling = {"properties": {"degrees": {"maximum": 20}, "fan": {"type": "integer"}}, "required": ["fan"]}
    base = {
        "properties": {"mode": {"enum": ["cool", "heat"]}, "degrees": {"type": "integer", "maximum": 30}, "x": False}
    }
    root = field_tree({"allOf": [base, {"required": ["mode"]}], "if": {"required": ["degrees"]}, "then": cooling})
    assert [(name, node.kind, node.required) for name, node in root.members.items()] == [
        ("mode", "chosen", True),
        ("degrees", "converted", False),
        ("fan", "converted", False),
    ]
    assert [root.members["degrees"].fault(n) for n in (25, 35)] == [None, "35 is greater than 30"]


def test_no_value_of_a_valid_real_document_is_at_fault(shared_data):
    def check(node, value):
        assert node.kind
        if isinstance(value, dict | list):
            for step in value if isinstance(value, dict) else range(len(value)):
                check(node.child(step), value[step])
        elif not any(each.conditional for each in schemas_above(node)):
            assert node.fault(value) is None, (file.name, node.path)

    def schemas_above(node):
        return [node._schema, *schemas_above(node.parent)] if node else []

    for file in sorted((shared_data / "maskbench").glob("*.json"))[::8]:
        case = json.loads(file.read_bytes())
        for test in case["tests"][:2]:
            if test["valid"] and Validator(case["schema"]).is_valid(test["data"]):
                check(field_tree(case["schema"]), test["data"])
