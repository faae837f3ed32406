"""One call that advances and fills, for a matcher and for a batch, against the separate calls."""

import threading
from random import Random

import numpy as np
import pytest

from maskwire import Matcher, SchemaError, TokenRejected
from tests.support.grammars import allowed, awkward_vocabulary, byte_vocabulary, grammar_of
from tests.support.schemas import random_options, random_schema


def tokens_in(words):
    return np.flatnonzero(np.unpackbits(np.ascontiguousarray(words).view(np.uint8), bitorder="little")).tolist()


def test_every_form_gives_the_masks_of_the_separate_calls():
    random, vocabulary, rows = Random(1), awkward_vocabulary(), []
    while len(rows) < 24:
        schema = {"type": "array", "prefixItems": [{"type": "string"}, random_schema(random, 2, True)], "minItems": 2}
        try:
            grammar = grammar_of(schema, vocabulary, **random_options(random))
        except SchemaError:
            continue
        budget = grammar.matcher().distance + random.choice([0, 4, 90])
        rows += [(grammar, grammar.matcher(budget)), (grammar, grammar.matcher(budget, copy_from="ab 中 x12"))]
    fused, filled, applied = ([matcher.copy() for _, matcher in rows] for _ in range(3))
    words = np.full((len(rows) + 2, vocabulary.mask_words + 5), 7, np.int32)[:, 1:-2]
    for _ in range(70):
        tokens = [random.choice([None, *[random.choice(allowed(*row))] * 9]) for row in rows]
        logits = np.ones((len(rows) + 1, len(vocabulary) + 3), np.float32)
        Matcher.fill_masks([*filled, None], words, [*tokens, 5])
        Matcher.apply_masks([*applied, None], logits, [*tokens, None])
        assert (words[-2] == -1).all() and (words[-1] == 7).all() and (logits[-1] == 1).all()
        for number, ((grammar, matcher), token) in enumerate(zip(rows, tokens, strict=True)):
            if token is not None:
                matcher.advance(token)
                fused[number].advance_and_fill(token, one := np.empty(vocabulary.mask_words, np.uint32))
                assert tokens_in(one) == allowed(grammar, matcher)
            assert tokens_in(words[number]) == np.flatnonzero(logits[number] == 1).tolist() == allowed(grammar, matcher)
            assert filled[number].spans == fused[number].spans == matcher.spans


def test_a_rejected_token_leaves_its_row_alone_and_stops_no_other():
    grammar = grammar_of({"const": "a"}, byte_vocabulary())
    matchers, words = [grammar.matcher() for _ in range(3)], np.full((3, 9), 7, np.uint32)
    with pytest.raises(TokenRejected, match="token 120 of row 0") as caught:
        Matcher.fill_masks(matchers, words, [ord("x"), ord('"'), 2**70])
    assert caught.value.rows == [0, 2]
    assert [matcher._text() for matcher in matchers] == [b"", b'"', b""]
    with pytest.raises(TokenRejected, match="token 120"):
        matchers[0].advance_and_fill(ord("x"), words[0])
    assert (words[::2] == 7).all() and tokens_in(words[1]) == [ord("a")]


@pytest.mark.parametrize(
    ("words", "tokens", "error"),
    [
        (np.zeros((1, 9), np.uint32), None, "1 rows for 2 matchers"),
        (np.zeros((2, 8), np.uint32), None, "row 0 needs 9"),
        (np.zeros(18, np.uint32), None, "two dimensions"),
        (np.zeros((2, 18), np.uint32)[:, ::2], None, "each row must be contiguous"),
        (np.zeros((2, 9), np.float32), None, "32-bit integers"),
        (np.zeros((2, 9), np.uint32), [32], "1 tokens for 2 matchers"),
        (np.zeros((2, 9), np.uint32), [32, 32], "row 1 is also in an earlier row"),
    ],
)
def test_a_wrong_batch_is_refused_before_any_matcher_moves(words, tokens, error):
    matcher = grammar_of({}, byte_vocabulary()).matcher()
    with pytest.raises((TypeError, ValueError), match=error):
        Matcher.fill_masks([matcher, matcher], words, tokens)
    assert matcher._text() == b""


def test_other_threads_run_during_a_batch_and_cannot_use_its_matchers():
    matcher, seen = grammar_of({}, byte_vocabulary()).matcher(), threading.Event()

    def fill():
        words = np.empty((5000, 9), np.uint32)
        for _ in range(2000):
            if not seen.is_set():
                Matcher.fill_masks([matcher] * len(words), words)

    (thread := threading.Thread(target=fill)).start()
    with pytest.raises(RuntimeError, match="another thread is using this matcher"):
        while thread.is_alive():
            matcher.rollback(0)
    seen.set()
    thread.join()
    assert not matcher.is_complete


def test_a_slow_token_counts_once_in_every_form_and_through_a_grant():
    schema = {"enum": ["lock", "unlock"], "x-maskwire": {"sensitive": {"doors": ["unlock"]}}}
    grammar, words = grammar_of(schema, byte_vocabulary()), np.zeros((1, 9), np.uint32)
    grammar.matcher().advance(ord('"'))
    assert grammar.count_overruns(1e-6).take_overruns() == 0
    matcher = grammar.grant("doors").matcher()
    matcher.fill_mask(words), matcher.fill_mask(words), matcher.advance(ord('"'))
    assert grammar.take_overruns() == 1
    Matcher.fill_masks([matcher], words, [ord("u")])  # the mask belongs to the token after it
    assert (grammar.take_overruns(), grammar.take_overruns()) == (2, 0)
