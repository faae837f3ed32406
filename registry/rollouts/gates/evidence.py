"""Reads the data for a stage's gates from the rollout's records, the devices' presence and their counters."""

from datetime import datetime
from typing import Any

import msgspec
from sqlalchemy import ColumnElement, Select, case, exists, func, select
from sqlalchemy.ext.asyncio import AsyncSession
from sqlalchemy.orm import InstrumentedAttribute, aliased

from maskwire.protocol.counters import SHADOW_COUNTERS
from registry.db.tables.fleet import Device, Rollout
from registry.db.tables.rollouts import MAY_HAVE_LOADED, RecordAnswer, RolloutRecord, RolloutStage
from registry.db.tables.schemas import Version
from registry.db.tables.usage import DeviceUsage
from registry.monitoring.device_usage import Counts, sum_counts
from registry.planning import selectors
from registry.rollouts.gates.comparison import DeviceEvidence
from registry.rollouts.gates.silence import SilenceCounts, count_silence
from registry.rollouts.gates.verdicts import StageSnapshot

# The gates read this many of a stage's devices, and of the others. Each model gets an equal part.
MAX_COHORT_DEVICES = 2000
MAX_OTHER_DEVICES = 500


async def read_failing_elsewhere(session: AsyncSession, rollout: Rollout, name: str, at: datetime) -> float | None:
    """Returns the share of failures among the schema's other online devices that have the same models."""
    is_open = RolloutRecord.closed_at.is_(None)
    inside = select(RolloutRecord.device_number).where(RolloutRecord.rollout_id == rollout.id, is_open)
    models = set(await session.scalars(select(_model()).where(Device.number.in_(inside)).distinct()))
    recorded = exists().where(RolloutRecord.rollout_id == rollout.id, RolloutRecord.device_number == Device.number)
    others = select(RolloutRecord.device_number).distinct().join(Device).where(is_open, RolloutRecord.subject == name)
    others = others.where(Device.online_until > at, _model().in_(models), ~recorded.where(is_open).correlate(Device))
    total, failed = [
        (await session.scalars(select(func.count()).select_from(query.subquery()))).one()
        for query in (others, others.where(RolloutRecord.answer == RecordAnswer.FAILED, ~RolloutRecord.device_fault))
    ]
    return failed / total if total else None


async def read_silence(
    session: AsyncSession, rollout: Rollout, at: datetime, trial: float, *, shadow: bool
) -> SilenceCounts:
    """A device that was sent the version while online counts even with no answer: loading it may have stopped it."""
    times = select(RolloutRecord.answered_at, Device.reported_at, Device.online_until).join(Device)
    reached = ((Device.online_until > RolloutRecord.sent_at) & MAY_HAVE_LOADED) | RolloutRecord.answered_at.is_not(None)
    times = times.where(_in_stage(rollout, shadow), reached, RolloutRecord.answer != RecordAnswer.FAILED)
    rows: Any = await session.execute(times.where(Device.revoked_at.is_(None), Device.online_until.is_not(None)))
    counts = count_silence(rows, at, trial)
    began = select(func.min(RolloutStage.started_at)).where(RolloutStage.rollout_id == rollout.id).scalar_subquery()
    others = select(func.count(), func.count().filter(Device.online_until <= at)).where(
        Device.revoked_at.is_(None),
        Device.online_until > began,
        selectors.condition(rollout.labels, rollout.excluded),
        ~exists().where(_in_stage(rollout, shadow), RolloutRecord.device_number == Device.number),
    )
    counts.others, counts.others_silent = (await session.execute(others)).one()
    if counts.others < counts.total and (before := await session.get(RolloutStage, (rollout.id, rollout.stage - 1))):
        gates = msgspec.convert(before.seen, StageSnapshot).gates
        counts.earlier = next((each.baseline or 0.0 for each in gates if each.name == "silence"), 0.0)
    return counts


