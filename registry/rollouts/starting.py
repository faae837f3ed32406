"""Starts a rollout, or previews what it would do."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec
from msgspec.structs import replace
from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncSession

from maskwire.protocol.definitions import InvalidNameError, check_name
from maskwire.resources.rollouts import Preview, RolloutRequest, Selector, StagePreview, describe_selector
from registry.auth import audit, teams
from registry.db import revisions
from registry.db.tables.base import now
from registry.db.tables.fleet import (
    IN_PROGRESS,
    IS_IN_EFFECT,
    Build,
    BuildState,
    Device,
    Rollout,
    RolloutBuild,
    RolloutState,
)
from registry.db.tables.schemas import Schema, Version
from registry.errors import ConflictError, InvalidRequestError, NotFoundError
from registry.evaluation import reports, score_jobs
from registry.planning import catalog, decisions, selectors
from registry.planning.cohorts import Cohort
from registry.planning.targets import RolloutFacts, SchemaFacts
from registry.rollouts import audiences, failures, plans, stages
from registry.rollouts.audiences import Audience
from registry.rollouts.plans import RolloutPlan
from registry.schemas import versions

EXAMPLES = 5
NO_SHADOW = "the shadow stage is left out, because no device has an earlier version to compare with"
HOW_TO_OVERRIDE = "to roll it out anyway, give a reason (--reason)"


class _StartPlan(NamedTuple):
    """What a rollout would start with. `shadow_audience` is empty if no shadow stage was requested.

    `replaced` has the versions that the audience runs, or else the one that it would get without this rollout.
    """

    plan: RolloutPlan | None
    audience: Audience
    shadow_audience: Audience
    previous: str | None
    notes: list[str]
    replaced: list[str]


async def start(session: AsyncSession, actor: str, name: str, request: RolloutRequest) -> int:
    """Starts a rollout, and returns its id."""
    plans.plan_from_request(request)  # a bad request is refused before any lock is taken
    revision = await revisions.advance(session)
    schema = await versions.find_schema(session, name)
    target = await versions.find_version(session, schema, request.version)
    plan, builds = await _plan_and_builds(session, schema, target, request)
    request = replace(request, labels=await teams.audience_selector(session, name, request.labels))
    overlapping = await _overlapping(session, schema, target, request.labels)
    if conflict := _conflict_reason(name, overlapping):
        raise ConflictError(conflict)
    for earlier in overlapping:
        if earlier.state == RolloutState.RUNNING:
            await decisions.end_rollout(session, earlier, RolloutState.DONE, actor, f"{target.version} follows it")

    start_plan, objection = None, None
    if plan or await score_jobs.has_cases(session, schema.id):
        start_plan = await _plan_start(session, schema, target, request.labels, plan, builds)
        objection = (await reports.evaluate(session, name, target.version, start_plan.replaced)).objection
    if objection and not request.reason.strip():
        raise ConflictError(f"{objection}; {HOW_TO_OVERRIDE}")
    rollout = await add(session, actor, schema, target, request.labels, restores=False, builds=builds)
    schema.deployed_revision = revision
    reason = "started on every matching device at once" if request.labels else "started on every device at once"
    if start_plan and start_plan.plan:
        rollout.plan, rollout.reach = msgspec.to_builtins(start_plan.plan), msgspec.to_builtins(Cohort())
        reason = "; ".join([await stages.begin(session, rollout, start_plan.plan, 1), *start_plan.notes])
    if request.reason:
        reason += f"; the reason given is: {request.reason}"
    decisions.record(session, rollout, "started", actor, reason)
    details = {"labels": request.labels, "follows": request.follows, "reason": request.reason, "despite": objection}
    given = {key: value for key, value in details.items() if value}
    audit.record(session, actor, "rollout.start", name, version=target.version, **given)
    return rollout.id


async def preview(session: AsyncSession, name: str, request: RolloutRequest) -> Preview:
    """Returns the devices that each stage would reach. It changes nothing."""
    schema = await versions.find_schema(session, name)
    target = await versions.find_version(session, schema, request.version)
    plan, builds = await _plan_and_builds(session, schema, target, request)
    request = replace(request, labels=await teams.audience_selector(session, name, request.labels))
    start_plan = await _plan_start(session, schema, target, request.labels, plan, builds)

    previews, cohort = [], Cohort()
    for stage in start_plan.plan.stages if start_plan.plan else plans.AT_ONCE:
        audience = start_plan.shadow_audience if stage.shadow else start_plan.audience
        before = cohort if cohort.shadow == stage.shadow else Cohort(stage.shadow)
        cohort = audience.cohort_for(stage, before)
        members = audience.within(cohort)
        added = [each.device for each in before.split(members)[1][:EXAMPLES]]
        names = dict((await session.execute(select(Device.id, Device.name).where(Device.id.in_(added)))).all())
        examples, online = {device: names[device] for device in added}, sum(each.online for each in members)
        previews.append(StagePreview(stage.title, stage.share, stage.shadow, len(members), online, examples))

    total, left_out = len(start_plan.audience.members), dict(start_plan.audience.left_out.most_common())
    evaluation = await reports.evaluate(session, name, target.version, start_plan.replaced)
    warnings = [
        _conflict_reason(name, await _overlapping(session, schema, target, request.labels)),
        evaluation.objection and f"{evaluation.objection}; {HOW_TO_OVERRIDE}",
        *await failures.warnings_for(session, name, target.version),
        None if total else "no device can take this version now; any that can take it later will join",
        None if target.deprecation is None else f"{name} {target.version} is deprecated: {target.deprecation}",
        *start_plan.notes,
    ]
    given = list(filter(None, warnings))
    return Preview(name, target.version, start_plan.previous, total, left_out, previews, given, evaluation)


async def rollouts_in_effect(session: AsyncSession, schema: Schema, major: int | None) -> list[Rollout]:
    """Returns the rollouts that are not aborted or rolled back, oldest first. A `major` of None matches all."""
    query = select(Rollout).where(Rollout.schema_id == schema.id, IS_IN_EFFECT).order_by(Rollout.id)
    return [each for each in await session.scalars(query) if major in (None, major_of(each.version))]


def major_of(version: Version) -> int:
    return int(version.version.partition(".")[0])


async def newest_builds(session: AsyncSession, schema: Schema, version: Version) -> list[int]:
    """Returns the ids of a version's newest successful builds. Raises ConflictError if it cannot be rolled out."""
    try:
        check_name(schema.name)
    except InvalidNameError as error:
        reason = f"devices cannot take this schema, because {error}; roll out a schema that refers to it"
        raise ConflictError(reason) from None
    built = (await session.scalars(select(Build).where(Build.version_id == version.id).order_by(Build.id))).all()
    newest = {(build.vocabulary_id, build.format): build.id for build in built if build.state == BuildState.READY}
    if built and not newest:
        raise ConflictError(f"{schema.name} {version.version} has no build to roll out: {built[-1].error}")
    return list(newest.values())


