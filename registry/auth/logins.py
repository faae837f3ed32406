"""Signs browsers in and out. A browser exchanges a token for a cookie, so it never stores the token itself.

Logins are kept in the database, so any replica can serve any browser. Each request checks the token again, so revoking
a token signs its browsers out at once.

A person whom the provider signed in has no token. Each request gets a stand-in, made from the person's groups.
"""

import hmac
import secrets
from collections.abc import Iterable
from datetime import timedelta
from typing import NamedTuple

from sqlalchemy import delete, select
from sqlalchemy.ext.asyncio import AsyncSession

from maskwire.protocol.definitions import sha256_hex
from registry.auth import audit, tokens
from registry.auth.oidc import Person
from registry.auth.tokens import Role
from registry.db.tables.access import AccessToken, Login, UserLogin
from registry.db.tables.base import now
from registry.db.team_rows import acting_for
from registry.errors import ForbiddenError, UnauthenticatedError
from registry.settings import settings

LIFETIME = timedelta(hours=12)


class SignedIn(NamedTuple):
    """A browser's token, and the teams that a person can choose from. None stands for the whole registry."""

    token: AccessToken
    teams: list[str | None]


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


async def sign_in_person(session: AsyncSession, person: Person) -> str:
    """Store a login for a person whom the provider has signed in, and return its cookie."""
    groups = sorted(settings.oidc_groups.keys() & person.groups)
    if not (roles := _roles_by_team(groups)):
        raise ForbiddenError(f"none of the groups of {person.name} has a role in this registry: ask an admin for one")
    cookie, name = new_cookie(), f"user:{person.name}"
    await session.execute(delete(UserLogin).where(UserLogin.expires_at <= now()))
    columns = {"groups": groups, "chosen_team": next(iter(roles)), "expires_at": now() + LIFETIME}
    session.add(UserLogin(sha256=sha256_hex(cookie.encode()), name=name, **columns))
    audit.record(session, name, "user.sign_in", name, id=person.subject, groups=groups)
    return cookie


async def choose_team(session: AsyncSession, cookie: str, team: str | None) -> str:
    """Switch a person's team, and return a new cookie, so that no form that is still open acts for the wrong team."""
    with acting_for(None):
        login = await session.get(UserLogin, sha256_hex(cookie.encode()))
        if login is None or team not in _roles_by_team(login.groups):
            raise ForbiddenError("you have no role there")
        login.sha256, login.chosen_team = sha256_hex((cookie := new_cookie()).encode()), team
        await session.flush()
    return cookie


async def identify(session: AsyncSession, cookie: str) -> SignedIn:
    """Return the active token that this cookie was exchanged for, or a person's stand-in."""
    query = select(AccessToken).join(Login).where(Login.sha256 == sha256_hex(cookie.encode()), Login.expires_at > now())
    if token := await session.scalar(query):
        return SignedIn(tokens.require_active(token), [])
    login = await session.get(UserLogin, sha256_hex(cookie.encode()))
    roles = _roles_by_team(login.groups) if login and login.expires_at > now() and settings.oidc_issuer else {}
    if login is None or login.chosen_team not in roles:
        raise UnauthenticatedError("you are signed out; sign in again in another tab to keep what you have typed here")
    role = ", ".join(roles[login.chosen_team])
    return SignedIn(AccessToken(name=login.name, role=role, team=login.chosen_team), list(roles))


async def sign_out(session: AsyncSession, cookie: str) -> None:
    for table in (Login, UserLogin):
        await session.execute(delete(table).filter_by(sha256=sha256_hex(cookie.encode())))


def _roles_by_team(groups: Iterable[str]) -> dict[str | None, list[Role]]:
    """Return the roles that groups give, first for the whole registry. A role that another includes is left out."""
    grants, roles = [grant for group in groups for grant in settings.oidc_groups.get(group, ())], {}
    for team in sorted({grant.team for grant in grants}, key=lambda team: team or ""):
        held = {Role(grant.role) for grant in grants if grant.team in (None, team)}
        roles[team] = sorted(role for role in held if not any(other.holds(role) for other in held - {role}))
    return roles
