"""Copies and pieces of an example keep each value on its own words."""

import random

from device_agent.fields.learning.alignment import align
from device_agent.training.augmentation import SpanSwapper, pieces
from maskwire.inspection.field_tree import field_tree
from maskwire.labels.examples import Example
from tests.support.tiny_base import TRIPS, trips

TREE = field_tree(TRIPS)


def _stated(text):
    passage = text.example.passage
    return [(each.node.path[0], str(each.value), passage[each.span]) for each in text.example.values if each.span]


def test_a_copy_has_other_words_and_its_spans_follow_them():
    examples = [*trips(20), Example("从乌鲁木齐飞到上海", {"origin": "乌鲁木齐", "destination": "上海"})]
    texts = [piece for each in examples for piece in pieces(align(TREE, each), len)]
    swapper, chance = SpanSwapper(texts), random.Random(0)
    known, copies = {each for text in texts for each in _stated(text)}, set()
    for text in texts * 10:
        copy = swapper.swapped(text, chance)
        assert set(_stated(copy)) <= known
        assert [each[0] for each in _stated(copy)] == [each[0] for each in _stated(text)]
        copies.add(copy.example.passage.text)
    assert len(copies) > 100


def test_an_option_that_the_text_does_not_spell_is_not_taught_by_a_copy():
    examples = [*trips(6), Example("Fly to Oslo in comfort", {"destination": "Oslo", "cabin": "business"})]
    texts = [piece for each in examples for piece in pieces(align(TREE, each), len)]
    assert SpanSwapper(texts).spelled == {("origin",), ("destination",), ("seats",)}


def test_a_long_example_is_cut_between_its_values():
    text = "Nothing here. " * 40 + "Fly from Oslo. " + "Nor here. " * 40 + "Go to Lima."
    parts = list(pieces(align(TREE, Example(text, {"origin": "Oslo", "destination": "Lima"})), len))
    assert len(parts) > 4
    assert not any(part.is_whole for part in parts)
    assert {each[1:] for part in parts for each in _stated(part)} == {("Oslo", "Oslo"), ("Lima", "Lima")}
