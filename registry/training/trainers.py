"""Keeps the list of running trainers. A job belongs to its trainer for as long as that trainer is on the list."""

from collections.abc import Sequence
from datetime import timedelta

from sqlalchemy import delete, select
from sqlalchemy.ext.asyncio import AsyncSession

from registry.db.clock import database_now
from registry.db.tables.training import Trainer

LIVE_FOR = timedelta(seconds=20)
NONE_RUNNING = (
    "no trainer is running: start 'maskwire server trainer', or install the extra 'train' and restart 'maskwire dev'"
)


async def announce(session: AsyncSession, trainer: str, bases: Sequence[str], has_cloud: bool) -> None:
    """Records that a trainer is running, and forgets those that have stopped."""
    at = await database_now(session)
    stopped = select(Trainer.id).where(Trainer.live_until < at).with_for_update(skip_locked=True)
    await session.execute(delete(Trainer).where(Trainer.id.in_(stopped)))
    await session.merge(Trainer(id=trainer, bases=list(bases), has_cloud=has_cloud, live_until=at + LIVE_FOR))


async def withdraw(session: AsyncSession, trainer: str) -> None:
    await session.execute(delete(Trainer).where(Trainer.id == trainer))


async def running(session: AsyncSession) -> Sequence[Trainer]:
    query = select(Trainer).where(Trainer.live_until > await database_now(session)).order_by(Trainer.id)
    return (await session.scalars(query)).all()


def bases_of(trainers: Sequence[Trainer]) -> list[str]:
    """Returns the base models that a job may name. The first is the default."""
    return list(dict.fromkeys(base for trainer in trainers for base in trainer.bases))
