"""Reads of one row, for the few queries that nearly every request makes.

A session costs several times what such a query does: it pings, begins, builds objects and rolls back. On PostgreSQL a
lookup is one round trip, on a connection that is never in a transaction.
"""

from collections.abc import Mapping
from typing import Any

import asyncpg
from sqlalchemy import Select, event
from sqlalchemy.dialects.postgresql.asyncpg import PGDialect_asyncpg
from sqlalchemy.ext.asyncio import AsyncEngine

MAX_CONNECTIONS = 4
WAIT_SECONDS = 30


class Lookup:
    """A query with `bindparam`s, compiled once. Its columns must need no conversion, so none may be JSON."""

    def __init__(self, query: Select[*tuple[Any, ...]]) -> None:
        compiled = query.compile(dialect=PGDialect_asyncpg())  # type: ignore[no-untyped-call]
        self.query, self.sql = query, compiled.string
        self._names, self._constants = compiled.positiontup or [], compiled.params

    def arguments(self, values: Mapping[str, object]) -> list[object]:
        return [values.get(name, self._constants[name]) for name in self._names]


class Lookups:
    def __init__(self, engine: AsyncEngine, url: str | None, connect_seconds: float) -> None:
        self._engine, self._url, self._connect_seconds = engine, url, connect_seconds
        self._pool: Any = None
        event.listen(engine.sync_engine, "engine_disposed", self._close)

    async def row(self, lookup: Lookup, **values: object) -> Mapping[Any, Any] | None:
        if self._url is None:
            async with self._engine.connect() as connection:
                return (await connection.execute(lookup.query, values)).mappings().first()
        if self._pool is None:
            self._pool = await asyncpg.create_pool(
                self._url, min_size=0, max_size=MAX_CONNECTIONS, timeout=self._connect_seconds, reset=_leave_as_it_is
            )
        try:
            return await self._ask(lookup, values)
        except (asyncpg.PostgresConnectionError, asyncpg.OperatorInterventionError, ConnectionError):
            # This takes the place of the ping: if one connection was dead, so may the others be.
            await self._pool.expire_connections()
            return await self._ask(lookup, values)

    async def _ask(self, lookup: Lookup, values: Mapping[str, object]) -> Mapping[Any, Any] | None:
        async with self._pool.acquire(timeout=WAIT_SECONDS) as connection:
            row: Mapping[Any, Any] | None = await connection.fetchrow(lookup.sql, *lookup.arguments(values))
        return row

    def _close(self, engine: object) -> None:
        if self._pool is not None:
            self._pool.terminate()
        self._pool = None


async def _leave_as_it_is(connection: object) -> None:
    """A lookup changes nothing in its session, so asyncpg's query to reset one is saved."""
