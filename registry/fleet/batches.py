"""Reads and writes devices in batches, as plain records, for the gateway.

The ORM would cost a fifth of the gateway's time, and one statement for each row.
"""

import functools
from collections.abc import Collection, Iterator, Sequence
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
from registry.db.clock import database_now
from registry.db.tables.base import Base
from registry.db.tables.fleet import Deployment, Device, Presence
from registry.db.tables.rollouts import RolloutRecord
from registry.fleet import records
from registry.fleet.records import DeploymentRow, RecordRow

_DEVICES, _PRESENCE, _DEPLOYMENTS, _RECORDS = (
    Base.metadata.tables[kind.__tablename__] for kind in (Device, Presence, Deployment, RolloutRecord)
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
    report: bytes | None
    reported_sequence: int
    reported_key_list: int
    refused: dict[str, Any]
    copied: bool
    profile: bytes | None
    has_problems: bool
    counter: int = 0
    reported_at: datetime | None = None
    online_until: datetime | None = None
    agent_runs: bytes | None = None
    deployments: dict[str, DeploymentRow] = {}


_OWN_FIELDS = DeviceRow.__struct_fields__.index("counter")
_DEVICE_COLUMNS, _DEPLOYMENT_COLUMNS = DeviceRow.__struct_fields__[:_OWN_FIELDS], DeploymentRow.__struct_fields__
_PRESENCE_COLUMNS = DeviceRow.__struct_fields__[_OWN_FIELDS:-1]
_PRESENCE_OF_DEVICES = (
    select(Presence.device_number, *_PRESENCE.c[_PRESENCE_COLUMNS])
    .where(Presence.device_number.in_(bindparam("numbers", expanding=True)))
    .order_by(Presence.device_number)
)
_LOCKED_PRESENCE_OF_DEVICES = _PRESENCE_OF_DEVICES.with_for_update(key_share=True)
_UPDATE_UNCHANGED_PRESENCE = (
    update(_PRESENCE)
    .where(Presence.device_number == bindparam("each_number"), Presence.counter == bindparam("each_was"))
    .values({name: bindparam(f"each_{name}") for name in _PRESENCE_COLUMNS})
)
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
    """Devices from `lock`, whose changes reach the database through `save`, or from `peek`, for `save_idle`."""

    def __init__(self, connection: AsyncConnection, devices: list[DeviceRow]) -> None:
        self._connection, self.devices = connection, devices
        self._saved, self._saved_presence = self._rows(), self._presence()
        self._progress = {each.number: _progress(each) for each in devices}

    async def save_idle(self, devices: Collection[DeviceRow]) -> set[str]:
        """Saves those of `devices` that have changed only their presence, and returns their ids. It needs no locks.

        If another gateway has accepted a report since the batch was read, that report stands, and this one is dropped.
        Rows are written in the order in which `lock` takes them, so that two gateways cannot deadlock.
        """
        changed = {
            key[0]
            for old, new in zip(self._saved, self._rows(), strict=True)
            for key in old.keys() | new.keys()
            if old.get(key) != new.get(key)
        }
        old, new = self._saved_presence, self._presence()
        idle = {(each.number,): each.id for each in devices if each.number not in changed and (each.number,) in old}
        names = ("number", "was", *_PRESENCE_COLUMNS)
        if rows := [_named(names, (*key, old[key][0], *new[key])) for key in sorted(idle) if new[key] != old[key]]:
            await self._connection.execute(_UPDATE_UNCHANGED_PRESENCE, rows)
        return set(idle.values())

    async def save(self) -> None:
        old_presence, self._saved_presence = self._saved_presence, self._presence()
        await self._update(_PRESENCE, _PRESENCE_COLUMNS, old_presence, self._saved_presence)
        await self._insert(_PRESENCE, _PRESENCE_COLUMNS, old_presence, self._saved_presence)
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
        at = await database_now(self._connection)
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

    def _presence(self) -> _Rows:
        return {(each.number,): astuple(each)[_OWN_FIELDS:-1] for each in self.devices if each.reported_at}

    def _rows(self) -> tuple[_Rows, _Rows]:
        return (
            {(each.number,): astuple(each)[:_OWN_FIELDS] for each in self.devices},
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
    """Returns the matching devices in the order of their numbers, without locks, presence or deployments."""
    return await _devices(await session.connection(), _EVERY_DEVICE.where(condition).limit(limit))


async def peek(session: AsyncSession, devices: list[DeviceRow]) -> DeviceBatch:
    """Completes devices from `read`. It takes no locks, because PostgreSQL writes each row lock to its log."""
    return await _batch(await session.connection(), devices, _PRESENCE_OF_DEVICES)


async def lock(session: AsyncSession, condition: ColumnElement[bool], limit: int) -> DeviceBatch:
    """Locks the matching devices, and returns them with their presence and their deployments."""
    # Every gateway locks in the same order, so two cannot deadlock. The lock lets rows that refer to a device be added.
    connection = await session.connection()
    devices = await _devices(connection, _EVERY_DEVICE.where(condition).limit(limit).with_for_update(key_share=True))
    return await _batch(connection, devices, _LOCKED_PRESENCE_OF_DEVICES)


async def _batch(
    connection: AsyncConnection, devices: list[DeviceRow], presence: Select[*tuple[Any, ...]]
) -> DeviceBatch:
    if by_number := {each.number: each for each in devices}:
        for number, *values in await connection.execute(presence, {"numbers": list(by_number)}):
            device = by_number[number]
            device.counter, device.reported_at, device.online_until, device.agent_runs = values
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
