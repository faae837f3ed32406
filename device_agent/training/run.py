"""The steps from examples to an adapter.

Some examples are held out, a LoRA is tuned on the others, and the held-out ones are read with it on the quantised file.
That stops the tuning, fits the confidence, and gives the score. Few examples are held out in turn, a third at a time.
The LoRA is then tuned on all of them: afresh if they are few, and otherwise for one more round.
"""

import dataclasses
import hashlib
import math
import random
import shutil
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from device_agent.errors import TrainingError
from device_agent.fields.asking import MIN_TO_TRUST, WINDOW, FindCall, Progress, SchemaReader
from device_agent.fields.finder import BUILT_IN, decider_for
from device_agent.fields.joint import weigh
from device_agent.fields.learning import semantic_guard
from device_agent.fields.learning.alignment import AlignedExample
from device_agent.fields.learning.calibration import calibrate
from device_agent.fields.learning.example_set import MAX_EXAMPLE_CHARACTERS, ExampleSet, summarise
from device_agent.fields.learning.learned import Learned
from device_agent.fields.learning.tagger import Tagger, mean_tags, train_tagger
from device_agent.fields.learning.word_features import States, word_states
from device_agent.fields.reading.passage import Passage
from device_agent.fields.slots import Reading, Tags, slots_of
from device_agent.generation.model import Model
from device_agent.training.adapter_writer import adapter_bytes
from device_agent.training.augmentation import TuningText, pieces
from device_agent.training.remarks import REMARKS
from maskwire import Vocabulary
from maskwire.adapter_file import AdapterInfo, adapter_fields, read_adapter_info
from maskwire.errors import MissingExtraError
from maskwire.inspection.field_tree import field_tree
from maskwire.jsontools import jsontext
from maskwire.labels.examples import Example, dump_examples, stated, without_repeats
from maskwire.labels.measures import count_case, measure
from maskwire.settings import Settings
from maskwire.system.files import write_atomically
from maskwire.tokenizers.gguf_header import read_header

if TYPE_CHECKING:
    from device_agent.training.network import LoraNetwork

MIN_EXAMPLES = 8
HELD_OUT = 60
_ROUNDS = 3
_SAME_MODEL = 0.6  # the least cosine between the base's states and the quantised file's
_REVISION = 1  # raise it when a change to the code makes checkpoints wrong


def check_trainable(schema: Any, examples: Sequence[Example], references: Mapping[str, Any] | None = None) -> None:
    """Raises if training cannot succeed. It is quick, so call it before a model is fetched."""
    if not adapter_fields(schema, references):
        raise TrainingError("the model writes every value of this schema, so an adapter has no field to learn")
    usable = [each for each in without_repeats(examples) if len(each.text) <= MAX_EXAMPLE_CHARACTERS]
    if len(usable) < MIN_EXAMPLES:
        raise TrainingError(
            f"an adapter needs {MIN_EXAMPLES} examples with different texts, and there are {len(usable)}; "
            f"until then, give them to generate, extract or publish with --examples"
        )
    if all(stated(each.document) is None for each in usable):
        raise TrainingError("no example states a value, so there is nothing to learn")
    if all(each.model_labelled for each in usable):
        raise TrainingError("every example is model-labelled, so none can be held out to score the adapter")


def train_adapter(
    schema: Any,
    examples: Sequence[Example],
    *,
    base: Path,
    base_name: str,
    model: Path,
    output: Path,
    work_dir: Path,
    references: Mapping[str, Any] | None = None,
    stopped: Sequence[str] = (),
    threads: int | None = None,
    progress: Progress = FindCall.progress,
) -> dict[str, Any]:
    """Writes the adapter to `output`, and returns its report. `base` is a folder, and `model` a GGUF of the same model.

    `stopped` has texts that a guard stopped. A call with the same inputs goes on from what it left in `work_dir`.
    """
    check_trainable(schema, examples, references)
    try:
        import torch

        from device_agent.training.network import LoraNetwork
    except ImportError:
        raise MissingExtraError("training", "train") from None
    with Model(model, threads=threads) as loaded:
        torch.set_num_threads(loaded.engine.threads)
        inputs = jsontext.dumps([_REVISION, schema, dict(references or {}), loaded.parts.base]).encode()
        folder = work_dir / f"checkpoints-{hashlib.sha256(inputs + dump_examples(examples)).hexdigest()[:16]}"
        for other in set(work_dir.glob("checkpoints-*")) - {folder}:
            shutil.rmtree(other)
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        info = AdapterInfo(loaded.parts.base, base_name, adapter_fields(schema, references), {})
        training = _Training(loaded, LoraNetwork(base, loaded.parts), info, folder, progress)
        data = training.run(schema, references, without_repeats(examples), stopped)
    report = read_adapter_info(data).report  # which also checks its size
    write_atomically(output, data)
    shutil.rmtree(folder)
    return report | {"bytes": len(data)}


