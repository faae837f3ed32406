"""Routes for devices: enrolment, credentials, labels, revocation and offline sync."""

from typing import Annotated, Any

from litestar import Request
from litestar.datastructures import State
from litestar.params import FromPath, JSONBody, QueryParameter

from maskwire.protocol.messages import Report
from maskwire.protocol.offline_bundle import BUNDLE_FORMAT, MAX_BUNDLE_FILE_BYTES, BundledReport, BundledState
from maskwire.protocol.signing import Envelope
from maskwire.resources import devices as bodies
from maskwire.resources.common import Page
from registry.api.device_guard import Caller, for_devices
from registry.api.routing import (
    Actor,
    After,
    Db,
    Limit,
    Session,
    for_admins,
    for_anyone,
    for_enrolment,
    for_operators,
    for_readers,
)
from registry.auth import audit, blob_access
from registry.errors import NotFoundError
from registry.fleet import devices, enrolment
from registry.pki.signing_requests import StarterSigningRequest, StateSigningRequest, request_signature
from registry.schemas import vocabularies

LabelFilter = Annotated[str | None, QueryParameter(max_length=200, description="KEY=VALUE")]


@for_readers.get("/devices")
async def list_devices(
    session: Session, after: After = 0, limit: Limit = 100, label: LabelFilter = None
) -> Page[bodies.DeviceInfo]:
    """List the devices, or only those with one label."""
    return await devices.list_all(session, after, limit, label)


@for_readers.get("/devices/{device:str}", errors=[404, 409])
async def read_device(session: Session, device: FromPath[str]) -> bodies.DeviceInfo:
    """Read a device and what it last reported. The first 8 or more digits of its id are enough."""
    return await devices.describe(session, await devices.find(session, device))


@for_operators.patch("/devices/{device:str}", errors=[404, 409, 413])
async def label_device(
    db: Db, actor: Actor, device: FromPath[str], data: JSONBody[bodies.LabelChanges]
) -> bodies.DeviceInfo:
    """Set and remove a device's labels. A null value removes a label."""
    async with db.write() as session:
        return await devices.describe(session, await devices.relabel(session, actor, device, data.labels))


@for_admins.put("/devices/{device:str}/team", errors=[404, 409, 413])
async def move_device(
    db: Db, actor: Actor, device: FromPath[str], data: JSONBody[bodies.DeviceMove]
) -> bodies.DeviceInfo:
    """Move a device to another team. The admin's token must have no team."""
    async with db.write() as session:
        return await devices.describe(session, await devices.move(session, actor, device, data.team))


@for_operators.post("/devices/{device:str}/revocation", status_code=200, errors=[404, 409])
async def revoke_device(db: Db, actor: Actor, device: FromPath[str]) -> bodies.DeviceInfo:
    """Revoke a device. This cannot be undone."""
    async with db.write() as session:
        return await devices.describe(session, await devices.revoke(session, actor, device))


@for_readers.get("/revocations", errors=[404, 409])
async def read_revocations(session: Session) -> bodies.Revocations:
    """Read the certificate revocation list for the broker, in PEM form."""
    return bodies.Revocations(await devices.revocation_list(session))


@for_operators.post("/enrolment-tokens", errors=[409, 413])
async def create_enrolment_token(
    db: Db, actor: Actor, data: JSONBody[bodies.EnrolmentTokenRequest]
) -> bodies.NewEnrolmentToken:
    """Create a token with which devices can enrol. Its secret is returned only this once."""
    async with db.write() as session:
        return await enrolment.create_token(session, actor, data)


@for_operators.get("/enrolment-tokens")
async def list_enrolment_tokens(
    session: Session, after: After = 0, limit: Limit = 100
) -> Page[bodies.EnrolmentTokenInfo]:
    """List the enrolment tokens, and how often each was used."""
    return await enrolment.list_tokens(session, after, limit)


@for_operators.post("/enrolment-tokens/revocations", status_code=200, errors=[404, 413])
async def revoke_enrolment_token(
    db: Db, actor: Actor, data: JSONBody[bodies.TokenRevocation]
) -> bodies.EnrolmentTokenInfo:
    """Revoke an enrolment token. With `devices`, the devices that it enrolled are revoked too."""
    async with db.write() as session:
        return await enrolment.revoke_token(session, actor, data.name, with_devices=data.devices)


@for_enrolment.post("/enrolments", errors=[413])
async def enrol(db: Db, request: Request[Any, Any, Any], state: State, data: JSONBody[Envelope]) -> bodies.Enrolment:
    """Enrol a device. The body is an enrolment request that the device signed with its own key."""
    async with db.write() as session:
        return await enrolment.enrol(session, data, request.auth, state.broker_url)


@for_anyone.post("/readmissions", status_code=200, errors=[413])
async def readmit(db: Db, data: JSONBody[Envelope]) -> bodies.Readmission:
    """Readmit a device that a restore has lost. The body is the admission that the registry signed for it."""
    async with db.write() as session:
        return bodies.Readmission(await enrolment.readmit(session, data))


@for_devices.get("/device/credentials")
async def read_credentials(session: Session, state: State, caller: Caller) -> bodies.DeviceCredentials:
    """Read the calling device's newest admission and certificate."""
    return await enrolment.credentials(session, caller, state.broker_url)


@for_operators.post("/starters", status_code=200, errors=[404, 409, 413])
async def sign_starter(db: Db, actor: Actor, data: JSONBody[bodies.StarterRequest]) -> Envelope:
    """Sign the state that a factory image starts with. This needs a running gateway."""
    async with db.write() as session:
        if not await vocabularies.is_known(session, data.vocabulary):
            raise NotFoundError(
                f"the registry lacks the vocabulary {data.vocabulary[:12]}: run 'maskwire vocab add MODEL'"
            )
        audit.record(session, actor, "starter.request", data.vocabulary, accepts=data.accepts)
        labels = devices.team_label(await enrolment.team_of_token(session, data.token_sha256))
    return await request_signature(db, StarterSigningRequest(data.vocabulary, data.formats, data.accepts, labels))


@for_operators.post("/parcels", status_code=200, request_max_body_size=MAX_BUNDLE_FILE_BYTES, errors=[404, 409, 413])
async def deliver_parcel(db: Db, state: State, data: JSONBody[BundledReport]) -> BundledState:
    """Deliver an offline device's report, and get its desired state. This needs a running gateway."""
    report = data.report.unverified(Report)
    async with db.write() as session:
        if not await devices.is_known(session, report.device):
            if report.admission:
                await enrolment.readmit(session, Envelope.decode(report.admission))
            elif data.enrolment:
                await enrolment.enrol_by_file(session, data.enrolment, state.broker_url)
        device = await devices.find(session, report.device)
    signed = await request_signature(db, StateSigningRequest(device.id, data.report.encode()))
    async with db.read() as session:
        found = await enrolment.credentials(session, device, state.broker_url)
    return BundledState(BUNDLE_FORMAT, signed, found.broker, found.admission, found.broker_authority)


@for_readers.get("/blobs/{sha256:str}", media_type="application/octet-stream", errors=[404])
async def read_blob(session: Session, sha256: FromPath[str]) -> bytes:
    """Download a blob, such as an artifact or a patch, by its SHA-256."""
    return await blob_access.download(session, sha256)
