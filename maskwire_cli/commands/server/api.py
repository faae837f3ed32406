"""`maskwire server api`."""

import asyncio
import logging

import click

from maskwire_cli.commands.server._database import migrated_database
from maskwire_cli.services import run_until_signalled

log = logging.getLogger(__name__)


@click.command("api")
def command() -> None:
    """Serve the REST API."""
    from registry import settings
    from registry.api import app

    async def run(stop: asyncio.Event) -> None:
        (host, port), broker_url = settings.listen_address(), settings.device_broker_url()
        with app.listen(host, port, "the API (MASKWIRE_PORT)") as listener:
            async with migrated_database() as database:
                application = app.create_app(database, broker_url)
                await app.serve(application, listener, stop, lambda: log.info("the API is ready on %s:%d", host, port))

    run_until_signalled(run)
