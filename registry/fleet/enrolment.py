"""Manages enrolment tokens, enrols devices, and readmits devices that a restored database does not have."""

import hmac
from datetime import timedelta

import msgspec
from cryptography import x509
from sqlalchemy import Select, select, update
from sqlalchemy.ext.asyncio import AsyncSession

from maskwire.protocol.definitions import MAX_LABELS
from maskwire.protocol.messages import Admission, EnrolmentRequest, KeyList, ProtocolError
from maskwire.protocol.signing import Envelope, device_id, enrolment_tag
from maskwire.resources.access import TEAM_LABEL
from maskwire.resources.common import Page
from maskwire.resources.devices import (
    DeviceCredentials,
    Enrolment,
    EnrolmentTokenInfo,
    EnrolmentTokenRequest,
    NewEnrolmentToken,
)
from registry.auth import audit, tokens
from registry.db.database import fetch_page, insert_if_new
from registry.db.tables.access import AccessToken
from registry.db.tables.base import now
from registry.db.tables.enrolment import Certificate, CertificateIssuer, DeviceAdmission, EnrolmentTerms
from registry.db.tables.fleet import Device, Presence
from registry.db.team_rows import acting_for, acting_team
from registry.errors import ForbiddenError, InvalidRequestError, NotFoundError
from registry.fleet import devices
from registry.pki import keys
from registry.schemas import vocabularies


async def create_token(session: AsyncSession, actor: str, request: EnrolmentTokenRequest) -> NewEnrolmentToken:
    devices.check_editable(request.labels)
    expires_at = now() + timedelta(seconds=request.expires_in)
    secret = await tokens.create(session, request.name, tokens.Role.ENROLL, expires_at, actor, request.team)
    token = (await session.scalars(select(AccessToken).where(AccessToken.name == request.name))).one()
    if token.team and len(request.labels) >= MAX_LABELS:
        raise InvalidRequestError(f"a device can have at most {MAX_LABELS} labels, and its team counts as one")
    terms = EnrolmentTerms(token_id=token.id, labels=request.labels, max_uses=request.uses, uses=0)
    session.add(terms)
    audit.record(
        session, actor, "token.terms", request.name, owner=token.team, uses=request.uses, labels=request.labels
    )
    return NewEnrolmentToken(**msgspec.structs.asdict(_info(token, terms)), token=secret)


async def list_tokens(
    session: AsyncSession, after: int, limit: int, search: str = "", *, newest_first: bool = False
) -> Page[EnrolmentTokenInfo]:
    query = tokens.matching(search).join(EnrolmentTerms)
    rows, cursor = await fetch_page(session, query, AccessToken.id, after, limit, newest_first=newest_first)
    terms = await session.scalars(select(EnrolmentTerms).where(EnrolmentTerms.token_id.in_([row.id for row in rows])))
    by_id = {each.token_id: each for each in terms}
    return Page([_info(row, by_id[row.id]) for row in rows], cursor)


async def team_of_token(session: AsyncSession, sha256: str | None) -> str | None:
    """Returns the team of the devices that a token enrols. A team's caller always gets its own."""
    return acting_team() or await session.scalar(select(AccessToken.team).where(AccessToken.sha256 == sha256))


async def revoke_token(session: AsyncSession, actor: str, name: str, *, with_devices: bool) -> EnrolmentTokenInfo:
    """Revokes an enrolment token, and with `with_devices` also every device that it enrolled."""
    # The lock waits for enrolments that are under way, so that none of them is missed.
    found = (await session.execute(_token_named(name).with_for_update(of=EnrolmentTerms))).first()
    if found is None:
        raise NotFoundError(f"there is no enrolment token named {name!r}")
    token, terms = found
    await tokens.revoke(session, name, actor)
    if with_devices:
        terms.devices_revoked = True
        count = await devices.revoke_all(session, actor, Device.token_id == token.id, token=name)
        audit.record(session, actor, "token.revoke_devices", name, owner=token.team, devices=count)
    return _info(token, terms)


async def enrol(session: AsyncSession, envelope: Envelope, token: AccessToken, broker_url: str) -> Enrolment:
    """Enrols the device that signed the request. Until the device reports, a new request replaces the last one."""
    request = _verified(envelope)
    if not hmac.compare_digest(request.token, enrolment_tag(token.sha256, request.public_key)):
        raise InvalidRequestError("the enrolment request was signed for another token")
    terms = await session.get(EnrolmentTerms, token.id, with_for_update=True)
    if terms is None or terms.devices_revoked:
        raise ForbiddenError(f"the token {token.name!r} cannot enrol: make one with 'maskwire enroll-token create'")
    device = device_id(request.public_key)
    if await _add(session, request, token.id, terms.labels | devices.team_label(token.team)):
        if terms.uses >= terms.max_uses:
            raise ForbiddenError(f"the token {token.name!r} is used up: its limit of devices is {terms.max_uses:,}")
        terms.uses += 1
        origin = {"copy_of": request.copy_of} if request.copy_of else {}
        details = {"name": request.name, "labels": terms.labels, **origin}
        audit.record(session, token.name, "device.enrol", device, owner=token.team, **details)
        if request.copy_of:
            # If another copy still runs, its next reports set the flag again.
            original = update(Device).where(Device.id == request.copy_of, Device.copied)
            number = await session.scalar(original.values(copied=False, planned_revision=0).returning(Device.number))
            await session.execute(update(Presence).filter_by(device_number=number).values(agent_runs=None))
    else:
        if await session.scalar(select(Device.revoked_at).where(Device.id == device)):
            raise ForbiddenError(f"device {device} was revoked: run 'maskwire agent reset', and enrol again")
        unused = update(Device).where(Device.id == device, Device.report.is_(None))
        await session.execute(unused.values(planned_revision=0, target_digest=None, **_request_columns(request)))
    known = await vocabularies.is_known(session, request.vocabulary)
    return Enrolment(device, broker_url, await keys.stored_chain(session), vocabulary_known=known)


