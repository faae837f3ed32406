"""Tells a command that is complete from one that may go on after a pause, as "Turn off the lights ... in the hall"."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache

from device_agent.generation.spoken.expectation import MIN_EXAMPLES
from device_agent.generation.spoken.leftovers import stems_of
from maskwire.inspection.field_tree import FieldNode, leaves_of

Stems = tuple[str, ...]

_NUMBER: Stems = ("#",)


class Endings:
    """Knows from the examples' `texts` which fields go with each option."""

    def __init__(self, root: FieldNode, texts: Sequence[str]) -> None:
        leaves = [each for each in leaves_of(root) if not (each.kind == "chosen" and each.is_constant)]
        self._is_open = not all(map(_is_named_in_one_place, leaves))
        self._fields = defaultdict[Stems, set[FieldNode]](set)
        for leaf in leaves:
            for option in (each for each in leaf.options if isinstance(each, str)):
                self._fields[stems_of(option.replace("_", " "))].add(leaf)
            if leaf.kind == "converted":
                self._fields[_NUMBER].add(leaf)
        self._all, self._longest = set(leaves), max(map(len, self._fields), default=0)
        self._beside: dict[Stems, set[FieldNode]] = {}
        for text in texts if len(texts) >= MIN_EXAMPLES else ():
            values = set(self._values(text))
            for value in values:
                self._beside.setdefault(value, set()).update(*(self._fields[each] for each in values))

    def may_go_on(self, text: str) -> bool:
        """Returns whether `text` lacks a field that goes with each of its values."""
        lacking = set(self._all)
        for value in self._values(text):
            # A value that fits several fields fills only one of them.
            named = self._fields[value] if len(self._fields[value]) == 1 else set()
            lacking = (lacking - named) & self._beside.get(value, self._all)
        return self._is_open or bool(lacking)

    def _values(self, text: str) -> Iterator[Stems]:
        stems, at = stems_of(text), 0
        while at < len(stems):
            runs = (stems[at : at + length] for length in range(self._longest, 0, -1))
            if found := next((run for run in runs if run in self._fields), ()):
                yield found
            elif stems[at][0].isdigit() and _NUMBER in self._fields:
                yield _NUMBER
            at += max(1, len(found))


endings_of = lru_cache(8)(Endings)


def _is_named_in_one_place(leaf: FieldNode) -> bool:
    """More words can always be added to free text, a date or a list."""
    is_number = leaf.kind == "converted" and leaf.target in ("integer", "number")
    return None not in leaf.path and (is_number or leaf.kind == "chosen")
