"""Keeps each device's recent counters, so that the gates can compare a device with its own past.

While a rollout's stage runs, the counts of every device that its labels select go to `in_stage`. At any other time they
go to `past`, and so do those of a stage that is over. The past is scaled down when it grows, so it stays recent.

Counts do not say which speech model or projector did the work. So a device's stage begins only once it has that model.
"""

from collections.abc import Mapping
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncSession

from maskwire.protocol.counters import LATENCY_COUNTERS
from maskwire.protocol.definitions import MEDIA_ROLES
from registry.db import changed_rows
from registry.db.tables.base import Base
from registry.db.tables.fleet import IN_PROGRESS, Rollout
from registry.db.tables.models import subject_of
from registry.db.tables.rollouts import RolloutStage
from registry.db.tables.usage import DeviceUsage
from registry.fleet.batches import DeviceRow
from registry.planning import selectors

# A past of more calls, or scores, is scaled down to half of this.
MAX_PAST = 2000

Counts = Mapping[str, float]
_TABLE = Base.metadata.tables[DeviceUsage.__tablename__]


class RecentUsage(NamedTuple):
    """One device's counters for one version. `in_stage` belongs to the stage that began at `stage_began`."""

    past: Counts
    in_stage: Counts
    stage_began: datetime | None = None

    def plus(self, growth: Counts, stage_began: datetime | None) -> "RecentUsage":
        """Adds counts that arrived during the stage that began then, or outside any stage."""
        if stage_began and stage_began == self.stage_began:
            return RecentUsage(self.past, sum_counts(self.in_stage, growth), stage_began)
        if stage_began:
            return RecentUsage(_recent(sum_counts(self.past, self.in_stage)), growth, stage_began)
        return RecentUsage(_recent(sum_counts(self.past, self.in_stage, growth)), {})


class UsageGrowth(NamedTuple):
    """What one device has counted for one version since its last report."""

    device: DeviceRow
    schema_id: int
    version_id: int
    model: str
    counts: Counts


async def add(session: AsyncSession, grown: list[UsageGrowth], at: datetime) -> None:
    """Adds to the devices' counters. The caller holds their rows, so no other gateway writes these."""
    if not grown:
        return
    running = select(Rollout.id, Rollout.schema_id, Rollout.version_id, Rollout.labels, RolloutStage.started_at).join(
        RolloutStage
    )
    running = running.where(Rollout.state.in_(IN_PROGRESS), RolloutStage.number == Rollout.stage)
    stages = (await session.execute(running)).all()
    connection, columns = await session.connection(), (*RecentUsage._fields, "counted_at")
    query = select(*_TABLE.primary_key, *_TABLE.c[columns]).where(
        changed_rows.is_among(connection, _TABLE.c.device_number, {each.device.number for each in grown}),
        _TABLE.c.version_id.in_({each.version_id for each in grown}),
    )
    old: changed_rows.KeyedRows = {row[:3]: row[3:] for row in (await connection.execute(query)).all()}
    new = dict(old)
    for each in grown:
        # Rollouts of two majors can select one device. A version then follows its own, or else the newest stage.
        # A model's rollout has no schema, and counts the work on all of them.
        matching = [
            (version == each.version_id, began)
            for rollout, schema, version, labels, began in stages
            if schema in (each.schema_id, None)
            and selectors.matches(labels, each.device.labels)
            and not _awaits_media_model(each.device, rollout)
        ]
        counts = {name: count for name, count in each.counts.items() if name not in LATENCY_COUNTERS}
        own = (each.device.number, each.version_id, each.model)
        usage = RecentUsage(*new[own][:-1]) if own in new else RecentUsage({}, {})
        new[own] = (*usage.plus(counts, max(matching)[1] if matching else None), at)
    await changed_rows.save(connection, _TABLE, columns, old, new)


def _awaits_media_model(device: DeviceRow, rollout: int) -> bool:
    rows = (device.deployments.get(subject_of(role)) for role in MEDIA_ROLES)
    return any(row and row.rollout_id == rollout != row.loaded_rollout_id for row in rows)


def sum_counts(first: Counts, *others: Counts) -> Counts:
    total = dict(first)
    for other in others:
        for name, count in other.items():
            total[name] = total.get(name, 0) + count
    return total


def _recent(counts: Counts) -> Counts:
    """Scores are scaled on their own, because an application may score only a few of its documents."""
    calls, scores = counts.get("generations", 0) + counts.get("errors", 0), counts.get("quality_scores", 0)
    recent = {}
    for name, count in counts.items():
        size = scores if name.startswith("quality_") else calls
        if not name.startswith("shadow_"):
            scaled = count * MAX_PAST / 2 / size if size > MAX_PAST else count
            # A whole number takes fewer bytes to store.
            recent[name] = round(scaled) if scaled >= 100 else round(scaled, 2)
    return {name: count for name, count in recent.items() if count}
