"""Describes rollouts for the API and the UI."""

import operator
from collections import Counter

import msgspec
from msgspec.structs import astuple
from sqlalchemy import Select, select
from sqlalchemy.ext.asyncio import AsyncSession

from maskwire.resources.common import Page
from maskwire.resources.rollouts import (
    DecisionInfo,
    DeviceCounts,
    RecordInfo,
    RolloutInfo,
    RolloutSummary,
    SampleInfo,
    Stage,
    StageInfo,
    describe_selector,
)
from registry.db.database import fetch_page
from registry.db.tables.fleet import (
    IN_PROGRESS,
    IS_IN_EFFECT,
    Rollout,
    RolloutState,
)
from registry.db.tables.rollouts import RolloutDecision, RolloutSample, RolloutStage
from registry.db.tables.schemas import Schema, Version
from registry.errors import InvalidRequestError, NotFoundError
from registry.evaluation import model_scores, reports
from registry.evaluation.model_scores import ModelComparison
from registry.planning import selectors
from registry.planning.catalog import in_stack
from registry.rollouts import failures, progress
from registry.rollouts.gates.verdicts import StageSnapshot
from registry.rollouts.plans import AT_ONCE, plan_of
from registry.rollouts.subjects import model_checks, stacks
from registry.schemas import builds

MAX_DECISIONS_SHOWN = 200


async def find(session: AsyncSession, rollout_id: int) -> tuple[Rollout, str]:
    """Returns a rollout and the name of its stack, which for a version is its schema's."""
    rollout = await session.get(Rollout, rollout_id) if 0 < rollout_id < 2**53 else None
    if rollout is None:
        raise NotFoundError(f"there is no rollout {rollout_id}")
    return rollout, (await stacks.subject_of_rollout(session, rollout)).stack


async def describe_latest(session: AsyncSession, name: str, major: int | None = None) -> RolloutInfo:
    """Describes the newest rollout of a model, of a schema, or of one of its major versions."""
    subject = await stacks.find(session, name)
    if (latest := await session.scalar(_newest(subject.stack, major).where(subject.owns, ~Rollout.restores))) is None:
        what = name if major is None else f"major {major} of {name}"
        hint = f"; its latest version is {subject.row.latest}" if isinstance(subject.row, Schema) else ""
        raise NotFoundError(f"{what} has not been rolled out{hint}")
    return await describe(session, latest.id)


async def describe(session: AsyncSession, rollout_id: int) -> RolloutInfo:
    """Describes a rollout, with its stages, decisions and device counts."""
    rollout, name = await find(session, rollout_id)
    subject, plan = await stacks.subject_of_rollout(session, rollout), plan_of(rollout)
    counted = await progress.count(session, rollout)
    answers, returns = counted.answers, Counter[str | None]() if rollout.is_in_effect else counted.returns
    started = {row.number: row for row in await session.scalars(select(RolloutStage).filter_by(rollout_id=rollout.id))}
    if rollout.reach is not None and rollout.is_in_effect:
        _add_unreached(answers, msgspec.convert(started[rollout.stage].seen, StageSnapshot))
    elif rollout.state == RolloutState.RUNNING:
        waiting = await progress.count_waiting(session, rollout, subject.row.deployed_revision or 0)
        answers = DeviceCounts(*map(operator.add, astuple(answers), astuple(waiting)))
    withdrawn = returns.pop(None, 0)
    by_version = {version: devices for version, devices in returns.most_common() if version}
    current = (
        rollout.release if rollout.is_in_effect else await _returned_to(session, rollout, name, by_version, withdrawn)
    )

    known = await failures.failures_by_version(session, name)
    warnings = [known[each] for each in ([rollout.release] if rollout.is_in_effect else by_version) if each in known]
    is_newest = rollout.id == await session.scalar(_newest(name, None).with_only_columns(Rollout.id))
    if is_newest and rollout.is_in_effect and rollout.labels and not answers.total:
        warnings.append(f"no device with {describe_selector(rollout.labels)} can take this version now")
    if is_newest and rollout.is_in_effect and rollout.model:
        warnings += await model_checks.warn_of_left_out(session, rollout.model, rollout.labels)

    history = select(RolloutDecision).filter_by(rollout_id=rollout.id).order_by(RolloutDecision.id.desc())
    decided = reversed((await session.scalars(history.limit(MAX_DECISIONS_SHOWN))).all())
    if plan is None:
        infos = [_only_stage(rollout, answers)]
    else:
        infos = [_stage(rollout, number, stage, started.get(number)) for number, stage in enumerate(plan.stages, 1)]
    if rollout.model:
        compared = msgspec.convert(rollout.compared, list[ModelComparison])
        built, evaluation = [], await model_scores.evaluate(session, rollout.model, compared)
    else:
        found = await session.scalar(select(Version.id).filter_by(schema_id=rollout.schema_id, version=current))
        built = (await builds.describe(session, [found]))[found] if found else []
        evaluation = await reports.evaluate(
            session, name, rollout.release, [plan.previous] if plan and plan.previous else []
        )
    return RolloutInfo(
        **msgspec.structs.asdict(summary(rollout, name)),
        current_version=current,
        previous_version=plan.previous if plan else None,
        soak_seconds=plan.soak_seconds if plan else 0,
        stages=infos,
        decisions=[DecisionInfo(row.id, row.at, row.kind, row.actor, row.stage, row.reason) for row in decided],
        devices=answers if rollout.is_in_effect else counted.returning,
        answers=answers,
        running=counted.running,
        returns=by_version,
        withdrawn=withdrawn,
        warnings=warnings,
        arrivals=counted.arrivals,
        builds=built,
        evaluation=evaluation,
    )


