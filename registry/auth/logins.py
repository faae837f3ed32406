"""Signs browsers in and out. A browser exchanges a token for a cookie, so it never stores the token itself.

Logins are kept in the database, so any replica can serve any browser. Each request checks the token again, so revoking
a token signs its browsers out at once.
"""

import hmac
import secrets
from datetime import timedelta

from sqlalchemy import delete, select
from sqlalchemy.ext.asyncio import AsyncSession

from maskwire.protocol.definitions import sha256_hex
from registry.auth import audit, tokens
from registry.auth.tokens import Role
from registry.db.tables.access import AccessToken, Login
from registry.db.tables.base import now
from registry.errors import ForbiddenError, UnauthenticatedError

LIFETIME = timedelta(hours=12)


def new_cookie() -> str:
    return secrets.token_urlsafe(32)


def csrf_token(cookie: str) -> str:
    """Return the value that each form must carry. Another site cannot compute it, because it lacks the cookie."""
    return hmac.new(cookie.encode(), b"maskwire form", "sha256").hexdigest()


async def sign_in(session: AsyncSession, secret: str) -> str:
    """Store a login for the token with this secret, and return its cookie."""
    token = await tokens.authenticate(session, secret)
    if not Role(token.role).holds(Role.READER):
        raise ForbiddenError("this token only enrols devices: sign in with a reader, author, operator or admin token")
    cookie = new_cookie()
    await session.execute(delete(Login).where(Login.expires_at <= now()))
    session.add(Login(sha256=sha256_hex(cookie.encode()), token_id=token.id, expires_at=now() + LIFETIME))
    audit.record(session, token.name, "token.sign_in", token.name, owner=token.team)
    return cookie


async def token_of(session: AsyncSession, cookie: str) -> AccessToken:
    """Return the active token that this cookie was exchanged for."""
    query = select(AccessToken).join(Login).where(Login.sha256 == sha256_hex(cookie.encode()), Login.expires_at > now())
    if (token := await session.scalar(query)) is None:
        raise UnauthenticatedError("you are signed out; sign in again in another tab to keep what you have typed here")
    return tokens.require_active(token)


async def sign_out(session: AsyncSession, cookie: str) -> None:
    await session.execute(delete(Login).where(Login.sha256 == sha256_hex(cookie.encode())))
