"""Finds where a schema has its timed segments or its boxes, and how the automaton counts their numbers."""

import re
from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

from maskwire.errors import SchemaError
from maskwire.inspection.field_tree import MAX_FIELDS, FieldNode, field_tree
from maskwire.jsontools.pointers import join_pointer
from maskwire.matching.grammar import Grammar
from maskwire.matching.records import NodeKind, Records
from maskwire.validator.multimodal import BOX_FORMATS

MILLION = 10**6

_MILLISECONDS = re.compile(r"(?i:(?<![a-z])ms\b|\bmsec|millis|毫秒)|[a-z]Ms\b")


class NumberTokensError(SchemaError):
    """A schema cannot be written with a vocabulary's number tokens."""

    def __str__(self) -> str:
        return self.reason


class Grid(NamedTuple):
    """The values of one number are multiples of `unit`, up to `high`. Both are in millionths."""

    unit: int
    high: int

    def spell(self, numerator: int, denominator: int = 1) -> bytes:
        """Returns the JSON of the multiple of `unit` that is nearest to a fraction of millionths."""
        divisor = denominator * self.unit
        whole, decimals = divmod((2 * numerator + divisor) // (2 * divisor) * self.unit, MILLION)
        return (b"%d.%06d" % (whole, decimals)).rstrip(b"0") if decimals else b"%d" % whole


@dataclass(frozen=True)
class Place:
    """An *item* is one segment, or one box with its label. `numbers` and `text` are paths from the item."""

    root: FieldNode
    array: FieldNode | None  # None if the document is one item
    item: FieldNode
    numbers: tuple[tuple[str, ...], ...]  # the start and the end, or the box
    text: tuple[str, ...] | None

    @property
    def pointer(self) -> str:
        """The JSON Pointer of the array of items."""
        return pointer_of(self.array or self.item)

    @property
    def per_second(self) -> int:
        """Times are in seconds, unless the name or the description of a time says milliseconds."""
        words = (words for (name,) in self.numbers for words in (name, self.item.child(name).description))
        return 1000 if any(map(_MILLISECONDS.search, words)) else 1


def pointer_of(node: FieldNode) -> str:
    return join_pointer("", *("*" if step is None else step for step in node.path))


def has_segments(root: FieldNode) -> bool:
    """Returns whether a schema has timed segments anywhere."""
    return bool(_search(root, are_times=True))


def find_place(grammar: Grammar, *, are_times: bool) -> Place:
    """Returns the one place for segments or boxes. Raises NumberTokensError."""
    what = "an array with timed_segments" if are_times else f"a box (the format {' or '.join(BOX_FORMATS)})"
    found = [] if grammar.schema is None else _search(field_tree(grammar.schema, grammar.references), are_times)
    if len(found) != 1:
        has = f"it has {len(found)}: {', '.join(map(pointer_of, found[:4]))}" if found else "it has none"
        raise NumberTokensError(f"the schema must have {what} in exactly one place, but {has}")
    chain = found
    while chain[0].parent:
        chain.insert(0, chain[0].parent)
    node, arrays = chain[-1], [each for each in chain[:-1] if each.item or each.prefix]
    arrays += [node] * are_times
    if len(arrays) > 1:
        raise NumberTokensError(f"{pointer_of(arrays[1])} is an array within an array, which the model cannot fill")
    array = arrays[0] if arrays else None
    if array and (array.prefix or array.summary.values_of("contains")):
        raise NumberTokensError(f"all items of {_named(array)} must have one schema, without prefixItems or contains")
    item = array.child(0) if array else node.parent or node
    if not are_times:
        path = tuple(str(step) for step in node.path[len(item.path) :])
        return Place(chain[0], array, item, (path,), _label_of(item))
    settings = [each for each in node.summary.values_of("timed_segments") if isinstance(each, dict)]
    names = {role: name for each in settings for role, name in each.items()}
    start, end, text = (names.get(role, role) for role in ("start", "end", "text"))
    has_text = text in item.members or "min_text_length" in names
    return Place(chain[0], array, item, ((start,), (end,)), (text,) if has_text else None)


def find_grids(grammar: Grammar, *, are_times: bool) -> list[Grid]:
    """Returns the grid of each number of an item, in the document's order. Raises NumberTokensError."""
    records = Records(grammar._data)
    kinds = set()
    for node in range(len(records)):
        if are_times and records[node][0] == NodeKind.OBJECT:
            choices = [key.value for key in records.object(node).keys]
        elif not are_times and records[node][0] == NodeKind.ARRAY:
            choices = [value for leaving in records.array(node).edges for value, _ in leaving]
        else:
            continue
        values = (records[each] for choice in choices for each in records.alternatives(choice))
        if numbers := tuple(tuple(each[4:9]) for each in values if each[0] == NodeKind.ORDERED):
            kinds.add(numbers)
    if not kinds:
        keyword = "timed_segments" if are_times else "the format of the box"
        raise NumberTokensError(f"the masks do not enforce {keyword}: it is deferred, or no item is valid")
    if len(kinds) > 1 and not are_times:  # the compiler has checked the times; they differ only in their ceilings
        raise NumberTokensError("every kind of item must have the same bounds on its box")
    latest = max(kinds, key=lambda numbers: numbers[-1][::-1])
    return [Grid(unit, upper << 32 | lower) for unit, _, _, lower, upper in latest]


def _named(node: FieldNode) -> str:
    return pointer_of(node) or "the document"


def _search(root: FieldNode, are_times: bool) -> list[FieldNode]:
    found, queue = [], deque([root])
    for _ in range(MAX_FIELDS):
        if not queue:
            break
        summary = (node := queue.popleft()).summary
        is_timed = any(each is not False for each in summary.values_of("timed_segments"))
        if is_timed if are_times else any(each in BOX_FORMATS for each in summary.values_of("format")):
            found.append(node)
        elif not node.recursion and (summary.members or summary.item or summary.prefix):
            queue += [*node.members.values(), *node.prefix, *filter(None, [node.item])]
    return found


def _label_of(item: FieldNode) -> tuple[str] | None:
    """The label is the member "label", or else the only required string, or else the only string."""
    strings = [
        name
        for name, node in item.members.items()
        if "string" in node.summary.likely_types or sum(isinstance(each, str) for each in node.options) > 1
    ]
    required = [name for name in strings if item.members[name].required]
    names = ["label"] if "label" in item.members else required or strings
    return (names[0],) if len(names) == 1 else None
