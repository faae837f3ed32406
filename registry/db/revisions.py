"""The fleet's revision: a counter that tells gateways to plan again, and a lock that puts writers in order.

A transaction that adds a version or a vocabulary, or starts or ends a rollout, holds the lock until it commits. So a
new version and a new vocabulary cannot miss each other, and a gateway that sees revision N sees every earlier change.
"""

from sqlalchemy import func, select, update
from sqlalchemy.ext.asyncio import AsyncSession

from registry.db.tables.fleet import FleetRevision
from registry.db.tables.models import StoredModel
from registry.db.tables.schemas import Schema
from registry.db.team_rows import acting_team


async def current(session: AsyncSession) -> int:
    return (await session.scalars(select(FleetRevision.revision))).one()


async def awaited(session: AsyncSession) -> int:
    """Return the revision below which a device is shown as behind. Another team's rollouts do not raise it."""
    if acting_team() is None:
        return await current(session)
    latest = (select(func.max(kind.deployed_revision)).scalar_subquery() for kind in (Schema, StoredModel))
    return max(each or 1 for each in (await session.execute(select(*latest))).one())


async def lock(session: AsyncSession) -> None:
    """Take the lock until the transaction ends."""
    await session.execute(select(FleetRevision.revision).with_for_update())


async def advance(session: AsyncSession) -> int:
    """Take the lock, add one to the revision, and return it."""
    statement = update(FleetRevision).values(revision=FleetRevision.revision + 1).returning(FleetRevision.revision)
    return (await session.scalars(statement)).one()
