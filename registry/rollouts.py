"""Starting rollouts, taking them back, and counting how far they have got.

A schema's rollouts form a stack. Those not rolled back are *standing*, and a device runs the newest standing one that
it accepts, so a rollback only has to mark what it undoes.
"""

from collections.abc import Sequence

import semver
from sqlalchemy import case, exists, func, select
from sqlalchemy.ext.asyncio import AsyncSession

from maskwire.protocol import MAX_SCHEMAS
from maskwire.resources.fleet import Arrivals, DeviceCounts, RolloutInfo
from registry import audit, builds, fleet, versions
from registry.errors import Conflict, NotFound
from registry.tables.base import now
from registry.tables.fleet import Build, BuildState, Deployment, Device, Rollout, RolloutBuild, RolloutState, Vocabulary
from registry.tables.schemas import Schema, Version


async def start_for_all(session: AsyncSession, actor: str, name: str, version: str) -> None:
    revision = await fleet.advance(session)
    schema = await versions.find_schema(session, name)
    target = await versions.find_version(session, schema, version)
    deployed = select(func.count()).where(Schema.deployed_revision.is_not(None))
    if schema.deployed_revision is None and (await session.scalars(deployed)).one() >= MAX_SCHEMAS:
        raise Conflict(f"{MAX_SCHEMAS} schemas are already rolled out, which is the limit")
    for superseded in await _standing(session, schema):
        superseded.state = RolloutState.DONE
    await _add(session, schema, target, restores=False)
    audit.record(session, actor, "rollout.start", name, version=target.version)
    schema.deployed_revision = revision


async def roll_back(session: AsyncSession, actor: str, name: str, to: str | None) -> None:
    revision = await fleet.advance(session)
    schema = await versions.find_schema(session, name)
    if to is not None:
        await versions.find_version(session, schema, to)
    standing = await _standing(session, schema)
    history = [semver.Version.parse(rollout.version.version) for rollout in standing]
    undone, returns_to = plan_rollback(name, history, None if to is None else semver.Version.parse(to))
    for index in undone:
        standing[index].state, standing[index].rolled_back_at = RolloutState.ROLLED_BACK, now()
    if returns_to is not None:
        await _add(session, schema, await versions.find_version(session, schema, str(returns_to)), restores=True)
    audit.record(session, actor, "rollout.roll_back", name, undone=[str(history[index]) for index in undone], to=to)
    schema.deployed_revision = revision


def plan_rollback(
    name: str, standing: Sequence[semver.Version], to: semver.Version | None
) -> tuple[list[int], semver.Version | None]:
    """Which standing rollouts (oldest first) to undo, and the version to return to unless that leaves it the newest."""
    if not standing:
        raise Conflict(f"{name} has not been rolled out, so there is nothing to roll back")
    current = standing[-1]
    if to == current:
        raise Conflict(f"{name} is already at {to}")
    if to is None:
        earlier = [index for index, version in enumerate(standing) if version != current]
        if not earlier:
            raise Conflict(f"{name} {current} is the only version rolled out; name another to return to, with --to")
        # Devices on another major never had this version, so their rollouts stay.
        before = max(earlier, key=lambda index: (standing[index].major == current.major, index))
        to = standing[before]
        undone = [index for index in range(before + 1, len(standing)) if standing[index] == current]
    elif to > current and to not in standing:
        raise Conflict(f"{name} {to} is newer than {current}, which is rolled out: start a rollout instead")
    else:
        last = max((index for index, version in enumerate(standing) if version == to), default=None)
        undone = [
            index
            for index, version in enumerate(standing)
            if to.major < version.major <= current.major
            or (version.major in (to.major, current.major) and (version > to if last is None else index > last))
        ]
    left = [version for index, version in enumerate(standing) if index not in undone]
    return undone, None if left[-1:] == [to] else to


