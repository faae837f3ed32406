"""Shadow mode: runs a candidate over the tokens of a document that the active version has finished.

It comes after the document, with matchers of its own, so it cannot change the output. Cost: two masks a token.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import numpy as np

from device_agent.generation.spans import parse
from maskwire import Grammar, TokenRejected

if TYPE_CHECKING:
    from maskwire.validator import Validator

_validators: "WeakKeyDictionary[Grammar, Validator]" = WeakKeyDictionary()


def shadow_counters(active: Grammar, candidate: Grammar, tokens: Sequence[int], text: bytes) -> dict[str, int]:
    """A step is one token, or the end. Neither matcher has a budget, so the masks differ only where the schemas do."""
    ours, theirs = active.matcher(), candidate.matcher()
    our_mask, their_mask = (np.empty(active.vocabulary.mask_words, np.uint32) for _ in range(2))
    steps = differing = 0
    dead_end, diverged = False, True
    for token in (*tokens, None):
        ours.fill_mask(our_mask)
        theirs.fill_mask(their_mask)
        steps += 1
        if not np.array_equal(our_mask, their_mask):
            differing += 1
            if dead_end := not their_mask.any():
                break
        if token is None:
            diverged = not theirs.is_complete
            break
        ours.advance(token)
        try:
            theirs.advance(token)
        except TokenRejected:
            break
    # Masks also refuse valid documents, such as one with its keys in another order, so the validator has the last word.
    invalid = (diverged or bool(candidate.deferred)) and not _is_valid(candidate, text)
    counts = {
        "shadow_documents": 1,
        "shadow_steps": steps,
        "shadow_differing_steps": differing,
        "shadow_diverged": int(diverged),
        "shadow_invalid": int(invalid),
        "shadow_dead_ends": int(dead_end),
    }
    return {name: count for name, count in counts.items() if count}


def _is_valid(candidate: Grammar, text: bytes) -> bool:
    from maskwire.validator import Validator  # slow to import, and most candidates never diverge

    if candidate not in _validators:
        _validators[candidate] = Validator(candidate.schema, candidate.references)
    return not _validators[candidate].errors(parse(text))
