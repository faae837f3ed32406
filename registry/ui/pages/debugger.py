"""The debugger, on the very bytes that devices get."""

from litestar import get, post
from litestar.params import FromPath

from maskwire.resources.core import MAX_PAGE_ITEMS
from registry import blobs
from registry.api.routing import Db
from registry.database import Database
from registry.errors import Conflict
from registry.schemas import versions, vocabularies
from registry.tables.fleet import Build
from registry.tokens import Role
from registry.ui import graphs, probing
from registry.ui.forms import Fields
from registry.ui.probe import Question
from registry.ui.visits import Html, Pages, Visit, Visitor

_DEBUGGER = "/debugger/{name:str}/{version:str}"


@get("/debugger")
async def choose_schema(db: Db, visit: Visit) -> Html:
    async with db.read() as session:
        found = await versions.list_schemas(session, visit.after, MAX_PAGE_ITEMS, "", False)
    return visit.page("debugger_choice", schemas=found)


@get(_DEBUGGER)
async def debugger_page(db: Db, visit: Visit, name: FromPath[str], version: FromPath[str]) -> Html:
    return await _explain(db, visit, name, version, Fields(build=visit.query["build"]))


@post(_DEBUGGER)
async def explain_text(db: Db, visit: Visit, name: FromPath[str], version: FromPath[str]) -> Html:
    return await _explain(db, visit, name, version, visit.form)


async def _explain(db: Database, visit: Visitor, name: str, version: str, asked: Fields) -> Html:
    text = asked["text"] + asked["append"]
    async with db.read() as session:
        found = await versions.describe(session, name, version, deleted=True)
        ready = {build.id: build for build in found.builds if build.sha256}
        if not ready:
            return visit.page("debugger", version=found, builds=[])
        build = ready.get(asked.number("build")) or next(iter(ready.values()))
        row = await session.get_one(Build, build.id)
        if (pack := await vocabularies.read_pack(session, row.vocabulary_id, row.format)) is None:
            raise Conflict(f"the registry has no pack of {build.vocabulary_name} in format {row.format}")
        question = Question(await blobs.read(session, str(build.sha256)), pack, text)
    answer, examples = await probing.ask(question)
    path = answer.explanation.path
    drawing = graphs.draw(answer.graph, answer.visited, path[-1].nodes if path else [])
    return visit.page(
        "debugger",
        version=found,
        builds=list(ready.values()),
        build=build,
        text=text,
        answer=answer,
        examples=examples,
        drawing=drawing,
        labels={node.id: node.label for node in answer.graph.nodes},
    )


PAGES = [Pages(Role.READER, [choose_schema, debugger_page, explain_text])]
