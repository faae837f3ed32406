"""Helps an option classifier where the examples show that a field's value is simply the option that the text names.

A classifier on the whole text cannot tell "some soy milk" from "a lot of soy milk", and then the model must be asked.
That a text names no option counts less if it has a word that is not familiar, as that may be a misspelt option.
A named option counts only if the words beside it are familiar, because "oat milk" or "hold the milk" is not "milk".
"""

import math
import zlib
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from device_agent.fields.learning.alignment import AlignedExample
from device_agent.fields.reading.option_places import OptionPlace, option_places
from device_agent.fields.reading.passage import Passage
from device_agent.fields.slots import FieldPath, spell

MIN_NAMED = 15  # examples in which the text names the field's value
MAX_FAMILIAR = 1000
NOT_STATED = "null"

_AGREEMENT = 0.95
_SETTLING_ODDS = 50
_MIN_OVERRULED, _OVERRULED = 2, 0.2  # a number of examples, and a share of those that have the longer option
_BEFORE, _AFTER = 2, 1  # the words beside an option
_LEAST, _LEAST_IF_FAMILIAR = 0.02, 0.2  # the classifier's probability of the named outcome counts as at least this

_Option = tuple[FieldPath, str]


class Naming(NamedTuple):
    """The options of one field that a text names, and hashes of the words that name no option of any field."""

    options: set[str]
    neighbours: set[int]  # those beside these options
    other_words: set[int]


class NamedOptions(NamedTuple):
    """A field's options that are words, and the odds that one which the text names is its value. 1 is no help.

    `familiar` has hashes of the words that stood beside options in the examples, and never meant one of this field's.
    """

    options: Sequence[str] = ()
    odds: float = 1.0
    familiar: Collection[int] = ()
    is_nested: bool = False  # an example takes its value from inside another field's option

    def settled(self, naming: Naming | None) -> dict[str, float] | None:
        """Returns the probabilities if the text is so plain that no classifier could change the outcome."""
        if self.odds < _SETTLING_ODDS or not naming or len(naming.options) > 1 or not self._knows(naming.other_words):
            return None
        outcomes, doubt = [NOT_STATED, *map(spell, self.options)], 1 / (1 + self.odds)
        return dict.fromkeys(outcomes, doubt / len(self.options)) | {min(naming.options or [NOT_STATED]): 1 - doubt}

    def applied(self, chances: Mapping[str, float], naming: Naming | None) -> dict[str, float]:
        """Returns the probabilities of the outcomes, by their JSON text, given what the text names."""
        if self.odds == 1 or not naming or not self._knows(naming.neighbours):
            return dict(chances)
        if settled := self.settled(naming):
            return settled
        is_familiar = self._knows(naming.other_words)
        least, weights = _LEAST_IF_FAMILIAR if is_familiar else _LEAST, dict.fromkeys(map(spell, self.options), 0.0)
        weights |= chances
        odds = self.odds if naming.options or is_familiar else math.sqrt(self.odds)
        weights |= {each: max(weights[each], least) * odds for each in naming.options or [NOT_STATED]}
        total = sum(weights.values())
        return {each: weight / total for each, weight in weights.items()}

    def _knows(self, words: set[int]) -> bool:
        return words.issubset(self.familiar)


def named_in(passage: Passage, fields: Mapping[FieldPath, NamedOptions]) -> dict[FieldPath, Naming]:
    """Returns what the text names of each field.

    An option does not count if it is denied, or if it is a part of a longer one. A field is left out if the text leaves
    it unclear: if another field has the same words, or longer ones that the examples have filled both fields from.
    """
    found = option_places(passage, {path: field.options for path, field in fields.items()})
    words = {at: passage[span].lower() for at, span in enumerate(passage.words)}
    others = {at: zlib.crc32(word.encode()) for at, word in words.items() if word.isalnum()}
    named, near = {path: set[str]() for path in fields}, {path: set[int]() for path in fields}
    owners, unclear = Counter(span for _, span in {(each.path, each.span) for each in found}), set[FieldPath]()
    for path, option, span, inside in found:
        if path not in inside and (fields[path].is_nested if inside else owners[span] > 1):
            unclear.add(path)
        elif not (inside or passage.is_denied(span)):
            named[path].add(spell(option))
            near[path].update(range((own := passage.words_in(span)).start - _BEFORE, own.stop + _AFTER))
            for at in own:
                others.pop(at, None)
    hashes = set(others.values())
    return {
        path: Naming(named[path], {others[at] for at in near[path] if at in others}, hashes)
        for path in fields.keys() - unclear
    }


def without_stray_labels(examples: Sequence[AlignedExample]) -> list[AlignedExample]:
    """Leaves out the examples that take an option from inside a longer one, where others show that it is not meant.

    "A medium roast, large" shows that "medium roast" states no size. Labels made from word lists may say it does.
    """
    options, kept = _options_of(examples), list[tuple[AlignedExample, set[_Option]]]()
    nested, overruled = Counter[_Option](), Counter[_Option]()
    for example in examples:
        places = option_places(example.passage, options)
        stated = {(each.node.path, str(each.value)) for each in example.values if each.node.path in options}
        free, inner = {each[:2] for each in places if not each.inside}, _only_nested(places)
        nested.update(inner)
        overruled.update(each for each in inner if any(path == each[0] for path, _ in free))
        kept.append((example, inner & stated))
    stray = {each for each, count in overruled.items() if count >= max(_MIN_OVERRULED, _OVERRULED * nested[each])}
    return [example for example, taken in kept if not taken & stray]


def _only_nested(places: Sequence[OptionPlace]) -> set[_Option]:
    """Returns the options that the text names only inside other fields' options."""
    nested = {each[:2] for each in places if each.inside and each.path not in each.inside}
    return nested - {each[:2] for each in places if not each.inside}


def _options_of(examples: Sequence[AlignedExample]) -> dict[FieldPath, list[str]]:
    nodes = {each.node.path: each.node for example in examples for each in example.values if each.node.kind == "chosen"}
    single = (node for node in nodes.values() if None not in node.path)
    return {node.path: [each for each in node.options if isinstance(each, str)] for node in single}


def learn_named(examples: Sequence[AlignedExample]) -> dict[FieldPath, NamedOptions]:
    """Counts how often the named option is the value, in the examples that state or name one."""
    options, nested = _options_of(examples), set[FieldPath]()
    for example in examples if options else ():
        inner = _only_nested(option_places(example.passage, options))
        nested |= {each.node.path for each in example.values if (each.node.path, str(each.value)) in inner}
    fields = {path: NamedOptions(own, is_nested=path in nested) for path, own in options.items()}
    readings = [named_in(example.passage, fields) for example in examples] if fields else []
    for path, field in list(fields.items()):
        right, wrong, words, telling = 0, 0, Counter[int](), set[int]()
        for example, namings in zip(examples, readings, strict=True):
            if not (naming := namings.get(path)):
                continue
            stated = {spell(each.value) for each in example.values if each.node.path == path}
            if stated and stated == naming.options:
                right += 1
            elif stated or naming.options:
                wrong, telling = wrong + 1, telling | naming.other_words
            words.update(naming.other_words)
        if right >= max(MIN_NAMED, _AGREEMENT * (right + wrong)):
            familiar = sorted(words.keys() - telling, key=lambda word: (-words[word], word))[:MAX_FAMILIAR]
            fields[path] = field._replace(odds=(right + 1) / (wrong + 1), familiar=familiar)
    return fields
