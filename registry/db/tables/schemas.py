"""Tables for schemas and their versions.

A schema is stored as text and never as `jsonb`, because the order of its keys is part of its identity.
"""

from datetime import datetime
from typing import Any

from sqlalchemy import ForeignKey, UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column

from registry.db.tables.base import NEVER_REUSE_IDS, Base, Numbered, now


class Schema(Numbered):
    """A named schema. A publish compares and sets `revision`. `latest` is the highest version that is not deleted.

    A `mode` of None means the default mode. New ordinals are above `ordinal_floor`, which a restore raises.
    """

    __tablename__ = "schemas"

    name: Mapped[str] = mapped_column(unique=True)
    mode: Mapped[str | None]
    revision: Mapped[int] = mapped_column(default=0)
    latest: Mapped[str | None]
    deployed_revision: Mapped[int | None]
    ordinal_floor: Mapped[int] = mapped_column(default=0, server_default="0")


class Version(Numbered):
    """A published version. Its row is never removed, and only `deprecation` and `deleted_at` ever change."""

    __tablename__ = "versions"
    __table_args__ = (
        UniqueConstraint("schema_id", "ordinal"),
        UniqueConstraint("schema_id", "version"),
        NEVER_REUSE_IDS,
    )

    schema_id: Mapped[int] = mapped_column(ForeignKey("schemas.id"))
    ordinal: Mapped[int]
    version: Mapped[str]
    sha256: Mapped[str]
    text: Mapped[str] = mapped_column(deferred=True)
    settings: Mapped[dict[str, Any]]
    warnings: Mapped[list[str]]
    title: Mapped[str | None]
    words: Mapped[str] = mapped_column(deferred=True)
    language: Mapped[str | None]
    origin: Mapped[bytes | None] = mapped_column(deferred=True)
    previous: Mapped[str | None]
    step: Mapped[str]
    reason: Mapped[str | None]
    breaks: Mapped[str | None]
    published_by: Mapped[str]
    created_at: Mapped[datetime] = mapped_column(default=now)
    deprecation: Mapped[str | None]
    deleted_at: Mapped[datetime | None]


class VersionReference(Base):
    """A URI that a version's references can reach. `direct` is true if the version itself names it."""

    __tablename__ = "version_references"

    version_id: Mapped[int] = mapped_column(ForeignKey("versions.id"), primary_key=True)
    uri: Mapped[str] = mapped_column(primary_key=True)
    target_id: Mapped[int] = mapped_column(ForeignKey("versions.id"), index=True)
    direct: Mapped[bool]


class VersionFile(Base):
    """A file that devices get with a version's artifact. Examples have an `item_count`; an adapter has `details`."""

    __tablename__ = "version_files"

    version_id: Mapped[int] = mapped_column(ForeignKey("versions.id"), primary_key=True)
    kind: Mapped[str] = mapped_column(primary_key=True)
    sha256: Mapped[str] = mapped_column(ForeignKey("blobs.sha256"), index=True)
    item_count: Mapped[int]
    details: Mapped[bytes | None]
