"""The tables. A test checks that the migrations build exactly these.

A schema is stored as text and never as `jsonb`, because the order of its keys is part of its identity.
"""

from datetime import UTC, datetime
from enum import StrEnum
from typing import Any, ClassVar

from sqlalchemy import (
    JSON,
    BigInteger,
    DateTime,
    Dialect,
    ForeignKey,
    Integer,
    MetaData,
    Text,
    TypeDecorator,
    UniqueConstraint,
)
from sqlalchemy.orm import DeclarativeBase, Mapped, attribute_keyed_dict, mapped_column, relationship

# SQLite numbers rows only in a column spelt INTEGER, and reuses numbers unless told not to.
_INTEGER = BigInteger().with_variant(Integer(), "sqlite")
_NEVER_REUSE_IDS = {"sqlite_autoincrement": True}


def now() -> datetime:
    return datetime.now(UTC)


class UtcTime(TypeDecorator[datetime]):
    """SQLite forgets the time zone."""

    impl = DateTime(timezone=True)
    cache_ok = True

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value.replace(tzinfo=UTC) if value and value.tzinfo is None else value


class JobState(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"


class BuildState(StrEnum):
    READY = "ready"
    FAILED = "failed"


class RolloutState(StrEnum):
    RUNNING = "running"
    DONE = "done"
    ROLLED_BACK = "rolled_back"


class Base(DeclarativeBase):
    metadata = MetaData(
        naming_convention={
            "pk": "pk_%(table_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "uq": "uq_%(table_name)s_%(column_0_N_name)s",
            "ix": "ix_%(table_name)s_%(column_0_name)s",
        }
    )
    type_annotation_map: ClassVar = {
        int: _INTEGER,
        str: Text,
        datetime: UtcTime,
        list[str]: JSON(none_as_null=True),
        dict[str, Any]: JSON(none_as_null=True),
    }


class Fleet(Base):
    """One row. `revision` rises with every change that can alter a desired state; see `registry.fleet`."""

    __tablename__ = "fleet"

    id: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    revision: Mapped[int]


class Token(Base):
    __tablename__ = "tokens"
    __table_args__ = _NEVER_REUSE_IDS

    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(unique=True)
    sha256: Mapped[str] = mapped_column(unique=True)
    role: Mapped[str]
    created_at: Mapped[datetime] = mapped_column(default=now)
    revoked_at: Mapped[datetime | None]


class SignedKeyList(Base):
    """Public keys only."""

    __tablename__ = "key_lists"

    number: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    envelope: Mapped[bytes]


class StoredBlob(Base):
    __tablename__ = "blobs"

    sha256: Mapped[str] = mapped_column(primary_key=True)
    size: Mapped[int]
    data: Mapped[bytes] = mapped_column(deferred=True)


class Encoding(Base):
    """The blob that delivers `target`: compressed whole where `base` is empty, and otherwise as a patch.

    A patch's row is made when the patch is first wanted. Finished with no blob means that the whole is smaller.
    """

    __tablename__ = "encodings"

    target: Mapped[str] = mapped_column(ForeignKey("blobs.sha256"), primary_key=True)
    base: Mapped[str] = mapped_column(primary_key=True)
    finished: Mapped[bool]
    sha256: Mapped[str | None] = mapped_column(ForeignKey("blobs.sha256"))
    created_at: Mapped[datetime] = mapped_column(default=now)


class Job(Base):
    """The truth about a job; the queue only carries its id. `input` is dropped when it ends."""

    __tablename__ = "jobs"
    __table_args__ = _NEVER_REUSE_IDS

    id: Mapped[int] = mapped_column(primary_key=True)
    kind: Mapped[str]
    parent_id: Mapped[int | None] = mapped_column(ForeignKey("jobs.id"), index=True)
    priority: Mapped[int]
    state: Mapped[str] = mapped_column(index=True)
    attempts: Mapped[int] = mapped_column(default=0)
    input: Mapped[bytes | None] = mapped_column(deferred=True)
    result: Mapped[dict[str, Any] | None]
    error: Mapped[dict[str, Any] | None]
    created_at: Mapped[datetime] = mapped_column(default=now)
    finished_at: Mapped[datetime | None]


class Vocabulary(Base):
    __tablename__ = "vocabularies"
    __table_args__ = _NEVER_REUSE_IDS

    id: Mapped[int] = mapped_column(primary_key=True)
    fingerprint: Mapped[str] = mapped_column(unique=True)
    name: Mapped[str]
    tokens: Mapped[int]
    created_at: Mapped[datetime] = mapped_column(default=now)


class Pack(Base):
    __tablename__ = "packs"

    vocabulary_id: Mapped[int] = mapped_column(ForeignKey("vocabularies.id"), primary_key=True)
    format: Mapped[int] = mapped_column(primary_key=True)
    sha256: Mapped[str] = mapped_column(ForeignKey("blobs.sha256"))


class Schema(Base):
    """`versions` counts them, and is what a publish compares and sets. `latest` is the highest."""

    __tablename__ = "schemas"
    __table_args__ = _NEVER_REUSE_IDS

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
        _NEVER_REUSE_IDS,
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


class Build(Base):
    """Written when the build ends, so a version with no row for a vocabulary is still being built."""

    __tablename__ = "builds"
    __table_args__ = (UniqueConstraint("version_id", "vocabulary_id", "format", "compiler_revision"), _NEVER_REUSE_IDS)

    id: Mapped[int] = mapped_column(primary_key=True)
    version_id: Mapped[int] = mapped_column(ForeignKey("versions.id"))
    vocabulary_id: Mapped[int] = mapped_column(ForeignKey("vocabularies.id"))
    format: Mapped[int]
    compiler_revision: Mapped[str]
    state: Mapped[str]
    sha256: Mapped[str | None] = mapped_column(ForeignKey("blobs.sha256"), index=True)
    states: Mapped[int | None]
    samples: Mapped[int | None]
    warnings: Mapped[list[str]]
    error: Mapped[str | None]
    created_at: Mapped[datetime] = mapped_column(default=now)


class Rollout(Base):
    """`restores` marks one that a rollback made, to return to a version with no rollout still standing."""

    __tablename__ = "rollouts"
    __table_args__ = _NEVER_REUSE_IDS

    id: Mapped[int] = mapped_column(primary_key=True)
    schema_id: Mapped[int] = mapped_column(ForeignKey("schemas.id"), index=True)
    version_id: Mapped[int] = mapped_column(ForeignKey("versions.id"))
    state: Mapped[str] = mapped_column(index=True)
    restores: Mapped[bool]
    started_at: Mapped[datetime] = mapped_column(default=now)

    version: Mapped[Version] = relationship(lazy="joined", innerjoin=True)


class RolloutBuild(Base):
    """The builds that a rollout named when it started. A newer compiler's build needs a rollout of its own."""

    __tablename__ = "rollout_builds"

    rollout_id: Mapped[int] = mapped_column(ForeignKey("rollouts.id"), primary_key=True)
    build_id: Mapped[int] = mapped_column(ForeignKey("builds.id"), primary_key=True)


class Deployment(Base):
    """One schema on one device, wanted and reported, in a form that SQL can count."""

    __tablename__ = "deployments"

    device_number: Mapped[int] = mapped_column(ForeignKey("devices.number"), primary_key=True)
    name: Mapped[str] = mapped_column(primary_key=True, index=True)
    desired_version: Mapped[str | None]
    desired_sha256: Mapped[str | None]
    version: Mapped[str | None]
    sha256: Mapped[str | None]
    arrival: Mapped[str | None]
    transferred: Mapped[int | None]
    failed: Mapped[bool] = mapped_column(default=False)


class Device(Base):
    """`enrolment`, `state` and `report` hold the exact payloads that were signed."""

    __tablename__ = "devices"
    __table_args__ = _NEVER_REUSE_IDS

    number: Mapped[int] = mapped_column(primary_key=True)
    id: Mapped[str] = mapped_column(unique=True)
    name: Mapped[str]
    public_key: Mapped[bytes]
    vocabulary: Mapped[str]
    token_id: Mapped[int] = mapped_column(ForeignKey("tokens.id"))
    enrolment: Mapped[bytes]
    enrolled_at: Mapped[datetime] = mapped_column(default=now)

    sequence: Mapped[int] = mapped_column(default=0)
    state: Mapped[bytes | None]
    target_digest: Mapped[str | None]
    planned_revision: Mapped[int] = mapped_column(default=0, index=True)
    ahead_revision: Mapped[int | None]

    counter: Mapped[int] = mapped_column(default=0)
    report: Mapped[bytes | None]
    reported_sequence: Mapped[int] = mapped_column(default=0)
    reported_at: Mapped[datetime | None]
    online_until: Mapped[datetime | None]
    refused: Mapped[dict[str, Any]] = mapped_column(default=dict)

    deployments: Mapped[dict[str, Deployment]] = relationship(
        collection_class=attribute_keyed_dict("name"), cascade="all, delete-orphan", lazy="selectin"
    )
