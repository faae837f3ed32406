"""Reads an artifact's records (see runtime/layout.h) as a graph of nodes."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from decimal import Decimal

from maskwire.matching.file_format import NONE
from maskwire.matching.grammar import Grammar
from maskwire.matching.records import Records, unspelt

MAX_NODES = 200
_KINDS = {2: "object", 3: "array", 4: "enum", 5: "string", 6: "scalar", 10: "ordered"}
_OBJECT_HEADER, _ARRAY_HEADER, _LEXER_HEADER = 11, 7, 7
_SHOWN_VALUES = 5


@dataclass(frozen=True)
class GraphNode:
    """A kind of value in the grammar. `depth` is the length of the shortest path from the start."""

    id: int
    kind: str
    label: str
    depth: int


@dataclass(frozen=True)
class GraphEdge:
    """A key or an item. The start has no node, so the edges from it have no `source`."""

    source: int | None
    target: int
    label: str
    required: bool


@dataclass(frozen=True)
class Graph:
    """The nodes nearest to the start, and their edges. `is_whole` is false if there are more than MAX_NODES."""

    nodes: list[GraphNode]
    edges: list[GraphEdge]
    is_whole: bool

    def dot(self, marked: Iterable[int] = ()) -> str:
        """Write the graph for Graphviz. An optional edge is dashed, and a marked node is bold."""
        bold = set(marked)
        lines = [f"{n.id} [label={_quoted(n.label)}{', penwidth=3' * (n.id in bold)}]" for n in self.nodes]
        for edge in self.edges:
            source = "start" if edge.source is None else edge.source
            lines.append(
                f"{source} -> {edge.target} [label={_quoted(edge.label)}{', style=dashed' * (not edge.required)}]"
            )
        return "\n  ".join(["digraph {", "rankdir=LR", "node [shape=box]", "start [shape=point]", *lines]) + "\n}"


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def state_graph(grammar: Grammar) -> Graph:
    """Build the graph of a grammar's objects, arrays and scalars, breadth first."""
    records = _Records(grammar._data)
    edges = [GraphEdge(None, node, "", True) for node in records.alternatives(records.root)]
    depths = dict.fromkeys((edge.target for edge in edges), 0)
    queue = list(depths)
    for count, node in enumerate(queue):
        for label, choice, required in records.children(node) if count < MAX_NODES else ():
            for target in records.alternatives(choice):
                edges.append(GraphEdge(node, target, label, required))
                if target not in depths:
                    depths[target] = depths[node] + 1
                    queue.append(target)
    nodes = [GraphNode(node, records.kind(node), records.label(node), depths[node]) for node in queue[:MAX_NODES]]
    shown = set(queue[:MAX_NODES])
    return Graph(nodes, [edge for edge in dict.fromkeys(edges) if edge.target in shown], len(queue) <= MAX_NODES)


def declared_keys(grammar: Grammar, nodes: Iterable[int]) -> list[str]:
    """Returns the keys that the object nodes among `nodes` declare."""
    records = _Records(grammar._data)
    return [name for node in nodes if records.kind(node) == "object" for name in records.keys(node).values()]


class _Records(Records):
    def kind(self, node: int) -> str:
        return _KINDS[self[node][0]]

    def keys(self, node: int) -> dict[int, str]:
        """Return the names of an object's keys that can be generated, by number."""
        names = self._texts(self[node][1])
        numbers = self[node][len(self[node]) - len(names) :]
        return dict(sorted((number, name) for number, name in zip(numbers, names, strict=True) if number != NONE))

    def children(self, node: int) -> Iterator[tuple[str, int, bool]]:
        record, kind = self[node], self.kind(node)
        if kind == "object":
            for number, name in self.keys(node).items():
                value, _, required, _ = record[_OBJECT_HEADER + 4 * number :][:4]
                yield name, value, bool(required)
            for number in range(record[8]):
                _, value, _, witness = record[_OBJECT_HEADER + 4 * (record[2] + number) :][:4]
                yield "(another key)", value, bool(witness)
        elif kind == "array":
            states, edges = record[_ARRAY_HEADER:], record[_ARRAY_HEADER + 3 * (record[6] + 1) :]
            for state in range(record[6]):
                label = f"[{state}]" if state < record[3] else "[…]"
                for edge in range(states[3 * state], states[3 * state + 3]):
                    yield label, edges[2 * edge], not states[3 * state + 1]

    def label(self, node: int) -> str:
        record, kind = self[node], self.kind(node)
        if kind == "object":
            return "object" + _describe_bounds(record[4], record[5], "keys")
        if kind == "array":
            accepting = record[_ARRAY_HEADER + 1 :: 3][: record[3] + 1]
            chained = next((state for state, accepts in enumerate(accepting) if accepts), 0)
            return "array" + _describe_bounds(max(record[1], chained), record[2], "items")
        if kind == "enum":
            texts = self._texts(node)
            more = f" and {len(texts) - _SHOWN_VALUES:,} more" * (len(texts) > _SHOWN_VALUES)
            return " | ".join(_quoted(text[:40]) for text in texts[:_SHOWN_VALUES]) + more
        if kind == "ordered":
            low, high = (Decimal(record[at] | record[at + 1] << 32).scaleb(-6).normalize() for at in (5, 7))
            return f"number, {low:f} to {high:f}, {'above' if record[2] else 'not below'} an earlier one"
        if kind == "scalar":
            return " | ".join(self._bare_kinds(record))
        pattern = "" if record[1] & 1 else f", by a pattern of {record[6]:,} state{'s' * (record[6] != 1)}"
        return "string" + _describe_bounds(record[2], record[3], "characters") + pattern

    def _texts(self, literals: int) -> list[str]:
        return list(map(unspelt, self.texts(literals)))

    def _bare_kinds(self, lexer: memoryview) -> list[str]:
        start, count = lexer[_LEXER_HEADER : _LEXER_HEADER + 2]
        firsts = [chr(lexer[start + 2 * edge]) for edge in range(count) if lexer[start + 2 * edge + 1] != NONE]
        words = {"t": "true", "f": "false", "n": "null"}
        return list(dict.fromkeys(words.get(first, "number") for first in firsts))


def _describe_bounds(least: int, most: int, unit: str) -> str:
    if least == 1 and most in (1, NONE):
        unit = unit.removesuffix("s")
    if most == NONE:
        return f", at least {least:,} {unit}" if least else ""
    return f", {least:,} {unit}" if least == most else f", {least:,} to {most:,} {unit}"
