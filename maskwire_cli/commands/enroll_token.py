"""`maskwire enroll-token`: manages enrolment tokens."""

from datetime import UTC, datetime

import click

from maskwire.resources.devices import MAX_TOKEN_SECONDS, MAX_TOKEN_USES, EnrolmentTokenInfo
from maskwire.resources.labels import describe_labels, parse_labels
from maskwire_cli.commands._shared.client import connect
from maskwire_cli.commands._shared.durations import duration
from maskwire_cli.render import output
from maskwire_cli.render.tables import format_table


@click.group("enroll-token")
def command() -> None:
    """Create, list and revoke the tokens that devices enrol with."""


@command.command()
@click.argument("name")
@click.option("--uses", type=click.IntRange(1, MAX_TOKEN_USES), default=1, show_default=True, help="Its device limit.")
@click.option("--expires", type=duration, default="1d", show_default=True, help="How long the token is valid.")
@click.option("--label", "labels", multiple=True, metavar="KEY=VALUE", help="A label for each device that it enrols.")
@click.option("--team", help="The team that owns those devices. Default: your own.")
@output.json_option
def create(name: str, uses: int, expires: int, labels: tuple[str, ...], team: str | None, as_json: bool) -> None:
    """Create a token for MASKWIRE_ENROLL_TOKEN, and print it. The registry stores only its hash."""
    if not 0 < expires <= MAX_TOKEN_SECONDS:
        raise click.BadParameter(f"give a time from 1s to {MAX_TOKEN_SECONDS // 86_400}d", param_hint="--expires")
    made = connect().create_enrolment_token(name, uses, expires, parse_labels(labels), team=team)
    output.print_result(as_json, made, made.token)


@command.command("list")
@output.json_option
def list_tokens(as_json: bool) -> None:
    """List the enrolment tokens, and how often each has been used."""
    found = list(connect().enrolment_tokens())
    rows = [
        (t.name, t.team or "-", f"{t.uses:,} of {t.max_uses:,}", _condition(t), describe_labels(t.labels))
        for t in found
    ]
    empty = "No enrolment tokens. Make one with 'maskwire enroll-token create NAME'."
    output.print_result(
        as_json, {"tokens": found}, format_table(("NAME", "TEAM", "USED", "STATE", "LABELS"), rows, empty)
    )


@command.command()
@click.argument("name")
@click.option("--devices", is_flag=True, help="Revoke the devices that it enrolled too. This cannot be undone.")
@output.json_option
def revoke(name: str, devices: bool, as_json: bool) -> None:
    """Stop a token from enrolling any more devices."""
    token = connect().revoke_enrolment_token(name, devices=devices)
    outcome = "are revoked too" if devices else "stay"
    output.print_result(as_json, token, f"Revoked {name}. Its devices ({token.uses:,}) {outcome}.")


def _condition(token: EnrolmentTokenInfo) -> str:
    if token.revoked_at:
        return "revoked"
    if token.expires_at and token.expires_at <= datetime.now(UTC):
        return "expired"
    return "used up" if token.uses >= token.max_uses else f"until {token.expires_at:%F %R} UTC"
