"""Small vocabularies that are awkward on purpose, and ways to drive a grammar."""

import os
from array import array
from functools import cache
from random import Random

import numpy as np

from compiler_worker import compile_schema
from maskwire import Grammar, TokenRejected, Vocabulary

# Multiplies the number of cases in the seeded property tests.
EFFORT = int(os.environ.get("MASKWIRE_TEST_EFFORT", "1"))

BYTES = [bytes([byte]) for byte in range(256)]
_FRAGMENTS = [
    *(text.encode() for text in ['"'] * 8 + [*",,,:::{{}}[[]]  \n\\\\/abcabcxz0125.-e", "  ", "\n  ", "true", "null"]),
    *(
        text.encode()
        for text in ["ab", "中", "é", "😀", '\\"', "\\n", "\\u", "\\u00", "1f", "\\ud83d", "\\ude00", "fal"]
    ),
    *(b"\xe4", b"\xb8", b"\xad", b"\xe4\xb8", b"\xb8\xad", b"\xf0\x9f", b'":', b'",', b'":"', b'","', b'{"', b'"}'),
]
_LONG = [b" " * 39, b" " * 40, b" " * 41, b"a" * 33, b"a" * 50, b"a" * 300 + b'"', b'"' + b"a" * 11, b"[" * 5, b"]" * 5]


@cache
def byte_vocabulary():
    return Vocabulary.from_tokens([*BYTES, b""], eos_ids=[256])


def awkward_pieces(seed, count):
    """Tokens that split characters and escapes, and run across several lexemes."""
    random = Random(seed)
    return [b"".join(random.choices(_FRAGMENTS, k=random.choice([1, 2, 2, 3, 3, 4, 6]))) for _ in range(count)]


@cache
def awkward_vocabulary(seed=0):
    return Vocabulary.from_tokens([*BYTES, b"", b"</s>", *_LONG, *awkward_pieces(seed, 900)], eos_ids=[256, 257])


def grammar_of(schema, vocabulary=None, **options):
    vocabulary = vocabulary or byte_vocabulary()
    return Grammar.from_bytes(compile_schema(schema, vocabulary, **options).data, vocabulary)


def fed(grammar, text, max_tokens=None):
    """A matcher that has taken the text byte by byte, in a vocabulary that begins with BYTES."""
    matcher = grammar.matcher(max_tokens)
    for byte in text.encode() if isinstance(text, str) else text:
        matcher.advance(byte)
    return matcher


def accepts(grammar, text):
    try:
        return fed(grammar, text).is_complete
    except TokenRejected:
        return False


def allowed(grammar, matcher):
    words = array("I", [0xA5A5A5A5] * grammar.vocabulary.mask_words)
    matcher.fill_mask(words)
    return np.flatnonzero(np.unpackbits(np.frombuffer(words, dtype=np.uint8), bitorder="little")).tolist()


def allowed_by_trying(grammar, matcher):
    tokens, trial = [], matcher.copy()
    for token in range(len(grammar.vocabulary)):
        try:
            trial.advance(token)
        except TokenRejected:
            continue
        tokens.append(token)
        trial = matcher.copy()
    return tokens


def walk(grammar, random, max_tokens=None, steps=10_000, each_step=None):
    """Random tokens from the masks, with a liking for punctuation. Returns the text, its tokens and the matcher."""
    vocabulary, matcher = grammar.vocabulary, grammar.matcher(max_tokens)
    text, tokens = b"", []
    while len(tokens) < steps:
        options = allowed(grammar, matcher)
        assert options, f"dead end after {text!r}"
        assert matcher.is_complete == (vocabulary.eos_ids[0] in options)
        if each_step:
            each_step(matcher, options, text)
        picks = random.choices(options, k=random.choice([1, 3, 30]))
        token = min(
            picks, key=lambda pick: (vocabulary.token_bytes(pick).isspace(), b'"' not in vocabulary.token_bytes(pick))
        )
        matcher.advance(token)
        if token in vocabulary.eos_ids:
            break
        text += vocabulary.token_bytes(token)
        tokens.append(token)
    return text, tokens, matcher
