"""Binds lists of strings to an artifact, without the compiler.

The compiler keeps the string nodes of each bound field apart. Here each becomes the list's values that it accepts, so a
bound grammar allows a subset of what the artifact allows. The nodes above are then solved again, as in the compiler:
Bellman-Ford finds their costs, and whatever has no value left is dropped, so that the masks have no dead end.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from math import inf
from typing import Any

from maskwire.errors import BindingError
from maskwire.jsontools import jsontext
from maskwire.jsontools.pointers import value_at, with_value
from maskwire.matching.file_format import NONE, Buffer, pack_words, with_sections
from maskwire.matching.records import (
    EACH_EDGE_ONCE,
    EACH_TEXT_ONCE,
    ArrayRecord,
    KeyRecord,
    NodeKind,
    ObjectRecord,
    Records,
    empty_choice,
    literals_record,
    node_sections,
)

MAX_VALUES = 10_000  # in one list
MAX_VALUE_BYTES = 250  # as JSON spells it; the runtime tells unique items apart by their first 256

_FIRST_BYTES = {NodeKind.OBJECT: "{", NodeKind.ARRAY: "[", NodeKind.LITERALS: '"', NodeKind.STRING: '"'}


def checked_list(name: str, values: Any) -> tuple[str, ...]:
    """Returns a list's values without repeats, or raises BindingError."""
    if not isinstance(values, list | tuple) or not all(isinstance(value, str) for value in values):
        raise BindingError(f"the list {name!r:.80} must be a list of strings, not {values!r:.80}")
    if len(values) > MAX_VALUES:
        raise BindingError(f"the list {name!r:.80} has {len(values):,} values, but the limit is {MAX_VALUES:,}")
    for value in values:
        if value != value.encode(errors="replace").decode() or len(_spelt(value)) > MAX_VALUE_BYTES:
            problem = f"is not valid Unicode of at most {MAX_VALUE_BYTES - 1} bytes"  # the closing quote counts too
            raise BindingError(f"the value {value!a:.80} of the list {name!r:.80} {problem}")
    return tuple(dict.fromkeys(values))


def bind_lists(data: Buffer, lists: Mapping[str, Sequence[str]], alphabet: bytes) -> bytes:
    """Returns the artifact with `lists` bound. In its schema, each is an `enum`. `alphabet` has the tokens' bytes."""
    records = Records(data)
    section, source = (jsontext.loads(bytes(records.sections[tag])) for tag in ("BIND", "SRCE"))
    literals: dict[int, list[str]] = {}
    for name, values in lists.items():
        nodes = {node: _accepted(records, node, values) for node in section[name]["nodes"]}
        usable = {value for accepted in nodes.values() for value in accepted}
        for value in values:
            if _spelt(value).translate(None, alphabet):
                raise BindingError(f"the model's vocabulary cannot spell {value!r:.80}, of the list {name!r}")
            if nodes and value not in usable:
                raise BindingError(f"the schema does not allow {value!r:.80} in any field that is bound to {name!r}")
        for node, accepted in nodes.items():
            literals[node] = sorted({*accepted}.intersection(literals.get(node, accepted)))
        for place in section[name]["places"]:
            source = _with_enum(source, place, values)
    texts = {node: sorted(map(_spelt, values)) for node, values in literals.items()}
    nodes_part = node_sections(_Solver(records, texts).solve())
    left = {name: entry for name, entry in section.items() if name not in lists}
    return with_sections(
        data, nodes_part | {"SRCE": jsontext.dumps(source).encode(), "BIND": jsontext.dumps(left).encode()}
    )


def _spelt(value: str) -> bytes:
    return json.dumps(value, ensure_ascii=False).encode()[1:]