async def read_shadow(session: AsyncSession, rollout: Rollout, began: datetime) -> Counts:
    """Sums the shadow counters of every device in the stage, because one dead end is enough to fail."""
    sums = select(*(func.sum(DeviceUsage.in_stage[name].as_float()) for name in SHADOW_COUNTERS))
    sums = sums.join_from(DeviceUsage, RolloutRecord, RolloutRecord.device_number == DeviceUsage.device_number)
    sums = sums.where(_in_stage(rollout, True), DeviceUsage.version_id == rollout.version_id)
    totals = (await session.execute(sums.where(DeviceUsage.stage_began >= began))).one()
    return {name: total or 0 for name, total in zip(SHADOW_COUNTERS, totals, strict=True)}


async def read_cohort(session: AsyncSession, rollout: Rollout, began: datetime, at: datetime) -> list[DeviceEvidence]:
    """Returns the stage's devices that have counted something in it, or that are online and so may still do that."""
    new, old, model = aliased(DeviceUsage), aliased(DeviceUsage), _model()
    is_counted = func.coalesce(new.stage_began >= began, False)
    query = (
        select(model, is_counted, new.in_stage, old.past, old.in_stage, Version.id)
        .select_from(RolloutRecord)
        .join(Device)
        .outerjoin(Version, (Version.schema_id == rollout.schema_id) & (Version.version == RolloutRecord.previous))
        .outerjoin(new, _usage_of(new, rollout.version_id))
        .outerjoin(old, _usage_of(old, Version.id))
        .where(_in_stage(rollout, False), RolloutRecord.answer != RecordAnswer.FAILED, Device.revoked_at.is_(None))
        .where(is_counted | (Device.online_until > at))
    )
    found, rows = [], await session.execute(_sample(query, is_counted, MAX_COHORT_DEVICES))
    for device_model, counted, now, past, later, previous, _ in rows:
        # For a new build of the version that a device already ran, both sides are the same row.
        later = None if counted and previous == rollout.version_id else later
        found.append(DeviceEvidence(device_model, now if counted else {}, sum_counts(past or {}, later or {})))
    return found


async def read_rest(
    session: AsyncSession, rollout: Rollout, previous: str | None, began: datetime
) -> list[DeviceEvidence]:
    """Returns devices outside the stage that have used the version `previous`."""
    is_counted = func.coalesce(DeviceUsage.stage_began >= began, False)
    query = (
        select(DeviceUsage.model, is_counted, DeviceUsage.in_stage, DeviceUsage.past)
        .select_from(Device)
        .join(Version, (Version.schema_id == rollout.schema_id) & (Version.version == previous))
        .join(DeviceUsage, _usage_of(DeviceUsage, Version.id))
        .where(Device.revoked_at.is_(None))
        .where(~exists().where(_in_stage(rollout, False), RolloutRecord.device_number == Device.number))
    )
    return [
        DeviceEvidence(model, now, past) if counted else DeviceEvidence(model, {}, sum_counts(past, now))
        for model, counted, now, past, _ in await session.execute(_sample(query, is_counted, MAX_OTHER_DEVICES))
    ]


def _in_stage(rollout: Rollout, shadow: bool) -> ColumnElement[bool]:
    is_open = (RolloutRecord.rollout_id == rollout.id) & RolloutRecord.closed_at.is_(None)
    return is_open & (RolloutRecord.shadow == shadow)


def _model() -> ColumnElement[str]:
    return func.coalesce(Device.labels["model"].as_string(), Device.vocabulary)


def _usage_of(usage: type[DeviceUsage], version: int | InstrumentedAttribute[int] | None) -> ColumnElement[bool]:
    """Matches a device's counters for a version, with the model that it has now."""
    return (usage.device_number == Device.number) & (usage.version_id == version) & (usage.model == _model())


def _sample(query: Select[*tuple[Any, ...]], first: ColumnElement[bool], limit: int) -> Select[*tuple[Any, ...]]:
    """Limits a query, and adds a column. An id is a hash, so the lowest ids are a random and stable sample."""
    rank = func.row_number().over(partition_by=_model(), order_by=(case((first, 0), else_=1), Device.id)).label("rank")
    return query.add_columns(rank).order_by(rank).limit(limit)
