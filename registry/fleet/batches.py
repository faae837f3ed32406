"""Reads and writes devices in batches, as plain records, for the gateway.

The ORM would cost a fifth of the gateway's time, and one statement for each row.
"""

from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import astuple
from sqlalchemy import ColumnElement, Select, Table, bindparam, select, update
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncSession

from maskwire.protocol.messages import ModelProgress, Problem
from registry.db import changed_rows
from registry.db.changed_rows import KeyedRows, is_among
from registry.db.clock import database_now
from registry.db.tables.base import Base
from registry.db.tables.fleet import Deployment, Device, LaterUsage, Presence
from registry.db.tables.models import subject_of
from registry.db.tables.rollouts import RolloutRecord
from registry.fleet import records
from registry.fleet.records import DeploymentRow, RecordRow
from registry.fleet.stored_reports import StoredReport

_DEVICES, _PRESENCE, _LATER_USAGE, _DEPLOYMENTS, _RECORDS = (
    Base.metadata.tables[kind.__tablename__] for kind in (Device, Presence, LaterUsage, Deployment, RolloutRecord)
)


class _ReportedProblems(Struct):
    problems: tuple[Problem, ...] = ()
    model_progress: dict[str, ModelProgress] = {}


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
    later_usage: bytes | None = None
    deployments: dict[str, DeploymentRow] = {}

    @property
    def stored_report(self) -> StoredReport:
        return StoredReport(self.report, self.later_usage)


_OWN_FIELDS, _PRESENCE_END = map(DeviceRow.__struct_fields__.index, ("counter", "later_usage"))
_DEVICE_COLUMNS, _DEPLOYMENT_COLUMNS = DeviceRow.__struct_fields__[:_OWN_FIELDS], DeploymentRow.__struct_fields__
_PRESENCE_COLUMNS = DeviceRow.__struct_fields__[_OWN_FIELDS:_PRESENCE_END]
_COLUMNS = {
    _PRESENCE: _PRESENCE_COLUMNS,
    _DEVICES: _DEVICE_COLUMNS,
    _LATER_USAGE: ("totals",),
    _DEPLOYMENTS: _DEPLOYMENT_COLUMNS,
}
_EVERY_PRESENCE = (
    select(_PRESENCE.c.device_number, *_PRESENCE.c[_PRESENCE_COLUMNS], _LATER_USAGE.c.totals)
    .outerjoin(_LATER_USAGE, _LATER_USAGE.c.device_number == _PRESENCE.c.device_number)
    .order_by(_PRESENCE.c.device_number)
)
_UPDATE_UNCHANGED_PRESENCE = (
    update(_PRESENCE)
    .where(Presence.device_number == bindparam("each_number"), Presence.counter == bindparam("each_was"))
    .values({name: bindparam(f"each_{name}") for name in _PRESENCE_COLUMNS})
)
_EVERY_DEVICE = select(*_DEVICES.c[_DEVICE_COLUMNS]).order_by(Device.number)
_EVERY_DEPLOYMENT = select(*_DEPLOYMENTS.primary_key, *_DEPLOYMENTS.c[_DEPLOYMENT_COLUMNS])
_RECORD_COLUMNS = RecordRow.__struct_fields__
_EVERY_RECORD = select(*_RECORDS.primary_key, *_RECORDS.c[_RECORD_COLUMNS])


