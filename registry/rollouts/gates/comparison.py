"""Compares the new version with the old one on one measure. The cost is linear in the number of devices.

1. Each device is compared with its own past, so slow hardware or unusual inputs do not count against a version.
   A device with too short a past is compared with other devices that have its model.
2. The changes are averaged, and no device weighs more than MAX_WEIGHT documents. If the average is beyond the
   tolerance, it is taken again without the worst device.
3. Devices that are still on the old version show what changed for other reasons (a difference in differences).
   Their mean change is subtracted, and their spread is added to the standard error.
4. A gate fails only if the change is also SIGMAS standard errors. Gates are evaluated every second, so a weaker test
   would fail good versions by chance.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from maskwire.resources.rollouts import GateInfo, GateVerdict
from registry.monitoring.device_usage import Counts, sum_counts
from registry.rollouts.gates.measures import GateMeasure, counts_errors

SIGMAS = 3.5
# Each model is one more chance to fail by accident, so alone it must be this far beyond the tolerance too.
ONE_MODEL_SIGMAS = 2.0
# A change of fewer standard errors is given time to show, but it does not pause the rollout.
DOUBTFUL_SIGMAS = 3.0
MAX_WEIGHT = 100
# A device that is this many tolerances worse than the others does not pass a stage alone.
FAR_WORSE = 2.5
# The shortest past that a device is compared with. Other devices say little about its speed, so there less is enough.
MIN_PAST, MIN_TIMED_PAST = 20, 5
# Fewer devices without a past could simply be slower than the others.
MIN_DEVICES_WITHOUT_PAST = 3


class DeviceEvidence(NamedTuple):
    """One device's counters with one model: `now` since the stage began, and `past` under the old version before."""

    model: str
    now: Counts
    past: Counts


class _Change(NamedTuple):
    """One device's change. `uncertainty` is the variance that comes from comparing it with other devices."""

    model: str
    size: float
    effective_size: float
    weight: float
    value: float
    baseline: float
    worsening: float
    uncertainty: float


class _Level(NamedTuple):
    """The mean of some devices, the size of their sample, and the variance between them."""

    mean: float
    size: float
    spread: float = 0.0


class _Background(NamedTuple):
    """The old version's own worsening during the stage, its variance, and the variance between devices."""

    worsening: float = 0.0
    variance: float = 0.0
    spread: float = 0.0


