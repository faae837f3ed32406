"""Adds jobs to the queue, and keeps their state in the database."""

from collections.abc import Sequence

import msgspec
from pgqueuer import Queries
from sqlalchemy import func, select
from sqlalchemy.ext.asyncio import AsyncSession
from sqlalchemy.orm import undefer

from maskwire.resources.common import JobError, JobInfo, JobResult
from registry.auth import audit, teams
from registry.db.database import LOCAL_QUEUE
from registry.db.tables.base import now
from registry.db.tables.jobs import Job, JobState
from registry.db.tables.schemas import Schema, Version
from registry.db.team_rows import acting_team
from registry.errors import NotFoundError
from registry.jobs.inputs import BuildJob, CheckJob, DiffJob, JobInput, PublishJob

ENTRYPOINT = "maskwire"
MAX_ERRORS_SHOWN = 20
_UNFINISHED = (JobState.QUEUED, JobState.RUNNING)


async def submit(
    session: AsyncSession,
    inputs: Sequence[JobInput],
    *,
    actor: str = audit.SYSTEM,
    parent_id: int | None = None,
    in_background: bool = False,
) -> list[Job]:
    """Queues jobs in the session's transaction. The audit log will name `actor` for what they change.

    A job belongs to the caller's team. A build belongs to its schema's team, whoever caused it.
    """
    owners = {}
    if any(isinstance(job, BuildJob) for job in inputs):
        query = select(Version.id, Schema.name).join(Schema)
        built = {job.version_id for job in inputs if isinstance(job, BuildJob)}
        names = await session.execute(query.where(Version.id.between(min(built), max(built))))
        owners = {version_id: teams.prefix_of(name) for version_id, name in names}
    rows = [
        Job(
            kind=job.__struct_config__.tag,
            actor=actor,
            team=owners.get(job.version_id) if isinstance(job, BuildJob) else acting_team(),
            parent_id=parent_id,
            priority=0 if in_background else job.priority,
            state=JobState.QUEUED,
            input=msgspec.msgpack.encode(job),
        )
        for job in inputs
    ]
    session.add_all(rows)
    await session.flush()
    await _enqueue(session, rows)
    return rows


async def start(session: AsyncSession, job: JobInput, actor: str) -> JobInfo:
    """Queues one job, and describes it for the caller who will wait for it."""
    if isinstance(job, PublishJob | CheckJob | DiffJob):
        teams.check_owns(job.name)
    [row] = await submit(session, [job], actor=actor)
    return await describe(session, row.id)


async def requeue_unfinished(session: AsyncSession) -> None:
    """Queues the unfinished jobs again. Both the in-memory queue and an imported database start with none."""
    rows = await session.scalars(select(Job).where(Job.state.in_(_UNFINISHED)).order_by(Job.id))
    await _enqueue(session, rows.all())


async def claim(session: AsyncSession, job_id: int) -> Job | None:
    """Marks the job as running and returns it with its input. Returns None if the job has ended."""
    job = await session.get(Job, job_id, with_for_update=True, options=[undefer(Job.input)])
    if job is None or job.input is None:
        return None
    job.state, job.attempts = JobState.RUNNING, job.attempts + 1
    return job


async def actor_of(session: AsyncSession, job_id: int) -> str:
    return (await session.get_one(Job, job_id)).actor


async def team_of(session: AsyncSession, job_id: int) -> str | None:
    return (await session.get_one(Job, job_id)).team


async def is_open(session: AsyncSession, job_id: int) -> bool:
    """Returns whether the job is unfinished. It locks the job, so if two workers ran it, only one stores a result."""
    return (await session.get_one(Job, job_id, with_for_update=True)).state in _UNFINISHED


async def finish(session: AsyncSession, job_id: int, outcome: JobResult | JobError | None = None) -> None:
    """Ends the job, unless it has ended already. It has failed if `outcome` is a JobError."""
    if await is_open(session, job_id):
        job = await session.get_one(Job, job_id)
        job.input, job.finished_at = None, now()
        if isinstance(outcome, JobError):
            job.state, job.error = JobState.FAILED, msgspec.json.encode(outcome)
        else:
            job.state, job.result = JobState.SUCCEEDED, msgspec.json.encode(outcome)


async def describe(session: AsyncSession, job_id: int) -> JobInfo:
    """Returns the job's state and result, with the progress of the builds that it queued."""
    if (job := await session.get(Job, job_id)) is None:
        raise NotFoundError(f"there is no job {job_id}")
    by_state = select(Job.state, func.count()).where(Job.parent_id == job_id).group_by(Job.state)
    counts = dict((await session.execute(by_state)).all())
    failures = select(Job.error).where(Job.parent_id == job_id, Job.state == JobState.FAILED).order_by(Job.id)
    errors = await session.scalars(failures.limit(MAX_ERRORS_SHOWN))
    return JobInfo(
        id=job.id,
        kind=job.kind,
        state=job.state,
        result=msgspec.json.decode(job.result or b"null", type=JobResult | None),
        error=msgspec.json.decode(job.error or b"null", type=JobError | None),
        builds=sum(counts.values()),
        builds_unfinished=sum(counts.get(state, 0) for state in _UNFINISHED),
        builds_failed=counts.get(JobState.FAILED, 0),
        build_errors=[msgspec.json.decode(error, type=JobError) for error in errors if error],
    )


async def _enqueue(session: AsyncSession, rows: Sequence[Job]) -> None:
    if not rows:
        return
    if local := session.info[LOCAL_QUEUE]:
        # This runs before the commit. That is safe, because claiming a job waits for this transaction's write lock.
        queries = local.queries
    else:
        connection = await (await session.connection()).get_raw_connection()
        queries = Queries.from_asyncpg_connection(connection.driver_connection)
    await queries.enqueue([ENTRYPOINT] * len(rows), [b"%d" % job.id for job in rows], [job.priority for job in rows])
