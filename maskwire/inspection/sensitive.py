"""Finds the sensitive values of a document, with the validator's reading of the schema.

The masks are the guard. This module says which value needs which grant, also in a document that is not valid, and a
build compares the two.
"""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from maskwire.inspection.marks import BranchTags, is_among, sensitive_marks
from maskwire.jsontools.pointers import join_pointer
from maskwire.validator import Validator
from maskwire.validator.evaluator import Evaluator
from maskwire.validator.keywords import REFERENCES
from maskwire.validator.pattern_matching import matches, time_limit
from maskwire.validator.validation import first_cause

_Found = list[tuple[str, str]]


class SensitiveValues:
    """Searches documents of one schema."""

    def __init__(self, validator: Validator) -> None:
        self._root = validator.root
        self._tags = BranchTags(_conjuncts, lambda node, name: node.evolve(node.active["properties"][name]))

    def find(self, document: Any, grants: Collection[str]) -> _Found:
        """Returns the pointer of each value that needs one of `grants`, with that grant."""
        with time_limit():
            return [each for each in self._within(self._root, document, "", {}) if each[1] in grants]

    def _within(self, node: Evaluator, value: Any, pointer: str, known: dict[tuple[Evaluator, str], _Found]) -> _Found:
        if (node, pointer) not in known:
            marks = sensitive_marks(node.schema).items()
            found = [(pointer, g) for g, listed in marks if (is_among(value, listed) if listed else value is not None)]
            for child, step in _applied(node, value):
                inner, at = (value, pointer) if step is None else (value[step], join_pointer(pointer, step))
                found += self._within(child, inner, at, known)
            for union in (list(map(node.evolve, node.active.get(name, ()))) for name in ("anyOf", "oneOf")):
                for branch in union:
                    whole = [
                        g for part, _ in _conjuncts(branch) for g, v in sensitive_marks(part.schema).items() if not v
                    ]
                    if whole and value is not None and self._covers(branch, union, value):
                        found += ((pointer, grant) for grant in whole)
                    if not _has_other_tag(value, self._tags.of(branch)):
                        found += (each for each in self._within(branch, value, pointer, known) if each[1] not in whole)
            known[node, pointer] = list(dict.fromkeys(found))
        return known[node, pointer]

    def _covers(self, branch: Evaluator, union: list[Evaluator], value: Any) -> bool:
        tags = self._tags.own(branch, [each for each in union if each is not branch])
        has_tags = bool(tags) and isinstance(value, dict) and tags.keys() <= value.keys()
        return (has_tags and not _has_other_tag(value, tags)) or first_cause(branch, value) is None


def _has_other_tag(value: Any, tags: Mapping[str, list[Any]]) -> bool:
    return isinstance(value, dict) and any(name in value and not is_among(value[name], tags[name]) for name in tags)


def _in_place(node: Evaluator) -> list[Evaluator]:
    return [
        *(node.follow(name) for name in REFERENCES if name in node.active),
        *map(node.evolve, node.active.get("allOf", ())),
    ]


def _conjuncts(node: Evaluator) -> list[tuple[Evaluator, Mapping[str, Any]]]:
    nodes = [node]
    for each in nodes:
        nodes += [inner for inner in _in_place(each) if inner not in nodes]
    return [(each, each.active) for each in nodes]


def _applied(node: Evaluator, value: Any) -> Iterator[tuple[Evaluator, Any]]:
    """Yields the subschemas outside unions that apply, each with the key or index of its value, or with None."""
    active, schemas = node.active, list[tuple[Any, Any]]()
    if "if" in active:
        outcome = "else" if first_cause(node.evolve(active["if"]), value) else "then"
        schemas.append((node.schema.get(outcome, True), None))
    for key in value if isinstance(value, dict) else ():
        dependents = (active.get(name, {}).get(key) for name in ("dependentSchemas", "dependencies"))
        schemas += ((each, None) for each in dependents)
        declared = [each for pattern, each in active.get("patternProperties", {}).items() if matches(pattern, key)]
        declared += [active["properties"][key]] if key in active.get("properties", {}) else []
        schemas += ((each, key) for each in declared or [active.get("additionalProperties")])
    if isinstance(value, list):
        items = active.get("items")
        prefix, rest = (items, active.get("additionalItems")) if isinstance(items, list) else ([], items)
        prefix = active.get("prefixItems", prefix)
        schemas += ((prefix[index] if index < len(prefix) else rest, index) for index in range(len(value)))
    yield from ((each, None) for each in _in_place(node))
    yield from ((node.evolve(schema), step) for schema, step in schemas if isinstance(schema, dict))
