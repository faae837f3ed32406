"""Caches how many devices run each version, because counting a large fleet is slow."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable

from sqlalchemy.ext.asyncio import AsyncSession

from registry.db.team_rows import acting_for

LARGE_FLEET = 200
RECOUNT_SECONDS = 5.0
MAX_AGE_SECONDS = 30.0

Counts = dict[str, int]
CountFunction = Callable[[AsyncSession, str], Awaitable[Counts]]

log = logging.getLogger(__name__)


class DeviceCountCache:
    """Keeps a large fleet's counts for MAX_AGE_SECONDS, and refreshes them in the background after RECOUNT_SECONDS."""

    def __init__(self, sessions: Callable[[], AsyncSession]) -> None:
        self._sessions = sessions
        self._cache: dict[str, tuple[float, Counts]] = {}
        self._refreshing: dict[str, asyncio.Task[None]] = {}

    async def get(self, session: AsyncSession, name: str, count: CountFunction) -> Counts:
        if (cached := self._cache.get(name)) is None or (age := time.monotonic() - cached[0]) >= MAX_AGE_SECONDS:
            return await self._count(session, name, count)
        if age >= RECOUNT_SECONDS and name not in self._refreshing:
            self._refreshing[name] = asyncio.create_task(self._refresh(name, count))
        return cached[1]

    async def wait_for_refreshes(self) -> None:
        await asyncio.gather(*self._refreshing.values())

    async def _refresh(self, name: str, count: CountFunction) -> None:
        try:
            async with self._sessions() as session:
                await self._count(session, name, count)
        except Exception as error:
            log.warning("cannot refresh the count of devices that run %s: %s", name, type(error).__name__)
        finally:
            del self._refreshing[name]

    async def _count(self, session: AsyncSession, name: str, count: CountFunction) -> Counts:
        with acting_for(None):  # all callers share the cache
            started, counts = time.monotonic(), await count(session, name)
        if sum(counts.values()) >= LARGE_FLEET:
            self._cache[name] = started, counts
        else:
            self._cache.pop(name, None)
        return counts
