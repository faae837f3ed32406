"""Checks a request's token and role before any of the body is read, and then reads JSON bodies strictly."""

import asyncio
import base64
import codecs
from typing import Any

from litestar import Request
from litestar.connection import ASGIConnection
from litestar.handlers import BaseRouteHandler
from litestar.types import Guard, Scope

from maskwire.jsontools import jsontext
from registry.api import rate_limits
from registry.api.team_guard import enter_team
from registry.auth import tokens
from registry.auth.tokens import Role
from registry.db.tables.access import AccessToken
from registry.errors import ForbiddenError, InvalidRequestError, UnauthenticatedError


def requires(role: Role, *, basic: bool = False) -> Guard:
    """Return a guard that needs `role`. With `basic`, the token may also be the password of Basic authentication."""

    async def guard(connection: ASGIConnection[Any, Any, Any, Any], handler: BaseRouteHandler) -> None:
        if not (secret := _secret(connection.headers.get("Authorization", ""), basic)):
            raise UnauthenticatedError(
                "send a token, as 'Authorization: Bearer TOKEN'" + " or as the Basic password" * basic
            )
        token = await tokens.authenticate_request(connection.app.state.database, secret)
        admit(connection.scope, token, role)

    return guard


def admit(scope: Scope, token: AccessToken, role: Role) -> None:
    """Charge the token's rate limit, and limit the request to its team. Raise ForbiddenError unless it holds `role`."""
    scope["auth"] = token
    rate_limits.charge("token", token.name)
    if not tokens.holds(token, role):
        raise ForbiddenError(f"this needs a token with the role {role}, and {token.name!r} has the role {token.role}")
    enter_team(scope, token.team)


def _secret(header: str, basic: bool) -> str:
    scheme, _, credentials = header.partition(" ")
    if basic and scheme.lower() == "basic":
        try:
            return base64.b64decode(credentials.strip(), validate=True).decode().partition(":")[2]
        except ValueError:
            return ""
    return credentials.strip() if scheme.lower() == "bearer" else ""


def actor_of(request: Request[Any, AccessToken, Any]) -> str:
    """Return the name of the request's token, for the audit log."""
    return request.auth.name


class StrictRequest(Request[Any, Any, Any]):
    """A request whose JSON keeps its key order and exact numbers. Repeated keys and deep nesting are refused."""

    async def json(self) -> Any:
        body = await asyncio.to_thread(jsontext.loads, (await self.body()).removeprefix(codecs.BOM_UTF8))
        if not isinstance(body, dict):
            raise InvalidRequestError("the body must be a JSON object")
        return body
