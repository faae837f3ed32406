"""The joint probabilities and the fit of their weights, against enumeration and against known weights."""

import itertools
import math
import random

import pytest

from device_agent.fields import joint
from device_agent.fields.decisions import FieldDecider
from device_agent.fields.learning.calibration import threshold_for
from device_agent.fields.slots import Candidate, MemberMap, Slot, overlap
from maskwire.inspection.field_tree import field_tree

TREE = field_tree({"type": "object", "properties": {name: {"type": "string"} for name in "abc"}})


def slot(name, *candidates):
    return Slot(TREE.members[name], [Candidate(str(span), span, evidence={"x": x}) for span, x in candidates])


def enumerated(slots):
    totals, whole = dict.fromkeys((each for one in slots for each in one.candidates), 0.0), 0.0
    for outcome in itertools.product(*([None, *one.candidates] for one in slots)):
        taken = [each for each in outcome if each]
        odds = math.exp(sum(each.evidence["x"] for each in taken))
        for one, other in itertools.combinations(taken, 2):
            odds *= joint.SAME_SPAN if one.span == other.span else joint.OVERLAP if overlap(one.span, other.span) else 1
        whole += odds
        for each in taken:
            totals[each] += odds
    return {each: odds / whole for each, odds in totals.items()}


@pytest.mark.parametrize("seed", range(40))
def test_two_slots_get_the_exact_probabilities(seed):
    chance = random.Random(seed)
    spans = [(start, end) for start in range(4) for end in range(start + 1, 5)]
    slots = [slot(name, *((span, chance.uniform(-2, 4)) for span in chance.sample(spans, 3))) for name in "ab"]
    joint.weigh(slots, {"x": 1.0})
    for candidate, probability in enumerated(slots).items():
        assert candidate.probability == pytest.approx(probability, abs=0.01)


def test_the_fit_recovers_the_weight_that_made_the_data():
    chance, documents, right = random.Random(1), [], {}
    for _ in range(1500):
        one = slot("a", ((0, 1), chance.uniform(-2, 2)), ((2, 3), chance.uniform(-2, 2)))
        odds = [1, *(math.exp(1.5 * each.evidence["x"]) for each in one.candidates)]
        right[one] = chance.choices([None, *([each] for each in one.candidates)], odds)[0]
        documents.append([one])
    assert joint.fit_weights(documents, right, {"other": 7.0}, 1.0) == {"x": pytest.approx(1.5, abs=0.15), "other": 7.0}


def decided(slots, shared=()):
    joint.weigh(slots, {"x": 1.0}, shared)
    fields = FieldDecider(0.7, shared).decide(MemberMap(TREE, {one.node.path[0]: one for one in slots}))
    return [(field.span, field.review) for field in fields.values()]


def test_one_span_fills_one_field_unless_the_examples_share_it():
    assert decided([slot("a", ((0, 5), 4)), slot("b", ((0, 5), 1.5))]) == [((0, 5), False), (None, False)]
    both = decided([slot("a", ((0, 5), 4)), slot("b", ((0, 5), 1.5))], {frozenset({("a",), ("b",)})})
    assert both == [((0, 5), False), ((0, 5), False)]


def test_a_null_is_flagged_if_words_that_no_sure_value_has_may_be_its_value():
    def null_is_flagged(odds, other):
        return decided([slot("a", ((0, 5), odds)), slot("b", other)])[0] == (None, True)

    assert null_is_flagged(-1.1, ((6, 9), 4))
    assert not null_is_flagged(-2, ((6, 9), 4))
    assert null_is_flagged(-0.3, ((0, 5), 0.4))
    assert decided([slot("a", ((0, 5), 3)), slot("b", ((0, 5), 4.1))]) == [(None, False), ((0, 5), False)]


def test_fields_that_share_the_chance_of_the_same_words_are_flagged_together():
    def flags(second):
        slots = [slot("a", ((0, 5), -1.6)), slot("b", (second, -1.6)), slot("c", ((0, 5), -4))]
        return [flagged for _, flagged in decided(slots)]

    assert flags((0, 5)) == [True, True, False]
    assert flags((6, 9)) == [False, False, False]


def test_two_fields_that_want_a_span_alike_are_flagged():
    (first, flagged), (second, _) = decided([slot("a", ((0, 5), 2.1)), slot("b", ((0, 5), 2))])
    assert (first, flagged, second) == ((0, 5), True, None)


@pytest.mark.parametrize("precision", [0.8, 0.9, 0.95])
def test_the_threshold_gives_the_precision_on_new_values(precision):
    chance = random.Random(2)
    guesses = [
        (confidence, chance.random() < confidence) for confidence in (chance.uniform(0.3, 1) for _ in range(6000))
    ]
    threshold = threshold_for(guesses[:3000], precision)
    passed = [right for confidence, right in guesses[3000:] if confidence >= threshold]
    assert sum(passed) / len(passed) == pytest.approx(precision, abs=0.025)


@pytest.mark.parametrize(("types", "review"), [(["string", "number", "null"], True), (["number", "null"], False)])
def test_no_number_is_no_proof_of_absence_where_words_are_allowed(types, review):
    field = FieldDecider(0.7).decide(Slot(field_tree({"type": types})))[""]
    assert (field.value, field.review) == (None, review)
