"""Starts, describes and cancels training jobs. A schema has at most one job that has not ended."""

import asyncio

import msgspec
from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncSession

from maskwire.resources.common import Page
from maskwire.resources.schemas import AdapterDetails
from maskwire.resources.training import TrainingInfo, TrainingRequest
from registry import jobs
from registry.auth import audit
from registry.db.database import Database, fetch_page
from registry.db.tables.base import now
from registry.db.tables.schemas import Version
from registry.db.tables.training import TrainingJob, TrainingState
from registry.db.team_rows import acting_for, acting_team
from registry.errors import ConflictError, NotFoundError
from registry.evaluation import score_jobs
from registry.review import teaching
from registry.schemas import references, versions
from registry.training import inputs, trainers
from registry.uplink import cloud_examples


async def start(database: Database, actor: str, name: str, request: TrainingRequest) -> TrainingInfo:
    """Queues a job. Whatever is known to be wrong is refused now, and not after the job has waited its turn."""
    asks_cloud = bool(request.write_examples or request.label)
    async with database.read() as session:
        version = await versions.find(session, name, request.version)
        base = await _choose_base(session, request.base, asks_cloud)
        if (newest := await inputs.newest_of_major(session, version)).id != version.id:
            raise ConflictError(
                f"the adapter would be published after {name} {newest.version}, so train that, not {version.version}"
            )
        if all(each.model_labelled for each in (await teaching.training_set(session, version)).examples):
            raise ConflictError(
                f"{name} {version.version} has no examples or accepted cases that a person labelled: "
                f"add some with 'maskwire publish {name} --add-examples FILE'"
            )
        if request.label:
            schema = (await references.sources(session, [version.id]))[version.id]
            await asyncio.to_thread(lambda: cloud_examples.require_labelling_allowed(*schema.load()))
    async with database.write() as session:
        await score_jobs.lock(session, version.schema_id)
        if other := await session.scalar(select(TrainingJob.id).filter_by(schema_id=version.schema_id, state="open")):
            raise ConflictError(
                f"{name} is already being trained, in job {other}: see 'maskwire train {name} --status'"
            )
        job = TrainingJob(schema_id=version.schema_id, version_id=version.id, base=base, actor=actor)
        job.team, job.state = acting_team(), TrainingState.OPEN
        job.cloud_request = msgspec.json.encode(request) if asks_cloud else None
        session.add(job)
        await session.flush()
        audit.record(session, actor, "training.start", name, job=job.id, version=version.version, base=base)
        return await _describe(session, name, await _find(session, name, job.id))


async def describe(session: AsyncSession, name: str, job_id: int) -> TrainingInfo:
    return await _describe(session, name, await _find(session, name, job_id))


async def list_all(session: AsyncSession, name: str, after: int, limit: int) -> Page[TrainingInfo]:
    """Returns a page of a schema's jobs, newest first."""
    query = select(TrainingJob).filter_by(schema_id=(await versions.find_schema(session, name, deleted=True)).id)
    rows, cursor = await fetch_page(session, query, TrainingJob.id, after, limit, newest_first=True)
    return Page([await _describe(session, name, row) for row in rows], cursor)


async def cancel(session: AsyncSession, actor: str, name: str, job_id: int) -> TrainingInfo:
    """Ends a job. Its trainer notices at its next report of progress."""
    job = await _find(session, name, job_id)
    await session.refresh(job, with_for_update=True)
    if job.state == TrainingState.OPEN:
        end(job, TrainingState.CANCELLED)
        audit.record(session, actor, "training.cancel", name, job=job.id)
    elif job.state != TrainingState.CANCELLED:
        raise ConflictError(f"the training of job {job_id} has already ended, so it cannot be cancelled")
    return await _describe(session, name, job)


def end(job: TrainingJob, state: TrainingState) -> None:
    """Ends a job whose row the caller has locked, and drops the texts that it holds."""
    job.state, job.finished_at, job.trainer, job.stage = state, now(), None, None
    job.chosen = job.cloud_request = job.model_labelled = None


async def _choose_base(session: AsyncSession, wanted: str | None, asks_cloud: bool) -> str:
    if not (running := await trainers.running(session)):
        raise ConflictError(trainers.NONE_RUNNING)
    if not (allowed := trainers.bases_of([each for each in running if each.has_cloud or not asks_cloud])):
        raise ConflictError("no trainer has a cloud endpoint: set MASKWIRE_CLOUD_URL and MASKWIRE_CLOUD_MODEL on one")
    if wanted is not None and wanted not in allowed:
        raise ConflictError(
            f"no trainer allows the base model {wanted!r:.200}: name one of {', '.join(allowed)}, "
            "or have the operator add it to MASKWIRE_TRAINER_BASES"
        )
    return wanted or allowed[0]


async def _find(session: AsyncSession, name: str, job_id: int) -> TrainingJob:
    schema = await versions.find_schema(session, name, deleted=True)
    if (job := await session.scalar(select(TrainingJob).filter_by(id=job_id, schema_id=schema.id))) is None:
        raise NotFoundError(f"{name} has no training job {job_id}")
    return job


async def _describe(session: AsyncSession, name: str, job: TrainingJob) -> TrainingInfo:
    info = TrainingInfo(
        id=job.id,
        name=name,
        version=(await session.get_one(Version, job.version_id)).version,
        base=job.base,
        state="cancelled" if job.state == TrainingState.CANCELLED else "failed",
        stage=job.stage,
        done=job.done,
        total=job.total,
        started_by=job.actor,
        created_at=job.created_at,
        finished_at=job.finished_at,
        error=job.error,
        notes=list(job.notes),
        adapter=msgspec.json.decode(job.details or b"null", type=AdapterDetails | None),
    )
    if job.state == TrainingState.OPEN:
        running = await trainers.running(session)
        info.state = "running" if any(each.id == job.trainer for each in running) else "queued"
        if job.base not in trainers.bases_of(running):
            info.warning = f"no running trainer allows {job.base}" if running else trainers.NONE_RUNNING
    elif job.publish_job_id is not None:
        # Someone outside the schema's team may have started it, and the publish job is then theirs.
        with acting_for(None):
            publish = await jobs.describe(session, job.publish_job_id)
        if publish.error:
            info.error = f"the adapter could not be published: {publish.error.detail}"
        else:
            info.state = "succeeded" if publish.result and not publish.builds_unfinished else "publishing"
        if publish.result and publish.result.check:
            info.published = publish.result.version
            info.notes += [*publish.result.check.warnings, *(error.detail for error in publish.build_errors)]
    return info
