"""Small vocabularies with number tokens, and the example schemas that use them."""

import json
from functools import cache
from pathlib import Path

from maskwire import NumberTokens, Vocabulary
from tests.support.grammars import BYTES

WORDS = [
    " ;",
    ";x",
    " a",
    "ab",
    " car",
    " person",
    " red",
    " traffic",
    " light",
    '"q"',
    "\\n",
    " \n",
    "中文",
    " 　",
    "  b",
]
END = 256
PIECES = [*BYTES, b"", *(word.encode() for word in WORDS)]
FIRST = len(PIECES)


def example(name):
    return json.loads((Path(__file__).parents[2] / "examples" / f"{name}.json").read_text())


@cache
def vocabulary_with(numbers):
    return Vocabulary.from_tokens([*PIECES, *[b""] * (numbers.count + 1)], [END]).with_numbers(numbers)


def whisper_like():
    return vocabulary_with(NumberTokens.whisper(FIRST))


def tokens_of(*parts):
    """An integer is an index into the run. A string is one token if there is such a token, and else its bytes."""
    tokens = []
    for part in parts:
        tokens += (
            [FIRST + part]
            if isinstance(part, int)
            else [END + 1 + WORDS.index(part)]
            if part in WORDS
            else part.encode()
        )
    return tokens
