"""Asks the operator's webhook whether a document follows the business rules."""

import secrets

import msgspec

from maskwire.resources.uplink import RuleCheckRequest, RuleCheckResult
from registry.auth import audit
from registry.db.database import Database
from registry.db.tables.fleet import Device
from registry.errors import ConflictError
from registry.process.webhook_signing import webhook_headers
from registry.settings import settings
from registry.uplink import policy
from registry.uplink.endpoints import Endpoints


async def check(database: Database, endpoints: Endpoints, device: Device, request: RuleCheckRequest) -> RuleCheckResult:
    """Check the privacy settings and the quota, make a signed call, and return the webhook's answer."""
    if (url := settings.rules_url) is None:
        raise ConflictError("this registry has no webhook: its operator has not set MASKWIRE_RULES_URL")
    document = policy.compact_json(request.document, "document")
    async with database.write() as session:
        await policy.require_allowed(session, device, request.name, request.version, "webhook")
        what = "webhook calls a minute for one device"
        await policy.spend_quota(session, f"webhook:{device.id}", policy.MINUTE, settings.rules_per_minute, what)
        # Every document may be checked, and an entry for each would bury the rest of the audit log.
        if await policy.add_usage(session, f"webhook:{device.id}:{request.name}", policy.DAY) == 1:
            audit.record(session, policy.actor(device), "webhook.check", request.name, version=request.version)
    body = msgspec.json.encode(
        {
            "schema": request.name,
            "version": request.version,
            "device": device.id,
            "labels": device.labels,
            "document": msgspec.Raw(document.encode()),
        }
    )
    headers = webhook_headers(settings.rules_secret, f"msg_{secrets.token_hex(16)}", body)
    return await endpoints.post("the webhook", url, headers, body, RuleCheckResult, request.timeout)