async def list_all(
    session: AsyncSession, after: int, limit: int, name: str = "", state: str = ""
) -> Page[RolloutSummary]:
    """Returns one page of rollouts, newest first. An empty filter matches all."""
    query = select(Rollout).where(~Rollout.restores)
    if name:
        query = query.where((await stacks.find(session, name, deleted=True)).owns)
    if state:
        if state not in list(RolloutState):
            raise InvalidRequestError(f"{state[:40]!r} is not a rollout state: use {', '.join(RolloutState)}")
        query = query.where(Rollout.state == state)
    rows, cursor = await fetch_page(session, query, Rollout.id, after, limit, newest_first=True)
    named = select(Schema.id, Schema.name).where(Schema.id.in_({row.schema_id for row in rows}))
    names = dict((await session.execute(named)).all())
    return Page([summary(row, names.get(row.schema_id or 0, "")) for row in rows], cursor)


async def list_samples(session: AsyncSession, rollout_id: int) -> list[SampleInfo]:
    """Returns the samples of a rollout's device counts and gate values, oldest first."""
    rollout, _ = await find(session, rollout_id)
    rows = await session.scalars(select(RolloutSample).filter_by(rollout_id=rollout.id).order_by(RolloutSample.id))
    return [msgspec.convert({"at": row.at, **row.figures}, SampleInfo) for row in rows]


async def list_devices(
    session: AsyncSession, rollout_id: int, after: int, limit: int, state: str = ""
) -> Page[RecordInfo]:
    """Returns one page of the devices that a rollout was sent to. An empty `state` matches all."""
    return await progress.list_records(session, (await find(session, rollout_id))[0], after, limit, state)


def _add_unreached(answers: DeviceCounts, stage: StageSnapshot) -> None:
    """Adds the devices of a staged rollout's audience that have no record yet."""
    unreached = max(0, stage.audience - answers.total)
    answers.total += unreached
    answers.other += unreached


async def _returned_to(
    session: AsyncSession, rollout: Rollout, name: str, returns: dict[str, int], withdrawn: int
) -> str | None:
    """Returns the version that most devices return to. With no device, it is the one that a new device would get."""
    if returns or withdrawn:
        return next(iter(returns), None)
    for major in (rollout.major, None):
        for each in await session.scalars(_newest(name, major).where(IS_IN_EFFECT).limit(None)):
            if selectors.intersection(each.labels, rollout.labels) is not None:
                return each.release
    return None


def _newest(name: str, major: int | None) -> Select[Rollout]:
    query = select(Rollout).where(in_stack(name)).order_by(Rollout.id.desc()).limit(1)
    return query if major is None else query.where(Rollout.version.has(Version.version.startswith(f"{major}.")))


def summary(rollout: Rollout, name: str) -> RolloutSummary:
    plan = plan_of(rollout)
    stages = plan.stages if plan else AT_ONCE
    return RolloutSummary(
        id=rollout.id,
        name=rollout.user_name(name),
        version=rollout.release,
        state=rollout.state,
        reason=rollout.reason,
        staged=plan is not None,
        stage=rollout.stage,
        stage_count=len(stages),
        stage_title=stages[rollout.stage - 1].title,
        labels=rollout.labels,
        excluded=rollout.excluded,
        started_by=rollout.started_by,
        started_at=rollout.started_at,
        ended_at=rollout.ended_at,
        role=rollout.model.role if rollout.model else None,
    )


def _stage(rollout: Rollout, number: int, stage: Stage, row: RolloutStage | None) -> StageInfo:
    facts = (number, stage.title, stage.share, stage.shadow)
    if row is None:
        state = "waiting" if rollout.state in IN_PROGRESS else "skipped"
        return StageInfo(*facts, state, None, None, DeviceCounts(), [])
    snapshot = msgspec.convert(row.seen, StageSnapshot)
    return StageInfo(*facts, row.state, row.started_at, row.ended_at, snapshot.devices, snapshot.gates)


def _only_stage(rollout: Rollout, counts: DeviceCounts) -> StageInfo:
    state = "stopped" if not rollout.is_in_effect else "passed" if rollout.state == RolloutState.DONE else "running"
    return StageInfo(1, AT_ONCE[0].title, 100, False, state, rollout.started_at, rollout.ended_at, counts, [])
