"""Reads the counters for the gates of a model's rollout: each device's work on all its schemas, before and after."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from operator import attrgetter
from typing import Any

from sqlalchemy import ColumnElement, case, exists, select
from sqlalchemy.ext.asyncio import AsyncSession

from maskwire.protocol.definitions import LANGUAGE
from registry.db.tables.fleet import Device, Rollout
from registry.db.tables.models import StoredModel
from registry.db.tables.rollouts import RecordAnswer, RolloutRecord
from registry.db.tables.usage import DeviceUsage
from registry.models.entries import RUNNING_MODEL
from registry.monitoring.device_usage import Counts, sum_counts
from registry.planning import selectors
from registry.rollouts.gates.comparison import DeviceEvidence
from registry.rollouts.gates.evidence import MAX_COHORT_DEVICES, MAX_OTHER_DEVICES

# One device's counters, by the id of a version.
_ByVersion = dict[int, Counts]


async def read_cohort(
    session: AsyncSession, rollout: Rollout, model: StoredModel, began: datetime, at: datetime
) -> list[DeviceEvidence]:
    """Returns the stage's devices. A device's past is that of the other model that it used last.

    Devices keep no counters by media model. So for one of those, the past is the time before the stage or the swap.
    """
    if model.role != LANGUAGE:
        is_applied = _has_record(rollout, RolloutRecord.answer == RecordAnswer.APPLIED)
        chosen = is_applied & (_has_counted(began) | (Device.online_until > at))
        return await _before_and_in_stage(session, chosen, began, MAX_COHORT_DEVICES)
    is_counted = _has_counted(began, DeviceUsage.model == model.sha256)
    is_working = _has_record(rollout, RolloutRecord.answer != RecordAnswer.FAILED)
    found, chosen = [], is_working & (is_counted | (Device.online_until > at))
    for rows in await _usage(session, chosen, is_counted, MAX_COHORT_DEVICES):
        last = max((row for row in rows if row.model != model.sha256), key=attrgetter("counted_at"), default=None)
        now = {row.version_id: row.in_stage for row in rows if row.model == model.sha256 and _in_stage(row, began)}
        past = {row.version_id: sum_counts(row.past, row.in_stage) for row in rows if last and row.model == last.model}
        found.append(_evidence(last.model if last else "", now, past))
    return found


async def read_rest(session: AsyncSession, rollout: Rollout, began: datetime) -> list[DeviceEvidence]:
    """Returns devices with the rollout's labels that are outside the stage, each on the model that it runs."""
    chosen = selectors.condition(rollout.labels, rollout.excluded) & ~_has_record(rollout)
    return await _before_and_in_stage(session, chosen, began, MAX_OTHER_DEVICES)


async def _before_and_in_stage(
    session: AsyncSession, chosen: ColumnElement[bool], began: datetime, limit: int
) -> list[DeviceEvidence]:
    found, is_current = [], DeviceUsage.model == RUNNING_MODEL
    for rows in await _usage(session, chosen, _has_counted(began), limit, is_current):
        now = {row.version_id: row.in_stage for row in rows if _in_stage(row, began)}
        past = {row.version_id: sum_counts(row.past, {} if _in_stage(row, began) else row.in_stage) for row in rows}
        found.append(_evidence(rows[0].model, now, past))
    return found


def _evidence(model: str, now: _ByVersion, past: _ByVersion) -> DeviceEvidence:
    """Weights the past to the mix of versions in the stage, or more work for a slow schema would blame the model."""
    shared = [version for version, counts in now.items() if _calls(counts) and _calls(past.get(version, {}))]
    if not shared:
        return DeviceEvidence(model, sum_counts({}, *now.values()), {} if now else sum_counts({}, *past.values()))
    ratio = sum(_calls(past[each]) for each in shared) / sum(_calls(now[each]) for each in shared)
    weighted = (
        {name: count * ratio * _calls(now[each]) / _calls(past[each]) for name, count in past[each].items()}
        for each in shared
    )
    return DeviceEvidence(model, sum_counts({}, *(now[each] for each in shared)), sum_counts({}, *weighted))


def _calls(counts: Counts) -> float:
    return counts.get("generations", 0) + counts.get("errors", 0)


def _in_stage(row: Any, began: datetime) -> bool:
    return row.stage_began is not None and row.stage_began >= began


def _has_counted(began: datetime, *more: ColumnElement[bool]) -> ColumnElement[bool]:
    own = DeviceUsage.device_number == Device.number
    return exists().where(own, DeviceUsage.stage_began >= began, *more).correlate(Device)


def _has_record(rollout: Rollout, *more: ColumnElement[bool]) -> ColumnElement[bool]:
    own = RolloutRecord.device_number == Device.number
    return exists().where(own, RolloutRecord.rollout_id == rollout.id, RolloutRecord.closed_at.is_(None), *more)


async def _usage(
    session: AsyncSession, chosen: ColumnElement[bool], first: ColumnElement[bool], limit: int, *kept: Any
) -> list[Sequence[Any]]:
    """Returns the rows of counters of each device in a sample. An id is a hash, so the lowest ids are a random one."""
    sample = select(Device.number).where(Device.revoked_at.is_(None), chosen).correlate(None)
    sample = sample.order_by(case((first, 0), else_=1), Device.id).limit(limit)
    query = select(*DeviceUsage.__table__.c).join(Device).where(DeviceUsage.device_number.in_(sample), *kept)
    by_device = defaultdict[int, list[Any]](list)
    for row in await session.execute(query):
        by_device[row.device_number].append(row)
    return list(by_device.values())
