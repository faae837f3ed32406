"""Long completions, whose distances are cached, and the last steps of a budget, where tokens are judged in bulk.

The oracle for a mask is trying each token on a matcher that was replayed from the start, and so has cached little.
"""

import json
from random import Random

import jsonschema_rs
import pytest

from tests.support.grammars import EFFORT, allowed, allowed_by_trying, awkward_vocabulary, grammar_of, walk

TEXT = {"type": "string"}
UNIQUE = {"type": "array", "uniqueItems": True, "minItems": 12}
MAP = {"type": "object", "minProperties": 3, "additionalProperties": {"type": "integer"}}


def record(count, values, step=1):
    names = [f"a{number:b}" for number in range(count)]
    properties = {name: values[index % len(values)] for index, name in enumerate(names)}
    return {"type": "object", "properties": properties, "required": names[::step]}


VALUES = [TEXT, {"type": "integer"}, {"type": "array", "items": TEXT, "minItems": 1}, {"enum": ["ab", None]}]
CASES = {
    "required": (record(90, VALUES), "declared"),
    "optional between": (record(90, VALUES, 3), "declared"),
    "any order": (record(40, VALUES), "any"),
    "any order, with optional keys and others": (record(60, VALUES, 2) | {"additionalProperties": True}, "any"),
    "any order within any order": (record(26, [*VALUES * 6, record(26, VALUES)]), "any"),
    "items": ({"type": "array", "items": record(2, VALUES), "minItems": 50}, "declared"),
    "unique after a string": (
        record(2, [TEXT, UNIQUE | {"items": TEXT | {"pattern": "^[ab]{9}$"}}]),
        "declared",
    ),
    "unique items, in any order": (record(26, [TEXT, UNIQUE | {"items": {"type": ["integer", "string"]}}]), "any"),
    "maps of maps": ({"type": "object", "minProperties": 4, "additionalProperties": MAP}, "declared"),
    "length": (record(2, [TEXT | {"minLength": 150}]), "declared"),
    "suffix": (record(2, [TEXT | {"pattern": r"^.*\.ab$"}]), "declared"),
    "words": (record(2, [TEXT | {"pattern": r"^(?:\S+\s+){0,3}\S+$", "maxLength": 30, "minLength": 4}]), "declared"),
    "scripts": (record(2, [TEXT | {"pattern": r"^[^中]*中[\p{L}\d]+é$"}]), "declared"),
    "key patterns": (
        {"type": "object", "patternProperties": {"^a": TEXT, "中$": {"const": 12345}}, "additionalProperties": True},
        "declared",
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_masks_are_exact_to_the_end_of_the_budget(name):
    random, (schema, order) = Random(name), CASES[name]
    oracle = jsonschema_rs.Draft202012Validator(schema)
    for spare in (0, 6, 40) * EFFORT:
        whitespace = random.choice(["fixed", "bounded"])
        grammar = grammar_of(schema, awkward_vocabulary(), key_order=order, whitespace=whitespace)
        budget, masks = grammar.matcher().distance + spare, []
        text, tokens, _ = walk(grammar, random, budget, each_step=lambda _, mask, __, masks=masks: masks.append(mask))
        assert len(tokens) <= budget
        assert oracle.is_valid(json.loads(text)), text
        for count in random.sample(range(len(masks)), min(12, len(masks))):
            matcher = grammar.matcher(budget)
            for token in tokens[:count]:
                matcher.advance(token)
            assert matcher.distance <= budget - count
            assert masks[count] == allowed_by_trying(grammar, matcher), count


@pytest.mark.parametrize("name", ["optional between", "any order", "items", "maps of maps", "suffix", "key patterns"])
def test_the_quick_bounds_keep_exactly_the_tokens_whose_distance_fits(name):
    random, (schema, order) = Random(name), CASES[name]
    grammar = grammar_of(schema, awkward_vocabulary(), key_order=order, whitespace=random.choice(["fixed", "bounded"]))
    budget, masks = grammar.matcher().distance + 25, []
    _, tokens, _ = walk(grammar, random, budget, each_step=lambda _, mask, __: masks.append(mask))
    free, checked = grammar.matcher(), set(random.sample(range(len(tokens)), min(len(tokens), 10 * EFFORT)))
    for count, token in enumerate(tokens):
        fitting = []
        for option in allowed(grammar, free) if count in checked else ():
            free.advance(option)
            fitting += [option] * (free.distance < budget - count)
            free.rollback()
        assert count not in checked or masks[count] == fitting, count
        free.advance(token)


def fewest_tokens(pieces, text):
    fewest = [0]
    for end in range(1, len(text) + 1):
        fewest.append(1 + min(fewest[start] for start in range(max(0, end - 60), end) if text[start:end] in pieces))
    return fewest[-1]


@pytest.mark.parametrize("name", ["required", "optional between", "items", "length"])
def test_a_cached_distance_is_the_fewest_tokens(name):
    def check(matcher, options, text):
        if random.random() < 0.05 and text.decode(errors="ignore").encode() == text and b"\\" not in text[-12:]:
            assert matcher.distance == fewest_tokens(pieces, matcher.shortest_completion()), text

    random, grammar = Random(name), grammar_of(CASES[name][0], awkward_vocabulary())
    pieces = set(grammar.vocabulary.pieces())
    walk(grammar, random, grammar.matcher().distance + 100, each_step=check)
