"""Feeds bytes to a grammar's automaton, whichever vocabulary it was compiled for."""

from typing import NamedTuple, Self
from weakref import WeakKeyDictionary

from maskwire.errors import TokenRejected
from maskwire.jsontools.lexer import scan
from maskwire.matching.grammar import Grammar, Matcher
from maskwire.matching.vocabulary import Vocabulary

NO_TOKEN = -1

_byte_tokens: WeakKeyDictionary[Vocabulary, list[int]] = WeakKeyDictionary()


class Position(NamedTuple):
    """A place in a document. It never changes: `after` gives a new one."""

    matcher: Matcher
    byte_tokens: list[int]

    @classmethod
    def start(cls, grammar: Grammar) -> Self:
        if (vocabulary := grammar.vocabulary) not in _byte_tokens:
            tokens = {piece[0]: token for token, piece in enumerate(vocabulary.pieces()) if len(piece) == 1}
            _byte_tokens[vocabulary] = [tokens.get(byte, NO_TOKEN) for byte in range(256)]
        return cls(grammar.matcher(), _byte_tokens[vocabulary])

    def after(self, data: bytes) -> Self | None:
        """Returns the position after `data`, or None if the automaton refuses it."""
        matcher, tokens = self.matcher.copy(), self.byte_tokens
        try:
            for byte in data:
                matcher.advance(tokens[byte])
        except TokenRejected:
            return None
        return type(self)(matcher, tokens)

    def ends_with(self, data: bytes) -> bool:
        """Returns whether `data` completes the document."""
        return (end := self.after(data)) is not None and end.matcher.is_complete

    def shortest_lexeme(self, begun: bytes = b"") -> bytes:
        """Returns a number or a string that is allowed here. `begun` is what has been written of it."""
        return next(scan(begun + self.matcher.shortest_completion()))[0]
