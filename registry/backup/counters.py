"""The counters that number rows. Clients cache ids, so a counter never goes back, even past rows that are gone."""

from sqlalchemy import Table, func, select, text
from sqlalchemy.ext.asyncio import AsyncSession

from registry import audit
from registry.errors import Invalid
from registry.tables.base import Base
from registry.tables.schemas import Version

# Confluent's wire format gives a version's id four bytes, signed. Half of that is left for versions yet to come.
MAX_ADVANCED_VERSION_ID = 2**30


async def last_id(session: AsyncSession, table: Table) -> int | None:
    """None if the table does not number its rows."""
    if (column := table.autoincrement_column) is None:
        return None
    if session.get_bind().dialect.name == "sqlite":
        issued = await session.scalar(text("SELECT seq FROM sqlite_sequence WHERE name = :name"), {"name": table.name})
    else:
        last = text("SELECT pg_sequence_last_value(CAST(pg_get_serial_sequence(:table, :column) AS regclass))")
        issued = await session.scalar(last, {"table": table.name, "column": column.name})
    return int(max(issued or 0, await session.scalar(select(func.max(column))) or 0))


async def continue_after(session: AsyncSession, table: Table, last: int) -> None:
    """For PostgreSQL."""
    if last and (column := table.autoincrement_column) is not None:
        await session.execute(select(func.setval(func.pg_get_serial_sequence(table.name, column.name), last)))


async def advance(session: AsyncSession, by: int) -> dict[str, int]:
    """Skips the ids that a database may have given out after its backup. Returns each table's next id."""
    tables = Base.metadata.sorted_tables
    skipped = {table: last + by for table in tables if (last := await last_id(session, table)) is not None}
    following = {str(table.name): last + 1 for table, last in skipped.items()}
    if (version := following[Version.__tablename__]) > MAX_ADVANCED_VERSION_ID:
        raise Invalid(f"the next version's id would be {version:,}; the limit is {MAX_ADVANCED_VERSION_ID:,}")
    for table, last in skipped.items():
        await continue_after(session, table, last)
    audit.record(session, audit.SYSTEM, "registry.advance_ids", str(by))
    return following
