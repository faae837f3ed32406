"""The pages for models, and the one that lists their vocabularies and every version's builds."""

from litestar.datastructures import State
from litestar.params import FromPath
from sqlalchemy import select

from maskwire.resources.common import MAX_PAGE_ITEMS, Page
from registry import rollouts
from registry.api.routing import Db, Session
from registry.db.database import fetch_page
from registry.db.tables.schemas import Schema, Version
from registry.models import entries
from registry.models.storage import NOT_SET_UP, required
from registry.monitoring import fleet_stats
from registry.schemas import builds, vocabularies
from registry.ui.pages import for_operators, for_readers
from registry.ui.request_context import PAGE_ITEMS, Html, InjectedContext, redirect_to


@for_readers.get("/builds")
async def builds_page(session: Session, context: InjectedContext) -> Html:
    known = await vocabularies.list_all(session, 0, MAX_PAGE_ITEMS)
    devices = await fleet_stats.count_by_vocabulary(session)
    live = select(Version).where(Version.deleted_at.is_(None))
    rows, cursor = await fetch_page(session, live, Version.id, context.after, PAGE_ITEMS, newest_first=True)
    named = select(Schema.id, Schema.name).where(Schema.id.in_({row.schema_id for row in rows}))
    names = dict((await session.execute(named)).all())
    built = await builds.describe(session, [row.id for row in rows])
    listed = [(names[row.schema_id], row.version, build) for row in rows for build in built[row.id]]
    unserved = sum(devices.values()) - sum(devices.get(each.fingerprint, 0) for each in known.items)
    return context.page(
        "builds", vocabularies=known.items, devices=devices, unserved=unserved, builds=Page(listed, cursor)
    )


@for_readers.get("/models")
async def models_page(session: Session, state: State, context: InjectedContext) -> Html:
    found = await entries.list_all(session, context.after, PAGE_ITEMS)
    return context.page("models", found=found, problem=None if state.model_storage else NOT_SET_UP)


@for_readers.get("/models/{name:str}")
async def model_page(session: Session, context: InjectedContext, name: FromPath[str]) -> Html:
    return context.page(
        "model",
        model=await entries.describe(session, await entries.find(session, name)),
        rollouts=await rollouts.list_all(session, context.after, PAGE_ITEMS, name),
        evaluation=await rollouts.score_model(session, name, {}, queue=False),
    )


@for_operators.post("/models/{name:str}/scores")
async def score_model(db: Db, context: InjectedContext, name: FromPath[str]) -> Html:
    async with db.write() as session:
        await rollouts.score_model(session, name, {}, queue=True)
    return redirect_to("models", name)


@for_operators.post("/models/{name:str}/removal")
async def remove_model(db: Db, state: State, context: InjectedContext, name: FromPath[str]) -> Html:
    async with db.write() as session:
        await entries.remove(session, required(state.model_storage), context.actor, name)
    return redirect_to("models")
