"""Runs the keywords of one subschema over a value.

jsonschema's own validator class rebuilds itself for every subschema of every value, and returns to its stock keywords
wherever it meets `$schema`. Here a subschema becomes an `Evaluator` once, when a value first reaches it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

from jsonschema import ValidationError
from referencing import Specification
from referencing.exceptions import Unresolvable
from referencing.jsonschema import lookup_recursive_ref

from maskwire.errors import SchemaError
from maskwire.validator import values

if TYPE_CHECKING:
    from referencing._core import Resolver

Errors = Iterator[ValidationError]
Keyword = Callable[["Evaluator", Any, Any, dict[str, Any]], Iterable[ValidationError] | None]

# The verdicts of one call on arrays and objects. Without them, branches that recurse alike take exponential time.
# Each entry holds its value, so that no other can take its id.
verdict_cache: ContextVar[dict[tuple[Evaluator, int], tuple[bool, Any]]] = ContextVar("verdicts")


@dataclass(frozen=True, eq=False)
class Dialect:
    """The keywords and rules of one draft of JSON Schema."""

    keywords: dict[str, Keyword]
    specification: Specification[Any]
    types: dict[str, Callable[[Any], bool]]
    ref_hides_siblings: bool
    contains_evaluates: bool
    of: Callable[[Any, Dialect], Dialect]  # finds the dialect that a subschema names, given a default


class Evaluator:
    """Checks values against one subschema. Its methods are those that jsonschema's keywords call on a validator."""

    def __init__(
        self, schema: Any, dialect: Dialect, resolver: Resolver[Any], targets: dict[object, Evaluator]
    ) -> None:
        if not isinstance(schema, dict | bool):
            raise SchemaError(f"a schema must be an object or a boolean, not {schema!r:.60}")
        self.schema: dict[str, Any] = schema if isinstance(schema, dict) else {}
        self.dialect = dialect
        names = ["$ref"] if dialect.ref_hides_siblings and "$ref" in self.schema else self.schema
        self.active = {name: self.schema[name] for name in names if name in dialect.keywords}
        self._steps = [(name, dialect.keywords[name], argument) for name, argument in self.active.items()]
        self.is_false = schema is False
        self._is_nullable = self.schema.get("nullable") is True or self.schema.get("x-nullable") is True
        self._resolver = resolver
        self._children: dict[int | str, Evaluator] = {}
        self._targets = targets  # shared by all of a validator's nodes, so that recursion meets the same node again

    def is_type(self, value: Any, name: str) -> bool:
        return self.dialect.types[name](value)

    def is_valid(self, value: Any) -> bool:
        if not isinstance(value, dict | list):
            return next(self.iter_errors(value), None) is None
        verdicts, key = verdict_cache.get(), (self, id(value))
        if key not in verdicts:
            verdicts[key] = (next(self.iter_errors(value), None) is None, value)
        return verdicts[key][0]

    def iter_errors(self, value: Any) -> Errors:
        if value is None and self._is_nullable:
            return
        if self.is_false:
            yield ValidationError("no value is allowed here")
        for name, keyword, argument in self._steps:
            for error in keyword(self, argument, value, self.schema) or ():
                if not isinstance(error.validator, str):
                    error.validator, error.schema, error.instance = name, cast(Any, self), value
                yield error

    def descend(self, instance: Any, schema: Any, path: str | int | None = None, schema_path: object = None) -> Errors:
        for error in self.evolve(schema).iter_errors(instance):
            if path is not None:
                error.path.appendleft(path)
            yield error

    def evolve(self, schema: Any) -> Evaluator:
        """Returns the evaluator of `schema`, which is a subschema of this one."""
        if (child := self._children.get(id(schema))) is None:
            dialect = self.dialect.of(schema, self.dialect)
            resolver = self._resolver.in_subresource(dialect.specification.create_resource(schema))
            child = self._children[id(schema)] = Evaluator(schema, dialect, resolver, self._targets)
        return child

    def follow(self, keyword: str) -> Evaluator:
        """Returns the evaluator that this subschema's `$ref`, `$dynamicRef` or `$recursiveRef` leads to."""
        if (child := self._children.get(keyword)) is None:
            resolver, uri = self._resolver, self.schema[keyword]
            try:
                target = lookup_recursive_ref(resolver) if keyword == "$recursiveRef" else resolver.lookup(uri)
            except Unresolvable:
                raise SchemaError(f"the reference {uri!r:.200} does not point to a known schema") from None
            # What a dynamic reference means depends on the order in which resources were first entered.
            scope = dict.fromkeys(reversed([entered for entered, _ in target.resolver.dynamic_scope()]))
            key = (id(target.contents), *scope)
            if key not in self._targets:
                dialect = self.dialect.of(target.contents, self._dialect_around(target.resolver))
                self._targets[key] = Evaluator(target.contents, dialect, target.resolver, self._targets)
            child = self._children[keyword] = self._targets[key]
        return child

    @cached_property
    def enum_identities(self) -> frozenset[object]:
        if not isinstance(self.schema["enum"], list):
            raise SchemaError("enum must be an array")
        return frozenset(map(values.equality_key, self.schema["enum"]))

    def _dialect_around(self, resolver: Resolver[Any]) -> Dialect:
        try:
            return self.dialect.of(resolver.lookup("").contents, self.dialect)
        except Unresolvable:  # an `$id` under an unknown keyword names no resource
            return self.dialect
