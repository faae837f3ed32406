"""The tagger's random field, against enumeration of all label sequences."""

import itertools
from collections import Counter

import numpy as np
import pytest

from device_agent.fields.learning import crf


@pytest.mark.parametrize("seed", range(8))
def test_span_probabilities_equal_the_sum_over_all_sequences(seed):
    chance = np.random.default_rng(seed)
    scores, transitions = (chance.normal(size=shape).astype(np.float32) for shape in ((4, 5), (5, 5)))
    for inside in (2, 4):
        transitions[[label for label in range(5) if label not in (inside - 1, inside)], inside] = -30
    spans, whole = Counter(), 0.0
    for labels in itertools.product(range(5), repeat=4):
        odds = np.exp(
            sum(scores[at, b] + transitions[a, b] for at, (a, b) in enumerate(itertools.pairwise((0, *labels))))
        )
        whole += odds
        for first in (at for at, label in enumerate(labels) if label % 2):
            last = next((at for at in range(first + 1, 4) if labels[at] != labels[first] + 1), 4) - 1
            spans[labels[first] // 2, first, last] += odds
    found = {tuple(span): probability for *span, probability in crf.span_probabilities(scores, transitions)}
    assert {span for span, odds in spans.items() if odds / whole > 0.003} <= found.keys()
    assert found == pytest.approx({span: spans[span] / whole for span in found}, abs=1e-4)


def test_training_learns_where_a_value_begins_and_ends():
    kinds = [np.array(each) for each in ([0, 1, 1, 0], [1, 0, 0], [0, 0, 1, 1, 1], [0, 0], [1, 1, 0, 1])] * 3
    labels = [each * (1 + np.append(0, each[:-1])) for each in kinds]
    weights, transitions = crf.train(np.eye(2, dtype=np.float32)[np.concatenate(kinds)], labels, 3, 0.05)
    found = crf.span_probabilities(np.eye(2, dtype=np.float32)[[0, 1, 1, 1, 0, 1]] @ weights, transitions)
    assert [span for *span, probability in found if probability > 0.6] == [[0, 1, 3], [0, 5, 5]]
