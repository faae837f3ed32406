"""Fits the weights of the evidence, and the threshold for flags, on examples that were read as if they were new."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from device_agent.conversion import matches
from device_agent.fields.decisions import FieldDecider
from device_agent.fields.joint import SharedSpans, fit_weights, weigh
from device_agent.fields.slots import Candidate, ItemList, MemberMap, Reading, Slot, ValueSet, slots_of
from maskwire.jsontools.pointers import value_at
from maskwire.labels.measures import same_value

MIN_VALUES = 20  # with fewer, the built-in threshold is used
LOWEST_THRESHOLD, HIGHEST_THRESHOLD = 0.5, 0.995
STIFFNESS = 10.0  # how strongly the built-in weights resist one schema's examples

Labelled = Sequence[tuple[Reading, Any]]


def right_candidates(reading: Reading, label: Any) -> Iterator[tuple[Slot, list[Candidate] | None]]:
    """Yields each slot with its right candidates, or with None if the label states nothing there."""
    if isinstance(reading, Slot):
        yield (
            reading,
            None if label in (None, "") else [each for each in reading.candidates if _fits(reading, each.value, label)],
        )
    elif isinstance(reading, MemberMap):
        for name, part in reading.members.items():
            yield from right_candidates(part, label.get(name) if isinstance(label, dict) else None)
    elif isinstance(reading, ValueSet):
        for slot in reading.slots:
            is_right = isinstance(label, list) and any(_fits(slot, slot.candidates[0].value, each) for each in label)
            yield slot, slot.candidates if is_right else None
    else:
        yield from _right_items(reading, list(label) if isinstance(label, list) else [])


def _right_items(reading: ItemList, labels: list[Any]) -> Iterator[tuple[Slot, list[Candidate] | None]]:
    """Pairs each item with the labelled item that it has the most right candidates for."""
    for item in reading.items:
        counts = [sum(bool(right) for _, right in right_candidates(item, label)) for label in labels]
        best = 0 if reading.node.prefix or not counts else counts.index(max(counts))
        yield from right_candidates(item, labels.pop(best) if labels else None)


def _fits(slot: Slot, value: Any, label: Any) -> bool:
    is_converted = slot.node.kind == "converted" and slot.node.target != "string"
    return value is not None and (matches(value, label, slot.node.target) if is_converted else same_value(label, value))


def calibrate(
    labelled: Labelled, prior: Mapping[str, float], shared: SharedSpans
) -> tuple[dict[str, float], list[tuple[float, bool]]]:
    """Returns the weights, and for `threshold_for` each value's confidence and outcome, unless there are too few."""
    documents = [list(slots_of(reading)) for reading, _ in labelled]
    right = dict(pair for reading, label in labelled for pair in right_candidates(reading, label))
    weights = fit_weights(documents, right, prior, STIFFNESS, shared)
    guesses = []
    for slots, (reading, label) in zip(documents, labelled, strict=True):
        weigh(slots, weights, shared)
        for pointer, result in FieldDecider(0.0, shared, exact_spans=True).decide(reading).items():
            if result.value is not None and not result.review:
                node = reading.node.at(pointer)
                guesses.append((result.confidence, _fits(Slot(node), result.value, value_at(label, pointer))))
    return weights, guesses if len(guesses) >= MIN_VALUES else []


def threshold_for(guesses: Sequence[tuple[float, bool]], precision: float) -> float:
    """Returns the lowest confidence above which the share `precision` of values is expected to be right.

    A few dozen outcomes are noisy, so that share is the mean of what was seen and of what the confidences predict.
    The weights were fitted on the same outcomes, which flatters them, so half a standard error is taken off.
    """
    confidences, right = np.array(sorted(guesses, reverse=True)).T
    counts = np.arange(1, len(guesses) + 1)
    shares = np.cumsum(confidences + right) / 2 / counts
    shares -= np.sqrt(shares * (1 - shares) / counts) / 2
    reached = confidences[shares >= precision]
    return float(np.clip(reached.min(), LOWEST_THRESHOLD, HIGHEST_THRESHOLD)) if len(reached) else max(precision, 0.95)
