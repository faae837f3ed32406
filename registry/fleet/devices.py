"""Finds, describes, labels, moves and revokes devices, for the API and the UI."""

import re
from collections.abc import Mapping
from datetime import datetime

import msgspec
from sqlalchemy import ColumnElement, delete, exists, or_, select, update
from sqlalchemy.ext.asyncio import AsyncSession

from maskwire.protocol.definitions import MAX_LABELS, check_device
from maskwire.protocol.messages import DesiredState, EnrolmentRequest, Problem, Report, Usage
from maskwire.resources.access import TEAM_LABEL
from maskwire.resources.common import Page
from maskwire.resources.devices import DeviceInfo, DeviceModel, DeviceSchema
from maskwire.resources.labels import parse_selector
from maskwire.resources.rollouts import PinInfo
from registry.auth import audit, teams
from registry.db import revisions
from registry.db.clock import database_now
from registry.db.database import fetch_page
from registry.db.tables.base import now
from registry.db.tables.enrolment import CertificateIssuer, DeviceAdmission
from registry.db.tables.fleet import Deployment, Device
from registry.db.tables.models import role_of
from registry.db.team_rows import acting_team
from registry.errors import ConflictError, ForbiddenError, InvalidRequestError, NotFoundError
from registry.fleet import device_pins
from registry.fleet.batches import DeviceRow
from registry.fleet.stored_reports import StoredReport
from registry.planning import selectors

# Set from each report: the model file's SHA-256, and the agent's version.
AUTOMATIC_LABELS = ("model", "agent")


def editable_labels(labels: Mapping[str, str]) -> dict[str, str]:
    """Returns the labels without those that the device sets itself."""
    return {key: value for key, value in labels.items() if key not in AUTOMATIC_LABELS}


def check_editable(labels: Mapping[str, object]) -> None:
    for key in labels:
        if key in AUTOMATIC_LABELS:
            raise InvalidRequestError(f"the label {key!r} is set by each device, and cannot be edited")
        if key == TEAM_LABEL:
            raise InvalidRequestError(
                f"the label {key!r} comes from the enrolment token's team, or from 'maskwire devices move'"
            )


def team_label(team: str | None) -> dict[str, str]:
    """Returns the labels that put a device in `team`."""
    return {TEAM_LABEL: team} if team else {}


async def is_known(session: AsyncSession, device: str) -> bool:
    return bool(await session.scalar(select(exists().where(Device.id == device))))


async def find(session: AsyncSession, text: str, *, lock: bool = False) -> Device:
    """Returns the one device with this name, or whose id starts with it. One that is not revoked is preferred."""
    ways = [] if re.fullmatch(r"[0-9a-f]{32}", check_device(text)) else [Device.name == text]
    if re.fullmatch(r"[0-9a-f]{8,32}", text):
        ways.append(Device.id.between(text.ljust(32, "0"), text.ljust(32, "f")))
    query = select(Device).where(or_(*ways)).order_by(Device.revoked_at.is_not(None), Device.number).limit(4)
    found = (await session.scalars(query.with_for_update(key_share=True) if lock else query)).all()
    if not found:
        raise NotFoundError(f"device {text} is not enrolled here: give its name, or 8 or more digits of its id")
    if len(found := [each for each in found if each.revoked_at is None or each.name != text] or found) > 1:
        ids = ", ".join(each.id[:16] for each in found)
        raise ConflictError(f"several devices match {text}, among them {ids}: give more digits of the id")
    return found[0]


async def relabel(session: AsyncSession, actor: str, prefix: str, changes: Mapping[str, str | None]) -> Device:
    """Sets a device's labels. A value of None removes the label."""
    check_editable(changes)
    device = await find(session, prefix, lock=True)
    labels = {key: value for key, value in {**device.labels, **changes}.items() if value is not None}
    if len(editable_labels(labels)) > MAX_LABELS:
        raise InvalidRequestError(f"a device can have at most {MAX_LABELS} labels")
    if labels != device.labels:
        device.labels, device.planned_revision = labels, 0
        audit.record(session, actor, "device.label", device.id, owner=labels.get(TEAM_LABEL), labels=changes)
    return device


