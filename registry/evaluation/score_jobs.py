"""The queue of score jobs. A job belongs to a model file, so only a worker that can get that file takes it."""

from collections.abc import Collection, Sequence
from datetime import timedelta
from typing import NamedTuple

import msgspec
from sqlalchemy import delete, exists, select, update
from sqlalchemy.ext.asyncio import AsyncSession

from maskwire.extraction_tasks import SchemaWithExamples
from maskwire.protocol.definitions import sha256_hex
from maskwire.resources.checks import CheckReport
from maskwire.tasks import PreparedFiles
from maskwire.versioning.history import FileHashes
from maskwire.versioning.submission import SubmittedSchema
from registry.db.database import insert_if_new
from registry.db.tables.base import now
from registry.db.tables.evaluation import LabelledText, LabelUse, ModelWorker, Prediction, ScoreJob
from registry.db.tables.models import StoredModel
from registry.db.tables.schemas import Schema, Version
from registry.errors import NotFoundError
from registry.evaluation import model_workers
from registry.models import entries
from registry.schemas import examples, references, usage, versions

MAX_UNPUBLISHED = 10
KEEP_UNPUBLISHED = timedelta(days=1)
# Follows the hash of a version in a job that offers it to the model as a function.
AS_FUNCTION = " as a function"

IS_CASE = LabelledText.use == LabelUse.CASE


class ScorableVersion(NamedTuple):
    """A version that is not deleted, with the one before it. `sha256` covers its schema and its files."""

    id: int
    previous: str | None
    sha256: str


def identity(schema_sha256: str, files: FileHashes) -> str:
    return sha256_hex(f"{schema_sha256} {' '.join(sha256 for _, sha256 in files)}".encode())


async def scorable_versions(session: AsyncSession, schema_id: int) -> dict[str, ScorableVersion]:
    """Returns the versions by number, in the order of publishing. A deleted one has lost its examples."""
    rows = await session.execute(
        select(Version.id, Version.version, Version.previous, Version.deleted_at, Version.sha256)
        .where(Version.schema_id == schema_id)
        .order_by(Version.ordinal)
    )
    files = await examples.hashes_by_version(session, schema_id)
    found, in_place_of = dict[str, ScorableVersion](), dict[str | None, str | None]()
    for version_id, number, previous, deleted_at, schema_sha256 in rows:
        previous = in_place_of.get(previous, previous)
        if deleted_at:
            in_place_of[number] = previous
        else:
            found[number] = ScorableVersion(version_id, previous, identity(schema_sha256, files[version_id]))
    return found


async def in_use(session: AsyncSession, schema: Schema) -> list[str]:
    """Returns the versions that devices run, and the one that was rolled out last."""
    rolled_out = (await usage.rolled_out(session, [schema.id])).values()
    return list(dict.fromkeys([*await usage.cached_device_counts(session, schema.name), *rolled_out]))


async def lock(session: AsyncSession, schema_id: int) -> None:
    """Takes the schema's lock, which every change to its cases and its score jobs holds."""
    await session.execute(select(Schema.id).where(Schema.id == schema_id).with_for_update(key_share=True))


async def queue_versions(
    session: AsyncSession, schema: Schema, numbers: Collection[str | None], *, with_previous: bool = True
) -> None:
    """Queues these versions, the version before each, and the versions that devices run, if there are cases."""
    await lock(session, schema.id)
    if not await has_cases(session, schema.id):
        return
    known = await scorable_versions(session, schema.id)
    wanted = {*numbers, *(known[number].previous for number in numbers if number in known and with_previous)}
    wanted.update(await in_use(session, schema))
    await _queue(session, schema.id, [each.sha256 for number, each in reversed(known.items()) if number in wanted])


async def request(session: AsyncSession, name: str, wanted: Sequence[str]) -> list[str]:
    """Queues the versions that a user named, and returns their numbers."""
    numbers = [(await versions.find(session, name, each)).version for each in wanted]
    await queue_versions(session, await versions.find_schema(session, name), numbers)
    return numbers


async def queue_current(session: AsyncSession, schema: Schema) -> None:
    """Queues the versions that may ship next: the highest, and the one that was published last."""
    live = select(Version.version).where(Version.schema_id == schema.id, Version.deleted_at.is_(None))
    last = await session.scalar(live.order_by(Version.ordinal.desc()).limit(1))
    await queue_versions(session, schema, {schema.latest, last})


