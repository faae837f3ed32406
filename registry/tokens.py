"""Bearer tokens. Each holds 256 random bits, so a plain SHA-256 is enough to store it by."""

import secrets
from datetime import datetime
from enum import StrEnum

from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncSession

from maskwire.protocol import digest_of
from registry import keys
from registry.database import insert_if_new
from registry.errors import Conflict, Invalid, NotFound, Unauthenticated
from registry.tables.access import Token
from registry.tables.base import now

MAX_NAME_CHARS = 128


class Role(StrEnum):
    READER = "reader"
    AUTHOR = "author"
    OPERATOR = "operator"
    ADMIN = "admin"
    ENROLL = "enroll"

    def holds(self, needed: "Role") -> bool:
        """Authors and operators also read, and an admin does all three. Enrolling stands apart."""
        if Role.ENROLL in (self, needed):
            return self is needed
        return self in (needed, Role.ADMIN) or needed is Role.READER


async def create(session: AsyncSession, name: str, role: Role, expires_at: datetime | None = None) -> str:
    """The token itself, which is not kept. An enrolment token ends with the root key's fingerprint."""
    if not (0 < len(name) <= MAX_NAME_CHARS and name.isprintable()):
        raise Invalid(f"a token's name takes 1 to {MAX_NAME_CHARS} printable characters")
    secret = f"mw_{secrets.token_hex(32)}"
    if role is Role.ENROLL:
        secret += f".{await keys.root_fingerprint(session)}"
    if not await insert_if_new(
        session, Token, name=name, sha256=digest_of(secret.encode()), role=role, expires_at=expires_at
    ):
        raise Conflict(f"there is already a token named {name!r}")
    return secret


async def revoke(session: AsyncSession, name: str) -> None:
    token = await session.scalar(select(Token).where(Token.name == name)) if name.isprintable() else None
    if token is None:
        raise NotFound(f"there is no token named {name!r}")
    token.revoked_at = token.revoked_at or now()


async def authenticate(session: AsyncSession, secret: str) -> Token:
    token = await session.scalar(select(Token).where(Token.sha256 == digest_of(secret.encode())))
    if token is None or token.revoked_at is not None:
        raise Unauthenticated("the registry does not accept this token: it is unknown or revoked")
    if token.expires_at is not None and token.expires_at <= now():
        raise Unauthenticated(f"the token {token.name!r} expired at {token.expires_at:%F %T} UTC")
    return token
