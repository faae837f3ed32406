"""Patterns mean what their authors meant, to the compiler and to the validator, and none can hang the validator."""

import json
import re
import subprocess
from itertools import product
from random import Random

import pytest

from compiler_worker import check_compatibility, compile_regex, compile_schema
from compiler_worker.audit import audit
from compiler_worker.automata import regex
from maskwire import Grammar, SchemaError
from maskwire.debugger import examples
from maskwire.patterns import normalise_pattern
from maskwire.validator import TIMEOUT, Validator, pattern_matching
from tests.support.grammars import EFFORT, accepts, byte_vocabulary, grammar_of
from tests.support.servers.processes import find_program


@pytest.mark.parametrize(
    ("pattern", "matched", "others"),
    [
        (r"\A\d{6}\z", ["301800"], ["55A301800z", "301800\n"]),
        (r"\A(?P<n>a|b)\Z", ["a"], ["AaZ", "ab"]),
        (r"\\A[(?P<]\\Z", ["\\AP\\Z"], ["P"]),
        (r"(?i)^[a-cé]k[^x]$", ["ÉKy", "akY"], ["akX", "dky"]),
        (r"^a(?i)b(?-i:c)$", ["aBc"], ["Abc", "abC"]),
        (r"^(?i:a|b)c$", ["Bc"], ["bC"]),
        (r"(?ai)^k[\w-]\^$", ["K-^"], ["\u212a-^"]),
        (r"(?s)^a.$", ["a\n"], ["a"]),
        (r"(?m)^a$\n^b\z", ["x\na\nb"], ["x\ra\nb", "a\nb\n"]),
        (r"(?m:^)a", ["x\ra"], ["xa"]),
        ("(?x) ^ a {2} \\  # [two\n b (?#one) $", ["aa b"], ["aab"]),
        (r"^[[:alpha:]_][^[:digit:][:space:]]$", ["Qx"], [":]", "a1"]),
        (r"^\x{4e2d}\U0001F600\e\101$", ["中😀\x1bA"], ["x{4e2d}"]),
        (r"^\Q.*\E+[\Q^-]\E]$", [".**-"], ["Qa-", ".*_"]),
        (r"^a{,2}b{1, 2}$", ["b", "aabb"], ["aaab", "a{,2}b"]),
        (r"^\pL[\p{Han}\_\-]\-$", ["é中-", "a_-"], ["pL_-", "aa-"]),
        (r"^[^]][]a]$", ["a]", "ba"], ["]]", "a]]"]),
        (r"^[[a-z]*]$", ["[a]"], ["a"]),
        (r"^\[[^[]*]$", ["[a]"], ["[[]"]),
        (r"^(?=a)*[\ud83d\ude00-\u{1f602}\s]$", ["😁", "\u3000", "\ufeff"], ["😃", "\x85"]),
    ],
)
def test_other_engines_syntax_keeps_its_meaning(pattern, matched, others):
    texts = matched + others
    for schema, document in [
        ({"pattern": pattern}, lambda text: text),
        ({"propertyNames": {"pattern": pattern}}, lambda text: {text: 1}),
        ({"patternProperties": {pattern: {}}, "additionalProperties": False}, lambda text: {text: 1}),
    ]:
        grammar, validator = grammar_of(schema), Validator(schema)
        assert [text for text in texts if accepts(grammar, json.dumps(document(text), ensure_ascii=False))] == matched
        assert [text for text in texts if validator.is_valid(document(text))] == matched


def test_every_tool_reads_it_so():
    grammar = Grammar.from_bytes(compile_regex(r"(?i)\A(?P<n>yes|no)\Z", byte_vocabulary()).data, byte_vocabulary())
    assert [accepts(grammar, text) for text in ("YES", "AnoZ")] == [True, False]
    assert check_compatibility({"pattern": r"\A\d\z"}, {"pattern": "^[0-9]$"}).status == "compatible"
    assert check_compatibility({"pattern": "(?i)^a$"}, {"pattern": "^a$"}).witness == "A"
    assert [each.rule for each in audit({"const": "a", "pattern": r"(?i)\A(a|A)+\z"})] == ["backtracking"]
    twice = {"pattern": r"(?i)\A(?P<c>[a-z])(?P=c)1\Z"}
    assert compile_schema(twice, byte_vocabulary(), defer=["pattern"]).deferred == ("/pattern",)
    assert [Validator(twice).is_valid(text) for text in ("aA1", "ab1")] == [True, False]


@pytest.mark.parametrize(
    "pattern",
    [
        *(rf"a\{letter}" for letter in "hHRKGXNic"),
        *(r"[\A]", "[:alpha:]", "[[:^alpha:]]", "[a-z&&[^x]]", r"[\w--\d]", "[a[bc]]", r"\b{start}", r"\p{Nope}"),
        *("a++", "(?>a)", "(?L)a", r"(?u)\w", "(?x)[a b]", r"\1", "(?P>n)", "a\\", "[a"),
    ],
)
def test_what_has_no_one_meaning_is_refused(pattern):
    with pytest.raises(SchemaError, match="the pattern") as caught:
        compile_schema({"items": {"pattern": pattern}}, byte_vocabulary(), defer=["pattern"])
    assert caught.value.pointer == "/items/pattern"
    with pytest.raises(SchemaError, match="the pattern"):
        Validator({"pattern": pattern}).is_valid("a")


