"""What a worker with a model does beside its other jobs: it scores versions, and answers the playground."""

import asyncio
import contextlib
import time
import unicodedata
from collections.abc import Callable, Coroutine
from importlib.metadata import version
from typing import Protocol

import msgspec
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from sqlalchemy import select

from maskwire.extraction_tasks import Extraction, ExtractionRunner, ExtractionTask, ProgressCallback
from maskwire.labels.examples import parse_examples
from registry.db.database import DATABASE_ERRORS, Database
from registry.db.tables.evaluation import LabelledText, ScoreJob
from registry.db.tables.models import StoredModel
from registry.db.tables.schemas import Schema, Version
from registry.errors import NotFoundError
from registry.evaluation import model_workers, playground, score_jobs
from registry.evaluation.labelled_texts import read_line
from registry.models import entries
from registry.process import metrics
from registry.process.loops import describe_failure, repeat

ANNOUNCE_SECONDS = 10.0
SCORE_POLL_SECONDS = 1.0
PLAYGROUND_POLL_SECONDS = 0.2
PROGRESS_SECONDS = 1.0
# After this long a job goes to the back of the queue, so that one with many cases does not hold up the others.
TURN_SECONDS = 120.0

_STAGES = {"learning": "learning from the examples", "reading": "reading the text"}


class FetchingRunner(Protocol):
    """Runs tasks on registered models. It keeps the last one loaded, until `close`."""

    async def run(self, model: StoredModel, task: ExtractionTask, on_progress: ProgressCallback) -> Extraction: ...

    async def close(self) -> None: ...


