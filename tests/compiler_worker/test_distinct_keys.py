"""With `distinct_keys`, no key repeats. The oracle is the strict parser, which refuses one that does."""

import json
from random import Random

import pytest

from compiler_worker.verification import verify
from maskwire import jsontext
from tests.support.grammars import EFFORT, accepts, allowed_by_trying, awkward_vocabulary, grammar_of, walk
from tests.support.schemas import random_options

DISTINCT = {"x-maskwire": {"distinct_keys": True}}
SMALL = {"type": "object", "additionalProperties": {"const": 1}}
SCHEMAS = [
    {"type": "object"},
    SMALL | {"propertyNames": {"pattern": "^[ab]{1,2}$"}},
    SMALL | {"propertyNames": {"pattern": "^[ab]{1,7}$"}, "minProperties": 2},
    SMALL | {"propertyNames": {"pattern": "^a+$"}, "properties": {"aa": {"const": 1}}, "maxProperties": 4},
    {"type": "object", "not": {"additionalProperties": {"type": "string"}}},
]


@pytest.mark.parametrize("index", range(len(SCHEMAS)))
def test_no_key_repeats_and_every_walk_ends(index):
    random = Random(index)
    grammar = grammar_of(SCHEMAS[index] | DISTINCT, awkward_vocabulary(), **random_options(random))

    def exact(matcher, options, text):
        assert options == allowed_by_trying(grammar, matcher), text

    verify(grammar, samples=100 * EFFORT)
    for count in range(10 * EFFORT):
        budget = grammar.matcher().distance + random.choice((3, 20, 60))
        text, tokens, _ = walk(grammar, random, budget, each_step=None if count % 10 else exact)
        assert len(tokens) <= budget
        jsontext.loads(text)


@pytest.mark.parametrize(("limits", "most"), [({}, 100), ({"maxProperties": 120}, 120), ({"maxProperties": 999}, 255)])
def test_how_many_keys_there_may_be(limits, most):
    grammar, full = grammar_of(SMALL | limits | DISTINCT), {str(key): 1 for key in range(most)}
    assert accepts(grammar, json.dumps(full))
    assert not accepts(grammar, json.dumps(full | {"more": 1}))
    assert not accepts(grammar, json.dumps(full).replace(f'"{most - 1}"', f'"{most - 2}"'))
