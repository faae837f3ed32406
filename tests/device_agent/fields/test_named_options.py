import itertools

import pytest

from device_agent.fields.learning.alignment import align
from device_agent.fields.learning.named_options import learn_named, named_in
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
    named, others = named_in(Passage(text), FIELDS)
    even = dict.fromkeys(["null", *(f'"{each}"' for each in OPTIONS[name][:3])], 1 / (1 + len(OPTIONS[name][:3])))
    chances = FIELDS[name,].applied(even, named.get((name,)), others)
    assert sum(chances.values()) == pytest.approx(1)
    return next((each.strip('"') for each, chance in chances.items() if chance > 0.9), None)


@pytest.mark.parametrize(
    ("text", "name", "outcome"),
    [
        ("a small Green Tea", "tea", "green tea"),
        ("a chai, please", "tea", "chai"),  # which no example has
        ("a green tea now", "size", "null"),
        ("a smal green tea now", "size", None),
        ("a tea, not large", "size", None),
        ("a small large tea", "size", None),
        ("a large leaf tea", "size", None),
        ("a polite tea", "mood", None),  # the examples do not name their moods
    ],
)
def test_only_a_plain_case_becomes_sure(text, name, outcome):
    assert sure_of(text, name) == outcome


def test_a_few_examples_are_not_enough():
    assert {each.odds for each in learn_named(EXAMPLES[:12]).values()} == {1}
