"""Looks for each value of a draft in the text. A value that is not there is flagged, however sure the model was."""

import re
from collections.abc import Iterable, Iterator
from datetime import datetime
from decimal import Decimal
from functools import cached_property
from typing import Any

from device_agent.conversion import Mention, find_mentions, matches
from device_agent.generation.flags import Fields
from device_agent.remote.probabilities import DraftProbabilities
from device_agent.results import FieldResult
from maskwire.inspection.field_tree import FieldNode, leaves_of
from maskwire.jsontools.pointers import join_pointer, leaves
from maskwire.matching.source_text import word_spans

_NOT_IN_TEXT = "written", "the model wrote this value, and the text does not state it"
_UNASKED = (
    "written",
    'the model wrote this value, as it cannot be copied from the text; "source": "written" accepts that',
)
_SHARED = "uncertain", "the same words of the text also fill another field"

_Span = tuple[int, int]


class Grounding:
    """One draft and its text. `fields` has every leaf, and no threshold has been applied to them yet.

    `exempt` has the leaves that no threshold applies to: constants, and what the author asked the model to write.
    `next_items` has a null after each array's last item, whose confidence is that the text has no more.
    """

    def __init__(
        self, tree: FieldNode, document: Any, odds: DraftProbabilities, text: str, reference_time: datetime | None
    ) -> None:
        self._odds, self._text, self._time = odds, text, reference_time
        self._mentions: dict[str, list[Mention]] = {}
        self._holders: dict[_Span, str] = {}
        self._unfound: list[tuple[str, FieldNode]] = []
        self.fields: Fields = {}
        self.exempt: set[str] = set()
        self.next_items: set[str] = set()
        self._walk(tree, document, "")
        for pointer, node in self._unfound:
            self._guess(pointer, node)

    def _walk(self, node: FieldNode, value: Any, pointer: str) -> None:
        if node.is_constant or node.kind == "written":
            self._take_whole(node, value, pointer)
        elif isinstance(value, dict) and node.kind in ("object", "union"):
            branch = (node.tag in value and node.branch(value[node.tag])) or node
            structure = self._odds.of_structure(pointer)
            for name in {**branch.members, **value}:
                member = (node if name == node.tag else branch).child(name)
                if name in value:
                    self._walk(member, value[name], join_pointer(pointer, name))
                else:
                    self._absent(member, join_pointer(pointer, name), structure)
        elif isinstance(value, list) and value and node.kind == "array":
            for index, item in enumerate(value):
                self._walk(node.child(index), item, join_pointer(pointer, index))
            self.next_items.add(after := join_pointer(pointer, len(value)))
            self.fields[after] = FieldResult(None, None, round(self._odds.of_end(pointer), 4), False)
        elif value is None or value == []:
            self._absent(node, pointer, self._odds.of_value(pointer))
        elif node.kind == "chosen":
            confidence = round(self._odds.of_value(pointer), 4)
            self.fields |= {at: FieldResult(leaf, None, confidence, False) for at, leaf in leaves(value, pointer)}
        elif isinstance(value, dict | list):
            self._take_whole(node, value, pointer)
        else:
            self._find(node, value, pointer)

    def _take_whole(self, node: FieldNode, value: Any, pointer: str) -> None:
        for at, leaf in leaves(value, pointer):
            field = FieldResult(leaf, None, 1.0 if node.is_constant else round(self._odds.of_value(at), 4), False)
            if node.is_constant or node.source == "written":
                self.exempt.add(at)
            elif leaf is not None:
                field = field.flagged(*_UNASKED)
            self.fields[at] = field

    def _absent(self, node: FieldNode, pointer: str, confidence: float) -> None:
        if node.kind == "object" and not node.recursion and any(leaves_of(node)):
            for name, member in node.members.items():
                self._absent(member, join_pointer(pointer, name), confidence)
        elif not node.is_constant:
            self.fields[pointer] = FieldResult(None, None, round(confidence, 4), False)
            self.exempt.update([pointer] if node.source == "written" else [])

    def _find(self, node: FieldNode, value: Any, pointer: str) -> None:
        confidence = round(self._odds.of_value(pointer), 4)
        if node.target == "string" or (isinstance(value, str) and node.target in ("integer", "number")):
            places: Iterable[Mention] = self._occurrences(value)
        else:
            plain = float(value) if isinstance(value, Decimal) else value
            places = (each for each in self._mentions_of(node) if matches(each.value, plain, node.target))
        if (place := self._free_or_first(places)) is None:
            self.fields[pointer] = FieldResult(value, None, confidence, False).flagged(*_NOT_IN_TEXT)
            self._unfound.append((pointer, node))
            return
        field = FieldResult(place.value, span := (place.start, place.end), confidence, False)
        if (holder := self._holders.setdefault(span, pointer)) != pointer:
            field, self.fields[holder] = field.flagged(*_SHARED), self.fields[holder].flagged(*_SHARED)
        self.fields[pointer] = field.flagged("ambiguous", place.doubt) if place.doubt else field

    def _guess(self, pointer: str, node: FieldNode) -> None:
        """Offers the text's only unused number or date in place of the model's, which the masks may have bent."""
        free = [each for each in self._mentions_of(node) if (each.start, each.end) not in self._holders]
        if len(free) == 1 and free[0].value is not None:
            guess = FieldResult(free[0].value, (free[0].start, free[0].end), 0.0, False)
            self.fields[pointer] = guess.flagged("uncertain", "the model wrote another value than the text has here")

    def _free_or_first(self, places: Iterable[Mention]) -> Mention | None:
        first = None
        for place in places:
            if (place.start, place.end) not in self._holders:
                return place
            first = first or place
        return first

    def _occurrences(self, value: Any) -> Iterator[Mention]:
        """Yields the places where `value` is one or more whole words."""
        starts, ends = self._word_edges
        for found in re.finditer(re.escape(value), self._text) if value and isinstance(value, str) else ():
            if found.start() in starts and found.end() in ends:
                yield Mention(found.start(), found.end(), value)

    @cached_property
    def _word_edges(self) -> tuple[set[int], set[int]]:
        words = word_spans(self._text)
        return {start for start, _ in words}, {end for _, end in words}

    def _mentions_of(self, node: FieldNode) -> list[Mention]:
        if node.target not in self._mentions:
            self._mentions[node.target] = find_mentions(self._text, node.target, self._time)
        return self._mentions[node.target]
