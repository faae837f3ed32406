"""The handlers of the jobs that publish a schema, check it without publishing, and compare two versions."""

import asyncio

import msgspec
from msgspec.structs import replace
from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncSession

from maskwire import SchemaError
from maskwire.jsontools import jsontext
from maskwire.matching.file_format import PACK_FORMAT
from maskwire.protocol.definitions import EXAMPLES
from maskwire.resources.checks import CheckReport, DiffReport
from maskwire.resources.common import JobError, JobResult
from maskwire.tasks import CheckTask, DiffTask, FilesTask, PreparedFiles, ProofCache, QuotaTask, TaskError
from maskwire.versioning.history import VersionHistory, file_changes
from maskwire.versioning.submission import SchemaText, SubmittedSchema
from registry.db import revisions
from registry.db.tables.fleet import StoredVocabulary
from registry.db.team_rows import acting_for
from registry.evaluation import labelled_texts, score_jobs
from registry.fleet import lost_versions
from registry.jobs import queue
from registry.jobs.context import JobContext
from registry.jobs.inputs import BuildJob, CheckJob, DiffJob, PublishJob
from registry.review import deletion, teaching
from registry.schemas import examples, publishing, references, versions, vocabularies


async def publish(context: JobContext, job: PublishJob) -> None:
    schema, cache = await _parse(job), ProofCache()
    # If the history changes during the check, the schema is checked again, against the new history.
    while True:
        async with context.database.read() as session:
            history = await publishing.read_history(session, job.name)
        report, files, cache = await _run_check(context, schema, job, history, cache)
        async with context.database.write() as session:
            if not await queue.is_open(session, context.job_id):
                return
            if report.version is None:
                await queue.finish(session, context.job_id, JobError(report.reason, report.pointer, report))
                return
            await revisions.lock(session)
            if created := report.step != "none":
                actor = await queue.actor_of(session, context.job_id)
                stored = await publishing.allocate(
                    session, schema, files, history, report, actor, job.reason, job.origin
                )
            else:
                sent = files.hashes if job.changes_files else None
                stored = await publishing.precheck(session, job.name, schema, job.version, sent) == report.version
            if stored:
                version = await versions.find(session, job.name, report.version)
                builds = [BuildJob(version.id, each) for each in await session.scalars(select(StoredVocabulary.id))]
                await queue.submit(session, builds, parent_id=context.job_id)
                await labelled_texts.drop_published_drafts(session, version)
                await teaching.mark_published(session, version)
                await score_jobs.queue_published(session, version)
                await queue.finish(session, context.job_id, JobResult(created, report.version, check=report))
                return


async def check(context: JobContext, job: CheckJob) -> None:
    async with context.database.read() as session:
        history = await publishing.read_history(session, job.name)
    if job.against is not None:
        only = [replace(past, deleted=False, devices=0) for past in history.versions if past.version == job.against]
        history = VersionHistory(history.name, history.mode, only)
    try:
        schema = await _parse(job)
        report, files, _ = await _run_check(context, schema, job, history, ProofCache())
    except SchemaError as error:
        report = history.refuse(error)
    async with context.database.write() as session:
        is_scored = report.admitted and job.against is None and not job.pending
        sha256 = await score_jobs.queue_checked(session, job.name, schema, files, report) if is_scored else None
        await queue.finish(session, context.job_id, JobResult(check=report, sha256=sha256))


async def diff(context: JobContext, job: DiffJob) -> None:
    async with context.database.read() as session:
        history = await publishing.read_history(session, job.name)
        schemas = await publishing.read_sources(session, job.name, [job.old, job.new])
    old, new = (next(past for past in history.versions if past.version == each) for each in (job.old, job.new))
    encoded = await context.run_task(DiffTask(old, schemas[job.old], job.new, schemas[job.new]))
    report = msgspec.json.decode(encoded, type=DiffReport)
    report.results_may_change += file_changes(old.files, new.files)
    async with context.database.write() as session:
        await queue.finish(session, context.job_id, JobResult(diff=report))


async def _parse(job: PublishJob | CheckJob) -> SubmittedSchema:
    return await asyncio.to_thread(lambda: SubmittedSchema.of(job.name, jsontext.loads(job.text), job.aliases))


