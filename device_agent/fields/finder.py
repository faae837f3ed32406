"""Finds the values of one schema's fields in texts."""

import hashlib
import itertools
import json
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from pathlib import Path

from device_agent.errors import PromptTooLong
from device_agent.fields.decisions import FieldDecider
from device_agent.fields.joint import score, weigh
from device_agent.fields.learning.alignment import AlignedExample
from device_agent.fields.learning.calibration import LOWEST_THRESHOLD, calibrate
from device_agent.fields.learning.example_set import ExampleSet
from device_agent.fields.learning.learned import Learned
from device_agent.fields.learning.tagger import Tagger, train_tagger
from device_agent.fields.learning.word_features import States, word_states
from device_agent.fields.model_parts import ModelParts
from device_agent.fields.reading.passage import Passage
from device_agent.fields.reading.prompt import FieldPrompt
from device_agent.fields.reading.questions import Question, Questioner
from device_agent.fields.reading.reader import PassageReader
from device_agent.fields.slots import Candidate, FieldPath, Reading, Tags, slots_of, spell
from device_agent.fields.windows import merge, move_into_text, split_text
from device_agent.results import FieldResult
from maskwire import Vocabulary
from maskwire.inspection.field_tree import FieldNode
from maskwire.labels.examples import Example, dump_examples
from maskwire.matching.source_text import SourceText

MAX_TEXT = 1_000_000  # characters
WINDOW = 512  # tokens; a small model overlooks much in a longer text
MIN_TO_TRAIN = 4  # examples; fewer are only shown to the model
MIN_TO_TRUST = 20  # examples; with fewer, the model is asked about every field, and the threshold is the built-in one
MAX_HELD_OUT, MAX_HELD_OUT_ASKED = 300, 40  # examples that calibrate, and those of them that need the model

# `python -m benchmarks.accuracy.fit` writes this file.
_BUILT_IN = Path(__file__).with_name("weights.json").read_text()
_REVISION = 1  # raise it when a change to the code makes cached files wrong
_BLANK, _SHARE = "N/A", "chosen.model_share"

Progress = Callable[[str, int, int], None]


@dataclass
class FoundFields:
    """The result for each leaf by its pointer, and what the model's prompts cost."""

    fields: dict[str, FieldResult] = field(default_factory=dict)
    prompt_tokens: int = 0
    cached_tokens: int = 0
    prompt_seconds: float = 0.0


@dataclass
class FindCall:
    """The arguments of one call, and what it has found so far."""

    instructions: str = ""
    progress: Progress = lambda _stage, _done, _total: None
    check_cancelled: Callable[[], None] = lambda: None
    found: FoundFields = field(default_factory=FoundFields)


