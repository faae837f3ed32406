"""Whole rollouts on made-up fleets, through the real cohorts, counters, gates and transitions, with no I/O.

The devices are uneven in speed, traffic and inputs. Whatever the version, some of them go offline, one may become slow
or start to raise, the whole fleet may slow down, and the registry may hear nobody for a while.
"""

import math
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import numpy as np

from maskwire.resources.rollouts import DeviceCounts, RolloutRequest
from registry.monitoring.device_usage import RecentUsage, sum_counts
from registry.planning import cohorts
from registry.rollouts.gates import silence, verdicts
from registry.rollouts.gates.comparison import DeviceEvidence
from registry.rollouts.plans import plan_from_request
from registry.rollouts.transitions import RolloutTransition, StageProgress, next_transition

HEARTBEAT, TICK, HOUR = 60, 30, 3600
FLEETS = (10, 30, 100, 200)
FIELDS = 6
NEW_COUNTERS = ("calls", "errors", "fields", "fields_null", "fields_flagged")
PLAN = plan_from_request(RolloutRequest("1.1.0"))


class Behaviour(NamedTuple):
    """What a version changes. `silent` is the share of devices that it stops."""

    silent: float = 0
    errors: float = 0
    filled: float = 1
    flagged: float = 0
    slower: float = 1
    score: float = 1
    more_fields: int = 0
    fleets: tuple[int, ...] = FLEETS


GOOD = {"no change": Behaviour(), "two more optional fields, 10% slower": Behaviour(slower=1.1, more_fields=2)}
BAD = {
    "every device goes silent": Behaviour(silent=1),
    "7 devices in 10 go silent": Behaviour(silent=0.7, fleets=(100, 200)),
    "9 calls in 10 raise": Behaviour(errors=0.9),
    "documents shrink to a thirtieth": Behaviour(filled=1 / 30),
    "half of the fields are flagged": Behaviour(flagged=0.5),
    "three times as slow": Behaviour(slower=3),
    "scores fall by three quarters": Behaviour(score=0.25),
}


class Outcome(NamedTuple):
    state: str
    share: float
    reason: str


def moment(seconds):
    return datetime(2020, 1, 1, tzinfo=UTC) + timedelta(seconds=seconds)


class MadeUpDevice:
    def __init__(self, rng):
        self.rng, self.id, self.model = rng, rng.bytes(16).hex(), "small" if rng.random() < 0.7 else "large"
        self.rate = 0 if rng.random() < 0.1 else max(8, rng.lognormal(math.log(25), 1)) / HEARTBEAT
        self.milliseconds = rng.lognormal(math.log(800), 0.8) * (10 if rng.random() < 0.05 else 1)
        self.errors, self.filled, self.flagged = rng.beta(0.5, 50), rng.beta(7, 3), rng.beta(2, 15)
        self.score, self.scored = rng.beta(16, 3), rng.uniform(0.3, 1)
        self.has_old_counters, self.phase, self.luck = rng.random() < 0.2, rng.integers(2) * TICK, rng.random()
        leaves = rng.exponential(30 * HOUR)
        self.away = (leaves, leaves + rng.uniform(600, HOUR))
        self.slow_from = self.broken_from = self.stopped_at = math.inf
        self.loaded_at, self.reported_at = None, 0
        self.old = self.new = RecentUsage({}, {})
        if self.rate:
            self.old = self.old.plus(self.work(rng.uniform(0.1, 2) * HOUR, 0, Behaviour(), 1), None)

    def is_up(self, at):
        return at < self.stopped_at and not self.away[0] <= at < self.away[1]

    def is_online(self, at):
        return at < self.reported_at + 3 * HEARTBEAT

    def work(self, seconds, at, version, load):
        rng, calls = self.rng, self.rng.poisson(self.rate * seconds)
        errors = rng.binomial(calls, max(self.errors, version.errors, 0.9 * (at >= self.broken_from)))
        count = calls - errors
        filled, flagged = rng.binomial(count * FIELDS, self.filled * version.filled), max(self.flagged, version.flagged)
        milliseconds = self.milliseconds * version.slower * load * (8 if at >= self.slow_from else 1)
        scores, fields = rng.binomial(count, self.scored), count * (FIELDS + version.more_fields)
        counts = {
            "calls": calls,
            "errors": errors,
            "generations": count,
            "tokens": 2 * count + 10 * filled,
            "fields": fields,
            "fields_null": fields - filled,
            "fields_flagged": rng.binomial(count * FIELDS, flagged),
            "needs_review": rng.binomial(count, 0.01 if self.has_old_counters else 1 - (1 - flagged) ** FIELDS),
            "steps_retry": rng.poisson(0.05 * count),
            "budget_closed": rng.binomial(count, 0.01),
            "latency_ms": round(rng.gamma(2 * count, milliseconds / 2)),
            "quality_scores": scores,
            "quality_sum": 1000 * rng.binomial(scores, self.score * version.score),
        }
        return {
            name: int(n) for name, n in counts.items() if n and not (self.has_old_counters and name in NEW_COUNTERS)
        }

    def report(self, at, began, version, load):
        """Counts the work since the last report. A device that was cut off from the registry went on working."""
        seconds = min(at - self.reported_at, 5 * HEARTBEAT)
        if counts := self.work(seconds, at, Behaviour() if self.loaded_at is None else version, load):
            side = "old" if self.loaded_at is None else "new"
            setattr(self, side, getattr(self, side).plus(counts, began))
        self.reported_at = at

    def member(self, at):
        used = bool(self.rate) * (1 if self.has_old_counters else 2)
        return cohorts.AudienceMember(cohorts.position("t", "1.1.0", self.id), self.id, self.is_online(at), used)


