"""The library that the registry, the compiler and devices share. Start with `Vocabulary`, `Grammar` and `Matcher`."""

from maskwire.errors import (
    BindingError,
    BudgetError,
    FormatError,
    MaskwireError,
    NotGrantedError,
    SchemaError,
    SourceTextError,
    TokenRejected,
    VocabularyError,
)
from maskwire.matching.grammar import Grammar, Matcher
from maskwire.matching.token_map import TokenMap
from maskwire.matching.vocabulary import Vocabulary
from maskwire.tokenizers.number_runs import NumberTokens

__all__ = [
    "BindingError",
    "BudgetError",
    "FormatError",
    "Grammar",
    "MaskwireError",
    "Matcher",
    "NotGrantedError",
    "NumberTokens",
    "SchemaError",
    "SourceTextError",
    "TokenMap",
    "TokenRejected",
    "Vocabulary",
    "VocabularyError",
]