class FieldFinder:
    """One schema on one model. With examples, the first call learns from them, and caches that in `cache_dir`."""

    def __init__(
        self,
        model: ModelParts,
        tree: FieldNode,
        vocabulary: Vocabulary,
        *,
        instructions: str = "",
        examples: Sequence[Example] = (),
        precision: float = 0.95,
        cache_dir: Path | None = None,
        schema_text: str = "",
    ) -> None:
        self._model, self._tree, self._vocabulary, self._precision = model, tree, vocabulary, precision
        self._prompt = FieldPrompt(model, tree, instructions, keeps_keys=bool(examples))
        self._given, self._built_in = examples, json.loads(_BUILT_IN)
        self._learned: Learned | None = None
        self._blank_shares: dict[tuple[FieldPath, str], float] | None = None
        key = json.dumps([_REVISION, _BUILT_IN, model.key, model.engine.context, schema_text, instructions, precision])
        digest = hashlib.sha256(key.encode() + dump_examples(examples)).hexdigest()
        self._cache_file = cache_dir / f"{digest}.npz" if cache_dir else None

    @cached_property
    def examples(self) -> ExampleSet:
        return ExampleSet(self._model, self._tree, self._given)

    def find(
        self,
        text: str,
        *,
        reference_time: datetime | None = None,
        instructions: str = "",
        progress: Progress | None = None,
        check_cancelled: Callable[[], None] | None = None,
    ) -> FoundFields:
        """Returns a result for each leaf that the model does not write."""
        if len(text) > MAX_TEXT:
            raise PromptTooLong(f"the text has {len(text):,} characters, and the limit is {MAX_TEXT:,}")
        call = FindCall(instructions, progress or FindCall.progress, check_cancelled or FindCall.check_cancelled)
        learned = self._learned = self._learned or self._learn(call)

        def rank(candidate: Candidate) -> float:
            return score(candidate.evidence, learned.weights)

        windows = split_text(text, self._model.count_tokens, self._window_size(instructions))
        readings, total = [], sum(window.tokens for window in windows)
        for window, done in zip(
            windows, itertools.accumulate((each.tokens for each in windows), initial=0), strict=False
        ):
            call.progress("reading", done, total)
            passage = Passage(text[window.start : window.end], reference_time)
            tags = (
                learned.tagger.tag(passage, word_states(self._model, passage))
                if learned.tagger and passage.words
                else Tags()
            )
            readings.append(self.read(passage, tags, learned.weights, call))
            move_into_text(readings[-1], window, rank)
        call.progress("reading", total, total)
        reading = merge(readings, rank) if len(readings) > 1 else readings[0]
        weigh(list(slots_of(reading)), learned.weights, self.examples.shared)
        # The built-in threshold is the one for a precision of 95%.
        cautious = max(LOWEST_THRESHOLD, 1 - (1 - self._built_in["threshold"]) * (1 - self._precision) / 0.05)
        decider = FieldDecider(learned.threshold or cautious, self.examples.shared, learned.threshold is not None)
        call.found.fields = decider.decide(reading)
        return call.found

    def read(
        self,
        passage: Passage,
        tags: Tags,
        weights: dict[str, float],
        call: FindCall,
        without: AlignedExample | None = None,
    ) -> Reading:
        """Collects the candidates in one passage."""
        reading = self._read(passage, tags, weights, call, without)
        if not self._given:
            self._compare_with_blank(reading, weights, call)
        return reading

    def _read(
        self,
        passage: Passage,
        tags: Tags,
        weights: dict[str, float],
        call: FindCall,
        without: AlignedExample | None = None,
    ) -> Reading:
        """The model gets its prompt only if there is a question for it."""
        questioners: list[Questioner] = []

        def ask(questions: Sequence[Question]) -> None:
            if not questioners:
                shown = self.examples.shown(passage.text, reader.asked, without)
                prompt, started = self._prompt.tokens(passage.text, shown, call.instructions), time.perf_counter()
                call.found.prompt_tokens += len(prompt)
                call.found.cached_tokens += self._model.engine.cached(prompt)
                branches = stack.enter_context(self._model.engine.branches(prompt, call.check_cancelled))
                call.found.prompt_seconds += time.perf_counter() - started
                source = SourceText(passage.text, self._vocabulary)
                questioners.append(Questioner(branches, self._model.codec, source, call.check_cancelled))
            questioners[0].ask(questions)

        with ExitStack() as stack:
            trusts = len(self.examples.aligned) >= MIN_TO_TRUST
            reader = PassageReader(passage, self._prompt, tags, self.examples.counts, weights, ask, trusts)
            return reader.read(self._tree)

    def _compare_with_blank(self, reading: Reading, weights: dict[str, float], call: FindCall) -> None:
        """Adds how much the text raised each option's share. A small model favours some options whatever it reads."""
        options = [
            (slot.node.path, each) for slot in slots_of(reading) for each in slot.candidates if _SHARE in each.evidence
        ]
        if options and self._blank_shares is None:
            blank = slots_of(
                self._read(Passage(_BLANK), Tags(), weights, FindCall(check_cancelled=call.check_cancelled))
            )
            self._blank_shares = {
                (slot.node.path, spell(each.value)): each.evidence.get(_SHARE, 0.0)
                for slot in blank
                for each in slot.candidates
            }
        for path, option in options:
            if (blank_share := (self._blank_shares or {}).get((path, spell(option.value)))) is not None:
                option.evidence["chosen.model_gain"] = option.evidence[_SHARE] - blank_share

    def read_held_out(self, held_out: Sequence[Tags], call: FindCall) -> Iterator[tuple[Reading, AlignedExample]]:
        """Reads examples as if each were new, the newest first, until the model has been asked often enough."""
        pairs, asked, size = list(zip(self.examples.aligned, held_out, strict=True)), 0, self._window_size("")
        for example, tags in pairs[::-1][:MAX_HELD_OUT]:
            if asked < MAX_HELD_OUT_ASKED and self._model.count_tokens(example.passage.text) <= size:
                own = FindCall(check_cancelled=call.check_cancelled)
                yield self.read(example.passage, tags, self._built_in["weights"], own, example), example
                asked += own.found.prompt_tokens > 0

    def train(self, call: FindCall) -> tuple[Tagger, list[Tags]]:
        """Returns the tagger, and each example's tags from a tagger that has not seen it."""
        examples, states = self.examples.aligned, list[States]()
        for example in examples:
            call.check_cancelled()
            # If calibration follows, this is about a fifth of the work.
            call.progress("learning", len(states) // (5 if len(examples) >= MIN_TO_TRUST else 1), len(examples))
            states.append(word_states(self._model, example.passage))
        return train_tagger(examples, states, call.check_cancelled)

    def _learn(self, call: FindCall) -> Learned:
        examples, weights = self.examples.aligned, self._built_in["weights"]
        if len(examples) < MIN_TO_TRAIN:
            return Learned(weights)
        if self._cache_file and (cached := Learned.load(self._cache_file)):
            return cached
        total, (tagger, held_out) = len(examples), self.train(call)
        learned = Learned(weights, None, tagger)
        if total >= MIN_TO_TRUST:
            labelled = []
            for reading, example in self.read_held_out(held_out, call):
                labelled.append((reading, example.document))
                call.progress("learning", total // 5 + len(labelled) * 4 // 5, total)
            learned = Learned(*calibrate(labelled, weights, self.examples.shared, self._precision), tagger)
        call.progress("learning", total, total)
        if self._cache_file:
            learned.save(self._cache_file)
        return learned

    def _window_size(self, instructions: str) -> int:
        """Leaves room in the context for the prompt, for examples, and for answers that repeat the window's words."""
        context, fixed = self._model.engine.context, len(self._prompt.tokens("", (), instructions))
        size = min(WINDOW, (context - fixed - (self.examples.room if self._given else 0)) // 3)
        if size < 16:
            raise PromptTooLong(
                f"the instructions and the list of fields take {fixed} tokens of a context of {context}, "
                f"which leaves no room for the text: use a larger context"
            )
        return size
