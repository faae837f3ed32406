"""Asks the operator's webhook whether a document keeps the business rules. Calls are signed as Standard Webhooks."""

import base64
import hmac
import secrets

import msgspec

from maskwire.resources.uplink import CheckRequest, Verdict
from registry import audit
from registry.database import Database
from registry.errors import Conflict
from registry.tables.base import now
from registry.tables.fleet import Device
from registry.uplink import admission
from registry.uplink.endpoints import Endpoints


async def check(database: Database, endpoints: Endpoints, device: Device, request: CheckRequest) -> Verdict:
    if (webhook := endpoints.webhook) is None:
        raise Conflict("this registry has no webhook: its operator has not set MASKWIRE_RULES_URL")
    document = admission.checked_json(request.document, "document")
    async with database.write() as session:
        await admission.require(session, request.name, request.version, "webhook")
        what = "webhook calls a minute for one device"
        await admission.spend(session, f"webhook:{device.id}", admission.MINUTE, webhook.per_minute, what)
        # Every document may be checked, and an entry for each would bury the rest of the audit log.
        if await admission.count(session, f"webhook:{device.id}:{request.name}", admission.DAY) == 1:
            audit.record(session, admission.actor(device), "webhook.check", request.name, version=request.version)
    body = msgspec.json.encode(
        {
            "schema": request.name,
            "version": request.version,
            "device": device.id,
            "labels": device.labels,
            "document": msgspec.Raw(document.encode()),
        }
    )
    return await endpoints.post(
        "the webhook", webhook.url, _signed(webhook.secret, body), body, Verdict, request.timeout
    )


def _signed(secret: bytes, body: bytes) -> dict[str, str]:
    call, moment = f"msg_{secrets.token_hex(16)}", str(int(now().timestamp()))
    signature = base64.b64encode(hmac.digest(secret, f"{call}.{moment}.".encode() + body, "sha256")).decode()
    return {"webhook-id": call, "webhook-timestamp": moment, "webhook-signature": f"v1,{signature}"}
