"""Creates, revokes and checks bearer tokens. Each has 256 random bits, so a plain SHA-256 is safe to store."""

import secrets
from datetime import datetime, timedelta
from enum import StrEnum

import msgspec
from sqlalchemy import Select, bindparam, exists, func, select
from sqlalchemy.ext.asyncio import AsyncSession

from maskwire.protocol.definitions import sha256_hex
from maskwire.resources.access import NewToken, TokenInfo, TokenRequest, TokenState, check_token_name
from maskwire.resources.common import Page
from registry.auth import audit, teams
from registry.db import revisions
from registry.db.database import Database, fetch_page, insert_if_new
from registry.db.lookups import RowQuery
from registry.db.tables.access import AccessToken
from registry.db.tables.base import now
from registry.db.tables.enrolment import EnrolmentTerms
from registry.db.team_rows import acting_team
from registry.errors import ConflictError, NotFoundError, UnauthenticatedError
from registry.pki import keys

_BY_HASH = RowQuery(select(AccessToken.__table__).where(AccessToken.sha256 == bindparam("sha256", "")))


class Role(StrEnum):
    """What a token may do."""

    READER = "reader"
    AUTHOR = "author"
    OPERATOR = "operator"
    ADMIN = "admin"
    ENROLL = "enroll"

    def holds(self, needed: "Role") -> bool:
        """Say whether this role includes `needed`. All but ENROLL include READER, and ADMIN includes all but ENROLL."""
        if Role.ENROLL in (self, needed):
            return self is needed
        return self in (needed, Role.ADMIN) or needed is Role.READER


def holds(token: AccessToken, needed: Role) -> bool:
    """Say whether the token has a role that includes `needed`. A person's stand-in token may list several roles."""
    return any(Role(role).holds(needed) for role in token.role.split(", "))


async def create(
    session: AsyncSession,
    name: str,
    role: Role,
    expires_at: datetime | None = None,
    actor: str = audit.SYSTEM,
    team: str | None = None,
) -> str:
    """Store a new token, and return its secret. A name is never reused, so an audit log's actor means one token."""
    secret = f"mw_{secrets.token_hex(32)}"
    if role is Role.ENROLL:
        secret += f".{await keys.root_fingerprint(session)}"
    team = teams.team_of_new_token(team)
    fields = {"role": role, "expires_at": expires_at} | ({"team": team} if team else {})
    if not await insert_if_new(
        session, AccessToken, name=check_token_name(name), sha256=sha256_hex(secret.encode()), **fields
    ):
        raise ConflictError(
            f"there is already a token named {name!r}; all teams share these names, and a revoked token keeps its own"
        )
    audit.record(session, actor, "token.create", name, owner=team, **fields)
    return secret


async def issue(session: AsyncSession, request: TokenRequest, actor: str) -> NewToken:
    """Create a token for an API request, and return its description with its secret."""
    expires_at = None if request.expires_in is None else now() + timedelta(seconds=request.expires_in)
    secret = await create(session, request.name, Role(request.role), expires_at, actor, request.team)
    return NewToken(**msgspec.structs.asdict(_info(await _find(session, request.name))), token=secret)


async def revoke(session: AsyncSession, name: str, actor: str = audit.SYSTEM) -> TokenInfo:
    """Revoke a token. Only a command that opens the database can revoke the last admin token."""
    token = await _find(session, name)
    if token.revoked_at is None:
        if actor != audit.SYSTEM and await _is_last_admin(session, token):
            whose = f" of the team {token.team}" if token.team else ""
            raise ConflictError(f"{name!r} is the last admin token{whose}: create another one before you revoke it")
        token.revoked_at = now()
        audit.record(session, actor, "token.revoke", name, owner=token.team)
    return _info(token)


def matching(search: str) -> Select[AccessToken]:
    """Select the tokens that have each word of `search` in their name, role or team."""
    words = AccessToken.name + " " + AccessToken.role + " " + func.coalesce(AccessToken.team, "")
    return select(AccessToken).where(*(words.icontains(word, autoescape=True) for word in search.split()))


async def list_all(
    session: AsyncSession, after: int, limit: int, search: str = "", *, newest_first: bool = False
) -> Page[TokenInfo]:
    """Return a page of tokens. An enrolment token that can enrol no more devices is "used_up"."""
    query = matching(search)
    rows, cursor = await fetch_page(session, query, AccessToken.id, after, limit, newest_first=newest_first)
    spent = select(EnrolmentTerms.token_id).where(EnrolmentTerms.uses >= EnrolmentTerms.max_uses)
    used_up = set(await session.scalars(spent.where(EnrolmentTerms.token_id.in_([row.id for row in rows]))))
    return Page([_info(row, "used_up" if row.id in used_up else "active") for row in rows], cursor)


async def authenticate(session: AsyncSession, secret: str) -> AccessToken:
    """Return the active token that has this secret, or raise UnauthenticatedError."""
    query = select(AccessToken).where(AccessToken.sha256 == sha256_hex(secret.encode()))
    return require_active(await session.scalar(query))


async def authenticate_request(database: Database, secret: str) -> AccessToken:
    """Do the same as `authenticate`, in one round trip. The returned token belongs to no session."""
    row = await database.lookups.row(_BY_HASH, sha256=sha256_hex(secret.encode()))
    return require_active(None if row is None else AccessToken(**row))


def require_active(token: AccessToken | None) -> AccessToken:
    """Return the token, or raise UnauthenticatedError if it is missing, revoked or expired."""
    if token is None or token.revoked_at is not None:
        raise UnauthenticatedError("the registry does not accept this token: it is unknown or revoked")
    if _has_expired(token):
        raise UnauthenticatedError(f"the token {token.name!r} expired at {token.expires_at:%F %T} UTC")
    return token


async def _find(session: AsyncSession, name: str) -> AccessToken:
    query = select(AccessToken).where(AccessToken.name == check_token_name(name)).with_for_update()
    if (token := await session.scalar(query)) is None:
        raise NotFoundError(f"there is no token named {name!r}")
    return token


async def _is_last_admin(session: AsyncSession, token: AccessToken) -> bool:
    """Say whether no other active admin token has the caller's reach."""
    if token.role != Role.ADMIN or token.team != acting_team() or _has_expired(token):
        return False
    await revisions.lock(session)  # or else two admins could revoke each other at once
    is_active = AccessToken.revoked_at.is_(None) & (AccessToken.expires_at.is_(None) | (AccessToken.expires_at > now()))
    is_peer = (AccessToken.role == Role.ADMIN) & (AccessToken.team == token.team) & (AccessToken.id != token.id)
    return not await session.scalar(select(exists().where(is_active, is_peer)))


def _has_expired(token: AccessToken) -> bool:
    return token.expires_at is not None and token.expires_at <= now()


def _info(token: AccessToken, otherwise: TokenState = "active") -> TokenInfo:
    state: TokenState = "revoked" if token.revoked_at else "expired" if _has_expired(token) else otherwise
    return TokenInfo(token.name, token.role, state, token.created_at, token.expires_at, token.revoked_at, token.team)
