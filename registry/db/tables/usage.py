"""Tables for the counters that devices report, by day and by device. `tables.rollouts` has the running totals."""

from datetime import datetime
from typing import Any

import msgspec
from sqlalchemy import Dialect, ForeignKey, LargeBinary, TypeDecorator
from sqlalchemy.orm import Mapped, mapped_column

from registry.db.tables.base import Base

# The counters that are stored by position, so never change this list.
_COMMON = (
    *("calls", "errors", "generations", "tokens", "latency_ms", "needs_review", "budget_closed"),
    *("fields", "fields_null", "fields_flagged", "quality_scores", "quality_sum"),
)


class PackedCounts(TypeDecorator[dict[str, Any]]):
    """Counters in few bytes, because every heartbeat of a device in use writes them.

    It is a MessagePack array: an object with the uncommon counters, and then the common ones. A zero is not read back.
    """

    impl = LargeBinary
    cache_ok = True

    def process_bind_param(self, value: dict[str, Any] | None, dialect: Dialect) -> bytes:
        others = dict(value or {})
        common = [others.pop(name, 0) for name in _COMMON]
        return msgspec.msgpack.encode([others, *common])

    def process_result_value(self, value: bytes | None, dialect: Dialect) -> dict[str, Any] | None:
        if value is None:
            return None
        others, *common = msgspec.msgpack.decode(value)
        return {name: count for name, count in (*zip(_COMMON, common, strict=False), *others.items()) if count}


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
    past: Mapped[dict[str, Any]] = mapped_column(PackedCounts)
    in_stage: Mapped[dict[str, Any]]
    stage_began: Mapped[datetime | None]
    counted_at: Mapped[datetime]
