"""Reports a version's scores, and decides whether its rollout needs a reason. Nothing here writes."""

import asyncio
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace
from sqlalchemy import func, select
from sqlalchemy.ext.asyncio import AsyncSession

from maskwire.protocol.definitions import sha256_hex
from maskwire.resources.common import JobInfo
from maskwire.resources.evaluation import Evaluation, ScoreReport, ScoreState
from registry.db.tables.evaluation import LabelledText, Prediction, ScoreJob
from registry.db.tables.schemas import Schema
from registry.evaluation import model_workers, score_jobs
from registry.evaluation.comparison import ScoredCase, ScoredRun, compare
from registry.evaluation.score_jobs import ScorableVersion
from registry.schemas import references, versions

CACHED_REPORTS = 64

# Live pages ask for the same report every second or two. A key covers all that its report depends on.
_cache: dict[Hashable, ScoreReport] = {}


class ScoreSubject(NamedTuple):
    """One side of a report: the version or checked file with the hash `sha256`, on one model. `command` scores it."""

    title: str
    sha256: str
    model: str
    command: str


class _Subject(NamedTuple):
    """A version, or a checked file, which has no number."""

    version: str | None
    sha256: str

    @property
    def title(self) -> str:
        return self.version or "this file"

    def on(self, model: str, schema: Schema) -> ScoreSubject:
        command = f"maskwire score {schema.name} {self.version}" if self.version else "maskwire check"
        return ScoreSubject(self.title, self.sha256, model, command)


class CountedCases(NamedTuple):
    """How many labelled cases a schema has. `digest` changes with any of them."""

    schema: Schema
    total: int
    digest: str


async def count_cases(session: AsyncSession, schema: Schema) -> CountedCases:
    labels = select(LabelledText.sha256, LabelledText.version_id).where(LabelledText.schema_id == schema.id)
    rows = (await session.execute(labels.where(score_jobs.IS_CASE).order_by(LabelledText.id))).all()
    return CountedCases(schema, len(rows), sha256_hex(repr([tuple(row) for row in rows]).encode()))


async def evaluate(session: AsyncSession, name: str, version: str, against: Sequence[str] | None = None) -> Evaluation:
    """Returns a version's scores beside each version in `against`, which are those that it would replace.

    By default they are the versions in use, and the version before is shown too.
    """
    row = await versions.find(session, name, version, deleted=True)
    has_cases = await score_jobs.has_cases(session, row.schema_id)
    known = await score_jobs.scorable_versions(session, row.schema_id) if has_cases else {}
    if (own := known.get(row.version)) is None:
        return Evaluation(name=name, version=row.version, cases=0)
    schema = await session.get_one(Schema, row.schema_id)
    return await _evaluate(session, schema, known, _Subject(row.version, own.sha256), own.previous, against)


async def evaluate_job(session: AsyncSession, name: str, job: JobInfo) -> Evaluation | None:
    """Returns the scores of what a publish or a check admitted, or None if the job admitted nothing."""
    if not (job.result and (check := job.result.check) and check.version):
        return None
    if (schema := await versions.lookup(session, name)) is None:
        return Evaluation(name=name, version=None, cases=0)
    known = await score_jobs.scorable_versions(session, schema.id)
    same = [number for number, each in known.items() if each.sha256 == job.result.sha256]
    if same or check.step == "none" or job.result.sha256 is None:
        return await evaluate(session, name, same[-1] if same else check.version)
    return await _evaluate(session, schema, known, _Subject(None, job.result.sha256), check.previous, None)


