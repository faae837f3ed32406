"""The library that the registry, the compiler and devices share. Start with `Vocabulary`, `Grammar` and `Matcher`."""

from maskwire.errors import (
    BudgetError,
    FormatError,
    MaskwireError,
    SchemaError,
    SourceTextError,
    TokenRejected,
    VocabularyError,
)
from maskwire.matching.grammar import Grammar, Matcher
from maskwire.matching.token_map import TokenMap
from maskwire.matching.vocabulary import Vocabulary

__all__ = [
    "BudgetError",
    "FormatError",
    "Grammar",
    "MaskwireError",
    "Matcher",
    "SchemaError",
    "SourceTextError",
    "TokenMap",
    "TokenRejected",
    "Vocabulary",
    "VocabularyError",
]
