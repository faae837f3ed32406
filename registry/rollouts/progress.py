"""Counts and lists a rollout's devices, from its records. `registry.fleet.records` writes them."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, get_args

from sqlalchemy import ColumnElement, Select, case, exists, false, func, literal, select
from sqlalchemy.ext.asyncio import AsyncSession

from maskwire.resources.common import Page
from maskwire.resources.rollouts import Arrivals, DeviceCounts, RecordInfo, RecordState
from registry.db.clock import database_now
from registry.db.tables.base import now
from registry.db.tables.fleet import Build, Deployment, Device, Presence, Rollout, StoredVocabulary
from registry.db.tables.rollouts import IS_OF_MODEL, RecordAnswer, RolloutRecord
from registry.errors import InvalidRequestError
from registry.planning import selectors
from registry.planning.cohorts import AudienceMember

CANNOT_WITHDRAW = "its agent is too old to give up a version: upgrade the agent, or roll out another version"

_FAILED = RolloutRecord.answer == RecordAnswer.FAILED
_APPLIED = RolloutRecord.answer == RecordAnswer.APPLIED
_CLOSED = RolloutRecord.closed_at.is_not(None)
_IS_SENT = (Deployment.rollout_id == RolloutRecord.rollout_id) & Deployment.desired_version.is_not(None)
_IS_SENT |= Deployment.shadow_rollout_id == RolloutRecord.rollout_id
_CONFIRMED = Device.reported_sequence == Device.sequence
_IGNORES_WITHDRAWAL = Deployment.withdrawn & _CONFIRMED & Deployment.desired_version.is_(None) & ~IS_OF_MODEL
# The version that a device has gone to, or is told to go to. Null is no version.
_GOES_TO = case((_CLOSED, RolloutRecord.left_for), else_=Deployment.desired_version)


@dataclass
class RolloutProgress:
    """A rollout's devices. `returning` and `returns` say how far they are with leaving it, and for which versions."""

    answers: DeviceCounts = field(default_factory=DeviceCounts)
    running: int = 0
    arrivals: dict[str, Arrivals] = field(default_factory=dict)
    returning: DeviceCounts = field(default_factory=DeviceCounts)
    returns: Counter[str | None] = field(default_factory=Counter)


async def count(session: AsyncSession, rollout: Rollout) -> RolloutProgress:
    """Counts the devices that a rollout was sent to."""
    runs_it = ~_CLOSED & ~RolloutRecord.shadow & (Deployment.version == RolloutRecord.version)
    # Until a device is planned again, its desired state is still the rollout's.
    goes_to = case((_IS_SENT & ~_CLOSED & ~RolloutRecord.shadow, RolloutRecord.previous), else_=_GOES_TO)
    traits: list[Any] = [_state(), _return_state(), goes_to, runs_it, RolloutRecord.arrival]
    named = (trait.label(f"trait_{index}") for index, trait in enumerate(traits))
    transferred, *alike = _records([rollout.id], RolloutRecord.transferred, *named).subquery().c
    progress = RolloutProgress()
    for devices, size, state, back, version, runs, arrival in await session.execute(
        select(func.count(), func.sum(transferred), *alike).group_by(*alike)
    ):
        _add(progress.answers, state, devices)
        _add(progress.returning, back, devices)
        progress.running += devices if runs else 0
        progress.returns[version] += devices
        if state == "applied" and not rollout.model:
            before = progress.arrivals.get(arrival, Arrivals(0, 0))
            progress.arrivals[arrival] = Arrivals(before.devices + devices, before.transferred + int(size))
    return progress


async def count_waiting(session: AsyncSession, rollout: Rollout, revision: int) -> DeviceCounts:
    """Counts the matching devices that have no record yet, because they are not planned or their build is not done."""
    built = exists().where(Build.vocabulary_id == StoredVocabulary.id, Build.version_id == rollout.version_id)
    building: ColumnElement[bool] = Device.vocabulary.in_(select(StoredVocabulary.fingerprint).where(~built))
    building = false() if rollout.model else building
    recorded = exists().where(RolloutRecord.rollout_id == rollout.id, RolloutRecord.device_number == Device.number)
    query = select(func.count(), func.count().filter(Device.online_until > await database_now(session))).where(
        Device.revoked_at.is_(None),
        (Device.planned_revision < revision) | building,
        selectors.condition(rollout.labels, rollout.excluded),
        ~recorded,
    )
    total, online = (await session.execute(query)).one()
    return DeviceCounts(total, pending=online, offline=total - online)


async def is_waiting(session: AsyncSession, rollout: Rollout, revision: int) -> bool:
    """Returns whether an online device has yet to answer."""
    unanswered = _records([rollout.id], Device.number).where(~_CLOSED, ~_APPLIED, ~_FAILED)
    unanswered = unanswered.where(Presence.online_until > await database_now(session))
    return bool(await session.scalar(unanswered.limit(1)) or (await count_waiting(session, rollout, revision)).pending)


