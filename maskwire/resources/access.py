"""API bodies for tokens, teams and the audit log."""

import re
from datetime import datetime
from typing import Annotated, Any, Literal, NamedTuple

from msgspec import Meta, Struct

from maskwire.protocol.definitions import InvalidNameError

MAX_TOKEN_SECONDS = 10 * 366 * 86_400
# The label that holds a device's team. In a selector, the value NO_TEAM matches a device without that label.
TEAM_LABEL = "maskwire.team"
NO_TEAM = "(none)"

RoleName = Literal["reader", "author", "operator", "admin"]
TokenState = Literal["active", "expired", "revoked", "used_up"]


def check_token_name(name: str) -> str:
    """Returns a valid token name unchanged, or raises InvalidNameError."""
    if not re.fullmatch(r"[^\W_][\w.@+-]{0,127}", name):
        raise InvalidNameError(
            f"{name[:140]!r} is not a token's name: use up to 128 letters, digits, '.', '_', '-', '+' or '@', "
            "starting with a letter or digit"
        )
    return name


def check_team(team: str) -> str:
    """Returns a valid team name unchanged, or raises InvalidNameError."""
    if not re.fullmatch(r"[^\W_][\w-]{0,62}", team):
        raise InvalidNameError(
            f"{team[:70]!r} is not a team's name: use up to 63 letters, digits, '_' or '-', "
            "starting with a letter or digit"
        )
    return team


class Grant(NamedTuple):
    """A role within one team. With no team, the role holds in the whole registry."""

    role: str
    team: str | None


class TokenRequest(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """A request for a token. It expires after `expires_in` seconds, or else lasts until it is revoked.

    With a `team`, its role holds only within that team. The default is the caller's own team, if it has one.
    """

    name: str
    role: RoleName
    expires_in: Annotated[int, Meta(ge=1, le=MAX_TOKEN_SECONDS)] | None = None
    team: str | None = None


class TokenInfo(Struct):
    """A token, without its secret."""

    name: str
    role: str
    state: TokenState
    created_at: datetime
    expires_at: datetime | None
    revoked_at: datetime | None
    team: str | None = None


class NewToken(TokenInfo, kw_only=True):
    """A new token with its secret, `token`. The registry keeps only the hash, so it cannot give the secret again."""

    token: str


class AuditInfo(Struct):
    """One entry in the audit log. `actor` is the name of a token, "user:" and a person's name, or "(system)".

    If the subject is a device's id, `device_name` is that device's name.
    """

    id: int
    at: datetime
    actor: str
    action: str
    subject: str
    details: dict[str, Any]
    device_name: str | None = None
