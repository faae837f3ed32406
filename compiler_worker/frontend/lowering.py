"""Lowers a schema to a term, keyword by keyword, and remembers where each term came from."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import reduce
from operator import or_
from typing import Any

from compiler_worker.automata import numbers
from compiler_worker.automata.dfa import ANYTHING, NOTHING, Dfa
from compiler_worker.errors import UnenforceableError, defer_advice, errors_at
from compiler_worker.frontend.documents import SchemaLocation
from compiler_worker.frontend.double_rounding import DoubleSafeAlgebra
from compiler_worker.frontend.keywords import is_nullable, is_number
from compiler_worker.frontend.multimodal import BOX_FORMATS, box_shape, rules_term, segments_shape
from compiler_worker.frontend.scalars import BOUNDS, scalar_term
from compiler_worker.frontend.subschemas import DEPENDENCIES, REFERENCES, SchemaWalker, Subschema
from compiler_worker.frontend.unevaluated import unevaluated_term
from compiler_worker.ir.algebra import Algebra
from compiler_worker.ir.shape_operations import for_keys, key_classes, language_of
from compiler_worker.ir.shapes import (
    Arrays,
    Contains,
    NumberOrder,
    Objects,
    Strings,
    Within,
    dependency,
    exactly,
    with_keys,
)
from compiler_worker.ir.terms import ANY, NEVER, OneOf, Ref, Term, Undecided, all_of, any_of, negated, of_type
from compiler_worker.limits import check_work_limit
from maskwire.inspection.marks import bound_list
from maskwire.jsontools import jsontext

BRANCHING = frozenset({*DEPENDENCIES, "oneOf", "not", "if", "cross_modal_constraints"})
# These apply subschemas to the value itself, and so can bring keys of their own.
_IN_PLACE = {*REFERENCES, *BRANCHING, "allOf", "anyOf", "enum", "const"}
_SELF_CONTAINED = {"pattern", "multipleOf", "patternProperties", "propertyNames"}
_LAST = ("unevaluatedItems", "unevaluatedProperties")


@dataclass
class LoweredSchema:
    """One lowered subschema: its keywords, the term of each, and the term of the whole."""

    keywords: dict[str, SchemaLocation]
    parts: dict[str, Term]
    term: Term


class Lowering(SchemaWalker):
    """Lowers a whole schema when it is created. `term(root)` is the result, and `algebra` can work on it."""

    def __init__(
        self,
        schema: Any,
        references: Mapping[str, Any],
        defer: Collection[str],
        side: str = "",
        simplified: bool = False,
        oversized: Collection[str] = (),
        doubles: bool = False,
        binds: bool = False,
    ) -> None:
        """`side` keeps the terms of two schemas apart, where one algebra has both. `simplified` is as for `Algebra`.

        At and below the `oversized` pointers, the branching keywords in `defer` are always deferred.
        With `doubles`, numbers also stay valid once they are parsed as doubles.
        With `binds`, the strings of a bound field carry the name of their list.
        """
        self._oversized = tuple(pointer + "/" for pointer in oversized)
        self._defer, self._binds = defer, binds
        self.definitions: dict[Ref, Term] = {}  # of the references that `Guards` adds
        self.deferred: set[str] = set()
        self.orders: list[NumberOrder] = []
        self.lowered: dict[Subschema, LoweredSchema] = {}
        self.algebra = (DoubleSafeAlgebra if doubles else Algebra)(self.definition, simplified)
        with errors_at(""):
            super().__init__(schema, references, side)
            self.term(self.root)
            for target in self._targets:
                self.term(target)

    def definition(self, ref: Ref) -> Term:
        assert isinstance(ref.key, int)
        return self.definitions.get(ref) or self.term(self._targets[ref.key])

    def term(self, site: Subschema) -> Term:
        if site not in self.lowered:
            self.lowered[site] = self._lower(site)
            self.origins.setdefault(self.lowered[site].term, site.place.pointer)
        return self.lowered[site].term

    def patterns(self) -> Iterator[tuple[str, SchemaLocation]]:
        for lowered in list(self.lowered.values()):
            if place := lowered.keywords.get("pattern"):
                yield place.value, place
            if place := lowered.keywords.get("patternProperties"):
                yield from ((pattern, place[pattern]) for pattern in place.value)

    def _lower(self, site: Subschema) -> LoweredSchema:
        keywords = self.keywords(site)
        self._refuse_loops(site, set())
        parts = {name: self._enforce_or_defer(site, name) for name in keywords}
        # The schema's own assertions go first, as they prune the branches of the rest. Keys are named as written.
        terms = [term for name, term in parts.items() if name not in _IN_PLACE and name not in _LAST]
        merged = [name for name in keywords if name in _IN_PLACE or name == "properties"]
        for name in sorted(merged, key=lambda name: not _declares_keys({name: keywords[name].value})):
            terms.append(parts[name] if name in _IN_PLACE else _key_order(keywords[name].value))
        if "required" in keywords:
            terms.append(_key_order(keywords["required"].value))
        terms += (parts[name] for name in _LAST if name in parts)
        if self._binds and (list_name := bound_list(site.place.value)):
            terms.append(Within(Strings(lists=frozenset({list_name}))))
        if isinstance(self.algebra, DoubleSafeAlgebra):
            for name in keywords.keys() & {*BOUNDS, "multipleOf"}:
                if is_number(number := keywords[name].value):
                    (self.algebra.bounds if name in BOUNDS else self.algebra.steps)[parts[name]] = numbers.exact(number)
        term = NEVER if site.place.value is False else all_of(terms)
        term = any_of([term, of_type("null")]) if is_nullable(site.place.value) else term
        return LoweredSchema(keywords, parts, term)

    def _enforce_or_defer(self, site: Subschema, name: str) -> Term:
        place = self.keywords(site)[name]
        pointer = place.pointer
        with errors_at(pointer):
            check_work_limit()
            if name in BRANCHING and name in self._defer and pointer.startswith(self._oversized):
                self.deferred.add(pointer)
                branches = [self.term(site.at(child)) for child in place] if name == "oneOf" else [ANY]
                return all_of([any_of(branches), Undecided(self._side + pointer, withheld=False)])
            try:
                return self._keyword(site, name)
            except UnenforceableError as error:
                if name not in self._defer:
                    raise UnenforceableError(f"{error}; {defer_advice(name)}") from None
                self.deferred.add(pointer)
                return Undecided(self._condition(site, name), withheld=False)

    def _condition(self, site: Subschema, name: str) -> str:
        """Names a keyword by all that its meaning depends on, so that another schema gives it the same name."""
        place = self.keywords(site)[name]
        text = jsontext.dumps(place.value if name in _SELF_CONTAINED else site.place.value)
        if any(f'"{reference}"' in text for reference in REFERENCES):
            return self._side + place.pointer
        return f"{name} {place.draft} {text}"

    def _keyword(self, site: Subschema, name: str) -> Term:
        keywords = self.keywords(site)
        place = keywords[name]
        if name == "format" and place.value in BOX_FORMATS:
            return self._ordered(box_shape(place), keywords)
        if name == "timed_segments":
            return self._ordered(segments_shape(place), keywords) if place.value is not False else ANY
        if (scalar := scalar_term(name, keywords, self.warn)) is not None:
            return scalar

        if site.for_key and name not in _IN_PLACE:
            return ANY  # a key is a string, and the other keywords are about objects and arrays

        def sub(child: SchemaLocation) -> Term:
            return self.term(site.at(child))

        match name:
            case "$ref" | "$dynamicRef" | "$recursiveRef":
                return self.lazy(self.target(site, name))
            case "allOf":
                return all_of([sub(child) for child in place])
            case "anyOf":
                return any_of([sub(child) for child in place])
            case "oneOf":
                return OneOf(tuple([sub(child) for child in place]))
            case "not":
                return negated(sub(place))
            case "if":
                then, otherwise = (sub(keywords[branch]) if branch in keywords else ANY for branch in ("then", "else"))
                if then is otherwise:
                    return then
                return any_of([all_of([sub(place), then]), all_of([negated(sub(place)), otherwise])])
            case "dependencies" | "dependentRequired" | "dependentSchemas":
                needs = [
                    Within(with_keys(need)) if isinstance(need, list) else sub(place[key])
                    for key, need in place.value.items()
                ]
                return all_of(map(dependency, place.value, needs))
            case "cross_modal_constraints":
                return rules_term(place)
            case "properties":
                return Within(Objects(tuple(sorted((key, sub(place[key])) for key in place.value))))
            case "patternProperties":
                return all_of([for_keys(self.key_pattern(place, key), sub(place[key])) for key in place.value])
            case "additionalProperties":
                names = keywords["properties"].value if "properties" in keywords else ()
                return for_keys(ANYTHING - self.patterned_keys(site), sub(place), names)
            case "propertyNames":
                return self._names_in(self.term(site.at(place)._replace(for_key=True)), self._condition(site, name))
            case "prefixItems" | "items" if isinstance(place.value, list):
                return Within(Arrays(tuple([sub(child) for child in place])))
            case "items" | "additionalItems":
                before = keywords.get("prefixItems" if name == "items" else "items")
                if before and isinstance(before.value, list):
                    return Within(Arrays((ANY,) * len(before.value), sub(place)))
                return Within(Arrays(rest=sub(place))) if name == "items" else ANY
            case "contains":
                least = int(keywords["minContains"].value) if "minContains" in keywords else 1
                most = int(keywords["maxContains"].value) if "maxContains" in keywords else None
                return Within(Arrays(contains=(Contains(0, sub(place), least, most),)))
            case "unevaluatedItems" | "unevaluatedProperties":
                return unevaluated_term(self, site, name, sub(place))
        assert name in ("then", "else", "minContains", "maxContains"), f"{name} would be ignored"
        return ANY

    def _ordered(self, shape: Arrays, keywords: Mapping[str, SchemaLocation]) -> Term:
        """Lowers a box or segments. Beside a `type`, other types pass; alone, the keyword asks for an array."""
        self.orders += shape.ordered
        return Within(shape) if "type" in keywords else exactly(shape)

    def _names_in(self, term: Term, condition: str) -> Term:
        """Lowers propertyNames. Where the algebra cannot decide a key, its value becomes undecided."""

        def strings(side: Term, with_withheld: bool = False) -> Dfa:
            shapes = self.algebra.shapes(all_of([of_type("string"), side]), with_withheld)
            return reduce(or_, map(language_of, shapes), NOTHING)

        offered, possible = strings(term), strings(term, with_withheld=True)
        deferred = offered & strings(negated(term))
        classes = [(offered - deferred, ANY), (ANYTHING - possible, NEVER)]
        classes.append((deferred, Undecided(condition, withheld=False)))
        classes.append((possible - offered, Undecided(condition, withheld=True)))
        return Within(Objects(rest=key_classes(classes)))


def _declares_keys(schema: Any) -> bool:
    """Whether a schema declares keys, and so sets their order. A condition or `required` only mentions them."""
    if not isinstance(schema, dict):
        return False
    branches = [schema[name] for name in ("allOf", "anyOf", "oneOf") if isinstance(schema.get(name), list)]
    inner = (each for group in branches for each in group)
    return bool(schema.keys() & {"properties", *REFERENCES}) or any(map(_declares_keys, inner))


def _key_order(names: Collection[str]) -> Term:
    order = tuple(dict.fromkeys(names))
    return Within(Objects(tuple((name, ANY) for name in sorted(order)), order=order)) if order else ANY
