"""The queue of score jobs. A job belongs to a model file, so only a worker that has that file takes it."""

from collections.abc import Collection, Sequence

import msgspec
from sqlalchemy import delete, exists, select, update
from sqlalchemy.ext.asyncio import AsyncSession

from maskwire.extraction_tasks import SchemaWithExamples
from registry.db import blobs
from registry.db.database import insert_if_new
from registry.db.tables.base import now
from registry.db.tables.evaluation import LabelledText, LabelUse, ModelWorker, Prediction, ScoreJob
from registry.db.tables.schemas import Schema, Version
from registry.evaluation import model_workers
from registry.schemas import references, usage

MAX_UNPUBLISHED = 10

IS_CASE = LabelledText.use == LabelUse.CASE


async def lock(session: AsyncSession, schema_id: int) -> None:
    """Takes the schema's lock, which every change to its cases and its score jobs holds."""
    await session.execute(select(Schema.id).where(Schema.id == schema_id).with_for_update(key_share=True))


async def queue_versions(session: AsyncSession, schema: Schema, numbers: Collection[str | None]) -> None:
    """Queues these versions, the version before each, and the versions that devices run, if there are cases."""
    await lock(session, schema.id)
    if not await _has_cases(session, schema.id):
        return
    query = select(Version.version, Version.previous, Version.sha256).where(Version.schema_id == schema.id)
    rows = (await session.execute(query.order_by(Version.ordinal.desc()))).all()
    wanted = {*numbers, *(row.previous for row in rows if row.version in numbers)}
    wanted.update(await usage.device_counts(session, schema.name))
    await _queue(session, schema.id, [row.sha256 for row in rows if row.version in wanted])


async def queue_current(session: AsyncSession, schema: Schema) -> None:
    """Queues the versions that may ship next: the highest, and the one that was published last."""
    live = select(Version.version).where(Version.schema_id == schema.id, Version.deleted_at.is_(None))
    last = await session.scalar(live.order_by(Version.ordinal.desc()).limit(1))
    await queue_versions(session, schema, {schema.latest, last})


async def queue_unpublished(
    session: AsyncSession, schema: Schema, file: SchemaWithExamples, previous: str | None
) -> None:
    """Queues a file that was checked. If it is published later, the version gets this score."""
    await queue_versions(session, schema, [previous])
    if await _has_cases(session, schema.id):
        await _queue(session, schema.id, [file.sha256], msgspec.msgpack.encode(file))
        kept = MAX_UNPUBLISHED * len(await model_workers.models(session))
        checked = select(ScoreJob.id).where(ScoreJob.schema_id == schema.id, ScoreJob.unpublished.is_not(None))
        oldest = (await session.scalars(checked.order_by(ScoreJob.queued_at.desc()).offset(kept))).all()
        await session.execute(delete(ScoreJob).where(ScoreJob.id.in_(oldest)))


async def queue_published(session: AsyncSession, schema: Schema, version: Version) -> None:
    await queue_versions(session, schema, [version.version])
    same = update(ScoreJob).where(ScoreJob.schema_id == schema.id, ScoreJob.sha256 == version.sha256)
    await session.execute(same.values(unpublished=None))


async def renew(session: AsyncSession, schema: Schema, model: str, release: str) -> None:
    """Queues a schema for a worker that has started. Another release may extract other values, so its scores go."""
    await lock(session, schema.id)
    outdated = ScoreJob.schema_id == schema.id, ScoreJob.model == model, ScoreJob.release != release
    await session.execute(delete(ScoreJob).where(*outdated))
    await queue_current(session, schema)


async def claim(session: AsyncSession, worker: str, model: str, release: str) -> ScoreJob | None:
    """Takes the job that has waited longest, among those that no other running worker has."""
    others = select(ModelWorker.public_key).where(ModelWorker.live_until > now(), ModelWorker.public_key != worker)
    is_free = ScoreJob.worker.is_(None) | ScoreJob.worker.not_in(others)
    query = select(ScoreJob).where(ScoreJob.pending, ScoreJob.model == model, is_free)
    first = query.order_by(ScoreJob.queued_at, ScoreJob.id).limit(1).with_for_update(skip_locked=True, key_share=True)
    if job := await session.scalar(first):
        job.worker, job.release = worker, release
    return job


async def unscored_cases(session: AsyncSession, job: ScoreJob) -> Sequence[int]:
    is_scored = exists().where(Prediction.job_id == job.id, Prediction.case_id == LabelledText.id)
    query = select(LabelledText.id).where(LabelledText.schema_id == job.schema_id, IS_CASE, ~is_scored)
    return (await session.scalars(query.order_by(LabelledText.id))).all()


async def record(session: AsyncSession, job: ScoreJob, case_id: int, extraction: bytes | None) -> None:
    """Stores the result for one case, unless the case or the job was removed meanwhile."""
    await lock(session, job.schema_id)
    if await session.scalar(select(exists().where(LabelledText.id == case_id) & exists().where(ScoreJob.id == job.id))):
        await insert_if_new(session, Prediction, job_id=job.id, case_id=case_id, extraction=extraction)


async def release(session: AsyncSession, job: ScoreJob, error: str | None) -> None:
    """Ends a job that has failed or has no case left, and puts any other at the back of the queue."""
    await lock(session, job.schema_id)
    pending = error is None and bool(await unscored_cases(session, job))
    ended = update(ScoreJob).where(ScoreJob.id == job.id)
    await session.execute(ended.values(pending=pending, error=error, worker=None, queued_at=now()))


async def read_version(session: AsyncSession, version: Version) -> SchemaWithExamples:
    schema = (await references.sources(session, [version.id]))[version.id]
    examples = await blobs.read(session, version.examples_sha256) if version.examples_sha256 else b""
    return SchemaWithExamples(version.sha256, schema, examples)


async def read_subject(session: AsyncSession, job: ScoreJob) -> SchemaWithExamples:
    """Returns the version or the checked file that a job scores."""
    if file := await session.scalar(select(ScoreJob.unpublished).where(ScoreJob.id == job.id)):
        return msgspec.msgpack.decode(file, type=SchemaWithExamples)
    query = select(Version).where(Version.schema_id == job.schema_id, Version.sha256 == job.sha256)
    return await read_version(session, (await session.scalars(query.limit(1))).one())


async def _has_cases(session: AsyncSession, schema_id: int) -> bool:
    return bool(await session.scalar(select(exists().where(LabelledText.schema_id == schema_id, IS_CASE))))


async def _queue(session: AsyncSession, schema_id: int, hashes: Sequence[str], file: bytes | None = None) -> None:
    for model in await model_workers.models(session):
        for sha256 in hashes:
            key = {"schema_id": schema_id, "sha256": sha256, "model": model}
            await insert_if_new(session, ScoreJob, **key, unpublished=file, pending=True, queued_at=now())
            job = (await session.scalars(select(ScoreJob).filter_by(**key))).one()
            if not job.pending:
                job.pending, job.error, job.queued_at = bool(await unscored_cases(session, job)), None, now()
