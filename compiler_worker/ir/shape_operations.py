"""Intersection and complement of shapes of one type. Neither looks inside the term of a child value."""

from collections.abc import Iterable, Iterator
from decimal import Decimal
from functools import cache

from compiler_worker.automata import numbers
from compiler_worker.automata.dfa import ANYTHING, NOTHING, Dfa, of_strings, repeated
from compiler_worker.automata.ranges import EVERYTHING
from compiler_worker.errors import UnenforceableError
from compiler_worker.ir.shapes import Arrays, Contains, Exists, Literals, Numbers, Objects, Shape, Strings, Within
from compiler_worker.ir.terms import ANY, NEVER, Term, all_of, negated
from compiler_worker.limits import MAX_KEY_CLASSES


@cache
def full_shapes() -> dict[str, Shape]:
    """Returns, for each JSON type, the shape that has all its values."""
    return {
        "null": Literals("null", frozenset({None})),
        "boolean": Literals("boolean", frozenset({False, True})),
        "number": Numbers(numbers.all_numbers()),
        "string": Strings(),
        "array": Arrays(),
        "object": Objects(),
    }


def min_bound(left: int | None, right: int | None) -> int | None:
    """Returns the lower of two upper bounds, where None means no bound."""
    return right if left is None else left if right is None else min(left, right)


def language_of(shape: Shape) -> Dfa:
    """Returns the strings of a string shape as one automaton, with the length limits written into its states."""
    if isinstance(shape, Literals):
        return of_strings(map(str, shape.values))
    assert isinstance(shape, Strings)
    return shape.language & repeated(EVERYTHING, shape.least, shape.most)


def has_value(shape: Shape, value: object) -> bool:
    """Whether the shape accepts a scalar value."""
    if isinstance(shape, Strings) and isinstance(value, str):
        return shape.least <= len(value) == min_bound(len(value), shape.most) and shape.language.matches(value)
    if isinstance(shape, Numbers) and isinstance(value, Decimal):
        return shape.language.matches(numbers.spell(value))
    return isinstance(shape, Literals) and value in shape.values


def key_classes(classes: Iterable[tuple[Dfa, Term]]) -> tuple[tuple[Dfa, Term], ...]:
    """Drops the empty classes and joins those with the same term."""
    joined: dict[Term, Dfa] = {}
    for keys, term in classes:
        if keys:
            joined[term] = joined[term] | keys if term in joined else keys
    if len(joined) > MAX_KEY_CLASSES:
        raise UnenforceableError(f"this object's key patterns overlap in more than the limit of {MAX_KEY_CLASSES} ways")
    return tuple((keys, term) for term, keys in joined.items())


def for_keys(keys: Dfa, term: Term, besides: Iterable[str] = ()) -> Term:
    """Returns the term "the value of each key in `keys` is in `term`". Unless that is NEVER, it allows those keys."""
    members = tuple((name, ANY) for name in sorted(besides))
    rest = key_classes([(keys, term), (ANYTHING - keys, ANY)])
    return Within(Objects(members, rest, allowed=NOTHING if term is NEVER else keys))


def intersect(left: Shape, right: Shape) -> Shape:
    """Returns the shape of the values that two shapes of one type both accept."""
    if left is full_shapes()[left.type]:
        return right
    match left, right:
        case Numbers(), Numbers():
            return Numbers(left.language & right.language, left.plain or right.plain)
        case Strings(), Strings():
            least, most = max(left.least, right.least), min_bound(left.most, right.most)
            return Strings(left.language & right.language, least, most, left.lists | right.lists)
        case Arrays(), Arrays():
            return _intersect_arrays(left, right)
        case Objects(), Objects():
            return _intersect_objects(left, right)
    if not isinstance(left, Literals) or (isinstance(right, Literals) and len(right.values) < len(left.values)):
        left, right = right, left
    assert isinstance(left, Literals)
    plain = left.plain or (isinstance(right, Literals | Numbers) and right.plain)
    lists = left.lists | right.lists if isinstance(right, Literals | Strings) else left.lists
    return Literals(left.type, frozenset(value for value in left.values if has_value(right, value)), plain, lists)


def _intersect_arrays(left: Arrays, right: Arrays) -> Arrays:
    length = max(len(left.prefix), len(right.prefix))
    return Arrays(
        tuple(all_of([left.item(index), right.item(index)]) for index in range(length)),
        all_of([left.rest, right.rest]),
        max(left.least, right.least),
        min_bound(left.most, right.most),
        tuple(dict.fromkeys(left.contains + right.contains)),
        left.unique | right.unique,
        left.repeating | right.repeating,
        left.ordered | right.ordered,
        left.disordered | right.disordered,
    )


def _intersect_objects(left: Objects, right: Objects) -> Objects:
    def value(name: str) -> Term:
        first, second = left.value(name), right.value(name)
        return first if second is ANY else all_of([first, second])

    return Objects(
        tuple((name, value(name)) for name in sorted(left.named | right.named)),
        key_classes((keys & others, all_of([term, other])) for keys, term in left.rest for others, other in right.rest),
        left.required | right.required,
        tuple(dict.fromkeys(left.exists + right.exists)),
        max(left.least, right.least),
        min_bound(left.most, right.most),
        tuple(dict.fromkeys(left.order + right.order)),
        left.allowed | right.allowed,
    )


def complement(shape: Shape) -> Iterator[Shape]:
    """Yields shapes that cover the type's other values. The shape must be one keyword's, and not a complement."""
    if isinstance(shape, Strings | Arrays | Objects):
        if shape.least:
            yield type(shape)(most=shape.least - 1)
        if shape.most is not None:
            yield type(shape)(least=shape.most + 1)
    match shape:
        case Literals("string", values):
            yield Strings(ANYTHING - of_strings(value for value in values if isinstance(value, str)))
        case Literals("number", values):
            listed = numbers.of_values(value for value in values if isinstance(value, Decimal))
            yield Numbers(numbers.all_numbers() - listed)
        case Numbers(language):
            yield Numbers(numbers.all_numbers() - language)
        case Strings(language):
            yield Strings(ANYTHING - language)
        case Arrays():
            yield from _other_arrays(shape)
        case Objects():
            yield from _other_objects(shape)


def _other_arrays(shape: Arrays) -> Iterator[Arrays]:
    for index, term in enumerate(shape.prefix):
        if term is not ANY:
            yield Arrays((*[ANY] * index, negated(term)), least=index + 1)
    if shape.rest is NEVER:
        yield Arrays(least=len(shape.prefix) + 1)
    elif shape.rest is not ANY:
        yield Arrays(contains=(Contains(len(shape.prefix), negated(shape.rest), 1, None),))
    for start, term, least, most in shape.contains:
        if least:
            yield Arrays(contains=(Contains(start, term, 0, least - 1),))
        if most is not None:
            yield Arrays(contains=(Contains(start, term, most + 1, None),))
    if shape.unique:
        yield Arrays(least=2, repeating=shape.unique)
    for order in shape.ordered:
        yield Arrays(least=1, disordered=frozenset({order}))


def _other_objects(shape: Objects) -> Iterator[Objects]:
    yield from (Objects(((name, NEVER),)) for name in sorted(shape.required))
    for name, term in shape.members:
        if term is not ANY:
            yield Objects(((name, negated(term)),), required=frozenset({name}))
    for keys, term in shape.rest:
        if term is not ANY:
            besides = frozenset(filter(keys.matches, shape.named))
            members = tuple((name, ANY) for name in sorted(besides))
            yield Objects(members, exists=(Exists(keys, besides, negated(term)),))
