"""Tables for the counters that devices report, by day and by device. `tables.rollouts` has the running totals."""

from datetime import datetime
from typing import Any

from sqlalchemy import JSON, Dialect, ForeignKey, TypeDecorator
from sqlalchemy.orm import Mapped, mapped_column

from registry.db.tables.base import Base

# These letters are stored, so never change one. Any other counter is stored under its name.
_LETTERS = {
    "budget_closed": "B",
    "calls": "C",
    "errors": "E",
    "fields": "F",
    "fields_flagged": "A",
    "fields_null": "N",
    "generations": "G",
    "latency_ms": "L",
    "needs_review": "R",
    "quality_scores": "Q",
    "quality_sum": "S",
    "tokens": "T",
}
_NAMES = {letter: name for name, letter in _LETTERS.items()}


class ShortCounts(TypeDecorator[dict[str, Any]]):
    """Counters with a letter in place of each common name, because every heartbeat of a device in use writes them."""

    impl = JSON(none_as_null=True)
    cache_ok = True

    def process_bind_param(self, value: dict[str, Any] | None, dialect: Dialect) -> dict[str, Any] | None:
        return value and {_LETTERS.get(name, name): count for name, count in value.items()}

    def process_result_value(self, value: dict[str, Any] | None, dialect: Dialect) -> dict[str, Any] | None:
        return value and {_NAMES.get(name, name): count for name, count in value.items()}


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
    past: Mapped[dict[str, Any]] = mapped_column(ShortCounts)
    in_stage: Mapped[dict[str, Any]]
    stage_began: Mapped[datetime | None]
    counted_at: Mapped[datetime]
