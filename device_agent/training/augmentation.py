"""Makes more examples from a few, by giving each value of one example the words that another has for the same field."""

import random
from collections import defaultdict
from collections.abc import Sequence

from device_agent.fields.learning.alignment import AlignedExample, LabelledValue
from device_agent.fields.reading.passage import Passage
from device_agent.fields.slots import FieldPath, overlap

_SWAPPED = 0.7  # the share of values that get other words


class SpanSwapper:
    """A swapped example has only its spans right: other words may change what the whole text means."""

    def __init__(self, examples: Sequence[AlignedExample]) -> None:
        words = defaultdict[FieldPath, dict[str, None]](dict)
        for example in examples:
            for value in example.values:
                if value.span:
                    words[value.node.path][example.passage[value.span]] = None
        self._words = {path: list(each) for path, each in words.items()}

    def swapped(self, example: AlignedExample, chance: random.Random) -> AlignedExample:
        """Returns a new example. Values that share words keep them."""
        spans = [value.span for value in example.values if value.span]
        changes = {
            value.span: chance.choice(self._words[value.node.path])
            for value in example.values
            if value.span and sum(overlap(value.span, other) for other in spans) == 1 and chance.random() < _SWAPPED
        }
        text = example.passage.text
        for (start, end), words in sorted(changes.items(), reverse=True):
            text = text[:start] + words + text[end:]

        def moved(place: int) -> int:
            return place + sum(len(words) - (end - start) for (start, end), words in changes.items() if end <= place)

        values: list[LabelledValue] = [
            value._replace(span=(moved(value.span[0]), moved(value.span[1]))) for value in example.values if value.span
        ]
        passage = Passage(text)
        is_whole = all(value.span and passage.is_whole_words(value.span) for value in values)
        return AlignedExample(passage, None, values) if is_whole else example
