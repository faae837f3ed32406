"""Undoes rollouts, for all of their devices or for those with some labels, and finds those that can be undone.

A device then runs the newest rollout in effect that reaches it. If there is none, `registry.planning.recalls` finds in
its records what it ran before.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import semver
from sqlalchemy import ColumnElement, Integer, cast, exists, false, func, null, or_, select
from sqlalchemy.ext.asyncio import AsyncSession

from maskwire.resources.access import TEAM_LABEL
from maskwire.resources.rollouts import RollbackPreview, RollbackRequest, RolloutInfo, describe_selector
from registry.auth import audit, teams
from registry.db import revisions
from registry.db.tables.fleet import IN_PROGRESS, Deployment, Device, Rollout, RolloutState
from registry.db.tables.models import StoredModel
from registry.db.tables.rollouts import RolloutRecord
from registry.db.tables.schemas import Version
from registry.errors import ConflictError, InvalidRequestError
from registry.planning import catalog, decisions, selectors, targets
from registry.planning.selectors import LabelSelector
from registry.planning.targets import Recall, RolloutFacts
from registry.rollouts import audiences, failures, starting, views
from registry.rollouts.subjects import stacks
from registry.rollouts.subjects.stacks import RolloutSubject

MAX_EXCLUDED = 100

_IS_PINNED = Deployment.rollout_id.is_(None) & Deployment.desired_version.is_not(None)


class RollbackPlan(NamedTuple):
    """The rollouts to undo, oldest first, for the devices with `labels`. `restored` needs a new rollout."""

    subject: RolloutSubject
    undone: list[Rollout]
    labels: dict[str, list[str]]
    restored: Version | None = None

    def ends(self, rollout: Rollout) -> bool:
        """Returns whether no device is left for the rollout. Otherwise it goes on without those with `labels`."""
        return selectors.is_covered(rollout.labels, [*rollout.excluded, self.labels])


async def roll_back(session: AsyncSession, actor: str, name: str, request: RollbackRequest) -> RolloutInfo:
    """Rolls back, and describes the newest rollout that it undid, with where all the devices now go."""
    revision = await revisions.advance(session)
    plan = await _plan(session, name, request)
    outcome = await _preview(session, plan, request.to)
    goal, why = f" to {request.to}" if request.to else "", f": {request.reason}" if request.reason else ""
    for rollout in plan.undone:
        if plan.ends(rollout):
            reason = f"rolled back{goal} by {actor}{why}"
            await decisions.end_rollout(session, rollout, RolloutState.ROLLED_BACK, actor, reason)
        else:
            reason = f"rolled back{goal} for {describe_selector(plan.labels)} by {actor}{why}"
            decisions.exclude(session, rollout, plan.labels, actor, reason)
    if plan.restored:
        restoring = await starting.add(session, actor, plan.subject, plan.restored, plan.labels, restores=True)
        restoring.reason = f"restored by {actor}{why}"
    details = {"undone": [each.release for each in plan.undone], "to": request.to}
    optional = {key: value for key, value in (("labels", plan.labels), ("reason", request.reason)) if value}
    audit.record(session, actor, "rollout.roll_back", name, **details, **optional)
    plan.subject.row.deployed_revision = revision
    info = await views.describe(session, plan.undone[-1].id)
    info.returns, info.withdrawn, info.warnings = outcome.returns, outcome.withdrawn, outcome.warnings
    if not plan.undone[-1].is_in_effect:
        info.current_version = request.to or next(iter(outcome.returns), info.current_version)
    return info


async def preview_rollback(session: AsyncSession, name: str, request: RollbackRequest) -> RollbackPreview:
    """Returns where a rollback would send devices. It changes nothing."""
    return await _preview(session, await _plan(session, name, request), request.to)


async def _preview(session: AsyncSession, plan: RollbackPlan, to: str | None) -> RollbackPreview:
    name = plan.subject.stack
    before = (await catalog.load_schemas(session, name))[name]
    changed = {each.id for each in plan.undone}
    stack = [
        replace(each, excluded=[*each.excluded, plan.labels]) if each.id in changed else each
        for each in before.rollouts
    ]
    if plan.restored:
        builds = (await catalog.load_builds(session, [plan.restored.id]))[plan.restored.id]
        stack.insert(0, RolloutFacts(plan.restored.version, {}, catalog.select_builds(builds, ()), plan.labels, id=-1))
    after = replace(before, rollouts=[each for each in stack if not selectors.is_covered(each.labels, each.excluded)])

    returns, undone = Counter[str | None](), {each.release for each in plan.undone}
    holds = Deployment.rollout_id.in_(changed) | Deployment.shadow_rollout_id.in_(changed)
    previous = audiences.CURRENT_RECORD.previous.expression
    chosen = selectors.condition(plan.labels) & (~_IS_PINNED if plan.restored else holds)
    # A device does not return to a rollout that it could not load. Only the newest is asked for, to keep groups few.
    failures_of_device = select(func.max(RolloutRecord.rollout_id)).where(
        failures.IS_FAILURE, RolloutRecord.rollout_id.in_([each.id for each in after.rollouts])
    )
    failed: ColumnElement[Any] = cast(null(), Integer)
    if await session.scalar(failures_of_device):
        failed = failures_of_device.where(RolloutRecord.device_number == Device.number).scalar_subquery()
    releases: dict[str, RolloutFacts | None] = dict.fromkeys(undone)
    for facts, devices, (earlier, not_loaded) in await audiences.count_groups(
        session, name, stack, chosen, previous, failed
    ):
        if earlier and earlier not in releases:
            releases[earlier] = await catalog.load_release(session, name, earlier)
        recall = Recall(list(undone), releases.get(earlier), [not_loaded])
        choice, _, _ = targets.choose_after_recall(facts, name, replace(after, pins=()), recall)
        if not plan.restored or facts.running.get(name) in undone or (choice and choice.rollout == -1):
            returns[choice.version if choice else None] += devices

    known = await failures.failures_by_version(session, name)
    warnings = [known[version] for version in dict.fromkeys([to, *returns]) if version in known]
    matching = exists().where(Device.revoked_at.is_(None), selectors.condition(plan.labels))
    if plan.labels and not await session.scalar(select(matching)):
        warnings.append(f"no device has {describe_selector(plan.labels)}, so this rollback changes no device")
    withdrawn = returns.pop(None, 0)
    by_version = {version: devices for version, devices in returns.most_common() if version}
    summaries = [views.summary(each, name) for each in reversed(plan.undone)]
    return RollbackPreview(plan.subject.name, summaries, plan.labels, by_version, withdrawn, warnings)


async def current_rollouts(session: AsyncSession, name: str) -> list[Rollout]:
    """Returns the rollouts in effect that no newer one has replaced for all of their devices, newest first."""
    subject, current = await stacks.find(session, name, deleted=True), list[Rollout]()
    replaced = defaultdict[int, list[LabelSelector]](list)
    for rollout in reversed(await subject.in_effect(session)):
        newer = replaced[rollout.major]
        if not selectors.is_covered(rollout.labels, [*newer, *rollout.excluded]):
            current.append(rollout)
            newer += [rollout.labels] if rollout.reach is None and not rollout.excluded else []
    return [each for each in current if await audiences.overlaps(session, each, teams.within_team({}))]


async def audiences_by_version(session: AsyncSession, current: Sequence[Rollout]) -> dict[str, list[LabelSelector]]:
    """Returns the labels that each version is rolled out to. Only the newest rollout counts without having devices."""
    is_sent = Deployment.rollout_id.in_([each.id for each in current]) & Deployment.desired_version.is_not(None)
    reached = set(await session.scalars(select(Deployment.rollout_id).where(is_sent).distinct()))
    found = defaultdict[str, list[LabelSelector]](list)
    for rollout in current:
        if rollout.id in reached or (rollout is current[0] and not rollout.labels.keys() - {TEAM_LABEL}):
            known = found[rollout.release]
            known += [] if rollout.labels in known else [rollout.labels]
    return dict(found)


def stack_key(current: Sequence[Rollout]) -> str:
    """Returns a text that changes with every rollout and rollback, so that a form can tell that it is out of date."""
    return " ".join(f"{each.id}-{len(each.excluded)}" for each in current)


def undone_by_return(
    name: str, stack: Sequence[semver.Version], to: semver.Version, reaches_all: Sequence[bool]
) -> tuple[list[int], bool]:
    """Returns the indexes in `stack` (oldest first) to undo for a return to `to`, and whether `to` must be restored.

    `reaches_all` says which rollouts have reached every device that is rolled back.
    """
    last = max((index for index, each in enumerate(stack) if each == to and reaches_all[index]), default=None)
    undone = [
        index
        for index, version in enumerate(stack)
        if to.major < version.major <= stack[-1].major
        or (version.major == to.major and version != to and (version > to if last is None else index > last))
    ]
    if undone:
        return undone, last is None
    if to in stack:
        raise ConflictError(f"{name} is already at {to}")
    raise ConflictError(f"{name} {to} is newer than {stack[-1]}, which is rolled out: start a rollout instead")


async def _plan(session: AsyncSession, name: str, request: RollbackRequest) -> RollbackPlan:
    subject, labels = await stacks.find(session, name), selectors.normalised(teams.within_team(request.labels))
    subject.check_selector(labels)
    if subject.model and request.major is not None:
        raise InvalidRequestError(f"{name} is a model, and has no major versions")
    to = None if request.to is None else await subject.find_release(session, request.to)
    if to is not None and request.major not in (None, starting.major_of(to)):
        message = (
            f"{name} {request.to} is not a {request.major}.x version, but the rollback is for major {request.major}"
        )
        raise InvalidRequestError(message)
    if to is not None and request.rollout is not None:
        raise InvalidRequestError("a rollback can name a version to return to, or a rollout to undo, but not both")
    in_effect = await subject.in_effect(session, request.major)
    stack = [each for each in in_effect if await audiences.overlaps(session, each, labels)]
    if request.rollout is not None:
        if not any(each.id == request.rollout for each in stack):
            raise ConflictError(f"rollout {request.rollout} of {name} is not in effect, so there is nothing to undo")
        stack = [each for each in stack if each.id <= request.rollout]
    while subject.model and to is None and stack and stack[-1].model is not subject.model:
        stack.pop()
    title = name if request.major is None else f"{name}@^{request.major}"
    if not stack:
        whom = f" to devices with {describe_selector(labels)}" if labels else ""
        raise ConflictError(f"{title} has not been rolled out{whom}, so there is nothing to roll back")

    if isinstance(to, StoredModel):
        plan = _plan_return_to_model(subject, stack, labels, to)
    elif to is not None:
        plan = _plan_return(subject, title, stack, labels, to)
        if plan.restored and (behind := await _count_behind(session, plan, to)):
            raise ConflictError(
                f"{name} {to.version} would be no return for {behind:,} of these devices, because no newer version "
                "has reached them: choose the others with --label, undo the rollout without --to, or start a rollout"
            )
    else:
        plan = await _plan_undo(session, subject, stack, selectors.normalised(request.labels))
        if not (request.withdraw or subject.model) and await _leaves_nothing(session, plan):
            whom = f" to devices with {describe_selector(plan.labels)}" if plan.labels else ""
            raise ConflictError(
                f"{name} {stack[-1].release} is the only version rolled out{whom}; choose one to return to "
                "with --to, or remove the schema from these devices with --withdraw"
            )
    if any(len(each.excluded) >= MAX_EXCLUDED and not plan.ends(each) for each in plan.undone):
        raise ConflictError(f"a rollout can be undone for at most {MAX_EXCLUDED} sets of labels: start a new rollout")
    return plan


def _reaches_all(rollout: Rollout, labels: dict[str, list[str]]) -> bool:
    has_gap = any(selectors.intersection(each, labels) is not None for each in rollout.excluded)
    return rollout.reach is None and not has_gap and selectors.is_covered(labels, [rollout.labels])


def _plan_return_to_model(
    subject: RolloutSubject, stack: Sequence[Rollout], labels: dict[str, list[str]], to: StoredModel
) -> RollbackPlan:
    """Undoes the rollouts after that model's. A rollback sends no device a model that has not passed its checks."""
    earlier = [index for index, each in enumerate(stack) if each.model is to and _reaches_all(each, labels)]
    if not earlier:
        advice = f"run 'maskwire model rollout {to.name}' instead"
        raise ConflictError(f"no finished rollout of {to.name} reaches all of these devices: {advice}")
    if not (undone := [each for each in stack[earlier[-1] :] if each.model is not to]):
        raise ConflictError(f"these devices are already on {to.name}")
    return RollbackPlan(subject, undone, labels)


