"""Finds the values of one schema's fields in texts."""

import hashlib
import json
from collections.abc import Callable, Sequence
from datetime import datetime
from pathlib import Path

from device_agent.errors import PromptTooLong
from device_agent.fields.adapters import learned_of
from device_agent.fields.asking import FindCall, FoundFields, Progress, SchemaReader
from device_agent.fields.decisions import MAY_BE_MISSED, FieldDecider
from device_agent.fields.joint import SharedSpans, score, weigh
from device_agent.fields.learning.calibration import LOWEST_THRESHOLD, threshold_for
from device_agent.fields.learning.learned import Learned
from device_agent.fields.learning.tagger import mean_tags
from device_agent.fields.learning.word_features import word_states
from device_agent.fields.model_parts import ModelParts
from device_agent.fields.reading.passage import Passage
from device_agent.fields.slots import Candidate, Reading, Tags, slots_of
from device_agent.fields.training import MIN_TO_TRAIN, learn
from device_agent.fields.windows import merge, move_into_text, split_text
from maskwire import Vocabulary
from maskwire.inspection.field_tree import FieldNode
from maskwire.labels.examples import Example, dump_examples

MAX_TEXT = 1_000_000  # characters

# `python -m benchmarks.accuracy.fit` writes this file.
BUILT_IN = json.loads(Path(__file__).with_name("weights.json").read_bytes())
_REVISION = 8  # raise it when a change to the code makes cached files wrong


class FieldFinder:
    """One schema on one model. With examples, the first call learns from them, and caches that in `cache_dir`.

    An `adapter` holds what was learned, and takes the place of the examples. It must fit the model and the schema.
    With `saves_prefix`, the model's reading of the instructions and the list of fields is cached in `cache_dir` too.
    """

    def __init__(
        self,
        model: ModelParts,
        tree: FieldNode,
        vocabulary: Vocabulary,
        *,
        instructions: str = "",
        examples: Sequence[Example] = (),
        adapter: bytes | None = None,
        precision: float = 0.95,
        cache_dir: Path | None = None,
        schema_text: str = "",
        saves_prefix: bool = False,
    ) -> None:
        self._model, self._precision, self._adapter = model, precision, adapter
        self._learned = learned_of(adapter) if adapter else None
        summary = self._learned.summary if self._learned else None
        prefix_dir = cache_dir if saves_prefix else None
        self._reader = SchemaReader(model, tree, vocabulary, instructions, summary or examples, prefix_dir)
        key = json.dumps([_REVISION, BUILT_IN, model.key, model.engine.context, schema_text, instructions])
        digest = hashlib.sha256(key.encode() + dump_examples(examples)).hexdigest()
        self._cache_file = cache_dir / f"{digest}.npz" if cache_dir else None

    @property
    def has_adapter(self) -> bool:
        return self._adapter is not None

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
        with self._model.engine.lanes.alone():  # so that two calls do not both learn
            learned = self._learned = self._learned or self._learn(call)
        reading, shared = self._read(text, reference_time, learned, call), self._reader.examples.shared
        weigh(list(slots_of(reading)), learned.weights, shared)
        call.found.fields = decider_for(learned, shared, self._precision).decide(reading)
        return call.found

    def _tag(self, passage: Passage, learned: Learned, call: FindCall) -> Tags:
        if not (learned.tagger and passage.words):
            return Tags()
        if not learned.guard and (tags := learned.tagger.tag_without_states(passage)):
            return tags
        tags = learned.tagger.tag(passage, states := word_states(self._model, passage))
        if learned.guard and learned.guard.fires(passage, learned.tagger.scale.vectors(passage, states)):
            call.found.is_stopped = True
        if learned.tuned:
            return mean_tags(tags, learned.tuned.tag(passage, word_states(self._model, passage, self._adapter)))
        return tags

    def _read(self, text: str, reference_time: datetime | None, learned: Learned, call: FindCall) -> Reading:
        def rank(candidate: Candidate) -> float:
            return score(candidate.evidence, learned.weights)

        windows = split_text(text, self._model.count_tokens, self._reader.window_size(call.instructions))
        readings, done, total = [], 0, sum(window.tokens for window in windows)
        call.is_windowed = len(windows) > 1
        call.progress("reading", 0, total)
        for window in windows:
            passage = Passage(text[window.start : window.end], reference_time)
            readings.append(self._reader.read(passage, self._tag(passage, learned, call), learned.weights, call))
            move_into_text(readings[-1], window, rank)
            call.progress("reading", done := done + window.tokens, total)
        return merge(readings, rank) if call.is_windowed else readings[0]

    def _learn(self, call: FindCall) -> Learned:
        if len(self._reader.examples.aligned) < MIN_TO_TRAIN:
            return Learned(BUILT_IN["weights"])
        if not (learned := Learned.load(self._cache_file) if self._cache_file else None):
            learned = learn(self._reader, BUILT_IN["weights"], call)
            if self._cache_file:
                learned.save(self._cache_file)
        return learned


def decider_for(learned: Learned, shared: SharedSpans, precision: float) -> FieldDecider:
    """Returns the decider with the fitted threshold, or else with the built-in one, which is for a precision of 95%."""
    risk = (1 - precision) / 0.05
    built_in = max(LOWEST_THRESHOLD, 1 - (1 - BUILT_IN["threshold"]) * risk)
    threshold = threshold_for(learned.guesses, precision) if learned.guesses else built_in
    return FieldDecider(threshold, shared, bool(learned.guesses), MAY_BE_MISSED * risk)