async def add(
    session: AsyncSession,
    actor: str,
    schema: Schema,
    version: Version,
    labels: Selector,
    *,
    restores: bool,
    builds: Sequence[int] = (),
) -> Rollout:
    """Inserts a rollout with these builds, or else with the version's newest."""
    builds = builds or await newest_builds(session, schema, version)
    state = RolloutState.DONE if restores else RolloutState.RUNNING
    rollout = Rollout(schema_id=schema.id, version=version, state=state, restores=restores, started_by=actor)
    rollout.labels = await teams.audience_selector(session, schema.name, labels)
    session.add(rollout)
    await session.flush()
    session.add_all(RolloutBuild(rollout_id=rollout.id, build_id=build) for build in builds)
    return rollout


async def _plan_and_builds(
    session: AsyncSession, schema: Schema, target: Version, request: RolloutRequest
) -> tuple[RolloutPlan | None, Sequence[int]]:
    """A rollout that follows another sends the very builds that the other one tested."""
    if request.follows is None:
        return plans.plan_from_request(request), await newest_builds(session, schema, target)
    earlier, title = await session.get(Rollout, request.follows), f"{schema.name} {target.version}"
    if earlier is None or earlier.version_id != target.id:
        raise NotFoundError(f"{title} has no rollout {request.follows}")
    whom = f" to {describe_selector(earlier.labels)}" if earlier.labels else ""
    if earlier.state != RolloutState.DONE:
        raise ConflictError(f"the rollout of {title}{whom} is {earlier.state.replace('_', ' ')}, and not done")
    if not request.labels or selectors.is_covered(request.labels, [earlier.labels]):
        raise InvalidRequestError(f"give the labels of the next devices: {title} is already rolled out{whom}")
    builds = await session.scalars(select(RolloutBuild.build_id).where(RolloutBuild.rollout_id == earlier.id))
    return plans.plan_from_request(request, plans.plan_of(earlier)), builds.all()


