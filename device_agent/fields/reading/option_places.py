"""Finds where a text names options, and which of those places lie inside a longer option's."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from device_agent.fields.reading.passage import Passage
from device_agent.fields.slots import FieldPath, TextSpan, contains


class OptionPlace(NamedTuple):
    """`inside` has the fields with a longer option around this place, as "medium roast" is around "medium"."""

    path: FieldPath
    option: str
    span: TextSpan
    inside: frozenset[FieldPath]


def option_places(passage: Passage, fields: Mapping[FieldPath, Iterable[Any]]) -> list[OptionPlace]:
    """Returns each place of each option that is a string. `fields` has the options of each field."""
    text = passage.text.lower()
    strings = ((path, each) for path, options in fields.items() for each in options if isinstance(each, str))
    found = [
        (path, option, span)
        for path, option in strings
        if (phrase := option.replace("_", " ")).lower() in text
        for span in passage.places_of(phrase, any_case=True)
    ]
    at_character = defaultdict[int, list[tuple[FieldPath, TextSpan]]](list)
    for path, _, span in found:
        for at in range(*span):
            at_character[at].append((path, span))

    def inside(span: TextSpan) -> frozenset[FieldPath]:
        return frozenset(path for path, other in at_character[span[0]] if other != span and contains(other, span))

    return [OptionPlace(path, option, span, inside(span)) for path, option, span in found]