class DeviceBatch:
    """Devices from `lock`, whose changes reach the database through `save`, or from `peek`, for `save_idle`."""

    def __init__(self, connection: AsyncConnection, devices: list[DeviceRow]) -> None:
        self._connection, self.devices = connection, devices
        self._saved = self._rows()
        self._progress = {each.number: _progress(each) for each in devices}

    async def save_idle(self, devices: Collection[DeviceRow]) -> set[str]:
        """Saves those of `devices` that have changed only their presence, and returns their ids. It needs no locks.

        If another gateway has accepted a report since the batch was read, that report stands, and this one is dropped.
        Rows are written in the order in which `lock` takes them, so that two gateways cannot deadlock.
        """
        rows_now = self._rows()
        changed = _changed(self._saved, rows_now, [table for table in _COLUMNS if table is not _PRESENCE])
        old, new = self._saved[_PRESENCE], rows_now[_PRESENCE]
        idle = {(each.number,): each.id for each in devices if each.number not in changed and (each.number,) in old}
        names = [f"each_{name}" for name in ("number", "was", *_PRESENCE_COLUMNS)]
        values = [(*key, old[key][0], *new[key]) for key in sorted(idle) if new[key] != old[key]]
        if rows := [dict(zip(names, each, strict=True)) for each in values]:
            await self._connection.execute(_UPDATE_UNCHANGED_PRESENCE, rows)
        return set(idle.values())

    async def save(self) -> None:
        old, self._saved = self._saved, self._rows()
        for table, columns in _COLUMNS.items():
            await changed_rows.save(self._connection, table, columns, old[table], self._saved[table])

        changed = _changed(old, self._saved, [_DEPLOYMENTS])
        before, self._progress = self._progress, {each.number: _progress(each) for each in self.devices}
        changed.update(number for number, progress in before.items() if progress != self._progress[number])
        if changed:
            await self._save_records([each for each in self.devices if each.number in changed])

    async def _save_records(self, devices: Sequence[DeviceRow]) -> None:
        """Updates the rollouts' records of devices that were sent something, or that answered."""
        sent = {each.number: {key for row in each.deployments.values() for key in row.sent()} for each in devices}
        query = _EVERY_RECORD.where(
            is_among(self._connection, _RECORDS.c.device_number, sent),
            _RECORDS.c.closed_at.is_(None) | _RECORDS.c.rollout_id.in_(set[int]().union(*sent.values())),
        )
        found: dict[int, dict[int, RecordRow]] = {number: {} for number in sent}
        old: dict[tuple[Any, ...], tuple[Any, ...]] = {}
        for rollout, number, *values in (await self._connection.execute(query)).all():
            if (record := RecordRow(*values)).closed_at is None or rollout in sent[number]:
                found[number][rollout], old[rollout, number] = record, tuple(values)
        at = await database_now(self._connection)
        for each in devices:
            sequence, reported, problems = self._progress[each.number]
            records.update(found[each.number], each.deployments, problems, is_confirmed=reported == sequence, at=at)
        new = {(key, number): astuple(row) for number, rows in found.items() for key, row in rows.items()}
        await changed_rows.save(self._connection, _RECORDS, _RECORD_COLUMNS, old, new)

    def _rows(self) -> dict[Table, KeyedRows]:
        devices = self.devices
        return {
            _PRESENCE: {
                (each.number,): astuple(each)[_OWN_FIELDS:_PRESENCE_END] for each in devices if each.reported_at
            },
            _DEVICES: {(each.number,): astuple(each)[:_OWN_FIELDS] for each in devices},
            _LATER_USAGE: {(each.number,): (each.later_usage,) for each in devices if each.later_usage},
            _DEPLOYMENTS: {
                (each.number, name): astuple(row) for each in devices for name, row in each.deployments.items()
            },
        }


def _changed(old: dict[Table, KeyedRows], new: dict[Table, KeyedRows], tables: Sequence[Table]) -> set[int]:
    """Returns the numbers of the devices whose rows in these tables differ."""
    pairs = [(old[table], new[table]) for table in tables]
    return {key[0] for was, now in pairs for key in was.keys() | now.keys() if was.get(key) != now.get(key)}


async def has_id(session: AsyncSession, ids: Collection[str]) -> ColumnElement[bool]:
    """Returns a condition for `read` or `lock`."""
    return is_among(await session.connection(), _DEVICES.c.id, ids)


async def read(session: AsyncSession, condition: ColumnElement[bool], limit: int) -> list[DeviceRow]:
    """Returns the matching devices in the order of their numbers, without locks, presence or deployments."""
    return await _devices(await session.connection(), _EVERY_DEVICE.where(condition).limit(limit))


async def peek(session: AsyncSession, devices: list[DeviceRow]) -> DeviceBatch:
    """Completes devices from `read`. It takes no locks, because PostgreSQL writes each row lock to its log."""
    return await _batch(await session.connection(), devices, _EVERY_PRESENCE)


async def lock(session: AsyncSession, condition: ColumnElement[bool], limit: int) -> DeviceBatch:
    """Locks the matching devices, and returns them with their presence and their deployments."""
    # Every gateway locks in the same order, so two cannot deadlock. The lock lets rows that refer to a device be added.
    connection = await session.connection()
    devices = await _devices(connection, _EVERY_DEVICE.where(condition).limit(limit).with_for_update(key_share=True))
    return await _batch(connection, devices, _EVERY_PRESENCE.with_for_update(key_share=True, of=_PRESENCE))


async def _batch(
    connection: AsyncConnection, devices: list[DeviceRow], presence: Select[*tuple[Any, ...]]
) -> DeviceBatch:
    if by_number := {each.number: each for each in devices}:
        presence = presence.where(is_among(connection, _PRESENCE.c.device_number, by_number))
        for number, *values in (await connection.execute(presence)).all():
            device = by_number[number]
            device.counter, device.reported_at, device.online_until, device.agent_runs, device.later_usage = values
        deployments = _EVERY_DEPLOYMENT.where(is_among(connection, _DEPLOYMENTS.c.device_number, by_number))
        for number, name, *values in (await connection.execute(deployments)).all():
            by_number[number].deployments[name] = DeploymentRow(*values)
    return DeviceBatch(connection, devices)


async def _devices(connection: AsyncConnection, query: Select[*tuple[Any, ...]]) -> list[DeviceRow]:
    return [DeviceRow(*row) for row in (await connection.execute(query)).all()]


def _progress(device: DeviceRow) -> tuple[int, int, tuple[Problem, ...]]:
    """Returns what the records depend on, besides the deployments. A heartbeat that changes none of it skips them."""
    report = msgspec.json.decode(device.report or b"{}", type=_ReportedProblems)
    errors = {subject_of(role): each.error for role, each in report.model_progress.items() if each.error}
    of_models = (Problem(error.code, error.detail, name) for name, error in errors.items())
    return device.sequence, device.reported_sequence, (*report.problems, *of_models)
