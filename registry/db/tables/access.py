"""Tables for API tokens, browsers' logins and the audit log."""

from datetime import datetime
from typing import Any

from sqlalchemy import ForeignKey
from sqlalchemy.orm import Mapped, mapped_column

from registry.db.tables.base import Base, Numbered, now


class AccessToken(Numbered):
    """A bearer token. Only the hash of its secret is stored. With no `team`, its role holds in every team."""

    __tablename__ = "tokens"

    name: Mapped[str] = mapped_column(unique=True)
    sha256: Mapped[str] = mapped_column(unique=True)
    role: Mapped[str]
    created_at: Mapped[datetime] = mapped_column(default=now)
    expires_at: Mapped[datetime | None]
    revoked_at: Mapped[datetime | None]
    team: Mapped[str | None]


class AuditEntry(Numbered):
    """One entry in the audit log. Rows are only ever added. `team` may read it, as may the owner of its schema."""

    __tablename__ = "audit_log"

    at: Mapped[datetime] = mapped_column(default=now)
    actor: Mapped[str] = mapped_column(index=True)
    action: Mapped[str] = mapped_column(index=True)
    subject: Mapped[str] = mapped_column(index=True)
    details: Mapped[dict[str, Any]]
    team: Mapped[str | None]


class Login(Base):
    """One browser's login. Only the hash of its cookie is stored."""

    __tablename__ = "logins"

    sha256: Mapped[str] = mapped_column(primary_key=True)
    token_id: Mapped[int] = mapped_column(ForeignKey("tokens.id"))
    expires_at: Mapped[datetime]


class UserLogin(Base):
    """The login of a person whom the OpenID Connect provider has signed in, with the groups that it named."""

    __tablename__ = "user_logins"

    sha256: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str]
    groups: Mapped[list[str]]
    chosen_team: Mapped[str | None]
    expires_at: Mapped[datetime]
