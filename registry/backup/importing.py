"""Fills an empty PostgreSQL database from an export.

It builds the tables as the export's release had them, loads the rows, and migrates. All of that is one transaction,
committed after the export's checksum has been read, so a refusal at any point leaves the database as it was.
"""

from typing import IO, Any

from pgqueuer import Queries
from sqlalchemy import Connection, MetaData, Table, inspect, select, text
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncSession
from sqlalchemy.schema import AddConstraint, DropConstraint

from registry import jobs
from registry.auth import audit
from registry.backup import counters, fingerprints
from registry.backup.archive import ArchiveReader, ExportRefusedError, ExportSummary, TableSection, kinds_of
from registry.backup.fingerprints import PublicKeys
from registry.db.database import DATABASE_ERRORS, Database, describe_error, known_revisions, lock_migrations, upgrade
from registry.db.tables.base import Base, now
from registry.db.tables.enrolment import CertificateIssuer
from registry.db.tables.evaluation import ModelWorker
from registry.db.tables.fleet import FleetRevision, SignedKeyList

LOCK_SECONDS = 30
# Migrating and starting the services write to these tables, so rows in them do not count as data to protect.
_WRITTEN_AT_SET_UP = tuple(row.__tablename__ for row in (FleetRevision, SignedKeyList, CertificateIssuer, ModelWorker))
_REVISION_TABLE = "alembic_version"
_TABLES = ", ".join(f'"{table.name}"' for table in Base.metadata.sorted_tables)


def check_export(file: IO[bytes], keys: PublicKeys) -> ExportSummary:
    """Makes all the checks on an export that need no database."""
    return _open(file, keys).finish()


async def import_registry(database: Database, file: IO[bytes], keys: PublicKeys) -> ExportSummary:
    """Loads an export into an empty database, in one transaction."""
    reader = _open(file, keys)
    try:
        async with database.write() as session:
            connection = await session.connection()
            await connection.execute(text(f"SET LOCAL lock_timeout = '{LOCK_SECONDS}s'"))
            await connection.run_sync(_drop_empty_tables)
            summary = await _load(session, reader, await connection.run_sync(_create_tables, reader.header.revision))
            await connection.run_sync(upgrade)
            queue = Queries.from_asyncpg_connection(await _driver(connection))
            if not await queue.schema_is_installed():
                await queue.install()
            await counters.advance_past(session, now() - summary.created_at)
            await jobs.requeue_unfinished(session)
            audit.record(session, audit.SYSTEM, "registry.import", summary.sha256, exported_at=summary.created_at)
            await connection.execute(text(f"ANALYZE {_TABLES}"))
    except DATABASE_ERRORS as error:
        raise ExportRefusedError(f"the import failed: {describe_error(error)}") from error
    return summary


def _open(file: IO[bytes], keys: PublicKeys) -> ArchiveReader:
    reader = ArchiveReader(file)
    try:
        if reader.header.revision not in known_revisions():
            release = reader.header.release
            raise ExportRefusedError(f"the export comes from a newer Maskwire ({release[:40]!r}): upgrade this one")
        fingerprints.check(reader.header.keys, keys)
    except ExportRefusedError:
        # Damage can look like any other fault, so verify the checksum before reporting this one.
        reader.finish()
        raise
    return reader


def _drop_empty_tables(connection: Connection) -> None:
    lock_migrations(connection)
    if not inspect(connection).has_table(_REVISION_TABLE):
        return
    upgrade(connection)
    connection.execute(text(f"LOCK TABLE {_TABLES}"))
    for table in Base.metadata.sorted_tables:
        if table.name not in _WRITTEN_AT_SET_UP and connection.scalar(select(select(table).exists())):
            raise ExportRefusedError(f"the database is not empty: it has rows in {table.name}; import into a new one")
    connection.execute(text(f"DROP TABLE {_TABLES}, {_REVISION_TABLE}"))


def _create_tables(connection: Connection, revision: str) -> dict[str, Table]:
    others = {*inspect(connection).get_table_names(), _REVISION_TABLE}
    upgrade(connection, revision)
    built = MetaData()
    built.reflect(connection, only=lambda name, _: name not in others)
    return dict(built.tables)


async def _load(session: AsyncSession, reader: ArchiveReader, tables: dict[str, Table]) -> ExportSummary:
    # Checking each foreign key once, at the end, is quicker, and lets rows come in any order.
    foreign_keys = [key for table in tables.values() for key in table.foreign_key_constraints]
    for key in foreign_keys:
        await session.execute(DropConstraint(key))
    try:
        while section := reader.next_section():
            await _load_table(session, reader, section, tables.get(section.table))
    except _TableMismatchError:
        reader.finish()
        raise
    summary = reader.finish()
    if lacking := sorted(tables.keys() - summary.rows.keys()):
        raise ExportRefusedError(f"the export lacks the table {lacking[0]}")
    for key in foreign_keys:
        await session.execute(AddConstraint(key))
    return summary


class _TableMismatchError(ExportRefusedError):
    """A table or a row of the export does not fit the database."""


async def _load_table(session: AsyncSession, reader: ArchiveReader, section: TableSection, table: Table | None) -> None:
    if table is None or kinds_of(table) != section.columns:
        revision = reader.header.revision
        raise _TableMismatchError(f"the export's table {section.table[:64]!r} does not match revision {revision}")
    # A migration may have put in a first row.
    await session.execute(table.delete())
    driver = await _driver(await session.connection())
    try:
        for batch in reader.batches():
            await driver.copy_records_to_table(table.name, records=batch, columns=list(section.columns))
    except (*DATABASE_ERRORS, OverflowError) as error:
        raise _TableMismatchError(f"cannot import the table {table.name}: {describe_error(error)}") from error
    await counters.continue_after(session, table, section.last_id or 0)


async def _driver(connection: AsyncConnection) -> Any:
    return (await connection.get_raw_connection()).driver_connection