def _plan_return(
    subject: RolloutSubject, title: str, stack: Sequence[Rollout], labels: dict[str, list[str]], to: Version
) -> RollbackPlan:
    history = [semver.Version.parse(each.release) for each in stack]
    indexes, restores = undone_by_return(
        title, history, semver.Version.parse(to.version), [_reaches_all(each, labels) for each in stack]
    )
    # A restored version replaces every other of its major, so no rollout of that major may go on beneath it.
    undone = [
        each
        for index, each in enumerate(stack)
        if index in indexes or (restores and each.reach is not None and history[index].major == starting.major_of(to))
    ]
    return RollbackPlan(subject, undone, labels, to if restores else None)


async def _count_behind(session: AsyncSession, plan: RollbackPlan, to: Version) -> int:
    """Counts the devices for which a restored version would be an upgrade. No gate would judge it."""
    whole = [selectors.condition(each.labels, each.excluded) for each in plan.undone if each.reach is None]
    is_ahead = Deployment.desired_version.in_([to.version, *(each.release for each in plan.undone)])
    unaffected = select(Deployment.device_number).where(Deployment.name == plan.subject.stack, _IS_PINNED | is_ahead)
    reached = select(Device.number).where(or_(false(), *whole)).correlate(None)
    chosen = select(func.count(Device.number)).where(Device.revoked_at.is_(None), selectors.condition(plan.labels))
    return await session.scalar(chosen.where(Device.number.not_in(reached), Device.number.not_in(unaffected))) or 0


