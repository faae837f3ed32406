"""The pages that start, show, control and roll back rollouts, and that manage pins."""

from typing import Annotated

from litestar.params import FromPath, PathParameter

from maskwire.resources.common import MAX_PAGE_ITEMS
from maskwire.resources.rollouts import (
    DEFAULT_SOAK_SECONDS,
    DEFAULT_STAGES,
    ActionRequest,
    Gates,
    PinRequest,
    RollbackRequest,
    RolloutRequest,
    parse_stages,
)
from registry import rollouts
from registry.api.routing import Db, Session
from registry.db import revisions
from registry.db.tables.base import now
from registry.db.tables.fleet import RolloutState
from registry.errors import ConflictError, InvalidRequestError
from registry.monitoring import fleet_stats
from registry.schemas import versions
from registry.ui import charts, forms
from registry.ui.forms import FormFields
from registry.ui.pages import for_operators, for_readers
from registry.ui.request_context import PAGE_ITEMS, Html, InjectedContext, RequestContext, redirect_to

# A preview reads every device, so for a larger fleet it is not repeated at each change of the form.
MAX_EAGER_DEVICES = 5000

RolloutId = Annotated[int, PathParameter(ge=0, le=2**53)]
_ROLLOUT = "/rollouts/{rollout_id:int}"


@for_readers.get("/rollouts")
async def rollouts_page(session: Session, context: InjectedContext) -> Html:
    name, state = map(context.query.filter, ("name", "state"))
    found = await rollouts.list_all(session, context.after, PAGE_ITEMS, name, state)
    return context.page("rollouts", found=found, states=list(RolloutState))


@for_readers.get(_ROLLOUT)
async def rollout_page(session: Session, context: InjectedContext, rollout_id: RolloutId) -> Html:
    rollout = await rollouts.describe(session, rollout_id)
    samples = await rollouts.list_samples(session, rollout_id)
    rollback = None
    if rollout.id in {each.id for each in await rollouts.current_rollouts(session, rollout.name)}:
        rollback = await rollouts.preview_rollback(
            session, rollout.name, RollbackRequest(rollout=rollout.id, withdraw=True)
        )
    drawn = {"progress": charts.progress(rollout, samples), "gate_charts": charts.gates(rollout, samples)}
    return context.page("rollout", 200, rollout=rollout, rollback=rollback, now=now(), **drawn)


@for_operators.get("/rollouts/new")
async def new_rollout_page(db: Db, context: InjectedContext) -> Html:
    if not (name := context.query["name"]):
        async with db.read() as session:
            schemas = await versions.list_schemas(session, context.after, MAX_PAGE_ITEMS, "", False)
        return context.page("rollout_choice", schemas=schemas)
    stages = ", ".join(stage.title for stage in DEFAULT_STAGES)
    form = FormFields(name=name, version=context.query["version"] or versions.LATEST, stages=stages)
    form |= {"soak_seconds": str(DEFAULT_SOAK_SECONDS), "min_documents": str(Gates().min_documents)}
    return await _preview(db, context, form, asked=False)


@for_operators.post("/rollouts/new")
async def preview_rollout(db: Db, context: InjectedContext) -> Html:
    return await _preview(db, context, context.form, asked=True)


@for_operators.post("/rollouts")
async def start_rollout(db: Db, context: InjectedContext) -> Html:
    async with db.write() as session:
        started = await rollouts.start(session, context.actor, context.form["name"], _request(context.form))
    return redirect_to("rollouts", started)


@for_operators.post(f"{_ROLLOUT}/actions")
async def steer(db: Db, context: InjectedContext, rollout_id: RolloutId) -> Html:
    form = context.form
    request = forms.body(ActionRequest, {"action": form["do"], "reason": form["reason"], "stage": form.text("stage")})
    async with db.write() as session:
        await rollouts.apply_action(session, context.actor, rollout_id, request)
    return redirect_to("rollouts", rollout_id)


@for_operators.post(f"{_ROLLOUT}/rollback")
async def undo_rollout(db: Db, context: InjectedContext, rollout_id: RolloutId) -> Html:
    """Rolls back only to the versions that the page named, so a second click or an old page cannot go further."""
    request = forms.body(RollbackRequest, {"rollout": rollout_id, "reason": context.form["reason"], "withdraw": True})
    async with db.write() as session:
        await revisions.lock(session)
        name = (await rollouts.describe(session, rollout_id)).name
        if not set((await rollouts.preview_rollback(session, name, request)).returns) <= set(
            context.form["to"].split()
        ):
            raise ConflictError(f"the rollouts of {name} have changed since this page was shown; reload it")
        await rollouts.roll_back(session, context.actor, name, request)
    return redirect_to("rollouts", rollout_id, done="rolled_back")


@for_operators.post("/schemas/{name:str}/rollbacks")
async def roll_back_to(db: Db, context: InjectedContext, name: FromPath[str]) -> Html:
    form = context.form
    request = forms.body(
        RollbackRequest, {"to": form["to"], "labels": form.selector("labels"), "reason": form["reason"]}
    )
    async with db.write() as session:
        undone = await rollouts.roll_back(session, context.actor, name, request)
        if undone.warnings and not form["despite_failures"]:
            raise ConflictError(f"{'; '.join(undone.warnings)}. To send it anyway, tick the box")
    return redirect_to("rollouts", undone.id)


@for_operators.post("/schemas/{name:str}/pins")
async def pin(db: Db, context: InjectedContext, name: FromPath[str]) -> Html:
    values = {"version": context.form["version"], "device": context.form.text("device")}
    request = forms.body(PinRequest, {**values, "labels": context.form.selector("labels")})
    async with db.write() as session:
        await rollouts.pin(session, context.actor, name, request)
    return redirect_to("schemas", name, done="pinned")


@for_operators.post("/schemas/{name:str}/pins/removals")
async def unpin(db: Db, context: InjectedContext, name: FromPath[str]) -> Html:
    async with db.write() as session:
        await rollouts.unpin(session, context.actor, name, context.form.number("pin"))
    return redirect_to("schemas", name, done="unpinned")


async def _preview(db: Db, context: RequestContext, form: FormFields, *, asked: bool) -> Html:
    async with db.read() as session:
        form["version"] = (await versions.find(session, form["name"], form["version"])).version
        eager = (await fleet_stats.count_by_status(session))[""] <= MAX_EAGER_DEVICES
        preview = await rollouts.preview(session, form["name"], _request(form)) if asked or eager else None
        history = await versions.list_versions(session, form["name"], 0, PAGE_ITEMS, False, newest_first=True)
    numbers = dict.fromkeys([*(each.version for each in history.items), form["version"]])
    return context.page("rollout_form", form=form, preview=preview, eager=eager, numbers=numbers, defaults=Gates())


def _request(form: FormFields) -> RolloutRequest:
    values: dict[str, object] = {"version": form["version"], "labels": form.selector("labels")}
    if form["pace"] == "all":
        return forms.body(RolloutRequest, values | {"all": True})
    try:
        values["stages"] = parse_stages(form["stages"])
    except ValueError as error:
        raise InvalidRequestError(str(error)) from error
    values |= {name: form.text(name) for name in ("soak_seconds", "patience_seconds")}
    values["gates"] = {name: form.text(name) for name in Gates.__struct_fields__ if form.text(name)}
    return forms.body(RolloutRequest, values)