async def queue_checked(
    session: AsyncSession, name: str, submitted: SubmittedSchema, prepared: PreparedFiles, report: CheckReport
) -> str:
    """Queues a file that a check admitted, and returns its hash. If it is published later, it keeps this score."""
    sha256, schema = identity(submitted.sha256, prepared.hashes), await versions.lookup(session, name)
    if schema is None or not await has_cases(session, schema.id):
        return sha256
    await lock(session, schema.id)
    same = [number for number, each in (await scorable_versions(session, schema.id)).items() if each.sha256 == sha256]
    if same or report.step == "none":
        await queue_versions(session, schema, same or [report.version])
        return sha256
    text = await references.with_references(session, submitted, await references.resolve(session, submitted))
    files = {kind: file.data for kind, file in prepared.files.items()}
    await _queue(session, schema.id, [sha256], msgspec.msgpack.encode(SchemaWithExamples(sha256, text, files)))
    await queue_versions(session, schema, [report.previous], with_previous=False)
    kept = MAX_UNPUBLISHED * len(await model_workers.models(session, schema.id))
    checked = select(ScoreJob.id).where(ScoreJob.schema_id == schema.id, ScoreJob.unpublished.is_not(None))
    oldest = (await session.scalars(checked.order_by(ScoreJob.queued_at.desc()).offset(kept))).all()
    await session.execute(delete(ScoreJob).where(ScoreJob.id.in_(oldest)))
    return sha256


async def queue_published(session: AsyncSession, version: Version) -> None:
    await queue_versions(session, await session.get_one(Schema, version.schema_id), [version.version])


async def drop_unused(session: AsyncSession) -> None:
    """Removes the scores of files that were checked long ago. Their examples may hold personal data."""
    old = ScoreJob.unpublished.is_not(None), ScoreJob.queued_at < now() - KEEP_UNPUBLISHED
    await session.execute(delete(ScoreJob).where(*old))


async def renew(session: AsyncSession, schema: Schema, models: Collection[str], release: str) -> None:
    """Queues a schema for a worker that has started. Another release may extract other values, so its scores go."""
    await lock(session, schema.id)
    outdated = ScoreJob.schema_id == schema.id, ScoreJob.model.in_(models), ScoreJob.release != release
    await session.execute(delete(ScoreJob).where(*outdated))
    await queue_current(session, schema)


async def claim(session: AsyncSession, worker: str, model: str, release: str, *, fetches: bool) -> ScoreJob | None:
    """Takes the job that has waited longest, among those that no other running worker has."""
    others = select(ModelWorker.public_key).where(ModelWorker.live_until > now(), ModelWorker.public_key != worker)
    is_free = ScoreJob.worker.is_(None) | ScoreJob.worker.not_in(others)
    registered = select(StoredModel.sha256).where(entries.IS_LIVE)
    has_file = (ScoreJob.model == model) | ScoreJob.model.in_(registered if fetches else ())
    query = select(ScoreJob).where(ScoreJob.pending, has_file, is_free)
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


async def read_version(session: AsyncSession, version_id: int) -> SchemaWithExamples:
    version, files = await session.get_one(Version, version_id), await examples.read_files(session, version_id)
    schema = (await references.sources(session, [version_id]))[version_id]
    hashes = tuple((kind, sha256_hex(data)) for kind, data in files.items())
    return SchemaWithExamples(identity(version.sha256, hashes), schema, files)


async def read_subject(session: AsyncSession, job: ScoreJob) -> SchemaWithExamples:
    """Returns the version or the checked file that a job scores."""
    if file := await session.scalar(select(ScoreJob.unpublished).where(ScoreJob.id == job.id)):
        return msgspec.msgpack.decode(file, type=SchemaWithExamples)
    for version in (await scorable_versions(session, job.schema_id)).values():
        if version.sha256 == job.sha256.removesuffix(AS_FUNCTION):
            return await read_version(session, version.id)
    raise NotFoundError("the version was deleted")


async def has_cases(session: AsyncSession, schema_id: int) -> bool:
    return bool(await session.scalar(select(exists().where(LabelledText.schema_id == schema_id, IS_CASE))))


async def _queue(session: AsyncSession, schema_id: int, hashes: Sequence[str], file: bytes | None = None) -> None:
    await queue_on(session, schema_id, hashes, await model_workers.models(session, schema_id), file)


async def queue_on(
    session: AsyncSession, schema_id: int, hashes: Sequence[str], models: Collection[str], file: bytes | None = None
) -> None:
    """Queues each of a schema's versions, by its hash, on each model. The caller holds the schema's lock."""
    for model in models:
        for sha256 in hashes:
            key = {"schema_id": schema_id, "sha256": sha256, "model": model}
            await insert_if_new(session, ScoreJob, **key, pending=True, queued_at=now())
            job = (await session.scalars(select(ScoreJob).filter_by(**key))).one()
            job.unpublished = file
            if not job.pending:
                job.pending, job.error, job.queued_at = bool(await unscored_cases(session, job)), None, now()
