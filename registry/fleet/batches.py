"""Reads and writes devices in batches, as plain records, for the gateway.

The ORM would cost a fifth of the gateway's time, and one statement for each row.
"""

import functools
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import astuple
from sqlalchemy import (
    ColumnElement,
    Insert,
    Select,
    Table,
    TableValuedAlias,
    Update,
    bindparam,
    delete,
    func,
    insert,
    select,
    update,
)
from sqlalchemy.dialects.postgresql import ARRAY
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncSession

from maskwire.protocol.messages import Problem
from registry.db.tables.base import Base, now
from registry.db.tables.fleet import Deployment, Device
from registry.db.tables.rollouts import RolloutRecord
from registry.fleet import records
from registry.fleet.records import DeploymentRow, RecordRow

_DEVICES, _DEPLOYMENTS, _RECORDS = (
    Base.metadata.tables[kind.__tablename__] for kind in (Device, Deployment, RolloutRecord)
)

_Values = tuple[Any, ...]
# A row's values, by its primary key.
_Rows = dict[_Values, _Values]


class _ReportedProblems(Struct):
    problems: tuple[Problem, ...] = ()


class DeviceRow(Struct, eq=False):
    """One device. To change `labels` or `refused`, assign a new dict: a change in place is not saved."""

    number: int
    id: str
    public_key: bytes
    vocabulary: str
    enrolment: bytes
    revoked_at: datetime | None
    labels: dict[str, Any]
    sequence: int
    state: bytes | None
    target_digest: str | None
    planned_revision: int
    ahead_since: int | None
    counter: int
    report: bytes | None
    reported_sequence: int
    reported_key_list: int
    reported_at: datetime | None
    online_until: datetime | None
    refused: dict[str, Any]
    agent_runs: bytes | None
    copied: bool
    profile: bytes | None
    deployments: dict[str, DeploymentRow] = {}


_DEVICE_COLUMNS, _DEPLOYMENT_COLUMNS = DeviceRow.__struct_fields__[:-1], DeploymentRow.__struct_fields__
_EVERY_DEVICE = select(*_DEVICES.c[_DEVICE_COLUMNS]).order_by(Device.number)
_DEPLOYMENTS_OF_DEVICES = select(*_DEPLOYMENTS.primary_key, *_DEPLOYMENTS.c[_DEPLOYMENT_COLUMNS]).where(
    Deployment.device_number.in_(bindparam("numbers", expanding=True))
)
_RECORD_COLUMNS = RecordRow.__struct_fields__
_RECORDS_OF_DEVICES = select(*_RECORDS.primary_key, *_RECORDS.c[_RECORD_COLUMNS]).where(
    RolloutRecord.device_number.in_(bindparam("numbers", expanding=True)),
    RolloutRecord.closed_at.is_(None) | RolloutRecord.rollout_id.in_(bindparam("rollouts", expanding=True)),
)