async def _plan_undo(
    session: AsyncSession, subject: RolloutSubject, stack: Sequence[Rollout], labels: dict[str, list[str]]
) -> RollbackPlan:
    """Undoes the newest rollout. So that the version changes, earlier ones of it to the same devices go too."""
    *earlier, newest = stack
    scope, undone = teams.within_team(labels or selectors.normalised(newest.labels)), [newest]
    for each in reversed(earlier):
        if each.major == newest.major and (await audiences.overlaps(session, each, scope)):
            if each.release != newest.release:
                break
            if labels or teams.within_team(selectors.normalised(each.labels)) == scope:
                undone.insert(0, each)
    return RollbackPlan(subject, undone, scope)


async def _leaves_nothing(session: AsyncSession, plan: RollbackPlan) -> bool:
    """Returns whether a finished rollout is all that its devices ever had of the schema."""
    if plan.undone[0].state in IN_PROGRESS:
        return False
    for each in await plan.subject.in_effect(session):
        if each not in plan.undone and await audiences.overlaps(session, each, plan.labels):
            return False
    records = exists().where(RolloutRecord.rollout_id.in_([each.id for each in plan.undone]))
    usable = select(Version.version).where(Version.schema_id == plan.subject.row.id, Version.deleted_at.is_(None))
    had_another = records.where(RolloutRecord.previous != RolloutRecord.version, RolloutRecord.previous.in_(usable))
    is_harmless = ~records if plan.labels else false()
    return not await session.scalar(select(had_another | is_harmless))
