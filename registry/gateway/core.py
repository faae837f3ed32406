"""What the gateway does with each batch of work, apart from the broker and the clock's ticking.

Every desired state is committed, with its sequence number, before it is sent. So a crash can lose a message, which the
next report repairs, but can never give one number to two states.
"""

import logging
from collections.abc import Sequence
from typing import Protocol, Self

from sqlalchemy import ColumnElement, select
from sqlalchemy.ext.asyncio import AsyncSession
from sqlalchemy.orm import raiseload

from maskwire.messages import Chunk, DesiredState, KeyList, Refused
from maskwire.protocol import Channel, parse_topic, topic
from maskwire.signing import Envelope, SigningKey, key_fingerprint
from registry import blobs, devices, fleet, keys, rollouts
from registry.catalog import load_catalog
from registry.database import Database
from registry.desired import Catalog
from registry.errors import SetupError
from registry.gateway.planning import plan
from registry.gateway.reports import check_fetch, record_refusal, record_report
from registry.gateway.transfers import Transfers
from registry.tables.base import now
from registry.tables.fleet import Device

BATCH_DEVICES = 200
MAX_STRANGERS_NAMED = 1000

log = logging.getLogger(__name__)


class Outlet(Protocol):
    def publish(self, topic: str, payload: bytes, *, retain: bool = False) -> object: ...


class Gateway:
    def __init__(self, database: Database, key: SigningKey, chain: Sequence[Envelope], heartbeat_seconds: int) -> None:
        self._database = database
        self._key = key
        self._chain = [(envelope.unverified(KeyList).number, envelope) for envelope in chain]
        self._heartbeat_seconds = heartbeat_seconds
        self._catalog: Catalog | None = None
        self._strangers: set[str] = set()

    @classmethod
    async def open(cls, database: Database, key: SigningKey, chain: list[Envelope], heartbeat_seconds: int) -> Self:
        async with database.write() as session:
            await keys.install(session, chain)
            chain = await keys.stored_chain(session)
            newest = chain[-1].unverified(KeyList)
            if key.public not in newest.online:
                raise SetupError(
                    f"the online key {key_fingerprint(key.public)[:12]} is not in key list {newest.number}"
                )
        return cls(database, key, chain, heartbeat_seconds)

    async def receive(self, messages: Sequence[tuple[str, bytes]], outlet: Outlet) -> None:
        addressed = [(address, payload) for name, payload in messages if (address := parse_topic(name))]
        for channel, handle in ((Channel.REPORT, self._take_reports), (Channel.FETCH, self._serve_fetches)):
            if batch := [(device, payload) for (device, on), payload in addressed if on is channel]:
                await handle(batch, outlet)

    async def plan_stale(self, outlet: Outlet, after: int = 0) -> int | None:
        """Plans one batch of the devices that are behind the fleet's revision. Returns where to go on, if anywhere."""
        async with self._database.write() as session:
            revision = await fleet.revision(session)
            # A restored database uses its revisions again, for other contents.
            if self._catalog and self._catalog.revision > revision:
                self._catalog = None
            stale = Device.planned_revision < revision
            batch = await _lock_devices(session, stale & (Device.number > after))
            changed = await self._plan(session, batch, await self._current_catalog(session)) if batch else []
        self._send(changed, outlet)
        return batch[-1].number if len(batch) == BATCH_DEVICES else None

    async def resend_unanswered(self, outlet: Outlet, after: int = 0) -> int | None:
        """For a new connection: the broker may have lost states, and reports came while nobody listened."""
        async with self._database.read() as session:
            query = select(Device).where(Device.reported_sequence < Device.sequence, Device.number > after)
            batch = (await session.scalars(query.order_by(Device.number).limit(BATCH_DEVICES))).all()
        self._send(batch, outlet)
        return batch[-1].number if len(batch) == BATCH_DEVICES else None

    async def finish_rollouts(self) -> None:
        async with self._database.write() as session:
            await rollouts.finish_settled(session)

    async def _take_reports(self, reports: Sequence[tuple[str, bytes]], outlet: Outlet) -> None:
        async with self._database.write() as session:
            rows = await _lock_devices(session, Device.id.in_({sender for sender, _ in reports}), limit=len(reports))
            known, catalog, due = {row.id: row for row in rows}, await self._current_catalog(session), set()
            for sender, message in reports:
                if (device := known.get(sender)) is None:
                    self._note_stranger(sender)
                    continue
                try:
                    if record_report(device, message, catalog.revision, self._heartbeat_seconds, now()):
                        due.add(device)
                except Refused as refusal:
                    log.warning("refused a report from %s: %s", sender, refusal)
                    if record_refusal(device, refusal, now()):
                        due.add(device)
            due = {device for device in due if device.reported_sequence < device.sequence}
            due.update(await self._plan(session, rows, catalog))
        self._send(list(due), outlet)

    def _note_stranger(self, sender: str) -> None:
        if sender not in self._strangers and len(self._strangers) < MAX_STRANGERS_NAMED:
            self._strangers.add(sender)
            log.warning("device %s is not enrolled here, so its reports are ignored: enrol it in a new folder", sender)

    async def _serve_fetches(self, fetches: Sequence[tuple[str, bytes]], outlet: Outlet) -> None:
        async with self._database.read() as session:
            query = select(Device).where(Device.id.in_({sender for sender, _ in fetches}))
            known = {row.id: row for row in await session.scalars(query.options(raiseload(Device.deployments)))}
            parts: dict[tuple[str, int, int], bytes | None] = {}
            for sender, message in fetches:
                if sender not in known:
                    continue
                try:
                    fetch = check_fetch(known[sender], message)
                except Refused as refusal:
                    log.info("refused a fetch from %s: %s", sender, refusal)
                    continue
                if (part := (fetch.sha256, fetch.offset, fetch.length)) not in parts:
                    parts[part] = await blobs.read_part(session, *part)
                if data := parts[part]:
                    outlet.publish(topic(sender, Channel.CHUNK), Chunk(fetch.sha256, fetch.offset, data).encode())

    async def _current_catalog(self, session: AsyncSession) -> Catalog:
        """Call this with the devices already locked, so that no other gateway has planned them from a newer one."""
        if self._catalog is None or self._catalog.revision != await fleet.revision(session):
            self._catalog = await load_catalog(session)
        return self._catalog

    async def _plan(self, session: AsyncSession, batch: Sequence[Device], catalog: Catalog) -> list[Device]:
        transfers = Transfers(session)
        with session.no_autoflush:
            return [device for device in batch if await plan(device, catalog, transfers, self._heartbeat_seconds)]

    def _send(self, batch: Sequence[Device], outlet: Outlet) -> None:
        for device in batch:
            if device.state is not None:
                report = devices.last_report(device)
                unseen = [envelope for number, envelope in self._chain if report is None or number > report.key_list]
                envelope = self._key.sign_bytes(DesiredState.payload_type, device.state, unseen)
                outlet.publish(topic(device.id, Channel.STATE), envelope.encode(), retain=True)


async def _lock_devices(
    session: AsyncSession, which: ColumnElement[bool], limit: int = BATCH_DEVICES
) -> Sequence[Device]:
    # Every gateway locks in the same order, so two cannot deadlock.
    return (
        await session.scalars(select(Device).where(which).order_by(Device.number).limit(limit).with_for_update())
    ).all()
