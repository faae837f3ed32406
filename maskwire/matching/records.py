"""Reads and writes the records of an artifact that has been validated. runtime/layout.h defines them."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from itertools import accumulate
from typing import NamedTuple

from maskwire.matching.file_format import NONE, Buffer, as_words, pack_words, read_sections

LEXER_HEADER, LEXER_STATE = 7, 7
EACH_EDGE_ONCE, EACH_TEXT_ONCE = 1, 2
_OBJECT_HEADER, _ARRAY_HEADER = 11, 7
_FEW_KEYS = 32
_END_OF_CODE_POINTS = 0x110000


class NodeKind(IntEnum):
    """The kinds of node in an artifact."""

    CHOICE = 1
    OBJECT = 2
    ARRAY = 3
    LITERALS = 4
    STRING = 5
    BARE = 6
    RAW = 7
    MASK = 8
    BITS = 9
    ORDERED = 10


class KeyRecord(NamedTuple):
    """A member of an object. `key` is a declared key's spelling, or the number of the lexer of a class of keys."""

    key: bytes | int
    value: int
    cost: int
    required: bool


@dataclass(frozen=True)
class ObjectRecord:
    """An object. The first `ordered` keys come in order. `names` also has the keys that are never written."""

    names: Sequence[bytes]
    keys: Sequence[KeyRecord]
    ordered: int
    classes: Sequence[KeyRecord]
    least: int
    most: int
    fresh_keys: int
    slack: int

    def name_table(self) -> bytes:
        places = {name: index for index, name in enumerate(self.names)}
        indexed = self.keys if len(self.keys) > _FEW_KEYS else []
        return literals_record(self.names) + pack_words(
            places[each.key] for each in indexed if isinstance(each.key, bytes)
        )

    def record(self, name_table: int) -> bytes:
        keys = self.keys
        to_required = [0] * (len(keys) + 1)
        for index in reversed(range(self.ordered)):
            to_required[index] = 0 if keys[index].required else to_required[index + 1] + 1
        required = [index for index, key in enumerate(keys) if key.required]
        optional = [index for index, key in enumerate(keys) if self.least and not key.required]
        numbers = {key.key: index for index, key in enumerate(keys)}
        record = [NodeKind.OBJECT, name_table, len(keys), self.ordered, self.least, self.most]
        record += (len(required), len(optional), len(self.classes), self.fresh_keys, self.slack)
        for index, key in enumerate(keys):
            record += (key.value, key.cost, key.required, to_required[index])
        for index, member in enumerate(self.classes):
            record += (int(member.key), member.value, member.cost, member.required << index)
        record += (*required, *sorted(optional, key=lambda index: keys[index].cost))
        return pack_words([*record, *(numbers.get(name, NONE) for name in self.names)])


@dataclass(frozen=True)
class ArrayRecord:
    """An array. For each state, `edges` has the choice of each item with the next state, cheapest first."""

    edges: Sequence[Sequence[tuple[int, int]]]
    accepts: Sequence[bool]
    costs: Sequence[int]
    least: int
    most: int
    prefix: int
    fill: int
    unique: int

    def record(self) -> bytes:
        firsts = accumulate(map(len, self.edges), initial=0)
        states = zip(firsts, [*self.accepts, 0], [*self.costs, 0], strict=True)
        header = [NodeKind.ARRAY, self.least, self.most, self.prefix, self.fill, self.unique, len(self.edges)]
        edges = (word for leaving in self.edges for edge in leaving for word in edge)
        return pack_words([*header, *(word for state in states for word in state), *edges])


class LexerState(NamedTuple):
    """A state of a lexer, with its edges as the lowest and highest code point and the next state."""

    edges: list[tuple[int, int, int]]
    accepts: bool
    fewest: int
    cost: int


def literals_record(texts: Sequence[bytes]) -> bytes:
    """Writes sorted spellings, each without its opening quote."""
    text = b"".join(texts)
    offsets = accumulate(map(len, texts), initial=0)
    return pack_words([NodeKind.LITERALS, len(texts), *offsets]) + text + bytes(-len(text) % 4)