def gate_input(fleet, inside, at, began):
    """Does what `gates.evidence` does in SQL."""
    cohort, rest = ([each for each in fleet if (each.id in inside) == side] for side in (True, False))
    loaded = [each for each in cohort if each.loaded_at is not None]
    pending = sum(each.is_online(at) for each in cohort if each.loaded_at is None)
    counts = DeviceCounts(len(cohort), len(loaded), pending, len(cohort) - len(loaded) - pending)
    times = ([moment(t) for t in (d.loaded_at, d.reported_at, d.reported_at + 3 * HEARTBEAT)] for d in loaded)
    silent = silence.count_silence(times, moment(at), silence.trial_seconds(PLAN.soak_seconds, HEARTBEAT))
    silent.others, silent.others_silent = len(rest), sum(not each.is_online(at) for each in rest)

    def evidence(device, usage):
        now = usage.in_stage if usage.stage_began == began else {}
        if now and usage is device.old:
            return DeviceEvidence(device.model, now, usage.past)
        return DeviceEvidence(device.model, now, sum_counts(device.old.past, device.old.in_stage))

    useful = [each for each in cohort if each.is_online(at) or each.new.stage_began == began]
    sides = [evidence(each, each.new) for each in useful], [evidence(each, each.old) for each in rest]
    return verdicts.GateInput(len(fleet), counts, 0.0, silent, *sides, in_use=sum(bool(each.rate) for each in fleet))


def roll_out(seed, version):
    """Runs the default plan's active stages, until the rollout is done, paused or rolled back."""
    rng = np.random.default_rng(seed)
    fleet = [MadeUpDevice(rng) for _ in range(version.fleets[seed % len(version.fleets)])]
    fleet[0].slow_from, fleet[1].broken_from = rng.uniform(0, 2 * HOUR), rng.uniform(0, 6 * HOUR)
    busy_from, outage_from = rng.uniform(0, 2 * HOUR), rng.uniform(0, 6 * HOUR)
    at, cohort = 0, cohorts.Cohort()
    for number, stage in list(enumerate(PLAN.stages, 1))[1:]:
        members = sorted(each.member(at) for each in fleet)
        cohort = cohorts.widen(members, stage.share, cohort)
        inside, start, began, silent_since = {m.device for m in cohort.split(members)[0]}, at, moment(at), None
        while True:
            at += TICK
            for device in () if outage_from <= at < outage_from + 300 else fleet:
                loads = device.id in inside and device.loaded_at is None
                if device.is_up(at) and (loads or at % HEARTBEAT == device.phase):
                    device.report(at, began, version, 1.3 if at >= busy_from else 1)
                    if loads:
                        device.loaded_at = at
                        device.stopped_at = at + 1 if device.luck < version.silent else math.inf
            data = gate_input(fleet, inside, at, began)
            seen = verdicts.evaluate(data, PLAN, number, moment(at), silent_since, HEARTBEAT)
            silent_since, progress = seen.silent_since, StageProgress(number, False, at - start, at - start, seen.gates)
            move, reason = next_transition(PLAN, progress, HEARTBEAT)
            if move is RolloutTransition.ADVANCE:
                break
            if move is not RolloutTransition.WAIT:
                return Outcome("paused" if move is RolloutTransition.PAUSE else "rolled_back", stage.share, reason)
            if seen.wants_second_device:
                cohort = cohorts.with_second_device(members := sorted(each.member(at) for each in fleet), cohort)
                inside = {each.device for each in cohort.split(members)[0]}
    return Outcome("done", 100, reason)