async def finish_settled(session: AsyncSession) -> None:
    """A rollout is done when no device that is online has yet to answer it. The others catch up when they return."""
    running = select(Rollout).where(Rollout.state == RolloutState.RUNNING)
    if not await session.scalar(select(running.exists())):
        return
    await fleet.lock(session)
    revision = await fleet.revision(session)
    if await session.scalar(select(exists().where(Device.planned_revision < revision))):
        return
    for rollout in (await session.scalars(running)).all():
        schema = await session.get_one(Schema, rollout.schema_id)
        if not (await _count(session, schema, rollout.version))[0].pending:
            rollout.state = RolloutState.DONE


async def describe_latest(session: AsyncSession, name: str) -> RolloutInfo:
    schema = await versions.find_schema(session, name)
    rollouts = (await session.scalars(select(Rollout).where(Rollout.schema_id == schema.id).order_by(Rollout.id))).all()
    if all(rollout.state == RolloutState.ROLLED_BACK for rollout in rollouts):
        raise NotFound(f"{name} has not been rolled out; its latest version is {schema.latest}")
    latest = [rollout for rollout in rollouts if not rollout.restores][-1]
    current = [rollout for rollout in rollouts if rollout.state != RolloutState.ROLLED_BACK][-1].version
    counts, arrivals = await _count(session, schema, current)
    return RolloutInfo(
        id=latest.id,
        name=name,
        version=latest.version.version,
        state=latest.state,
        current_version=current.version,
        started_at=latest.started_at,
        devices=counts,
        arrivals=arrivals,
        builds=(await builds.describe(session, [current.id]))[current.id],
    )


async def _standing(session: AsyncSession, schema: Schema) -> Sequence[Rollout]:
    query = select(Rollout).where(Rollout.schema_id == schema.id, Rollout.state != RolloutState.ROLLED_BACK)
    return (await session.scalars(query.order_by(Rollout.id))).all()


async def _add(session: AsyncSession, schema: Schema, version: Version, *, restores: bool) -> None:
    built = (await session.scalars(select(Build).where(Build.version_id == version.id).order_by(Build.id))).all()
    newest = {(build.vocabulary_id, build.format): build for build in built if build.state == BuildState.READY}
    if built and not newest:
        raise Conflict(f"{schema.name} {version.version} has no build to roll out: {built[-1].error}")
    state = RolloutState.DONE if restores else RolloutState.RUNNING
    rollout = Rollout(schema_id=schema.id, version=version, state=state, restores=restores)
    session.add(rollout)
    await session.flush()
    session.add_all(RolloutBuild(rollout_id=rollout.id, build_id=build.id) for build in newest.values())


async def _count(session: AsyncSession, schema: Schema, target: Version) -> tuple[DeviceCounts, dict[str, Arrivals]]:
    version = target.version
    planned = Device.planned_revision >= (schema.deployed_revision or 0)
    wanted = func.coalesce(Deployment.desired_version, "") == version
    runs_it = (Deployment.version == version) & (~wanted | (Deployment.sha256 == Deployment.desired_sha256))
    built = exists().where(Build.vocabulary_id == Vocabulary.id, Build.version_id == target.id)
    building = Device.vocabulary.in_(select(Vocabulary.fingerprint).where(~built))
    group = case(
        (wanted & Deployment.failed, "failed"),
        (runs_it, "applied"),
        (planned & ~wanted & ~building, "other"),
        (Device.online_until > now(), "pending"),
        else_="offline",
    )
    devices = (
        select(group.label("kind"), Deployment.arrival, Deployment.transferred)
        .select_from(Device)
        .outerjoin(Deployment, (Deployment.device_number == Device.number) & (Deployment.name == schema.name))
        .where(Device.revoked_at.is_(None))
        .subquery()
    )
    totals = select(devices.c.kind, devices.c.arrival, func.count(), func.sum(devices.c.transferred))
    counts, arrivals = DeviceCounts(), {}
    for kind, arrival, count, transferred in await session.execute(totals.group_by(devices.c.kind, devices.c.arrival)):
        counts.total += count
        setattr(counts, kind, getattr(counts, kind) + count)
        if kind == "applied":
            arrivals[arrival] = Arrivals(count, int(transferred))
    return counts, arrivals