async def _overlapping(session: AsyncSession, schema: Schema, target: Version, labels: Selector) -> list[Rollout]:
    """Returns the rollouts in progress that are of the same major version, and for some of the same devices."""
    same_major = await rollouts_in_effect(session, schema, major_of(target))
    return [
        each for each in same_major if each.state in IN_PROGRESS and await audiences.overlaps(session, each, labels)
    ]


def _conflict_reason(name: str, overlapping: Sequence[Rollout]) -> str | None:
    for other in overlapping:
        if other.plan is not None:
            whom = f" to {describe_selector(other.labels)}" if other.labels else ""
            return (
                f"the rollout of {name} {other.version.version}{whom} is still {other.state}, and a device can be in "
                "only one rollout of a major version at a time: choose other labels, abort it, or promote it to the end"
            )
    return None


async def _plan_start(
    session: AsyncSession,
    schema: Schema,
    target: Version,
    labels: Selector,
    plan: RolloutPlan | None,
    named: Sequence[int],
) -> _StartPlan:
    name = schema.name
    builds = catalog.select_builds((await catalog.load_builds(session, [target.id]))[target.id], named)
    candidate = RolloutFacts(target.version, target.settings, builds, labels, id=-1)
    facts = (await catalog.load_schemas(session, name)).get(name) or SchemaFacts(0, ())
    groups = await audiences.read_groups(session, name, [candidate, *facts.rollouts, *facts.pins], now())
    audience, shadow_audience = audiences.audience_of(groups, name, facts, candidate, shadow=False), Audience()
    if plan and plan.stages[0].shadow:
        shadow_audience = audiences.audience_of(groups, name, facts, candidate, shadow=True, like=audience)

    # The gates compare with the version that most of the audience runs, or else with the newest rollout's.
    running = [version for each in (audience, shadow_audience) for version, _ in each.running.most_common()]
    earlier = [version for version in running if version not in (None, target.version)]
    stack = [each for each in facts.rollouts if selectors.intersection(each.labels, labels) is not None]
    earlier += [each.version for each in sorted(stack, key=lambda each: each.major != candidate.major)]
    previous, notes = next(iter(earlier), None), []
    if plan is not None:
        # With no device at all, those that enrol later can still shadow what has been rolled out.
        if plan.stages[0].shadow and not shadow_audience.members and (audience.members or not stack):
            plan = replace(plan, stages=plan.stages[1:])
            notes.append(NO_SHADOW)
        crosses_major = previous is not None and not previous.startswith(f"{candidate.major}.")
        plan = replace(plan, previous=previous, breaking=crosses_major or target.breaks is not None)
    replaced = [version for version, _ in audience.running.most_common() if version] or list(filter(None, [previous]))
    return _StartPlan(plan, audience, shadow_audience, previous, notes, replaced)
