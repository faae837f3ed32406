"""Helps an option classifier where the examples show that a field's value is simply the option that the text names.

A classifier on the whole text cannot tell "some soy milk" from "a lot of soy milk", and then the model must be asked.
That a text names no option counts only if all its other words are familiar, because a new one may be a misspelt option.
"""

import zlib
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from device_agent.fields.learning.alignment import AlignedExample
from device_agent.fields.reading.passage import Passage
from device_agent.fields.slots import FieldPath, contains, spell

MIN_NAMED = 15  # examples in which the text names the field's value
MAX_FAMILIAR = 1000
NOT_STATED = "null"

_AGREEMENT = 0.95
_LEAST, _LEAST_IF_FAMILIAR = 0.02, 0.2  # the classifier's probability of the named outcome counts as at least this


class NamedOptions(NamedTuple):
    """A field's options that are words, and the odds that one which the text names is its value. 1 is no help.

    `familiar` has hashes of the words that stood beside options in the examples, and never meant one of this field's.
    """

    options: Sequence[str] = ()
    odds: float = 1.0
    familiar: Collection[int] = ()

    def applied(self, chances: Mapping[str, float], named: set[str] | None, other_words: set[int]) -> dict[str, float]:
        """Returns the probabilities of the outcomes, by their JSON text, given that the text names `named`."""
        if self.odds == 1 or named is None:
            return dict(chances)
        is_familiar = other_words.issubset(self.familiar)
        least, weights = _LEAST_IF_FAMILIAR if is_familiar else _LEAST, dict.fromkeys(map(spell, self.options), 0.0)
        weights |= chances
        weights |= {each: max(weights[each], least) * self.odds for each in named or [NOT_STATED] * is_familiar}
        total = sum(weights.values())
        return {each: weight / total for each, weight in weights.items()}


def named_in(passage: Passage, fields: Mapping[FieldPath, NamedOptions]) -> tuple[dict[FieldPath, set[str]], set[int]]:
    """Returns each field's options that the text names, and the hashes of its other words.

    An option does not count if it is denied, or if it is a part of a longer one. If that one is another field's, as
    with "medium" in "medium roast", the words may mean both, so the field is left out.
    """
    text = passage.text.lower()
    phrases = ((path, each, each.replace("_", " ")) for path, field in fields.items() for each in field.options)
    found = [
        (path, option, span)
        for path, option, phrase in phrases
        if phrase.lower() in text
        for span in passage.places_of(phrase, any_case=True)
    ]
    named, others, unclear = {path: set[str]() for path in fields}, set(passage.words), set[FieldPath]()
    owners = {(path, span) for path, _, span in found}
    for path, option, span in found:
        around = {owner for owner, other in owners if contains(other, span) and (owner, other) != (path, span)}
        if around and path not in around:
            unclear.add(path)
        elif not (around or passage.is_denied(span)):
            named[path].add(spell(option))
            others -= {passage.words[at] for at in passage.words_in(span)}
    named = {path: options for path, options in named.items() if path not in unclear}
    return named, {zlib.crc32(word.lower().encode()) for word in map(passage.__getitem__, others) if word.isalnum()}


def learn_named(examples: Sequence[AlignedExample]) -> dict[FieldPath, NamedOptions]:
    """Counts how often the named option is the value, in the examples that state or name one."""
    nodes = {each.node.path: each.node for example in examples for each in example.values if each.node.kind == "chosen"}
    fields = {
        path: NamedOptions([each for each in node.options if isinstance(each, str)])
        for path, node in nodes.items()
        if None not in path
    }
    readings = [named_in(example.passage, fields) for example in examples] if fields else []
    for path, field in list(fields.items()):
        right, wrong, words, telling = 0, 0, Counter[int](), set[int]()
        for example, (named, others) in zip(examples, readings, strict=True):
            if path not in named:
                continue
            stated = {spell(each.value) for each in example.values if each.node.path == path}
            if stated and stated == named[path]:
                right += 1
            elif stated or named[path]:
                wrong, telling = wrong + 1, telling | others
            words.update(others)
        if right >= max(MIN_NAMED, _AGREEMENT * (right + wrong)):
            familiar = sorted(words.keys() - telling, key=lambda word: (-words[word], word))[:MAX_FAMILIAR]
            fields[path] = NamedOptions(field.options, (right + 1) / (wrong + 1), familiar)
    return fields
