"""A recursive schema is read only so deep, and the place where reading stops is flagged."""

from types import SimpleNamespace

from device_agent.fields.decisions import FieldDecider
from device_agent.fields.reading.passage import Passage
from device_agent.fields.reading.reader import PassageReader
from device_agent.fields.slots import Tags
from device_agent.generation.assembly.layout import lay_out
from maskwire.inspection.field_tree import field_tree


def test_the_place_that_was_not_read_is_flagged():
    tree = field_tree({"type": "object", "properties": {"name": {"type": "string"}, "boss": {"$ref": "#"}}})
    prompt = SimpleNamespace(leaves=[], key_of=lambda node: node.path[-1])

    def always_goes_on(questions):
        for question in questions:
            question.answers = [0.0, 1.0][: len(question.options)]

    reading = PassageReader(Passage("Ann"), prompt, Tags(), {}, {}, always_goes_on).read(tree)
    fields = lay_out(tree, FieldDecider(0.7).decide(reading)).fields
    assert {pointer: field.reason for pointer, field in fields.items() if field.review} == {"/boss/boss/boss": "budget"}
