"""Starts a rollout, or previews what it would do."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
from msgspec.structs import replace
from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncSession

from maskwire.protocol.definitions import LANGUAGE, PROJECTOR, InvalidNameError, check_name
from maskwire.resources.evaluation import Evaluation
from maskwire.resources.rollouts import Preview, RolloutRequest, Selector, StagePreview, describe_selector
from registry.auth import audit, teams
from registry.db import revisions
from registry.db.tables.base import now
from registry.db.tables.fleet import (
    IN_PROGRESS,
    Build,
    BuildState,
    Device,
    Rollout,
    RolloutBuild,
    RolloutState,
)
from registry.db.tables.models import StoredModel
from registry.db.tables.schemas import Schema, Version
from registry.errors import ConflictError, InvalidRequestError, NotFoundError
from registry.evaluation import model_scores, reports, score_jobs
from registry.evaluation.model_scores import ModelComparison
from registry.models import entries
from registry.planning import catalog, decisions, selectors
from registry.planning.cohorts import Cohort
from registry.planning.targets import RolloutFacts, SchemaFacts
from registry.review import deletion
from registry.rollouts import audiences, failures, plans, progress, stages
from registry.rollouts.audiences import Audience
from registry.rollouts.plans import RolloutPlan
from registry.rollouts.subjects import model_checks, stacks
from registry.rollouts.subjects.stacks import RolloutRelease, RolloutSubject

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


class _Checks(NamedTuple):
    """What was found out about a release before its rollout. No reason overrides a `refusal`."""

    evaluation: Evaluation
    refusal: str | None = None
    compared: Sequence[ModelComparison] = ()


async def start(session: AsyncSession, actor: str, name: str, request: RolloutRequest) -> int:
    """Starts a rollout, and returns its id."""
    plans.plan_from_request(request)  # a bad request is refused before any lock is taken
    revision = await revisions.advance(session)
    subject, target = await _resolve(session, name, request)
    if refusal := await why_not_sendable(session, name, target):
        raise ConflictError(refusal)
    plan, builds = await _plan_and_builds(session, subject, target, request)
    request = replace(request, labels=await teams.audience_selector(session, name, request.labels))
    overlapping = await _overlapping(session, subject, target, request.labels)
    if conflict := _conflict_reason(subject.stack, overlapping):
        raise ConflictError(conflict)
    for earlier in overlapping:
        if earlier.state == RolloutState.RUNNING:
            await decisions.end_rollout(session, earlier, RolloutState.DONE, actor, f"{request.version} follows it")

    start_plan, checks = None, _Checks(Evaluation(name=name, version=None, cases=0))
    if plan or subject.model or await score_jobs.has_cases(session, subject.row.id):
        start_plan = await _plan_start(session, subject, target, request.labels, plan, builds)
        checks = await _check(session, subject, request, start_plan)
    if checks.refusal:
        raise ConflictError(checks.refusal)
    if (objection := checks.evaluation.objection) and not request.reason.strip():
        raise ConflictError(f"{objection}; {HOW_TO_OVERRIDE}")
    rollout = await add(session, actor, subject, target, request.labels, restores=False, builds=builds)
    subject.row.deployed_revision, rollout.compared = revision, msgspec.to_builtins(list(checks.compared))
    reason = "started on every matching device at once" if request.labels else "started on every device at once"
    if start_plan and start_plan.plan:
        rollout.plan, rollout.reach = msgspec.to_builtins(start_plan.plan), msgspec.to_builtins(Cohort())
        reason = "; ".join([await stages.begin(session, rollout, start_plan.plan, 1), *start_plan.notes])
    if request.reason:
        reason += f"; the reason given is: {request.reason}"
    decisions.record(session, rollout, "started", actor, reason)
    details = {"labels": request.labels, "follows": request.follows, "reason": request.reason, "despite": objection}
    given = {key: value for key, value in details.items() if value}
    audit.record(session, actor, "rollout.start", name, version=request.version, **given)
    return rollout.id


async def preview(session: AsyncSession, name: str, request: RolloutRequest) -> Preview:
    """Returns the devices that each stage would reach. It changes nothing."""
    subject, target = await _resolve(session, name, request)
    plan, builds = await _plan_and_builds(session, subject, target, request)
    request = replace(request, labels=await teams.audience_selector(session, name, request.labels))
    start_plan = await _plan_start(session, subject, target, request.labels, plan, builds)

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
    evaluation, refusal, _ = await _check(session, subject, request, start_plan)
    deprecation = target.deprecation if isinstance(target, Version) else None
    warnings = [
        _conflict_reason(subject.stack, await _overlapping(session, subject, target, request.labels)),
        await why_not_sendable(session, name, target),
        refusal,
        evaluation.objection and f"{evaluation.objection}; {HOW_TO_OVERRIDE}",
        *await failures.warnings_for(session, subject.stack, request.version),
        None if total else "no device can take this version now; any that can take it later will join",
        None if deprecation is None else f"{name} {request.version} is deprecated: {deprecation}",
        *start_plan.notes,
        *(await model_checks.warn_of_left_out(session, subject.model, request.labels) if subject.model else ()),
    ]
    given, role = list(filter(None, warnings)), subject.model.role if subject.model else None
    return Preview(name, request.version, start_plan.previous, total, left_out, previews, given, evaluation, role)


async def score_model(session: AsyncSession, name: str, labels: Selector, *, queue: bool) -> Evaluation:
    """Returns a model's scores beside those of the models that its audience runs. It can `queue` missing ones."""
    subject = RolloutSubject(model := await entries.find(session, name))
    subject.check_selector(labels)
    if model.role != LANGUAGE:
        return Evaluation(name=name, version=None, cases=0)
    in_use = await model_checks.versions_in_use(session, model, await teams.audience_selector(session, name, labels))
    compared = await model_scores.comparisons(session, model, in_use)
    if queue:
        await model_scores.queue(session, model, compared)
    return await model_scores.evaluate(session, model, compared)