async def enrol_by_file(session: AsyncSession, envelope: Envelope, broker_url: str) -> None:
    """Enrols an offline device. Its file has no token, so the request's tag is compared with each usable token."""
    request = _verified(envelope)
    usable = AccessToken.revoked_at.is_(None) & (AccessToken.expires_at > now())
    for token in await session.scalars(select(AccessToken).join(EnrolmentTerms).where(usable)):
        if hmac.compare_digest(request.token, enrolment_tag(token.sha256, request.public_key)):
            await enrol(session, envelope, token, broker_url)
            return
    raise ForbiddenError("the device's enrolment token is unknown, expired or revoked")


async def readmit(session: AsyncSession, envelope: Envelope) -> str:
    """Adds a device back from its signed admission, and returns its id. A known device stays as it is, even revoked."""
    chain = await keys.stored_chain(session)
    admission = envelope.verify(Admission, chain[-1].unverified(KeyList).online if chain else ())
    device = device_id(admission.request.public_key)
    team = admission.labels.get(TEAM_LABEL)
    if acting_team() not in (None, team):
        raise NotFoundError(f"device {device} is not enrolled here")
    with acting_for(None):  # the device may have been moved from the token's team
        found = (await session.execute(_token_named(admission.token))).first()
    if found and found[1].devices_revoked:
        raise ProtocolError("revoked", f"all devices that enrolled with the token {admission.token!r} were revoked")
    token_id = found[0].id if found else None
    if await _add(session, admission.request, token_id, admission.labels, envelope):
        used = update(EnrolmentTerms).where(EnrolmentTerms.token_id == token_id)
        await session.execute(used.values(uses=EnrolmentTerms.uses + 1))
        audit.record(session, audit.SYSTEM, "device.readmit", device, owner=team, name=admission.request.name)
        if admission.certificate:
            await _record_certificate(session, device, admission.certificate)
    return device


async def _record_certificate(session: AsyncSession, device: str, text: str) -> None:
    """Stores a certificate that the device still uses, so that a revocation can list it."""
    certificate = x509.load_pem_x509_certificate(text.encode())
    number = await session.scalar(select(Device.number).where(Device.id == device))
    columns = {"device_number": number, "expires_at": certificate.not_valid_after_utc}
    await insert_if_new(session, Certificate, serial=f"{certificate.serial_number:x}", **columns)


async def credentials(session: AsyncSession, device: Device, broker_url: str) -> DeviceCredentials:
    """Returns what a device needs to connect to the broker."""
    signed = await session.scalar(select(DeviceAdmission.envelope).filter_by(device_number=device.number))
    return DeviceCredentials(
        broker=broker_url,
        keys=await keys.stored_chain(session),
        admission=Envelope.decode(signed) if signed else None,
        broker_authority=await session.scalar(select(CertificateIssuer.broker_authority)),
    )


async def _add(
    session: AsyncSession,
    request: EnrolmentRequest,
    token_id: int | None,
    labels: dict[str, str],
    admission: Envelope | None = None,
) -> bool:
    device = device_id(request.public_key)
    columns = {"public_key": request.public_key, "token_id": token_id, "labels": labels, **_request_columns(request)}
    if not await insert_if_new(session, Device, id=device, **columns):
        return False
    number = (await session.scalars(select(Device.number).where(Device.id == device))).one()
    session.add(DeviceAdmission(device_number=number, due_at=now(), envelope=admission and admission.encode()))
    return True


def _request_columns(request: EnrolmentRequest) -> dict[str, object]:
    return {"name": request.name, "vocabulary": request.vocabulary, "enrolment": msgspec.json.encode(request)}


def _verified(envelope: Envelope) -> EnrolmentRequest:
    return envelope.verify(EnrolmentRequest, [envelope.unverified(EnrolmentRequest).public_key])


def _token_named(name: str | None) -> Select[AccessToken, EnrolmentTerms]:
    return select(AccessToken, EnrolmentTerms).join(EnrolmentTerms).where(AccessToken.name == name)


def _info(token: AccessToken, terms: EnrolmentTerms) -> EnrolmentTokenInfo:
    return EnrolmentTokenInfo(
        token.name,
        terms.labels,
        terms.uses,
        terms.max_uses,
        token.created_at,
        token.expires_at,
        token.revoked_at,
        token.team,
    )
