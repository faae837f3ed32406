"""Handles each batch of the gateway's work: reports, fetches, planning and signing. `service` decides when.

Every desired state is committed, with its sequence number, before it is sent. So a crash can lose a message, which the
next report repairs, but it can never give one number to two states.
"""

import contextlib
import logging
from collections import Counter
from collections.abc import Sequence
from typing import Protocol, Self

import msgspec
from sqlalchemy import func, select
from sqlalchemy.ext.asyncio import AsyncSession

from maskwire.protocol import multipart
from maskwire.protocol.definitions import MAX_ENVELOPE_BYTES, Channel, one_line, parse_topic, topic
from maskwire.protocol.messages import AdmissionRequest, Chunk, DesiredState, KeyList, ProtocolError, Report
from maskwire.protocol.signing import Envelope, SigningKey, key_fingerprint
from registry.auth import audit
from registry.db import blobs, revisions
from registry.db.clock import database_now
from registry.db.database import Database
from registry.db.tables.enrolment import StoredSigningRequest
from registry.db.tables.fleet import Device, SignedKeyList
from registry.errors import SetupError
from registry.fleet import batches, enrolment, lost_versions
from registry.fleet.batches import DeviceRow
from registry.gateway import admissions, load_sharing, report_parts
from registry.gateway.admissions import AdmissionSettings
from registry.gateway.desired_states import messages_for, plan, plan_starter
from registry.gateway.reports import check_fetch, record_refusal, record_report
from registry.gateway.transfers import TransferPlanner
from registry.monitoring import telemetry
from registry.pki import keys, signing_requests
from registry.pki.signing_requests import SigningRequest, StarterSigningRequest, StateSigningRequest
from registry.planning.catalog import load_catalog
from registry.planning.targets import RolloutCatalog
from registry.process import metrics
from registry.rollouts.controller import RolloutController, finish_settled

BATCH_DEVICES = 200
BATCH_SIGNING_REQUESTS = 20
MAX_UNKNOWN_DEVICES_LOGGED = 1000

log = logging.getLogger(__name__)


class MessagePublisher(Protocol):
    """Sends MQTT messages: a broker connection, or a fake one in tests."""

    def publish(self, topic: str, payload: bytes, *, retain: bool = False) -> object: ...