async def _resolve(session: AsyncSession, name: str, request: RolloutRequest) -> tuple[RolloutSubject, RolloutRelease]:
    subject = await stacks.find(session, name)
    subject.check_selector(request.labels)
    if subject.model and request.version != name:
        raise InvalidRequestError(f"{name} is a model, and has no versions: run 'maskwire model rollout {name}'")
    return subject, await subject.find_release(session, request.version)


async def _check(session: AsyncSession, subject: RolloutSubject, request: RolloutRequest, plan: _StartPlan) -> _Checks:
    if (model := subject.model) is None:
        return _Checks(await reports.evaluate(session, subject.name, request.version, plan.replaced))
    if model.role != LANGUAGE:  # labelled cases are texts
        return _Checks(Evaluation(name=model.name, version=None, cases=0))
    in_use = await model_checks.versions_in_use(session, model, request.labels)
    refusal = await model_checks.missing_build(session, model, request.labels, in_use)
    compared = await model_scores.comparisons(session, model, in_use)
    evaluation = await model_scores.evaluate(session, model, compared)
    # One reason overrides both objections, so the operator must see both.
    objections = (evaluation.objection, await model_checks.lost_projector(session, model, request.labels))
    evaluation.objection = "; and ".join(filter(None, objections)) or None
    return _Checks(evaluation, refusal, compared)


def major_of(release: RolloutRelease) -> int:
    return 0 if isinstance(release, StoredModel) else int(release.version.partition(".")[0])


async def newest_builds(session: AsyncSession, schema: Schema | StoredModel, version: RolloutRelease) -> list[int]:
    """Returns the ids of a version's newest successful builds. Raises ConflictError if it cannot be rolled out."""
    if isinstance(version, StoredModel):
        return []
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
    subject: RolloutSubject,
    version: RolloutRelease,
    labels: Selector,
    *,
    restores: bool,
    builds: Sequence[int] = (),
) -> Rollout:
    """Inserts a rollout with these builds, or else with the version's newest."""
    builds = builds or await newest_builds(session, subject.row, version)
    state = RolloutState.DONE if restores else RolloutState.RUNNING
    rollout = Rollout(model=subject.model, state=state, restores=restores, started_by=actor)
    rollout.schema_id, rollout.version = (version.schema_id, version) if isinstance(version, Version) else (None, None)
    rollout.labels = await teams.audience_selector(session, subject.name, labels)
    session.add(rollout)
    await session.flush()
    session.add_all(RolloutBuild(rollout_id=rollout.id, build_id=build) for build in builds)
    return rollout


async def why_not_sendable(session: AsyncSession, name: str, target: RolloutRelease) -> str | None:
    """A version's examples reach every device that gets it, and a deleted case must reach no more of them."""
    if isinstance(target, Version) and await deletion.count_in(session, target):
        advice = f"run 'maskwire review publish {name}', and use that version"
        return f"{name} {target.version} has a deleted case among its examples: {advice}"
    return None


