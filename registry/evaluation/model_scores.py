"""Scores a model on each schema's labelled cases, beside the models that it would replace.

A model can read texts as well as another, and still have lost the ability to call a function. The registry cannot tell
how applications use a schema, so it compares the two models in both ways.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncSession

from maskwire.resources.evaluation import Evaluation, ScoreReport
from registry.db.tables.evaluation import LabelledText
from registry.db.tables.models import StoredModel
from registry.db.tables.schemas import Schema
from registry.db.team_rows import acting_for
from registry.evaluation import model_workers, reports, score_jobs
from registry.evaluation.reports import ScoreSubject
from registry.models import entries

# If the model in use scores less than this with a schema as a function, nobody can be using that schema as one.
MIN_FUNCTION_F1 = 0.3
NO_WORKER = "no running worker can score a registered model: it needs the 'llama' extra, and MASKWIRE_MODEL_STORAGE"


class VersionInUse(NamedTuple):
    """A version that devices run, or None for devices with none. `model` is the hash of their file, if it is known."""

    name: str | None
    version: str | None
    model: str | None


class ModelComparison(Struct, frozen=True):
    """A version to score the model with, and the hash of a file to compare with. One with no name is unknown."""

    schema: str
    version: str
    baseline: str | None = None
    baseline_name: str | None = None

    @property
    def ways(self) -> list[str]:
        return ["", score_jobs.AS_FUNCTION] if self.baseline_name else [""]

    def files(self, model: StoredModel) -> dict[str, str]:
        """Returns the names of the models to score, by hash."""
        return {model.sha256: model.name} | (
            {self.baseline: self.baseline_name} if self.baseline and self.baseline_name else {}
        )


async def comparisons(
    session: AsyncSession, model: StoredModel, in_use: Iterable[VersionInUse]
) -> list[ModelComparison]:
    """Pairs each version that has cases with each model that runs it.

    If the registry has none of those files, the workers' own stand for them. If the devices run no version, each
    schema's latest stands for what they will run.
    """
    with_cases = select(Schema).where(Schema.id.in_(select(LabelledText.schema_id).where(score_jobs.IS_CASE)))
    latest = {each.name: each.latest for each in await session.scalars(with_cases) if each.latest}
    files, idle = defaultdict[tuple[str, str], set[str | None]](set), set[str | None]()
    for name, version, sha256 in in_use:
        (files[name, version] if name and version else idle).add(sha256)
    with acting_for(None):
        of_workers = await model_workers.own_models(session)
        known = of_workers | {each.sha256: each.name for each in reversed(await entries.list_live(session))}

    found = []
    for (name, version), running in sorted((files or dict.fromkeys(latest.items(), idle)).items()):
        if name in latest and running != {model.sha256}:
            others = {each for each in running if each and each != model.sha256}
            if not others & known.keys():
                others |= of_workers.keys() - {model.sha256}
            pairs = [ModelComparison(name, version, each, known.get(each)) for each in sorted(others)]
            unknown = [each for each in pairs if not each.baseline_name]
            found += [*(each for each in pairs if each.baseline_name), *unknown[:1]] or [ModelComparison(name, version)]
    return found


async def queue(session: AsyncSession, model: StoredModel, compared: Sequence[ModelComparison]) -> None:
    """Queues the scores that are missing or have failed."""
    for each in compared:
        schema = (await session.scalars(select(Schema).filter_by(name=each.schema))).one()
        await score_jobs.lock(session, schema.id)
        if version := (await score_jobs.scorable_versions(session, schema.id)).get(each.version):
            await score_jobs.queue_on(
                session, schema.id, [version.sha256 + way for way in each.ways], each.files(model)
            )


async def evaluate(session: AsyncSession, model: StoredModel, compared: Sequence[ModelComparison]) -> Evaluation:
    """Returns the scores. A fall is an objection, and so is anything that keeps the registry from seeing one."""
    found, counted, unmatched = Evaluation(name=model.name, version=None, cases=0), dict[str, int](), list[str]()
    matched = {(each.schema, each.version) for each in compared if each.baseline_name}
    for each in compared:
        schema = await session.scalar(select(Schema).filter_by(name=each.schema))
        if schema is None or not (cases := await reports.count_cases(session, schema)).total:
            continue
        if (version := (await score_jobs.scorable_versions(session, schema.id)).get(each.version)) is None:
            continue
        counted[schema.name], title = cases.total, f"{each.schema} {each.version}"
        if each.baseline and not each.baseline_name:
            lacking = f"devices run {title} on a model file that the registry lacks ({each.baseline[:12]})"
            if (each.schema, each.version) in matched:
                next(one for one in reversed(found.scores) if one.schema == title).notes.append(
                    f"not compared: {lacking}"
                )
                continue
            unmatched.append(lacking)
        command = f"maskwire model score {model.name}"
        blank = ScoreReport(
            model=model.sha256, model_name=model.name, baseline=each.baseline_name, state="ready", summary=""
        )
        for way in each.ways:
            subjects = [
                ScoreSubject(name, version.sha256 + way, file, command) for file, name in each.files(model).items()
            ]
            report = await reports.report(session, cases, replace(blank, schema=title + way), subjects)
            if not (way and _is_no_function(report)):
                found.scores.append(replace(report, notes=list(report.notes)))

    found.cases, found.pending = sum(counted.values()), any(each.state == "pending" for each in found.scores)
    unfinished = [each for each in found.scores if each.state != "ready"]
    if unfinished and not any(worker.fetches for worker in await model_workers.live(session)):
        found.warning = NO_WORKER
    if worse := next((each for each in found.scores if each.verdict == "worse"), None):
        found.objection = f"for {worse.schema}, {model.name} is {worse.summary}"
    elif unmatched:
        found.objection = f"{model.name} cannot be compared, because {unmatched[0]}: add it with 'maskwire model add'"
    elif unfinished:
        cause = found.warning or unfinished[0].summary
        found.objection = f"{model.name} has no score for {unfinished[0].schema} yet: {cause}"
    return found


def _is_no_function(report: ScoreReport) -> bool:
    before = report.overall and report.overall.baseline and report.overall.baseline.f1
    return report.state == "ready" and not (before and before.value >= MIN_FUNCTION_F1)
