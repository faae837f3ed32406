"""Tables for uploaded results, and for the quotas that limit what devices send."""

from datetime import datetime

from sqlalchemy import ForeignKey, UniqueConstraint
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