def _accepted(records: Records, node: int, values: Iterable[str]) -> list[str]:
    record = records[node]
    if record[0] == NodeKind.LITERALS:
        texts = set(records.texts(node))
        return [value for value in values if _spelt(value) in texts]
    state_at = cache(lambda state: records.lexer_state(node, state))

    def accepts(value: str) -> bool:
        state = 0
        for code in map(ord, value):
            if (state := next((to for low, high, to in state_at(state).edges if low <= code <= high), -1)) < 0:
                return False
        return state_at(state).accepts and record[2] <= len(value) <= record[3]

    return list(filter(accepts, values))


def _with_enum(source: Any, place: Mapping[str, Any], values: Sequence[str]) -> Any:
    uri = place["uri"].replace("~", "~0").replace("/", "~1")
    pointer = (f"/references/{uri}" if uri else "/schema") + place["pointer"]
    part = value_at(source, pointer)
    listed = [value for value in [*values, *[None] * place["null"]] if "enum" not in part or value in part["enum"]]
    return with_value(source, pointer, part | {"enum": listed + [None] * (place["null"] and None not in listed)})


class _Solver:
    """Rewrites the records above the nodes that became `literals`. The cost formulas are those of the compiler."""

    def __init__(self, records: Records, literals: Mapping[int, Sequence[bytes]]) -> None:
        self._records, self._literals, self._separator = records, literals, records.separator
        readers: dict[int, Any] = {NodeKind.OBJECT: records.object, NodeKind.ARRAY: records.array}
        self._containers: dict[int, ObjectRecord | ArrayRecord] = {
            node: readers[records[node][0]](node) for node in range(len(records)) if records[node][0] in readers
        }
        users = defaultdict(list)
        for node in range(len(records)):
            for child in self._children(node):
                users[child].append(node)
        self._costs: dict[int, float] = dict.fromkeys(literals, inf)  # of the nodes that may change, children first
        for node in (queue := list(literals)):
            for user in users[node]:
                if user not in self._costs:
                    self._costs[user] = inf
                    queue.append(user)
        self._users = users

    def solve(self) -> list[bytes]:
        stale = dict.fromkeys(self._costs)
        while stale:
            del stale[node := next(iter(stale))]
            if (cost := self._cheapest(node)) < self._costs[node]:
                self._costs[node] = cost
                stale |= dict.fromkeys(self._users[node])
        nodes = [bytes(self._records[node]) for node in range(len(self._records))]
        for node, cost in self._costs.items():
            if self._records[node][0] == NodeKind.CHOICE:
                nodes[node] = self._choice(node) if cost < inf else empty_choice()
            elif node in self._literals:
                nodes[node] = literals_record(self._literals[node])
            elif cost == inf:
                continue
            elif isinstance(container := self._containers[node], ArrayRecord):
                nodes[node] = self._array(container).record()
            else:
                nodes.append((members := self._object(container)).name_table())
                nodes[node] = members.record(len(nodes) - 1)
        return nodes

    def _children(self, node: int) -> list[int]:
        if isinstance(container := self._containers.get(node), ObjectRecord):
            return [member.value for member in (*container.keys, *container.classes)]
        if container:
            return [value for leaving in container.edges for value, _ in leaving]
        return self._records.alternatives(node) if self._records[node][0] == NodeKind.CHOICE else []

    def _cost(self, node: int) -> float:
        if node in self._costs:
            return self._costs[node]
        return self._records[node][1] if self._records[node][0] == NodeKind.CHOICE else self._cheapest(node)

    def _cheapest(self, node: int) -> float:
        record, container = self._records[node], self._containers.get(node)
        if isinstance(container, ObjectRecord):
            return self._object_cost(container)
        if container:
            return self._array_cost(container)
        if node in self._literals or record[0] == NodeKind.LITERALS:
            texts = self._literals[node] if node in self._literals else self._records.texts(node)
            return 1 + min(map(len, texts), default=inf)
        if record[0] == NodeKind.CHOICE:
            return min(map(self._cost, self._children(node)), default=inf)
        start = self._records.lexer_state(node, 0)
        return (start.cost if start.fewest >= record[2] else record[2] * record[4]) + 2 * (record[0] == NodeKind.STRING)

    def _choice(self, node: int) -> bytes:
        live = [each for each in self._children(node) if self._cost(each) < inf]
        best = min(live, key=self._cost)
        if first := _FIRST_BYTES.get(NodeKind(self._records[best][0])):
            byte = ord(first)
        else:
            edges = self._records.lexer_state(best, 0).edges
            byte = min(edges, key=lambda edge: self._records.lexer_state(best, edge[2]).cost)[0]
        return pack_words([NodeKind.CHOICE, int(self._cost(best)), byte, len(live), *live])

    def _object(self, old: ObjectRecord) -> ObjectRecord:
        def live(members: Sequence[KeyRecord]) -> list[KeyRecord]:
            costs = ((each, each.cost - self._records[each.value][1] + self._cost(each.value)) for each in members)
            return [each._replace(cost=int(cost)) for each, cost in costs if cost < inf]

        return replace(old, keys=live(old.keys), ordered=len(live(old.keys[: old.ordered])), classes=live(old.classes))

    def _object_cost(self, old: ObjectRecord) -> float:
        new = self._object(old)
        costs: list[float] = [each.cost for each in (*new.keys, *new.classes) if each.required]
        if len(costs) < sum(each.required for each in (*old.keys, *old.classes)):
            return inf
        missing = max(new.least - len(costs), 0)
        spare = min((each.cost for each in new.classes if not each.required), default=inf)
        costs += sorted([*(each.cost for each in new.keys if not each.required), *[spare] * missing])[:missing]
        return 2 + sum(costs) + self._separator * max(len(costs) - 1, 0)

    def _array(self, old: ArrayRecord) -> ArrayRecord:
        costs: list[float] = [0 if accepts else inf for accepts in old.accepts]
        while True:
            steps = ([self._separator + self._cost(value) + costs[to] for value, to in each] for each in old.edges)
            if (lower := [min([cost, *others]) for cost, others in zip(costs, steps, strict=True)]) == costs:
                break
            costs = lower
        edges = [
            sorted(
                (edge for edge in leaving if self._cost(edge[0]) + costs[edge[1]] < inf), key=lambda e: self._cost(e[0])
            )
            for leaving in old.edges
        ]
        fill = self._separator + self._fresh_cost(old, edges[-1][0][0]) if old.fill and edges[-1] else old.fill and inf
        return replace(old, edges=edges, costs=[int(min(cost, NONE)) for cost in costs], fill=int(min(fill, NONE)))

    def _fresh_cost(self, array: ArrayRecord, choice: int) -> float:
        """Bounds the cost of one more item. If items are unique, it must differ from those that came before."""
        if array.unique != EACH_TEXT_ONCE:
            return self._cost(choice)
        texts = {text for node in self._children(choice) for text in self._literals.get(node, ())}
        others = [node for node in self._children(choice) if node not in self._literals]
        texts.update(
            text for node in others if self._records[node][0] == NodeKind.LITERALS for text in self._records.texts(node)
        )
        if len(texts) >= array.least:
            return 1 + sorted(map(len, texts))[array.least - 1]
        has_free_strings = any(
            self._records[node][0] == NodeKind.STRING and self._records[node][1] & 1 for node in others
        )
        return array.fill - self._separator if has_free_strings else inf

    def _array_cost(self, old: ArrayRecord) -> float:
        new = self._array(old)
        if new.unique == EACH_EDGE_ONCE:
            costs = [self._separator + self._cost(value) for value, _ in new.edges[0]]
            items = sum(costs[: new.least]) if new.least <= len(costs) else inf
        else:
            items = (
                inf if NONE in (new.costs[0], new.fill) else new.costs[0] + max(new.least - new.prefix, 0) * new.fill
            )
        return 2 + max(items - self._separator, 0)
