"""Finds the pins that hold a device, and counts the devices that a pin can hold."""

from collections import defaultdict
from collections.abc import Sequence

import msgspec
from sqlalchemy import func, select
from sqlalchemy.ext.asyncio import AsyncSession

from maskwire.protocol.version_ranges import effective_range, range_accepts
from maskwire.resources.devices import DeviceInfo
from maskwire.resources.rollouts import PinInfo
from registry.db.tables.fleet import Deployment, Device
from registry.db.tables.rollouts import Pin
from registry.db.tables.schemas import Schema, Version
from registry.fleet.profiles import DeviceProfile
from registry.planning import selectors

OFFERED_VERSIONS = 30


def describe(name: str, row: Pin) -> PinInfo:
    return PinInfo(row.id, name, row.version.version, row.device, row.labels, row.pinned_by, row.created_at)


async def holding(session: AsyncSession, devices: Sequence[Device]) -> dict[str, list[PinInfo]]:
    """Returns, by device id, the one pin of each schema that decides the device's version."""
    query = select(Pin, Schema.name).join(Schema).where(Pin.device.is_(None) | Pin.device.in_(d.id for d in devices))
    # The order in which planning tries them.
    rows = (await session.execute(query.order_by(Schema.name, Pin.device.is_(None), Pin.id.desc()))).all()
    found: dict[str, list[PinInfo]] = defaultdict(list)
    for device in devices if rows else ():
        accepts, first = _accepts(device.report or device.enrolment), dict[str, PinInfo]()
        for pin, name in rows:
            if name not in first and pin.device in (None, device.id) and selectors.matches(pin.labels, device.labels):
                running = device.deployments[name].version if name in device.deployments else None
                if range_accepts(effective_range(accepts.get(name), running), pin.version.version):
                    first[name] = describe(name, pin)
        found[device.id] = [] if device.revoked_at else list(first.values())
    return found


async def count_matching(session: AsyncSession, pin: PinInfo) -> tuple[int, int]:
    """Counts the devices that have a pin's labels, and those of them that accept its version."""
    runs = (Deployment.device_number == Device.number) & (Deployment.name == pin.name)
    traits = func.coalesce(Device.profile, Device.report, Device.enrolment), Deployment.version
    query = select(*traits, func.count()).select_from(Device).outerjoin(Deployment, runs).group_by(*traits)
    matching = accepting = 0
    chosen = query.where(Device.revoked_at.is_(None), selectors.condition(pin.labels))
    for profile, running, count in await session.execute(chosen):
        matching += count
        accepting += count * range_accepts(effective_range(_accepts(profile).get(pin.name), running), pin.version)
    return matching, accepting


async def offered_versions(session: AsyncSession, device: DeviceInfo) -> dict[str, list[str]]:
    """Returns, for each of a device's schemas, the version that it runs and then the newest ones that it accepts."""
    age = func.row_number().over(partition_by=Version.schema_id, order_by=Version.id.desc()).label("age")
    live = select(Schema.name, Version.version, age).join(Version).where(Version.deleted_at.is_(None))
    ranked = live.where(Schema.name.in_(device.schemas)).subquery()
    offered = {name: [each.version] if each.version else [] for name, each in device.schemas.items()}
    for name, version, _ in await session.execute(
        select(ranked).where(ranked.c.age <= OFFERED_VERSIONS).order_by("age")
    ):
        running = device.schemas[name].version
        if version != running and range_accepts(effective_range(device.accepts.get(name), running), version):
            offered[name].append(version)
    return offered


def _accepts(message: bytes) -> dict[str, str]:
    return msgspec.json.decode(message, type=DeviceProfile).accepts
