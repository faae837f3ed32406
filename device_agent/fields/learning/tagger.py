"""A span tagger and option classifiers, trained on the examples in seconds, with no change to the model.

Each word's vector is first expressed by its likeness to at most `MAX_LANDMARKS` words of the examples (the Nyström
method). So training grows linearly with the examples, and a held-out fold needs no further run of the model.
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from device_agent.fields.learning import crf
from device_agent.fields.learning.alignment import AlignedExample
from device_agent.fields.learning.crf import Labels, Matrix
from device_agent.fields.learning.named_options import NOT_STATED, NamedOptions, learn_named, named_in
from device_agent.fields.learning.word_features import States, WordScale
from device_agent.fields.reading.passage import Passage
from device_agent.fields.slots import FieldPath, Tags, overlap, spell

MAX_LANDMARKS = 1000
FOLDS = 7
_DECAY, _OPTION_DECAY = 0.05, 0.05

_Key = TypeVar("_Key")


@dataclass(frozen=True)
class SpanHead:
    """Tags fields whose values never overlap in the examples."""

    paths: list[FieldPath]
    weights: Matrix
    transitions: Matrix


@dataclass(frozen=True)
class OptionHead:
    """Chooses among one field's options. The first is "not stated"."""

    path: FieldPath
    options: list[str]
    weights: Matrix
    named: NamedOptions = NamedOptions()  # noqa: RUF009 (a tuple)


@dataclass(frozen=True)
class Tagger:
    """A trained tagger. `centre` is the mean vector of the examples' texts."""

    scale: WordScale
    centre: Matrix
    span_heads: list[SpanHead]
    option_heads: list[OptionHead]

    def tag(self, passage: Passage, states: States) -> Tags:
        """Returns the probabilities of spans and options for one text."""
        vectors = self.scale.vectors(passage, states)
        return _tags(self.span_heads, self.option_heads, passage, vectors, text_vector(vectors.mean(0), self.centre))

    def tag_without_states(self, passage: Passage) -> Tags | None:
        """Returns what `tag` would, if the options that the text names settle every field. That needs no model."""
        if self.span_heads or not self.option_heads:
            return None
        tags, named = Tags(), named_in(passage, {each.path: each.named for each in self.option_heads})
        for head in self.option_heads:
            if not (chances := head.named.settled(named.get(head.path))):
                return None
            tags.options[head.path] = {option: chance for option, chance in chances.items() if option != NOT_STATED}
        return tags


def mean_tags(one: Tags, other: Tags) -> Tags:
    """Returns the mean of two taggers' probabilities. A field that only one of them knows is left out."""

    def mean(first: dict[FieldPath, dict[_Key, float]], second: dict[FieldPath, dict[_Key, float]]) -> Any:
        both = ((path, first[path], second[path]) for path in first if path in second)
        return {path: {key: (a.get(key, 0.0) + b.get(key, 0.0)) / 2 for key in a | b} for path, a, b in both}

    return Tags(mean(one.spans, other.spans), mean(one.options, other.options))


def shared_spans(examples: Sequence[AlignedExample]) -> set[frozenset[FieldPath]]:
    """Returns the pairs of fields that the examples fill from the same words, and not just by a rare accident."""
    together, sharing = Counter[frozenset[FieldPath]](), Counter[frozenset[FieldPath]]()
    for example in examples:
        placed = [each for each in map(example.with_option_span, example.values) if each.span]
        for one, other in itertools.combinations(placed, 2):
            together[pair := frozenset((one.node.path, other.node.path))] += 1
            sharing[pair] += overlap(one.span, other.span)
    return {pair for pair, count in sharing.items() if len(pair) == 2 and count >= 0.2 * together[pair]}


