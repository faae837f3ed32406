"""Keeps the list of workers that have a model file. Those files stand for the fleet's models."""

from collections.abc import Sequence
from datetime import timedelta

from sqlalchemy import delete, select, update
from sqlalchemy.ext.asyncio import AsyncSession

from registry.db.tables.base import now
from registry.db.tables.evaluation import ModelWorker

LIVE_FOR = timedelta(seconds=30)
HOW_TO_START = "set MASKWIRE_WORKER_MODEL on a worker, or use 'maskwire dev --model'"


async def announce(session: AsyncSession, public_key: str, model: str, model_name: str) -> None:
    """Records that a worker is running, and forgets those that have stopped."""
    stopped = select(ModelWorker.public_key).where(ModelWorker.live_until < now()).with_for_update(skip_locked=True)
    await session.execute(delete(ModelWorker).where(ModelWorker.public_key.in_(stopped)))
    await session.merge(
        ModelWorker(public_key=public_key, model=model, model_name=model_name, live_until=now() + LIVE_FOR)
    )


async def withdraw(session: AsyncSession, public_key: str) -> None:
    await session.execute(update(ModelWorker).where(ModelWorker.public_key == public_key).values(live_until=now()))


async def running(session: AsyncSession) -> Sequence[ModelWorker]:
    query = select(ModelWorker).where(ModelWorker.live_until > now()).order_by(ModelWorker.public_key)
    return (await session.scalars(query)).all()


def choose(workers: Sequence[ModelWorker], version_id: int) -> ModelWorker:
    """Gives a version the same worker each time, so that the worker has it loaded."""
    return workers[version_id % len(workers)]


async def models(session: AsyncSession) -> dict[str, str]:
    """Returns the name of each model file by its hash.

    While no worker runs, the last ones still count, so that a crash does not let every version roll out.
    """
    workers = await running(session) or (await session.scalars(select(ModelWorker))).all()
    return dict(sorted((worker.model, worker.model_name) for worker in workers))
