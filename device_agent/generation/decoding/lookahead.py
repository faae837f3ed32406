"""Guesses a document's next tokens, so that the model can check them all in one batch.

Two things are easy to guess: the rest of a string that copies the prompt, and the punctuation and the key that must
follow a value. A guess never changes what is sampled. If it is wrong, its logits are not used.
"""

import re
from collections.abc import Sequence

import numpy as np

from device_agent.generation.decoding.token_codec import TokenCodec
from maskwire import Grammar, Matcher, TokenRejected
from maskwire.jsontools import jsontext

MAX_GUESSED_BYTES = 96
SOURCE_TOKENS = 1024  # at the end of the prompt, in which a copied string is looked for

_ARRAY = re.compile('"(?:array|items|prefixItems)"')
_STRING = rb'"(?:[^"\\]|\\.)*+"'
_OPEN_STRING = re.compile(rb'(?:[^"]|%s)*+"(.*)' % _STRING, re.DOTALL)
_ONE_LINE = re.compile(rb'(?:[^"\n]|%s)*+(?:"|\Z)' % _STRING, re.DOTALL)
_CLAUSE = re.compile(r'(?:(?![,.!?;:]\s)[^"\\\x00-\x1f，。！？；\ufffd])*')
_REST_OF_WORD = re.compile(rb"[\w@./-]*")
_MAX_COPIED = 8  # tokens in one guess


class Lookahead:
    """Guesses for one JSON document. Every guess has passed a copy of its matcher."""

    def __init__(self, codec: TokenCodec, prompt: Sequence[int], mask_words: int) -> None:
        self._codec, self._mask = codec, np.empty(mask_words, np.uint32)
        self._source = b"".join(codec.bytes_of(token) or b"\n" for token in prompt[-SOURCE_TOKENS:]) + b"\n"

    def opening(self, matcher: Matcher, grammar: Grammar) -> list[int]:
        """Returns the tokens of `{"`, if the document must begin so. A model that starts on one line stays on it.

        A schema that may have an array keeps the model's own layout, as small models write worse items on one line.
        """
        if _ARRAY.search(jsontext.dumps([grammar.schema, grammar.references])):
            return []
        tokens, must = self._codec.tokenize(b'{"'), self._structure(matcher.copy(), b"")
        return tokens if must.startswith(b'{"') and _advance(matcher.copy(), tokens) else []

    def guesses(self, matcher: Matcher, text: bytes) -> list[tuple[int, ...]]:
        """Returns each start of the guess after which the model would be asked. Forced tokens need no logits."""
        data, tokens, starts, ahead = self._guess(matcher.copy(), text), list[int](), [], matcher.copy()
        while data and (step := ahead.forced_tokens() or self._codec.tokenize(data)[:1]):
            if not data.startswith(taken := b"".join(map(self._codec.bytes_of, step))) or not _advance(ahead, step):
                break
            data, tokens = data[len(taken) :], tokens + step
            if not (ahead.is_complete or ahead.forced_tokens()):
                starts.append(tuple(tokens))
        return starts if len(tokens) > 1 else []  # on a processor, a batch of two is no faster than two of one

    def _guess(self, matcher: Matcher, text: bytes) -> bytes:
        if structure := self._structure(matcher.copy(), text):
            return structure
        copied, is_whole = self._copied(string[1]) if (string := _OPEN_STRING.fullmatch(text)) else (b"", False)
        if is_whole and _advance(matcher, self._codec.tokenize(copied + b'"')):
            return copied + b'"' + self._structure(matcher, text + copied + b'"')
        return copied

    def _copied(self, begun: bytes) -> tuple[bytes, bool]:
        """Returns more of the prompt's words, and whether they end its clause. A longer match earns a longer guess."""
        if not begun or (at := self._source.rfind(begun)) < 0:
            return b"", False
        following = self._source[at + len(begun) :][:MAX_GUESSED_BYTES]
        clause, word = _CLAUSE.match(following.decode(errors="replace")), _REST_OF_WORD.match(following)
        assert clause and word, "both patterns match nothing at least"
        tokens, matched = self._codec.tokenize(clause[0].encode()), len(self._codec.tokenize(begun))
        count = min(_MAX_COPIED, max(len(self._codec.tokenize(word[0])), matched // 2))
        return b"".join(map(self._codec.bytes_of, tokens[:count])), len(tokens) <= count

    def _structure(self, matcher: Matcher, text: bytes) -> bytes:
        """Returns the bytes that must come next on one line, with a space after each comma and colon."""
        if not _ONE_LINE.match(text):
            return b""
        data, in_string = b"", bool(_OPEN_STRING.fullmatch(text))
        values, tokens = self._codec.single_bytes
        while len(data) < MAX_GUESSED_BYTES and not matcher.is_complete:
            matcher.fill_mask(self._mask)
            allowed = values[self._mask[tokens >> 5] >> (tokens & 31) & 1 == 1].tobytes()
            if len(allowed := allowed.translate(None, b"\\" if in_string else b" \t\r\n")) != 1:
                break
            step = b" " * (not in_string and (data or text).endswith((b",", b":"))) + allowed
            if not _advance(matcher, tokens[np.searchsorted(values, list(step))].tolist()):
                break
            data, in_string = data + step, in_string != (allowed == b'"')
        return data


def _advance(matcher: Matcher, tokens: Sequence[int]) -> bool:
    try:
        for token in tokens:
            matcher.advance(token)
    except TokenRejected:
        return False
    return True
