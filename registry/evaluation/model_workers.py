"""Keeps the list of workers that can run a model, and says which models stand for the fleet's.

Those are the workers' own files, and the registered models on which devices run a schema.
"""

from collections.abc import Sequence
from datetime import timedelta

from sqlalchemy import delete, exists, func, select, true, update
from sqlalchemy.ext.asyncio import AsyncSession

from registry.db.count_cache import DeviceCountCache
from registry.db.database import RECENT_COUNTS
from registry.db.tables.base import now
from registry.db.tables.evaluation import ModelWorker
from registry.db.tables.fleet import Deployment
from registry.db.tables.models import StoredModel
from registry.db.tables.schemas import Schema
from registry.db.team_rows import acting_for
from registry.models import entries

_MODELS_OF = "\0models of "
LIVE_FOR = timedelta(seconds=30)
# A schema's versions are scored on this many registered models at most: those that the most devices run.
MAX_FLEET_MODELS = 4
HOW_TO_START = (
    "add the model that the devices run with 'maskwire model add', set MASKWIRE_WORKER_MODEL on a worker, "
    "or use 'maskwire dev --model'"
)


async def announce(session: AsyncSession, public_key: str, model: str, model_name: str, *, fetches: bool) -> None:
    """Records a running worker, and forgets those that have stopped, unless they had a file and it has none."""
    is_replaced = (ModelWorker.live_until < now()) & (true() if model else ModelWorker.model == "")
    stopped = select(ModelWorker.public_key).where(is_replaced).with_for_update(skip_locked=True)
    await session.execute(delete(ModelWorker).where(ModelWorker.public_key.in_(stopped)))
    await session.merge(
        ModelWorker(
            public_key=public_key, model=model, model_name=model_name, live_until=now() + LIVE_FOR, fetches=fetches
        )
    )


async def withdraw(session: AsyncSession, public_key: str) -> None:
    await session.execute(update(ModelWorker).where(ModelWorker.public_key == public_key).values(live_until=now()))


async def live(session: AsyncSession) -> Sequence[ModelWorker]:
    query = select(ModelWorker).where(ModelWorker.live_until > now()).order_by(ModelWorker.public_key)
    return (await session.scalars(query)).all()


async def running(session: AsyncSession, schema_id: int) -> list[ModelWorker]:
    """Returns the running workers that have a model for this schema: their own file, or one that they can fetch."""
    can_fetch = bool(await registered_in_use(session, schema_id))
    return [each for each in await live(session) if each.model or (each.fetches and can_fetch)]


async def registered_in_use(session: AsyncSession, schema_id: int) -> list[StoredModel]:
    """Returns the registered models on which devices run a schema, the most common first."""
    with acting_for(None):
        if not await session.scalar(select(exists().where(entries.IS_LIVE))):
            return []
        recent: DeviceCountCache = session.info[RECENT_COUNTS]
        counts = await recent.get(session, f"{_MODELS_OF}{schema_id}", _count_models)
        query = select(StoredModel).where(entries.IS_LIVE).order_by(StoredModel.id.desc())
        found = {each.sha256: each for each in await session.scalars(query) if each.sha256 in counts}
    return sorted(found.values(), key=lambda each: (-counts[each.sha256], each.id))[:MAX_FLEET_MODELS]


async def _count_models(session: AsyncSession, key: str) -> dict[str, int]:
    name = select(Schema.name).where(Schema.id == int(key.removeprefix(_MODELS_OF))).scalar_subquery()
    files = select(entries.RUNNING_MODEL.label("sha256")).join(Deployment).where(Deployment.name == name).subquery()
    return dict((await session.execute(select(files.c.sha256, func.count()).group_by(files.c.sha256))).all())


def choose(workers: Sequence[ModelWorker], version_id: int) -> ModelWorker:
    """Gives a version the same worker each time, so that the worker has it loaded."""
    return workers[version_id % len(workers)]


async def models(session: AsyncSession, schema_id: int) -> dict[str, str]:
    """Returns the name of each model file that a schema's versions are scored on, by its hash."""
    found = await own_models(session)
    if any(each.fetches for each in await _last_workers(session)):
        found |= {each.sha256: each.name for each in await registered_in_use(session, schema_id)}
    return dict(sorted(found.items()))


async def own_models(session: AsyncSession) -> dict[str, str]:
    """Returns the name of each worker's own file, by its hash."""
    return {worker.model: worker.model_name for worker in await _last_workers(session) if worker.model}


async def _last_workers(session: AsyncSession) -> Sequence[ModelWorker]:
    """While no worker runs, the last ones still count, so that a crash does not let every version roll out."""
    running = await live(session)
    return running if any(each.model for each in running) else (await session.scalars(select(ModelWorker))).all()