def train_tagger(
    examples: Sequence[AlignedExample], states: Sequence[States], check: Callable[[], None], folds: int = FOLDS
) -> tuple[Tagger, list[Tags]]:
    """Returns the tagger, and for each example the tags from a tagger that was trained without it."""
    sample = np.vstack(states)[:: max(1, sum(map(len, states)) // 4000)].astype(np.float32)
    scale = WordScale(sample.mean(0), sample.std(0) + 1e-3)

    def vectors() -> "itertools.starmap[Matrix]":  # made again for each use, as they take much memory
        return itertools.starmap(scale.vectors, zip((each.passage for each in examples), states, strict=True))

    landmarks, means = _landmarks(examples), []
    rows = []
    for index, each in enumerate(vectors()):
        rows.append(each[landmarks[index]])
        means.append(each.mean(0))
    word_basis, centre = principal_directions(np.vstack(rows)), np.mean(means, 0)
    words = [each @ word_basis for each in vectors()]
    texts = np.stack([text_vector(mean, centre) for mean in means])
    text_basis = principal_directions(texts[:MAX_LANDMARKS])
    texts = texts @ text_basis

    def heads(kept: Sequence[int]) -> tuple[list[SpanHead], list[OptionHead]]:
        check()
        chosen = [examples[index] for index in kept]
        return _span_heads(chosen, np.vstack([words[index] for index in kept])), _option_heads(
            chosen, texts[list(kept)]
        )

    held_out, folds = [Tags()] * len(examples), min(folds, len(examples))
    for fold in range(folds):
        span_heads, option_heads = heads([index for index in range(len(examples)) if index % folds != fold])
        for index in range(fold, len(examples), folds):
            held_out[index] = _tags(span_heads, option_heads, examples[index].passage, words[index], texts[index])
    span_heads, option_heads = heads(range(len(examples)))
    span_heads = [SpanHead(each.paths, word_basis @ each.weights, each.transitions) for each in span_heads]
    option_heads = [replace(each, weights=text_basis @ each.weights) for each in option_heads]
    return Tagger(scale, centre, span_heads, option_heads), held_out


def _landmarks(examples: Sequence[AlignedExample]) -> dict[int, list[int]]:
    """Picks words of each example. Where there are too many, those of values are more likely to be picked."""
    words, sizes = [], []
    for index, example in enumerate(examples):
        in_values = {word for each in example.values if each.span for word in example.passage.words_in(each.span)}
        words += [(index, word) for word in range(len(example.passage.words))]
        sizes += [3.0 if word in in_values else 1.0 for word in range(len(example.passage.words))]
    picked = np.random.default_rng(0).choice(
        len(words), min(len(words), MAX_LANDMARKS), False, np.array(sizes) / sum(sizes)
    )
    landmarks = defaultdict[int, list[int]](list)
    for index, word in (words[at] for at in sorted(picked)):
        landmarks[index].append(word)
    return landmarks


def principal_directions(landmarks: Matrix) -> Matrix:
    """Returns orthonormal columns that span the landmarks, along their principal directions."""
    sizes, directions = np.linalg.eigh(landmarks @ landmarks.T)
    kept = sizes > 1e-3
    return np.asarray(landmarks.T @ (directions[:, kept] / np.sqrt(sizes[kept])), np.float32)


def text_vector(mean: Matrix, centre: Matrix) -> Matrix:
    """Describes a text by the mean of its words' vectors."""
    vector = mean - centre
    return np.append(vector / (np.linalg.norm(vector) + 1e-6), np.float32(0.5)).astype(np.float32)


def _span_heads(examples: Sequence[AlignedExample], words: Matrix) -> list[SpanHead]:
    values = [each for example in examples for each in example.values if each.node.kind != "chosen"]
    stated, placed = Counter(each.node.path for each in values), Counter(each.node.path for each in values if each.span)
    shared, groups = shared_spans(examples), list[list[FieldPath]]()
    for path in (path for path, count in placed.items() if count * 2 >= stated[path]):
        free = (group for group in groups if not any(frozenset((path, other)) in shared for other in group))
        if (group := next(free, None)) is None:
            groups.append(group := [])
        group.append(path)
    trained = (
        crf.train(words, [word_labels(each, group) for each in examples], 2 * len(group) + 1, _DECAY)
        for group in groups
    )
    return [SpanHead(group, *parameters) for group, parameters in zip(groups, trained, strict=True)]


def word_labels(example: AlignedExample, paths: list[FieldPath]) -> Labels:
    """Returns each word's label, for a head that tags `paths`."""
    labels = np.zeros(len(example.passage.words), np.intp)
    for _, node, _, span in example.values:
        words = example.passage.words_in(span) if span and node.path in paths else range(0)
        if words and not labels[words].any():
            labels[words] = 2 * paths.index(node.path) + 2
            labels[words[0]] -= 1
    return labels


def _option_heads(examples: Sequence[AlignedExample], texts: Matrix) -> list[OptionHead]:
    """Trains a classifier for each field that has options. An array of options gets one for each option."""
    answers = defaultdict[tuple[FieldPath, str], list[str]](lambda: [NOT_STATED] * len(examples))
    for index, example in enumerate(examples):
        for _, node, value, _ in example.values:
            if node.kind == "chosen" and None not in node.path[:-1]:
                answers[node.path, spell(value) if None in node.path else ""][index] = spell(value)
    heads, named = [], learn_named(examples)
    for (path, _), given in answers.items():
        options = list(dict.fromkeys([NOT_STATED, *given]))
        labels = [np.array([options.index(each)]) for each in given]
        weights = crf.train(texts, labels, len(options), _OPTION_DECAY)[0]
        heads.append(OptionHead(path, options, weights, named.get(path, NamedOptions())))
    return heads


def _tags(
    span_heads: list[SpanHead], option_heads: list[OptionHead], passage: Passage, words: Matrix, text: Matrix
) -> Tags:
    tags = Tags()
    for head in span_heads:
        tags.spans |= {path: {} for path in head.paths}
        for field, first, last, probability in crf.span_probabilities(words @ head.weights, head.transitions):
            tags.spans[head.paths[field]][passage.words[first][0], passage.words[last][1]] = probability
    named = named_in(passage, {each.path: each.named for each in option_heads})
    for each in option_heads:
        chances = dict(zip(each.options, crf.class_probabilities(text @ each.weights).tolist(), strict=True))
        tags.options.setdefault(each.path, {}).update(each.named.applied(chances, named.get(each.path)))
        del tags.options[each.path][NOT_STATED]
    return tags
