"""Tables for the counters that devices report, by day and by device. `tables.rollouts` has the running totals."""

from datetime import datetime
from typing import Any

from sqlalchemy import ForeignKey
from sqlalchemy.orm import Mapped, mapped_column

from registry.db.tables.base import Base


class DailyUsage(Base):
    """One counter of one version and model, on the `day` (UTC, as YYYY-MM-DD) when the registry received it."""

    __tablename__ = "daily_usage"

    version_id: Mapped[int] = mapped_column(ForeignKey("versions.id"), primary_key=True)
    day: Mapped[str] = mapped_column(primary_key=True)
    model: Mapped[str] = mapped_column(primary_key=True)
    counter: Mapped[str] = mapped_column(primary_key=True)
    total: Mapped[int]


class DeviceUsage(Base):
    """One device's recent counters for one version and model. See `registry.monitoring.device_usage`."""

    __tablename__ = "device_usage"

    device_number: Mapped[int] = mapped_column(ForeignKey("devices.number"), primary_key=True)
    version_id: Mapped[int] = mapped_column(ForeignKey("versions.id"), primary_key=True)
    model: Mapped[str] = mapped_column(primary_key=True)
    past: Mapped[dict[str, Any]]
    in_stage: Mapped[dict[str, Any]]
    stage_began: Mapped[datetime | None]
    counted_at: Mapped[datetime]
