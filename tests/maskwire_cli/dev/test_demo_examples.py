"""The examples that ship with the example schemas."""

import json
from pathlib import Path

import pytest

from maskwire.labels.example_checks import check_examples
from maskwire.labels.examples import read_examples
from maskwire_cli.dev.demo import tour

ROOT = Path(__file__).parents[3]
NAMES = ["ticket", "ticket-v2", "ticket-zh", "air-conditioner"]


@pytest.mark.parametrize("name", NAMES)
def test_they_fit_their_schema_without_a_warning(name):
    examples = read_examples(ROOT / "examples" / f"{name}.examples.jsonl")
    assert len(examples) >= 30
    assert check_examples(examples, json.loads((ROOT / "examples" / f"{name}.json").read_bytes())) == []


@pytest.mark.parametrize("name", NAMES)
def test_no_page_and_no_demo_shows_a_text_whose_answer_the_model_was_given(name):
    pages = [ROOT / "README.md", ROOT / "docs" / "tutorial.md", Path(tour.__file__)]
    shown = "".join(page.read_text(encoding="utf-8") for page in pages)
    assert not [each.text for each in read_examples(ROOT / "examples" / f"{name}.examples.jsonl") if each.text in shown]
