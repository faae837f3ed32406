"""The page that starts and follows a schema's training jobs."""

from litestar.params import FromPath

from maskwire.resources.training import MAX_CLOUD_EXAMPLES, TrainingRequest
from registry.api.routing import Db, Session
from registry.evaluation import reports
from registry.schemas import versions
from registry.training import requests, trainers
from registry.ui import forms
from registry.ui.pages import for_authors
from registry.ui.request_context import Html, InjectedContext, redirect_to

JOBS_SHOWN = 10
_TRAINING = "/schemas/{name:str}/training"


@for_authors.get(_TRAINING)
async def training_page(session: Session, context: InjectedContext, name: FromPath[str]) -> Html:
    version = await versions.describe(session, name, context.query["version"] or versions.LATEST)
    running = await trainers.running(session)
    jobs = await requests.list_all(session, name, context.after, JOBS_SHOWN)
    newest = next((job for job in jobs.items[:1] if job.published), None)
    evaluation = newest and await reports.evaluate(session, name, str(newest.published), [newest.version])
    return context.page(
        "training",
        version=version,
        jobs=jobs,
        evaluation=evaluation,
        bases=trainers.bases_of(running),
        no_trainer=trainers.NONE_RUNNING,
        most_written=MAX_CLOUD_EXAMPLES if any(each.has_cloud for each in running) else 0,
    )


@for_authors.post(_TRAINING)
async def start_training(db: Db, context: InjectedContext, name: FromPath[str]) -> Html:
    form = context.form
    values = {"version": form["version"], "base": form.text("base"), "write_examples": form.number("write_examples")}
    await requests.start(db, context.actor, name, forms.body(TrainingRequest, values))
    return redirect_to("schemas", name, "training")


@for_authors.post(f"{_TRAINING}/cancellation")
async def cancel_training(db: Db, context: InjectedContext, name: FromPath[str]) -> Html:
    async with db.write() as session:
        await requests.cancel(session, context.actor, name, context.form.number("job"))
    return redirect_to("schemas", name, "training")
