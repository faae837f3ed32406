"""The page on which an author goes through the cases that devices reported, least certain first."""

import asyncio
from contextlib import suppress
from typing import cast, get_args

import msgspec
from litestar.params import FromPath

from maskwire.extraction_tasks import Extraction
from maskwire.inspection.field_tree import field_tree
from maskwire.resources.uplink import CaseState, CaseVerdict
from registry.api.routing import Db
from registry.db.database import Database
from registry.db.tables.uplink import ReviewCase
from registry.errors import InvalidRequestError, NotFoundError
from registry.jobs import republishing
from registry.review import deletion, rows, verdicts
from registry.schemas import references, versions
from registry.ui.pages import for_authors
from registry.ui.playground_editor import PlaygroundEditor
from registry.ui.request_context import Html, InjectedContext, RequestContext, redirect_to

MAX_FORM_BYTES = 4 * 1024 * 1024
UPCOMING = 8

_REVIEW = "/schemas/{name:str}/review"


@for_authors.get(_REVIEW)
async def review_page(db: Db, context: InjectedContext, name: FromPath[str]) -> Html:
    return await _page(db, context, name, context.query.number("case"))


@for_authors.post(f"{_REVIEW}/corrections", request_max_body_size=MAX_FORM_BYTES)
async def mend_value(db: Db, context: InjectedContext, name: FromPath[str]) -> Html:
    editor = await _mended(db, context, name)
    editor.apply_button(context.form)
    return await _page(db, context, name, context.form.number("case"), editor)


@for_authors.post(f"{_REVIEW}/verdicts", request_max_body_size=MAX_FORM_BYTES)
async def give_verdict(db: Db, context: InjectedContext, name: FromPath[str]) -> Html:
    form, case_id = context.form, context.form.number("case")
    if (verdict := cast(CaseVerdict, form["verdict"])) not in get_args(CaseVerdict):
        raise InvalidRequestError("the form has no verdict")
    document = (await _mended(db, context, name)).document() if verdict == "accept" else None
    async with db.write() as session:
        case_id = (await verdicts.decide(session, context.actor, name, case_id, verdict, document)).id
    then = {"case": case_id} if verdict == "reopen" else {"case": form.number("next"), "judged": case_id}
    return redirect_to("schemas", name, "review", state=form["state"], **then)


@for_authors.post(f"{_REVIEW}/deletion")
async def delete_case(db: Db, context: InjectedContext, name: FromPath[str]) -> Html:
    async with db.write() as session:
        await deletion.delete_cases(session, context.actor, name, context.form.number("case"))
    return redirect_to("schemas", name, "review", state=context.form["state"], case=context.form.number("next"))


@for_authors.post(f"{_REVIEW}/publication")
async def publish_accepted(db: Db, context: InjectedContext, name: FromPath[str]) -> Html:
    async with db.write() as session:
        job = await republishing.publish_reviewed(session, context.actor, name)
    return redirect_to("schemas", name, "jobs", job.id)


async def _editor(db: Database, name: str, row: ReviewCase, extraction: Extraction) -> PlaygroundEditor:
    async with db.read() as session:
        latest = await versions.find(session, name, versions.LATEST)
        schema = (await references.sources(session, [latest.id]))[latest.id]
    # A browser drops these two from a page, and a selection would then count other positions than the spans do.
    text = rows.report_of(row).text.replace("\r", " ").replace("\0", " ")
    return PlaygroundEditor(await asyncio.to_thread(lambda: field_tree(*schema.load())), text, extraction)


async def _mended(db: Database, context: RequestContext, name: str) -> PlaygroundEditor:
    try:
        extraction = msgspec.json.decode(context.form["extraction"], type=Extraction)
    except msgspec.DecodeError:
        raise InvalidRequestError("the form is not complete; reload the page") from None
    async with db.read() as session:
        row = await verdicts.find(session, await versions.find_schema(session, name), context.form.number("case"))
    editor = await _editor(db, name, row, extraction)
    await asyncio.to_thread(editor.apply_typed, context.form)
    return editor


async def _page(
    db: Database, context: RequestContext, name: str, case_id: int, editor: PlaygroundEditor | None = None
) -> Html:
    """Shows the case `case_id`, or the first one if that has gone."""
    if (state := context.form["state"] or context.query["state"] or "waiting") not in get_args(CaseState):
        raise InvalidRequestError(f"state must be one of {', '.join(get_args(CaseState))}")
    async with db.read() as session:
        schema, shown, judged = await versions.find_schema(session, name), [], None
        with suppress(NotFoundError):
            shown.append(await verdicts.find(session, schema, case_id))
        with suppress(NotFoundError):
            judged = await verdicts.find(session, schema, context.query.number("judged"))
        shown += await verdicts.following(session, schema, state, shown[0] if shown else None, UPCOMING + (not shown))
        counts = await verdicts.counts(session, schema)
        to_remove = await deletion.count_in(session, await versions.find(session, schema.name, versions.LATEST))
    if shown and editor is None:
        async with db.write() as session:
            verdicts.record_read(session, context.actor, name, shown)
        editor = await _editor(db, name, shown[0], rows.extraction_of(shown[0]))
    editor_rows, pieces = await asyncio.to_thread(lambda: (editor.rows(), editor.pieces())) if editor else ([], [])
    return context.page(
        "review",
        schema=schema,
        state=state,
        cases=list(map(rows.describe, shown)),
        judged=judged,
        counts=counts,
        to_remove=to_remove,
        rows=editor_rows,
        pieces=pieces,
        extraction=msgspec.json.encode(editor.extraction).decode() if editor else "",
    )
