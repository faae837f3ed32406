"""The database that the server's commands open."""

import contextlib
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from registry.database import Database


@contextlib.asynccontextmanager
async def migrated_database() -> AsyncIterator["Database"]:
    from registry import settings
    from registry.database import Database

    async with Database(settings.database_url()) as database:
        await database.check_migrated()
        yield database