async def _run_check(
    context: JobContext, schema: SubmittedSchema, job: PublishJob | CheckJob, history: VersionHistory, cache: ProofCache
) -> tuple[CheckReport, PreparedFiles, ProofCache]:
    stated, history = job.version, replace(history, base=job.base)
    pending = job.pending if isinstance(job, CheckJob) else {}
    schema = await asyncio.to_thread(schema.without_pins_to, pending)
    async with context.database.read() as session:
        with acting_for(await queue.team_of(session, context.job_id)):
            resolved = await references.resolve(session, schema)
        text = await references.with_references(session, schema, resolved)
        text = replace(text, references=dict(sorted((pending | text.references).items())))
        past = await publishing.read_sources(session, history.name, sorted(history.needed(stated)))
        lost = await lost_versions.find(session, history.name)
        packs = await _read_packs(session, {vocabulary for pairs in lost.values() for vocabulary, _ in pairs})
    files = await _make_files(context, text, job, history)
    task = CheckTask(text, schema.sha256, stated, history, past, lost, packs, cache)
    encoded, cache = await context.run_task(replace(task, files=files.hashes, files_sent=job.changes_files))
    report = msgspec.json.decode(encoded, type=CheckReport)
    if job.changes_files or report.step != "none":
        report = files.added_to(report)
    report = publishing.refuse_unseen(report, history, stated)
    if report.admitted and report.step != "none":
        report = await _check_quota(context, text, report)
    report.warnings += resolved.warnings
    return report, files, cache


async def _check_quota(context: JobContext, schema: SchemaText, report: CheckReport) -> CheckReport:
    """Tries the largest vocabulary, whose build is all but sure to be the slowest. Each build checks itself too."""
    async with context.database.read() as session:
        with acting_for(await queue.team_of(session, context.job_id)):
            by_size = select(StoredVocabulary.id).order_by(StoredVocabulary.tokens.desc(), StoredVocabulary.id)
            largest = await session.scalar(by_size.limit(1))
        pack = None if largest is None else await vocabularies.read_pack(session, largest, PACK_FORMAT)
    try:
        return report if pack is None else (await context.run_task(QuotaTask(schema, pack))).added_to(report)
    except TaskError:
        return report  # the build will fail in the same way, and say so for that vocabulary alone


async def _make_files(
    context: JobContext, schema: SchemaText, job: PublishJob | CheckJob, history: VersionHistory
) -> PreparedFiles:
    current, title = dict[str, bytes](), ""
    async with context.database.read() as session:
        if (source := history.examples_source(job.version)) and source.files:
            row = await versions.find(session, job.name, source.version, deleted=True)
            current, title = await examples.read_files(session, row.id), f"{job.name} {source.version}"
        known = await versions.lookup(session, job.name)
        deleted = await teaching.deleted_hashes(session, known.id) if known else set()
        adapter = job.adapters.data if job.adapters else None
        if known and deleted and adapter and await deletion.has_learned_deleted(session, known.id, adapter):
            return PreparedFiles(refusal="the adapter has learned a case that was deleted since: train again")
    if not (current or job.changes_files):
        return PreparedFiles()
    task = FilesTask(schema, current, title, job.examples, job.adapters)
    if deleted:
        before = current.get(EXAMPLES, b"")
        kept, change = await asyncio.to_thread(teaching.drop_deleted, before, job.examples, deleted)
        task = replace(task, current=current | {EXAMPLES: kept}, examples=change, pruned=kept != before)
        if job.adapters and job.adapters.data and job.examples and change and change.data != job.examples.data:
            return PreparedFiles(refusal="the examples hold a deleted case, which the adapter may know: train again")
    try:
        return await context.run_task(task)
    except TaskError as error:
        # The schema is not checked yet. If it is malformed, its own report says more than this error.
        return PreparedFiles(refusal=f"the examples and adapters could not be checked: {error}")


async def _read_packs(session: AsyncSession, fingerprints: set[str]) -> dict[str, bytes]:
    rows = await session.scalars(select(StoredVocabulary).where(StoredVocabulary.fingerprint.in_(fingerprints)))
    packs = {row.fingerprint: await vocabularies.read_pack(session, row.id, PACK_FORMAT) for row in rows.all()}
    return {fingerprint: pack for fingerprint, pack in packs.items() if pack is not None}
