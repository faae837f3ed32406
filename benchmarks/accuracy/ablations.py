"""Measures what each technique adds: its evidence is taken away, and the other weights are fitted again without it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from unittest import mock

from device_agent.fields import joint
from device_agent.fields.slots import Slot

_WORD_CLUES = (
    "after_name before_name in_name in_hint words one_character share_of_text starts_text no_content edge_mark "
    "clauses capital cuts_name cuts_mention is_number"
)

# The names of the evidence that each technique gives.
TECHNIQUES = {
    "The model's probabilities": "model model_share model_sure model_gain refusal field any_field unchecked",
    "The probability that the mask removed": "model model_sure",
    "Asking which field a value belongs to": "field any_field unchecked",
    "The tagger and the option classifiers": "tagger tagger_stated",
    "Competition for a span": "",
    "Whether a span fits the pattern": "fits_pattern near_pattern unlike_pattern",
    "Dates and times that the libraries find": "when_moment when_near_moment when_no_moment moment in_moment",
    "A span's shape and neighbours": _WORD_CLUES,
    "An option's words in the text": "in_text partly_in_text another_in_text named boolean_named",
    "Comparing options with a blank text": "model_gain",
}


@contextmanager
def without(technique: str, slots: Sequence[Slot]) -> Iterator[None]:
    """Takes a technique's evidence out of `slots`, and puts it back afterwards."""
    names, removed = TECHNIQUES[technique].split(), list[tuple[Any, str, float]]()
    for slot in slots:
        for evidence in (slot.missed or {}, *(each.evidence for each in slot.candidates)):
            removed += [(evidence, name, evidence.pop(name)) for name in [*evidence] if name.split(".")[-1] in names]
    penalties = {"SAME_SPAN": joint.SAME_SPAN, "OVERLAP": joint.OVERLAP}
    with mock.patch.multiple(joint, **(penalties if names else dict.fromkeys(penalties, 1.0))):
        yield
    for evidence, name, value in removed:
        evidence[name] = value
