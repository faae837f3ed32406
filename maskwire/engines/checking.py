"""Checks the tokens that an engine chose, with a matcher that the engine never touched."""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from maskwire.errors import MaskwireError, NotGrantedError, TokenRejected
from maskwire.jsontools.spans import parse_generated
from maskwire.matching.grammar import Grammar, Matcher
from maskwire.validator import Validator


class InvalidDocumentError(MaskwireError):
    """An engine stopped before the document ended, or the document breaks a deferred keyword."""


@dataclass(frozen=True)
class Completion:
    """A whole and valid document."""

    text: str
    tokens: list[int]  # without the end token
    spans: dict[str, tuple[int, int] | None]  # as `Matcher.spans`
    closed_by_budget: bool  # the budget removed a token from some mask, so a value may be cut short


@dataclass(frozen=True)
class Constraint:
    """What one document must satisfy. `budget` counts text tokens."""

    grammar: Grammar
    budget: int
    copy_from: str | None = None
    exempt: Sequence[str] = ()

    @property
    def for_masks(self) -> Grammar:
        """The grammar with every grant. If the masks hid a sensitive value, "unlock" would come out as "lock"."""
        return self.grammar.grant(self.grammar.withheld)

    def matcher(self) -> Matcher:
        """Start the matcher that masks the engine's logits. Raises an error if no document satisfies all this."""
        if self.grammar.withheld:
            self.grammar.matcher()
        return self.for_masks.matcher(self.budget, copy_from=self.copy_from, exempt=self.exempt)


class DocumentCheck:
    """Follows one document. Unless it `is_draft`, it also checks the withheld grants and the deferred keywords."""

    def __init__(self, constraint: Constraint, *, is_draft: bool = False) -> None:
        self._grammar, self._is_draft = constraint.grammar, is_draft
        self._matcher = constraint.matcher()
        self._granted = self._grammar.matcher() if self._grammar.withheld and not is_draft else None
        self._mask = array("I", bytes(4 * self._grammar.vocabulary.mask_words))
        self._ends = self._grammar.vocabulary.eos_ids
        self._tokens: list[int] = []

    def take(self, token: int) -> Completion | None:
        """Accept the next token, or raise an error. Returns the document if the token ends it."""
        if token in self._ends and not self._matcher.is_complete:
            raise InvalidDocumentError(f"the engine ended the text after {len(self._tokens)} tokens, inside a document")
        self._matcher.fill_mask(self._mask)  # only a mask tells whether the budget has removed a token
        self._matcher.advance(token)
        if self._granted:
            try:
                self._granted.advance(token)
            except TokenRejected:
                needed = " or ".join(map(repr, self._grammar.withheld))
                raise NotGrantedError(f"the model wrote a sensitive value, which needs the grant {needed}") from None
        if token in self._ends:
            return self._completion()
        self._tokens.append(token)
        return None

    def _completion(self) -> Completion:
        text = b"".join(map(self._grammar.vocabulary.token_bytes, self._tokens)).decode()
        if self._grammar.deferred and not self._is_draft:
            # The violation's own message may quote the document, and this error is logged.
            for violation in _validator(self._grammar).errors(parse_generated(text)):
                where = violation.pointer or "the root"
                raise InvalidDocumentError(f"the document breaks the deferred keyword {violation.keyword} at {where}")
        return Completion(text, self._tokens, self._matcher.spans, self._matcher.narrowed)


@lru_cache(maxsize=64)
def _validator(grammar: Grammar) -> Validator:
    return Validator(grammar.schema, grammar.references)