class DeviceBatch:
    """Devices whose rows are locked. Changes to them reach the database only through `save`."""

    def __init__(self, connection: AsyncConnection, devices: list[DeviceRow]) -> None:
        self._connection, self.devices = connection, devices
        self._saved = self._rows()
        self._progress = {each.number: _progress(each) for each in devices}

    async def save(self) -> None:
        (old_devices, old), (devices, new) = self._saved, self._rows()
        await self._update(_DEVICES, _DEVICE_COLUMNS, old_devices, devices)
        await self._update(_DEPLOYMENTS, _DEPLOYMENT_COLUMNS, old, new)
        keys = _DEPLOYMENTS.primary_key.columns.keys()
        if gone := [_named(keys, key) for key in old if key not in new]:
            await self._connection.execute(delete(_DEPLOYMENTS).where(*_has_key(_DEPLOYMENTS)), gone)
        await self._insert(_DEPLOYMENTS, _DEPLOYMENT_COLUMNS, old, new)
        self._saved = devices, new

        changed = {key[0] for key in old.keys() | new.keys() if old.get(key) != new.get(key)}
        before, self._progress = self._progress, {each.number: _progress(each) for each in self.devices}
        changed.update(number for number, progress in before.items() if progress != self._progress[number])
        if changed:
            await self._save_records([each for each in self.devices if each.number in changed])

    async def _save_records(self, devices: Sequence[DeviceRow]) -> None:
        """Updates the rollouts' records of devices that were sent something, or that answered."""
        sent = {each.number: {key for row in each.deployments.values() for key in row.sent()} for each in devices}
        given = {"numbers": list(sent), "rollouts": list(set[int]().union(*sent.values()))}
        found: dict[int, dict[int, RecordRow]] = {number: {} for number in sent}
        old: _Rows = {}
        for rollout, number, *values in await self._connection.execute(_RECORDS_OF_DEVICES, given):
            if (record := RecordRow(*values)).closed_at is None or rollout in sent[number]:
                found[number][rollout], old[rollout, number] = record, tuple(values)
        at = now()
        for each in devices:
            sequence, reported, problems = self._progress[each.number]
            records.update(found[each.number], each.deployments, problems, is_confirmed=reported == sequence, at=at)
        new: _Rows = {(key, number): astuple(row) for number, rows in found.items() for key, row in rows.items()}
        await self._update(_RECORDS, _RECORD_COLUMNS, old, new)
        await self._insert(_RECORDS, _RECORD_COLUMNS, old, new)

    async def _insert(self, table: Table, columns: Sequence[str], old: _Rows, new: _Rows) -> None:
        """Inserts the rows that are only in `new`."""
        names = (*table.primary_key.columns.keys(), *columns)
        if not (added := [key + row for key, row in new.items() if key not in old]):
            return
        if self._connection.dialect.name == "postgresql":
            given = _named(names, [list(array) for array in zip(*added, strict=True)])
            await self._connection.execute(_insert_from_arrays(table, names), given)
        else:
            await self._connection.execute(insert(table), [dict(zip(names, row, strict=True)) for row in added])

    def _rows(self) -> tuple[_Rows, _Rows]:
        return (
            {(each.number,): astuple(each)[:-1] for each in self.devices},
            {(each.number, name): astuple(row) for each in self.devices for name, row in each.deployments.items()},
        )

    async def _update(self, table: Table, columns: Sequence[str], old: _Rows, new: _Rows) -> None:
        """Updates the changed rows with one statement, which sets every column that changed in any of them."""
        if not (keys := [key for key, row in new.items() if row != old.get(key, row)]):
            return
        before, after = (zip(*(rows[key] for key in keys), strict=True) for rows in (old, new))
        changed = {name: value for name, was, value in zip(columns, before, after, strict=True) if was != value}
        arrays = dict(zip(table.primary_key.columns.keys(), zip(*keys, strict=True), strict=True)) | changed
        if self._connection.dialect.name == "postgresql":
            given = _named(list(arrays), [list(array) for array in arrays.values()])
            await self._connection.execute(_update_from_arrays(table, tuple(changed)), given)
        else:
            statement = update(table).where(*_has_key(table)).values({n: bindparam(f"each_{n}") for n in changed})
            rows = [_named(list(arrays), row) for row in zip(*arrays.values(), strict=True)]
            await self._connection.execute(statement, rows)


async def read(session: AsyncSession, condition: ColumnElement[bool], limit: int) -> list[DeviceRow]:
    """Returns the matching devices in the order of their numbers, without locks and without their deployments."""
    return await _devices(await session.connection(), _EVERY_DEVICE.where(condition).limit(limit))


async def lock(session: AsyncSession, condition: ColumnElement[bool], limit: int) -> DeviceBatch:
    """Locks the matching devices, and returns them with their deployments."""
    # Every gateway locks in the same order, so two cannot deadlock. The lock lets rows that refer to a device be added.
    connection = await session.connection()
    devices = await _devices(connection, _EVERY_DEVICE.where(condition).limit(limit).with_for_update(key_share=True))
    if by_number := {each.number: each for each in devices}:
        for number, name, *values in await connection.execute(_DEPLOYMENTS_OF_DEVICES, {"numbers": list(by_number)}):
            by_number[number].deployments[name] = DeploymentRow(*values)
    return DeviceBatch(connection, devices)


async def _devices(connection: AsyncConnection, query: Select[*tuple[Any, ...]]) -> list[DeviceRow]:
    return [DeviceRow(*row) for row in await connection.execute(query)]


def _progress(device: DeviceRow) -> tuple[int, int, tuple[Problem, ...]]:
    """Returns what the records depend on, besides the deployments. A heartbeat that changes none of it skips them."""
    problems = msgspec.json.decode(device.report, type=_ReportedProblems).problems if device.report else ()
    return device.sequence, device.reported_sequence, problems


def _named(names: Sequence[str], values: Sequence[Any]) -> dict[str, Any]:
    """Prefixes the names, because a parameter may not have the name of a column that its statement sets."""
    return {f"each_{name}": value for name, value in zip(names, values, strict=True)}


def _has_key(table: Table) -> Iterator[ColumnElement[bool]]:
    return (column == bindparam(f"each_{column.name}") for column in table.primary_key)


def _unnested(table: Table, names: Sequence[str]) -> TableValuedAlias:
    arrays = (bindparam(f"each_{each}", type_=ARRAY(table.c[each].type, dimensions=1)) for each in names)
    return func.unnest(*arrays).table_valued(*names).render_derived()


@functools.cache
def _insert_from_arrays(table: Table, names: tuple[str, ...]) -> Insert:
    return insert(table).from_select(names, select(_unnested(table, names)))


@functools.lru_cache(256)
def _update_from_arrays(table: Table, values: tuple[str, ...]) -> Update:
    keys = table.primary_key.columns.keys()
    given = _unnested(table, (*keys, *values))
    matching = update(table).where(*(table.c[key] == given.c[key] for key in keys))
    return matching.values({each: given.c[each] for each in values})
