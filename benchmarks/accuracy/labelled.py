"""The labelled suites: public ones from the data folder, and the model-labelled ones in suites/."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from maskwire import MaskwireError
from maskwire.labels.examples import Example, read_examples

MODEL_LABELLED = Path(__file__).with_name("suites")
_PUBLIC = {"snips-*": "English", "xsid-zh-*": "Chinese"}
_OWN = {"en-*": "English, model-labelled", "zh-*": "Chinese, model-labelled"}


@dataclass(frozen=True)
class LabelledSuite:
    """A schema, examples to learn from, and cases to score. Suites of one `group` are pooled."""

    name: str
    group: str
    schema: Any
    examples: list[Example]
    cases: list[Example]


def public_suites(data: Path) -> list[LabelledSuite]:
    suites = [
        _suite(folder, group, read_examples(folder / "examples.jsonl"), read_examples(folder / "cases.jsonl"))
        for pattern, group in _PUBLIC.items()
        for folder in sorted((data / "labelled").glob(pattern))
    ]
    if not suites:
        raise MaskwireError(f"there are no suites in {data / 'labelled'}; docs/benchmarks/README.md names their source")
    return suites


def model_labelled_suites() -> list[LabelledSuite]:
    """These suites are too small to split, so every row is a case."""
    return [
        _suite(folder, group, [], read_examples(folder / "examples.jsonl"))
        for pattern, group in _OWN.items()
        for folder in sorted(MODEL_LABELLED.glob(pattern))
    ]


def _suite(folder: Path, group: str, examples: list[Example], cases: list[Example]) -> LabelledSuite:
    return LabelledSuite(folder.name, group, json.loads((folder / "schema.json").read_bytes()), examples, cases)
