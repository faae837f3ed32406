"""Opens connections, runs transactions and applies migrations, in the same way on PostgreSQL and SQLite."""

import asyncio
import contextlib
import sqlite3
from collections.abc import AsyncIterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any, Self, TypeVar

import asyncpg
from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from pgqueuer import PgQueuer, Queries
from sqlalchemy import URL, Connection, Select, event, exc, text
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.ext.asyncio import AsyncSession, async_sessionmaker, create_async_engine
from sqlalchemy.orm import InstrumentedAttribute

from maskwire.protocol.definitions import one_line
from registry.db import postgres, team_rows
from registry.db.count_cache import DeviceCountCache
from registry.db.lookups import LookupPool
from registry.db.tables.base import Base
from registry.errors import SetupError

LOCAL_QUEUE = "local_queue"
RECENT_COUNTS = "recent_counts"
# What the drivers raise when the database is unreachable or refuses a statement.
DATABASE_ERRORS = (
    exc.DBAPIError,
    exc.TimeoutError,
    asyncpg.PostgresError,
    asyncpg.InterfaceError,
    sqlite3.Error,
    OSError,
)
_MIGRATION_LOCK = int.from_bytes(b"maskwire")

_Row = TypeVar("_Row", bound=Base)


class Database:
    """The registry's database. `location` is a postgresql:// URL, or a SQLite file that only this process uses."""

    def __init__(self, location: str | Path) -> None:
        self.url = location if isinstance(location, str) else None
        self._write_lock: contextlib.AbstractAsyncContextManager[Any]
        if self.url:
            self.engine = create_async_engine("postgresql+asyncpg://", async_creator=self._connect, pool_pre_ping=True)
            self.local_queue = None
            self._write_lock = contextlib.nullcontext()
        else:
            self.engine = create_async_engine(URL.create("sqlite+aiosqlite", database=str(location)))
            event.listen(self.engine.sync_engine, "connect", _set_up_sqlite)
            event.listen(self.engine.sync_engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))
            self.local_queue = PgQueuer.in_memory()
            # SQLite has no row locks; one writer at a time gives what FOR UPDATE gives on PostgreSQL.
            self._write_lock = asyncio.Lock()
        team_rows.limit_statements(self.engine.sync_engine)
        self._count_cache = DeviceCountCache(self.read)
        shared: dict[str, object] = {LOCAL_QUEUE: self.local_queue, RECENT_COUNTS: self._count_cache}
        self._sessions = async_sessionmaker(self.engine, expire_on_commit=False, info=shared)
        self.lookups = LookupPool(self.engine, self._connect if self.url else None)

    async def __aenter__(self) -> Self:
        try:
            await self.ping()
        except (*DATABASE_ERRORS, ValueError) as error:
            await self.engine.dispose()
            raise SetupError(f"cannot open the database: {describe_error(error)}") from error
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._count_cache.wait_for_refreshes()
        await self.engine.dispose()

    def read(self) -> AsyncSession:
        """Return a session that is never committed."""
        return self._sessions()

    @contextlib.asynccontextmanager
    async def write(self) -> AsyncIterator[AsyncSession]:
        """Run one transaction, which is committed unless the block raises. Never nest two."""
        async with self._write_lock, self._sessions.begin() as session:
            yield session

    async def ping(self) -> None:
        async with self.read() as session:
            await session.execute(text("SELECT 1"))

    async def migrate(self) -> None:
        """Bring our tables and the queue's up to date. It is safe to run again, or twice at once."""
        try:
            async with self.engine.begin() as connection:
                await connection.run_sync(upgrade)
            if self.url:
                await self._migrate_queue()
        except DATABASE_ERRORS as error:
            raise SetupError(f"cannot migrate the database: {describe_error(error)}") from error

    async def check_migrated(self) -> None:
        """Raise SetupError unless the tables are those of this release."""
        async with self.engine.connect() as connection:
            found = await connection.run_sync(_known_revision)
        if found != known_revisions()[0]:
            raise SetupError("the database is not set up for this Maskwire: run 'maskwire server migrate'")

    async def _connect(self) -> Any:
        return await postgres.connect(str(self.url))

    async def _migrate_queue(self) -> None:
        connection = await self._connect()
        try:
            await connection.execute("SELECT pg_advisory_lock($1)", _MIGRATION_LOCK)
            queries = Queries.from_asyncpg_connection(connection)
            await (queries.upgrade() if await queries.schema_is_installed() else queries.install())
        finally:
            await connection.close()


def describe_error(error: BaseException) -> str:
    """Return the driver's message without the statement and its parameters, which may hold secrets."""
    cause = getattr(error, "orig", None) or error
    return one_line(cause) or type(cause).__name__


def upsert_into(session: AsyncSession, table: Any) -> Any:
    """Return an INSERT in the session's dialect, which can take an ON CONFLICT clause."""
    return sqlite.insert(table) if session.get_bind().dialect.name == "sqlite" else postgresql.insert(table)


async def insert_if_new(session: AsyncSession, table: type[Base], **values: object) -> bool:
    """Insert a row unless one with the same key exists, and return whether it was inserted."""
    statement = upsert_into(session, table).values(**values).on_conflict_do_nothing()
    return (await session.execute(statement.returning(*table.__table__.primary_key))).first() is not None


async def fetch_page(
    session: AsyncSession,
    query: Select[_Row],
    key: InstrumentedAttribute[int],
    after: int,
    limit: int,
    *,
    newest_first: bool = False,
) -> tuple[Sequence[_Row], int | None]:
    """Return up to `limit` rows in the order of `key`, and the cursor of the next page. The first cursor is 0."""
    if after:
        query = query.where(key < after if newest_first else key > after)
    rows = (await session.scalars(query.order_by(key.desc() if newest_first else key).limit(limit + 1))).all()
    return rows[:limit], getattr(rows[limit - 1], key.key) if len(rows) > limit else None


def _set_up_sqlite(connection: Any, record: object) -> None:
    # The driver's own transactions begin late and leave DDL out, so the "begin" event starts them instead.
    connection.isolation_level = None
    cursor = connection.cursor()
    for pragma in ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON", "busy_timeout=30000"):
        cursor.execute(f"PRAGMA {pragma}")
    cursor.close()


def _config() -> Config:
    # A wheel carries the migrations inside this package; a checkout keeps them beside it.
    package = Path(__file__).parents[1]
    scripts = package / "migrations" if (package / "migrations").is_dir() else package.parent / "migrations"
    config = Config()
    config.set_main_option("script_location", str(scripts).replace("%", "%%"))
    return config


@cache
def known_revisions() -> tuple[str, ...]:
    """Return the ids of the migrations that this release has, newest first."""
    return tuple(script.revision for script in ScriptDirectory.from_config(_config()).walk_revisions())


def _known_revision(connection: Connection) -> str | None:
    found = MigrationContext.configure(connection).get_current_revision()
    if found is not None and found not in known_revisions():
        raise SetupError(f"the database is at revision {found}, from a newer Maskwire: upgrade this one")
    return found


def lock_migrations(connection: Connection) -> None:
    """Make other migrations wait until this transaction ends."""
    if connection.dialect.name == "postgresql":
        connection.execute(text("SELECT pg_advisory_xact_lock(:key)"), {"key": _MIGRATION_LOCK})


def upgrade(connection: Connection, revision: str = "head") -> None:
    """Migrate to `revision` within the caller's transaction."""
    lock_migrations(connection)
    _known_revision(connection)
    config = _config()
    config.attributes["connection"] = connection
    command.upgrade(config, revision)
