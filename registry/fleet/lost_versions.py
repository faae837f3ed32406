"""Remembers the version numbers that devices report and that a restored database lacks, so that they stay taken."""

from collections import defaultdict
from collections.abc import Mapping

import msgspec
from sqlalchemy import exists, func, select
from sqlalchemy.ext.asyncio import AsyncSession

from maskwire.protocol.definitions import MAX_COUNTED_VERSIONS, MAX_SCHEMAS
from registry.db.database import insert_if_new
from registry.db.tables.fleet import Device
from registry.db.tables.lost_versions import LostVersion
from registry.db.tables.schemas import Schema, Version
from registry.fleet.batches import DeviceRow
from registry.fleet.stored_reports import StoredReport

# Several times what one report can name. It keeps a faulty device from filling the table.
MAX_ROWS_PER_DEVICE = 4 * (MAX_SCHEMAS + MAX_COUNTED_VERSIONS)
_NAMES_PER_QUERY = 1000


class _Running(msgspec.Struct):
    version: str
    sha256: str


class _Counted(msgspec.Struct):
    schema: str
    version: str


class _Report(msgspec.Struct):
    """The parts of a report that name versions."""

    schemas: dict[str, _Running] = {}
    usage: list[_Counted] = []


async def record(session: AsyncSession, before: Mapping[DeviceRow, StoredReport]) -> None:
    """Stores the lost versions that devices newly report. `before` has each device's previous report."""
    new = {
        device: _reported_versions(device.report) - _reported_versions(previous.report)
        for device, previous in before.items()
        if device.report is not previous.report
    }
    wanted = sorted({(name, version) for named in new.values() for name, version, _ in named})
    known: set[tuple[str, str]] = set()
    for start in range(0, len(wanted), _NAMES_PER_QUERY):
        names, numbers = map(set, zip(*wanted[start : start + _NAMES_PER_QUERY], strict=True))
        query = select(Schema.name, Version.version).join(Version)
        rows = await session.execute(query.where(Schema.name.in_(names), Version.version.in_(numbers)))
        known.update((name, version) for name, version in rows)
    for device, named in new.items():
        if not (lost := sorted(each for each in named if each[:2] not in known)):
            continue
        stored = await session.scalar(select(func.count()).where(LostVersion.device_number == device.number)) or 0
        for name, version, artifact in lost[: max(0, MAX_ROWS_PER_DEVICE - stored)]:
            row = {"name": name, "version": version, "artifact": artifact, "vocabulary": device.vocabulary}
            await insert_if_new(session, LostVersion, device_number=device.number, **row)


async def find(session: AsyncSession, name: str) -> dict[str, set[tuple[str, str]]]:
    """Returns a schema's lost versions, each with the (vocabulary, artifact) pairs that devices ran for it.

    Revoked devices are ignored, so revoking one undoes a false report.
    """
    published = exists().where(Schema.name == name, Version.schema_id == Schema.id)
    query = (
        select(LostVersion.version, LostVersion.vocabulary, LostVersion.artifact)
        .join(Device)
        .where(LostVersion.name == name, Device.revoked_at.is_(None))
        .where(~published.where(Version.version == LostVersion.version))
    )
    found = defaultdict[str, set[tuple[str, str]]](set)
    for version, vocabulary, artifact in await session.execute(query.distinct()):
        found[version].update([(vocabulary, artifact)] if artifact else [])
    return dict(found)


def _reported_versions(payload: bytes | None) -> set[tuple[str, str, str]]:
    report = msgspec.json.decode(payload, type=_Report) if payload else _Report()
    running = {(name, each.version, each.sha256) for name, each in report.schemas.items()}
    return running | {(each.schema, each.version, "") for each in report.usage}
