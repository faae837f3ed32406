"""`NumberMatcher` follows a model's own notation, and writes each finished item into the document's automaton.

    document  = item (separator item)* end-token
    item      = its numbers and its text, in the declared order

A text has no closing token: it ends with whatever comes next. A box without a text before it repeats the last label.
One lone space may come before a text, and on each side of a separator.
"""

import copy
import json
import operator
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from maskwire.errors import BudgetError, MaskwireError, TokenRejected
from maskwire.jsontools import jsontext
from maskwire.matching.grammar import Matcher
from maskwire.matching.vocabulary import Vocabulary
from maskwire.number_tokens.layout import Layout, Template
from maskwire.number_tokens.positions import Position
from maskwire.number_tokens.ranges import NumberRanges, next_item
from maskwire.number_tokens.texts import Flags, StringTokens, TextRule
from maskwire.tokenizers.number_runs import CORNERS, TEXT, TIMES, NumberTokens

_SLOTS = {name: slot for names in (TIMES, CORNERS) for slot, name in enumerate(names)}


@dataclass(frozen=True)
class Notation:
    """What all matchers of one `NumberGrammar` share."""

    vocabulary: Vocabulary
    numbers: NumberTokens
    layout: Layout
    tokens: StringTokens
    text: TextRule | None
    phrases: Mapping[str, Template]

    @property
    def repeats_text(self) -> bool:
        return self.numbers.order[0] == TEXT and not self.numbers.are_times


class _State(NamedTuple):
    position: Position  # after the last whole item
    items: tuple[bytes, ...]
    budget: int | None
    ranges: dict[tuple[int, ...], range]  # a cache for the next item, by the numbers that it has so far
    words: bytes = b""  # the JSON of the last text that ended
    step: int = 0  # in the declared order
    chosen: tuple[int, ...] = ()  # the item's numbers so far, in the declared order
    text: Matcher | None = None  # while a text is open
    is_separated: bool = False
    after_space: bool = False
    has_ended: bool = False


