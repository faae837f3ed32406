"""Checks a whole document, and reports each violation with its place."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from jsonschema import ValidationError
from jsonschema_specifications import REGISTRY as METASCHEMAS

from maskwire.errors import SchemaError
from maskwire.jsontools.pointers import join_pointer
from maskwire.validator import values
from maskwire.validator.dialects import LATEST, dialect_of
from maskwire.validator.evaluator import Errors, Evaluator, verdict_cache
from maskwire.validator.pattern_matching import PatternTimeoutError, time_limit

MAX_MESSAGE_LENGTH = 300
TIMEOUT = "timeout"

# A base for a schema that has no `$id`; without one the root would be left out of the dynamic scope.
_ROOT_URI = "schema"


@dataclass(frozen=True)
class Violation:
    """One way in which a document breaks its schema."""

    pointer: str  # a JSON Pointer into the document
    keyword: str
    message: str
    schema_pointer: str | None = None  # of the keyword; outside the main schema, after its URI and "#"

    def __str__(self) -> str:
        return f"{self.message} ({self.keyword}, at {self.pointer or 'the root'})"


class Validator:
    """Checks values, as `maskwire.jsontools.jsontext.loads` gives them, against `schema`.

    `references` maps URIs to schemas; the standard metaschemas are known too. A part of the schema that is malformed,
    or a reference that leads nowhere, raises SchemaError when a value reaches it.
    """

    def __init__(self, schema: Any, references: Mapping[str, Any] | None = None) -> None:
        with _schema_errors():
            schema = values.exact(schema)
            dialect = dialect_of(schema, LATEST)
            root = dialect.specification.create_resource(schema)
            others = [
                (uri.removesuffix("#"), dialect_of(other, dialect).specification.create_resource(values.exact(other)))
                for uri, other in (references or {}).items()
            ]
            base = (root.id() or _ROOT_URI).partition("#")[0]
            registry = METASCHEMAS.with_resources([*others, (base, root)])
            self._documents = {"": schema} | {f"{uri}#": other.contents for uri, other in others}
            self.root = Evaluator(schema, dialect, registry.resolver(base), {})

    def is_valid(self, value: Any) -> bool:
        """Whether the value is valid. It is not if its patterns run out of time."""
        return self.verdict(value) is True

    def verdict(self, value: Any) -> bool | None:
        """Whether the value is valid, or None if its patterns ran out of time."""
        try:
            with _one_document():
                return self.root.is_valid(values.exact(value))
        except PatternTimeoutError:
            return None

    def errors(self, value: Any) -> list[Violation]:
        """Returns every violation. If the patterns run out of time, it returns one whose keyword is TIMEOUT."""
        return self._violations(value, lambda errors: map(_violation, errors))

    def causes(self, value: Any) -> list[Violation]:
        """Like `errors`, but fills in `schema_pointer`, and explains a failed union by its closest branch."""
        return self._violations(value, lambda errors: map(self._placed, _innermost(errors)))

    def _violations(self, value: Any, describe: Callable[[Errors], Iterable[Violation]]) -> list[Violation]:
        try:
            with _one_document():
                return list(describe(self.root.iter_errors(values.exact(value))))
        except PatternTimeoutError as error:
            return [Violation("", TIMEOUT, str(error))]

    def _placed(self, error: ValidationError) -> Violation:
        pointer = self._pointers.get(id(error.schema.schema)) if isinstance(error.schema, Evaluator) else None
        pointer = None if pointer is None else join_pointer(pointer, str(error.validator))
        return replace(_violation(error), schema_pointer=pointer)

    @cached_property
    def _pointers(self) -> dict[int, str]:
        pointers, waiting = {}, list(self._documents.items())
        for pointer, part in waiting:
            if isinstance(part, dict | list):
                pointers[id(part)] = pointer
                children = part.items() if isinstance(part, dict) else enumerate(part)
                waiting += ((join_pointer(pointer, step), child) for step, child in children)
        return pointers


def first_cause(evaluator: Evaluator, value: Any) -> Violation | None:
    """Returns the first way in which `value` breaks one subschema. A union is explained by its closest branch."""
    try:
        with _one_document():
            return next(map(_violation, _innermost(evaluator.iter_errors(values.exact(value)))), None)
    except PatternTimeoutError as error:
        return Violation("", TIMEOUT, str(error))


@contextmanager
def _one_document() -> Iterator[None]:
    token = verdict_cache.set({})
    try:
        with _schema_errors(), time_limit():
            yield
    finally:
        verdict_cache.reset(token)


@contextmanager
def _schema_errors() -> Iterator[None]:
    """Turns a keyword's crash into a SchemaError. Values are known to be JSON, so the schema is at fault."""
    try:
        yield
    except RecursionError:
        raise SchemaError("the schema's references loop, or the value is nested too deeply to check") from None
    except (TypeError, AttributeError, LookupError, ValueError, ArithmeticError) as error:
        raise SchemaError(f"a keyword of the schema is malformed ({type(error).__name__}: {error})") from error


def _innermost(errors: Iterable[ValidationError]) -> Iterator[ValidationError]:
    for error in errors:
        node, value = error.schema, error.instance
        if error.validator in ("anyOf", "oneOf") and isinstance(node, Evaluator):
            branches = [list(node.evolve(branch).iter_errors(value)) for branch in node.schema[error.validator]]
            ranked = sorted(filter(None, branches), key=_distance)
            if all(branches) and (len(ranked) == 1 or _distance(ranked[0]) < _distance(ranked[1])):
                for inner in _innermost(ranked[0]):
                    inner.path.extendleft(reversed(error.path))
                    yield inner
                continue
        yield error


def _distance(errors: list[ValidationError]) -> tuple[bool, bool, int]:
    """Ranks a failed branch. One of another type is farthest; next is one with another constant (a wrong tag)."""
    other_type = any(error.validator == "type" and not error.path for error in errors)
    other_constant = any(error.validator in ("const", "enum") and len(error.path) < 2 for error in errors)
    return other_type, other_constant, len(errors)


def _violation(error: ValidationError) -> Violation:
    pointer = join_pointer("", *error.path)
    message, half = error.message, MAX_MESSAGE_LENGTH // 2
    if (error.instance is None or isinstance(error.instance, bool)) and message.startswith(f"{error.instance} "):
        message = ("null" if error.instance is None else str(error.instance).lower()) + message[message.index(" ") :]
    if len(message) > MAX_MESSAGE_LENGTH:
        message = f"{message[: half - 1]}…{message[-half:]}"
    return Violation(pointer, error.validator if isinstance(error.validator, str) else "false", message)
