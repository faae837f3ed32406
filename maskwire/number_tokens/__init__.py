"""Masks for models that write times or boxes as tokens of their own, and patches to the times of a transcript.

No rule of a schema is written here. The model's tokens are translated to the document's bytes, and the compiled
automaton says which of those it accepts.
"""

from maskwire.number_tokens.alignment import align_words
from maskwire.number_tokens.grammar import NumberGrammar
from maskwire.number_tokens.matcher import NumberMatcher
from maskwire.number_tokens.places import NumberTokensError
from maskwire.number_tokens.time_patches import TimePatch, TimePatchError, transcript_id
from maskwire.resources.uplink import TimedWord

__all__ = ["NumberGrammar", "NumberMatcher", "NumberTokensError"]
__all__ += ["TimePatch", "TimePatchError", "TimedWord", "align_words", "transcript_id"]
