"""Reads a command that says nothing but options, such as "a large iced coffee, please", with no model.

With no examples, a small model fills fields that such a command does not mention. The words leave no room for that.
"""

from collections.abc import Iterable

from device_agent.fields.reading.option_places import option_places
from device_agent.fields.reading.passage import Passage
from device_agent.fields.slots import contains
from device_agent.generation.spoken.small_words import ORDERING, is_light
from device_agent.results import FieldResult
from device_agent.speech.sounds import sounds_of
from maskwire.inspection.field_tree import FieldNode
from maskwire.jsontools.pointers import join_pointer

CONFIDENCE = 0.98

_IDLE = (*ORDERING, "in", "点", "杯", "份")


def named_values(root: FieldNode, text: str) -> dict[str, FieldResult] | None:
    """Returns every field, if each word of the text is an option of just one field or is light, such as "please"."""
    members = root.members.values()
    if root.kind != "object" or not all(each.kind in ("chosen", "converted", "copied") for each in members):
        return None
    passage = Passage(text)
    options = {each.path: each.options for each in members if each.kind == "chosen"}
    places = [each for each in option_places(passage, options) if not each.inside]
    covered = [at for each in places for at in passage.words_in(each.span)]
    spans = (each.span for each in sounds_of(text))
    others = (passage[span] for span in spans if not any(contains(each.span, span) for each in places))
    by_field = {each.path: each for each in places}
    if not places or len(by_field) < len(places) or len(set(covered)) < len(covered) or not _are_idle(others):
        return None
    fields = {}
    for name, node in root.members.items():
        if place := by_field.get(node.path):
            fields[join_pointer("", name)] = FieldResult(place.option, place.span, CONFIDENCE, False)
        elif node.required and not node.nullable:
            return None
        elif not node.is_constant:
            fields[join_pointer("", name)] = FieldResult(None, None, CONFIDENCE, False)
    return fields


def _are_idle(words: Iterable[str]) -> bool:
    return all(is_light(each) or each.lower() in _IDLE for each in words)
