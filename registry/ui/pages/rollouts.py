"""The pages that start, show, control and roll back rollouts, and that manage pins."""

from typing import Annotated, get_args

from litestar.params import FromPath, PathParameter
from sqlalchemy import func, select

from maskwire.resources.access import TEAM_LABEL
from maskwire.resources.common import MAX_PAGE_ITEMS
from maskwire.resources.rollouts import (
    DEFAULT_SOAK_SECONDS,
    DEFAULT_STAGES,
    ActionRequest,
    Gates,
    PinRequest,
    RecordState,
    RollbackRequest,
    RolloutInfo,
    RolloutRequest,
    parse_stages,
)
from registry import rollouts
from registry.api.routing import Db, Session
from registry.db import revisions
from registry.db.tables.base import now
from registry.db.tables.fleet import Device, RolloutState
from registry.errors import ConflictError, InvalidRequestError
from registry.planning import selectors
from registry.rollouts import views
from registry.rollouts.subjects import stacks
from registry.schemas import versions
from registry.ui import charts, forms
from registry.ui.forms import FormFields
from registry.ui.pages import for_operators, for_readers
from registry.ui.request_context import PAGE_ITEMS, Html, InjectedContext, RequestContext, redirect_to

# A preview reads every device, so for a larger fleet it is not repeated at each change of the form.
MAX_EAGER_DEVICES = 20_000
RECORDS_SHOWN = 5
_CHANGED = "the rollouts of {} have changed since this page was shown; reload it"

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
    records = await rollouts.list_devices(
        session, rollout_id, 0, RECORDS_SHOWN, "failed" if rollout.answers.failed else ""
    )
    current, rollback = await rollouts.current_rollouts(session, rollout.name), None
    if context.can("operator") and any(each.id == rollout.id for each in current):
        rollback = await rollouts.preview_rollback(
            session, rollout.name, RollbackRequest(rollout=rollout.id, withdraw=True)
        )
    # The next environment is probably one that still has another version.
    others = [each.labels for each in current if each.release != rollout.version and each.id < rollout.id]
    next_labels = next((each for each in others if selectors.intersection(each, rollout.labels) is None), {})
    next_labels = {key: values for key, values in next_labels.items() if key != TEAM_LABEL}
    drawn = {"progress": charts.progress(rollout, samples), "gate_charts": charts.gates(rollout, samples)}
    return context.page(
        "rollout", 200, rollout=rollout, records=records, rollback=rollback, next_labels=next_labels, now=now(), **drawn
    )


@for_readers.get(f"{_ROLLOUT}/devices")
async def rollout_devices_page(session: Session, context: InjectedContext, rollout_id: RolloutId) -> Html:
    found = await rollouts.list_devices(session, rollout_id, context.after, PAGE_ITEMS, context.query.filter("state"))
    rollout = views.summary(*await views.find(session, rollout_id))
    return context.page("rollout_devices", rollout=rollout, found=found, states=list(get_args(RecordState)))


@for_operators.get("/rollouts/new")
async def new_rollout_page(db: Db, context: InjectedContext) -> Html:
    if not (name := context.query["name"]):
        async with db.read() as session:
            schemas = await versions.list_schemas(session, context.after, MAX_PAGE_ITEMS, "", False)
        return context.page("rollout_choice", schemas=schemas)
    async with db.read() as session:
        is_model = (await stacks.find(session, name)).model is not None
    stages = ", ".join(stage.title for stage in DEFAULT_STAGES if not (stage.shadow and is_model))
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


@for_operators.post(f"{_ROLLOUT}/next")
async def start_next_rollout(db: Db, context: InjectedContext, rollout_id: RolloutId) -> Html:
    values = {
        "labels": context.form.selector("labels"),
        "reason": context.form["reason"].strip(),
        "follows": rollout_id,
    }
    async with db.write() as session:
        earlier, name = await views.find(session, rollout_id)
        request = forms.body(RolloutRequest, values | {"version": earlier.release})
        started = await rollouts.start(session, context.actor, earlier.user_name(name), request)
    return redirect_to("rollouts", started)


