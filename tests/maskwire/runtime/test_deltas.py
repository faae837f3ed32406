"""A base and a delta give the mask of `fill_mask`, in every state."""

from random import Random

import numpy as np
import pytest

from maskwire import SchemaError, Vocabulary
from maskwire._native import fill_deltas
from tests.support.grammars import BYTES, EFFORT, allowed, awkward_vocabulary, byte_vocabulary, fed, grammar_of
from tests.support.schemas import random_options, random_schema

TEXT = {"type": "string"}


def sent(vocabulary, matchers):
    words = np.full(len(matchers) * (2 * vocabulary.mask_words + 8), 0xA5A5A5A5, np.uint32)
    return words[: fill_deltas(vocabulary._pack, matchers, words)].tolist()


def decoded(vocabulary, delta):
    mask = np.frombuffer(vocabulary._sections["BASE"], np.uint32).reshape(-1, vocabulary.mask_words)[delta[0]].copy()
    for first in range(0, len(mask), 32):
        changed, start = delta[1 + first // 16 : 3 + first // 16]
        for number, bit in enumerate(bit for bit in range(32) if changed >> bit & 1):
            mask[first + bit] ^= delta[start + number]
    return np.flatnonzero(np.unpackbits(mask.view(np.uint8), bitorder="little")).tolist()


def test_a_batch_of_grammars_agrees_with_fill_mask_under_budgets_and_the_copy_mask():
    random, vocabulary, rows = Random(0), awkward_vocabulary(), []
    while len(rows) < 60 * EFFORT:
        schema = {"type": "array", "prefixItems": [TEXT, random_schema(random, 2, True)], "minItems": 2}
        try:
            grammar = grammar_of(schema, vocabulary, **random_options(random))
        except SchemaError:
            continue
        budget = grammar.matcher().distance + random.choice([0, 4, 20])
        matchers = grammar.matcher(), grammar.matcher(budget), grammar.matcher(budget, copy_from='ab 中 "c" x12')
        rows += [(grammar, matcher) for matcher in matchers]
    bases = set()
    for step in range(30):
        words = sent(vocabulary, [None, *(matcher for _, matcher in rows)])
        assert words[0] == 0xFFFFFFFF
        for number, (grammar, matcher) in enumerate(rows, 1):
            start, position = words[2 * number : 2 * number + 2]
            options = allowed(grammar, matcher)
            assert (decoded(vocabulary, words[start:]), position) == (options, step)
            bases.add(words[start])
            matcher.advance(random.choice(options))
    assert len(bases) > 3


@pytest.mark.parametrize(
    ("schema", "text", "copy_from"),
    [(TEXT, '"a', None), (TEXT | {"maxLength": 5}, '"a', None), ({"type": "integer"}, "", None), (TEXT, '"', "a b")],
)
def test_a_delta_is_short_where_a_base_is_near(schema, text, copy_from):
    words = [b"w" * (1 + number % 7) + b"%d" % (number % 10) for number in range(4000)]
    vocabulary = Vocabulary.from_tokens([*BYTES, b"", *words], eos_ids=[256])
    matcher = grammar_of(schema, vocabulary).matcher(copy_from=copy_from)
    for byte in text.encode():
        matcher.advance(byte)
    assert len(sent(vocabulary, [matcher])) < vocabulary.mask_words / 6


def test_what_would_write_out_of_bounds_is_refused():
    matcher = fed(grammar_of(TEXT), "")
    with pytest.raises(ValueError, match="row 1 is for another vocabulary"):
        sent(awkward_vocabulary(), [None, matcher])
    with pytest.raises(TypeError, match="row 0 has <class 'str'>, not a matcher"):
        sent(byte_vocabulary(), ["matcher"])
    with pytest.raises(ValueError, match="words has 13 entries"):
        fill_deltas(byte_vocabulary()._pack, [matcher], np.zeros(13, np.uint32))
