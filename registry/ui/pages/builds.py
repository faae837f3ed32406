"""Vocabularies, and the builds of every version with their sizes."""

from litestar import get
from sqlalchemy import select

from maskwire.resources.core import MAX_PAGE_ITEMS, Page
from registry.api.routing import Db
from registry.database import page
from registry.schemas import builds, vocabularies
from registry.tables.schemas import Schema, Version
from registry.tokens import Role
from registry.ui import census
from registry.ui.visits import PAGE_ITEMS, Html, Pages, Visit


@get("/builds")
async def builds_page(db: Db, visit: Visit) -> Html:
    async with db.read() as session:
        known = await vocabularies.list_all(session, 0, MAX_PAGE_ITEMS)
        devices = await census.count_by_vocabulary(session)
        live = select(Version).where(Version.deleted_at.is_(None))
        rows, cursor = await page(session, live, Version.id, visit.after, PAGE_ITEMS, newest_first=True)
        named = select(Schema.id, Schema.name).where(Schema.id.in_({row.schema_id for row in rows}))
        names = dict((await session.execute(named)).all())
        built = await builds.describe(session, [row.id for row in rows])
    listed = [(names[row.schema_id], row.version, build) for row in rows for build in built[row.id]]
    unserved = sum(devices.values()) - sum(devices.get(each.fingerprint, 0) for each in known.items)
    return visit.page(
        "builds", vocabularies=known.items, devices=devices, unserved=unserved, builds=Page(listed, cursor)
    )


PAGES = [Pages(Role.READER, [builds_page])]
