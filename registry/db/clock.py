"""The database's clock. Every process compares times from this one clock, so a process's wrong clock does no harm."""

from datetime import datetime

from sqlalchemy import func, select
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncSession

from registry.db.tables.base import UtcTime

_NOW = {
    "postgresql": select(func.clock_timestamp(type_=UtcTime)),
    "sqlite": select(func.strftime("%Y-%m-%d %H:%M:%f", "now", type_=UtcTime)),
}


async def database_now(source: AsyncSession | AsyncConnection) -> datetime:
    """Returns the database's current time in UTC."""
    connection = await source.connection() if isinstance(source, AsyncSession) else source
    return (await connection.scalars(_NOW[connection.dialect.name])).one()
