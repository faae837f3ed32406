"""Schemas and their versions.

A schema is stored as text and never as `jsonb`, because the order of its keys is part of its identity.
"""

from datetime import datetime
from typing import Any

from sqlalchemy import (
    ForeignKey,
    UniqueConstraint,
)
from sqlalchemy.orm import Mapped, mapped_column

from registry.tables.base import NEVER_REUSE_IDS, Base, now


class Schema(Base):
    """`versions` counts them, and is what a publish compares and sets. `latest` is the highest."""

    __tablename__ = "schemas"
    __table_args__ = NEVER_REUSE_IDS

    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(unique=True)
    versions: Mapped[int]
    latest: Mapped[str]
    deployed_revision: Mapped[int | None]


class Version(Base):
    __tablename__ = "versions"
    __table_args__ = (
        UniqueConstraint("schema_id", "ordinal"),
        UniqueConstraint("schema_id", "version"),
        UniqueConstraint("schema_id", "sha256"),
        NEVER_REUSE_IDS,
    )

    id: Mapped[int] = mapped_column(primary_key=True)
    schema_id: Mapped[int] = mapped_column(ForeignKey("schemas.id"))
    ordinal: Mapped[int]
    version: Mapped[str]
    sha256: Mapped[str]
    text: Mapped[str] = mapped_column(deferred=True)
    settings: Mapped[dict[str, Any]]
    warnings: Mapped[list[str]]
    created_at: Mapped[datetime] = mapped_column(default=now)
