"""The fleet's sums of what devices count."""

from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncSession

from registry.tables.rollouts import UsageTotal
from registry.tables.schemas import Version

# By version, then model, then counter.
Totals = dict[str, dict[str, dict[str, int]]]


async def totals(session: AsyncSession, schema_id: int, versions: Sequence[str | None]) -> Totals:
    query = select(Version.version, UsageTotal.model, UsageTotal.counter, UsageTotal.total).join(UsageTotal)
    which = query.where(Version.schema_id == schema_id, Version.version.in_(list(filter(None, versions))))
    found: Totals = {}
    for version, model, counter, total in await session.execute(which):
        found.setdefault(version, {}).setdefault(model, {})[counter] = total
    return found
