"""The playground: try a version on a text, correct the values, and save them as an example or a labelled case."""

import asyncio

import msgspec
from litestar.params import FromPath

from maskwire.extraction_tasks import Extraction
from maskwire.inspection.field_tree import field_tree
from maskwire.labels.examples import Example, example_from_json
from maskwire.resources.common import MAX_PAGE_ITEMS
from registry.api.routing import Db, Session
from registry.db.database import Database
from registry.db.tables.evaluation import LabelUse
from registry.errors import InvalidRequestError
from registry.evaluation import labelled_texts, model_workers, playground
from registry.schemas import references, versions
from registry.ui.pages import for_authors, for_readers
from registry.ui.playground_editor import PlaygroundEditor
from registry.ui.request_context import PAGE_ITEMS, Html, InjectedContext, RequestContext

WAIT_SECONDS = 2.0
MAX_FORM_BYTES = 4 * 1024 * 1024

_PLAYGROUND = "/playground/{name:str}"


@for_readers.get("/playground")
async def choose_schema_to_try(session: Session, context: InjectedContext) -> Html:
    found = await versions.list_schemas(session, context.after, MAX_PAGE_ITEMS, "", False)
    return context.page("playground_choice", schemas=found)


@for_readers.get(_PLAYGROUND)
async def playground_page(db: Db, context: InjectedContext, name: FromPath[str]) -> Html:
    return await _page(db, context, name)


@for_readers.post(_PLAYGROUND, request_max_body_size=MAX_FORM_BYTES)
async def extract_text(db: Db, context: InjectedContext, name: FromPath[str]) -> Html:
    """Sends the text to a worker. If its answer takes long, the page asks again with the ticket."""
    typed = _labelled(context, None)
    if not (ticket := context.form["ticket"]):
        async with db.read() as session:
            version = await versions.find(session, name, _version(context))
        ticket = await playground.submit(db, version.id, typed.text, typed.to_json().get("reference_time"))
    extraction, progress = await playground.wait(db, ticket, WAIT_SECONDS)
    if extraction is None:
        return await _page(db, context, name, ticket=ticket, progress=progress)
    return await _page(db, context, name, await _editor(db, context, name, extraction))


@for_readers.post(f"{_PLAYGROUND}/corrections", request_max_body_size=MAX_FORM_BYTES)
async def correct_value(db: Db, context: InjectedContext, name: FromPath[str]) -> Html:
    editor = await _corrected(db, context, name)
    editor.apply_button(context.form)
    return await _page(db, context, name, editor)


@for_authors.post(f"{_PLAYGROUND}/saving", request_max_body_size=MAX_FORM_BYTES)
async def save_text(db: Db, context: InjectedContext, name: FromPath[str]) -> Html:
    editor = await _corrected(db, context, name)
    use = LabelUse.CASE if context.form["use"] == LabelUse.CASE else LabelUse.DRAFT
    await labelled_texts.add(db, context.actor, name, _version(context), use, [_labelled(context, editor.document())])
    return await _page(db, context, name, editor, saved=use)


def _version(context: RequestContext) -> str:
    return context.form["version"] or context.query["version"] or versions.LATEST


def _labelled(context: RequestContext, document: object) -> Example:
    if not (text := context.form.text("text")):
        raise InvalidRequestError("type a text first")
    given = {"text": text, "document": document, "reference_time": context.form.text("reference_time")}
    return example_from_json(given, "this text")


async def _editor(db: Database, context: RequestContext, name: str, extraction: Extraction) -> PlaygroundEditor:
    async with db.read() as session:
        version = await versions.find(session, name, _version(context))
        schema = (await references.sources(session, [version.id]))[version.id]
    root = await asyncio.to_thread(lambda: field_tree(*schema.load()))
    return PlaygroundEditor(root, _labelled(context, None).text, extraction)


async def _corrected(db: Database, context: RequestContext, name: str) -> PlaygroundEditor:
    try:
        extraction = msgspec.json.decode(context.form["extraction"], type=Extraction)
    except msgspec.DecodeError:
        raise InvalidRequestError("the form is not complete; extract the text again") from None
    editor = await _editor(db, context, name, extraction)
    await asyncio.to_thread(editor.apply_typed, context.form)
    return editor


async def _page(
    db: Database, context: RequestContext, name: str, editor: PlaygroundEditor | None = None, **state: str
) -> Html:
    async with db.read() as session:
        schema = await versions.find_schema(session, name)
        version = await versions.find(session, name, _version(context))
        numbers = [each.version for each in await versions.all_of(session, schema) if not each.deleted_at]
        workers = await model_workers.running(session, schema.id)
        registered = await model_workers.registered_in_use(session, schema.id)
        counts = {use: await labelled_texts.count(session, schema.id, use) for use in LabelUse}
        drafts = await labelled_texts.list_all(session, name, LabelUse.DRAFT, context.after, PAGE_ITEMS)
    rows, pieces = await asyncio.to_thread(lambda: (editor.rows(), editor.pieces())) if editor else ([], [])
    return context.page(
        "playground",
        200,
        schema=schema,
        version=version.version,
        numbers=numbers[::-1],
        model=(model_workers.choose(workers, version.id).model_name or registered[0].name) if workers else None,
        how_to_start=model_workers.HOW_TO_START,
        counts=counts,
        drafts=drafts,
        editor=editor,
        rows=rows,
        pieces=pieces,
        extraction=msgspec.json.encode(editor.extraction).decode() if editor else "",
        **{"ticket": "", "saved": ""} | state,
    )
