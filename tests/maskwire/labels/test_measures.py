import random
from decimal import Decimal

import numpy as np
import pytest

from maskwire.labels.measures import ValueCounts, count_case, difference, fields_of, measure


def test_the_four_measures():
    label = {"a": "x", "b": "y", "c": "z", "d": "w", "e": None, "f": None, "g": None}
    fields = fields_of({"a": "x", "c": "no", "d": None, "e": "made up", "g": None, "h": None})
    fields |= fields_of({"b": "y", "f": "guess"}, review=True)
    overall = measure([count_case(label, fields)]).overall
    assert overall.f1.value == 2 * 2 / (4 + 5)
    assert (overall.unflagged_right.value, overall.coverage.value, overall.invented.value) == (1 / 3, 1 / 4, 1 / 4)


@pytest.mark.parametrize(
    ("label", "value", "right"), [(1, 1.0, 1), (0.1, Decimal("0.10"), 1), (1, True, 0), (1, "1", 0), (False, False, 1)]
)
def test_values_are_compared_as_json(label, value, right):
    assert count_case(label, fields_of(value))[""].right == right


def test_items_are_pooled_and_an_empty_array_is_one_null():
    pairs = [(["a", "b"], ["a", "c"]), ([], None), (None, ["x"]), (["a"], [])]
    cases = [count_case({"tags": label, "2024": 1}, fields_of({"tags": found, "2024": 1})) for label, found in pairs]
    fields = measure(cases).fields
    assert list(fields) == ["/tags/*", "/2024"]
    assert fields["/tags/*"].counts == ValueCounts(3, 3, 1, 3, 1, absent=2, invented=1)


def test_a_measure_with_nothing_to_count_is_none():
    overall = measure([count_case({"a": 1}, {})]).overall
    assert (overall.f1.value, overall.unflagged_right, overall.invented) == (0, None, None)
    assert measure([]).overall.f1 is None


def test_the_interval_is_that_of_a_plain_bootstrap_over_cases():
    rng = random.Random(1)
    right = np.array([rng.choice([0, 1, 4, 4]) for _ in range(60)])
    cases = [count_case([1] * 4, fields_of([1] * n + [0] * (4 - n))) for n in right]
    plain = np.random.default_rng(1).choice(right / 4, (4000, 60)).mean(axis=1)
    f1 = measure(cases).overall.f1
    assert [f1.low, f1.high] == pytest.approx(np.quantile(plain, [0.025, 0.975]), abs=0.015)
    assert measure(cases[::-1]) == measure(cases)


def test_pairing_shows_a_loss_that_two_separate_intervals_hide():
    before, after = ([count_case({"a": 1}, fields_of({"a": int(n < right)})) for n in range(100)] for right in (55, 47))
    assert measure(after).overall.f1.high > measure(before).overall.f1.low
    change = difference(before, after).fields["/a"].f1
    assert change.low < change.value == pytest.approx(-0.08)
    assert change.high < 0
    assert difference(before, before).overall.f1.high == 0
