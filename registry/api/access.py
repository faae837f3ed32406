"""Who may call what, and how bodies are read. The token is checked before any of the body is."""

import asyncio
import codecs
from typing import Any

from litestar import Request
from litestar.connection import ASGIConnection
from litestar.handlers import BaseRouteHandler
from litestar.types import Guard

from maskwire import jsontext
from registry import tokens
from registry.errors import Forbidden, Invalid, Unauthenticated
from registry.tokens import Role


def requires(role: Role) -> Guard:
    async def guard(connection: ASGIConnection[Any, Any, Any, Any], handler: BaseRouteHandler) -> None:
        scheme, _, secret = connection.headers.get("Authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not secret.strip():
            raise Unauthenticated("send a token, as 'Authorization: Bearer TOKEN'")
        async with connection.app.state.database.read() as session:
            token = await tokens.authenticate(session, secret.strip())
        if not Role(token.role).holds(role):
            raise Forbidden(f"this needs a token with the role {role}, and {token.name!r} has the role {token.role}")
        connection.scope["auth"] = token

    return guard


def actor_of(request: Request[Any, Any, Any]) -> str:
    name: str = request.auth.name
    return name


class StrictRequest(Request[Any, Any, Any]):
    """Reads JSON as schemas need it read: key order and exact numbers kept, repeated keys and deep nesting refused."""

    async def json(self) -> Any:
        body = await asyncio.to_thread(jsontext.loads, (await self.body()).removeprefix(codecs.BOM_UTF8))
        if not isinstance(body, dict):
            raise Invalid("the body must be a JSON object")
        return body
