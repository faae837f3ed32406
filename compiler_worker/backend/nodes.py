"""The automaton, as a graph of the nodes that the runtime reads (runtime/layout.h).

A node's cost is the bytes of its shortest value, and infinite if it has none. The formulas here agree with the
runtime's, which must never find a way longer than the cost that its parent was promised.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from math import inf
from typing import TypeAlias

from compiler_worker.automata import spelling
from compiler_worker.automata.dfa import ANYTHING, Dfa, repeated
from compiler_worker.automata.numbers import spell
from compiler_worker.automata.ranges import EVERYTHING
from maskwire.matching.records import NodeKind as NodeKind


@dataclass(frozen=True)
class Lexer:
    """A DFA that matches a string, a bare word (a number, true, false or null) or a whole plain-text output.

    The runtime's counter enforces `least` and `most`, so they cost no states.
    """

    kind: NodeKind
    language: Dfa
    least: int = 0
    most: int | None = None
    unique: bool = False  # keeps an item under uniqueItems apart, as the runtime runs equal nodes as one
    lists: frozenset[str] = frozenset()  # that a device may bind to it

    @property
    def is_free(self) -> bool:
        return self.kind is NodeKind.STRING and self.language is ANYTHING

    @cached_property
    def state_costs(self) -> list[int]:
        # Under a maximum, only the paths of the fewest characters are sure to be open.
        return spelling.costs(self.language, self.kind is NodeKind.RAW, self.most is not None)

    @cached_property
    def widest(self) -> int:
        edges = {edge[:2] for row in self.language.rows for edge in row}
        widths = (spelling.width(low, high, self.kind is NodeKind.RAW) for low, high in edges)
        return 1 if self.is_free else max(widths, default=1)

    @property
    def cost(self) -> float:
        return self.cost_from(0, 0) + (2 if self.kind is NodeKind.STRING else 0)

    def cost_from(self, state: int, characters: int) -> int:
        missing = self.least - characters
        return self.state_costs[state] if self.language.fewest[state] >= missing else missing * self.widest

    def first_byte(self) -> int:
        """Returns the first byte of the shortest bare word."""
        costs = self.state_costs
        return min(self.language.rows[0], key=lambda edge: costs[edge[2]])[0]


def string_lexer(language: Dfa, least: int, most: int | None) -> Lexer | None:
    """Returns the lexer of the strings in `language` that have such a length, or None if there are none."""
    if language and least > language.fewest[0] and not _stretches(language):
        language &= repeated(EVERYTHING, least)
    if not language or (most is not None and max(least, language.fewest[0]) > most):
        return None
    longest = language.most[0]
    needed = most is not None and (longest is None or longest > most)
    return Lexer(NodeKind.STRING, language, least if least > language.fewest[0] else 0, most if needed else None)


def _stretches(language: Dfa) -> bool:
    """Whether every state can end at any length from its fewest up. If not, a counter could run into a dead end."""
    rows = (row for row, accepts in zip(language.rows, language.accepts, strict=True) if accepts)
    return all(any(language.accepts[target] for _, _, target in row) for row in rows)


@dataclass(eq=False)
class ChoiceNode:
    """A value that can be any of its alternatives."""

    pointer: str
    alternatives: list[Alternative] = field(default_factory=list)
    cost: float = inf

    def live(self) -> list[Alternative]:
        return [node for node in self.alternatives if node.cost < inf]


@dataclass(frozen=True)
class LiteralSet:
    """A fixed set of strings, as sorted JSON spellings without the opening quote."""

    texts: tuple[bytes, ...]
    unique: bool = False  # as for a lexer
    lists: frozenset[str] = frozenset()

    @property
    def cost(self) -> float:
        return 1 + min(map(len, self.texts))


@dataclass(frozen=True)
class OrderedNumber:
    """A multiple of `unit` from `low` to `high`, in millionths, that is compared with a register and then replaces it.

    `keys` keeps apart the numbers of different orders, as the runtime runs equal nodes as one.
    """

    low: int
    high: int
    unit: int
    plain: bool
    slot: int
    strict: bool
    keys: tuple[str, str] | None

    @property
    def cost(self) -> float:
        """The bytes of `high`, which is allowed whatever the register holds."""
        return len(spell(Decimal(self.high).scaleb(-6)))


@dataclass(eq=False)
class ObjectMember:
    """A declared key, or a class of undeclared keys if `key` is a lexer. A required class occurs once."""

    key: bytes | Lexer
    key_cost: int
    value: ChoiceNode
    required: bool

    def cost(self, separator: int) -> float:
        return self.key_cost + separator + self.value.cost


@dataclass(eq=False)
class ObjectNode:
    """An object: keys that come in order, keys that come in any order, and classes of undeclared keys."""

    ordered: list[ObjectMember]
    unordered: list[ObjectMember]
    classes: list[ObjectMember]
    names: list[bytes]
    least: int
    most: int | None
    fresh_keys: int  # the undeclared keys that must differ for the object to be valid
    slack: int
    cost: float = inf

    def members(self) -> list[ObjectMember]:
        return [*self.ordered, *self.unordered, *self.classes]

    def children(self) -> Iterator[ChoiceNode]:
        return (member.value for member in self.members())

    def cheapest(self, separator: int) -> float:
        costs = [member.cost(separator) for member in self.members() if member.required]
        if (missing := self.least - len(costs)) > 0:
            spare = min((member.cost(separator) for member in self.classes if not member.required), default=inf)
            optional = sorted(each.cost(separator) for each in (*self.ordered, *self.unordered) if not each.required)
            if missing > len(optional) and spare == inf:
                return inf
            costs += [min(cost, spare) for cost in optional[:missing]] + [spare] * (missing - len(optional))
        if self.most is not None and len(costs) > self.most:
            return inf
        return 2 + sum(costs) + separator * max(len(costs) - 1, 0)


@dataclass(eq=False)
class ArrayNode:
    """An automaton whose edges are items. Past `prefix` items, the counter alone enforces `least` and `most`.

    For uniqueItems, either each edge serves `once`, or the runtime holds the items' texts. Then `fresh_cost` bounds the
    cost of an item that differs from fewer than `least` others.
    """

    edges: list[list[tuple[ChoiceNode, int]]]
    accepts: list[bool]
    least: int = 0
    most: int | None = None
    prefix: int = 0
    once: bool = False
    fresh_cost: int = 0
    cost: float = inf

    def children(self) -> Iterator[ChoiceNode]:
        return (value for edges in self.edges for value, _ in edges)

    def fill(self, separator: int) -> float:
        return separator + max(self.fresh_cost, min((value.cost for value, _ in self.edges[-1]), default=inf))

    def state_costs(self, separator: int) -> list[float]:
        arrivals: list[list[tuple[int, float]]] = [[] for _ in self.edges]
        for state, edges in enumerate(self.edges):
            for value, target in edges:
                arrivals[target].append((state, separator + value.cost))
        return spelling.distances_to_accept(arrivals, self.accepts)

    def cheapest(self, separator: int) -> float:
        if self.once:
            costs = sorted(separator + value.cost for value in self.children())
            items = sum(costs[: self.least]) if self.least <= len(costs) else inf
        else:
            items = self.state_costs(separator)[0]
            items += (self.least - self.prefix) * self.fill(separator) if self.least > self.prefix else 0
        return 2 + max(items - separator, 0)


Container: TypeAlias = ObjectNode | ArrayNode
Alternative: TypeAlias = ObjectNode | ArrayNode | LiteralSet | Lexer | OrderedNumber


def is_bare(node: Alternative) -> bool:
    """Whether the node's values have no quotes or brackets around them."""
    return isinstance(node, OrderedNumber) or (isinstance(node, Lexer) and node.kind is NodeKind.BARE)
