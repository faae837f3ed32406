"""The pages for a schema's labelled cases, its draft examples, and the scoring of a version."""

import base64

from litestar.params import FromPath

from maskwire.resources.evaluation import MAX_CASES_BYTES
from maskwire.versioning.examples import ExamplesChange
from registry.api.routing import Db
from registry.db.database import Database
from registry.db.tables.evaluation import LabelUse
from registry.errors import ConflictError, InvalidRequestError
from registry.evaluation import case_files, labelled_texts, reports, score_jobs
from registry.jobs import republishing
from registry.schemas import references, versions
from registry.ui.pages import for_authors, for_readers
from registry.ui.request_context import PAGE_ITEMS, Html, InjectedContext, RequestContext, redirect_to

_CASES = "/schemas/{name:str}/cases"
_DRAFTS = "/schemas/{name:str}/drafts"


@for_authors.get(_CASES)
async def cases_page(db: Db, context: InjectedContext, name: FromPath[str]) -> Html:
    return await _cases_page(db, context, name)


# The file comes as Base64, which URL encoding makes larger again.
@for_authors.post(_CASES, request_max_body_size=2 * MAX_CASES_BYTES)
async def upload_cases(db: Db, context: InjectedContext, name: FromPath[str]) -> Html:
    async with db.read() as session:
        version = await versions.find(session, name, versions.LATEST)
        schema = (await references.sources(session, [version.id]))[version.id]
    try:
        data = base64.b64decode(context.form["content"], validate=True)
    except ValueError:
        data = b""
    if not data:
        raise InvalidRequestError("choose a file that is not empty")
    file_name = context.form.filter("file_name") or "the file"
    cases, notes = await case_files.read(data, file_name, schema, context.form.text("encoding"))
    replace = bool(context.form["replace"])
    change = await labelled_texts.add(db, context.actor, name, version.version, LabelUse.CASE, cases, replace=replace)
    return await _cases_page(db, context, name, change=change, notes=notes)


@for_authors.post(f"{_CASES}/removal")
async def remove_cases(db: Db, context: InjectedContext, name: FromPath[str]) -> Html:
    only = None if context.form["all"] else context.form.number("id")
    async with db.write() as session:
        await labelled_texts.remove(session, context.actor, name, LabelUse.CASE, only)
    return redirect_to("schemas", name, "cases", after=context.form.number("after"))


@for_authors.post(f"{_DRAFTS}/removal")
async def remove_draft(db: Db, context: InjectedContext, name: FromPath[str]) -> Html:
    async with db.write() as session:
        await labelled_texts.remove(session, context.actor, name, LabelUse.DRAFT, context.form.number("id"))
    return redirect_to("playground", name)


@for_authors.post(f"{_DRAFTS}/publication")
async def publish_drafts(db: Db, context: InjectedContext, name: FromPath[str]) -> Html:
    """Publishes the latest version again with the drafts among its examples. They stay drafts if that is refused."""
    async with db.write() as session:
        if not (drafts := await labelled_texts.read_drafts(session, (await versions.find_schema(session, name)).id)):
            raise ConflictError("there are no draft examples to publish")
        change, reason = ExamplesChange.of(drafts, add=True), f"Examples from the playground: {len(drafts):,}"
        job = await republishing.publish_examples(session, context.actor, name, change, reason)
    return redirect_to("schemas", name, "jobs", job.id)


@for_readers.post("/schemas/{name:str}/scores")
async def start_scoring(db: Db, context: InjectedContext, name: FromPath[str]) -> Html:
    async with db.write() as session:
        [version] = await score_jobs.request(session, name, [context.form["version"]])
    return redirect_to("schemas", name, "versions", version)


async def _cases_page(db: Database, context: RequestContext, name: str, **outcome: object) -> Html:
    async with db.read() as session:
        cases = await labelled_texts.list_all(session, name, LabelUse.CASE, context.after, PAGE_ITEMS)
        evaluation = await reports.evaluate(session, name, versions.LATEST)
    return context.page("cases", 200, name=name, cases=cases, evaluation=evaluation, **{"change": None} | outcome)