async def is_downloading(session: AsyncSession, rollout: Rollout) -> bool:
    """Returns whether an online device is downloading the rollout's model, with no error."""
    busy = _records([rollout.id], Device.number).where(~_CLOSED, ~_APPLIED, RolloutRecord.error.is_(None))
    busy = busy.where(RolloutRecord.arrival == "downloading", Presence.online_until > await database_now(session))
    return await session.scalar(busy.limit(1)) is not None


async def count_stage(
    session: AsyncSession, rollout: Rollout, members: Sequence[AudienceMember], *, shadow: bool
) -> DeviceCounts:
    """Counts a stage's devices. A problem of a whole device, such as a full disk, says nothing about the version."""
    answer = case((RolloutRecord.device_fault, "other"), else_=RolloutRecord.answer)
    query = select(Device.id, answer).join(RolloutRecord).where(RolloutRecord.rollout_id == rollout.id)
    answered = query.where(~_CLOSED, RolloutRecord.shadow == shadow, _APPLIED | _FAILED)
    answers = dict((await session.execute(answered)).all())
    states = Counter(answers.get(each.device) or ("pending" if each.online else "offline") for each in members)
    return DeviceCounts(total=len(members), **states)


async def list_records(
    session: AsyncSession, rollout: Rollout, after: int, limit: int, state: str = ""
) -> Page[RecordInfo]:
    """Returns one page of a rollout's devices, in the order of enrolment. An empty `state` matches all."""
    if state and state not in get_args(RecordState):
        raise InvalidRequestError(f"{state[:40]!r} is not a device's state: use {', '.join(get_args(RecordState))}")
    back_error = case((_IGNORES_WITHDRAWAL, CANNOT_WITHDRAW), else_=literal("it failed to load the earlier version"))
    columns = (RolloutRecord, Device.id, Device.name, Device.labels, Deployment.version)
    query = _records([rollout.id], *columns, _state(), _return_state(), back_error)
    query = query.where(Device.number > after, *([_state() == state] if state else []))
    rows = (await session.execute(query.order_by(RolloutRecord.device_number).limit(limit + 1))).all()
    found = []
    for record, device, name, labels, running, answer, back, why_not_back in rows[:limit]:
        is_recalled = not rollout.is_in_effect or any(selectors.matches(each, labels) for each in rollout.excluded)
        found.append(
            RecordInfo(
                id=device,
                name=name,
                state=answer,
                error=record.error or (why_not_back if is_recalled and back == "failed" else None),
                previous_version=record.previous,
                running_version=running,
                returned=back == "applied" if is_recalled else None,
                sent_at=record.sent_at,
                answered_at=record.answered_at,
                received=record.transferred if rollout.model and answer in ("pending", "offline") else None,
            )
        )
    return Page(found, rows[limit - 1][0].device_number if len(rows) > limit else None)


def _records(rollouts: Collection[int], *columns: Any) -> Select[*tuple[Any, ...]]:
    own = (Deployment.device_number == RolloutRecord.device_number) & (Deployment.name == RolloutRecord.subject)
    query = select(*columns).select_from(RolloutRecord).join(Device).outerjoin(Deployment, own)
    query = query.outerjoin(Presence, Presence.device_number == RolloutRecord.device_number)
    return query.where(RolloutRecord.rollout_id.in_(rollouts), Device.revoked_at.is_(None))


def _waiting() -> ColumnElement[str]:
    return case((Presence.online_until > now(), "pending"), else_="offline")


def _state() -> ColumnElement[str]:
    """What a device answered: one of `RecordState`."""
    return case(
        (_FAILED, "failed"),
        (_APPLIED & RolloutRecord.shadow, "shadow"),
        (_APPLIED, "applied"),
        (_CLOSED, "skipped"),
        else_=_waiting(),
    )


def _return_state() -> ColumnElement[str]:
    """How far a device is with leaving the rollout, as a field of `DeviceCounts`. A pin can keep it on the version."""
    stays = (RolloutRecord.left_for == RolloutRecord.version) & (
        RolloutRecord.previous.is_distinct_from(RolloutRecord.version)
    )
    cannot_return = Deployment.failed & _CONFIRMED & ~func.coalesce(_IS_SENT, False)
    return case(
        (_CLOSED & stays, "other"),
        (_CLOSED, "applied"),
        (_IGNORES_WITHDRAWAL | cannot_return, "failed"),
        else_=_waiting(),
    )


def _add(counts: DeviceCounts, state: str, devices: int) -> None:
    kind = state if state in DeviceCounts.__struct_fields__ else "other"
    counts.total += devices
    setattr(counts, kind, getattr(counts, kind) + devices)