@dataclasses.dataclass
class _Training:
    model: Model
    network: "LoraNetwork"
    info: AdapterInfo
    folder: Path
    progress: Progress

    def run(
        self, schema: Any, references: Mapping[str, Any] | None, examples: Sequence[Example], stopped: Sequence[str]
    ) -> bytes:
        started, parts, settings = time.monotonic(), self.model.parts, Settings.of(schema)
        self._architecture = read_header(self.model.path).metadata["general.architecture"]
        known = ExampleSet(parts, tree := field_tree(schema, references), examples)
        self._states = dict[int, States]()
        for example in known.aligned:
            self.progress("reading", len(self._states), known.size)
            self._states[id(example)] = word_states(parts, example.passage)
        plain, summary = self._plain_tagger(known.aligned), summarise(known)
        self._check_same_model(plain, min(known.aligned, key=lambda each: abs(len(each.passage.words) - 30)))

        reader = SchemaReader(parts, tree, Vocabulary.from_gguf(self.model.path), settings.instructions, summary)
        folds = _folds([each for each in known.aligned if not each.model_labelled], known.size)
        self._steps, tagged, best_rounds = len(folds) + 1, list[tuple[AlignedExample, Tags]](), []
        for index, held in enumerate(folds):
            self.network.reset()
            kept = [each for each in known.aligned if all(each is not other for other in held)]
            own = self._plain_tagger(kept)
            tuned, best_round = self._tune(own, kept, held, _ROUNDS, index)
            tagged += self._tagged(held, own, tuned)
            best_rounds.append(best_round)
        if len(folds) > 1:  # to go on from a fold would make the adapter surer than those that were calibrated
            self.network.reset()
        rounds, last = (math.ceil(np.mean(best_rounds)), []) if len(folds) > 1 else (1, folds[0])
        tuned, _ = self._tune(plain, [*known.aligned, *last], (), rounds, len(folds))

        labelled = list(self._read_held_out(reader, tagged))
        learned = Learned(BUILT_IN["weights"], (), plain, tuned)
        if len(labelled) >= MIN_TO_TRUST:
            learned = Learned(*calibrate(labelled, learned.weights, known.shared), plain, tuned)
        for reading, _ in labelled:
            weigh(list(slots_of(reading)), learned.weights, known.shared)
        decider = decider_for(learned, known.shared, settings.precision)
        scores = measure(count_case(label, decider.decide(reading)) for reading, label in labelled).overall
        guard, guard_report = self._guard(plain, known.aligned, stopped)
        report = {"examples": known.size, "held_out": len(labelled), "model": self.model.path.name}
        for name in ("f1", "unflagged_right", "coverage"):
            report[name] = round(estimate.value, 4) if (estimate := getattr(scores, name)) else None
        report |= {"guard": guard_report, "seconds": round(time.monotonic() - started)}
        return self._file(dataclasses.replace(learned, summary=summary, guard=guard), report)

    def _plain_tagger(self, examples: Sequence[AlignedExample]) -> Tagger:
        return train_tagger(examples, [self._states[id(each)] for each in examples], FindCall.check_cancelled, 0)[0]

    def _check_same_model(self, plain: Tagger, example: AlignedExample) -> None:
        passage = Passage(example.passage.text[:1000])
        both = self.network.word_states([passage])[0].detach().numpy(), word_states(self.model.parts, passage)
        if both[0].shape == both[1].shape:
            one, other = (((each - plain.scale.mean) / plain.scale.spread).ravel() for each in both)
            if one @ other > _SAME_MODEL * np.linalg.norm(one) * np.linalg.norm(other):
                return
        raise TrainingError(f"{self.model.path} is not a quantised copy of {self.info.base_name}: their states differ")

    def _tune(
        self,
        plain: Tagger,
        examples: Sequence[AlignedExample],
        held: Sequence[AlignedExample],
        rounds: int,
        step: int,
    ) -> tuple[Tagger, int]:
        """Returns the tuned tagger, and its best round. `step` names the checkpoint, and counts progress."""
        from device_agent.training.tuning import Tuner

        def cut(whole: Sequence[AlignedExample]) -> list[TuningText]:
            return [piece for each in whole for piece in pieces(each, self.model.parts.count_tokens)]

        def report(done: float) -> None:
            self.progress("tuning", int(100 * (step + done) / self._steps), 100)

        tuner = Tuner(self.network, plain, report)
        best_round = tuner.tune(cut(examples), cut(held), rounds, self.folder / f"{step}.pt")
        return tuner.tagger(), best_round

    def _tagged(
        self, held: Sequence[AlignedExample], plain: Tagger, tuned: Tagger
    ) -> Iterator[tuple[AlignedExample, Tags]]:
        lora = self._file(Learned(), {})
        for example in held:
            tags = tuned.tag(example.passage, word_states(self.model.parts, example.passage, lora))
            yield example, mean_tags(plain.tag(example.passage, self._states[id(example)]), tags)

    def _read_held_out(
        self, reader: SchemaReader, tagged: Sequence[tuple[AlignedExample, Tags]]
    ) -> Iterator[tuple[Reading, Any]]:
        """Those that the prompt shows come last, as each needs a prompt of its own."""
        shown, size = {each.passage.text for each in reader.examples.aligned}, reader.window_size()
        for done, (example, tags) in enumerate(sorted(tagged, key=lambda pair: pair[0].passage.text in shown)):
            self.progress("scoring", done, len(tagged))
            if self.model.parts.count_tokens(example.passage.text) <= size:
                yield reader.read(example.passage, tags, BUILT_IN["weights"], FindCall(), example), example.document

    def _guard(
        self, plain: Tagger, examples: Sequence[AlignedExample], stopped: Sequence[str]
    ) -> tuple[semantic_guard.SemanticGuard | None, dict[str, Any] | None]:
        passages = [Passage(text[-4 * WINDOW :]) for text in list(dict.fromkeys(stopped))[-semantic_guard.MAX_TEXTS :]]
        if not (passages := [each for each in passages if each.words]):
            return None, None
        clean = [(each.passage, self._states[id(each)]) for each in examples[-semantic_guard.MAX_TEXTS :]]
        clean += [(each, word_states(self.model.parts, each)) for each in map(Passage, REMARKS)]
        harmful = [(each, word_states(self.model.parts, each)) for each in passages]
        clean_vectors, harmful_vectors = (
            [semantic_guard.sentence_vectors(text, plain.scale.vectors(text, states)) for text, states in texts]
            for texts in (clean, harmful)
        )
        return semantic_guard.train_guard(clean_vectors, harmful_vectors, semantic_guard.phrasings(passages))

    def _file(self, learned: Learned, report: dict[str, Any]) -> bytes:
        info = dataclasses.replace(self.info, report=report)
        return adapter_bytes(self._architecture, self.network.lora(), self.network.alpha, info, learned)


def _folds(examples: Sequence[AlignedExample], total: int) -> list[list[AlignedExample]]:
    """Returns the groups to hold out. About HELD_OUT in all, and each at most a third of `total`."""
    chosen = random.Random(0).sample(
        examples, len(examples) if total < 1.5 * HELD_OUT else min(HELD_OUT, len(examples))
    )
    count = min(3, math.ceil(len(chosen) / (total / 3)))
    return [chosen[index::count] for index in range(count)]
