"""A guess may save the model a run, but never changes a document."""

import json

import pytest

from device_agent.generation.decoding.sampling import TokenSampler
from device_agent.generation.decoding.turn import Turn, minimum_budget
from device_agent.generation.document import write_document
from maskwire import TokenRejected
from tests.support.scripted import CODEC, END, Scripted, grammar_of

PROMPT = [*CODEC.tokenize("Ship ABCDEFGH-12 to 北京市, or else to Lower Saxony".encode()), END]
PROPERTIES = {
    "code": {"type": "string", "maxLength": 14},
    "count": {"type": ["integer", "null"]},
    "place": {"type": "object", "properties": {"名字": {"type": "string", "maxLength": 12}}, "required": ["名字"]},
    "kinds": {"type": "array", "items": {"enum": ["letter", 'a "parcel"']}, "maxItems": 2},
}
SCHEMA = {"type": "object", "properties": PROPERTIES, "required": list(PROPERTIES)}
WISH = {"code": "ABCDEFGH-12", "count": None, "place": {"名字": "Lower Saxony"}, "kinds": ['a "parcel"']}


class Guessing(Scripted):
    """It is not shown the prompt. Each run of the model is counted, and each guess is checked against the grammar."""

    def __init__(self, grammar, *wishes, seed=0):
        super().__init__(*wishes, seed=seed)
        self.grammar, self.runs = grammar, 0

    def logits_after(self, tokens, between=None):
        return self.logits_ahead(tokens, [], between)[()]

    def logits_ahead(self, tokens, guesses, between):
        self.runs += 1
        for guess in guesses:
            matcher = self.grammar.matcher()
            try:
                for token in (*tokens[len(PROMPT) :], *guess):
                    matcher.advance(token)
            except TokenRejected:
                pytest.fail(f"{guess} is not legal")
        return {each: Scripted.logits_after(self, [*tokens[len(PROMPT) :], *each]) for each in ((), *guesses)}


def write(grammar, *wishes, guesses, seed=0, temperature=0.0, max_tokens=None, **options):
    engine, sampler = Guessing(grammar, *wishes, seed=seed), TokenSampler(temperature, seed=seed)
    ahead = engine.logits_ahead if guesses else None
    turn = Turn(engine, CODEC, PROMPT, sampler, needed=minimum_budget(grammar), max_tokens=max_tokens, ahead=ahead)
    return write_document(turn, grammar, options), engine.runs


def test_copied_words_and_structure_take_few_runs_of_the_model():
    grammar, wish = grammar_of(SCHEMA), json.dumps(WISH, ensure_ascii=False)
    (plain, many), (guessed, few) = (write(grammar, wish, guesses=each) for each in (False, True))
    assert plain.text == guessed.text == wish
    assert few < many / 2


@pytest.mark.parametrize("whitespace", ["bounded", "fixed"])
def test_guesses_change_no_document(whitespace):
    grammar = grammar_of(SCHEMA, whitespace=whitespace)
    for seed in range(12):
        wish = json.dumps(WISH | {"code": "ABCDEFGH-12"[: seed + 1] + "x"}, ensure_ascii=False)[: 20 + 8 * seed]
        options = {"seed": seed, "temperature": seed % 2, "max_tokens": minimum_budget(grammar) + 6 * seed}
        plain, guessed = (write(grammar, wish, guesses=each, **options)[0] for each in (False, True))
        assert (plain.text, plain.fields) == (guessed.text, guessed.fields)


def test_an_object_opens_on_one_line_only_if_it_must_have_a_member_and_has_no_array():
    flat = {"type": "object", "properties": {"count": PROPERTIES["count"]}, "required": ["count"]}
    wishes = '{\n "count": 1\n}', '{"count": 1}'
    assert write(grammar_of(flat), *wishes, guesses=True)[0].text == wishes[1]
    assert write(grammar_of(flat), *wishes, guesses=True, jump=False)[0].text == wishes[0]
    assert write(grammar_of(flat | {"required": []}), *wishes, guesses=True)[0].text == wishes[0]
    pretty = json.dumps(WISH, ensure_ascii=False, indent=1)
    assert write(grammar_of(SCHEMA), pretty, guesses=True)[0].text == pretty
