"""`maskwire server worker`."""

import asyncio
import logging

import click

from maskwire_cli.commands.server._database import migrated_database
from maskwire_cli.services import run_until_signalled

log = logging.getLogger(__name__)


@click.command("worker")
def command() -> None:
    """Check, compile and diff schemas."""
    from compiler_worker.jobs.sandbox import Caps
    from compiler_worker.jobs.worker import DEFAULT_SLOTS, Worker
    from registry import settings

    async def run(stop: asyncio.Event) -> None:
        caps, slots = Caps.from_environment(), settings.number("MASKWIRE_WORKER_JOBS", DEFAULT_SLOTS, 1, 256)
        async with migrated_database() as database:
            await Worker(database, caps, slots).run(stop, lambda: log.info("the worker is ready"))

    run_until_signalled(run)
