"""`maskwire server token`."""

from typing import get_args

import click

from maskwire.resources.access import RoleName
from maskwire_cli.commands.server.database import run_transaction
from maskwire_cli.render import output


@click.group("token")
def command() -> None:
    """Create and revoke API tokens directly in the database, such as the first admin token."""


@command.command("create")
@click.argument("name")
@click.option("--role", required=True, type=click.Choice(get_args(RoleName)), help="What the token may do.")
@click.option("--team", help="Limit the role to this team, which owns the schemas named TEAM.*.")
@output.json_option
def create_token(name: str, role: str, team: str | None, as_json: bool) -> None:
    """Create a token and print it. Only its hash is stored."""
    from registry.auth import tokens

    secret = run_transaction(lambda session: tokens.create(session, name, tokens.Role(role), team=team))
    output.print_result(as_json, {"name": name, "role": role, "team": team, "token": secret}, secret)


@command.command("revoke")
@click.argument("name")
@output.json_option
def revoke_token(name: str, as_json: bool) -> None:
    """Revoke a token. Devices that it enrolled stay enrolled."""
    from registry.auth import tokens

    run_transaction(lambda session: tokens.revoke(session, name))
    output.print_result(as_json, {"name": name, "revoked": True}, f"Revoked {name}.")
