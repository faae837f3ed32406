"""Masks for models that write times or boxes as tokens of their own, and patches to the times of a transcript.

No rule of a schema is written here. The model's tokens are translated to the document's bytes, and the compiled
automaton says which of those it accepts.
"""

from maskwire.number_tokens.grammar import NumberGrammar
from maskwire.number_tokens.matcher import NumberMatcher
from maskwire.number_tokens.places import NumberTokensError

__all__ = ["NumberGrammar", "NumberMatcher", "NumberTokensError"]
