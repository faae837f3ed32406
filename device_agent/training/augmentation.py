"""Makes the texts that a LoRA is tuned on: the examples, cut to size, and copies of them with other values.

A copy gives each value the words that another example has for the same field.
"""

import random
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from device_agent.fields.learning.alignment import AlignedExample, LabelledValue
from device_agent.fields.reading.passage import Passage
from device_agent.fields.slots import FieldPath, TextSpan, contains, overlap
from device_agent.fields.windows import split_text

MAX_PIECE_TOKENS = 200
_SWAPPED = 0.7  # the share of a copy's values that get other words


@dataclass(frozen=True)
class TuningText:
    """A text with its values. One that was cut or changed may mean something else, so only its spans are known."""

    example: AlignedExample
    is_whole: bool = True


def pieces(example: AlignedExample, count_tokens: Callable[[str], int]) -> Iterator[TuningText]:
    """Yields a short example whole, and a long one in parts. A part that cuts a value is left out."""
    values = list(map(example.with_option_span, example.values))
    if len(windows := split_text(example.passage.text, count_tokens, MAX_PIECE_TOKENS)) == 1:
        yield TuningText(AlignedExample(example.passage, None, values))
        return
    for start, end, _, _ in windows:
        touched = [(value, value.span) for value in values if value.span and overlap(value.span, (start, end))]
        passage = Passage(example.passage.text[start:end])
        if passage.words and all(contains((start, end), span) for _, span in touched):
            moved = [value._replace(span=(span[0] - start, span[1] - start)) for value, span in touched]
            yield TuningText(AlignedExample(passage, None, moved), is_whole=False)


class SpanSwapper:
    """`spelled` has the fields whose every value is in its text. Of the options, only theirs are swapped."""

    def __init__(self, texts: Sequence[TuningText]) -> None:
        values = [(text.example.passage, value) for text in texts for value in text.example.values]
        unspelled = {value.node.path for _, value in values if not value.span and value.node.kind == "chosen"}
        self.spelled = {value.node.path for _, value in values if value.span} - unspelled
        known = defaultdict[FieldPath, dict[str, LabelledValue]](dict)
        for passage, value in values:
            if value.span and value.node.path in self.spelled:
                known[value.node.path][passage[value.span]] = value
        self._known = {path: list(each.items()) for path, each in known.items()}

    def swapped(self, text: TuningText, chance: random.Random) -> TuningText:
        """Returns a copy, or the text itself if it has nothing to swap. Values that share words keep them."""
        placed = [(each, each.span) for each in text.example.values if each.span and each.node.path in self.spelled]
        changes: dict[TextSpan, tuple[str, LabelledValue]] = {
            span: chance.choice(self._known[value.node.path])
            for value, span in placed
            if sum(overlap(span, other) for _, other in placed) == 1 and chance.random() < _SWAPPED
        }
        words = text.example.passage.text
        for (start, end), (new, _) in sorted(changes.items(), key=lambda change: change[0], reverse=True):
            words = words[:start] + new + words[end:]

        def moved(place: int) -> int:
            return place + sum(len(new) - (end - start) for (start, end), (new, _) in changes.items() if end <= place)

        passage, spans = Passage(words), [(moved(start), moved(end)) for _, (start, end) in placed]
        if not changes or not all(map(passage.is_whole_words, spans)):
            return text
        values = [changes[span][1] if span in changes else value for value, span in placed]
        values = [value._replace(span=span) for value, span in zip(values, spans, strict=True)]
        return TuningText(AlignedExample(passage, None, values), is_whole=False)
