"""The pages for schemas, their history and quality, and each version with its builds."""

import asyncio
import contextlib
from urllib.parse import quote

from litestar import Response
from litestar.params import FromPath

from maskwire.jsontools import jsontext
from maskwire.labels.example_checks import leaves
from maskwire.labels.examples import Example, parse_examples
from maskwire.resources.checks import Mode
from maskwire.resources.common import Page
from maskwire.resources.quality import DEFAULT_DAYS
from maskwire.resources.rollouts import RollbackRequest
from maskwire.resources.schemas import DEFAULT_DEPRECATION, SchemaUpdate, VersionUpdate
from registry import rollouts
from registry.api.routing import Db, Session
from registry.errors import ConflictError, NotFoundError
from registry.evaluation import reports
from registry.monitoring import drift, fleet_stats, quality
from registry.schemas import examples, lifecycle, versions, vocabularies
from registry.training import adapter_use
from registry.ui import charts, forms, json_display, rendering
from registry.ui.pages import for_authors, for_readers
from registry.ui.request_context import PAGE_ITEMS, Html, InjectedContext, redirect_to

_SCHEMA = "/schemas/{name:str}"
_VERSION = "/schemas/{name:str}/versions/{version:str}"


@for_readers.get("/schemas")
async def schemas_page(session: Session, context: InjectedContext) -> Html:
    found = await versions.list_schemas(session, context.after, PAGE_ITEMS, context.query.filter("search"), False)
    names = [each.name for each in found.items]
    spread = await fleet_stats.count_by_version(session, names)
    in_progress = await fleet_stats.rollouts_in_progress(session, names)
    return context.page("schemas", schemas=found, spread=spread, in_progress=in_progress)


@for_readers.get(_SCHEMA)
async def schema_page(session: Session, context: InjectedContext, name: FromPath[str]) -> Html:
    schema = await versions.describe_schema(session, name, deleted=True)
    history = await versions.list_versions(session, name, context.after, PAGE_ITEMS, True, newest_first=True)
    shares = (await fleet_stats.count_by_version(session, [name])).get(name, [])
    pins = await rollouts.list_pins(session, name) if schema.latest else []
    in_progress = await fleet_stats.rollouts_in_progress(session, [name])
    current, rollback = await rollouts.current_rollouts(session, name), None
    with contextlib.suppress(ConflictError, NotFoundError):
        rollback = (
            await rollouts.preview_rollback(session, name, RollbackRequest()) if context.can("operator") else None
        )
    deployed = {
        "in_progress": in_progress,
        "current": await rollouts.audiences_by_version(session, current),
        "failures": await rollouts.failures_by_version(session, name),
        "rollback": rollback,
        "seen": rollouts.stack_key(current),
    }
    return context.page(
        "schema", 200, schema=schema, history=history, shares=shares, pins=pins, modes=list(Mode), **deployed
    )


@for_readers.get(f"{_SCHEMA}/quality")
async def quality_page(session: Session, context: InjectedContext, name: FromPath[str]) -> Html:
    days = context.query.number("days") or DEFAULT_DAYS
    report = await quality.read(session, name, days, context.query["version"])
    return context.page("quality", report=report, days=days, series=charts.series(report), charts=charts.daily(report))


@for_readers.get(_VERSION)
async def version_page(session: Session, context: InjectedContext, name: FromPath[str], version: FromPath[str]) -> Html:
    found = await versions.describe(session, name, version, deleted=True)
    origin = await versions.read_origin(session, name, found.version, True) if found.language else None
    advice = None if found.deleted_at else await drift.advise(session, name, found.version)
    has_vocabulary = bool((await vocabularies.list_all(session, 0, 1)).items)
    text = json_display.indented(found.schema)
    shown = await asyncio.to_thread(_page_of_examples, await examples.read_bytes(session, found.id), context.after)
    facts = {"origin": origin, "drift": advice, "evaluation": await reports.evaluate(session, name, found.version)}
    failure = (await rollouts.failures_by_version(session, name, found.version)).get(found.version)
    return context.page(
        "version",
        200,
        version=found,
        failure=failure,
        text=text,
        examples=shown,
        adapter_users=await adapter_use.count_devices(session, found),
        has_vocabulary=has_vocabulary,
        **facts,
    )


@for_readers.get(f"{_VERSION}/examples")
async def download_examples(session: Session, name: FromPath[str], version: FromPath[str]) -> Response[bytes]:
    row = await versions.find(session, name, version)
    saved_as = f"attachment; filename*=UTF-8''{quote(f'{name}-{row.version}.jsonl', safe='')}"
    headers = rendering.HEADERS | {"Content-Disposition": saved_as, "Cache-Control": "no-store"}
    return Response(await examples.read_bytes(session, row.id), media_type="application/jsonl", headers=headers)


def _page_of_examples(data: bytes, after: int) -> Page[tuple[Example, list[tuple[str, str]]]]:
    """Returns some examples, each with the pointer and the JSON of its values."""
    lines, end = data.splitlines(), after + PAGE_ITEMS
    shown = parse_examples(b"\n".join(lines[after:end]))
    items = [(each, [(at, jsontext.dumps(value)) for at, value in leaves(each.document)]) for each in shown]
    return Page(items, end if end < len(lines) else None)


@for_authors.post(f"{_SCHEMA}/mode")
async def set_mode(db: Db, context: InjectedContext, name: FromPath[str]) -> Html:
    update = forms.body(SchemaUpdate, {"mode": context.form["mode"]})
    async with db.write() as session:
        await versions.find_schema(session, name, deleted=True)
        await lifecycle.set_mode(session, context.actor, name, update.mode)
    return redirect_to("schemas", name, done="mode")


@for_authors.post(f"{_VERSION}/deprecation")
async def deprecate(db: Db, context: InjectedContext, name: FromPath[str], version: FromPath[str]) -> Html:
    undo, note = context.form["undo"], context.form.text("deprecation") or DEFAULT_DEPRECATION
    update = forms.body(VersionUpdate, {"deprecation": None if undo else note})
    async with db.write() as session:
        await lifecycle.deprecate(session, context.actor, name, version, update.deprecation)
    return redirect_to("schemas", name, "versions", version, done="undeprecated" if undo else "deprecated")


@for_authors.post(f"{_VERSION}/deletion")
async def delete_version(db: Db, context: InjectedContext, name: FromPath[str], version: FromPath[str]) -> Html:
    async with db.write() as session:
        await lifecycle.delete(session, context.actor, name, version)
    return redirect_to("schemas", name, "versions", version, done="deleted")
