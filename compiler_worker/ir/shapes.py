"""Shapes: sets of JSON values of one type, each simple enough for one automaton to generate.

The shapes of arrays and objects hold terms for their children, so a recursive schema is expanded only on demand.
Throughout, `least` and `most` are inclusive limits on a count, and a `most` of None means no limit.
"""

from collections.abc import Iterable
from decimal import Decimal
from functools import cached_property
from typing import ClassVar, NamedTuple, TypeAlias

from compiler_worker.automata.dfa import ANYTHING, NOTHING, Dfa
from compiler_worker.ir.terms import ANY, NEVER, HashConsed, Term, all_of, any_of, of_type

Scalar: TypeAlias = str | Decimal | bool | None


class Literals(metaclass=HashConsed):
    """A finite set of scalars of one type. `plain` is as for `Numbers`, and `lists` as for `Strings`."""

    type: str
    values: frozenset[Scalar]
    plain: bool = False
    lists: frozenset[str] = frozenset()


class Numbers(metaclass=HashConsed):
    """A set of numbers. `plain` asks for digits alone, which narrows their spelling but not the set."""

    type: ClassVar[str] = "number"
    language: Dfa
    plain: bool = False


class Strings(metaclass=HashConsed):
    """The strings of `language` that have from `least` to `most` characters.

    `lists` names the lists that a device may bind to these strings. It does not change the set.
    """

    type: ClassVar[str] = "string"
    language: Dfa = ANYTHING
    least: int = 0
    most: int | None = None
    lists: frozenset[str] = frozenset()


class Contains(NamedTuple):
    """Of the items from index `start` on, between `least` and `most` are in `term`."""

    start: int
    term: Term
    least: int
    most: int | None


class NumberOrder(NamedTuple):
    """The items are timed segments with these keys for their start and end; with no keys, they are a box's corners."""

    keys: tuple[str, str] | None
    pointer: str

    @property
    def keyword(self) -> str:
        return "timed_segments" if self.keys else "format"


class Arrays(metaclass=HashConsed):
    """Arrays whose first items are in the terms of `prefix`, and whose other items are in `rest`.

    `unique` and `repeating` have the pointers of the uniqueItems keywords that must hold, and of those that must fail.
    `ordered` and `disordered` do the same for boxes and timed segments.
    """

    type: ClassVar[str] = "array"
    prefix: tuple[Term, ...] = ()
    rest: Term = ANY
    least: int = 0
    most: int | None = None
    contains: tuple[Contains, ...] = ()
    unique: frozenset[str] = frozenset()
    repeating: frozenset[str] = frozenset()
    ordered: frozenset[NumberOrder] = frozenset()
    disordered: frozenset[NumberOrder] = frozenset()

    def item(self, index: int) -> Term:
        return self.prefix[index] if index < len(self.prefix) else self.rest


class Exists(NamedTuple):
    """Some member has its key in `keys` but not in `besides`, and its value in `term`."""

    keys: Dfa
    besides: frozenset[str]
    term: Term


class Objects(metaclass=HashConsed):
    """A set of objects. `members` has every key that the shape names, sorted; `rest` divides other keys into classes.

    `order` (the keys that the author declared) and `allowed` (others explicitly allowed) only steer generation.
    """

    type: ClassVar[str] = "object"
    members: tuple[tuple[str, Term], ...] = ()
    rest: tuple[tuple[Dfa, Term], ...] = ((ANYTHING, ANY),)
    required: frozenset[str] = frozenset()
    exists: tuple[Exists, ...] = ()
    least: int = 0
    most: int | None = None
    order: tuple[str, ...] = ()
    allowed: Dfa = NOTHING

    @cached_property
    def named(self) -> dict[str, Term]:
        return dict(self.members)

    def value(self, name: str) -> Term:
        if name in self.named:
            return self.named[name]
        return self.rest[0][1] if len(self.rest) == 1 else next(term for keys, term in self.rest if keys.matches(name))


Shape: TypeAlias = Literals | Numbers | Strings | Arrays | Objects


class Withheld(metaclass=HashConsed):
    """Values that may or may not be in a term, and so are never generated."""

    shape: Shape


class Within(Term):
    """A term that asks values of the shape's type to be in the shape. Values of other types pass."""

    shape: Shape


def exactly(shape: Shape) -> Term:
    """Returns the term of the shape's values alone. Unlike `Within`, it rejects other types."""
    return all_of([of_type(shape.type), Within(shape)])


def with_keys(names: Iterable[str], term: Term = ANY) -> Objects:
    """Returns the shape of objects that have all these keys, each with a value that matches `term`."""
    required = frozenset(names)
    return Objects(tuple((name, term) for name in sorted(required)), required=required)


def dependency(name: str, need: Term) -> Term:
    """Returns the term "an object that has the key `name` is in `need`"."""
    return any_of([Within(Objects(((name, NEVER),))), all_of([exactly(with_keys([name])), need])])
