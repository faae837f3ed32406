"""Fits the finder's built-in weights and threshold, and writes device_agent/fields/weights.json.

It reads only examples: those of the public suites, of the model-labelled suites and of the shipped schemas. It never
reads a public suite's cases. It also renews the tables of docs/benchmarks/accuracy.md that are about the fit.

    python -m benchmarks.accuracy.fit MODEL.gguf
"""

import argparse
import json
import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.accuracy.ablations import TECHNIQUES, without
from benchmarks.accuracy.labelled import MODEL_LABELLED, LabelledSuite, model_labelled_suites, public_suites
from benchmarks.report import Table, write_page
from device_agent import Model, fields
from device_agent.fields.asking import MIN_TO_TRUST, FindCall, SchemaReader
from device_agent.fields.decisions import FieldDecider
from device_agent.fields.joint import SharedSpans, fit_weights, weigh
from device_agent.fields.learning.calibration import right_candidates
from device_agent.fields.reading.passage import Passage
from device_agent.fields.slots import Candidate, Reading, Slot, Tags, slots_of
from device_agent.fields.training import read_held_out, train
from maskwire import Vocabulary
from maskwire.inspection.field_tree import field_tree
from maskwire.jsontools.pointers import join_pointer
from maskwire.labels.examples import read_examples, without_repeats
from maskwire.labels.measures import Measures, count_case, measure

THRESHOLD = 0.7
STIFFNESS = 2.0
ROWS = 18  # of each suite, read with no examples; twice as many of the two public Chinese suites
WEIGHTS = Path(fields.__file__).with_name("weights.json")

# Where the fit starts. It matters for evidence that few rows have.
_SPANS = {"fits_pattern": 3, "near_pattern": 1.5, "unlike_pattern": -4, "cuts_mention": -1.5, "edge_mark": -1}
_ITEMS = {"item_follows": 0.5, "distance": -1, "other_clause": -1.5}
_ALONE = {"bias": 1, "model": 0.7, "model_share": 0.3, "refusal": -0.3, "required": 1, "field": 0.4, "fields": -0.4}
_TAUGHT = {"tagger": 1, "tagger_stated": 1, "missed.bias": -4, "missed.tagger_stated": 0.6}
PRIOR = {
    "copied": _ALONE | _SPANS | _ITEMS | {"missed.bias": -2.5, "never_stated": -1},
    "converted": _ALONE | _ITEMS | {"missed.bias": -2.5, "never_stated": -1},
    "chosen": _ALONE | _ITEMS | {"missed.bias": -2.5, "never_stated": -1, "in_text": 3, "bias": -0.5, "unlisted": -0.5},
    "both": _TAUGHT
    | _SPANS
    | _ITEMS
    | {"model": 0.4, "refusal": -0.3, "tagger": 0.6, "tagger_stated": 0.6, "in_text": 2},
    "tagger": _TAUGHT,
    "few": {"tagger": 0.3, "tagger_stated": 0.5, "copied": 0.5, "converted": 0.5, "chosen": 0.5},
}


@dataclass
class ReadRow:
    """One labelled text after the model has read it."""

    suite: LabelledSuite
    examples: int
    passage: Passage
    reading: Reading
    label: Any
    shared: SharedSpans = ()


def all_suites(data: Path) -> list[LabelledSuite]:
    """Returns the suites, each with its examples in place of its cases."""
    suites = [LabelledSuite(each.name, each.group, each.schema, each.examples[:70], []) for each in public_suites(data)]
    suites += [LabelledSuite(each.name, each.group, each.schema, each.cases, []) for each in model_labelled_suites()]
    for name in ("ticket", "ticket-zh", "air-conditioner"):
        schema = json.loads(Path("examples", f"{name}.json").read_bytes())
        suites.append(
            LabelledSuite(name, "shipped", schema, read_examples(Path("examples", f"{name}.examples.jsonl")), [])
        )
    return suites


def read_suite(model: Model, vocabulary: Vocabulary, suite: LabelledSuite, with_examples: bool) -> Iterator[ReadRow]:
    tree, weights = field_tree(suite.schema), json.loads(WEIGHTS.read_bytes())["weights"]
    examples = without_repeats(suite.examples)
    reader = SchemaReader(model.parts, tree, vocabulary, examples=examples if with_examples else ())
    if with_examples:
        for reading, example in read_held_out(reader, train(reader, FindCall())[1], weights, FindCall()):
            yield ReadRow(suite, len(examples), example.passage, reading, example.document, reader.examples.shared)
        return
    for example in examples[: 2 * ROWS if suite.group == "Chinese" else ROWS]:
        passage = Passage(example.text, example.reference_time)
        yield ReadRow(suite, 0, passage, reader.read(passage, Tags(), weights, FindCall()), example.document)


