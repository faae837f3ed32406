"""Slots and their candidates: the places of a document that may get a value, and the values that they may get."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, TypeAlias

from maskwire.inspection.field_tree import FieldNode
from maskwire.jsontools import jsontext
from maskwire.jsontools.lexer import respace

TextSpan = tuple[int, int]  # in characters
FieldPath = tuple[str | None, ...]
Evidence = dict[str, float]  # by the name of its weight


@dataclass(eq=False)
class Candidate:
    """A value that the text may state. `problem` is a reason and a message, if it must be flagged when it is taken."""

    value: Any
    span: TextSpan | None
    problem: tuple[str, str] | None = None
    evidence: Evidence = field(default_factory=dict)
    offset: float = 0.0  # added to its score
    probability: float = 0.0


@dataclass(eq=False)
class Slot:
    """One leaf. It takes one candidate, or none. `missed` is the evidence for a value that is not among them."""

    node: FieldNode
    candidates: list[Candidate] = field(default_factory=list)
    missed: Evidence | None = None
    absent: float = 1.0  # the probability that the text states no value
    is_too_deep: bool = False  # it stands for an object or an array that was not read

    def doubt_other_branches(self, union: FieldNode, branch: FieldNode) -> None:
        """Marks the options of a union's tag that do not fit `branch`, as only the members of that one are read."""
        for rival in (each for each in self.candidates if not each.problem and union.branch(each.value) is not branch):
            rival.problem = "uncertain", "the text may mean another kind of document"


@dataclass
class ValueSet:
    """An array of scalars. Each possible item is a slot with one value, so the items are decided one by one."""

    node: FieldNode
    slots: list[Slot]


@dataclass
class ItemList:
    """An array of objects or arrays, or one whose first items each have their own schema."""

    node: FieldNode
    items: list["Reading"]


@dataclass
class MemberMap:
    """An object, or one branch of a union."""

    node: FieldNode
    members: dict[str, "Reading"]


Reading: TypeAlias = Slot | ValueSet | ItemList | MemberMap


def slots_of(reading: Reading) -> Iterator[Slot]:
    """Yields every slot, in the document's order."""
    if isinstance(reading, Slot):
        yield reading
    elif isinstance(reading, ValueSet):
        yield from reading.slots
    else:
        for part in reading.items if isinstance(reading, ItemList) else reading.members.values():
            yield from slots_of(part)


def overlap(one: TextSpan | None, other: TextSpan | None) -> bool:
    """Returns whether two spans share a character."""
    return bool(one and other and one[0] < other[1] and other[0] < one[1])


def contains(outer: TextSpan | None, inner: TextSpan | None) -> bool:
    """Returns whether one span lies within another."""
    return bool(outer and inner and outer[0] <= inner[0] and inner[1] <= outer[1])


@dataclass
class Tags:
    """What the tagger says about one text. A field that the examples did not teach is in neither mapping."""

    spans: dict[FieldPath, dict[TextSpan, float]] = field(default_factory=dict)
    options: dict[FieldPath, dict[str, float]] = field(default_factory=dict)  # by the option's JSON text

    def knows(self, node: FieldNode) -> bool:
        """Returns whether the examples taught a field. They did not if most of its options are in none of them."""
        if node.kind != "chosen":
            return node.path in self.spans
        known = self.options.get(node.path, ())
        return 2 * sum(spell(option) in known for option in node.options) >= max(1, len(node.options))


def spell(value: Any) -> str:
    """Writes a JSON value as the model is shown it."""
    return _spell_short(value) if isinstance(value, str) and len(value) < 200 else respace(jsontext.dumps(value))


@lru_cache(4096)
def _spell_short(text: str) -> str:
    """Each option is spelt many times for each text."""
    return respace(jsontext.dumps(text))
