"""The first page: how the fleet is, and what to do next."""

from litestar import get

from registry import audit, rollouts
from registry.api.routing import Db
from registry.schemas import versions, vocabularies
from registry.tokens import Role
from registry.ui import census
from registry.ui.visits import Html, Pages, Visit

SHOWN = 6


@get("/")
async def overview_page(db: Db, visit: Visit) -> Html:
    async with db.read() as session:
        schemas = await versions.list_schemas(session, 0, SHOWN, "", False)
        return visit.page(
            "overview",
            schemas=schemas,
            spread=await census.spread(session, [each.name for each in schemas.items]),
            counts=await census.count_by_status(session),
            has_vocabulary=bool((await vocabularies.list_all(session, 0, 1)).items),
            entries=(await audit.list_all(session, 0, SHOWN, "", "", "")).items if visit.can(Role.ADMIN) else [],
            rollouts=(await rollouts.list_all(session, 0, SHOWN)).items,
        )


PAGES = [Pages(Role.READER, [overview_page])]