async def move(session: AsyncSession, actor: str, prefix: str, team: str | None) -> Device:
    """Gives a device to a team, or to none. It gives up the versions that were sent to it as the old team's."""
    if acting_team():
        raise ForbiddenError("moving a device needs an admin token with no team")
    known = await teams.all_names(session)
    if team is not None and team not in known:
        raise NotFoundError(f"there is no team named {team!r:.70}: a team exists once it has a token")
    device = await find(session, prefix, lock=True)
    if (before := device.labels.get(TEAM_LABEL)) == team:
        return device
    labels = {key: value for key, value in device.labels.items() if key != TEAM_LABEL} | team_label(team)
    if len(editable_labels(labels)) > MAX_LABELS:
        raise InvalidRequestError(f"a device can have at most {MAX_LABELS} labels, and its team counts as one")
    device.labels, device.planned_revision, device.target_digest = labels, 0, None
    # Planning keeps only those of the old team's schemas that a rollout or a pin still sends to the device.
    for name, row in device.deployments.items():
        if before and teams.prefix_of(name) == before:
            row.withdrawn, row.desired_version = True, None
    # After a restore, the signed admission brings the device back with the labels that it names.
    await session.execute(update(DeviceAdmission).filter_by(device_number=device.number).values(due_at=now()))
    if before:
        audit.record(session, actor, "device.leave", device.id, owner=before, name=device.name, team=before)
    if team:
        audit.record(session, actor, "device.join", device.id, owner=team, name=device.name, team=team)
    return device


async def revoke(session: AsyncSession, actor: str, prefix: str) -> Device:
    device = await find(session, prefix)
    await revoke_all(session, actor, Device.number == device.number)
    await session.refresh(device)
    return device


async def revoke_all(session: AsyncSession, actor: str, condition: ColumnElement[bool], **details: str) -> int:
    """Revokes the matching devices, and counts them. The gateway then tells them, and revokes their certificates."""
    not_revoked = condition & Device.revoked_at.is_(None)
    numbers = select(Device.number).where(not_revoked)
    # Lock them in the same order as the gateways do, to avoid a deadlock.
    facts = select(Device.id, Device.name, Device.labels[TEAM_LABEL].as_string()).where(not_revoked)
    locked = (await session.execute(facts.order_by(Device.number).with_for_update(key_share=True))).all()
    for device, name, team in locked:
        audit.record(session, actor, "device.revoke", device, owner=team, name=name, **details)
    if locked:
        for statement in (
            delete(Deployment).where(Deployment.device_number.in_(numbers)),
            delete(DeviceAdmission).where(DeviceAdmission.device_number.in_(numbers)),
            update(Device).where(not_revoked).values(revoked_at=now(), planned_revision=0, copied=False),
            update(CertificateIssuer).values(revocations=None),
        ):
            await session.execute(statement, execution_options={"synchronize_session": False})
    return len(locked)


async def revocation_list(session: AsyncSession) -> str:
    """Returns the signed certificate revocation list, in PEM form."""
    found = await session.execute(select(CertificateIssuer.authority, CertificateIssuer.revocations))
    authority, revocations = found.first() or (None, None)
    if authority is None:
        raise NotFoundError("the gateway issues no certificates: MASKWIRE_AUTHORITY_FILE is not set for it")
    if revocations is None:
        raise ConflictError("the gateway has not signed the new revocation list yet; try again in a moment")
    return revocations


def is_online(device: Device | DeviceRow, at: datetime) -> bool:
    return device.online_until is not None and device.online_until > at


def last_report(device: Device) -> Report | None:
    if device.report is None:
        return None
    usage = msgspec.json.decode(StoredReport(device.report, device.later_usage).usage(), type=tuple[Usage, ...])
    return msgspec.structs.replace(msgspec.json.decode(device.report, type=Report), usage=usage)


