"""Splits a long text into overlapping windows, and merges what was read in them.

Each window owns a part of the text, and keeps only the candidates that start there. So a value that one window cuts
is whole in the next, and a value that two windows see counts once.
"""

import math
import re
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import NamedTuple

from device_agent.fields.slots import Candidate, ItemList, MemberMap, Reading, Slot, ValueSet, slots_of, spell

MAX_CANDIDATES = 12  # of one slot, over all windows

# A sentence, or else as much as fits up to a space or a comma, or else a fixed length.
_PIECE = r"(?s).{0,%d}?(?:[。！？；\n]|[.!?;]\s|\Z)|.{1,%d}[\s,，、]|.{1,%d}"


class TextWindow(NamedTuple):
    """Places in the whole text, in characters."""

    start: int
    end: int
    owns: range
    tokens: int


def split_text(text: str, count_tokens: Callable[[str], int], size: int) -> list[TextWindow]:
    """Returns windows of at most about `size` tokens, in which each repeats the last eighth of the one before."""
    if len(text) <= 8 * size and (tokens := count_tokens(text)) <= size:
        return [TextWindow(0, len(text), range(len(text) + 1), tokens)]
    pieces = [piece for piece in re.findall(_PIECE % ((max(4, size // 10),) * 3), text) if piece]
    places, tokens_before = [0, *accumulate(map(len, pieces))], [0, *accumulate(map(count_tokens, pieces))]
    windows, first, owned = [], 0, 0
    while owned < len(text):
        last = first + 1
        while last < len(pieces) and tokens_before[last + 1] - tokens_before[first] <= size:
            last += 1
        following = last
        while following > first + 1 and tokens_before[last] - tokens_before[following] < size // 8:
            following -= 1
        border = len(text) if last == len(pieces) else max(owned, (places[following] + places[last]) // 2)
        windows.append(
            TextWindow(places[first], places[last], range(owned, border), tokens_before[last] - tokens_before[first])
        )
        first, owned = following, border
    return windows


def move_into_text(reading: Reading, window: TextWindow, score: Callable[[Candidate], float]) -> None:
    """Makes a window's spans count from the start of the text, and drops what belongs to other windows."""
    if isinstance(reading, MemberMap):
        for part in reading.members.values():
            move_into_text(part, window, score)
        return
    for slot in slots_of(reading):
        for candidate in slot.candidates:
            if candidate.span:
                candidate.span = candidate.span[0] + window.start, candidate.span[1] + window.start
    if isinstance(reading, ItemList) and not reading.node.prefix:
        reading.items = [item for item in reading.items if _start(item, score, window.owns.start) in window.owns]
    else:
        for slot in slots_of(reading):
            slot.candidates = [each for each in slot.candidates if not each.span or each.span[0] in window.owns]


def merge(readings: Sequence[Reading], score: Callable[[Candidate], float]) -> Reading:
    """Merges the readings of one field from several windows."""
    first = readings[0]
    if isinstance(first, Slot):
        return _merge_slots([slot for reading in readings for slot in slots_of(reading)], score)
    if isinstance(first, ValueSet):
        slots = [slot for reading in readings for slot in slots_of(reading) if slot.candidates]
        if first.node.item and first.node.item.kind == "chosen":
            slots.sort(key=lambda slot: score(slot.candidates[0]))
            slots = list({spell(slot.candidates[0].value): slot for slot in slots}.values())
        return ValueSet(first.node, slots)
    if isinstance(first, ItemList):
        lists = [reading.items for reading in readings if isinstance(reading, ItemList)]
        fixed = len(first.node.prefix)
        columns = [[items[index] for items in lists if index < len(items)] for index in range(fixed)]
        rest = [item for items in lists for item in items[fixed:]]
        return ItemList(first.node, [*(merge(column, score) for column in columns if column), *rest])
    objects = [reading.members for reading in readings if isinstance(reading, MemberMap)]
    names = dict.fromkeys(name for members in objects for name in members)
    parts = {name: [members[name] for members in objects if name in members] for name in names}
    merged = {name: merge([p for p in each if type(p) is type(each[0])], score) for name, each in parts.items()}
    tag = merged.get(first.node.tag) if first.node.tag is not None else None
    if isinstance(tag, Slot) and tag.candidates and (branch := first.node.branch(max(tag.candidates, key=score).value)):
        tag.doubt_other_branches(first.node, branch)
        merged = {name: part for name, part in merged.items() if name in branch.members}
    return MemberMap(first.node, merged)


def _merge_slots(slots: Sequence[Slot], score: Callable[[Candidate], float]) -> Slot:
    candidates = sorted((each for slot in slots for each in slot.candidates), key=score)
    if slots[0].node.kind == "chosen":
        candidates = sorted({spell(each.value): each for each in candidates}.values(), key=score)
    for candidate in candidates:  # every window is another chance to see a value that is not there
        candidate.offset -= math.log(len(slots)) / 2
    return Slot(
        slots[0].node,
        candidates[-MAX_CANDIDATES:],
        slots[0].missed,
        is_too_deep=any(each.is_too_deep for each in slots),
    )


def _start(item: Reading, score: Callable[[Candidate], float], default: int) -> int:
    spans = (max(slot.candidates, key=score).span for slot in slots_of(item) if slot.candidates)
    return next((span[0] for span in spans if span), default)
