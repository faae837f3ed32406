"""The fused sampler against numpy in double precision."""

import numpy as np
import pytest

from maskwire._native import sample
from maskwire.matching.grammar import Sample
from tests.support.grammars import allowed, byte_vocabulary, grammar_of


def mask_of(legal):
    return np.packbits(np.pad(legal, (0, -len(legal) % 32)), bitorder="little").view(np.uint32)


def shares_of(logits, legal, temperature, top_p):
    weights = np.where(legal, np.exp((logits.astype(float) - logits[legal].max()) / temperature), 0)
    order = np.argsort(-weights, kind="stable")
    weights[order[np.searchsorted(weights[order].cumsum(), top_p * weights.sum()) + 1 :]] = 0
    return weights / weights.sum()


@pytest.mark.parametrize("size", [2, 33, 511, 512, 513, 5000, 151_936])
def test_one_pass_gives_the_best_token_its_margin_and_the_probabilities(size):
    random = np.random.default_rng(size)
    for density, spread in [(0.001, 3), (0.5, 3), (1, 3), (0.001, 300), (0.9, 0.1)]:
        logits = (random.normal(size=size) * spread).round(1).astype(np.float32)
        legal = random.random(size) < density
        legal[random.choice(size, 2, replace=False)] = True
        before, masked = logits.copy(), np.where(legal, logits, -np.inf)
        found = Sample(*sample(logits, mask_of(legal), 0, 1, 0, True))
        total = np.logaddexp.reduce(logits.astype(float))
        assert (found.token, found.overruled) == (masked.argmax(), not legal[logits.argmax()])
        assert found.margin == np.diff(np.sort(masked)[-2:])[0]
        expected = total, masked.max() - total, np.logaddexp.reduce(masked.astype(float)) - total
        assert found[3:] == pytest.approx(expected, abs=2e-5)
        assert (logits == before).all()


def test_a_draw_is_the_inverse_of_the_distribution():
    random = np.random.default_rng(0)
    logits, legal = random.normal(size=3000).astype(np.float32) * 3, random.random(3000) < 0.4
    edges = shares_of(logits, legal, 0.8, 1).cumsum()
    for draw in [0, *random.random(300), 1 - 2**-53]:
        token, margin, *_ = sample(logits, mask_of(legal), 0.8, 1, draw, False)
        assert legal[token]
        assert draw > 1 - 1e-5 or edges[token - 1] * bool(token) - 1e-5 <= draw <= edges[token] + 1e-5
        assert margin == logits[token] - np.delete(np.where(legal, logits, -np.inf), token).max()


@pytest.mark.parametrize("top_p", [0, 0.05, 0.5, 0.9])
def test_top_p_draws_from_exactly_the_nucleus_even_among_equal_logits(top_p):
    random, legal = np.random.default_rng(1), np.zeros(1500, bool)
    legal[random.choice(1500, 24, replace=False)] = True
    logits = random.integers(-1, 2, 1500).astype(np.float32)
    drawn = [sample(logits, mask_of(legal), 1.5, top_p, draw, False)[0] for draw in random.random(4000)]
    shares, expected = np.bincount(drawn, minlength=1500) / 4000, shares_of(logits, legal, 1.5, top_p)
    assert ((shares > 0) == (expected > 0)).all()
    assert shares == pytest.approx(expected, abs=0.025)


@pytest.mark.parametrize("temperature", [0, 1e-300, 1, 1e300])
@pytest.mark.parametrize("damage", [np.nan, -np.nan, np.inf])
def test_no_token_is_picked_from_a_damaged_or_empty_row(damage, temperature):
    logits = np.array([1, damage, -np.inf, 3], np.float32)
    assert sample(logits, mask_of([True, True, False, True]), temperature, 1, 0.5, True) is None
    assert sample(logits, mask_of([False, False, True, False]), temperature, 1, 0.5, True) is None
    assert sample(logits, mask_of([False, False, True, True]), temperature, 0.9, 0.5, True)[0] == 3


def test_a_matcher_samples_under_its_own_mask_and_never_past_the_vocabulary():
    grammar = grammar_of({"type": "string"}, byte_vocabulary())
    matcher, logits = grammar.matcher(9, copy_from="ab c"), np.zeros(len(byte_vocabulary()) + 70, np.float32)
    logits[-70:] = 9
    matcher.advance(ord('"'))
    assert {matcher.sample(logits, 1).token for _ in range(200)} == set(allowed(grammar, matcher))
    assert matcher.sample(logits).overruled
    with pytest.raises(ValueError, match="top_p from 0 to 1"):
        matcher.sample(logits, 1, 1.5)
    with pytest.raises(ValueError, match="logits has 9 entries"):
        matcher.sample(logits[:9])
