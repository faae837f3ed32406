"""`maskwire server gateway`."""

import asyncio
import logging

import click

from maskwire_cli.commands.server._database import migrated_database
from maskwire_cli.services import run_until_signalled

log = logging.getLogger(__name__)


@click.command("gateway")
def command() -> None:
    """Sign desired states and talk to devices through the broker."""
    from maskwire.signing import SigningKey
    from registry import keys, settings
    from registry.gateway.admissions import Issuing
    from registry.gateway.core import Gateway
    from registry.gateway.service import GatewayService

    async def run(stop: asyncio.Event) -> None:
        broker, heartbeat = settings.gateway_broker(), settings.heartbeat_seconds()
        issuing = Issuing.from_environment()
        key, chain = SigningKey.load(settings.online_key_file()), keys.read_chain(settings.key_list_file())
        async with migrated_database() as database:
            core = await Gateway.open(database, key, chain, heartbeat, issuing)
            await GatewayService(core, broker, lambda: log.info("the gateway is ready")).run(stop)

    run_until_signalled(run)