class Gateway:
    """Answers devices and signs their desired states. Create one with `open`."""

    def __init__(
        self,
        database: Database,
        key: SigningKey,
        chain: list[Envelope],
        heartbeat_seconds: int,
        config: AdmissionSettings,
    ) -> None:
        self._key, self._given_chain = key, chain
        self._heartbeat_seconds, self._config = heartbeat_seconds, config
        self.database, self.group = database, load_sharing.share_group(key)
        self._chain: list[tuple[int, Envelope]] = []
        self._key_list = 0
        self._catalog: RolloutCatalog | None = None
        self._logged_unknown: set[str] = set()
        self.controller = RolloutController(database, heartbeat_seconds)

    @classmethod
    async def open(
        cls,
        database: Database,
        key: SigningKey,
        chain: list[Envelope],
        heartbeat_seconds: int,
        config: AdmissionSettings | None = None,
    ) -> Self:
        gateway = cls(database, key, chain, heartbeat_seconds, config or AdmissionSettings())
        await gateway.install()
        return gateway

    async def install(self) -> None:
        """Stores the key lists. Call it again if the database may have been replaced. Fails if this key is retired."""
        self._catalog = None
        async with self.database.write() as session:
            for number in await keys.install(session, self._given_chain):
                if number > 1:
                    audit.record(session, audit.SYSTEM, "keys.rotate", str(number))
            chain = await keys.stored_chain(session)
            newest = chain[-1].unverified(KeyList)
            if self._key.public not in newest.online:
                fingerprint = key_fingerprint(self._key.public)[:12]
                raise SetupError(f"the gateway's online key {fingerprint} is not in key list {newest.number}")
            await admissions.install(session, self._config, newest.number)
        self._given_chain, self._key_list = chain, newest.number
        self._chain = [(envelope.unverified(KeyList).number, envelope) for envelope in chain]

    async def receive(self, messages: Sequence[tuple[str, bytes]], publisher: MessagePublisher) -> None:
        """Handles a batch of (topic, payload) messages from devices."""
        addressed = [(address, payload) for name, payload in messages if (address := parse_topic(name))]
        for channel, handle in ((Channel.REPORT, self._handle_reports), (Channel.FETCH, self._handle_fetches)):
            if batch := [(device, payload) for (device, on), payload in addressed if on is channel]:
                metrics.MESSAGES.labels(channel).inc(len(batch))
                await handle(batch, publisher)

    async def plan_stale(self, publisher: MessagePublisher, after: int = 0) -> int | None:
        """Plans one batch of the devices that are behind the fleet revision. Returns the next `after`, or None.

        A batch that only waits for patches ends the sweep, because most other devices will wait for the same ones.
        """
        async with self.database.write() as session:
            revision = await revisions.current(session)
            # A restored database reuses revision numbers for different contents.
            if self._catalog and self._catalog.revision > revision:
                self._catalog = None
            stale = Device.planned_revision < revision
            locked = await batches.lock(session, stale & (Device.number > after), BATCH_DEVICES)
            batch = locked.devices
            changed = await self._plan(session, batch, await self._current_catalog(session)) if batch else []
            await locked.save()
        self._send(changed, publisher)
        has_more = len(batch) == BATCH_DEVICES and any(device.planned_revision for device in batch)
        return batch[-1].number if has_more else None

    async def resend_unanswered(self, publisher: MessagePublisher, after: int = 0) -> int | None:
        """Resends one batch of unacknowledged states, after a reconnection. Returns the next `after`, or None."""
        behind = (Device.reported_sequence < Device.sequence) | (Device.reported_key_list < self._key_list)
        async with self.database.read() as session:
            batch = await batches.read(session, behind & (Device.number > after), BATCH_DEVICES)
        self._send(batch, publisher)
        return batch[-1].number if len(batch) == BATCH_DEVICES else None

    async def finish_rollouts(self) -> None:
        async with self.database.write() as session:
            await finish_settled(session)

    async def sign_due(self) -> bool:
        """Signs due admissions, the revocation list and the API's requests. Returns whether more is waiting."""
        async with self.database.read() as session:
            newest = await session.scalar(select(func.max(SignedKeyList.number)))
        if newest != self._key_list:
            await self.install()
        async with self.database.write() as session:
            more = await admissions.issue_due(session, self._config, self._key, self._key_list)
        async with self.database.write() as session:
            await admissions.sign_revocation_list(session, self._config)
            request_ids = await signing_requests.waiting_ids(session, BATCH_SIGNING_REQUESTS)
        for number in request_ids:
            await self._sign_request(number)
        return more

    async def delete_expired(self) -> None:
        async with self.database.write() as session:
            await admissions.delete_expired(session)
            await report_parts.delete_expired(session)
            await signing_requests.delete_expired(session)

    async def _sign_request(self, number: int) -> None:
        async with self.database.write() as session:
            row = await session.get(StoredSigningRequest, number, with_for_update={"skip_locked": True})
            if row is None or row.answer or row.error:
                return
            request: SigningRequest = msgspec.msgpack.decode(row.request, type=SigningRequest)
            try:
                if isinstance(request, StarterSigningRequest):
                    catalog = await self._current_catalog(session)
                    starter = await plan_starter(request, catalog, TransferPlanner(session))
                    row.answer = self._key.sign(starter, self._key_lists_after(0)).encode()
                else:
                    row.answer = await self._answer_report(session, request)
                    row.request = msgspec.msgpack.encode(StateSigningRequest(request.device, None))
            except ProtocolError as refusal:
                row.error = one_line(refusal)

    async def _answer_report(self, session: AsyncSession, request: StateSigningRequest) -> bytes | None:
        """Returns the signed state, or None until a patch is ready. Files can come late, so old reports get one too."""
        locked = await batches.lock(session, Device.id == request.device, 1)
        if not locked.devices:
            raise ProtocolError("unknown", f"device {request.device} is not enrolled here")
        device, catalog = locked.devices[0], await self._current_catalog(session)
        before, at = telemetry.last_reports([device]), await database_now(session)
        try:
            if request.report is not None:
                envelope = Envelope.decode(request.report, MAX_ENVELOPE_BYTES)
                record_report(device, envelope, self._key_list, self._heartbeat_seconds, at)
        except ProtocolError as refusal:
            record_refusal(device, refusal, at)
            if refusal.code not in ("stale", "revoked"):
                await locked.save()
                raise
        await plan(session, [device], catalog, self._heartbeat_seconds, by_file=True)
        await locked.save()
        await telemetry.add_reports(session, before)
        await lost_versions.record(session, before)
        if device.state is None or not device.planned_revision:
            return None
        return self._key.sign_bytes(DesiredState.payload_type, device.state, self._key_lists_after(0)).encode()

    async def _handle_idle(self, reports: Sequence[tuple[str, bytes]]) -> set[str]:
        """Handles the heartbeats that change nothing but their device's presence. Returns their senders.

        It applies the usual rules to rows that are not locked, and discards the result if anything else changed.
        """
        sent = Counter(sender for sender, _ in reports)
        single: dict[str, Envelope] = {}
        for sender, message in reports:
            if sent[sender] == 1 and not multipart.is_part(message):
                with contextlib.suppress(ProtocolError):
                    single[sender] = Envelope.decode(message)
        async with self.database.write() as session:
            settled = await batches.has_id(session, single) & (Device.reported_sequence == Device.sequence)
            batch = await batches.peek(session, await batches.read(session, settled, len(single)))
            found = [each for each in batch.devices if each.stored_report.is_repeated_by(single[each.id].payload)]
            if not found:
                return set()
            at, quiet = await database_now(session), set[DeviceRow]()
            for device in found:
                with contextlib.suppress(ProtocolError):
                    if not record_report(device, single[device.id], self._key_list, self._heartbeat_seconds, at):
                        quiet.add(device)
            if quiet:
                await self._plan(session, list(quiet), await self._current_catalog(session))
            return await batch.save_idle(quiet)

    async def _handle_reports(self, reports: Sequence[tuple[str, bytes]], publisher: MessagePublisher) -> None:
        idle = await self._handle_idle(reports)
        if not (reports := [each for each in reports if each[0] not in idle]):
            return
        unknown = dict[str, Envelope]()
        async with self.database.write() as session:
            senders = await batches.has_id(session, {sender for sender, _ in reports})
            locked = await batches.lock(session, senders, len(reports))
            rows = locked.devices
            known, catalog, due = {row.id: row for row in rows}, await self._current_catalog(session), set()
            before, at = telemetry.last_reports(rows), await database_now(session)
            for sender, message in reports:
                device = known.get(sender)
                try:
                    if not (envelope := await report_parts.read(session, sender, message, is_known=bool(device))):
                        continue
                    if device is None:
                        unknown[sender] = envelope
                    elif record_report(device, envelope, self._key_list, self._heartbeat_seconds, at):
                        due.add(device)
                except ProtocolError as refusal:
                    if device is None:
                        self._log_unknown_device(sender, refusal)
                        continue
                    metrics.REFUSED.labels(refusal.code).inc()
                    if not (refusal.code == "revoked" and refusal.code in device.refused):
                        log.warning("refused a report from %s: %s", sender, refusal)
                    if record_refusal(device, refusal, at):
                        due.add(device)
            due.update(await self._plan(session, rows, catalog))
            await locked.save()
            await telemetry.add_reports(session, before)
            await lost_versions.record(session, before)
        self._send(list(due), publisher)
        readmitted = {each: report for each, report in unknown.items() if await self._readmit(each, report, publisher)}
        if again := [(each, part) for each, report in readmitted.items() for part in multipart.split(report.encode())]:
            await self._handle_reports(again, publisher)

    async def _readmit(self, sender: str, report: Envelope, publisher: MessagePublisher) -> bool:
        """Tries to readmit an unknown device. If it sent no admission, asks for one and returns False."""
        try:
            if (admission := report.unverified(Report).admission) is None:
                request = self._key.sign(AdmissionRequest(sender), self._key_lists_after(0))
                for message in multipart.split(request.encode()):
                    publisher.publish(topic(sender, Channel.STATE), message)
                raise ProtocolError("unknown", "the gateway has asked it for its admission (proof of enrolment)")
            async with self.database.write() as session:
                if await enrolment.readmit(session, Envelope.decode(admission)) != sender:
                    raise ProtocolError("other_device", "it sent another device's admission")
        except ProtocolError as refusal:
            self._log_unknown_device(sender, refusal)
            return False
        log.info("device %s is readmitted", sender)
        return True

    def _log_unknown_device(self, sender: str, refusal: ProtocolError) -> None:
        note = f"{sender} {refusal.code}"
        if note not in self._logged_unknown and len(self._logged_unknown) < MAX_UNKNOWN_DEVICES_LOGGED:
            self._logged_unknown.add(note)
            log.warning("device %s is not enrolled here: %s", sender, refusal)

    async def _handle_fetches(self, fetches: Sequence[tuple[str, bytes]], publisher: MessagePublisher) -> None:
        async with self.database.read() as session:
            senders = {sender for sender, _ in fetches}
            known = {
                row.id: row for row in await batches.read(session, await batches.has_id(session, senders), len(senders))
            }
            parts: dict[tuple[str, int, int], bytes | None] = {}
            for sender, message in fetches:
                if sender not in known:
                    continue
                try:
                    fetch = check_fetch(known[sender], message)
                except ProtocolError as refusal:
                    log.info("refused a fetch from %s: %s", sender, refusal)
                    continue
                if (part := (fetch.sha256, fetch.offset, fetch.length)) not in parts:
                    parts[part] = await blobs.read_part(session, *part)
                if data := parts[part]:
                    publisher.publish(topic(sender, Channel.CHUNK), Chunk(fetch.sha256, fetch.offset, data).encode())

    async def _current_catalog(self, session: AsyncSession) -> RolloutCatalog:
        """Returns the catalog. Lock the devices first, so that no other gateway has planned them from a newer one."""
        if self._catalog is None or self._catalog.revision != await revisions.current(session):
            self._catalog = await load_catalog(session)
        return self._catalog

    async def _plan(self, session: AsyncSession, batch: list[DeviceRow], catalog: RolloutCatalog) -> list[DeviceRow]:
        return await plan(session, batch, catalog, self._heartbeat_seconds)

    def _key_lists_after(self, seen: int) -> list[Envelope]:
        return [envelope for number, envelope in self._chain if number > seen]

    def _send(self, batch: Sequence[DeviceRow], publisher: MessagePublisher) -> None:
        for device in batch:
            if device.state is not None:
                key_lists = self._key_lists_after(device.reported_key_list)
                envelope = self._key.sign_bytes(DesiredState.payload_type, device.state, key_lists)
                # A topic retains one message. A device that finds only the first part is sent them all when it reports.
                for index, message in enumerate(messages_for(device, envelope)):
                    publisher.publish(topic(device.id, Channel.STATE), message, retain=index == 0)
                metrics.STATES.inc()
