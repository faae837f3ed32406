"""Offers what is left of a span once another field's value is taken off its edge.

Asked for the item in "12 blue pencils", the model says "blue pencils". If "blue" is the colour, it means "pencils".
"""

import math
from collections.abc import Callable, Sequence

from device_agent.fields.joint import OVERLAP
from device_agent.fields.reading.clues import own_terms, terms
from device_agent.fields.reading.passage import Passage
from device_agent.fields.slots import Candidate, Slot, TextSpan, contains

_LIKELY, _SURE = 0.0, 1.5  # scores of the other field's value
_POSSIBLE = -2.0  # the least score of a span that is cut
_MAX_CUTS = 2


def add_remainders(passage: Passage, slots: Sequence[Slot], score: Callable[[Candidate], float]) -> None:
    """Adds the remainders to the slots. Each has the evidence of the span that it was cut from."""
    best = {slot: max(slot.candidates, key=score) for slot in slots if slot.candidates}
    claims = [(slot.node, each.span, score(each)) for slot, each in best.items() if each.span]
    labels = frozenset[str]().union(*(own_terms(slot.node) for slot in slots))
    for slot in (each for each in best if each.node.kind == "copied" and not each.node.has_pattern):
        likely, sure = (
            [span for node, span, odds in claims if node is not slot.node and odds > least]
            for least in (_LIKELY, _SURE)
        )
        for whole in [each for each in slot.candidates if "copied.bias" in each.evidence and score(each) > _POSSIBLE]:
            if whole.span and (rest := _without_edges(passage, whole.span, likely)) != whole.span:
                if terms(passage[rest]) <= labels:  # only a label is left, as the "order" of "order 553018"
                    continue
                is_sure, part = rest == _without_edges(passage, whole.span, sure), passage.copied(slot.node, rest)
                part.evidence, part.offset = (
                    whole.evidence | ({} if is_sure else {"copied.remainder": 1.0}),
                    whole.offset,
                )
                # Asked which field the whole span belongs to, the model may well have named the other one.
                part.evidence["copied.field"] = max(0.0, whole.evidence.get("copied.field", 0.0))
                whole.evidence["copied.holds_another"] = 1.0
                whole.offset += math.log(OVERLAP) * is_sure
                slot.candidates.append(part)


def _without_edges(passage: Passage, span: TextSpan, others: Sequence[TextSpan]) -> TextSpan:
    for _ in range(_MAX_CUTS):
        for other in (each for each in others if contains(span, each)):
            rest = (other[1], span[1]) if other[0] == span[0] else (span[0], other[0]) if other[1] == span[1] else span
            words = [passage.words[at] for at in passage.words_in(rest) if passage[passage.words[at]].isalnum()]
            if words and rest != span and rest[0] < rest[1]:
                span = words[0][0], words[-1][1]
    return span
