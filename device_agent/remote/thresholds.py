"""The confidences below which a server's values are flagged. They belong to one version on one served model."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

from device_agent.generation.flags import Fields
from device_agent.remote.grounding import Grounding
from maskwire.jsontools.pointers import leaves
from maskwire.labels.measures import same_value

MIN_OUTCOMES = 20
LOWEST = 0.5
NEVER = math.inf

_Outcomes = Sequence[tuple[float, bool]]  # each confidence, and whether that value was right


class Thresholds(NamedTuple):
    """One threshold for the values that the model found, and one for those that it left null."""

    stated: float
    absent: float

    @classmethod
    def fitted(cls, labelled: Iterable[tuple[Grounding, Any]], precision: float) -> Self:
        """Fits both on drafts with their right documents. With too few of them, both are cautious defaults."""
        stated, absent = [], list[tuple[float, bool]]()
        for grounding, document in labelled:
            labels = dict(leaves(document))
            filled = {pointer for pointer, label in labels.items() if label is not None}
            for pointer, field in grounding.fields.items():
                if field.review or pointer in grounding.exempt:
                    continue
                if field.value is None:
                    absent.append((field.confidence, not any(f"{each}/".startswith(f"{pointer}/") for each in filled)))
                else:
                    stated.append((field.confidence, same_value(labels.get(pointer), field.value)))
        return cls(_lowest_safe(stated, precision), _lowest_safe(absent, precision))

    def apply(self, grounding: Grounding) -> Fields:
        """Returns the fields, with the doubtful ones flagged."""
        fields = dict(grounding.fields)
        for pointer, field in grounding.fields.items():
            needed = self.absent if field.value is None else self.stated
            if field.confidence < needed and not (field.review or pointer in grounding.exempt):
                message = f"the confidence is {field.confidence:.0%}, and {needed:.0%} is needed"
                if needed == NEVER:
                    message = "on the examples, the server's model was too often wrong, however sure it was"
                fields[pointer] = field.flagged("uncertain", message)
            elif pointer in grounding.next_items:
                del fields[pointer]
        return fields


def _lowest_safe(outcomes: _Outcomes, precision: float) -> float:
    """Returns the lowest confidence from which the share `precision` was right, counting half an error more."""
    if len(outcomes) < MIN_OUTCOMES:
        return 1 - (1 - precision) / 5  # a model that writes is surer than it should be
    lowest, right = NEVER, 0
    ranked = sorted(outcomes, reverse=True)
    for count, (confidence, is_right) in enumerate(ranked, 1):
        right += is_right
        is_last_of_equals = count == len(ranked) or ranked[count][0] < confidence
        if is_last_of_equals and (right + 0.5) / (count + 1) >= precision:
            lowest = confidence
    return max(LOWEST, lowest)
