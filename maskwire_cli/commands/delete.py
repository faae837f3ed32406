"""`maskwire delete` deletes versions of a schema."""

import click

from maskwire_cli.commands._shared.client import connect
from maskwire_cli.render.output import json_option, print_result


@click.command("delete")
@click.argument("name")
@click.argument("version", required=False)
@click.option("--all", "is_all", is_flag=True, help="Delete every version.")
@json_option
def command(name: str, version: str | None, is_all: bool, as_json: bool) -> None:
    """Delete VERSION of the schema NAME, unless a device or a reference needs it.

    It stays readable with 'maskwire schemas --deleted', and its number is never reused. Its examples are deleted.
    """
    if is_all == (version is not None):
        raise click.UsageError("give either VERSION or --all")
    client = connect()
    deleted = client.delete_schema(name) if version is None else client.delete_version(name, version)
    print_result(as_json, deleted, f"Deleted {name} {', '.join(deleted.versions)}.")
