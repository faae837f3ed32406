"""Finds which number tokens the automaton allows next, by binary search: about log2(count) trials for each number.

A later token stands for a greater number, and each number must lie in one range, so the allowed tokens are one range
too. Its upper end does not depend on the earlier numbers, and is found once: it is the number in the *latest* item
after which the required items still fit. A trial writes a whole item, in which the numbers that the model has not
given yet are those of the latest item. So the model may write its numbers in another order than the document has them.
"""

from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from functools import cache

from maskwire.number_tokens.layout import Layout
from maskwire.number_tokens.places import MILLION, Grid, NumberTokensError
from maskwire.number_tokens.positions import Position

# Gives the JSON of the number that the token with this index in the run stands for.
Scale = Callable[[int], bytes]


def scale_of(grid: Grid, lowest: Fraction, step: Fraction) -> Scale:
    """Token n stands for `lowest + n * step`, rounded to the schema's grid."""
    denominator = lowest.denominator * step.denominator
    first, each = (int(value * denominator * MILLION) for value in (lowest, step))
    return cache(lambda index: grid.spell(first + index * each, denominator))


def next_item(position: Position, written: int) -> Position | None:
    """Returns where the next item would begin, after so many items."""
    return position.after(b", ") if written else position


class NumberRanges:
    """The ranges for the items after `position`. With `to_end`, `required` counts those that the document needs."""

    def __init__(
        self, layout: Layout, scales: Sequence[Scale], count: int, position: Position, written: int, *, to_end: bool
    ) -> None:
        self._layout, self._scales, self._count, self._written = layout, scales, count, written
        must_go_on = to_end and not position.ends_with(layout.closing)
        earliest: list[tuple[Position, list[int]]] = []
        while not earliest or (must_go_on and not position.ends_with(layout.closing)):
            start = next_item(position, written + len(earliest))
            numbers = self._earliest(start) if start else None
            if not (start and numbers and (after := start.after(self.spell(numbers)))):
                if must_go_on:
                    problem = f"only {len(earliest)} fit" if earliest else "none fits"
                    raise NumberTokensError(f"these tokens cannot write the items that the schema requires: {problem}")
                break
            earliest.append((start, numbers))
            position = after
        self.required = len(earliest) * must_go_on
        self._latest: list[list[int]] = []
        for start, numbers in reversed(earliest):
            following = b", " + self.spell(self._latest[-1]) if self._latest else b""
            self._latest.append(self._raised(start, numbers, following))
        self._latest.reverse()

    def spell(self, numbers: Sequence[int]) -> bytes:
        """Returns an item with these tokens' numbers, and some text that is allowed."""
        return self._layout.template.fill([*self.values(numbers), self._layout.sample_text])

    def values(self, numbers: Sequence[int]) -> list[bytes]:
        return [scale(index) for scale, index in zip(self._scales, numbers, strict=True)]

    def allowed(self, start: Position, written: int, chosen: Mapping[int, int], slot: int) -> range:
        """Returns the indexes that the number `slot` may have in the item at `start`, given those in `chosen`."""
        if not self._latest:
            return range(0)
        latest = self._latest[min(written - self._written, len(self._latest) - 1)]
        numbers, stop = [chosen.get(each, index) for each, index in enumerate(latest)], latest[slot] + 1

        def fits(index: int) -> bool:
            numbers[slot] = index
            return start.after(self.spell(numbers)) is not None

        return range(bisect_left(range(stop), True, key=fits), stop)

    def _earliest(self, position: Position | None) -> list[int] | None:
        """Returns the least numbers of an item, or None if no item fits."""
        numbers, parts = list[int](), self._layout.template.parts
        for part, following in zip(parts, [*parts[1:], b""], strict=True):
            if position is None:
                return None
            if isinstance(part, bytes) or part < 0:
                position = position.after(part if isinstance(part, bytes) else self._layout.sample_text)
                continue
            assert isinstance(following, bytes)
            if (least := self._least(position, self._scales[part], following[:1])) is None:
                return None
            numbers.append(least)
            position = position.after(self._scales[part](least))
        return numbers

    def _least(self, position: Position, scale: Scale, ending: bytes) -> int | None:
        def fits(index: int) -> bool:
            return 0 <= index < self._count and position.after(scale(index) + ending) is not None

        # The automaton names one allowed number. If any token is allowed, then so is a neighbour of that number.
        known = float(position.shortest_lexeme())
        above = bisect_left(range(self._count), known, key=lambda index: float(scale(index)))
        inside = next(filter(fits, (above, above - 1)), None)
        return None if inside is None else bisect_left(range(inside), True, key=fits)

    def _raised(self, start: Position, numbers: list[int], following: bytes) -> list[int]:
        """Raises each number of an item as far as the automaton allows, from the last to the first."""
        for slot in reversed(range(len(numbers))):

            def is_too_high(index: int, slot: int = slot) -> bool:
                return start.after(self.spell([*numbers[:slot], index, *numbers[slot + 1 :]]) + following) is None

            numbers[slot] = bisect_left(range(self._count), True, lo=numbers[slot], key=is_too_high) - 1
        return numbers
