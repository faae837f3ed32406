"""Routes that devices call with a proof by their own key."""

from typing import Any

from litestar import Request
from litestar.connection import ASGIConnection
from litestar.di import NamedDependency, Provide
from litestar.handlers import BaseRouteHandler, HTTPRouteHandler

from registry.api import rates
from registry.api.routing import Routes, v1
from registry.fleet import proofs
from registry.tables.fleet import Device

# A parameter named `caller` gets the device's row, as it was when the request came, without its deployments.
Caller = NamedDependency[Device]


def for_devices(*handlers: HTTPRouteHandler) -> Routes:
    """Routes under /v1 that refuse unknown and revoked devices, and replays."""
    for handler in handlers:
        handler.guards = [_guard]
        handler.dependencies = {"caller": Provide(_caller, sync_to_thread=False)}
    return v1(None, *handlers)


async def _guard(connection: ASGIConnection[Any, Any, Any, Any], handler: BaseRouteHandler) -> None:
    scope, database = connection.scope, connection.app.state.database
    request: Request[Any, Any, Any] = Request(scope, connection.receive)
    query = scope["query_string"]
    target = (scope["raw_path"] + (b"?" + query if query else b"")).decode(errors="replace")
    async with database.read() as session:
        device, proof = await proofs.identify(session, request.headers.get("Authorization", ""), request.method, target)
    body = await request.body()
    async with database.write() as session:
        await proofs.spend(session, device, proof, body)
        rates.charge("device", device.id)
    scope["auth"] = device


def _caller(request: Request[Any, Any, Any]) -> Device:
    device: Device = request.auth
    return device
