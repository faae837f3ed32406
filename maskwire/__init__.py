"""What the registry, the compiler and devices share."""

from maskwire.errors import BudgetError, FormatError, MaskwireError, SchemaError, TokenRejected, VocabularyError
from maskwire.grammar import Grammar, Matcher
from maskwire.token_map import TokenMap
from maskwire.vocabulary import Vocabulary

__all__ = [
    "BudgetError",
    "FormatError",
    "Grammar",
    "MaskwireError",
    "Matcher",
    "SchemaError",
    "TokenMap",
    "TokenRejected",
    "Vocabulary",
    "VocabularyError",
]
