"""What a trainer does: it takes one job at a time, has the adapter trained, and queues its publish.

A job's checkpoints are in a folder of its own, so a trainer that starts again on the same folder resumes. Every write
first locks the job and checks that it is still this trainer's, so a cancelled or reassigned job stores nothing.
"""

import asyncio
import contextlib
import logging
import secrets
import shutil
import time
from collections.abc import AsyncIterator, Sequence
from pathlib import Path

import msgspec
from sqlalchemy import delete, select
from sqlalchemy.ext.asyncio import AsyncSession
from sqlalchemy.orm import undefer

from maskwire.extraction_tasks import ProgressCallback, TrainingRunner, TrainingTask
from maskwire.labels.example_checks import ExampleChecker
from maskwire.labels.examples import Example, dump_examples, parse_examples, text_key
from maskwire.protocol.definitions import one_line
from maskwire.resources.training import TrainingRequest
from maskwire.versioning.adapters import AdaptersChange, describe_adapter
from maskwire.versioning.examples import ExamplesChange
from registry import jobs
from registry.auth import audit
from registry.db.database import DATABASE_ERRORS, Database
from registry.db.tables.schemas import Schema
from registry.db.tables.training import Trainer, TrainingJob, TrainingState
from registry.db.team_rows import acting_for
from registry.errors import ConflictError
from registry.process import logs, metrics
from registry.process.loops import describe_failure, repeat
from registry.review import teaching
from registry.schemas import versions
from registry.settings import settings
from registry.training import inputs, requests, trainers
from registry.uplink import cloud_examples, policy

ANNOUNCE_SECONDS = 5.0
POLL_SECONDS = 1.0
PROGRESS_SECONDS = 1.0
MAX_ATTEMPTS = 10

log = logging.getLogger(__name__)


class _JobLostError(Exception):
    """The job was cancelled, or another trainer has taken it."""


