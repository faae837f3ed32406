"""Masks the text of an item. The model writes it bare and after a space, but the automaton reads it as a JSON string.

So the string's node is run as a small artifact of its own, over a vocabulary in which each token is spelt as JSON
spells it. That vocabulary also has each token as the start of a string: a quote, and the token without its spaces.
"""

import json
from collections.abc import Iterable
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from maskwire.errors import BudgetError, FormatError, TokenRejected
from maskwire.matching.file_format import ARTIFACT_FORMAT, ARTIFACT_MAGIC, NONE, pack_words, write_sections
from maskwire.matching.grammar import Grammar, Matcher
from maskwire.matching.records import LEXER_HEADER, LEXER_STATE, NodeKind, Records, literals_record, node_sections
from maskwire.matching.vocabulary import MAX_TOKEN_BYTES, Vocabulary
from maskwire.number_tokens.places import NumberTokensError

MAX_SHORTEST_TEXT = 4096  # tokens

Flags = NDArray[np.bool_]

# A free string of one state, whose one edge takes every character back to it.
_ANY_STRING = [NodeKind.STRING, 1, 0, NONE, 1, 0, 1, 14, 1, 16, 1, 0, 0, NONE, 0, 0, 0]

_string_tokens: WeakKeyDictionary[Vocabulary, dict[bytes, "StringTokens"]] = WeakKeyDictionary()


def escaped(text: bytes) -> bytes:
    """Spells bytes as the inside of a JSON string. They may begin or end within a character."""
    return json.encoder.encode_basestring(text.decode("latin-1"))[1:-1].encode("latin-1")


class StringTokens:
    """A model's tokens as parts of a JSON string. They keep their ids; `starts` has the id of each as a start."""

    def __init__(self, model: Vocabulary, unusable: bytes) -> None:
        numbers, pieces = model.numbers, model.pieces()
        assert numbers is not None
        pieces[numbers.first : numbers.first + numbers.count] = [b""] * numbers.count
        mark = numbers.separator.encode()
        self.spaces = frozenset(token for token, piece in enumerate(pieces) if piece == b" ")
        self.separators = frozenset(token for token, piece in enumerate(pieces) if mark and piece.strip() == mark)
        if mark and not self.separators:
            raise NumberTokensError(f"the vocabulary has no token for the separator {numbers.separator!r}")
        inside = [b"" if mark and mark in piece else escaped(piece) for piece in pieces]
        inside = [text * (len(text.translate(None, unusable)) == len(text) < MAX_TOKEN_BYTES) for text in inside]
        firsts = (piece.decode(errors="surrogateescape").lstrip().encode(errors="surrogateescape") for piece in pieces)
        starts = [text and first and b'"' + escaped(first) for text, first in zip(inside, firsts, strict=True)]
        ids = {start: len(pieces) + index for index, start in enumerate(dict.fromkeys([b'"', *starts]))}
        self.quote, self.size = ids[b'"'], len(pieces)
        self.starts: NDArray[np.intp] = np.array([ids[start] for start in starts])
        self.vocabulary = Vocabulary.from_tokens([*inside, *ids], model.eos_ids)

    @classmethod
    def of(cls, model: Vocabulary, unusable: bytes) -> "StringTokens":
        """`unusable` has the bytes that the document's own vocabulary cannot spell."""
        known = _string_tokens.setdefault(model, {})
        return known.get(unusable) or known.setdefault(unusable, cls(model, unusable))


class TextRule:
    """Says which tokens may begin, continue and end a text. A budget counts the model's tokens."""

    def __init__(self, tokens: StringTokens, record: bytes, cost: int) -> None:
        self._tokens = tokens
        nodes = [pack_words([NodeKind.CHOICE, cost, ord('"'), 1, 1]), record]
        sections = {"META": pack_words([0, 1, 1, 0, 4, 8, 0]), **node_sections(nodes)}
        data = write_sections(ARTIFACT_MAGIC, ARTIFACT_FORMAT, tokens.vocabulary.fingerprint, sections, {})
        self._grammar = Grammar.from_bytes(data, tokens.vocabulary)
        self._all_starts = self._starts(None)
        self._ample = NONE  # the least budget that is known to allow every start
        if not self._all_starts.any():
            raise NumberTokensError("the model's tokens cannot write any text that the schema allows")
        shortest = max(self._grammar.matcher().distance - 1, 1)
        budgets = (budget for budget in range(shortest, MAX_SHORTEST_TEXT) if self.starts(budget).any())
        self.least = next(budgets, 0)
        if not self.least:
            raise NumberTokensError(f"an item's shortest text is longer than the limit of {MAX_SHORTEST_TEXT:,} tokens")

    @classmethod
    def one_of(cls, tokens: StringTokens, phrases: Iterable[str]) -> "TextRule":
        texts = sorted({escaped(phrase.encode()) + b'"' for phrase in phrases})
        return cls(tokens, literals_record(texts), 1 + min(map(len, texts)))

    @classmethod
    def of_node(cls, tokens: StringTokens, grammar: Grammar, node: int | None) -> "TextRule":
        """Takes a string's node from `grammar`, without the stored masks, which are for another vocabulary."""
        record = list(_ANY_STRING if node is None else Records(grammar._data)[node])
        _, _, least, _, widest, _, count = record[:LEXER_HEADER]
        record[LEXER_HEADER + LEXER_STATE - 1 : LEXER_HEADER + LEXER_STATE * count : LEXER_STATE] = [NONE] * count
        fewest, cost = record[LEXER_HEADER + 4 : LEXER_HEADER + 6]
        return cls(tokens, pack_words(record), 2 + (cost if fewest >= least else least * widest))

    def starts(self, budget: int | None) -> Flags:
        if budget is None or budget >= self._ample:
            return self._all_starts
        if np.array_equal(starts := self._starts(budget), self._all_starts):
            self._ample = budget
        return starts

    def begin(self, token: int, budget: int | None) -> Matcher | None:
        try:
            matcher = self._grammar.matcher(None if budget is None else budget + 1)
        except BudgetError:
            return None
        return _advanced(matcher, int(self._tokens.starts[token]))

    def followers(self, text: Matcher) -> Flags:
        return self._flags(text)[: self._tokens.size]

    def extend(self, text: Matcher, token: int) -> Matcher | None:
        return _advanced(text.copy(), token)

    def finish(self, text: Matcher) -> bytes | None:
        """Returns the JSON of the text, if it may end here."""
        closed = _advanced(text.copy(), self._tokens.quote)
        return closed._text() if closed and closed.is_complete else None

    def _starts(self, budget: int | None) -> Flags:
        try:
            return self._flags(self._grammar.matcher(None if budget is None else budget + 1)).take(self._tokens.starts)
        except (BudgetError, FormatError):
            return np.zeros(self._tokens.size, np.bool_)

    def _flags(self, matcher: Matcher) -> Flags:
        matcher.fill_mask(words := np.empty(self._tokens.vocabulary.mask_words, np.uint32))
        return np.unpackbits(words.view(np.uint8), bitorder="little").view(np.bool_)


def _advanced(matcher: Matcher, token: int) -> Matcher | None:
    try:
        matcher.advance(token)
    except TokenRejected:
        return None
    return matcher