async def _plan_and_builds(
    session: AsyncSession, subject: RolloutSubject, target: RolloutRelease, request: RolloutRequest
) -> tuple[RolloutPlan | None, Sequence[int]]:
    """A rollout that follows another sends the very builds that the other one tested."""
    if request.follows is None:
        return plans.plan_from_request(request), await newest_builds(session, subject.row, target)
    earlier, title = await session.get(Rollout, request.follows), f"{subject.stack} {request.version}"
    if earlier is None or (earlier.model or earlier.version) is not target:
        raise NotFoundError(f"{title} has no rollout {request.follows}")
    whom = f" to {describe_selector(earlier.labels)}" if earlier.labels else ""
    if earlier.state != RolloutState.DONE:
        raise ConflictError(f"the rollout of {title}{whom} is {earlier.state.replace('_', ' ')}, and not done")
    if not request.labels or selectors.is_covered(request.labels, [earlier.labels]):
        raise InvalidRequestError(f"give the labels of the next devices: {title} is already rolled out{whom}")
    if not (await progress.count(session, earlier)).answers.applied:
        raise ConflictError(f"no device has applied the rollout of {title}{whom}, so it has shown nothing")
    builds = await session.scalars(select(RolloutBuild.build_id).where(RolloutBuild.rollout_id == earlier.id))
    return plans.plan_from_request(request, plans.plan_of(earlier)), builds.all()


async def _overlapping(
    session: AsyncSession, subject: RolloutSubject, target: RolloutRelease, labels: Selector
) -> list[Rollout]:
    """Returns the rollouts in progress that are of the same major version, and for some of the same devices."""
    same_major = await subject.in_effect(session, major_of(target))
    if subject.model and subject.model.role == PROJECTOR:
        same_major = [each for each in same_major if each.model and each.model.base == subject.model.base]
    return [
        each for each in same_major if each.state in IN_PROGRESS and await audiences.overlaps(session, each, labels)
    ]


def _conflict_reason(name: str, overlapping: Sequence[Rollout]) -> str | None:
    for other in overlapping:
        if other.plan is not None:
            whom = f" to {describe_selector(other.labels)}" if other.labels else ""
            return (
                f"the rollout of {name} {other.release}{whom} is still {other.state}, and a device can be in "
                f"only one rollout of {'a model' if other.model else 'a major version'} at a time: "
                "choose other labels, abort it, or promote it to the end"
            )
    return None


async def _plan_start(
    session: AsyncSession,
    subject: RolloutSubject,
    target: RolloutRelease,
    labels: Selector,
    plan: RolloutPlan | None,
    named: Sequence[int],
) -> _StartPlan:
    name = subject.stack
    if isinstance(target, StoredModel):
        candidate, breaks = dataclasses.replace(catalog.model_facts(target), labels=labels, id=-1), False
        # A shadow tries a version's masks on the documents of another. A model has nothing of the kind.
        plan = plan and replace(plan, stages=tuple(each for each in plan.stages if not each.shadow))
    else:
        builds = catalog.select_builds((await catalog.load_builds(session, [target.id]))[target.id], named)
        candidate = RolloutFacts(target.version, target.settings, builds, labels, id=-1)
        breaks = target.breaks is not None
    facts = (await catalog.load_schemas(session, name)).get(name) or SchemaFacts(0, ())
    groups = await audiences.read_groups(session, name, [candidate, *facts.rollouts, *facts.pins], now())
    audience, shadow_audience = audiences.audience_of(groups, name, facts, candidate, shadow=False), Audience()
    if plan and plan.stages[0].shadow:
        shadow_audience = audiences.audience_of(groups, name, facts, candidate, shadow=True, like=audience)

    # The gates compare with the version that most of the audience runs, or else with the newest rollout's.
    running = [version for each in (audience, shadow_audience) for version, _ in each.running.most_common()]
    earlier = [version for version in running if version not in (None, candidate.version)]
    stack = [each for each in facts.rollouts if selectors.intersection(each.labels, labels) is not None]
    earlier += [each.version for each in sorted(stack, key=lambda each: each.major != candidate.major)]
    previous, notes = next(iter(earlier), None), []
    if plan is not None:
        # With no device at all, those that enrol later can still shadow what has been rolled out.
        if plan.stages[0].shadow and not shadow_audience.members and (audience.members or not stack):
            plan = replace(plan, stages=plan.stages[1:])
            notes.append(NO_SHADOW)
        crosses_major = previous is not None and not (subject.model or previous.startswith(f"{candidate.major}."))
        plan = replace(plan, previous=previous, breaking=crosses_major or breaks)
    replaced = [version for version, _ in audience.running.most_common() if version] or list(filter(None, [previous]))
    return _StartPlan(plan, audience, shadow_audience, previous, notes, replaced)
