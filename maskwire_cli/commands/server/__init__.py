"""`maskwire server`: the production services, and the keys and tokens that they need."""

import click

from maskwire_cli.commands._shared.services import require_server_extra
from maskwire_cli.commands.server import broker, database, keys, services, token

_COMMANDS = [services.run_api, services.run_gateway, services.run_worker, services.run_trainer]
_COMMANDS += [broker.command, keys.command, token.command]
_COMMANDS += [database.migrate, database.export, database.import_, database.advance_ids]


@click.group("server", commands=_COMMANDS)
def command() -> None:
    """Run and administer the production services. MASKWIRE_* variables configure them."""
    require_server_extra("server")
