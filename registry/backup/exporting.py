"""Exports every table from one snapshot, so the services can keep running."""

from collections.abc import AsyncIterator, Sequence
from importlib.metadata import version
from itertools import accumulate
from typing import IO, Any

from sqlalchemy import ColumnElement, LargeBinary, Table, Text, cast, func, literal, select, true, tuple_, type_coerce
from sqlalchemy.ext.asyncio import AsyncSession

from registry.backup import archive, counters, fingerprints
from registry.backup.archive import BATCH_BYTES, BATCH_ROWS, ColumnKind, ExportSummary, TableSection, kinds_of
from registry.db.database import DATABASE_ERRORS, Database, describe_error, known_revisions
from registry.db.tables.base import Base, now
from registry.errors import SetupError

# A restore must not revive browser sign-ins, and no one will still be waiting for a request's answer.
LEFT_EMPTY = ("logins", "user_logins", "errands", "playground_requests", "trainers")


async def export_registry(database: Database, file: IO[bytes]) -> ExportSummary:
    """Writes a consistent snapshot of the database to `file`."""
    await database.check_migrated()
    try:
        async with database.read() as session:
            # SQLite's transactions are always snapshots.
            if database.url:
                await session.connection(execution_options={"isolation_level": "REPEATABLE READ"})
            keys = await fingerprints.stored(session)
            header = archive.ExportHeader(archive.EXPORT_FORMAT, version("maskwire"), known_revisions()[0], now(), keys)
            writer = archive.ArchiveWriter(file, header)
            for table in Base.metadata.sorted_tables:
                writer.begin(TableSection(str(table.name), kinds_of(table), await counters.last_id(session, table)))
                if table.name not in LEFT_EMPTY:
                    async for batch in _batches(session, table):
                        writer.add(batch)
            return writer.finish()
    except DATABASE_ERRORS as error:
        raise SetupError(f"the export failed: {describe_error(error)}") from error


def _as_stored(column: ColumnElement[Any], kind: ColumnKind) -> ColumnElement[Any]:
    """An import writes values as they are, so a column's type must not decode them."""
    if kind is ColumnKind.JSON:
        return cast(column, Text)
    return type_coerce(column, LargeBinary) if kind is ColumnKind.BYTES else column


async def _batches(session: AsyncSession, table: Table) -> AsyncIterator[Sequence[Sequence[Any]]]:
    """Yields rows in primary key order. It measures them before it reads them, because one blob may be 256 MiB."""
    kinds, key = kinds_of(table), list(table.primary_key)
    values = [_as_stored(column, kinds[column.name]) for column in table.columns]
    long = [column for column in table.columns if kinds[column.name] in (ColumnKind.BYTES, ColumnKind.TEXT)]
    size: ColumnElement[int] = literal(0)
    for column in long:
        size += func.coalesce(func.length(column), 0)
    ahead: ColumnElement[bool] = true()
    while measured := (await session.execute(select(size, *key).where(ahead).order_by(*key).limit(BATCH_ROWS))).all():
        count = max(1, sum(total <= BATCH_BYTES for total in accumulate(row[0] for row in measured)))
        yield (await session.execute(select(*values).where(ahead).order_by(*key).limit(count))).all()
        ahead = tuple_(*key) > tuple(measured[count - 1][1:])
