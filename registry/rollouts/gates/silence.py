"""The silence gate: it compares how many devices have stopped reporting, in the stage and outside it.

A device counts as offline only after three heartbeats. So a stage also waits until its devices have reported again
after loading the version, or a short stage would be over before their silence shows.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from maskwire.resources.rollouts import GateInfo, GateVerdict
from registry.rollouts.gates.measures import percent

# The chances below which silence fails the gate, and below which it pauses the rollout.
FAILING_CHANCE, DOUBTFUL_CHANCE = 1e-3, 1e-2
# The share of devices that may stop just after loading a version, for reasons of their own.
USUAL_SILENCE = 0.03
# With a short soak and quick heartbeats, a device could otherwise report again just before the version stops it.
SHORT_TRIAL_SECONDS = 3


@dataclass
class SilenceCounts:
    """Counts the stage's devices, and the `others` with its labels, that were online at some time in the rollout.

    A device has `survived` if it reported again after it had the version for a while. `lost` devices are silent, and
    did not survive. `unknown` devices are online, and have not survived yet. The last stage has few others
    or none, so it also gets `earlier`, the share of the others that were silent in the stage before.
    """

    survived: int = 0
    silent_later: int = 0
    lost: int = 0
    unknown: int = 0
    others: int = 0
    others_silent: int = 0
    earlier: float = 0.0

    @property
    def total(self) -> int:
        return self.survived + self.lost + self.unknown

    @property
    def silent(self) -> int:
        return self.lost + self.silent_later


def trial_seconds(soak_seconds: int, heartbeat_seconds: int) -> float:
    """Returns how long a device must have had the version before a report shows that it has survived."""
    return max(min(soak_seconds / 2, heartbeat_seconds), min(2 * soak_seconds, SHORT_TRIAL_SECONDS))


def count_silence(
    devices: Iterable[tuple[datetime | None, datetime, datetime]], at: datetime, trial: float
) -> SilenceCounts:
    """Counts devices from when each loaded the version, when it last reported, and until when it counts as online."""
    counts = SilenceCounts()
    for loaded_at, reported_at, online_until in devices:
        if loaded_at and (reported_at - loaded_at).total_seconds() > trial:
            counts.survived += 1
            counts.silent_later += online_until <= at
        elif online_until <= at:
            counts.lost += 1
        else:
            counts.unknown += 1
    return counts


def judge(counts: SilenceCounts, tolerance: float) -> GateInfo:
    if not counts.total:
        return GateInfo("silence", "skipped", "no device in this stage has loaded the version")
    value, baseline = counts.silent / counts.total, counts.others_silent / counts.others if counts.others else None
    usual = max(baseline or 0.0, counts.earlier)
    limit = min(1.0, usual + tolerance)

    def gate(verdict: GateVerdict, reason: str, *, advisory: bool = False) -> GateInfo:
        return GateInfo("silence", verdict, reason, counts.total, value, baseline, limit, advisory)

    figures = f"{counts.silent:,} of {counts.total:,} devices have gone silent"
    if counts.others:
        figures += f", against {counts.others_silent:,} of {counts.others:,} others"
    figures += f"; the limit is {percent(limit)}"
    if value > limit and (chance := _chance(counts)) < FAILING_CHANCE:
        return gate("fail", figures)
    if counts.unknown and counts.silent + counts.unknown > limit * counts.total:
        return gate("inconclusive", f"{counts.unknown:,} of {counts.total:,} devices have yet to report a second time")
    if value <= limit:
        return gate("pass", figures)
    # With few others, nothing can be significant, so a person decides if most of the stage is silent.
    is_most = counts.silent > 1 and value > (1 + usual) / 2
    is_sudden = counts.lost == counts.total or counts.lost > max(1, limit * counts.total)
    is_doubtful = is_most or is_sudden or (counts.silent > 1 and chance < DOUBTFUL_CHANCE)
    return gate("inconclusive", f"{figures}, but that may be chance", advisory=not is_doubtful)


def _chance(counts: SilenceCounts) -> float:
    """Returns the chance of so much silence under a good version. One silent device is never proof."""
    if counts.silent < 2:
        return 1.0
    total, others, all_silent = counts.total, counts.others, counts.silent + counts.others_silent
    # Fisher's exact test, against the other devices.
    against_others = sum(
        math.exp(_log_choose(total, k) + _log_choose(others, all_silent - k) - _log_choose(total + others, all_silent))
        for k in range(counts.silent, min(total, all_silent) + 1)
    )
    # The last stage has no others. A binomial test of the devices that were lost at once needs none.
    compared = others + counts.survived
    usual = max(USUAL_SILENCE, counts.earlier, (counts.others_silent + counts.silent_later) / max(1, compared))
    if usual >= 1:
        return against_others
    at_once = sum(
        math.exp(_log_choose(total, k) + k * math.log(usual) + (total - k) * math.log1p(-usual))
        for k in range(counts.lost, total + 1)
    )
    return min(against_others, at_once)


def _log_choose(count: int, chosen: int) -> float:
    return math.lgamma(count + 1) - math.lgamma(chosen + 1) - math.lgamma(count - chosen + 1)
