"""The page that shows what devices counted for a schema, by version, model and day."""

from litestar.params import FromPath

from maskwire.resources.quality import DEFAULT_DAYS
from registry.api.routing import Session
from registry.monitoring import quality
from registry.ui import charts
from registry.ui.pages import for_readers
from registry.ui.request_context import Html, InjectedContext


@for_readers.get("/schemas/{name:str}/quality")
async def quality_page(session: Session, context: InjectedContext, name: FromPath[str]) -> Html:
    days = context.query.number("days") or DEFAULT_DAYS
    report = await quality.read(session, name, days, context.query["version"])
    return context.page("quality", report=report, days=days, series=charts.series(report), charts=charts.daily(report))
