"""A call under review, and where the user states its values."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from device_agent.results import FieldResult
from device_agent.tools.descriptions import option_meanings
from device_agent.tools.evidence import Evidence, Support, TextSpan, stems
from device_agent.tools.functions import Function
from device_agent.tools.writing.arguments import DraftCall
from maskwire.jsontools import jsontext
from maskwire.jsontools.pointers import leaves

if TYPE_CHECKING:
    from maskwire.inspection.field_tree import FieldNode

STATED = 0.5  # the share of a value's words that the user must have said

_SWITCH = {"true": True, "false": False}  # as strings, so that a third option can mean "either"
_NEGATION = re.compile(r"(?i)(?:\b(?:no|not|non|without|never|except)|n['’]t)\W+(?:\w+\s+){0,4}$")


@dataclass(eq=False)
class ReviewedCall:
    """A call after review. `arguments` are legal. A flagged field has the value that was asked for, legal or not."""

    draft: DraftCall
    said: Evidence
    arguments: dict[str, Any] = field(default_factory=dict)
    fields: dict[str, FieldResult] = field(default_factory=dict)
    respelt: dict[str, str] = field(default_factory=dict)  # the user's own spelling of a corrected value
    places: set[TextSpan] = field(default_factory=set)  # where the user states its values

    @property
    def function(self) -> Function:
        return self.draft.function

    @property
    def reasons(self) -> set[str | None]:
        return {each.reason for each in self.fields.values() if each.review}

    @property
    def least_probability(self) -> float:
        """The probability of the required argument that the model is least sure of."""
        required = (each for key, each in self.draft.arguments.items() if self.function.tree.child(key).required)
        return min((each.probability for each in required), default=1.0)

    def adds_to(self, earlier: Sequence["ReviewedCall"]) -> bool:
        """Returns whether a call with no words of its own is more than an earlier one with some value changed at will.

        It may pair the user's values in a new way, or name a thing in other words than the user's.
        """
        same = [each for each in earlier if each.function is self.function]

        def counts(key: str) -> bool:
            node, value = self.function.tree.child(key), self.arguments[key]
            is_paired = len(same) > 1 and self.support(node, value).share >= STATED
            return is_paired or (node.required and not isinstance(value, int | float))

        return all(
            any(counts(key) for key, value in self.arguments.items() if each.arguments.get(key) != value)
            for each in same
        )

    def is_flagged(self, pointer: str) -> bool:
        """Returns whether a flag is at `pointer`, or above or below it."""
        return any(is_within(each, pointer) or is_within(pointer, each) for each in self.fields)

    def refuse(self, pointer: str, value: Any, span: TextSpan, fault: str) -> None:
        """Flags a value that the user asked for, but that the schema does not allow."""
        self.fields[pointer] = FieldResult(value, span, 1.0, True, "not_allowed", fault)

    def taken(self, pointer: str) -> list[TextSpan]:
        """Returns the places that state the arguments outside `pointer`."""
        values = (value for at, value in leaves(self.arguments) if not is_within(at, pointer))
        others = (self.said.of(self._as_said(value)) for value in values)
        return [span for each in others if each.share >= STATED for span in each.spans]

    def support(self, node: "FieldNode", value: Any) -> Support:
        """Returns where the user states a value."""
        return support_for(self.function, self.said, node, self._as_said(value))

    def _as_said(self, value: Any) -> Any:
        return self.respelt.get(value, value) if isinstance(value, str) else value


def support_for(function: Function, said: Evidence, node: "FieldNode", value: Any) -> Support:
    """Returns where `said` states a value, in its own words or in those that the schema and the examples give it."""
    if isinstance(value, list):
        items = [support_for(function, said, node.child(index), each) for index, each in enumerate(value)]
        spans = tuple(span for each in items for span in each.spans)
        return Support(sum(each.share for each in items) / max(1, len(items)), spans)
    if isinstance(value, bool):
        own = stems(node.path[-1] or "") - stems(f"{function.name} include enable")
        return said.of_terms(own) if value else Support()
    support = said.of(value)
    if value not in node.options:
        return support
    if isinstance(value, str) and value.lower() in _SWITCH and not support.share:
        return _support_for_switch(function, said, node, _SWITCH[value.lower()])
    if support.share < 1 and isinstance(value, str):
        # "kitchen light" is not stated by the "light" of "garage light", which other options have too.
        shared = {term for option in node.options if option != value for term in stems(str(option))}
        support = said.of_terms(stems(value) - shared or stems(value))
        support = support if stems(value) - shared or support.share == 1 else Support()
    meanings = dict(zip(map(repr, node.options), map(stems, node.option_descriptions), strict=True))
    if not any(meanings.values()):
        described = option_meanings(node.description, tuple(map(str, node.options)))
        meanings = {repr(each): described.get(str(each), set()) for each in node.options}
    meaning = said.of_terms(meanings.pop(repr(value), set()).difference(*meanings.values()))
    aliases = function.aliases.get((node.path, jsontext.dumps(value)), ())
    others = [Support(1.0, meaning.spans)] * (meaning.share > 0.3) + [said.of_terms([each]) for each in sorted(aliases)]
    return max([support, *others], key=lambda each: each.share)


def _support_for_switch(function: Function, said: Evidence, node: "FieldNode", is_on: bool) -> Support:
    """The words of a key such as `has_garage` state that it is on, or off if a negation comes before them."""
    share, spans = said.of_terms(stems(node.path[-1] or "") - stems(f"{function.name} include enable good service"))
    is_negated = any(_NEGATION.search(said.text[max(0, start - 60) : start]) for start, _ in spans)
    # "No entry fee" has half of `free_entry`, and does not turn it off.
    least = 1.0 if is_negated or function.is_action else STATED
    return Support(1.0, spans) if share >= least and is_on != is_negated else Support()


def is_within(pointer: str, outer: str) -> bool:
    return f"{pointer}/".startswith(f"{outer}/")
