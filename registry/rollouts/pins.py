"""Manages pins. A pin keeps devices on one version, whatever is rolled out or rolled back."""

from msgspec.structs import replace
from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncSession

from maskwire.protocol.definitions import MAX_SCHEMAS, one_line
from maskwire.protocol.version_ranges import effective_range, range_accepts
from maskwire.resources.rollouts import PinInfo, PinRequest, describe_pinned, describe_selector
from registry.auth import audit, teams
from registry.db import revisions
from registry.db.tables.fleet import Device, Rollout
from registry.db.tables.rollouts import Pin
from registry.errors import ConflictError, InvalidRequestError, NotFoundError
from registry.fleet import device_pins, devices
from registry.planning import decisions, selectors
from registry.rollouts import audiences, failures, starting
from registry.rollouts.subjects import stacks
from registry.schemas import versions

MAX_PINS = 1000
MAX_SEARCHED_ROLLOUTS = 100


async def pin(session: AsyncSession, actor: str, name: str, request: PinRequest) -> PinInfo:
    """Pins one device, or the devices with some labels. It replaces an earlier pin of the same device or labels."""
    if (request.device is None) == (not request.labels):
        raise InvalidRequestError("a pin needs either a device or labels, but not both")
    revision = await revisions.advance(session)
    if (await stacks.find(session, name)).model:
        raise InvalidRequestError(f"{name} is a model, which cannot be pinned: roll it out to the devices' labels")
    schema = await versions.find_schema(session, name)
    version = await versions.find_version(session, schema, request.version)
    await starting.newest_builds(session, schema, version)
    if refusal := await starting.why_not_sendable(session, name, version):
        raise ConflictError(refusal)
    device = None if request.device is None else await _check_device(session, request.device, name, request.version)
    labels = {key: sorted(set(values)) for key, values in request.labels.items()}
    labels = teams.within_team({}) if device else await teams.audience_selector(session, name, labels)

    existing = (await session.scalars(select(Pin).where(Pin.schema_id == schema.id))).all()
    replaced = [each for each in existing if (each.device, each.labels) == (device, labels)]
    if len(existing) - len(replaced) >= MAX_PINS:
        raise ConflictError(f"{name} has {MAX_PINS:,} pins, which is the limit: pin by label instead")
    for each in replaced:
        await session.delete(each)
    row = Pin(schema_id=schema.id, version=version, device=device, labels=labels, pinned_by=actor)
    session.add(row)
    await session.flush()
    schema.deployed_revision = revision
    audit.record(session, actor, "rollout.pin", name, version=version.version, device=device, labels=labels)
    await _add_to_history(session, row, "pinned", actor)
    info, warnings = device_pins.describe(name, row), await failures.warnings_for(session, name, version.version)
    matching, held = (1, 1) if device else await device_pins.count_matching(session, info)
    if not matching:
        warnings.append(f"no device matches {describe_selector(labels)}: the pin holds nothing until one does")
    elif held < matching:
        refusing = f"{matching - held:,} of the {matching:,} matching devices"
        warnings.append(f"the pin does not hold {refusing}, which do not accept {name} {version.version}")
    return replace(info, warnings=warnings, devices=held)


async def unpin(session: AsyncSession, actor: str, name: str, pin_id: int) -> PinInfo:
    """Removes a pin, and returns it."""
    revision = await revisions.advance(session)
    schema = await versions.find_schema(session, name)
    row = await session.get(Pin, pin_id) if 0 < pin_id < 2**53 else None
    if row is None or row.schema_id != schema.id:
        raise NotFoundError(f"{name} has no pin {pin_id}")
    if row.device is None:
        teams.check_controls(row.labels, f"pin {pin_id}")
    await session.delete(row)
    schema.deployed_revision = revision
    version = row.version.version
    audit.record(session, actor, "rollout.unpin", name, version=version, device=row.device, labels=row.labels)
    await _add_to_history(session, row, "unpinned", actor)
    return device_pins.describe(name, row)


async def list_pins(session: AsyncSession, name: str) -> list[PinInfo]:
    """Returns a schema's pins, oldest first."""
    schema = await versions.find_schema(session, name)
    rows = await session.scalars(select(Pin).where(Pin.schema_id == schema.id).order_by(Pin.id))
    return [device_pins.describe(name, row) for row in rows]


async def _add_to_history(session: AsyncSession, row: Pin, kind: str, actor: str) -> None:
    """Adds the change to the history of the newest rollout to these devices, because it changes whom that reaches."""
    newest = select(Rollout).where(Rollout.schema_id == row.schema_id, ~Rollout.restores).order_by(Rollout.id.desc())
    for rollout in (await session.scalars(newest.limit(MAX_SEARCHED_ROLLOUTS))).all():
        if row.device:
            is_reached = selectors.condition(rollout.labels, rollout.excluded)
            is_affected = bool(await session.scalar(select(Device.id).where(Device.id == row.device, is_reached)))
        else:
            is_affected = await audiences.overlaps(session, rollout, row.labels)
        if is_affected:
            whom = describe_pinned(row.device, row.labels)
            reason = f"{kind} by {actor}: {whom} {'to' if kind == 'pinned' else 'from'} {row.version.version}"
            decisions.add_to_history(session, rollout, kind, actor, one_line(reason))
            return


async def _check_device(session: AsyncSession, prefix: str, name: str, version: str) -> str:
    """Returns the device's id. Raises ConflictError if the pin would have no effect on it."""
    device = await devices.find(session, prefix)
    if device.revoked_at is not None:
        raise ConflictError(f"device {device.id} is revoked")
    if name not in device.deployments and len(device.deployments) >= MAX_SCHEMAS:
        raise ConflictError(f"device {device.id} has {MAX_SCHEMAS} schemas, which is the limit on one device")
    running = device.deployments[name].version if name in device.deployments else None
    accepted = effective_range(devices.last_message(device).accepts.get(name), running)
    if not range_accepts(accepted, version):
        raise ConflictError(f"device {device.id} accepts {name} {accepted}, so it would refuse {version}")
    return device.id