class TrainingService:
    """Trains adapters for the base models in `bases`, and keeps each job's checkpoints under `folder`."""

    def __init__(self, database: Database, runner: TrainingRunner, bases: Sequence[str], folder: Path) -> None:
        self._database, self._runner, self._bases, self._folder = database, runner, bases, folder
        self._id, self._has_cloud = secrets.token_hex(16), settings.cloud_url is not None
        if self._has_cloud:
            cloud_examples.require_endpoint()

    async def start(self) -> None:
        """Makes the trainer known. An embedded registry has only one, so a job need not wait for an earlier one."""
        if self._database.url is None:
            async with self._database.write() as session:
                await session.execute(delete(Trainer))
        await self.announce()

    async def run(self, stop: asyncio.Event) -> None:
        """Works until `stop` is set. The job in hand then returns to the queue. Call `start` first."""
        steps = ((self.announce, ANNOUNCE_SECONDS), (self.train_next, POLL_SECONDS))
        async with asyncio.TaskGroup() as group:
            loops = [group.create_task(repeat(step, pause, "training")) for step, pause in steps]
            await stop.wait()
            for loop in loops:
                loop.cancel()
        with contextlib.suppress(*DATABASE_ERRORS):
            async with self._database.write() as session:
                await trainers.withdraw(session, self._id)

    async def announce(self) -> None:
        """Makes the trainer known, and removes the checkpoints of jobs that ended while it was away."""
        folders = {path.name: path for path in self._folder.glob("job-*")}
        async with self._database.write() as session:
            await trainers.announce(session, self._id, self._bases, self._has_cloud)
            unfinished = await session.scalars(select(TrainingJob.id).filter_by(state=TrainingState.OPEN))
            ended = folders.keys() - {self._work_dir(job_id).name for job_id in unfinished}
        for name in ended:
            await asyncio.to_thread(shutil.rmtree, folders[name], ignore_errors=True)

    async def train_next(self) -> bool:
        """Works on the job that has waited longest. Returns whether there was one."""
        if (job_id := await self._claim()) is None:
            return False
        began = time.monotonic()
        with logs.context(training=job_id), contextlib.suppress(_JobLostError):
            try:
                if await self._with_progress(job_id):
                    metrics.JOBS.labels("train", "succeeded").observe(time.monotonic() - began)
            except (_JobLostError, InterruptedError, *DATABASE_ERRORS):
                raise
            except Exception as failure:
                metrics.JOBS.labels("train", "failed").observe(time.monotonic() - began)
                async with self._holding(job_id) as (_, job):
                    job.error = describe_failure(failure)
                    requests.end(job, TrainingState.FAILED)
        return True

    async def _claim(self) -> int | None:
        async with self._database.write() as session:
            others = [each.id for each in await trainers.running(session) if each.id != self._id]
            query = select(TrainingJob).where(
                TrainingJob.state == TrainingState.OPEN,
                TrainingJob.base.in_(self._bases),
                TrainingJob.trainer.is_(None) | TrainingJob.trainer.not_in(others),
                *([] if self._has_cloud else [TrainingJob.cloud_request.is_(None)]),
            )
            if job := await session.scalar(query.order_by(TrainingJob.id).limit(1).with_for_update(skip_locked=True)):
                job.trainer, job.attempts = self._id, job.attempts + 1
            return job.id if job else None

    async def _with_progress(self, job_id: int) -> bool:
        progress = "preparing", 0, 0

        def on_progress(stage: str, done: int, total: int) -> None:
            nonlocal progress
            progress = one_line(stage), done, total

        work = asyncio.create_task(self._work(job_id, on_progress))
        try:
            while not (await asyncio.wait([work], timeout=PROGRESS_SECONDS))[0]:
                try:
                    async with self._holding(job_id) as (_, job):
                        job.stage, job.done, job.total = progress
                except _JobLostError:
                    # The work itself may just have ended the job.
                    await asyncio.wait([work], timeout=PROGRESS_SECONDS)
                    if not work.done():
                        raise
                except DATABASE_ERRORS:
                    continue  # a failover of the database need not cost the training
            return work.result()
        finally:
            work.cancel()
            await asyncio.wait([work])

    async def _work(self, job_id: int, progress: ProgressCallback) -> bool:
        """Returns False if the input changed during the training. The job is then taken again."""
        async with self._database.read() as session:
            job = await session.get_one(TrainingJob, job_id, options=[undefer("*")])
            given = await inputs.read(session, job, job.chosen)
        if job.attempts > MAX_ATTEMPTS:
            raise ConflictError(
                f"the training was begun {MAX_ATTEMPTS} times: its trainer keeps stopping, perhaps for lack of memory, "
                "or its version and cases keep changing"
            )
        async with self._holding(job_id) as (_, row):
            row.version_id, row.chosen = given.version.id, given.chosen
        written = await self._ask_cloud(job, given, progress) if job.cloud_request else job.model_labelled
        examples = await asyncio.to_thread(_with_written, given, written or b"")
        log.info(
            "training on %s examples of version %s, from %s", f"{len(examples):,}", given.version.version, job.base
        )
        data = await asyncio.to_thread(dump_examples, examples)
        task = TrainingTask(given.schema, data, given.stopped, job.base, str(self._work_dir(job_id)))
        adapter = await self._runner(task, progress)
        change = await asyncio.to_thread(ExamplesChange.of, examples, add=False)
        async with self._holding(job_id) as (session, row):
            if (await inputs.read(session, row, given.chosen)).chosen != given.chosen:
                row.notes = [*row.notes, "the version or a case changed during the training, so it began again"]
                return False
            await _publish(session, row, given, change, adapter)
        return True

    async def _ask_cloud(self, job: TrainingJob, given: inputs.TrainingInput, progress: ProgressCallback) -> bytes:
        request = msgspec.json.decode(job.cloud_request or b"", type=TrainingRequest)
        texts = teaching.without([Example(one.text, None, one.reference_time) for one in request.label], given.deleted)
        # Committed first, so that nothing leaves without its audit entry.
        async with self._holding(job.id) as (session, _):
            most, what = cloud_examples.most_requests(request.write_examples, len(texts)), "cloud requests a day"
            await policy.spend_quota(session, "cloud", policy.DAY, settings.cloud_per_day, what, most)
            name = (await session.get_one(Schema, job.schema_id)).name
            details = {"job": job.id, "model": settings.cloud_model, "write": request.write_examples}
            audit.record(session, job.actor, "cloud.examples", name, owner=job.team, **details, label=len(texts))
            may_show = await inputs.may_show_examples(session, job.schema_id)
        teacher = cloud_examples.CloudTeacher(*given.schema.load(), given.examples, may_show=may_show)
        await teacher.teach(request.write_examples, texts, progress)
        written = dump_examples(teacher.found)
        async with self._holding(job.id) as (_, row):
            row.cloud_request, row.model_labelled = None, written
            row.notes = [*row.notes, f"model-labelled examples from the cloud: {len(teacher.found):,}", *teacher.notes]
        return written

    @contextlib.asynccontextmanager
    async def _holding(self, job_id: int) -> AsyncIterator[tuple[AsyncSession, TrainingJob]]:
        async with self._database.write() as session:
            job = await session.get(TrainingJob, job_id, with_for_update=True)
            if job is None or job.trainer != self._id:
                raise _JobLostError
            yield session, job

    def _work_dir(self, job_id: int) -> Path:
        return self._folder / f"job-{job_id}"


def _with_written(given: inputs.TrainingInput, written: bytes) -> list[Example]:
    """Adds the cloud's examples. The job may have begun again since it got them, with another schema or more labels."""
    checker, texts = ExampleChecker(*given.schema.load()), {text_key(each.text) for each in given.examples}
    new = (
        each for each in teaching.without(parse_examples(written), given.deleted) if text_key(each.text) not in texts
    )
    return [*given.examples, *(each for each in new if not checker.check(each)[0])]


async def _publish(
    session: AsyncSession, job: TrainingJob, given: inputs.TrainingInput, examples: ExamplesChange, adapter: bytes
) -> None:
    """Queues the publish as the job's author would. Its `base` refuses it if another version gets in between."""
    name, number = (await session.get_one(Schema, job.schema_id)).name, given.version.version
    trained = await versions.describe(session, name, number)
    order = jobs.PublishJob(
        name,
        given.schema.text,
        aliases=trained.references,
        reason=f"An adapter for {job.base}, from training job {job.id}",
        origin=await versions.read_origin(session, name, number, False) if trained.language else None,
        base=number,
        examples=examples,
        adapters=AdaptersChange(adapter),
    )
    with acting_for(job.team):
        job.publish_job_id = (await jobs.start(session, order, job.actor)).id
    job.details = msgspec.json.encode(describe_adapter(adapter))
    requests.end(job, TrainingState.TRAINED)
