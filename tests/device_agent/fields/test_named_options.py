import itertools
from dataclasses import replace

import numpy as np
import pytest

from device_agent.fields.learning.alignment import align
from device_agent.fields.learning.learned import Learned
from device_agent.fields.learning.named_options import learn_named, named_in, without_stray_labels
from device_agent.fields.learning.tagger import train_tagger
from device_agent.fields.reading.passage import Passage
from maskwire.inspection.field_tree import field_tree
from maskwire.labels.examples import Example

TEAS, SIZES = ["tea", "green tea", "large leaf tea"], ["small", "large"]
MOODS = {"please": "polite", "now": "curt", "thanks": "polite"}
OPTIONS = {"tea": [*TEAS, "chai"], "size": SIZES, "mood": ["polite", "curt"]}
TREE = field_tree({"type": "object", "properties": {name: {"enum": [*each, None]} for name, each in OPTIONS.items()}})
EXAMPLES = [
    align(TREE, Example(f"a {size or ''} {tea} {word}", {"tea": tea, "size": size, "mood": MOODS[word]}))
    for tea, size, word in [*itertools.product(TEAS, [*SIZES, None], MOODS)] * 2
]
FIELDS = learn_named(EXAMPLES)


def sure_of(text, name):
    """Returns the outcome that becomes sure, for a classifier that has no idea."""
    named = named_in(Passage(text), FIELDS)
    even = dict.fromkeys(["null", *(f'"{each}"' for each in OPTIONS[name][:3])], 1 / (1 + len(OPTIONS[name][:3])))
    chances = FIELDS[name,].applied(even, named.get((name,)))
    assert sum(chances.values()) == pytest.approx(1)
    return next((each.strip('"') for each, chance in chances.items() if chance > 0.9), None)


@pytest.mark.parametrize(
    ("text", "name", "outcome"),
    [
        ("a small Green Tea", "tea", "green tea"),
        ("a chai, please", "tea", "chai"),  # which no example has
        ("my friend wants a small green tea", "tea", "green tea"),
        ("a mint tea now", "tea", None),
        ("a tea without large", "size", None),
        ("a green tea now", "size", "null"),
        ("a smal green tea now", "size", None),
        ("a tea, not large", "size", None),
        ("a small large tea", "size", None),
        ("a large leaf tea", "size", "null"),
        ("A small large leaf tea.", "size", "small"),
        ("a polite tea", "mood", None),  # the examples do not name their moods
    ],
)
def test_only_a_plain_case_becomes_sure(text, name, outcome):
    assert sure_of(text, name) == outcome


def test_a_few_examples_are_not_enough():
    assert {each.odds for each in learn_named(EXAMPLES[:12]).values()} == {1}


def test_many_examples_settle_a_plain_text_with_no_model_and_still_do_when_they_are_stored():
    examples = [replace(each, values=[v for v in each.values if v.pointer != "/mood"]) for each in EXAMPLES * 3]
    random = np.random.default_rng(0)
    states = [random.normal(size=(len(each.passage.words), 8)).astype(np.float16) for each in examples]
    tagger = Learned.from_bytes(Learned(tagger=train_tagger(examples, states, lambda: None, 0)[0]).to_bytes()).tagger
    tags = tagger.tag_without_states(passage := Passage("a small green tea now"))
    assert tags == tagger.tag(passage, np.ones((5, 8), np.float16))
    assert min(tags.options["tea",]['"green tea"'], tags.options["size",]['"small"']) > 0.98
    for text in ("a smal green tea now", "a tea, not large", "a small large tea"):
        assert tagger.tag_without_states(Passage(text)) is None


def test_labels_from_inside_a_longer_option_count_unless_other_examples_overrule_them():
    label = {"tea": "large leaf tea", "size": "large"}
    nested = [align(TREE, Example(f"a large leaf tea {word}", label)) for word in MOODS]
    assert without_stray_labels([*EXAMPLES, *nested]) == EXAMPLES  # which have "a small large leaf tea"
    agreeing = [*(each for each in EXAMPLES if "leaf" not in each.passage.text), *nested]
    assert without_stray_labels(agreeing) == agreeing
    two = [align(TREE, Example(f"a large leaf tea, small, {word}", label)) for word in ("now", "please")]
    assert without_stray_labels([*agreeing, *two]) == agreeing[: -len(nested)]
    assert ("size",) not in named_in(Passage("a large leaf tea"), learn_named(agreeing))
