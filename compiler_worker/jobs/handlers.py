"""One function for each kind of job: read, run the task with no transaction open, then record it all in one."""

from sqlalchemy.ext.asyncio import AsyncSession

from compiler_worker.build import COMPILER_REVISION
from compiler_worker.jobs import tasks
from compiler_worker.jobs.sandbox import Caps, TaskFailed, run_task
from maskwire import jsontext
from maskwire.formats import ARTIFACT_FORMAT, PACK_FORMAT
from maskwire.protocol import MAX_BLOB_BYTES, brief, digest_of
from maskwire.resources.core import JobError, JobResult
from registry import blobs, builds, fleet, jobs, versions, vocabularies
from registry.database import Database


async def handle(database: Database, job_id: int, order: jobs.AnyOrder, caps: Caps) -> None:
    match order:
        case jobs.PublishOrder():
            await _publish(database, job_id, order, caps)
        case jobs.VocabularyOrder():
            await _add_vocabulary(database, job_id, order, caps)
        case jobs.BuildOrder():
            await _build(database, job_id, order, caps)
        case jobs.PatchOrder():
            await _patch(database, job_id, order, caps)


async def record_failure(session: AsyncSession, job_id: int, order: jobs.AnyOrder, error: JobError) -> None:
    """Whatever the cause, devices must stop waiting for the build or the patch."""
    if not await jobs.is_open(session, job_id):
        return
    match order:
        case jobs.BuildOrder():
            key = _build_key(order)
            await builds.record_failure(session, key, brief(TaskFailed(error.detail, error.pointer)))
            error = JobError(f"{await builds.title(session, key)} failed to build: {error.detail}", error.pointer)
        case jobs.PatchOrder():
            await blobs.put_patch(session, order.base, order.target, None)
    await jobs.fail(session, job_id, error)


async def _publish(database: Database, job_id: int, order: jobs.PublishOrder, caps: Caps) -> None:
    checked = await run_task(tasks.Check(order.text), tasks.Checked, caps)
    settings = versions.settings_of(jsontext.loads(order.text))
    # Whatever judges a version against its history belongs inside this loop: losing the race means judging again.
    while True:
        async with database.read() as session:
            history = await versions.read_history(session, order.name)
        version = history.version_for(digest_of(order.text.encode()), order.version)
        is_new = version not in history.versions
        async with database.write() as session:
            if not await jobs.is_open(session, job_id):
                return
            await fleet.lock(session)
            if not is_new or await versions.allocate(session, history, version, order.text, settings, checked.warnings):
                await versions.build_for_all_vocabularies(session, order.name, version, job_id)
                await jobs.succeed(session, job_id, JobResult(created=is_new, version=version))
                return


async def _add_vocabulary(database: Database, job_id: int, order: jobs.VocabularyOrder, caps: Caps) -> None:
    packed = await run_task(tasks.Pack(order.tokens, order.eos_ids), tasks.Packed, caps)
    _check_size("vocabulary pack", packed.pack, packed.compressed)
    async with database.write() as session:
        if await jobs.is_open(session, job_id):
            vocabulary, created = await vocabularies.add(
                session,
                name=order.name,
                fingerprint=packed.fingerprint,
                tokens=packed.tokens,
                format=PACK_FORMAT,
                pack=packed.pack,
                compressed=packed.compressed,
            )
            await vocabularies.build_existing_versions(session, vocabulary, job_id)
            await jobs.succeed(session, job_id, JobResult(created=created, vocabulary=packed.fingerprint))


async def _build(database: Database, job_id: int, order: jobs.BuildOrder, caps: Caps) -> None:
    key = _build_key(order)
    async with database.write() as session:
        if await builds.is_ready(session, key):
            await jobs.succeed(session, job_id)
            return
    async with database.read() as session:
        text = await versions.read_text(session, order.version_id)
        pack = await vocabularies.read_pack(session, order.vocabulary_id, PACK_FORMAT)
    if pack is None:
        raise TaskFailed(f"the vocabulary has no pack in format {PACK_FORMAT}: add it again")
    built = await run_task(tasks.Build(text, pack), tasks.Built, caps)
    _check_size("artifact", built.artifact, built.compressed)
    async with database.write() as session:
        await jobs.succeed(session, job_id)
        await builds.record_success(
            session,
            key,
            artifact=built.artifact,
            compressed=built.compressed,
            states=built.states,
            samples=built.samples,
            warnings=built.warnings,
        )


async def _patch(database: Database, job_id: int, order: jobs.PatchOrder, caps: Caps) -> None:
    async with database.read() as session:
        base, target = await blobs.read(session, order.base), await blobs.read(session, order.target)
        whole_size = await blobs.whole_size(session, order.target)
    diffed = await run_task(tasks.Diff(base, target, whole_size), tasks.Diffed, caps)
    async with database.write() as session:
        await jobs.succeed(session, job_id)
        await blobs.put_patch(session, order.base, order.target, diffed.patch)


def _build_key(order: jobs.BuildOrder) -> builds.BuildKey:
    return builds.BuildKey(order.version_id, order.vocabulary_id, ARTIFACT_FORMAT, str(COMPILER_REVISION))


def _check_size(what: str, *forms: bytes) -> None:
    if (size := max(map(len, forms))) > MAX_BLOB_BYTES:
        raise TaskFailed(f"the {what} takes {size:,} bytes; a device accepts at most {MAX_BLOB_BYTES:,}")
