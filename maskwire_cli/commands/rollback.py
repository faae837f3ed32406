"""`maskwire rollback`: returns devices to an earlier version."""

import click

from maskwire.resources.labels import parse_selector
from maskwire.resources.rollouts import RollbackRequest
from maskwire_cli.commands._shared.client import connect
from maskwire_cli.commands.rollout import (
    label_option,
    major_option,
    print_warnings,
    reason_option,
    show_rollout,
)
from maskwire_cli.render import output
from maskwire_cli.render.rollouts import describe_rollback


@click.command("rollback")
@click.argument("name")
@click.option(
    "--to", metavar="VERSION", help="The version or model to return to. Default: what each device had before."
)
@label_option
@major_option
@click.option("--withdraw", is_flag=True, help="Undo even the only rollout, which removes the schema from devices.")
@click.option("--preview", is_flag=True, help="Show where devices would go, and change nothing.")
@reason_option
@output.json_option
def command(
    name: str,
    to: str | None,
    labels: tuple[str, ...],
    major: int | None,
    withdraw: bool,
    preview: bool,
    reason: str,
    as_json: bool,
) -> None:
    """Undo the newest rollout of the schema or model NAME, for all its devices or for those with --label."""
    client, selector = connect(), parse_selector(labels)
    if preview:
        found = client.preview_rollback(name, RollbackRequest(to, major, selector, withdraw=withdraw))
        output.print_result(as_json, found, describe_rollback(found))
        return
    undone = client.roll_back(name, to, major, labels=selector, withdraw=withdraw, reason=reason)
    if as_json:
        print_warnings(undone)
    show_rollout(undone, as_json)
