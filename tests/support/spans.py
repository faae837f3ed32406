"""An oracle for words and spans that shares no logic with the runtime, and awkward texts to try it on."""

import json
from functools import cache

import regex

from tests.support.word_classes import class_of

# Over one letter for each character's class. A joiner binds the next symbol, and a flag is two indicators.
_LETTERS = {"SPACE": " ", "JOINER": "j", "MARK": "m", "FLAG": "f", "LETTER": "a", "SINGLE": "s"}
_WORD = regex.compile(r"(?:a[amj]*|ff?[mj]*|s[mj]*)(?:(?<=j)s[mj]*)*")
_PIECES = [
    *("a", "b", "ab", "abc", "aaaa", "x", "z", "12", "0", "b1", "null", "u001f", "n"),
    *" " * 8,
    *('"', "\\", "/", "\n", "\t", "\x1f", "\0", ",", ":", "}", "]", ".", "-", "\u3000"),
    *("中", "中", "文", "，", "１２", "カ", "น้ำ", "é", "e\u0301", "\u0301", "\u200d"),
    *("😀", "👨\u200d👩\u200d👧", "👍🏽", "🇨🇳", "🇺"),
]


def random_text(random, most=14):
    pieces = random.choices(_PIECES, k=random.randint(0, most))
    return "".join(pieces + pieces[: random.choice([0, 0, 3, most])])


def words_of(text):
    return [match.span() for match in _WORD.finditer("".join(_LETTERS[class_of(each)] for each in text))]


@cache
def spans_of(text):
    """Maps each string that is a span to its occurrences, in the order of the text."""
    words, found = words_of(text), {}
    for first, (start, _) in enumerate(words):
        for _, end in words[first:]:
            found.setdefault(text[start:end], []).append((start, end))
    return found


def escaped(string):
    return json.dumps(string, ensure_ascii=False)[1:-1].encode()
