"""`maskwire deprecate` marks a version as deprecated."""

import click

from maskwire.resources.schemas import DEFAULT_DEPRECATION
from maskwire_cli.commands._shared.client import connect
from maskwire_cli.render.output import json_option, print_result


@click.command("deprecate")
@click.argument("name")
@click.argument("version")
@click.option("--reason", help="What its users should do instead.")
@click.option("--undo", is_flag=True, help="Remove the deprecation.")
@json_option
def command(name: str, version: str, reason: str | None, undo: bool, as_json: bool) -> None:
    """Mark VERSION of the schema NAME as deprecated. It still works, but its users get a warning."""
    if undo and reason:
        raise click.UsageError("--reason cannot be used with --undo")
    detail = connect().deprecate(name, version, None if undo else reason or DEFAULT_DEPRECATION)
    running = f" Devices that still run it: {detail.devices:,}." if detail.devices and not undo else ""
    print_result(as_json, detail, f"{name} {version} is {'no longer ' * undo}deprecated.{running}")