@for_operators.post(f"{_ROLLOUT}/rollback")
async def undo_rollout(db: Db, context: InjectedContext, rollout_id: RolloutId) -> Html:
    """Does only what the page said, so a second click or an old page cannot go further."""
    form = context.form
    request = forms.body(RollbackRequest, {"rollout": rollout_id, "reason": form["reason"], "withdraw": True})
    async with db.write() as session:
        name = views.summary(*await views.find(session, rollout_id)).name
        undone = await rollouts.roll_back(session, context.actor, name, request)
        if not undone.returns.keys() <= set(form["to"].split()) or (undone.withdrawn and not form["withdraw"]):
            raise ConflictError(_CHANGED.format(name))
    return _rolled_back(undone)


@for_operators.post("/schemas/{name:str}/rollbacks")
async def roll_back(db: Db, context: InjectedContext, name: FromPath[str]) -> Html:
    form = context.form
    request = forms.body(
        RollbackRequest, {"to": form.text("to"), "labels": form.selector("labels"), "reason": form["reason"]}
    )
    async with db.write() as session:
        await revisions.lock(session)
        if request.to is None and form["seen"] != rollouts.stack_key(await rollouts.current_rollouts(session, name)):
            raise ConflictError(_CHANGED.format(name))
        undone = await rollouts.roll_back(session, context.actor, name, request)
        if request.to and undone.warnings and not form["despite_failures"]:
            raise ConflictError(
                f"nothing was changed, because {'; '.join(undone.warnings)}. To send it anyway, tick the box"
            )
    return _rolled_back(undone)


@for_operators.post("/schemas/{name:str}/pins")
async def pin(db: Db, context: InjectedContext, name: FromPath[str]) -> Html:
    values = {"version": context.form["version"], "device": context.form.text("device")}
    request = forms.body(PinRequest, {**values, "labels": context.form.selector("labels")})
    async with db.write() as session:
        made = await rollouts.pin(session, context.actor, name, request)
    is_partial = any("does not hold" in warning for warning in made.warnings)
    return redirect_to(
        "schemas", name, done="pinned_none" if not made.devices else "pinned_some" if is_partial else "pinned"
    )


@for_operators.post("/schemas/{name:str}/pins/removals")
async def unpin(db: Db, context: InjectedContext, name: FromPath[str]) -> Html:
    async with db.write() as session:
        await rollouts.unpin(session, context.actor, name, context.form.number("pin"))
    return redirect_to("schemas", name, done="unpinned")


def _rolled_back(undone: RolloutInfo) -> Html:
    """The notice of success is left out if devices go to a version that has failed."""
    return redirect_to("rollouts", undone.id, done="" if undone.warnings else "rolled_back")


async def _preview(db: Db, context: RequestContext, form: FormFields, *, asked: bool) -> Html:
    async with db.read() as session:
        subject, earlier = await stacks.find(session, form["name"]), list[str]()
        if subject.model:
            form["version"] = subject.name
        else:
            form["version"] = (await versions.find(session, form["name"], form["version"])).version
            history = await versions.list_versions(session, form["name"], 0, PAGE_ITEMS, False, newest_first=True)
            earlier = [each.version for each in history.items]
        eager = (await session.scalar(select(func.max(Device.number))) or 0) <= MAX_EAGER_DEVICES
        preview = await rollouts.preview(session, form["name"], _request(form)) if asked or eager else None
        failures = await rollouts.failures_by_version(session, subject.stack)
    numbers = dict.fromkeys([*earlier, form["version"]])
    return context.page(
        "rollout_form",
        form=form,
        preview=preview,
        eager=eager,
        numbers=numbers,
        failures=failures,
        defaults=Gates(),
        is_model=subject.model is not None,
    )


def _request(form: FormFields) -> RolloutRequest:
    values: dict[str, object] = {"version": form["version"], "labels": form.selector("labels")}
    values["reason"] = form["reason"].strip()
    if form["pace"] == "all":
        return forms.body(RolloutRequest, values | {"all": True})
    try:
        values["stages"] = parse_stages(form["stages"])
    except ValueError as error:
        raise InvalidRequestError(str(error)) from error
    values |= {name: form.text(name) for name in ("soak_seconds", "patience_seconds")}
    values["gates"] = {name: form.text(name) for name in Gates.__struct_fields__ if form.text(name)}
    return forms.body(RolloutRequest, values)