def right_of(row: ReadRow) -> dict[Slot, list[Candidate] | None]:
    """Where the text states a value that the schema forbids, that value is right: it is found in order to flag it."""
    right, file = dict(right_candidates(row.reading, row.label)), MODEL_LABELLED / row.suite.name / "examples.jsonl"
    lines = map(json.loads, file.read_text().splitlines()) if file.exists() else ()
    forbidden = next((line.get("not_allowed", ()) for line in lines if line["text"] == row.passage.text), ())
    for slot in right:
        if join_pointer("", *(step or "0" for step in slot.node.path)) in forbidden:
            right[slot] = [each for each in slot.candidates if each.problem and each.problem[0] == "not_allowed"]
    return right


def fit(rows: list[ReadRow]) -> dict[str, float]:
    prior = {f"{group}.{name}": float(value) for group, weights in PRIOR.items() for name, value in weights.items()}
    right = {slot: candidates for row in rows for slot, candidates in right_of(row).items()}
    shared = {pair for row in rows for pair in row.shared}
    return fit_weights([list(slots_of(row.reading)) for row in rows], right, prior, STIFFNESS, shared)


def decide(row: ReadRow, weights: dict[str, float], threshold: float = THRESHOLD) -> dict[str, Any]:
    weigh(list(slots_of(row.reading)), weights, row.shared)
    return FieldDecider(threshold, row.shared, row.examples >= MIN_TO_TRUST).decide(row.reading)


def held_out_measures(rows: list[ReadRow], folds: int = 4) -> dict[tuple[str, str], Measures]:
    """Scores each suite with weights that were fitted without it, and pools them by examples and group."""
    names, counts = list(dict.fromkeys(row.suite.name for row in rows)), defaultdict(list)
    for fold in range(folds):
        weights = fit([row for row in rows if row.suite.name not in names[fold::folds]])
        for row in (row for row in rows if row.suite.name in names[fold::folds]):
            examples = (
                "No examples" if not row.examples else "13 examples" if row.examples < MIN_TO_TRUST else "20 to 70"
            )
            counts[examples, row.suite.group].append(case := count_case(row.label, decide(row, weights)))
            counts[examples, "all"].append(case)
    return {key: measure(cases).overall for key, cases in counts.items()}


def tables(rows: list[ReadRow]) -> list[Table]:
    """Returns the measures of each group, and what they lose without each technique."""
    whole, sizes = held_out_measures(rows), ("No examples", "13 examples", "20 to 70")
    groups = Table("fit", ["Examples", "Suites", "F1", "Unflagged values right", "Coverage", "Invented"])
    for (size, group), found in sorted(whole.items(), key=lambda each: (sizes.index(each[0][0]), each[0][1])):
        values = (found.f1, found.unflagged_right, found.coverage, found.invented)
        groups.rows += [[size, group, *(f"{each.value:.2f}" if each else "" for each in values)]] * (group != "all")
    ablations = Table("ablations", ["Without", *(f"{size}: {name}" for size in sizes for name in ("F1", "coverage"))])
    for technique in TECHNIQUES:
        with without(technique, [slot for row in rows for slot in slots_of(row.reading)]):
            less = held_out_measures(rows)
        pairs = (
            (getattr(less[size, "all"], name), getattr(whole[size, "all"], name))
            for size in sizes
            for name in ("f1", "coverage")
        )
        ablations.rows.append([technique, *(f"{after.value - before.value:+.2f}" for after, before in pairs)])
    return [groups, ablations]


def write(weights: dict[str, float]) -> None:
    rounded = {name: round(value, 2) for name, value in sorted(weights.items()) if abs(value) >= 0.005}
    WEIGHTS.write_text(json.dumps({"threshold": THRESHOLD, "weights": rounded}, indent=1) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--data", type=Path, default=os.environ.get("MASKWIRE_TEST_DATA", "data"))
    arguments = parser.parse_args()
    vocabulary, suites = Vocabulary.from_gguf(arguments.model), all_suites(arguments.data)
    with Model(arguments.model, threads=1) as model:
        rows = [
            row for suite in suites for taught in (False, True) for row in read_suite(model, vocabulary, suite, taught)
        ]
    write_page(tables(rows), Path("docs/benchmarks/accuracy.md"))
    write(fit(rows))


if __name__ == "__main__":
    main()
