"""`maskwire server migrate`."""

import asyncio

import click

from maskwire_cli import output


@click.command("migrate")
@output.json_option
def command(as_json: bool) -> None:
    """Create or upgrade the database's tables."""
    from registry import settings
    from registry.database import Database

    async def run() -> None:
        async with Database(settings.database_url()) as database:
            await database.migrate()

    asyncio.run(run())
    output.result(as_json, {"migrated": True}, "The database is up to date.")
