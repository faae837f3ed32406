"""Summarises the subschemas that describe one value: its types, constants, members and items.

A value's subschemas form a formula of "all of" and "any of". The formula's summary may allow more than the schema
does, never less. References and drafts are read by the validator, and each subschema is summarised once.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import Any, NamedTuple

from maskwire.inspection.sources import Source, source_of
from maskwire.validator import Violation
from maskwire.validator.evaluator import Evaluator
from maskwire.validator.keywords import REFERENCES
from maskwire.validator.multimodal import BOX_FORMATS
from maskwire.validator.validation import first_cause
from maskwire.validator.values import TYPES, equality_key

# Booleans are listed as constants, and null is tested with the validator.
OPEN_TYPES = frozenset({"string", "integer", "number", "array", "object"})

MAX_ALTERNATIVES = 1024  # a larger union is read as one object

_BOOLEANS = (True, False)
_IMPLIED_TYPES = {
    **dict.fromkeys(("properties", "required"), "object"),
    **dict.fromkeys(("items", "prefixItems"), "array"),
    **dict.fromkeys(("pattern", "format", "minLength", "maxLength"), "string"),
    **dict.fromkeys(("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"), "number"),
}


class Constant(NamedTuple):
    """A value that the schema lists, with what it means."""

    value: Any
    description: str = ""


_BOOLEAN_CONSTANTS = {equality_key(value): Constant(value) for value in _BOOLEANS}


@dataclass(frozen=True, eq=False)
class SchemaSummary:
    """What a value may be: any value of `types`, or one of `constants`. The default allows everything."""

    types: frozenset[str] = OPEN_TYPES
    constants: Mapping[Hashable, Constant] = field(default_factory=_BOOLEAN_CONSTANTS.copy)
    implied_types: tuple[str, ...] = ()  # what the keywords suggest, where no type is given
    parts: tuple[dict[str, Any], ...] = ()  # the subschemas, outermost first, for their annotations
    members: Mapping[str, ValueSchema] = field(default_factory=dict)
    required: frozenset[str] = frozenset()
    prefix: Sequence[ValueSchema] = ()
    item: ValueSchema | None = None
    min_items: int = 0
    max_items: int | None = None
    alternatives: Sequence[SchemaSummary] = ()  # the kinds of object in a union

    @property
    def is_typed(self) -> bool:
        return self.types != OPEN_TYPES or bool(self.implied_types)

    @property
    def likely_types(self) -> frozenset[str]:
        """`types`, or if no type is given, the one that the keywords suggest."""
        return frozenset(self.implied_types[:1]) if self.types == OPEN_TYPES and self.implied_types else self.types

    @property
    def source(self) -> Source | None:
        return next(filter(None, map(source_of, self.parts)), None)

    @property
    def description(self) -> str:
        texts = (part.get(keyword) for keyword in ("description", "title") for part in self.parts)
        return " ".join(next((text for text in texts if isinstance(text, str) and text.strip()), "").split())

    def values_of(self, keyword: str) -> list[Any]:
        return [part[keyword] for part in self.parts if keyword in part]

    def allows(self, value: Any) -> bool:
        return equality_key(value) in self.constants or any(TYPES[name](value) for name in self.types)


class ValueSchema:
    """The subschemas of one value. A `conditional` one applies to some documents only."""

    conditional = False

    @cached_property
    def summary(self) -> SchemaSummary:
        return SchemaSummary()

    def violation(self, value: Any) -> Violation | None:
        """Returns one reason why no document can have `value` here."""
        return None


class _Subschema(ValueSchema):
    def __init__(self, evaluator: Evaluator, known: dict[Evaluator, ValueSchema]) -> None:
        self._evaluator, self._known = evaluator, known

    def violation(self, value: Any) -> Violation | None:
        return first_cause(self._evaluator, value)

    @cached_property
    def summary(self) -> SchemaSummary:
        node, own = self._evaluator, self._own_summary()
        found, names = list[SchemaSummary](), list[str]()
        for keyword, argument in node.active.items():
            count = len(found)
            if keyword in REFERENCES:
                found.append(subschema(node.follow(keyword), self._known).summary)
            elif keyword == "allOf":
                found += (self._inner(each).summary for each in argument)
            elif keyword in ("oneOf", "anyOf"):
                found.append(either([self._inner(each).summary for each in argument], names_options=True))
            names += argument if keyword == "properties" else (name for each in found[count:] for name in each.members)
        schema, active = node.schema, node.active
        outcomes = [(schema.get("then", True), schema.get("else", True))] if "if" in active else []
        dependents = [*active.get("dependentSchemas", {}).values(), *active.get("dependencies", {}).values()]
        for pair in [*outcomes, *((each, True) for each in dependents if isinstance(each, dict))]:
            merged = either([self._inner(each).summary for each in pair])
            found.append(dataclasses.replace(merged, alternatives=(), parts=()))
            names += merged.members
        whole = reduce(_both, found, own)
        # As in the masks, keys come in the order written, and those that only `required` names come last.
        return dataclasses.replace(whole, members={name: whole.members[name] for name in [*names, *whole.members]})

    def _inner(self, schema: Any) -> ValueSchema:
        return subschema(self._evaluator.evolve(schema), self._known)

    def _own_summary(self) -> SchemaSummary:
        active, schema = self._evaluator.active, self._evaluator.schema
        if self._evaluator.is_false:
            return SchemaSummary(frozenset(), {})
        named = active.get("type", [*OPEN_TYPES, "boolean"])
        named = [named] if isinstance(named, str) else named
        types = OPEN_TYPES.intersection([*named, *(["integer"] if "number" in named else [])])
        typed = SchemaSummary(types, _BOOLEAN_CONSTANTS if "boolean" in named else {})
        if "const" in active or "enum" in active:
            listed = [active["const"]] if "const" in active else active["enum"]
            typed = SchemaSummary(
                frozenset(), {equality_key(each): Constant(each) for each in listed if typed.allows(each)}
            )
        is_media = active.get("format") in BOX_FORMATS or active.get("timed_segments", False) is not False
        members = {name: self._inner(each) for name, each in active.get("properties", {}).items()}
        required = active["required"] if isinstance(active.get("required"), list) else []
        items = active.get("items")
        prefix, rest = (items, active.get("additionalItems")) if isinstance(items, list) else ([], items)
        prefix = active.get("prefixItems", prefix)
        limits = [*([int(active["maxItems"])] if "maxItems" in active else []), *([len(prefix)] * (rest is False))]
        return dataclasses.replace(
            typed,
            implied_types=("array",) if is_media else tuple(_IMPLIED_TYPES[k] for k in active if k in _IMPLIED_TYPES),
            parts=(schema,),
            members=members | {name: ANY_VALUE for name in required if name not in members},
            required=frozenset(required),
            prefix=list(map(self._inner, prefix)),
            item=None if rest is None else self._inner(rest),
            min_items=int(active.get("minItems", 0)),
            max_items=min(limits, default=None),
        )


class _AllOf(ValueSchema):
    def __init__(self, schemas: Sequence[ValueSchema]) -> None:
        flat = (each for old in schemas for each in (old._schemas if isinstance(old, _AllOf) else [old]))
        self._schemas: list[ValueSchema] = list(dict.fromkeys(flat))
        self.conditional = all(each.conditional for each in self._schemas)

    @cached_property
    def _applying(self) -> list[ValueSchema]:
        """The conditional subschemas count only where the others do not say what the value is."""
        always = [each for each in self._schemas if not each.conditional]
        sometimes = [each for each in self._schemas if each.conditional]
        return [*always, _AnyOf(sometimes)] if sometimes and not any(e.summary.is_typed for e in always) else always

    @cached_property
    def summary(self) -> SchemaSummary:
        return reduce(_both, (each.summary for each in self._applying))

    def violation(self, value: Any) -> Violation | None:
        return next(filter(None, (each.violation(value) for each in self._applying)), None)


class _AnyOf(ValueSchema):
    def __init__(self, schemas: Sequence[ValueSchema], *, conditional: bool = False) -> None:
        self._schemas, self.conditional = schemas, conditional or any(each.conditional for each in schemas)

    @cached_property
    def summary(self) -> SchemaSummary:
        return either([each.summary for each in self._schemas])

    def violation(self, value: Any) -> Violation | None:
        found = list(itertools.takewhile(bool, (each.violation(value) for each in self._schemas)))
        if len(found) < len(self._schemas):
            return None
        return next((each for each in found if each and each.keyword not in ("type", "false")), found[0])


ANY_VALUE = ValueSchema()


def subschema(evaluator: Evaluator, known: dict[Evaluator, ValueSchema]) -> ValueSchema:
    """Returns the one `ValueSchema` of `evaluator`. `known` holds those of the same schema."""
    if evaluator not in known:
        known[evaluator] = _Subschema(evaluator, known)
    return known[evaluator]


def either(summaries: Sequence[SchemaSummary], *, names_options: bool = False) -> SchemaSummary:
    """Summarises a union. With `names_options`, a branch that is one constant describes that constant."""
    summaries = [each for each in summaries if each.types or each.constants] or [SchemaSummary(frozenset(), {})]
    if len(summaries) == 1:
        return summaries[0]
    constants: dict[Hashable, Constant] = {}
    parts: list[dict[str, Any]] = []
    for each in summaries:
        is_option = names_options and not each.types and len(each.constants) == 1
        parts += () if is_option else each.parts
        for key, constant in each.constants.items():
            constants.setdefault(key, Constant(constant.value, each.description) if is_option else constant)
    objects, arrays = ([each for each in summaries if name in each.likely_types] for name in ("object", "array"))
    names = dict.fromkeys(name for each in objects for name in each.members)
    length = max((len(each.prefix) for each in arrays), default=0)
    limits = [each.max_items for each in arrays]
    alternatives = [inner for each in objects for inner in each.alternatives or [each]]
    is_union = 1 < len(alternatives) <= MAX_ALTERNATIVES and all(each.members for each in alternatives)
    return SchemaSummary(
        types=frozenset[str]().union(*(each.likely_types for each in summaries)),
        constants=constants,
        implied_types=tuple(name for each in summaries for name in each.implied_types),
        parts=_distinct(parts),
        members={name: _any_of([each.members.get(name) for each in objects]) or ANY_VALUE for name in names},
        required=frozenset(name for name in names if all(name in each.required for each in objects)),
        prefix=[_any_of([_item_at(each, index) for each in arrays]) or ANY_VALUE for index in range(length)],
        item=_any_of([each.item for each in arrays]),
        min_items=min((each.min_items for each in arrays), default=0),
        max_items=None if None in limits else max(filter(None, limits), default=0),
        alternatives=alternatives if is_union else (),
    )


def _both(one: SchemaSummary, other: SchemaSummary) -> SchemaSummary:
    constants = {
        key: max(constant, other.constants.get(key, constant), key=lambda each: bool(each.description))
        for key, constant in {**other.constants, **one.constants}.items()
        if one.allows(constant.value) and other.allows(constant.value)
    }
    names, length = {**one.members, **other.members}, max(len(one.prefix), len(other.prefix))
    plain = dataclasses.replace(other, alternatives=()) if one.alternatives else other
    return SchemaSummary(
        types=one.types & other.types,
        constants=constants,
        implied_types=tuple(dict.fromkeys(one.implied_types + other.implied_types)),
        parts=_distinct(one.parts + other.parts),
        members={name: _all_of(one.members.get(name), other.members.get(name)) or ANY_VALUE for name in names},
        required=one.required | other.required,
        prefix=[_all_of(_item_at(one, index), _item_at(other, index)) or ANY_VALUE for index in range(length)],
        item=_all_of(one.item, other.item),
        min_items=max(one.min_items, other.min_items),
        max_items=min((each for each in (one.max_items, other.max_items) if each is not None), default=None),
        alternatives=[_both(each, plain) for each in one.alternatives] or [_both(one, e) for e in other.alternatives],
    )


def _item_at(summary: SchemaSummary, index: int) -> ValueSchema | None:
    return summary.prefix[index] if index < len(summary.prefix) else summary.item


def _distinct(parts: Iterable[dict[str, Any]]) -> tuple[dict[str, Any], ...]:
    return tuple({id(part): part for part in parts}.values())


def _declared(schemas: Iterable[ValueSchema | None]) -> list[ValueSchema]:
    return list(dict.fromkeys(each for each in schemas if each and each is not ANY_VALUE))


def _all_of(*schemas: ValueSchema | None) -> ValueSchema | None:
    declared = _declared(schemas)
    return _AllOf(declared) if len(declared) > 1 else next(iter(declared), None)


def _any_of(schemas: Sequence[ValueSchema | None]) -> ValueSchema | None:
    declared, conditional = _declared(schemas), not all(_declared([each]) for each in schemas)
    if len(declared) > 1 or (declared and conditional):
        return _AnyOf(declared, conditional=conditional)
    return next(iter(declared), None)