class NumberMatcher:
    """Tracks one document in a model's own tokens, and gives the mask for each. See `NumberGrammar.matcher`."""

    def __init__(
        self, notation: Notation, ranges: NumberRanges, position: Position, items: tuple[bytes, ...], budget: int | None
    ) -> None:
        self._notation, self._ranges, self._order = notation, ranges, notation.numbers.order
        self._slots = [_SLOTS[name] for name in self._order if name != TEXT]
        self._required = len(items) + ranges.required
        self._state = _State(position, items, budget, {})
        if budget is not None and ranges.required and budget < (needed := self._needed(self._state)):
            raise BudgetError(budget, needed)

    def fill_mask(self, words: Any) -> None:
        """Write the mask: token t is bit t % 32 of word t // 32."""
        target = _row(words, "words", "32-bit integers", "iu", self._notation.vocabulary.mask_words).view(np.uint8)
        bits = np.packbits(self.allowed(), bitorder="little")
        target[: len(bits)], target[len(bits) :] = bits, 0

    def apply(self, logits: Any) -> None:
        """Set the float32 logits of forbidden tokens to minus infinity."""
        row = _row(logits, "logits", "float32", "f", size := len(self._notation.vocabulary))
        np.putmask(row[:size], ~self.allowed(), -np.inf)
        row[size:] = -np.inf

    def allowed(self) -> Flags:
        """Return the mask as a new numpy array, with one boolean for each token."""
        notation, state = self._notation, self._state
        inside = notation.text.followers(state.text) if notation.text and state.text else None
        flags = np.zeros(len(notation.vocabulary), np.bool_) if inside is None else inside
        if (closed := self._closed(state)) is None:
            return flags
        flags[list(notation.vocabulary.eos_ids)] = self._may_end(closed)
        if not self._may_go_on(closed):
            return flags
        if self._takes_space(closed):
            flags[list(notation.tokens.spaces)] = True
        if self._needs_separator(closed):
            flags[list(notation.tokens.separators)] = True
            return flags
        if notation.text and self._order[closed.step] == TEXT:
            flags |= notation.text.starts(self._text_budget(closed))
        if self._takes_number(closed):
            indexes = self._range(closed)
            flags[notation.numbers.first + indexes.start : notation.numbers.first + indexes.stop] = True
        return flags

    def advance(self, token: int) -> None:
        """Take a token, or raise TokenRejected and stay put."""
        size, token = len(self._notation.vocabulary), operator.index(token)
        if not 0 <= token < size:
            raise TokenRejected(f"token {token} is outside this vocabulary of {size} tokens")
        if (state := self._after(self._state, token)) is None:
            raise TokenRejected(f"token {token} is not allowed after {len(self._state.items)} whole items")
        self._state = state if state.has_ended or state.budget is None else state._replace(budget=state.budget - 1)

    def copy(self) -> Self:
        """Return an independent matcher at the same place."""
        return copy.copy(self)  # a state never changes

    def __deepcopy__(self, memo: object) -> Self:
        return self.copy()

    @property
    def is_complete(self) -> bool:
        """Whether an end token is allowed."""
        return (closed := self._closed(self._state)) is not None and self._may_end(closed)

    @property
    def has_room(self) -> bool:
        """Whether the schema allows one more item, in the range of the number tokens."""
        return bool(self._range(self._whole_items()))

    @property
    def text(self) -> str:
        """The document's JSON. It raises MaskwireError unless the automaton accepts that as a whole document."""
        if not (self.is_complete and self._whole_items().position.ends_with(self._notation.layout.closing)):
            raise MaskwireError("the document is not complete")
        return self._spelt()

    @property
    def document(self) -> Any:
        """`text`, parsed."""
        return jsontext.loads(self.text)

    @property
    def partial(self) -> Any:
        """The document with the whole items so far. It may have fewer than the schema requires."""
        is_nothing = not self._whole_items().items and not self._notation.layout.opening.endswith(b"[")
        return None if is_nothing else jsontext.loads(self._spelt())

    def _spelt(self) -> str:
        layout = self._notation.layout
        return (layout.opening + b", ".join(self._whole_items().items) + layout.closing).decode()

    def _whole_items(self) -> _State:
        state = self._closed(self._state) or self._state
        return _State(state.position, state.items, state.budget, state.ranges)

    def _after(self, state: _State, token: int) -> _State | None:
        notation = self._notation
        if notation.text and state.text and (longer := notation.text.extend(state.text, token)):
            return state._replace(text=longer)
        if (closed := self._closed(state)) is None:
            return None
        if token in notation.vocabulary.eos_ids:
            return closed._replace(has_ended=True) if self._may_end(closed) else None
        if not self._may_go_on(closed):
            return None
        if token in notation.tokens.spaces:
            return closed._replace(after_space=True) if self._takes_space(closed) else None
        if self._needs_separator(closed):
            is_separator = token in notation.tokens.separators
            return closed._replace(is_separated=True, after_space=False) if is_separator else None
        if self._takes_number(closed) and (index := token - notation.numbers.first) in self._range(closed):
            step = closed.step + (self._order[closed.step] == TEXT)
            return self._stepped(closed._replace(step=step, chosen=(*closed.chosen, index)))
        if notation.text and self._order[closed.step] == TEXT:
            text = notation.text.begin(token, self._text_budget(closed))
            return closed._replace(text=text, after_space=False) if text else None
        return None

    def _closed(self, state: _State) -> _State | None:
        """Returns the state in which an open text has ended, or None if it cannot end here."""
        if not (self._notation.text and state.text):
            return state
        words = self._notation.text.finish(state.text)
        return None if words is None else self._stepped(state._replace(text=None, words=words))

    def _stepped(self, state: _State) -> _State | None:
        """Moves on after a number or a text. The automaton has the last word on a finished item."""
        if state.step + 1 < len(self._order):
            return state._replace(step=state.step + 1, after_space=False)
        notation, chosen = self._notation, dict(zip(self._slots, state.chosen, strict=True))
        template = notation.phrases[json.loads(state.words)] if notation.phrases else notation.layout.template
        item = template.fill([*self._ranges.values([chosen[slot] for slot in sorted(chosen)]), state.words])
        position = state.position.after(b", " + item if state.items else item)
        return position and _State(position, (*state.items, item), state.budget, {}, state.words)

    def _may_end(self, state: _State) -> bool:
        return not (state.step or state.is_separated or state.after_space) and len(state.items) >= self._required

    def _may_go_on(self, state: _State) -> bool:
        return not state.has_ended and self._spare(state) >= 0 and (bool(state.step) or bool(self._range(state)))

    def _needs_separator(self, state: _State) -> bool:
        return bool(self._notation.numbers.separator and state.items and not (state.step or state.is_separated))

    def _takes_space(self, state: _State) -> bool:
        is_there = self._order[state.step] == TEXT or (not state.step and state.is_separated)
        return (is_there or self._needs_separator(state)) and not state.after_space and self._spare(state) >= 1

    def _takes_number(self, state: _State) -> bool:
        return self._order[state.step] != TEXT or (self._notation.repeats_text and bool(state.words))

    def _range(self, state: _State) -> range:
        if state.chosen not in state.ranges:
            start, slot = next_item(state.position, len(state.items)), self._slots[len(state.chosen)]
            chosen = dict(zip(self._slots, state.chosen, strict=False))
            state.ranges[state.chosen] = (
                self._ranges.allowed(start, len(state.items), chosen, slot) if start else range(0)
            )
        return state.ranges[state.chosen]

    def _text_cost(self, *, has_words: bool) -> int:
        rule = self._notation.text
        return rule.least if rule and not (has_words and self._notation.repeats_text) else 0

    def _needed(self, state: _State) -> int:
        """Returns the fewest tokens that finish the next or the open item, and the required ones after it."""
        rest, own_text = self._order[state.step :], self._text_cost(has_words=bool(state.words))
        own = self._needs_separator(state) + sum(own_text if name == TEXT else 1 for name in rest)
        each = bool(self._notation.numbers.separator) + len(self._slots) + self._text_cost(has_words=True)
        return own + each * max(self._required - len(state.items) - 1, 0)

    def _spare(self, state: _State) -> float:
        return np.inf if state.budget is None else state.budget - self._needed(state)

    def _text_budget(self, state: _State) -> int | None:
        return None if state.budget is None else int(self._spare(state)) + self._text_cost(has_words=bool(state.words))


def _row(buffer: Any, name: str, what: str, kinds: str, size: int) -> Any:
    """Returns a flat view of a caller's buffer, under the same rules as `Matcher` has."""
    array = np.asarray(memoryview(buffer))
    if not (array.dtype.kind in kinds and array.itemsize == 4 and array.flags.writeable and array.flags.c_contiguous):
        raise TypeError(f"{name} must be a writable, contiguous buffer of {what}")
    if array.size != (array.shape or (0,))[-1] or array.size < size:
        raise ValueError(f"{name} must be a single row of at least {size} entries, not of shape {array.shape}")
    return array.reshape(-1)