def random_pattern(random, atoms, groups, depth=3):
    if not depth or random.random() < 0.2:
        return random.choice(atoms)
    left, right = (random_pattern(random, atoms, groups, depth - 1) for _ in range(2))
    repeat = random.choice(["*", "+", "?", "{2}", "{0,2}", "+?", "", ""])
    return random.choice([left + right, f"({left}|{right}){repeat}", f"{random.choice(groups)}{left}){right}"])


def test_pythons_patterns_agree_with_python():
    atoms = ["a", "B", "é", "a{,2}", ".", "[^a]", "[A-b]", r"\n", r"\A", r"\Z", "^", "(?m:x)", r"\-", " ", "[]a]"]
    texts = ["".join(text) for size in range(4) for text in product("aAbÉ\n", repeat=size)]
    for random in map(Random, range(200 * EFFORT)):
        flags = random.choice(["", "(?i)", "(?s)", "(?m)", "(?imsx)"])
        pattern = flags + random_pattern(random, atoms, ["(?=", "(?!", "(?i:", "(?-i:", "(?s:"])
        expected = list(filter(re.compile(pattern).search, texts))
        assert list(filter(regex.searching(pattern).matches, texts)) == expected, pattern
        assert list(filter(Validator({"pattern": pattern}).is_valid, texts)) == expected, pattern


@pytest.mark.slow
def test_the_validator_agrees_with_javascript():
    atoms = ["a", "b", "", ".", r"\W", r"[^\s中]", r"\p{Lo}", "[]", "^", "$", r"\b", r"\B", r"\1", r"\1"]
    texts = ["".join(text) for size in range(4) for text in product("ab\n中", repeat=size)]
    patterns = [
        f"^({random_pattern(random, atoms, ['(?=', '(?<='])}){random_pattern(random, atoms, ['(?!', '(?<!', '('])}"
        for random in map(Random, range(300 * EFFORT))
    ]
    script = """const [patterns, texts] = JSON.parse(fs.readFileSync(0));
        JSON.stringify(patterns.map(pattern => texts.filter(text => new RegExp(pattern, "u").test(text))))"""
    answers = subprocess.check_output(
        [find_program("node", "Node.js", []), "-p", script], input=json.dumps([patterns, texts]).encode()
    )
    for pattern, expected in zip(patterns, json.loads(answers), strict=True):
        assert list(filter(Validator({"pattern": pattern}).is_valid, texts)) == expected, pattern


@pytest.mark.parametrize(
    ("pattern", "text", "is_valid"),
    [
        (r"^(?:(a)|b)*\1$", "ab", True),  # each repetition forgets its groups
        (r"^(?:(a)|)*\1$", "a", False),  # an empty repetition does not count
        (r"^(?:(?:a+)+){2}$", "aa", True),
        (r"\B", "a中a", False),
        (r"^a{1,99999999999}$", "aa", True),
        (r"^(\w+\s?)*$", "a" * 5000 + "!", False),
        (r"^(?:([a-z]+)+1|[a-z]+2)$", "a" * 5000 + "2", True),
    ],
    ids=lambda value: str(value)[:30],
)
def test_hard_matches_are_decided(pattern, text, is_valid):
    assert Validator({"pattern": pattern}).verdict(text) is is_valid


def test_a_standard_pattern_is_left_as_it_is():
    pattern = r"^(?<a>[\w.-]+|[^\]\-]{2,}?)(?!\/\u00e9)\p{Script=Han}[+--]$"
    assert normalise_pattern(pattern) == pattern


SLOW, LONG = r"^(a+)+\1b$", "a" * 200


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"pattern": SLOW}, LONG),
        ({"not": {"pattern": SLOW}}, LONG),
        ({"oneOf": [{"pattern": SLOW}, True]}, LONG),
        ({"if": {"pattern": SLOW}, "then": False}, LONG),
        ({"contains": {"pattern": SLOW}, "minContains": 0, "maxContains": 0}, [LONG]),
        ({"propertyNames": {"not": {"pattern": SLOW}}}, {LONG: 1}),
        ({"additionalProperties": True, "patternProperties": {SLOW: False}}, {LONG: 1}),
        ({"unevaluatedProperties": True, "patternProperties": {SLOW: False}}, {LONG: 1}),
        ({"not": {"pattern": "((a{999}){999}){999}"}}, "a"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_match_that_runs_out_of_time_is_never_valid(schema, value, monkeypatch):
    monkeypatch.setattr(pattern_matching, "MAX_SECONDS", 0.01)
    validator = Validator(schema)
    assert (validator.verdict(value), validator.is_valid(value)) == (None, False)
    assert [each.keyword for each in validator.errors(value) + validator.causes(value)] == [TIMEOUT, TIMEOUT]


def test_the_limit_is_for_the_whole_document(monkeypatch):
    monkeypatch.setattr(pattern_matching, "MAX_SECONDS", 0.1)
    validator = Validator({"items": {"not": {"pattern": SLOW}}})
    assert [validator.verdict(["a" * 9] * count) for count in (200_000, 1)] == [None, True]


def test_the_debugger_shows_no_time_out_as_a_near_miss(monkeypatch):
    monkeypatch.setattr(pattern_matching, "MAX_SECONDS", 0.05)
    shown = examples(grammar_of({"type": "string", "pattern": r"^$|^(x+)+\1y$"}, defer=["pattern"]))
    assert [each.reason.keyword for each in shown.rejected] == ["pattern", "type"]
