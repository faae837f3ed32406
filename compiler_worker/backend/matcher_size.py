"""Works out how much memory a matcher needs: its deepest stack, and the most alternatives open at one level."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from graphlib import CycleError, TopologicalSorter
from math import inf
from typing import NamedTuple

from compiler_worker.backend.nodes import Alternative, ArrayNode, ChoiceNode, Container, ObjectNode, is_bare
from compiler_worker.limits import MAX_NESTING, check_work_limit
from maskwire import SchemaError
from maskwire.matching.file_format import NONE

_MAX_OPEN = 2048
_MAX_GROUPS = 50_000


class OpenGroup(NamedTuple):
    """The alternatives that one text can be at once, and the objects and arrays that it can then be in.

    `width` is the most items that the runtime needs for them. `union` is the pointer at which they parted.
    """

    pointer: str
    union: str
    nodes: list[Alternative]
    holders: list[Container]
    width: int


def _inner(node: Container) -> list[Container]:
    values = (inner for child in dict.fromkeys(node.children()) for inner in child.live())
    return [inner for inner in values if isinstance(inner, Container)]


def depths(written: list[Container]) -> tuple[int, int]:
    """Returns the depth from which the runtime checks that a token leaves room to finish, and the stack's depth.

    The shortest completion only enters values that cost less than the value around them, so its depth is bounded.
    """
    known = set(written)
    below = {node: [inner for inner in _inner(node) if inner in known] for node in written}

    def height(order: Iterable[Container]) -> int:
        heights: dict[Container, int] = {}
        for node in order:
            heights[node] = 1 + max((heights.get(inner, 1) for inner in below[node]), default=1)
        return max(heights.values(), default=1)

    try:
        return NONE, height(TopologicalSorter(below).static_order())
    except CycleError:
        return MAX_NESTING, MAX_NESTING + 2 + height(sorted(below, key=lambda node: node.cost))


def _alternatives_in(node: Alternative) -> int:
    if isinstance(node, ObjectNode):
        clauses = sum(member.required for member in node.classes)
        return (1 + len(node.classes)) * (clauses + 1 << clauses)
    if isinstance(node, ArrayNode) and not node.once and any(len(edges) > 1 for edges in node.edges):
        return min(len(node.edges), _MAX_OPEN // 2)
    return 1


def _groups_below(nodes: list[Alternative]) -> list[list[ChoiceNode]]:
    """Returns the groups of child values that one text can be inside of at the same time."""
    objects = [node for node in nodes if isinstance(node, ObjectNode)]
    undeclared = [member.value for node in objects for member in node.classes]
    by_name: defaultdict[object, list[ChoiceNode]] = defaultdict(list)
    for node in objects:
        for member in (*node.ordered, *node.unordered):
            by_name[member.key].append(member.value)
    others = list(dict.fromkeys(undeclared))
    named = [values + others if len(values) < len(objects) else values for values in by_name.values()]
    items = [value for node in nodes if isinstance(node, ArrayNode) for value in node.children()]
    return [others, items, *named]


def open_groups(root: ChoiceNode) -> Iterator[OpenGroup]:
    """Yields every group that can be open, and perhaps more, by a subset construction on structure alone."""
    seen = {frozenset([root])}
    queue: list[tuple[list[ChoiceNode], list[Container], str]] = [([root], [], root.pointer)]
    for choices, holders, outer in queue:
        check_work_limit()
        nodes = list(dict.fromkeys(node for choice in choices for node in choice.live()))
        totals: defaultdict[object, int] = defaultdict(int)
        for node in nodes:
            totals[type(node) if isinstance(node, Container) else is_bare(node)] += _alternatives_in(node)
        most = max([1, *totals.values()])
        if most > _MAX_OPEN or len(queue) > _MAX_GROUPS:
            raise SchemaError(
                f"more than the limit of {_MAX_OPEN} branches could match the same text at once", choices[0].pointer
            )
        union = outer if len(choices) > 1 or len(holders) > 2 else choices[0].pointer
        yield OpenGroup(choices[0].pointer, union, nodes, holders, most)
        containers = [node for node in nodes if isinstance(node, Container)]
        for group in _groups_below(nodes):
            live = [choice for choice in dict.fromkeys(group) if choice.cost < inf]
            if live and frozenset(live) not in seen:
                seen.add(frozenset(live))
                queue.append((live, containers, union))
