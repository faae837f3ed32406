"""What the registry, the compiler and devices share."""

from maskwire.errors import BudgetError, FormatError, MaskwireError, SchemaError, TokenRejected, VocabularyError

__all__ = ["BudgetError", "FormatError", "MaskwireError", "SchemaError", "TokenRejected", "VocabularyError"]
