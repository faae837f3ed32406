"""The pages for publishing, dry runs and diffs. Each starts a job, and the job's page follows it until it ends."""

import asyncio
import base64
import re
from functools import partial
from typing import Annotated

from litestar.params import FromPath, PathParameter

from maskwire.jsontools import jsontext
from maskwire.labels.example_files import load_examples
from maskwire.protocol.definitions import MAX_EXAMPLES_BYTES
from maskwire.resources.schemas import MAX_SCHEMA_BYTES, PublishRequest
from maskwire.versioning.examples import ExamplesChange
from maskwire.versioning.submission import SubmittedSchema, refuse_oversized
from registry import jobs
from registry.api.routing import Db
from registry.errors import InvalidRequestError
from registry.evaluation import reports
from registry.monitoring import drift
from registry.schemas import publishing, references, versions
from registry.ui import editor, forms, json_display
from registry.ui.pages import for_authors, for_readers
from registry.ui.request_context import Html, InjectedContext, RequestContext, redirect_to

# URL encoding makes three bytes of most punctuation, and of every byte of Chinese. The examples are in Base64.
MAX_FORM_BYTES = 3 * MAX_SCHEMA_BYTES + 2 * MAX_EXAMPLES_BYTES


@for_readers.get("/publish")
async def publish_page(db: Db, context: InjectedContext) -> Html:
    name, number = context.query["name"], context.query["from"]
    async with db.read() as session:
        # The page must open even after the last version is deleted, because the author's draft is kept there.
        if name and not number:
            number = (await versions.describe_schema(session, name, deleted=True)).latest or ""
        base = await versions.describe(session, name, number, deleted=True) if name and number else None
        advised = await drift.advise(session, name, base.version) if base and context.query["advised"] else None
    text = ""
    if base:
        text = json_display.indented(advised.schema if advised and bytes(advised.schema) != b"null" else base.schema)
    return context.page("publish", name=name, text=text, base=base)


@for_readers.post("/publish/file", request_max_body_size=MAX_FORM_BYTES)
async def open_file(context: InjectedContext) -> Html:
    """Answers with the Publish page, whose script takes the file's text from it."""
    file = context.form["file_name"][:160]
    text, guessed = await asyncio.to_thread(editor.read_schema_file, _attached(context, "file"), file)
    return context.page("publish", name="", text="", base=None, opened=text, file=file, guessed=guessed)


@for_readers.post("/checks", request_max_body_size=MAX_FORM_BYTES)
async def dry_run(db: Db, context: InjectedContext) -> Html:
    name, base, request = await _read(context)
    text, change = await asyncio.to_thread(jsontext.dumps, request.schema), await _examples(db, context, name, request)
    order = jobs.CheckJob(name, text, request.version, examples=change, base=base)
    async with db.write() as session:
        await publishing.check_new_name(session, name)
        job = await jobs.start(session, order, context.actor)
    return redirect_to("schemas", name, "jobs", job.id)


@for_authors.post("/publish", request_max_body_size=MAX_FORM_BYTES)
async def publish_version(db: Db, context: InjectedContext) -> Html:
    name, base, request = await _read(context)
    draft = await asyncio.to_thread(SubmittedSchema.of, name, request.schema)
    change = await _examples(db, context, name, request)
    async with db.write() as session:
        await publishing.precheck(session, name, draft, None if change else request.version)
        order = jobs.PublishJob(name, draft.text, request.version, reason=request.reason, examples=change, base=base)
        job = await jobs.start(session, order, context.actor)
    return redirect_to("schemas", name, "jobs", job.id)


@for_readers.post("/schemas/{name:str}/diffs")
async def compare(db: Db, context: InjectedContext, name: FromPath[str]) -> Html:
    async with db.write() as session:
        old, new = [await versions.find(session, name, context.form[side], deleted=True) for side in ("old", "new")]
        job = await jobs.start(session, jobs.DiffJob(name, old.version, new.version), context.actor)
    return redirect_to("schemas", name, "jobs", job.id)


@for_readers.get("/schemas/{name:str}/jobs/{job_id:int}")
async def job_page(
    db: Db, context: InjectedContext, name: FromPath[str], job_id: Annotated[int, PathParameter(ge=0, le=2**53)]
) -> Html:
    async with db.read() as session:
        job = await jobs.describe(session, job_id)
        page = partial(context.page, "job", name=name, job=job, is_known=bool(await versions.lookup(session, name)))
        if not (job.result and (diff := job.result.diff)):
            return page(evaluation=await reports.evaluate_job(session, name, job))
        rows = [await versions.find(session, name, each, deleted=True) for each in (diff.old, diff.new)]
        old, new = [await versions.read_text(session, row.id) for row in rows]
    return page(lines=await asyncio.to_thread(json_display.compare, old, new))


async def _read(context: RequestContext) -> tuple[str, str, PublishRequest]:
    """Returns the form's name, its base and the rest."""
    name, form = context.form["name"].strip(), context.form
    # A draft that is published under another name has no base there.
    base = form.text("base") if form["base_name"] in ("", name) else None
    publishing.check_name_and_version(name, form.text("version"), base)
    refuse_oversized(form["schema"].encode())
    text = re.sub("^\ufeff", " ", form["schema"])  # a space keeps the columns of errors
    try:
        schema = await asyncio.to_thread(jsontext.loads, text)
    except jsontext.JSONTextError as error:
        raise editor.SchemaSyntaxError(error, text) from None
    values = {"schema": schema, "version": form.text("version"), "reason": form.text("reason")}
    return name, base or publishing.NO_BASE, forms.body(PublishRequest, values)


def _attached(context: RequestContext, field: str) -> bytes:
    try:
        return base64.b64decode(context.form[f"{field}_data"], validate=True)
    except ValueError:
        file = context.form[f"{field}_name"][:160]
        raise InvalidRequestError(f"{file} did not arrive whole: choose it again") from None


async def _examples(db: Db, context: RequestContext, name: str, request: PublishRequest) -> ExamplesChange | None:
    """Reads the form's file of examples. Returns None if the version keeps the current ones."""
    action, file = context.form["examples_action"], context.form["examples_name"][:160]
    if action == "remove":
        return ExamplesChange.of([], add=False)
    if not file:
        if action == "replace":
            raise InvalidRequestError("choose the file of examples that replace the current ones")
        return None
    data = _attached(context, "examples")
    draft = await asyncio.to_thread(SubmittedSchema.of, name, request.schema)
    async with db.read() as session:
        text = await references.with_references(session, draft, await references.resolve(session, draft))

    def read() -> ExamplesChange:
        remarks = list[str]()
        if not (examples := load_examples(data, file, *text.load(), warn=remarks.append)):
            raise InvalidRequestError(f"{file} has no examples")
        return ExamplesChange.of(examples, add=action != "replace", remarks=remarks)

    return await asyncio.to_thread(read)
