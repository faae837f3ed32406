"""Learns from a schema's examples: trains the tagger, then calibrates on examples that are held out in turn."""

from collections.abc import Iterator, Sequence

from device_agent.fields.asking import FindCall, SchemaReader
from device_agent.fields.learning.alignment import AlignedExample
from device_agent.fields.learning.calibration import calibrate
from device_agent.fields.learning.learned import Learned
from device_agent.fields.learning.tagger import Tagger, train_tagger
from device_agent.fields.learning.word_features import States, word_states
from device_agent.fields.slots import Reading, Tags

MIN_TO_TRAIN = 4  # examples; fewer are only shown to the model
MAX_HELD_OUT, MAX_HELD_OUT_ASKED = 300, 40  # examples that calibrate, and those of them that need the model


def learn(reader: SchemaReader, weights: dict[str, float], call: FindCall) -> Learned:
    """Returns the tagger, with the built-in `weights` calibrated if there are enough examples."""
    total, (tagger, held_out) = len(reader.examples.aligned), train(reader, call)
    learned, labelled = Learned(weights, (), tagger), []
    if reader.trusts_tagger:
        for reading, example in read_held_out(reader, held_out, weights, call):
            labelled.append((reading, example.document))
            call.progress("learning", total // 5 + len(labelled) * 4 // 5, total)
        learned = Learned(*calibrate(labelled, weights, reader.examples.shared), tagger)
    call.progress("learning", total, total)
    return learned


def train(reader: SchemaReader, call: FindCall) -> tuple[Tagger, list[Tags]]:
    """Returns the tagger, and each example's tags from a tagger that has not seen it."""
    examples, states = reader.examples.aligned, list[States]()
    for example in examples:
        call.check_cancelled()
        # If calibration follows, this is about a fifth of the work.
        call.progress("learning", len(states) // (5 if reader.trusts_tagger else 1), len(examples))
        states.append(word_states(reader.model, example.passage))
    return train_tagger(examples, states, call.check_cancelled)


def read_held_out(
    reader: SchemaReader, held_out: Sequence[Tags], weights: dict[str, float], call: FindCall
) -> Iterator[tuple[Reading, AlignedExample]]:
    """Reads examples as if each were new, the newest first, until the model has been asked often enough."""
    pairs = [pair for pair in zip(reader.examples.aligned, held_out, strict=True) if not pair[0].model_labelled]
    asked, size = 0, reader.window_size()
    for example, tags in pairs[::-1][:MAX_HELD_OUT]:
        if asked < MAX_HELD_OUT_ASKED and reader.model.count_tokens(example.passage.text) <= size:
            own = FindCall(check_cancelled=call.check_cancelled)
            yield reader.read(example.passage, tags, weights, own, example), example
            asked += own.found.prompt_tokens > 0
