"""Tables for uploaded results, for reported cases, and for the quotas that limit what devices send."""

from datetime import datetime

from sqlalchemy import Double, ForeignKey, Index, UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column

from registry.db.tables.base import NEVER_REUSE_IDS, Base, Numbered, now


class Quota(Base):
    """How much of one quota was used in its latest time window. Each new window reuses the row."""

    __tablename__ = "quotas"

    name: Mapped[str] = mapped_column(primary_key=True)
    period: Mapped[int]
    used: Mapped[int]


class UploadedResult(Numbered):
    """A finished document that a device uploaded. The device's `key` makes a repeated upload harmless.

    `team` is the device's team at that time, so that moving the device does not give its texts to another team.
    """

    __tablename__ = "results"
    __table_args__ = (UniqueConstraint("device", "key"), NEVER_REUSE_IDS)

    device: Mapped[str] = mapped_column(ForeignKey("devices.id"))
    key: Mapped[str]
    name: Mapped[str] = mapped_column(index=True)
    version: Mapped[str]
    document: Mapped[str]
    made_at: Mapped[int]
    received_at: Mapped[datetime] = mapped_column(default=now, index=True)
    team: Mapped[str | None]


class ReviewCase(Numbered):
    """A case that a device reported. A deleted case keeps only its hashes, so that it is known if it comes again.

    `source` is the device's hash of the original text. `text_hash` is of the stored text, and `wording_hash` is of
    that text without its stand-ins, which differ from device to device. `team` is the device's team at that time.
    """

    __tablename__ = "review_cases"
    __table_args__ = (Index("ix_review_cases_queue", "schema_id", "state", "confidence"), NEVER_REUSE_IDS)

    schema_id: Mapped[int] = mapped_column(ForeignKey("schemas.id"))
    source: Mapped[str] = mapped_column(index=True)
    text_hash: Mapped[str] = mapped_column(index=True)
    wording_hash: Mapped[str] = mapped_column(index=True)
    kind: Mapped[str]
    state: Mapped[str]
    confidence: Mapped[float] = mapped_column(Double)
    report: Mapped[bytes]  # a `ReportedCase` as JSON
    document: Mapped[bytes]
    label: Mapped[bytes | None]  # the document that a reviewer accepted
    version: Mapped[str]
    device: Mapped[str]
    team: Mapped[str | None]
    received_at: Mapped[datetime] = mapped_column(default=now)
    decided_by: Mapped[str | None]
