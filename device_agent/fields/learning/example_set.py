"""A schema's examples, in the forms that the finder uses."""

import logging
from collections import Counter
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from device_agent.fields.learning.alignment import AlignedExample, align
from device_agent.fields.learning.named_options import without_stray_labels
from device_agent.fields.learning.tagger import shared_spans
from device_agent.fields.model_parts import ModelParts
from device_agent.fields.reading.prompt import ROOT_KEY
from device_agent.fields.slots import FieldPath, spell
from maskwire.inspection.field_tree import FieldNode
from maskwire.labels.examples import Example, stated

MAX_WORDS = 40_000  # of the examples that are used; the newest are kept
MAX_EXAMPLE_CHARACTERS = 20_000
SHOWN_TOKENS = 600
_SHOWN_NULLS = 2  # in one example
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
        usable, self.aligned = len(self.aligned), without_stray_labels(self.aligned[::-1])
        if left_out := usable - len(self.aligned):
            logging.getLogger(__name__).warning(
                f"{left_out} of the examples are not used: each takes an option from inside another field's longer "
                f"option, and other examples show that those words do not mean it."
            )
        self.size = len(self.aligned)
        self.counts = Counter(value.node.path for example in self.aligned for value in example.values)
        self.shared = shared_spans(self.aligned)
        self.room = min(SHOWN_TOKENS, model.engine.context // 6)

    def shown(self, without: AlignedExample | None = None) -> list[tuple[str, Any]]:
        """Returns the texts and documents that every prompt shows, so that they stay in the model's cache."""
        return [each for each in self._fixed if not (without and without.passage.text == each[0])]

    @cached_property
    def _fixed(self) -> list[tuple[str, Any]]:
        """Those that fit. Each shows a few nulls, and the next one shows others."""
        names, shown, room = list(self._tree.members), [], self.room
        for index, example in enumerate(self.picked()):
            document = self._document(example, names[index % _NULL_GROUPS :: _NULL_GROUPS])
            if (room := room - self._model.count_tokens(example.passage.text + spell(document)) - 12) >= 0:
                shown.append((example.passage.text, document))
        return shown

    def picked(self) -> list[AlignedExample]:
        """Picks the examples to show: short ones, which state the fields that those before them state least."""
        left, shown, seen = self.aligned[-_MAX_CONSIDERED:], list[AlignedExample](), Counter[FieldPath]()
        count, room = self._model.count_tokens, self.room
        sizes = {id(each): count(each.passage.text + spell(stated(each.document))) + 20 for each in left}

        def gain(example: AlignedExample) -> float:
            return float(sum(2.0 ** -seen[each.node.path] for each in example.values) / sizes[id(example)] ** 0.5)

        while left := [each for each in left if sizes[id(each)] <= room]:
            shown.append(best := max(left, key=gain))
            left, room = [each for each in left if each is not best], room - sizes[id(best)]
            seen.update(value.node.path for value in best.values)
        return shown

    def _document(self, example: AlignedExample, first: Collection[str]) -> Any:
        """Starts with the members in `first`, and leaves out the other nulls to save time."""
        document = example.as_asked
        if self._tree.kind not in ("object", "union") or not isinstance(document, dict):
            return {ROOT_KEY: document}
        found = [name for name, member in self._tree.members.items() if member.kind != "written"]
        nulls = [name for name in found if name in first and document.get(name) is None][:_SHOWN_NULLS]
        names = [name for name in found if name in nulls or document.get(name) is not None]
        return {name: document.get(name) for name in sorted(names, key=lambda name: name not in first)}


class FixedExamples(ExampleSet):
    """The few examples that an adapter keeps."""

    def __init__(self, model: ModelParts, tree: FieldNode, summary: ExampleSummary) -> None:
        super().__init__(model, tree, summary.shown)
        self.size, self.counts, self.shared = summary.size, Counter(summary.counts), set(summary.shared)

    def picked(self) -> list[AlignedExample]:
        return self.aligned


def summarise(examples: ExampleSet) -> ExampleSummary:
    shown = [Example(each.passage.text, each.document, each.passage.reference_time) for each in examples.picked()]
    return ExampleSummary(examples.size, dict(examples.counts), list(examples.shared), shown)