def last_message(device: Device) -> Report | EnrolmentRequest:
    """Returns the device's last report, or its enrolment request if it has not reported."""
    return last_report(device) or msgspec.json.decode(device.enrolment, type=EnrolmentRequest)


def current_state(device: Device | DeviceRow) -> DesiredState | None:
    return msgspec.json.decode(device.state, type=DesiredState) if device.state else None


async def list_all(
    session: AsyncSession, after: int, limit: int, label: str | None = None, *conditions: ColumnElement[bool]
) -> Page[DeviceInfo]:
    """Returns one page of devices, filtered by the KEY=VALUE pairs in `label` and by SQL `conditions`."""
    query, revision = select(Device).where(*conditions), await revisions.awaited(session)
    if label is not None:
        query = query.where(selectors.condition(parse_selector([label], is_search=True)))
    rows, cursor = await fetch_page(session, query, Device.number, after, limit)
    pins, at = await device_pins.holding(session, rows), await database_now(session)
    return Page([_info(row, revision, pins[row.id], at) for row in rows], cursor)


async def describe(session: AsyncSession, device: Device) -> DeviceInfo:
    pins = await device_pins.holding(session, [device])
    return _info(device, await revisions.awaited(session), pins[device.id], await database_now(session))


def _info(device: Device, revision: int, pins: list[PinInfo], at: datetime) -> DeviceInfo:
    report, state = last_report(device), current_state(device)
    problems = [*(report.problems if report else ()), *(state.lacking if state else ())]
    deployments = sorted(device.deployments.values(), key=lambda row: row.name)
    acknowledged = device.planned_revision >= revision and device.reported_sequence == device.sequence
    acknowledged &= not any(row.withdrawn and role_of(row.name) for row in deployments)
    labels, usage = dict(sorted(device.labels.items())), list(report.usage) if report else []
    schemas = {
        row.name: DeviceSchema(row.version, row.sha256, row.desired_version, row.arrival, row.transferred)
        for row in deployments
        if not role_of(row.name)
    }
    models = {
        role: DeviceModel(
            row.version, row.desired_version or (None if row.withdrawn else row.version), row.arrival, row.transferred
        )
        for row in deployments
        if (role := role_of(row.name))
    }
    for progress in report.model_progress.values() if report else ():
        problems += [Problem(f"model_{progress.error.code}"[:32], progress.error.detail)] if progress.error else []
    if device.revoked_at and report:
        # It has no deployments any more, but goes on running what it had.
        for name, each in sorted(report.schemas.items()):
            if acting_team() in (None, teams.prefix_of(name)):
                schemas[name] = DeviceSchema(each.version, each.sha256, None, each.arrival, each.transferred)
    if team := acting_team():
        # A device that was moved still counts what it did for its old team.
        usage = [each for each in usage if teams.prefix_of(each.schema) == team or each.schema in device.deployments]
    return DeviceInfo(
        id=device.id,
        name=device.name,
        vocabulary=device.vocabulary,
        agent=report.agent if report else None,
        team=labels.pop(TEAM_LABEL, None),
        labels=labels,
        online=is_online(device, at),
        pins=pins,
        in_sync=acknowledged and not problems and all(row.desired_sha256 in (None, row.sha256) for row in deployments),
        ahead=device.ahead_since is not None,
        copied=device.copied,
        sequence=device.sequence,
        reported_sequence=device.reported_sequence,
        key_list=device.reported_key_list,
        revoked_at=device.revoked_at,
        usage=usage,
        enrolled_at=device.enrolled_at,
        reported_at=device.reported_at,
        accepts=(report or last_message(device)).accepts,
        schemas=schemas,
        models=models,
        problems=problems,
        refused=(report.refused if report else {}) | {f"from_device_{code}": n for code, n in device.refused.items()},
    )
