"""Evaluates every gate of a stage against the rollout's limits."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime

import msgspec

from maskwire.resources.rollouts import DeviceCounts, GateInfo, Gates, GateVerdict
from registry.monitoring.device_usage import Counts
from registry.rollouts.gates import measures, silence
from registry.rollouts.gates.comparison import DeviceEvidence, GateComparison
from registry.rollouts.gates.measures import percent
from registry.rollouts.gates.silence import SilenceCounts
from registry.rollouts.plans import RolloutPlan

# A stage does not wait for the slowest one of this many devices.
DEVICES_PER_STRAGGLER = 1000
# Silence must last this many heartbeats more. In an outage, devices go offline and come back at different moments.
SILENCE_HEARTBEATS = 2


@dataclass
class GateInput:
    """The data for the gates. `cohort` has the stage's devices, and `rest` has devices that stay on the old version.

    `failing_elsewhere` is the share of devices outside the cohort, with the same models, that fail on this schema.
    `in_use` counts the devices of the whole audience that have used the schema.
    """

    audience: int
    devices: DeviceCounts
    failing_elsewhere: float | None = None
    silence: SilenceCounts = field(default_factory=SilenceCounts)
    cohort: Sequence[DeviceEvidence] = ()
    rest: Sequence[DeviceEvidence] = ()
    shadow: Counts = field(default_factory=dict)
    in_use: int = 0


class StageSnapshot(msgspec.Struct):
    """A stage's device counts and gate results. Too many of its devices have been silent since `silent_since`."""

    audience: int = 0
    devices: DeviceCounts = msgspec.field(default_factory=DeviceCounts)
    gates: list[GateInfo] = []
    silent_since: datetime | None = None
    wants_second_device: bool = False


def evaluate(
    data: GateInput, plan: RolloutPlan, stage: int, at: datetime, silent_since: datetime | None, heartbeat_seconds: int
) -> StageSnapshot:
    """Returns the result of every gate that applies to the stage. `silent_since` is from the last snapshot."""
    silent = silence.judge(data.silence, plan.gates.silence)
    silent_since = (silent_since or at) if silent.verdict == "fail" else None
    if silent_since and (at - silent_since).total_seconds() < SILENCE_HEARTBEATS * heartbeat_seconds:
        silent.verdict, silent.reason = "inconclusive", f"{silent.reason}, and the gate fails unless they return soon"
    results = [_activation(data.devices, data.failing_elsewhere, plan.gates.activation), silent]
    seen = StageSnapshot(data.audience, data.devices, results, silent_since)
    if plan.stages[stage - 1].shadow:
        results.insert(1, _shadow(data.shadow, plan.gates, plan.breaking))
    else:
        _add_usage_gates(seen, data, plan.gates)
    return seen


def _add_usage_gates(seen: StageSnapshot, data: GateInput, limits: Gates) -> None:
    """Only some applications may count a measure. So its gate waits for the stage's sample, and not for its own."""

    def total(*names: str) -> int:
        return round(sum(each.now.get(name, 0) for each in data.cohort for name in names))

    tolerances = [
        (measures.ERRORS, limits.errors),
        (measures.NULLS, limits.nulls),
        *([(measures.LENGTH, limits.nulls)] if any(measures.LENGTH.read(each.now)[1] for each in data.cohort) else []),
        (measures.FLAGS, limits.flags),
        (measures.REVIEW, limits.review),
        (measures.RECOVERY, limits.recovery),
        (measures.BUDGET, limits.budget),
        (measures.LATENCY, limits.latency),
        (measures.QUALITY, limits.quality),
    ]
    results, calls = seen.gates, total("generations", "errors")
    for measure, tolerance in tolerances:
        sample, minimum, unit = calls, limits.min_documents, "documents"
        if measure is measures.QUALITY:
            if not any(each.now.get("quality_scores") for each in (*data.cohort, *data.rest)):
                results.append(GateInfo("quality", "skipped", "no application has reported a score in this stage"))
                continue
            sample, minimum, unit = total("quality_scores"), limits.min_scores, "scores"
        if sample < minimum:
            why = f"{sample:,} of the {minimum:,} {unit} that it needs"
            results.append(GateInfo(measure.name, "inconclusive", why, sample))
        else:
            comparison = GateComparison(measure, tolerance, minimum)
            results.append(comparison.judge(data.cohort, data.rest, has_others=data.in_use > 1))
            seen.wants_second_device |= comparison.wants_second_device


def _activation(devices: DeviceCounts, elsewhere: float | None, tolerance: float) -> GateInfo:
    """Checks the share of online devices that failed to load the version. It fails once no answer could save it."""
    answered, limit = devices.applied + devices.failed, min(1.0, (elsewhere or 0.0) + tolerance)
    asked, value = answered + devices.pending, devices.failed / answered if answered else None

    def gate(verdict: GateVerdict, reason: str) -> GateInfo:
        return GateInfo("activation", verdict, reason, answered, value, elsewhere, limit)

    if not asked:
        why = "none of its devices is online and working" if devices.total else "it has no device"
        return gate("inconclusive", f"the stage cannot be evaluated, because {why}")
    figures = f"{devices.failed:,} of {asked:,} devices failed to load it; the limit is {percent(limit)}"
    if devices.failed > limit * asked:
        return gate("fail", figures)
    if devices.pending > asked // DEVICES_PER_STRAGGLER:
        return gate("inconclusive", f"{devices.pending:,} of {asked:,} online devices have not loaded it yet")
    return gate("pass", figures)


def _shadow(counts: Counts, limits: Gates, advisory: bool) -> GateInfo:
    documents, invalid, dead = (int(counts.get(f"shadow_{name}", 0)) for name in ("documents", "invalid", "dead_ends"))
    value, limit, minimum = invalid / documents if documents else None, limits.shadow_invalid, limits.min_documents

    def gate(verdict: GateVerdict, reason: str) -> GateInfo:
        return GateInfo("shadow", verdict, reason, documents, value, None, limit, advisory)

    if dead:
        return gate("fail", f"the candidate's masks reached a dead end in {dead:,} of {documents:,} documents")
    if documents < minimum and not (advisory and invalid):
        return gate("inconclusive", f"{documents:,} of the {minimum:,} documents that it needs, {invalid:,} invalid")
    differing = counts.get("shadow_differing_steps", 0) / max(1, counts.get("shadow_steps", 0))
    figures = (
        f"{invalid:,} of {documents:,} documents are invalid under the candidate; the limit is {percent(limit)}, "
        f"and the masks differed in {percent(differing)} of steps"
    )
    return gate("fail" if invalid and invalid >= limit * documents else "pass", figures)
