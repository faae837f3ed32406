"""Turns the candidates' evidence into probabilities, and fits the weights of that evidence.

The model is a conditional random field. A candidate's score is the weighted sum of its evidence, and "not stated"
scores 0. Each slot takes one outcome, and two slots pay a penalty if their spans overlap. Loopy belief propagation
gives the probabilities, at a cost that is linear in the number of overlapping pairs.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from device_agent.fields.slots import Candidate, Evidence, FieldPath, Slot

# The odds of two fields' values are multiplied by these if their spans are the same, or if they overlap.
SAME_SPAN, OVERLAP = 0.02, 0.1
_HOPELESS = -8  # a candidate with a lower score is left out
_ROUNDS = 12
_NEWTON_STEPS = 25

Floats = NDArray[np.float64]
SharedSpans = Collection[frozenset[FieldPath]]  # pairs of fields that the examples fill from the same words


def score(evidence: Evidence, weights: Mapping[str, float]) -> float:
    """Returns the log of a candidate's odds against "not stated", before other fields compete for its span."""
    return sum(value * weights.get(name, 0.0) for name, value in evidence.items())


def weigh(slots: Sequence[Slot], weights: Mapping[str, float], shared: SharedSpans = ()) -> None:
    """Sets the probability of every candidate of one document, and each slot's probability of being absent."""
    for slot in slots:
        for candidate in slot.candidates:
            candidate.probability = 0.0
    graph = _Graph([slots], shared, lambda each: score(each.evidence, weights) > _HOPELESS)
    probabilities = graph.probabilities(np.array([score(each.evidence, weights) for each in graph.candidates]))
    for candidate, probability in zip(graph.candidates, probabilities, strict=True):
        candidate.probability = float(probability)
    for slot, stated in zip(slots, np.bincount(graph.slot, probabilities, len(slots)), strict=True):
        slot.absent = max(0.0, 1 - float(stated))


def fit_weights(
    documents: Sequence[Sequence[Slot]],
    right: Mapping[Slot, Collection[Candidate] | None],
    prior: Mapping[str, float],
    stiffness: float,
    shared: SharedSpans = (),
) -> dict[str, float]:
    """Returns the most probable weights under a Gaussian prior, by damped Newton steps.

    `right` has each slot's right candidates: None if nothing is stated, and empty if the stated value was missed.
    """
    graph, slots = _Graph(documents, shared), [slot for document in documents for slot in document]
    names = sorted({name for each in graph.candidates for name in each.evidence})
    if not names:
        return dict(prior)
    evidence = np.array([[each.evidence.get(name, 0.0) for name in names] for each in graph.candidates])
    is_right = np.zeros(len(graph.candidates))
    for index, (candidate, slot) in enumerate(zip(graph.candidates, graph.slot, strict=True)):
        if (known := right[slots[slot]]) is not None:
            is_right[index] = candidate in known or (not known and candidate.evidence is slots[slot].missed)
    start = np.array([prior.get(name, 0.0) for name in names])
    weights = start.copy()
    for _ in range(_NEWTON_STEPS):
        expected = graph.probabilities(evidence @ weights)
        observed = is_right * (expected + 1e-12)
        observed /= np.bincount(graph.slot, observed)[graph.slot] + 1e-300
        weighted, means = evidence * expected[:, None], np.zeros((len(slots), len(names)))
        np.add.at(means, graph.slot, weighted)
        curvature = evidence.T @ weighted - means.T @ means + stiffness * np.eye(len(names))
        step = np.linalg.solve(curvature, evidence.T @ (observed - expected) - stiffness * (weights - start))
        weights += step * 0.6 / max(1.0, np.abs(step).max())
    return {**prior, **dict(zip(names, weights.tolist(), strict=True))}


class _Graph:
    """The candidates of one or more documents. A *link* is one candidate's conflict with one other slot."""

    def __init__(
        self, documents: Sequence[Sequence[Slot]], shared: SharedSpans, keeps: Callable[[Candidate], bool] = bool
    ) -> None:
        self.candidates: list[Candidate] = []
        owners: list[int] = []
        slots: list[Slot] = []
        pairs: list[tuple[int, int, float]] = []
        for document in documents:
            first = len(owners)
            for slot in document:
                own = [
                    *filter(keeps, slot.candidates),
                    *([Candidate(None, None, evidence=slot.missed)] if slot.missed else []),
                ]
                self.candidates += own
                owners += [len(slots)] * len(own)
                slots.append(slot)
            for one, other, penalty in self._overlaps(first):
                if may_conflict(slots[owners[one]], slots[owners[other]], shared, penalty == SAME_SPAN):
                    pairs += [(one, other, 1 - penalty), (other, one, 1 - penalty)]
        self.slot, self._slots = np.array(owners, np.intp), len(slots)
        self._offsets = np.array([each.offset for each in self.candidates])
        links: dict[tuple[int, int], int] = {}
        for one, other, _ in pairs:
            links.setdefault((one, owners[other]), len(links))
        edges: dict[tuple[int, int], int] = {}
        self._edge = np.array([edges.setdefault((owners[one], slot), len(edges)) for one, slot in links], np.intp)
        self._linked = np.array([one for one, _ in links], np.intp)
        self._to = np.array([links[one, owners[other]] for one, other, _ in pairs], np.intp)
        self._from = np.array([links[other, owners[one]] for one, other, _ in pairs], np.intp)
        self._strength = np.array([strength for _, _, strength in pairs])

    def probabilities(self, scores: Floats) -> Floats:
        """Returns each candidate's probability. What is left of a slot's 1 belongs to "not stated"."""
        own, messages = np.exp(np.clip(scores + self._offsets, -30, 30)), np.ones(len(self._linked))
        for _ in range(_ROUNDS):
            odds = own * np.exp(np.bincount(self._linked, np.log(messages), len(own)))
            totals = 1 + np.bincount(self.slot, odds, self._slots)[self.slot]
            if not len(messages):
                break
            # What a slot tells another must leave out what that other slot told it.
            alone = odds[self._linked] / messages
            alone /= totals[self._linked] + np.bincount(self._edge, alone - odds[self._linked])[self._edge]
            news = 1 - np.bincount(self._to, self._strength * alone[self._from], len(messages))
            messages = np.sqrt(messages * np.maximum(news, SAME_SPAN))
        return np.asarray(odds / totals, np.float64)

    def _overlaps(self, first: int) -> Iterator[tuple[int, int, float]]:
        spans = sorted((each.span, index) for index, each in enumerate(self.candidates[first:], first) if each.span)
        for at, (span, one) in enumerate(spans):
            for later in range(at + 1, len(spans)):
                if spans[later][0][0] >= span[1]:
                    break
                yield one, spans[later][1], SAME_SPAN if span == spans[later][0] else OVERLAP


def may_conflict(one: Slot, other: Slot, shared: SharedSpans, same_span: bool = False) -> bool:
    """Returns whether two slots compete for words. An option's word may also be a part of a longer value."""
    if one is other or (not same_span and (one.node.kind == "chosen") != (other.node.kind == "chosen")):
        return False
    return frozenset((one.node.path, other.node.path)) not in shared
