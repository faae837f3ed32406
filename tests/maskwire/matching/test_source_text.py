import sys
import unicodedata
from random import Random

import pytest
import regex

from maskwire import SourceTextError, TokenRejected
from maskwire.matching.source_text import SourceText, word_spans
from tests.support.grammars import EFFORT, awkward_vocabulary, byte_vocabulary
from tests.support.spans import escaped, random_text, spans_of, words_of


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("  Ana's café, 12kg.\n", ["Ana", "'", "s", "café", ",", "12kg", "."]),
        ("订单A12号１２３，OK", ["订", "单", "A12", "号", "１２３", "，", "OK"]),
        ("ラーメンです 김철수", [*"ラーメンです", *"김철수"]),
        ("น้ำดี हिन्दी Привет", ["น้ำ", "ดี", "हिन्दी", "Привет"]),
        ("e\u0301a \u0301b", ["e\u0301a", "b"]),
        ("👨\u200d👩\u200d👧👍🏽❤\ufe0f🇨🇳🇺🇸", ["👨\u200d👩\u200d👧", "👍🏽", "❤\ufe0f", "🇨🇳", "🇺🇸"]),
        ("\ufeff\u202a138\u00a00013\u202c\u3000", ["138", "0013"]),
        ("", []),
    ],
)
def test_words(text, words):
    assert [text[start:end] for start, end in word_spans(text)] == words


def test_words_agree_with_the_oracle_and_never_split_a_grapheme_cluster():
    random = Random(0)
    for _ in range(1500 * EFFORT):
        text = random_text(random)
        assert word_spans(text) == words_of(text), ascii(text)
        edges = {0, *(match.end() for match in regex.finditer(r"\X", text))}
        assert {edge for word in word_spans(text) for edge in word} <= edges, ascii(text)


@pytest.mark.slow
def test_the_table_of_classes_is_unicodes():
    codes = (chr(code) for code in range(sys.maxunicode + 1))
    assigned = [each for each in codes if unicodedata.category(each) not in ("Cn", "Co", "Cs")]
    text = "".join(f"a{each}{each}! " for each in assigned)
    assert word_spans(text) == words_of(text)


def test_a_cursor_offers_exactly_the_tokens_that_continue_a_span():
    random, vocabulary = Random(1), awkward_vocabulary()
    pieces = vocabulary.pieces()
    for _ in range(60 * EFFORT):
        text = random_text(random)
        spans = {escaped(string): places for string, places in spans_of(text).items()}
        prefixes = {string[:end] for string in spans for end in range(len(string) + 1)}
        cursor, written = SourceText(text, vocabulary).cursor(), b""
        while True:
            expected = [token for token, piece in enumerate(pieces) if piece and written + piece in prefixes]
            assert (sorted(cursor.next_tokens()), cursor.spans) == (expected, spans.get(written, []))
            with pytest.raises(TokenRejected):
                cursor.advance(random.choice([t for t in (-1, 256, 10**9, *range(32, 127)) if t not in expected]))
            if not expected:
                break
            token, before, cursor = random.choice(expected), cursor, cursor.copy()
            cursor.advance(token)
            assert before.spans == spans.get(written, [])
            written += pieces[token]


def test_a_span_is_limited_to_2048_bytes():
    cursor, length = SourceText("中" * 1000, byte_vocabulary()).cursor(), 0
    while tokens := cursor.next_tokens():
        cursor.advance(tokens[0])
        length += 1
    assert (length, cursor.spans[0], cursor.spans[-1]) == (2046, (0, 682), (318, 1000))


@pytest.mark.parametrize(("unit", "count", "words"), [("a\ud800", 1, "character 1"), ("a", 2**22 + 1, "4 MiB")])
def test_a_text_that_cannot_be_copied_from_is_refused(unit, count, words):
    with pytest.raises(SourceTextError, match=words):
        SourceText(unit * count, byte_vocabulary())
