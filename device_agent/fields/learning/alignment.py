"""Finds where in its text each value of an example is."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from device_agent.conversion import matches
from device_agent.fields.reading.passage import Passage
from device_agent.fields.slots import TextSpan, overlap
from maskwire.inspection.field_tree import FieldNode
from maskwire.jsontools.pointers import join_pointer, with_value
from maskwire.labels.examples import Example


class LabelledValue(NamedTuple):
    """One stated value. Its span is None if it is an option, or if the text does not have it."""

    pointer: str
    node: FieldNode
    value: Any
    span: TextSpan | None = None


@dataclass(frozen=True)
class AlignedExample:
    """An example with the spans of its values."""

    passage: Passage
    document: Any
    values: list[LabelledValue]
    model_labelled: bool = False

    def with_option_span(self, value: LabelledValue) -> LabelledValue:
        """Gives an option the span at which the text spells it, if there is one, and if possible in no other's."""
        if value.node.kind != "chosen" or not (places := self.passage.places_of(str(value.value), any_case=True)):
            return value
        others = (each for each in self.values if each.node.kind == "chosen" and each.pointer != value.pointer)
        taken = [span for each in others for span in self.passage.places_of(str(each.value), any_case=True)]
        return value._replace(span=min(places, key=lambda span: any(overlap(span, other) for other in taken)))

    @property
    def as_asked(self) -> Any:
        """The document in the form in which the model is asked: a date or a code is the words that state it."""
        document = self.document
        for pointer, node, _, span in self.values:
            if span and node.target not in ("integer", "number"):
                document = with_value(document, pointer, self.passage[span])
        return document


def align(tree: FieldNode, example: Example) -> AlignedExample:
    """Gives each value the first of its places that no other has. Values with the fewest places choose first."""
    passage, values = Passage(example.text, example.reference_time), list(_stated(tree, example.document, ""))
    places = [_places(passage, each.node, each.value) for each in values]
    taken: list[TextSpan] = []
    for index in sorted(range(len(values)), key=lambda index: len(places[index])):
        free = [span for span in places[index] if not any(overlap(span, other) for other in taken)]
        if span := next(iter(free or places[index]), None):
            values[index] = values[index]._replace(span=span)
            taken.append(span)
    return AlignedExample(passage, example.document, values, example.model_labelled)


def _stated(node: FieldNode, value: Any, pointer: str) -> Iterator[LabelledValue]:
    if node.kind in ("object", "union") and isinstance(value, dict):
        branch = (node.tag in value and node.branch(value[node.tag])) or node
        for name, member in value.items():
            yield from _stated((node if name == node.tag else branch).child(name), member, join_pointer(pointer, name))
    elif node.kind == "array" and isinstance(value, list):
        for index, item in enumerate(value):
            yield from _stated(node.child(index), item, join_pointer(pointer, index))
    elif node.kind in ("copied", "converted", "chosen") and value not in (None, ""):
        yield LabelledValue(pointer, node, value)


def _places(passage: Passage, node: FieldNode, value: Any) -> list[TextSpan]:
    if node.kind == "chosen":
        return []
    if node.target != "string":
        return [(m.start, m.end) for m in passage.mentions(node.target) if matches(m.value, value, node.target)]
    text = str(value).strip()
    places = passage.places_of(text) or passage.places_of(text, any_case=True)
    if node.has_pattern and not places:
        places = [span for span in passage.codes(node) if matches(passage[span], value, "string")]
    return places
