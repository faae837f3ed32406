"""Enrolling devices, and showing what each should run beside what it reports."""

from datetime import datetime

import msgspec
from sqlalchemy import select, update
from sqlalchemy.ext.asyncio import AsyncSession

from maskwire.messages import DesiredState, EnrolmentRequest, Report
from maskwire.resources.core import Page
from maskwire.resources.fleet import DeviceInfo, DeviceSchema, Enrolment
from maskwire.signing import Envelope, device_id
from registry import fleet, keys, vocabularies
from registry.database import insert_if_new, page
from registry.errors import Invalid
from registry.tables.access import Token
from registry.tables.base import now
from registry.tables.fleet import Device


async def enrol(session: AsyncSession, envelope: Envelope, token: Token, broker_url: str) -> Enrolment:
    """The request is signed by the key that it names. Until the device reports, a new request replaces the last."""
    request = envelope.verify(EnrolmentRequest, [envelope.unverified(EnrolmentRequest).public_key])
    if request.token != token.sha256:
        raise Invalid("the enrolment request was signed for another token")
    device = device_id(request.public_key)
    facts = {"name": request.name, "vocabulary": request.vocabulary, "enrolment": envelope.payload}
    if not await insert_if_new(session, Device, id=device, public_key=request.public_key, token_id=token.id, **facts):
        unused = update(Device).where(Device.id == device, Device.report.is_(None))
        await session.execute(unused.values(planned_revision=0, target_digest=None, **facts))
    known = await vocabularies.is_known(session, request.vocabulary)
    return Enrolment(device, broker_url, await keys.stored_chain(session), vocabulary_known=known)


def is_online(device: Device, at: datetime) -> bool:
    return device.online_until is not None and device.online_until > at


def last_report(device: Device) -> Report | None:
    return msgspec.json.decode(device.report, type=Report) if device.report else None


def last_word(device: Device) -> Report | EnrolmentRequest:
    """Where the device last stated its formats and ranges."""
    return last_report(device) or msgspec.json.decode(device.enrolment, type=EnrolmentRequest)


def current_state(device: Device) -> DesiredState | None:
    return msgspec.json.decode(device.state, type=DesiredState) if device.state else None


async def list_all(session: AsyncSession, after: int, limit: int) -> Page[DeviceInfo]:
    revision = await fleet.revision(session)
    rows, cursor = await page(session, select(Device), Device.number, after, limit)
    return Page([_info(row, revision) for row in rows], cursor)


def _info(device: Device, revision: int) -> DeviceInfo:
    report, state = last_report(device), current_state(device)
    problems = [*(report.problems if report else ()), *(state.lacking if state else ())]
    deployments = sorted(device.deployments.values(), key=lambda row: row.name)
    answered = device.planned_revision >= revision and device.reported_sequence == device.sequence
    return DeviceInfo(
        id=device.id,
        name=device.name,
        vocabulary=device.vocabulary,
        agent=report.agent if report else None,
        online=is_online(device, now()),
        in_sync=answered and not problems and all(row.desired_sha256 in (None, row.sha256) for row in deployments),
        ahead=device.ahead_revision is not None,
        sequence=device.sequence,
        reported_sequence=device.reported_sequence,
        enrolled_at=device.enrolled_at,
        reported_at=device.reported_at,
        accepts=(report or last_word(device)).accepts,
        schemas={
            row.name: DeviceSchema(row.version, row.sha256, row.desired_version, row.arrival, row.transferred)
            for row in deployments
        },
        problems=problems,
        refused={
            **(report.refused if report else {}),
            **{f"from_device_{code}": n for code, n in device.refused.items()},
        },
    )
