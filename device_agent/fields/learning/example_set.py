"""A schema's examples, in the forms that the finder uses."""

import itertools
from collections import Counter
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from device_agent.fields.learning.alignment import AlignedExample, align
from device_agent.fields.learning.nearest import NearestTexts
from device_agent.fields.learning.tagger import shared_spans
from device_agent.fields.model_parts import ModelParts
from device_agent.fields.reading.prompt import ROOT_KEY
from device_agent.fields.slots import FieldPath, spell
from maskwire.inspection.field_tree import FieldNode
from maskwire.labels.examples import Example, stated

MAX_WORDS = 40_000  # of the examples that are used; the newest are kept
MAX_EXAMPLE_CHARACTERS = 20_000
SHOWN = 6  # examples in one prompt
SHOWN_TOKENS = 600
_SHOWN_NULLS, _FIXED_NULLS = 4, 2  # in one example
_NULL_GROUPS = 3
_MAX_CONSIDERED = 500


class ExampleSummary(NamedTuple):
    """What an adapter keeps of its examples: how many state each field, which fields share words, and a few whole."""

    size: int
    counts: dict[FieldPath, int]
    shared: list[frozenset[FieldPath]]
    shown: list[Example]


class ExampleSet:
    """The examples with the spans of their values. `size` is how many the tagger learns from."""

    def __init__(self, model: ModelParts, tree: FieldNode, examples: Sequence[Example]) -> None:
        self._model, self._tree, self.aligned = model, tree, list[AlignedExample]()
        words = 0
        for example in (each for each in reversed(examples) if len(each.text) <= MAX_EXAMPLE_CHARACTERS):
            aligned = align(tree, example)
            if (words := words + len(aligned.passage.words)) > MAX_WORDS:
                break
            self.aligned += [aligned] if aligned.passage.words else []
        self.aligned.reverse()
        self.size = len(self.aligned)
        self.counts = Counter(value.node.path for example in self.aligned for value in example.values)
        self.shared = shared_spans(self.aligned)
        self.room = min(SHOWN_TOKENS, model.engine.context // 6)

    def shown(self, text: str, asked: Collection[FieldNode], without: AlignedExample | None) -> list[tuple[str, Any]]:
        """Returns the texts and documents of the nearest examples that fit, the nearest last."""
        ranked = (self.aligned[index] for index in self._index.ranked(text)) if self.aligned else iter(())
        names, shown, room = {node.path[0] for node in asked if node.path}, [], self.room
        for example in itertools.islice((each for each in ranked if each is not without), 4 * SHOWN):
            document = self._document(example, names, _SHOWN_NULLS)
            if (size := self._model.count_tokens(example.passage.text + spell(document)) + 12) <= room:
                room -= size
                shown.append((example.passage.text, document))
            if len(shown) == SHOWN:
                break
        return shown[::-1]

    @cached_property
    def _index(self) -> NearestTexts:
        return NearestTexts([each.passage.text for each in self.aligned])

    def _document(self, example: AlignedExample, asked: Collection[str | None], nulls_shown: int) -> Any:
        """Starts with the members that the model will be asked about, and leaves out the other nulls to save time."""
        document = example.as_asked
        if self._tree.kind not in ("object", "union") or not isinstance(document, dict):
            return {ROOT_KEY: document}
        found = [name for name, member in self._tree.members.items() if member.kind != "written"]
        nulls = [name for name in found if name in asked and document.get(name) is None][:nulls_shown]
        names = [name for name in found if name in nulls or document.get(name) is not None]
        return {name: document.get(name) for name in sorted(names, key=lambda name: name not in asked)}


class FixedExamples(ExampleSet):
    """The few examples that an adapter keeps. Every text is shown the same ones, so they stay in the model's cache."""

    def __init__(self, model: ModelParts, tree: FieldNode, summary: ExampleSummary) -> None:
        super().__init__(model, tree, summary.shown)
        self.size, self.counts, self.shared = summary.size, Counter(summary.counts), set(summary.shared)

    def shown(self, text: str, asked: Collection[FieldNode], without: AlignedExample | None) -> list[tuple[str, Any]]:
        """Returns those that fit. Each shows a few nulls, and the next one shows others."""
        names, shown, room = list(self._tree.members), [], self.room
        for index, example in enumerate(self.aligned):
            document = self._document(example, names[index % _NULL_GROUPS :: _NULL_GROUPS], _FIXED_NULLS)
            room -= self._model.count_tokens(example.passage.text + spell(document)) + 12
            if room >= 0 and not (without and without.passage.text == example.passage.text):
                shown.append((example.passage.text, document))
        return shown


def summarise(examples: ExampleSet, model: ModelParts) -> ExampleSummary:
    """Picks the examples to show: short ones, which state the fields that those before them state least."""
    left, shown, seen = examples.aligned[-_MAX_CONSIDERED:], list[Example](), Counter[FieldPath]()
    sizes = {id(each): model.count_tokens(each.passage.text + spell(stated(each.document))) + 20 for each in left}
    room = examples.room
    while left := [each for each in left if sizes[id(each)] <= room]:
        best = max(left, key=lambda each: sum(2.0 ** -seen[v.node.path] for v in each.values) / sizes[id(each)] ** 0.5)
        left, room = [each for each in left if each is not best], room - sizes[id(best)]
        seen.update(value.node.path for value in best.values)
        shown.append(Example(best.passage.text, best.document, best.passage.reference_time))
    return ExampleSummary(examples.size, dict(examples.counts), list(examples.shared), shown)
