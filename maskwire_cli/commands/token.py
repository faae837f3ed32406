"""`maskwire token` creates, lists and revokes access tokens."""

from typing import get_args

import click

from maskwire.resources.access import MAX_TOKEN_SECONDS, RoleName
from maskwire_cli.commands._shared.client import connect
from maskwire_cli.commands._shared.durations import duration
from maskwire_cli.render.output import json_option, print_result
from maskwire_cli.render.tables import format_table


@click.group("token")
def command() -> None:
    """Create, list and revoke access tokens. These commands need an admin token."""


@command.command("create")
@click.argument("name")
@click.option("--role", required=True, type=click.Choice(get_args(RoleName)), help="What the token may do.")
@click.option("--team", help="Limit the role to this team, which owns the schemas named TEAM.*. Default: your own.")
@click.option("--expires", type=duration, help="How long it lasts, such as 12h or 90d. Default: until it is revoked.")
@json_option
def create_token(name: str, role: RoleName, team: str | None, expires: int | None, as_json: bool) -> None:
    """Create a token and print it. It cannot be shown again, because only its hash is stored."""
    if expires is not None and not 0 < expires <= MAX_TOKEN_SECONDS:
        raise click.UsageError(f"--expires must be a time from 1s to {MAX_TOKEN_SECONDS // 86_400}d")
    made = connect().create_token(name, role, expires, team=team)
    print_result(as_json, made, made.token)


@command.command("list")
@json_option
def list_tokens(as_json: bool) -> None:
    """List the tokens, without their secrets."""
    found = list(connect().tokens())
    rows = [
        (
            each.name,
            each.role,
            each.team or "-",
            each.state.replace("_", " "),
            f"{each.expires_at:%F %T}" if each.expires_at else "never",
        )
        for each in found
    ]
    table = format_table(("NAME", "ROLE", "TEAM", "STATE", "EXPIRES (UTC)"), rows, "No tokens.")
    print_result(as_json, {"tokens": found}, table)


@command.command("revoke")
@click.argument("name")
@json_option
def revoke_token(name: str, as_json: bool) -> None:
    """Stop accepting a token, at once."""
    print_result(as_json, connect().revoke_token(name), f"Revoked {name}.")
