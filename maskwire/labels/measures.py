"""Measures how right extracted values are, overall and by field, with bootstrap intervals over cases.

Values are compared by exact match at each JSON Pointer, so array items are compared by position. The items of an array
are pooled under one field, such as `/tags/*`. A member that is absent or null, and an empty array, mean "not stated".

Cases with equal counts are resampled as one group. That gives the usual percentile bootstrap, at a cost that depends on
the number of different counts and not on the number of cases.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from maskwire.jsontools.pointers import join_pointer, leaves, split_pointer
from maskwire.validator.values import equality_key, exact

RESAMPLES = 2000
LEVEL = 0.95


class ValueCounts(NamedTuple):
    """The counts from which every measure is computed."""

    labelled: int = 0  # labels that are not null
    guessed: int = 0  # values that are not null, flagged or not
    right: int = 0  # those of them that equal their label
    unflagged: int = 0  # values that are not null and not flagged
    unflagged_right: int = 0
    absent: int = 0  # labels that are null
    invented: int = 0  # those of them that got an unflagged value


CaseCounts = Mapping[str, ValueCounts]  # one case's counts, by field


@dataclass(frozen=True)
class Estimate:
    """A share, or a difference of two shares, with its 95% interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Measures:
    """The four measures. One is None if it has nothing to count, as `invented` has when no label is null."""

    f1: Estimate | None  # over values that are not null, counting flagged guesses too
    unflagged_right: Estimate | None  # the share of unflagged values that are right
    coverage: Estimate | None  # the share of labels that are not null, and came out right and unflagged
    invented: Estimate | None  # the share of null labels that got an unflagged value
    counts: ValueCounts


@dataclass(frozen=True)
class RunMeasures:
    """The measures of a set of cases, overall and by field."""

    cases: int
    overall: Measures
    fields: dict[str, Measures]


def fields_of(document: Any, review: bool = False) -> dict[str, dict[str, Any]]:
    """Returns `fields` for a document that has none, such as another engine's output."""
    return {pointer: {"value": value, "review": review} for pointer, value in leaves(document)}


def same_value(label: Any, value: Any) -> bool:
    """Compares two JSON values: 1 equals 1.0, but not true or "1"."""
    return equality_key(exact(label)) == equality_key(exact(value))


def count_case(label: Any, fields: Mapping[str, Any]) -> dict[str, ValueCounts]:
    """Compares a labelled document with a result's `fields`. For a case that failed, give no fields."""
    labels = dict(leaves(label))
    found = {at: (value, each["review"]) for top, each in fields.items() for at, value in leaves(each["value"], top)}
    pointers = list(labels | found)
    parents = {pointer[:at] for pointer in pointers for at, character in enumerate(pointer) if character == "/"}
    counts = defaultdict[str, list[ValueCounts]](list)
    for pointer in pointers:
        expected, (value, flagged) = labels.get(pointer), found.get(pointer, (None, False))
        stated, guessed = expected is not None, value is not None
        if pointer in parents and not stated and not guessed:
            continue  # a null in place of an array or object, whose leaves the other side has
        right, unflagged = guessed and same_value(expected, value), guessed and not flagged
        facts = stated, guessed, right, unflagged, unflagged and right, not stated, unflagged and not stated
        counts[_field_name(pointer, label)].append(ValueCounts(*facts))
    return {name: _total(each) for name, each in counts.items()}


def measure(cases: Iterable[CaseCounts], seed: int = 0) -> RunMeasures:
    """Returns the measures of a run, given `count_case` of each case."""
    tally = ScoreTally()
    for case in cases:
        tally.add(case)
    return tally.scores(seed)


def difference(before: Iterable[CaseCounts], after: Iterable[CaseCounts], seed: int = 0) -> RunMeasures:
    """Returns each measure of `after` minus that of `before`, with a paired interval. The counts are those of `after`.

    Both runs must have the same cases in the same order. `after` is clearly worse if `overall.f1.high` is below zero.
    """
    tally = ScoreTally()
    for pair in zip(after, before, strict=True):
        tally.add(*pair)
    return tally.scores(seed)


class ScoreTally:
    """Takes cases one at a time, and keeps only how often each set of counts occurred."""

    def __init__(self) -> None:
        self._overall = Counter[tuple[ValueCounts, ...]]()
        self._fields = defaultdict[str, Counter[tuple[ValueCounts, ...]]](Counter)

    def add(self, case: CaseCounts, baseline: CaseCounts | None = None) -> None:
        """Adds a case. If every case has a `baseline`, the scores are differences from it."""
        runs = [case] if baseline is None else [case, baseline]
        self._overall[tuple(_total(run.values()) for run in runs)] += 1
        for name in dict.fromkeys(name for run in runs for name in run):
            self._fields[name][tuple(run.get(name, ValueCounts()) for run in runs)] += 1

    def scores(self, seed: int = 0) -> RunMeasures:
        """Returns the measures so far. The same cases and seed give the same intervals, in any order."""
        cases, pooled = self._overall.total(), defaultdict[str, Counter[tuple[ValueCounts, ...]]](Counter)
        for name, groups in self._fields.items():  # an array with no item counts under the field of its items
            pooled[f"{name}/*" if f"{name}/*" in self._fields else name].update(groups)
        fields = {name: _measures(groups, cases, seed) for name, groups in pooled.items()}
        return RunMeasures(cases, _measures(self._overall, cases, seed), fields)


def _field_name(pointer: str, label: Any) -> str:
    name = ""
    for step in split_pointer(pointer):
        if isinstance(label, dict) or not (step.isascii() and step.isdigit()):
            name, label = join_pointer(name, step), label.get(step) if isinstance(label, dict) else None
        else:
            name, label = f"{name}/*", label[int(step)] if isinstance(label, list) and int(step) < len(label) else None
    return name


def _total(counts: Iterable[Sequence[int]]) -> ValueCounts:
    return ValueCounts(*map(sum, zip(*counts, strict=True)))


def _measures(groups: Counter[tuple[ValueCounts, ...]], cases: int, seed: int) -> Measures:
    if not groups:
        return Measures(None, None, None, None, ValueCounts())
    keys = sorted(groups)
    sizes, counts = np.array([groups[key] for key in keys]), np.array(keys)  # counts: group, run, count
    shares = np.append(sizes, max(0, cases - sizes.sum()))  # the last group is the cases that lack this field
    draws = np.random.default_rng(seed).multinomial(cases, shares / shares.sum(), RESAMPLES)[:, :-1]
    totals = np.tensordot(np.vstack([sizes, draws]), counts, 1)
    labelled, guessed, right, unflagged, unflagged_right, absent, invented = np.moveaxis(totals, 2, 0)
    return Measures(
        f1=_estimate(2 * right, labelled + guessed),
        unflagged_right=_estimate(unflagged_right, unflagged),
        coverage=_estimate(unflagged_right, labelled),
        invented=_estimate(invented, absent),
        counts=ValueCounts(*totals[0, 0].tolist()),
    )


def _estimate(part: NDArray[np.int64], whole: NDArray[np.int64]) -> Estimate | None:
    """The first row is the cases themselves, and the others are resamples. A second column is the baseline."""
    defined = whole.min(axis=1) > 0
    if not defined[0]:
        return None
    shares = part[defined] / whole[defined]
    values = shares[:, 0] - shares[:, 1:].sum(axis=1)
    low, high = np.quantile(values, [(1 - LEVEL) / 2, (1 + LEVEL) / 2])
    return Estimate(float(values[0]), float(low), float(high))
