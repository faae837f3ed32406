"""`NumberGrammar` joins a compiled schema to a model that writes times or boxes as tokens."""

import math
import operator
from fractions import Fraction

from maskwire.errors import VocabularyError
from maskwire.jsontools.pointers import join_pointer
from maskwire.matching.grammar import Grammar
from maskwire.matching.vocabulary import Vocabulary
from maskwire.number_tokens.layout import Labels, Layout
from maskwire.number_tokens.matcher import Notation, NumberMatcher
from maskwire.number_tokens.places import MILLION, NumberTokensError, find_grids, find_place
from maskwire.number_tokens.positions import NO_TOKEN
from maskwire.number_tokens.ranges import NumberRanges, scale_of
from maskwire.number_tokens.texts import StringTokens, TextRule
from maskwire.tokenizers.number_runs import TEXT

_UNBOUNDED = 10**12 * MILLION  # the compiler gives a corner with no maximum a ceiling above this


class NumberGrammar:
    """A schema's grammar for a model whose `vocabulary` has number tokens. It is immutable and thread-safe.

    `grammar` may be compiled for any vocabulary. `labels` lists the texts that the model may write, or maps each to
    the label or the members that it means. Raises NumberTokensError if the schema cannot be written with these tokens.
    """

    def __init__(self, grammar: Grammar, vocabulary: Vocabulary | None = None, *, labels: Labels | None = None) -> None:
        self.grammar, self.vocabulary = grammar, grammar.vocabulary if vocabulary is None else vocabulary
        if (numbers := self.vocabulary.numbers) is None:
            raise VocabularyError("the vocabulary has no number tokens: declare them with Vocabulary.with_numbers")
        self.place = find_place(grammar, are_times=numbers.are_times)
        self._grids = find_grids(grammar, are_times=numbers.are_times)
        layout = Layout(grammar, self.place, labels, has_text=TEXT in numbers.order)
        phrases = layout.other_spellings | layout.labels
        for phrase in phrases:
            is_text = isinstance(phrase, str) and phrase and phrase == phrase.encode(errors="replace").decode().strip()
            if not is_text or (numbers.separator and numbers.separator in phrase):
                raise NumberTokensError(f"the label {phrase!r:.80} must be a text without a separator or outer spaces")
        unusable = bytes(byte for byte, token in enumerate(layout.start.byte_tokens) if token == NO_TOKEN)
        tokens, text = StringTokens.of(self.vocabulary, unusable), None
        if TEXT in numbers.order:
            text = TextRule.one_of(tokens, phrases) if phrases else TextRule.of_node(tokens, grammar, layout.lexer)
        self._notation = Notation(self.vocabulary, numbers, layout, tokens, text, phrases)

    @property
    def labels(self) -> tuple[str, ...]:
        """The phrases that the model may write, for its prompt. It is empty if the text is not one of a list."""
        return tuple(self._notation.layout.labels)

    def matcher(
        self,
        max_tokens: int | None = None,
        *,
        size: tuple[int, int] | None = None,
        window: tuple[float, float] | None = None,
        after: NumberMatcher | None = None,
    ) -> NumberMatcher:
        """Start a document. With `max_tokens`, it is complete within that many tokens, whichever are chosen.

        `size` is the image's width and height, for integer boxes. By default those are the maxima of x2 and y2.

        `window` is the part of a recording that the model hears, from and to, in seconds. An end token then ends only
        the window, after any whole segment. `after` is the matcher of the previous window, whose segments are kept.
        """
        notation, numbers = self._notation, self._notation.numbers
        if max_tokens is not None and (max_tokens := operator.index(max_tokens)) < 0:
            raise ValueError(f"max_tokens is {max_tokens}; it cannot be negative")
        if size if numbers.are_times else (window or after):
            raise ValueError("size is only for boxes, and window and after are only for times")
        if after and after._notation is not notation:
            raise ValueError("after must be a matcher of the same NumberGrammar")
        lowest, step, count = _exact(numbers.lowest), _exact(numbers.step), numbers.count
        if window:
            if not 0 <= window[0] <= window[1] < math.inf:
                raise ValueError(f"window must be two times in seconds, from 0 and in order, not {window!r:.80}")
            lowest += _exact(window[0])
            count = min(count, max(math.floor((_exact(window[1]) - lowest) / step) + 1, 0))
        factors = [self.place.per_second] * 2 if numbers.are_times else 2 * self._box_size(size)
        scales = [scale_of(grid, lowest * each, step * each) for grid, each in zip(self._grids, factors, strict=True)]
        position, items = after._whole_items()[:2] if after else (notation.layout.start, ())
        ranges = NumberRanges(notation.layout, scales, count, position, len(items), to_end=window is None)
        return NumberMatcher(notation, ranges, position, items, max_tokens)

    def _box_size(self, size: tuple[int, int] | None) -> list[int]:
        if size is not None and not (len(size) == 2 and all(operator.index(side) > 0 for side in size)):
            raise ValueError(f"size must be a width and a height in pixels, not {size!r:.80}")
        box = self.place.item.at(join_pointer("", *self.place.numbers[0]))
        if "bbox_xyxy_norm" in box.summary.values_of("format"):
            return [1, 1]
        if size is None and max(grid.high for grid in self._grids) >= _UNBOUNDED:
            raise NumberTokensError("the box has integer corners with no maximum: pass the image's size")
        return [int(side) for side in size or (grid.high // MILLION for grid in self._grids[2:])]


def _exact(number: float) -> Fraction:
    return Fraction(repr(float(number)))
