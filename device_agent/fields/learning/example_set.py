"""A schema's examples, in the forms that the finder uses."""

import itertools
from collections import Counter
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any

from device_agent.fields.learning.alignment import AlignedExample, align
from device_agent.fields.learning.nearest import NearestTexts
from device_agent.fields.learning.tagger import shared_spans
from device_agent.fields.model_parts import ModelParts
from device_agent.fields.reading.prompt import ROOT_KEY
from device_agent.fields.slots import spell
from maskwire.inspection.field_tree import FieldNode
from maskwire.labels.examples import Example

MAX_WORDS = 40_000  # of the examples that are used; the newest are kept
MAX_EXAMPLE_CHARACTERS = 20_000
SHOWN = 6  # examples in one prompt
SHOWN_TOKENS = 600
_SHOWN_NULLS = 4  # in one example


class ExampleSet:
    """The examples with the spans of their values."""

    def __init__(self, model: ModelParts, tree: FieldNode, examples: Sequence[Example]) -> None:
        self._model, self._tree, self.aligned = model, tree, list[AlignedExample]()
        words = 0
        for example in (each for each in reversed(examples) if len(each.text) <= MAX_EXAMPLE_CHARACTERS):
            aligned = align(tree, example)
            if (words := words + len(aligned.passage.words)) > MAX_WORDS:
                break
            self.aligned += [aligned] if aligned.passage.words else []
        self.aligned.reverse()
        self.counts = Counter(value.node.path for example in self.aligned for value in example.values)
        self.shared = shared_spans(self.aligned)
        self.room = min(SHOWN_TOKENS, model.engine.context // 6)

    def shown(self, text: str, asked: Collection[FieldNode], without: AlignedExample | None) -> list[tuple[str, Any]]:
        """Returns the texts and documents of the nearest examples that fit, the nearest last."""
        ranked = (self.aligned[index] for index in self._index.ranked(text)) if self.aligned else iter(())
        names, shown, room = {node.path[0] for node in asked if node.path}, [], self.room
        for example in itertools.islice((each for each in ranked if each is not without), 4 * SHOWN):
            document = self._document(example, names)
            if (size := self._model.count_tokens(example.passage.text + spell(document)) + 12) <= room:
                room -= size
                shown.append((example.passage.text, document))
            if len(shown) == SHOWN:
                break
        return shown[::-1]

    @cached_property
    def _index(self) -> NearestTexts:
        return NearestTexts([each.passage.text for each in self.aligned])

    def _document(self, example: AlignedExample, asked: Collection[str | None]) -> Any:
        """Starts with the members that the model will be asked about, and leaves out the other nulls to save time."""
        document = example.as_asked
        if self._tree.kind not in ("object", "union") or not isinstance(document, dict):
            return {ROOT_KEY: document}
        found = [name for name, member in self._tree.members.items() if member.kind != "written"]
        nulls = [name for name in found if name in asked and document.get(name) is None][:_SHOWN_NULLS]
        names = [name for name in found if name in nulls or document.get(name) is not None]
        return {name: document.get(name) for name in sorted(names, key=lambda name: name not in asked)}
