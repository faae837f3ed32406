"""The handlers of the jobs that make files for devices: vocabulary packs, artifacts, patches and token maps."""

from sqlalchemy import exists, select
from sqlalchemy.ext.asyncio import AsyncSession

from maskwire.matching.file_format import ARTIFACT_FORMAT, PACK_FORMAT
from maskwire.matching.token_map import map_attachment_name
from maskwire.protocol.definitions import one_line
from maskwire.resources.common import JobError, JobResult
from maskwire.tasks import BuildTask, PackTask, PatchTask, TaskError, TokenMapTask
from registry.auth import audit
from registry.db import blobs
from registry.db.tables.fleet import Rollout
from registry.db.tables.schemas import Version
from registry.jobs import queue
from registry.jobs.context import JobContext
from registry.jobs.inputs import BuildJob, JobInput, PatchJob, TokenMapJob, VocabularyJob
from registry.planning import attachments
from registry.schemas import builds, examples, references, vocabularies


async def add_vocabulary(context: JobContext, job: VocabularyJob) -> None:
    pack = await context.run_task(PackTask(job.tokens, job.eos_ids))
    async with context.database.write() as session:
        if await queue.is_open(session, context.job_id):
            vocabulary, created = await vocabularies.add(session, job.name, len(job.tokens), pack)
            if created:
                actor = await queue.actor_of(session, context.job_id)
                team = await queue.team_of(session, context.job_id)
                audit.record(session, actor, "vocabulary.add", pack.vocabulary, owner=team, name=job.name)
            await _build_all_versions(session, vocabulary.id, context.job_id)
            await queue.finish(session, context.job_id, JobResult(created=created, vocabulary=pack.vocabulary))


async def build(context: JobContext, job: BuildJob) -> None:
    key = _build_key(context, job)
    async with context.database.write() as session:
        if await builds.is_ready(session, key):
            await queue.finish(session, context.job_id)
            return
    async with context.database.read() as session:
        schema = (await references.sources(session, [job.version_id]))[job.version_id]
        files = (await examples.files_of(session, [job.version_id]))[job.version_id]
        hashes = {kind: file.sha256 for kind, file in files.items()}
        has_quota = not await builds.predates_quota(session, job.version_id)
        task = BuildTask(schema, await _read_pack(session, job.vocabulary_id), hashes, has_quota)
    artifact = await context.run_task(task)
    async with context.database.write() as session:
        await queue.finish(session, context.job_id)
        await builds.record_success(session, key, artifact)


async def patch(context: JobContext, job: PatchJob) -> None:
    async with context.database.read() as session:
        base, target = await blobs.read(session, job.base), await blobs.read(session, job.target)
        task = PatchTask(base, target, await blobs.compressed_size(session, job.target))
    data = await context.run_task(task)
    async with context.database.write() as session:
        await queue.finish(session, context.job_id)
        await blobs.put_patch(session, job.base, job.target, data)


async def token_map(context: JobContext, job: TokenMapJob) -> None:
    async with context.database.read() as session:
        task = TokenMapTask(await _read_pack(session, job.local_id), await _read_pack(session, job.remote_id))
    file = await context.run_task(task)
    async with context.database.write() as session:
        if await queue.is_open(session, context.job_id):
            name = map_attachment_name(file.vocabulary)
            await attachments.attach(session, job.local_id, name, file.data, file.compressed)
            await queue.finish(session, context.job_id)


async def record_failure(session: AsyncSession, context: JobContext, job: JobInput | None, error: JobError) -> JobError:
    """Stops devices from waiting for the file of a job that failed. Returns the error to show for the job."""
    if isinstance(job, BuildJob):
        key = _build_key(context, job)
        await builds.record_failure(session, key, one_line(TaskError(error.detail, error.pointer)))
        return JobError(f"{await builds.title(session, key)} failed to build: {error.detail}", error.pointer)
    if isinstance(job, PatchJob):
        # Devices get the whole file instead.
        await blobs.put_patch(session, job.base, job.target, None)
    return error


async def _build_all_versions(session: AsyncSession, vocabulary_id: int, parent_id: int) -> None:
    """Queues the builds. Devices may be waiting for the versions that were rolled out, so those go first."""
    query = select(Version.id, exists().where(Rollout.version_id == Version.id)).order_by(Version.id.desc())
    versions = (await session.execute(query.where(Version.deleted_at.is_(None)))).all()
    for urgent in (True, False):
        jobs = [BuildJob(version, vocabulary_id) for version, rolled_out in versions if rolled_out == urgent]
        await queue.submit(session, jobs, parent_id=parent_id, in_background=not urgent)


async def _read_pack(session: AsyncSession, vocabulary_id: int) -> bytes:
    if (pack := await vocabularies.read_pack(session, vocabulary_id, PACK_FORMAT)) is None:
        raise TaskError(f"the vocabulary has no pack in format {PACK_FORMAT}: run 'maskwire vocab add' for it again")
    return pack


def _build_key(context: JobContext, job: BuildJob) -> builds.BuildKey:
    return builds.BuildKey(job.version_id, job.vocabulary_id, ARTIFACT_FORMAT, context.compiler_revision)
