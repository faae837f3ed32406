"""Bearer tokens. Each holds 256 random bits, so a plain SHA-256 is enough to store it by."""

import secrets
from datetime import datetime, timedelta
from enum import StrEnum

import msgspec
from sqlalchemy import bindparam, select
from sqlalchemy.ext.asyncio import AsyncSession

from maskwire.protocol import digest_of
from maskwire.resources.access import NewToken, TokenInfo, TokenRequest, check_token_name
from maskwire.resources.core import Page
from registry import audit
from registry.database import Database, insert_if_new, page
from registry.errors import Conflict, NotFound, Unauthenticated
from registry.fleet import keys
from registry.lookups import Lookup
from registry.tables.access import Token
from registry.tables.base import now

_BY_HASH = Lookup(select(Token.__table__).where(Token.sha256 == bindparam("sha256", "")))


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


async def create(
    session: AsyncSession, name: str, role: Role, expires_at: datetime | None = None, actor: str = audit.SYSTEM
) -> str:
    """The token itself, which is not kept. A name is never used twice, so that the audit log's actors stay apart."""
    secret = f"mw_{secrets.token_hex(32)}"
    if role is Role.ENROLL:
        secret += f".{await keys.root_fingerprint(session)}"
    facts = {"role": role, "expires_at": expires_at}
    if not await insert_if_new(session, Token, name=check_token_name(name), sha256=digest_of(secret.encode()), **facts):
        raise Conflict(f"there is already a token named {name!r}; even a revoked one keeps its name")
    audit.record(session, actor, "token.create", name, **facts)
    return secret


async def issue(session: AsyncSession, request: TokenRequest, actor: str) -> NewToken:
    expires_at = None if request.expires_in is None else now() + timedelta(seconds=request.expires_in)
    secret = await create(session, request.name, Role(request.role), expires_at, actor)
    return NewToken(**msgspec.structs.asdict(_info(await _find(session, request.name))), token=secret)


async def revoke(session: AsyncSession, name: str, actor: str = audit.SYSTEM) -> TokenInfo:
    token = await _find(session, name)
    if token.revoked_at is None:
        token.revoked_at = now()
        audit.record(session, actor, "token.revoke", name)
    return _info(token)


async def list_all(session: AsyncSession, after: int, limit: int) -> Page[TokenInfo]:
    rows, cursor = await page(session, select(Token), Token.id, after, limit)
    return Page([_info(row) for row in rows], cursor)


async def authenticate(session: AsyncSession, secret: str) -> Token:
    return in_force(await session.scalar(select(Token).where(Token.sha256 == digest_of(secret.encode()))))


async def authenticate_request(database: Database, secret: str) -> Token:
    """`authenticate`, in one round trip. The token belongs to no session."""
    row = await database.lookups.row(_BY_HASH, sha256=digest_of(secret.encode()))
    return in_force(None if row is None else Token(**row))


def in_force(token: Token | None) -> Token:
    if token is None or token.revoked_at is not None:
        raise Unauthenticated("the registry does not accept this token: it is unknown or revoked")
    if _has_expired(token):
        raise Unauthenticated(f"the token {token.name!r} expired at {token.expires_at:%F %T} UTC")
    return token


async def _find(session: AsyncSession, name: str) -> Token:
    query = select(Token).where(Token.name == check_token_name(name)).with_for_update()
    if (token := await session.scalar(query)) is None:
        raise NotFound(f"there is no token named {name!r}")
    return token


def _has_expired(token: Token) -> bool:
    return token.expires_at is not None and token.expires_at <= now()


def _info(token: Token) -> TokenInfo:
    return TokenInfo(
        token.name,
        token.role,
        "revoked" if token.revoked_at else "expired" if _has_expired(token) else "active",
        token.created_at,
        token.expires_at,
        token.revoked_at,
    )
