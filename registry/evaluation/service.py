"""What a worker with a model file does beside its other jobs: it scores versions, and answers the playground."""

import asyncio
import contextlib
import time
import unicodedata
from importlib.metadata import version

import msgspec
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from sqlalchemy import select

from maskwire.extraction_tasks import Extraction, ExtractionRunner, ExtractionTask
from maskwire.labels.examples import parse_examples
from registry.db.database import DATABASE_ERRORS, Database
from registry.db.tables.evaluation import LabelledText, ScoreJob
from registry.db.tables.schemas import Schema
from registry.evaluation import model_workers, playground, score_jobs
from registry.evaluation.labelled_texts import read_line
from registry.process import metrics
from registry.process.loops import describe_failure, repeat

ANNOUNCE_SECONDS = 10.0
SCORE_POLL_SECONDS = 1.0
PLAYGROUND_POLL_SECONDS = 0.2
PROGRESS_SECONDS = 1.0
# After this long a job goes to the back of the queue, so that one with many cases does not hold up the others.
TURN_SECONDS = 120.0

_STAGES = {"learning": "learning from the examples", "reading": "reading the text"}


class ModelService:
    """Serves the model file whose SHA-256 is `model`. It has two runners, so the playground never waits for a score."""

    def __init__(
        self, database: Database, model: str, model_name: str, scorer: ExtractionRunner, answerer: ExtractionRunner
    ) -> None:
        self._database, self._model, self._model_name = database, model, model_name
        self._scorer, self._answerer = scorer, answerer
        self._key, self._release = X25519PrivateKey.generate(), version("maskwire")
        self._id = self._key.public_key().public_bytes_raw().hex()

    async def start(self) -> None:
        """Makes the worker known, and queues the scores that its model lacks."""
        await self.announce()
        async with self._database.read() as session:
            with_cases = select(LabelledText.schema_id).where(score_jobs.IS_CASE)
            schemas = (await session.scalars(select(Schema).where(Schema.id.in_(with_cases)))).all()
        for schema in schemas:
            async with self._database.write() as session:
                await score_jobs.renew(session, schema, self._model, self._release)

    async def run(self, stop: asyncio.Event) -> None:
        """Works until `stop` is set. Call `start` first."""
        steps = (
            (self.announce, ANNOUNCE_SECONDS),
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
            await model_workers.announce(session, self._id, self._model, self._model_name)
            await playground.drop_abandoned(session)
            await score_jobs.drop_unused(session)

    async def score_next(self) -> bool:
        """Gives one score job its turn. Returns whether there was one."""
        async with self._database.write() as session:
            job = await score_jobs.claim(session, self._id, self._model, self._release)
        if job is None:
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
        async with self._database.read() as session:
            if (row := await playground.next_request(session, self._id)) is None:
                return False
            subject = await score_jobs.read_version(session, row.version_id)
        request, progress = playground.decrypt(row, self._key), "preparing the schema"

        def on_progress(stage: str, done: int, total: int) -> None:
            nonlocal progress
            progress = f"{_STAGES.get(stage, stage)} ({done:,} of {total:,})"

        task = ExtractionTask(subject, request.text, request.reference_time, mentions=True)
        work = asyncio.create_task(self._answerer(task, on_progress))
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

    async def _score(self, job: ScoreJob) -> None:
        async with self._database.read() as session:
            subject = await score_jobs.read_subject(session, job)
            unscored = await score_jobs.unscored_cases(session, job)
        examples = await asyncio.to_thread(lambda: {_plain(each.text) for each in parse_examples(subject.examples)})
        deadline = time.monotonic() + TURN_SECONDS
        for case_id in unscored:
            async with self._database.read() as session:
                line = await session.scalar(select(LabelledText.line).where(LabelledText.id == case_id))
            if line is None:
                continue
            case, encoded = read_line(line), None
            if _plain(case.text) not in examples:
                task = ExtractionTask(subject, case.text, case.to_json().get("reference_time"))
                encoded = msgspec.msgpack.encode(await self._scorer(task, lambda *report: None))
            async with self._database.write() as session:
                await score_jobs.record(session, job, case_id, encoded)
            if time.monotonic() > deadline:
                return


def _plain(text: str) -> str:
    """A text that differs from an example only in case, spaces or the width of its characters is that example."""
    return "".join(unicodedata.normalize("NFKC", text).casefold().split())