def empty_choice() -> bytes:
    """Writes a choice that has no value. Its cost is above every budget, and no byte begins it."""
    return pack_words([NodeKind.CHOICE, NONE, 0, 0])


def node_sections(nodes: Sequence[bytes]) -> dict[str, bytes]:
    """Returns the sections that hold the records."""
    return {"INDX": pack_words(accumulate((len(node) // 4 for node in nodes), initial=0)), "NODE": b"".join(nodes)}


def grants_section(names: Sequence[str], roots: Sequence[int]) -> bytes:
    """Writes the GRNT section. A root's index has bit i set if `names[i]` is granted."""
    return pack_words([len(names), *roots]) + b"".join(name.encode() + b"\0" for name in names)


def read_grants(sections: Mapping[str, memoryview]) -> tuple[list[str], list[int]]:
    """Returns the names of the grants, and the root for each set of them."""
    if not (words := as_words(sections.get("GRNT", memoryview(b"")))):
        return [], [as_words(sections["META"])[0]]
    end = 1 + (1 << min(words[0], 16))
    return bytes(sections["GRNT"][4 * end :]).decode(errors="replace").split("\0")[: words[0]], list(words[1:end])


def unspelt(text: bytes) -> str:
    """Returns the string that a literal spells."""
    return str(json.loads(b'"' + text))


class Records:
    """An artifact's nodes, by number. `separator` is the bytes of a comma or a colon."""

    def __init__(self, data: Buffer) -> None:
        self.sections = read_sections(data)[1]
        meta = as_words(self.sections["META"])
        self.root: int = meta[0]
        self.separator: int = 1 + meta[1]
        self._index, self._words = as_words(self.sections["INDX"]), as_words(self.sections["NODE"])

    def __len__(self) -> int:
        return len(self._index) - 1

    def __getitem__(self, node: int) -> memoryview:
        return self._words[self._index[node] : self._index[node + 1]]

    def alternatives(self, choice: int) -> list[int]:
        return list(self[choice][4:])

    def texts(self, literals: int) -> list[bytes]:
        record = self[literals]
        offsets, text = record[2 : record[1] + 3], bytes(record[record[1] + 3 :])
        return [text[offsets[index] : offsets[index + 1]] for index in range(record[1])]

    def lexer_state(self, lexer: int, state: int) -> LexerState:
        record = self[lexer]
        at, count, targets, accepts, fewest, cost = record[LEXER_HEADER + LEXER_STATE * state :][:6]
        starts, slots = [*record[at : at + 2 * count : 2], _END_OF_CODE_POINTS], record[at + 1 : at + 2 * count : 2]
        edges = [(starts[n], starts[n + 1] - 1, record[targets + slot]) for n, slot in enumerate(slots) if slot != NONE]
        return LexerState(edges, bool(accepts), fewest, cost)

    def object(self, node: int) -> ObjectRecord:
        record = self[node]
        _, table, usable, ordered, least, most, _, _, class_count, fresh_keys, slack = record[:_OBJECT_HEADER]
        names = self.texts(table)
        name_of = dict(zip(record[len(record) - len(names) :], names, strict=True))
        rows = [record[_OBJECT_HEADER + 4 * index :][:4] for index in range(usable + class_count)]
        keys = [KeyRecord(name_of[index], row[0], row[1], bool(row[2])) for index, row in enumerate(rows[:usable])]
        classes = [KeyRecord(row[0], row[1], row[2], bool(row[3])) for row in rows[usable:]]
        return ObjectRecord(names, keys, ordered, classes, least, most, fresh_keys, slack)

    def array(self, node: int) -> ArrayRecord:
        record = self[node]
        count = record[6]
        states, words = record[_ARRAY_HEADER:][: 3 * count + 3], record[_ARRAY_HEADER + 3 * count + 3 :]
        edges = list(zip(words[::2], words[1::2], strict=True))
        leaving = [edges[states[3 * state] : states[3 * state + 3]] for state in range(count)]
        return ArrayRecord(leaving, [*map(bool, states[1:-3:3])], list(states[2:-3:3]), *record[1:6])