async def _evaluate(
    session: AsyncSession,
    schema: Schema,
    known: Mapping[str, ScorableVersion],
    subject: _Subject,
    previous: str | None,
    against: Sequence[str] | None,
) -> Evaluation:
    cases = await count_cases(session, schema)
    found = Evaluation(name=schema.name, version=subject.version, cases=cases.total)
    if not cases.total:
        return found
    if not await model_workers.running(session, schema.id):
        found.warning = f"no worker with a model is running, so no case is being scored: {model_workers.HOW_TO_START}"

    replaced = await score_jobs.in_use(session, schema) if against is None else against
    replaced = [each for each in replaced if each != subject.version]
    shown = replaced if against and replaced else [previous, *replaced]
    baselines = [[_Subject(each, known[each].sha256)] for each in dict.fromkeys(shown) if each and each in known]
    for model, model_name in (await model_workers.models(session, schema.id)).items():
        for baseline in baselines or [[]]:
            number = baseline[0].version if baseline else None
            blank = ScoreReport(model=model, model_name=model_name, baseline=number, state="ready", summary="")
            sides = [each.on(model, schema) for each in (subject, *baseline)]
            found.scores.append(await report(session, cases, blank, sides))

    found.pending = any(each.state == "pending" for each in found.scores)
    gated = [each for each in found.scores if each.baseline in replaced]
    title = f"{schema.name} {subject.version}" if subject.version else subject.title
    if worse := next((each for each in gated if each.verdict == "worse"), None):
        found.objection = f"{title} is {worse.summary}"
    elif unknown := next((each for each in gated if each.state != "ready"), None):
        cause = unknown.summary + (f"; {found.warning}" if found.warning else "")
        found.objection = f"{title} is not yet compared with {unknown.baseline}: {cause}"
    return found


async def report(
    session: AsyncSession, cases: CountedCases, blank: ScoreReport, subjects: list[ScoreSubject]
) -> ScoreReport:
    """Fills in a report on the first subject, beside the second if there is one. Do not change it: it may be cached."""
    jobs, unfinished = list[ScoreJob](), list[tuple[ScoreState, str]]()
    for subject in subjects:
        query = select(ScoreJob).filter_by(schema_id=cases.schema.id, sha256=subject.sha256, model=subject.model)
        job = await session.scalar(query)
        done = await session.scalar(select(func.count()).where(Prediction.job_id == job.id)) if job else 0
        command = subject.command
        if job and done == cases.total:
            jobs.append(job)
        elif job and job.pending:
            unfinished.append(("pending", f"{subject.title} is being scored ({done:,} of {cases.total:,} cases)"))
        elif job and job.error:
            unfinished.append(("failed", f"scoring {subject.title} failed: {job.error}; '{command}' tries again"))
        else:
            unfinished.append(("not_scored", f"{subject.title} is not scored on all the cases; run '{command}'"))
    if unfinished:
        state, summary = min(unfinished, key=lambda each: each[0] == "pending")
        return replace(blank, state=state, summary=summary)

    key = cases.digest, cases.schema.id, blank.schema, blank.model_name, *subjects, *(job.release for job in jobs)
    if (found := _cache.pop(key, None)) is None:
        if (found := await _measure(session, cases, blank, subjects, jobs)) is None:
            return replace(blank, state="pending", summary="the cases have just changed")
        if len(_cache) >= CACHED_REPORTS:
            del _cache[next(iter(_cache))]
    _cache[key] = found
    return found


async def _measure(
    session: AsyncSession, cases: CountedCases, blank: ScoreReport, subjects: list[ScoreSubject], jobs: list[ScoreJob]
) -> ScoreReport | None:
    """Returns None if the cases changed after they were counted."""
    query = select(LabelledText).where(LabelledText.schema_id == cases.schema.id, score_jobs.IS_CASE)
    rows = (await session.scalars(query.order_by(LabelledText.id))).all()
    if sha256_hex(repr([(row.sha256, row.version_id) for row in rows]).encode()) != cases.digest:
        return None
    runs = []
    for subject, job in zip(subjects, jobs, strict=True):
        stored = select(Prediction.case_id, Prediction.extraction).where(Prediction.job_id == job.id)
        extractions = dict((await session.execute(stored)).all())
        if any(row.id not in extractions for row in rows):
            return None
        schema = (await score_jobs.read_subject(session, job)).schema
        runs.append(ScoredRun(subject.title, schema, [extractions[row.id] for row in rows]))
    labelled_for = await references.sources(session, {row.version_id for row in rows})
    scored = [ScoredCase(row.line, row.version_id) for row in rows]
    return await asyncio.to_thread(compare, blank, scored, labelled_for, runs)
