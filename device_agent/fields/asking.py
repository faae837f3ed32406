"""Reads a passage with the model: builds its prompt, and lets the model answer the reader's questions."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from device_agent.errors import PromptTooLong
from device_agent.fields.learning.alignment import AlignedExample
from device_agent.fields.learning.example_set import ExampleSet, ExampleSummary, FixedExamples
from device_agent.fields.model_parts import ModelParts
from device_agent.fields.reading.passage import Passage
from device_agent.fields.reading.prompt import FieldPrompt
from device_agent.fields.reading.questions import Question, Questioner
from device_agent.fields.reading.reader import PassageReader
from device_agent.fields.slots import Candidate, FieldPath, Reading, Tags, slots_of, spell
from device_agent.llama.lanes import lent_seconds
from device_agent.results import FieldResult
from maskwire import Vocabulary
from maskwire.inspection.field_tree import FieldNode
from maskwire.labels.examples import Example
from maskwire.matching.source_text import SourceText

WINDOW = 512  # tokens; a small model overlooks much in a longer text
MIN_TO_TRUST = 20  # examples; with fewer, the model is asked about every field, and the threshold is the built-in one

_KEPT_STARTS = 8  # of prompts, one for each of the calls' own instructions
_BLANK, _SHARE = "N/A", "chosen.model_share"
_WORDS_IN_TEXT = ("chosen.partly_in_text", "chosen.boolean_named")
_FAVOURED = math.log(0.85)  # of an option's share on a blank text

Progress = Callable[[str, int, int], None]


@dataclass
class FoundFields:
    """The result for each leaf by its pointer, and what the model's prompts cost."""

    fields: dict[str, FieldResult] = field(default_factory=dict)
    is_stopped: bool = False  # the semantic guard fired
    prompt_tokens: int = 0
    cached_tokens: int = 0
    prompt_seconds: float = 0.0


@dataclass
class FindCall:
    """The arguments of one call, and what it has found so far."""

    instructions: str = ""
    progress: Progress = lambda _stage, _done, _total: None
    check_cancelled: Callable[[], None] = lambda: None
    is_windowed: bool = False
    found: FoundFields = field(default_factory=FoundFields)


class SchemaReader:
    """Reads passages for one schema, with its instructions and examples.

    The start of its prompts is saved in `prefix_dir`, up to the first example: examples may be users' texts.
    """

    def __init__(
        self,
        model: ModelParts,
        tree: FieldNode,
        vocabulary: Vocabulary,
        instructions: str = "",
        examples: Sequence[Example] | ExampleSummary = (),
        prefix_dir: Path | None = None,
    ) -> None:
        self.model, self._tree, self._vocabulary = model, tree, vocabulary
        if isinstance(examples, ExampleSummary):
            self.examples: ExampleSet = FixedExamples(model, tree, examples)
        else:
            self.examples = ExampleSet(model, tree, examples)
        self.trusts_tagger = self.examples.size >= MIN_TO_TRUST
        self._prompt = FieldPrompt(model, tree, instructions, keeps_keys=bool(self.examples.size))
        self._blank_shares: dict[tuple[FieldPath, str], float] | None = None
        self._prefix_dir = prefix_dir
        self._fixed_size = lru_cache(_KEPT_STARTS)(lambda instructions: len(self._prompt.tokens("", (), instructions)))
        self._start = lru_cache(_KEPT_STARTS)(
            lambda instructions: self._prompt.start(self.examples.shown(), instructions)
        )

    def window_size(self, instructions: str = "") -> int:
        """Returns the most tokens of a passage. The rest of the context is for the prompt and the answers."""
        context, fixed = self.model.engine.context, self._fixed_size(instructions)
        size = min(WINDOW, (context - fixed - (self.examples.room if self.examples.aligned else 0)) // 3)
        if size < 16:
            raise PromptTooLong(
                f"the instructions and the list of fields take {fixed} tokens of a context of {context}, "
                f"which leaves no room for the text: use a larger context"
            )
        return size

    def read(
        self,
        passage: Passage,
        tags: Tags,
        weights: dict[str, float],
        call: FindCall,
        without: AlignedExample | None = None,
    ) -> Reading:
        """Collects the candidates in one passage. The example `without` is not shown to the model."""
        questioners: list[Questioner] = []

        def ask(questions: Sequence[Question]) -> None:
            if questioners:
                questioners[0].ask(questions)
                return
            # The model gets its prompt only if there is a question for it.
            started, engine = time.perf_counter() - lent_seconds(), self.model.engine
            prompt = self._prompt.tokens(passage.text, self.examples.shown(without), call.instructions)
            stack.enter_context(engine.lanes.enter())
            decoded = self._keep_start(call)
            call.found.prompt_tokens += len(prompt)
            call.found.cached_tokens += max(0, engine.cached(prompt) - decoded)
            branches = stack.enter_context(engine.branches(prompt, call.check_cancelled))
            source = SourceText(passage.text, self._vocabulary)
            questioners.append(first := Questioner(branches, self.model.codec, source, call.check_cancelled))
            first.ask(questions)
            call.found.prompt_seconds += (first.first_row_at or started) - started

        with ExitStack() as stack:
            counts, shared = self.examples.counts, self.examples.shared
            reader = PassageReader(
                passage, self._prompt, tags, counts, weights, ask, self.trusts_tagger, call.is_windowed, shared
            )
            reading = reader.read(self._tree)
        if not self.examples.size and passage.text != _BLANK:
            self._compare_with_blank(reading, weights, call)
        return reading

    def _keep_start(self, call: FindCall) -> int:
        """Puts the part of the prompt that comes before the text into the cache. Returns the tokens that this took."""
        engine, decoded = self.model.engine, 0
        if self._prefix_dir and not call.instructions:  # a call's instructions are its user's text
            start = self._prompt.start_before_examples() if self.examples.shown() else self._start("")
            decoded, self._prefix_dir = engine.keep_prefix(start, call.check_cancelled, self._prefix_dir), None
        return decoded + engine.keep_prefix(self._start(call.instructions), call.check_cancelled)

    def _compare_with_blank(self, reading: Reading, weights: dict[str, float], call: FindCall) -> None:
        """Adds how much the text raised each option's share. A small model favours some options whatever it reads."""
        for key, option in _options(reading):
            if self._blank_shares is None:
                with self.model.engine.lanes.alone():  # or each lane would read it
                    blank = self.read(Passage(_BLANK), Tags(), weights, FindCall(check_cancelled=call.check_cancelled))
                self._blank_shares = {place: each.evidence.get(_SHARE, 0.0) for place, each in _options(blank)}
            if key in self._blank_shares:
                option.evidence["chosen.model_gain"] = option.evidence.get(_SHARE, 0.0) - self._blank_shares[key]
                has_words = option.span or not option.evidence.keys().isdisjoint(_WORDS_IN_TEXT)
                if self._blank_shares[key] > _FAVOURED and not (has_words or option.problem):
                    option.problem = "uncertain", "the model favours this option whatever the text says"


def _options(reading: Reading) -> Iterator[tuple[tuple[FieldPath, str], Candidate]]:
    for slot in (each for each in slots_of(reading) if each.node.kind == "chosen"):
        yield from (((slot.node.path, spell(each.value)), each) for each in slot.candidates)
