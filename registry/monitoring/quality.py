"""Reads the quality view of a schema from the daily totals of its counters."""

from collections.abc import Mapping
from datetime import date, timedelta

from sqlalchemy import func, select
from sqlalchemy.ext.asyncio import AsyncSession

from maskwire.protocol.counters import ERROR_COUNTERS, LEAF_COUNTERS, QUALITY_PARTS
from maskwire.resources.quality import MAX_DAYS, QualityReport, QualityRow
from registry.db.clock import database_now
from registry.db.tables.schemas import Version
from registry.db.tables.usage import DailyUsage
from registry.errors import InvalidRequestError
from registry.schemas import versions

MAX_ROWS = 2000
_COUNTERS = (
    *("generations", "needs_review", "latency_ms", "quality_scores", "quality_sum"),
    *ERROR_COUNTERS,
    *LEAF_COUNTERS,
)


async def read(session: AsyncSession, name: str, days: int, version: str = "") -> QualityReport:
    """Returns the last `days` days, with today. An empty `version` means all versions."""
    if not 1 <= days <= MAX_DAYS:
        raise InvalidRequestError(f"the number of days must be from 1 to {MAX_DAYS:,}, not {days:,}")
    schema, today = await versions.find_schema(session, name), (await database_now(session)).date()
    first_day = today - timedelta(days - 1)
    sums = [func.sum(DailyUsage.total).filter(DailyUsage.counter == each).label(each) for each in _COUNTERS]
    query = select(Version.version, DailyUsage.model, *sums).join(DailyUsage).group_by(Version.id, Version.version)
    query = query.where(Version.schema_id == schema.id, DailyUsage.day >= first_day.isoformat())
    # A version that has only run in shadow mode has none of these counters.
    query = query.where(DailyUsage.counter.in_(_COUNTERS)).group_by(DailyUsage.model).limit(MAX_ROWS + 1)
    if version:
        query = query.where(Version.id == (await versions.find(session, name, version)).id)

    in_all = query.order_by(Version.id.desc(), func.min(DailyUsage.day).desc(), DailyUsage.model)
    by_day = query.add_columns(DailyUsage.day).group_by(DailyUsage.day)
    by_day = by_day.order_by(DailyUsage.day.desc(), Version.id.desc(), DailyUsage.model)
    totals, daily = [
        [
            _row(row["version"], row["model"], row.get("day"), {each: int(row[each] or 0) for each in _COUNTERS})
            for row in (await session.execute(statement)).mappings()
        ]
        for statement in (in_all, by_day)
    ]
    return QualityReport(name, first_day, today, totals[:MAX_ROWS], daily[:MAX_ROWS], len(daily) > MAX_ROWS)


def _row(version: str, model: str, day: str | None, counts: Mapping[str, int]) -> QualityRow:
    def ratio(part: str, whole: str, scale: int = 1) -> float | None:
        return counts[part] / counts[whole] / scale if counts[whole] else None

    return QualityRow(
        version,
        model,
        date.fromisoformat(day) if day else None,
        documents=counts["generations"],
        error_count=counts["errors"] if counts["calls"] or counts["errors"] else None,
        errors=ratio("errors", "calls"),
        needs_review=ratio("needs_review", "generations"),
        flagged_fields=ratio("fields_flagged", "fields"),
        null_fields=ratio("fields_null", "fields"),
        scores=counts["quality_scores"],
        score=ratio("quality_sum", "quality_scores", QUALITY_PARTS),
        latency_ms=ratio("latency_ms", "generations") or None,
    )
