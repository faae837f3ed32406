"""What a matcher keeps from one mask for the next: the trie nodes before a value, and the texts of a literal's tokens.

The oracle for a mask is trying each token on a matcher that has never written a mask, and so has kept nothing.
"""

import json
from random import Random

import pytest

from maskwire import Vocabulary
from tests.support.grammars import BYTES, allowed, allowed_by_trying, awkward_pieces, grammar_of

ACROSS = ['"a"', '"b":', ' "a":', ' "ab"', ',"a"', '","b"', '["",', "[[],1", '{"a":1,"a"', '{"a":1,"b"', "1,2", "1]"]
PIECES = [*BYTES, b"", *(text.encode() for text in [*ACROSS, "na", "name", "me", "ame"]), *awkward_pieces(3, 300)]
ANY = {"type": "object", "properties": {"na": {}, "name": {}, "names": {"type": "array", "maxItems": 3}}}
DIFFERENT = {
    f"a{number}": {"type": ["array", "object", "string", "integer"], "maxItems": 1 + number} for number in range(16)
}
CASES = {
    "any value": (ANY, {"na": [1, [], "a"], "name": {"a": 1, "b": {"a": None}}, "names": [1, "", [2, 3]]}),
    "a tuple": (
        {"type": "array", "prefixItems": [{"type": "integer"}] * 3, "items": {"type": "string"}, "minItems": 5},
        [1, 2, 3, "a", "b", "a"],
    ),
    "a map": (
        {"type": "object", "additionalProperties": {"type": "integer"}},
        {"a": 1, "ab": 2, "b": 3, "": 4, "c": 5},
    ),
    "unique strings": ({"type": "array", "items": {"type": "string"}, "uniqueItems": True}, ["a", "b", "ab", "", "c"]),
    "more lists than fit": (
        {"type": "array", "items": {"type": "object", "properties": DIFFERENT}},
        [dict.fromkeys(DIFFERENT, 1), {"a0": 1, "a15": 1}],
    ),
}


@pytest.mark.parametrize("whitespace", ["bounded", "fixed"])
@pytest.mark.parametrize("name", CASES)
def test_masks_do_not_depend_on_earlier_masks(name, whitespace):
    random, (schema, document) = Random(name), CASES[name]
    grammar = grammar_of(schema, Vocabulary.from_tokens(PIECES, eos_ids=[256]), whitespace=whitespace)
    text = json.dumps(document).encode()
    budget = grammar.matcher().distance + len(text)
    matcher, fresh = grammar.matcher(budget), grammar.matcher(budget)
    while text:
        assert allowed(grammar, matcher) == allowed_by_trying(grammar, fresh), text
        token = random.choice([token for token, piece in enumerate(PIECES) if piece and text.startswith(piece)])
        matcher.advance(token)
        fresh.advance(token)
        text = text[len(PIECES[token]) :]
    assert matcher.is_complete
