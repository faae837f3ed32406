"""The pages for the fleet and for one device."""

from litestar.params import FromPath
from sqlalchemy import false

from maskwire.protocol.definitions import InvalidNameError
from maskwire.resources.devices import LabelChanges
from maskwire.resources.labels import format_label
from maskwire.resources.rollouts import PinRequest
from registry import rollouts
from registry.api.routing import Db, Session
from registry.auth import teams
from registry.errors import ConflictError
from registry.fleet import device_pins, devices
from registry.monitoring import fleet_stats
from registry.training import adapter_use
from registry.ui import forms, rendering
from registry.ui.pages import for_admins, for_operators, for_readers
from registry.ui.request_context import PAGE_ITEMS, Html, InjectedContext, redirect_to

_DEVICE = "/fleet/{device:str}"


@for_readers.get("/fleet")
async def fleet_page(session: Session, context: InjectedContext) -> Html:
    search, label, schema, version = map(context.query.filter, ("search", "label", "schema", "version"))
    # The form names the schema whose versions it offered. Another schema's version means nothing.
    if offered := context.query["versions_of"]:
        return rendering.redirect(context.here(versions_of=None, version=version if offered == schema else None))
    try:
        filters, problem = fleet_stats.device_filters(search, label, schema, version), None
    except InvalidNameError as error:
        filters, problem = [false()], str(error)
    status = await fleet_stats.status_filter(session, context.query.filter("status"))
    spread = everywhere = await fleet_stats.count_by_version(session)
    if filters or context.query.filter("status"):
        spread = await fleet_stats.count_by_version(session, None, status, *filters)
    return context.page(
        "fleet",
        devices=await devices.list_all(session, context.after, PAGE_ITEMS, None, status, *filters),
        counts=await fleet_stats.count_by_status(session, *filters),
        spread=spread,
        everywhere=everywhere,
        automatic=devices.AUTOMATIC_LABELS,
        is_filtered=bool(filters),
        problem=problem,
    )


@for_readers.get(_DEVICE)
async def device_page(session: Session, context: InjectedContext, device: FromPath[str]) -> Html:
    row = await devices.find(session, device)
    found, state = await devices.describe(session, row), devices.current_state(row)
    shadows = {name: each.shadow.version for name, each in state.schemas.items() if each.shadow} if state else {}
    editable = devices.editable_labels(found.labels)
    return context.page(
        "device",
        device=found,
        editable=editable,
        lines="\n".join(format_label(key, value) for key, value in editable.items()),
        shadows=shadows,
        uses=adapter_use.describe_use(devices.last_report(row)),
        teams=sorted(await teams.all_names(session)) if context.can("admin") and not context.team else [],
        pins={pin.name: pin for pin in found.pins},
        offered=await device_pins.offered_versions(session, found),
    )


@for_operators.post(f"{_DEVICE}/pins")
async def pin_device(db: Db, context: InjectedContext, device: FromPath[str]) -> Html:
    request = forms.body(PinRequest, {"version": context.form["version"], "device": device})
    async with db.write() as session:
        made = await rollouts.pin(session, context.actor, context.form["schema"], request)
        if made.warnings and not context.form["despite_failures"]:
            raise ConflictError(f"{'; '.join(made.warnings)}. To pin it anyway, tick the box")
    return redirect_to("fleet", device, done="pinned_device")


@for_operators.post(f"{_DEVICE}/pins/removals")
async def unpin_device(db: Db, context: InjectedContext, device: FromPath[str]) -> Html:
    async with db.write() as session:
        await devices.find(session, device)
        await rollouts.unpin(session, context.actor, context.form["schema"], context.form.number("pin"))
    return redirect_to("fleet", device, done="unpinned_device")


@for_operators.post(f"{_DEVICE}/labels")
async def set_labels(db: Db, context: InjectedContext, device: FromPath[str]) -> Html:
    # Save only the difference from what the form showed, to keep a label that someone else has set meanwhile.
    shown, wanted = context.form.labels("shown"), context.form.labels("labels")
    changes = {key: wanted.get(key) for key in shown | wanted if wanted.get(key) != shown.get(key)}
    async with db.write() as session:
        await devices.relabel(session, context.actor, device, forms.body(LabelChanges, {"labels": changes}).labels)
    return redirect_to("fleet", device, done="labels")


@for_admins.post(f"{_DEVICE}/team")
async def move_device(db: Db, context: InjectedContext, device: FromPath[str]) -> Html:
    async with db.write() as session:
        await devices.move(session, context.actor, device, context.form.text("team"))
    return redirect_to("fleet", device, done="moved")


@for_operators.post(f"{_DEVICE}/revocation")
async def revoke_device(db: Db, context: InjectedContext, device: FromPath[str]) -> Html:
    async with db.write() as session:
        await devices.revoke(session, context.actor, device)
    return redirect_to("fleet", device, done="revoked")