class GateComparison:
    """One measure of one stage. `minimum` is the sample that a verdict needs."""

    def __init__(self, measure: GateMeasure, tolerance: float, minimum: int) -> None:
        self._measure, self._tolerance, self._minimum = measure, tolerance, max(minimum, 1)
        self._background, self._has_past = _Background(), True
        self.wants_second_device = False

    def judge(self, cohort: Sequence[DeviceEvidence], rest: Sequence[DeviceEvidence], *, has_others: bool) -> GateInfo:
        """With `has_others`, a second device can join the stage, so one device's speed or errors decide nothing."""
        measure = self._measure
        if not (changes := self._changes(cohort, rest)):
            sample = round(sum(measure.read(each.now)[1] for each in cohort))
            why = "there is no earlier version to compare with" if sample else "no device has reported it in this stage"
            return GateInfo(measure.name, "skipped", why, sample)
        self._background = self._find_background(rest)
        whole = self._verdict(changes)
        expected = sum(bool(measure.read(each.now)[1] or measure.read(each.past)[1]) for each in cohort)
        is_alone = len(changes) == 1 and has_others
        if is_alone and whole.verdict == "fail" and expected == 1 and measure.can_be_one_device:
            whole.verdict = "inconclusive"
            whole.reason += ", but that may be a fault of its one device, so it needs a second one"
        elif is_alone and whole.verdict == "pass" and self._hide_changes(changes, rest):
            whole.verdict, whole.advisory, self.wants_second_device = "inconclusive", True, True
            whole.reason += ", but its one device is far worse than the others, so it needs a second one"
        elif whole.verdict != "pass" and expected > 1:
            whole = self._without_worst(changes, whole, rest)
        if measure.can_be_one_device and whole.verdict == "inconclusive" and not whole.advisory:
            self.wants_second_device = True

        # Check each model alone too, because the fleet's average can hide a problem with one model.
        by_model = defaultdict[str, list[_Change]](list)
        for change in changes:
            by_model[change.model].append(change)
        for model, own in by_model.items() if len(by_model) > 1 and whole.verdict != "fail" else ():
            if len(own) > 1 and sum(each.size for each in own) >= self._minimum:
                alone = self._verdict(_drop_worst(own), ONE_MODEL_SIGMAS)
                if alone.verdict == "fail":
                    alone.reason = f"on model {model[:12]}, {alone.reason}"
                    return alone
        return whole

    def _hide_changes(self, changes: Sequence[_Change], rest: Sequence[DeviceEvidence]) -> bool:
        """A device that already fails in most calls, for example, cannot show that a version makes others do so."""
        if self._measure.floor or len(changes) > 1:
            return False
        usual = [level.mean for (model, _), level in self._levels([], rest).items() if model == changes[0].model]
        gaps = [self._measure.worse * (changes[0].baseline - mean) for mean in usual]
        return min(gaps, default=0.0) > FAR_WORSE * self._tolerance

    def _without_worst(self, changes: Sequence[_Change], whole: GateInfo, rest: Sequence[DeviceEvidence]) -> GateInfo:
        others = self._verdict(_drop_worst(changes)) if len(changes) > 1 else None
        if others and others.verdict == "fail":
            return whole if whole.verdict == "fail" else others
        if others and others.sample >= self._minimum and not self._hide_changes(_drop_worst(changes), rest):
            others.reason += "; the worst device is left out"
            return others
        if whole.verdict == "fail":
            whole.verdict = "inconclusive"
            whole.reason += ", but that may be one device: the others give too little evidence"
        return whole

    def _changes(self, cohort: Sequence[DeviceEvidence], rest: Sequence[DeviceEvidence]) -> list[_Change]:
        measure, changes, without_past = self._measure, list[_Change](), list[DeviceEvidence]()
        enough = min(MIN_TIMED_PAST if measure.depends_on_hardware else MIN_PAST, self._minimum)
        for device in cohort:
            if measure.read(device.now)[1]:
                if (past := self._own_past(device)) and past.size >= enough:
                    changes.append(self._change(device, past))
                else:
                    without_past.append(device)
        if len(without_past) < (MIN_DEVICES_WITHOUT_PAST if measure.depends_on_hardware else 1):
            return changes
        levels = self._levels(cohort, rest)
        for device in without_past:
            if level := levels.get((device.model, counts_errors(device.now))):
                changes.append(self._change(device, level))
        if changes or measure.without_past is None:
            return changes
        self._has_past = False
        return [self._change(each, _Level(measure.without_past - self._tolerance, math.inf)) for each in without_past]

    def _own_past(self, device: DeviceEvidence) -> _Level | None:
        """An application whose counters differ has been upgraded, so its past says nothing about the version."""
        total, size = self._measure.read(device.past)
        return _Level(total / size, size) if size and counts_errors(device.now) == counts_errors(device.past) else None

    def _levels(
        self, cohort: Sequence[DeviceEvidence], rest: Sequence[DeviceEvidence]
    ) -> dict[tuple[str, bool], _Level]:
        """Returns the old version's level for each model and kind of application."""
        old = [(each.model, each.past) for each in cohort]
        old += [(each.model, sum_counts(each.past, each.now)) for each in rest]
        samples = defaultdict[tuple[str, bool], list[tuple[float, float]]](list)
        for model, counts in old:
            total, size = self._measure.read(counts)
            if size:
                samples[model, counts_errors(counts)].append((total / size, size))
        levels = {}
        for key, found in samples.items():
            weights = sum(min(size, MAX_WEIGHT) for _, size in found)
            mean = sum(min(size, MAX_WEIGHT) * value for value, size in found) / weights
            noise = self._measure.variance(mean)
            spread = sum(min(size, MAX_WEIGHT) * ((value - mean) ** 2 - noise / size) for value, size in found)
            levels[key] = _Level(mean, weights, max(0.0, spread / weights))
        return levels

    def _change(self, device: DeviceEvidence, past: _Level) -> _Change:
        total, size = self._measure.read(device.now)
        value, floor = total / size, self._measure.floor or 0.0
        scale = self._scale(past.mean)
        worsening = self._measure.worse * (max(value, floor) - max(past.mean, floor)) / scale
        # A time has no upper bound, so one device could otherwise outweigh any number of others.
        if self._measure.floor:
            worsening = min(worsening, 1 + 4 * self._tolerance)
        effective_size = 1 / (1 / size + 1 / past.size)
        weight, uncertainty = min(effective_size, MAX_WEIGHT), past.spread / scale**2
        return _Change(device.model, size, effective_size, weight, value, past.mean, worsening, uncertainty)

    def _scale(self, baseline: float) -> float:
        return max(baseline, self._measure.floor) if self._measure.floor else 1.0

    def _find_background(self, rest: Sequence[DeviceEvidence]) -> _Background:
        active = (each for each in rest if self._measure.read(each.now)[1])
        changes = [self._change(each, past) for each in active if (past := self._own_past(each))]
        if not (changes := _drop_worst(changes) if len(changes) > 1 else changes):
            return _Background()
        mean, noise = _mean(changes, "worsening"), self._noise(changes)
        squares = sum(each.weight * ((each.worsening - mean) ** 2 - noise / each.effective_size) for each in changes)
        spread = max(0.0, squares / sum(each.weight for each in changes))
        return _Background(mean, self._variance(changes, spread), spread) if mean > 0 else _Background(spread=spread)

    def _noise(self, changes: Sequence[_Change]) -> float:
        """Returns the variance of one observation. A sample with no event has none, so a share uses both sides."""
        measure, baseline = self._measure, _mean(changes, "baseline")
        if measure.floor:
            return measure.variance(scale := self._scale(baseline)) / scale**2
        return max(measure.variance(baseline), measure.variance((baseline + _mean(changes, "value")) / 2))

    def _variance(self, changes: Sequence[_Change], spread: float) -> float:
        noise = self._noise(changes)
        parts = (each.weight**2 * (noise / each.effective_size + max(spread, each.uncertainty)) for each in changes)
        return sum(parts) / sum(each.weight for each in changes) ** 2

    def _verdict(self, changes: Sequence[_Change], sigmas_beyond: float = 0.0) -> GateInfo:
        measure, background = self._measure, self._background
        value, baseline, worsening = (_mean(changes, name) for name in ("value", "baseline", "worsening"))
        size, limit = round(sum(each.size for each in changes)), baseline
        limit += measure.worse * (self._tolerance + background.worsening) * self._scale(baseline)
        reason = f"{measure.show(value)} in {size:,} {measure.unit}"
        if self._has_past:
            reason += f", against {measure.show(baseline)} on the old version"

        verdict: GateVerdict = "pass"
        is_weak, certain = False, max(0.0, background.worsening - SIGMAS * math.sqrt(background.variance))
        if worsening - certain > self._tolerance:
            excess = worsening - background.worsening
            error = math.sqrt(self._variance(changes, background.spread) + background.variance)
            reason += f"; the limit is {measure.show(limit)}"
            if excess > max(self._tolerance + sigmas_beyond * error, SIGMAS * error):
                verdict = "fail"
            else:
                verdict, is_weak = "inconclusive", excess < max(self._tolerance, DOUBTFUL_SIGMAS * error)
                reason += ", and the difference may be chance"
        elif worsening > self._tolerance:
            reason += "; devices on the old version have become worse too"
        return GateInfo(
            measure.name, verdict, reason, size, value, baseline if self._has_past else None, limit, is_weak
        )


def _mean(changes: Sequence[_Change], name: str) -> float:
    return float(sum(each.weight * getattr(each, name) for each in changes) / sum(each.weight for each in changes))


def _drop_worst(changes: Sequence[_Change]) -> list[_Change]:
    """Leaves out the device that adds most to the mean."""
    mean = _mean(changes, "worsening")
    worst = max(changes, key=lambda each: each.weight * (each.worsening - mean))
    return [each for each in changes if each is not worst]