class ModelService:
    """Serves the model file whose SHA-256 is `model`. It has two runners, so the playground never waits for a score.

    With `fetching`, a second scorer and answerer, it also serves the registered models, and `model` may be empty.
    """

    def __init__(
        self,
        database: Database,
        model: str,
        model_name: str,
        scorer: ExtractionRunner | None,
        answerer: ExtractionRunner | None,
        fetching: tuple[FetchingRunner, FetchingRunner] | None = None,
    ) -> None:
        self._database, self._model, self._model_name = database, model, model_name
        self._scorer, self._answerer, self._fetching = scorer, answerer, fetching
        self._queued_for, self._can_answer = dict[int, set[str]](), answerer is not None
        self._key, self._release = X25519PrivateKey.generate(), version("maskwire")
        self._id = self._key.public_key().public_bytes_raw().hex()

    async def start(self) -> None:
        """Makes the worker known, and queues the scores that its model lacks."""
        await self.announce()
        await self.queue_missing()

    async def queue_missing(self) -> None:
        """Queues each schema's current versions, at the start and whenever its devices begin to run another model."""
        async with self._database.read() as session:
            with_cases = select(LabelledText.schema_id).where(score_jobs.IS_CASE)
            schemas = (await session.scalars(select(Schema).where(Schema.id.in_(with_cases)))).all()
            registered = [each.sha256 for each in await entries.list_live(session)] if self._fetching else []
            wanted = {schema: set(await model_workers.models(session, schema.id)) for schema in schemas}
        self._can_answer |= bool(registered)
        for schema, models in wanted.items():
            if not models <= self._queued_for.get(schema.id, set()):
                async with self._database.write() as session:
                    await score_jobs.renew(session, schema, [self._model, *registered], self._release)
            self._queued_for[schema.id] = models

    async def run(self, stop: asyncio.Event) -> None:
        """Works until `stop` is set. Call `start` first."""
        steps = (
            (self.announce, ANNOUNCE_SECONDS),
            *([(self.queue_missing, ANNOUNCE_SECONDS)] if self._fetching else []),
            (self.score_next, SCORE_POLL_SECONDS),
            (self.answer_next, PLAYGROUND_POLL_SECONDS),
        )
        async with asyncio.TaskGroup() as group:
            loops = [group.create_task(repeat(step, pause, "the work with the model")) for step, pause in steps]
            await stop.wait()
            for loop in loops:
                loop.cancel()
        with contextlib.suppress(*DATABASE_ERRORS):
            async with self._database.write() as session:
                await model_workers.withdraw(session, self._id)

    async def announce(self) -> None:
        async with self._database.write() as session:
            await model_workers.announce(session, self._id, self._model, self._model_name, fetches=bool(self._fetching))
            await playground.drop_abandoned(session)
            await score_jobs.drop_unused(session)

    async def score_next(self) -> bool:
        """Gives one score job its turn. Returns whether there was one."""
        async with self._database.write() as session:
            job = await score_jobs.claim(session, self._id, self._model, self._release, fetches=bool(self._fetching))
        if job is None:
            if self._fetching:
                await self._fetching[0].close()
            return False
        error, began = None, time.monotonic()
        try:
            await self._score(job)
        except DATABASE_ERRORS:
            raise
        except Exception as failure:
            error = describe_failure(failure)
        metrics.JOBS.labels("score", "failed" if error else "succeeded").observe(time.monotonic() - began)
        async with self._database.write() as session:
            await score_jobs.release(session, job, error)
        return True

    async def answer_next(self) -> bool:
        """Answers one text from the playground. Returns whether there was one."""
        if not self._can_answer:
            return False
        async with self._database.read() as session:
            if (row := await playground.next_request(session, self._id)) is None:
                return False
            subject = await score_jobs.read_version(session, row.version_id)
            schema_id = (await session.get_one(Version, row.version_id)).schema_id
            registered = [] if self._answerer else await model_workers.registered_in_use(session, schema_id)
        request, progress = playground.decrypt(row, self._key), "preparing the schema"

        def on_progress(stage: str, done: int, total: int) -> None:
            nonlocal progress
            progress = f"{_STAGES.get(stage, stage)} ({done:,} of {total:,})"

        task = ExtractionTask(subject, request.text, request.reference_time, mentions=True)
        work = asyncio.create_task(
            (self._answerer or self._fetcher(1, next(iter(registered), None)))(task, on_progress)
        )
        try:
            while not (await asyncio.wait([work], timeout=PROGRESS_SECONDS))[0]:
                async with self._database.write() as session:
                    await playground.set_progress(session, row.id, progress)
        finally:
            work.cancel()
            await asyncio.wait([work])
        extraction = Extraction(error=describe_failure(failure)) if (failure := work.exception()) else work.result()
        async with self._database.write() as session:
            await playground.set_answer(session, row.id, request, extraction)
        return True

    def _fetcher(self, index: int, model: StoredModel | None) -> Callable[..., Coroutine[None, None, Extraction]]:
        async def run(task: ExtractionTask, on_progress: ProgressCallback) -> Extraction:
            if model is None or self._fetching is None:
                raise NotFoundError("the model is no longer registered, or no device runs it any more")
            return await self._fetching[index].run(model, task, on_progress)

        return run

    async def _score(self, job: ScoreJob) -> None:
        async with self._database.read() as session:
            subject = await score_jobs.read_subject(session, job)
            unscored = await score_jobs.unscored_cases(session, job)
            name = (await session.get_one(Schema, job.schema_id)).name
            function = name if job.sha256.endswith(score_jobs.AS_FUNCTION) else None
            registered = await session.scalar(select(StoredModel).filter_by(sha256=job.model).limit(1))
        scorer = self._scorer if self._scorer and job.model == self._model else self._fetcher(0, registered)
        examples = await asyncio.to_thread(lambda: {_plain(each.text) for each in parse_examples(subject.examples)})
        deadline = time.monotonic() + TURN_SECONDS
        for case_id in unscored:
            async with self._database.read() as session:
                line = await session.scalar(select(LabelledText.line).where(LabelledText.id == case_id))
            if line is None:
                continue
            case, encoded = read_line(line), None
            if _plain(case.text) not in examples:
                task = ExtractionTask(subject, case.text, case.to_json().get("reference_time"), function=function)
                encoded = msgspec.msgpack.encode(await scorer(task, lambda *report: None))
            async with self._database.write() as session:
                await score_jobs.record(session, job, case_id, encoded)
            if time.monotonic() > deadline:
                return


def _plain(text: str) -> str:
    """A text that differs from an example only in case, spaces or the width of its characters is that example."""
    return "".join(unicodedata.normalize("NFKC", text).casefold().split())
