"""Tables for a rollout's records, stages, decisions and samples, for pins, and for the totals of counters."""

from datetime import datetime
from enum import StrEnum
from typing import Any

from sqlalchemy import ForeignKey, Index, text
from sqlalchemy.orm import Mapped, mapped_column, relationship

from registry.db.tables.base import Base, Numbered, now
from registry.db.tables.models import subject_of
from registry.db.tables.schemas import Version

_HAS_ERROR = text("error IS NOT NULL")


class RecordAnswer(StrEnum):
    """What a device has answered to a rollout."""

    PENDING = "pending"
    APPLIED = "applied"
    FAILED = "failed"


class RolloutRecord(Base):
    """One rollout's record of one device: what it ran before, what it was sent, and what it answered.

    `subject` is the name of what is rolled out. With `device_fault`, the error is the whole device's, such as a full
    disk. `left_for` is the version that the device ran when the record closed. See `registry.fleet.records`.
    """

    __tablename__ = "rollout_records"
    __table_args__ = (
        Index("ix_rollout_records_device_number", "device_number", "closed_at"),
        Index("ix_rollout_records_errors", "rollout_id", postgresql_where=_HAS_ERROR, sqlite_where=_HAS_ERROR),
    )

    rollout_id: Mapped[int] = mapped_column(ForeignKey("rollouts.id"), primary_key=True)
    device_number: Mapped[int] = mapped_column(ForeignKey("devices.number"), primary_key=True)
    subject: Mapped[str]
    version: Mapped[str]
    sha256: Mapped[str]
    shadow: Mapped[bool]
    previous: Mapped[str | None]
    sent_at: Mapped[datetime]
    answer: Mapped[str]
    error: Mapped[str | None]
    device_fault: Mapped[bool]
    arrival: Mapped[str | None]
    transferred: Mapped[int | None]
    answered_at: Mapped[datetime | None]
    closed_at: Mapped[datetime | None]
    left_for: Mapped[str | None]


# While a model's record is pending, its `arrival` is the stage that the device reports, and `transferred` its bytes.
IS_OF_MODEL = RolloutRecord.subject.endswith(subject_of(""))
# A device may stop just after it loads something. While it still downloads a model, its silence says nothing about it.
MAY_HAVE_LOADED = ~IS_OF_MODEL | RolloutRecord.arrival.in_(("checking", "waiting"))


class RolloutStage(Base):
    """A stage that has begun. Its times come from the database's clock.

    A gate may stay inconclusive for a limited time from `waiting_since`. `seen` is the controller's last snapshot.
    """

    __tablename__ = "rollout_stages"

    rollout_id: Mapped[int] = mapped_column(ForeignKey("rollouts.id"), primary_key=True)
    number: Mapped[int] = mapped_column(primary_key=True)
    state: Mapped[str]
    started_at: Mapped[datetime]
    waiting_since: Mapped[datetime]
    ended_at: Mapped[datetime | None]
    seen: Mapped[dict[str, Any]]
    seen_at: Mapped[datetime]


class RolloutDecision(Numbered):
    """One event in a rollout. It is also the webhook's outbox: a row with `announce_at` has not been sent yet."""

    __tablename__ = "rollout_decisions"

    rollout_id: Mapped[int] = mapped_column(ForeignKey("rollouts.id"), index=True)
    at: Mapped[datetime] = mapped_column(default=now)
    kind: Mapped[str]
    actor: Mapped[str]
    stage: Mapped[int]
    state: Mapped[str]
    reason: Mapped[str]
    announce_at: Mapped[datetime | None] = mapped_column(index=True)
    attempts: Mapped[int] = mapped_column(default=0)


class RolloutSample(Numbered):
    """A rollout's figures at one moment, for its charts."""

    __tablename__ = "rollout_samples"

    rollout_id: Mapped[int] = mapped_column(ForeignKey("rollouts.id"), index=True)
    at: Mapped[datetime]
    figures: Mapped[dict[str, Any]]


class Pin(Numbered):
    """Holds one `device`, or those that `labels` select, on a version."""

    __tablename__ = "pins"

    schema_id: Mapped[int] = mapped_column(ForeignKey("schemas.id"), index=True)
    version_id: Mapped[int] = mapped_column(ForeignKey("versions.id"))
    device: Mapped[str | None]
    labels: Mapped[dict[str, Any]]
    pinned_by: Mapped[str]
    created_at: Mapped[datetime] = mapped_column(default=now)

    version: Mapped[Version] = relationship(lazy="joined", innerjoin=True)


class UsageTotal(Base):
    """One counter of one version, summed over the devices with one model."""

    __tablename__ = "usage_totals"

    version_id: Mapped[int] = mapped_column(ForeignKey("versions.id"), primary_key=True)
    model: Mapped[str] = mapped_column(primary_key=True)
    counter: Mapped[str] = mapped_column(primary_key=True)
    total: Mapped[int]


class FieldTotal(Base):
    """One counter of one field, over all devices. A `counter` of "=" and a JSON text counts that value."""

    __tablename__ = "field_totals"

    version_id: Mapped[int] = mapped_column(ForeignKey("versions.id"), primary_key=True)
    field: Mapped[str] = mapped_column(primary_key=True)
    counter: Mapped[str] = mapped_column(primary_key=True)
    total: Mapped[int]
