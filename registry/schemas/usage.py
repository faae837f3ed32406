"""Finds which versions devices and rollouts use, for the rules on publishing and deleting."""

from collections.abc import Collection

from sqlalchemy import Text, cast, delete, exists, func, select
from sqlalchemy.ext.asyncio import AsyncSession

from registry.auth import audit
from registry.db import revisions
from registry.db.count_cache import DeviceCountCache
from registry.db.database import RECENT_COUNTS
from registry.db.tables.fleet import IS_IN_EFFECT, Deployment, Rollout, RolloutState
from registry.db.tables.rollouts import Pin, RolloutRecord
from registry.db.tables.schemas import Version
from registry.planning import decisions


async def device_counts(session: AsyncSession, name: str) -> dict[str, int]:
    """Returns how many devices last reported each version, whether they are online or not."""
    query = select(Deployment.version, func.count()).where(Deployment.name == name).group_by(Deployment.version)
    return {version: count for version, count in await session.execute(query) if version is not None}


async def cached_device_counts(session: AsyncSession, name: str) -> dict[str, int]:
    """Returns `device_counts` from a cache. It may be out of date, so use it only for display."""
    recent: DeviceCountCache = session.info[RECENT_COUNTS]
    return await recent.get(session, name, device_counts)


async def count_devices_needing(session: AsyncSession, name: str, versions: Collection[str]) -> int:
    """Counts the devices that run one of these versions, or have been told to run one."""
    needs = Deployment.version.in_(versions) | Deployment.desired_version.in_(versions)
    return (await session.scalars(select(func.count()).where(Deployment.name == name, needs))).one()


async def rolled_out(session: AsyncSession, schema_ids: Collection[int]) -> dict[int, str]:
    """Returns the version of each schema's newest rollout in effect. One whose labels matched no device is ignored."""
    has_reached = (cast(Rollout.labels, Text) == "{}") | exists().where(RolloutRecord.rollout_id == Rollout.id)
    in_effect = select(func.max(Rollout.id)).where(Rollout.schema_id.in_(schema_ids), IS_IN_EFFECT, has_reached)
    query = select(Version.schema_id, Version.version).join(Rollout, Rollout.version_id == Version.id)
    return dict((await session.execute(query.where(Rollout.id.in_(in_effect.group_by(Rollout.schema_id))))).all())


async def withdraw(session: AsyncSession, version_ids: Collection[int]) -> None:
    """Ends the rollouts and pins of these versions, so that no rollback and no new device gets one."""
    ended = (await session.scalars(select(Rollout).where(Rollout.version_id.in_(version_ids), IS_IN_EFFECT))).all()
    for rollout in ended:
        await decisions.end_rollout(session, rollout, RolloutState.ROLLED_BACK, audit.SYSTEM, "the version was deleted")
    unpinned = (await session.execute(delete(Pin).where(Pin.version_id.in_(version_ids)).returning(Pin.id))).all()
    if ended or unpinned:
        await revisions.advance(session)
