"""`maskwire devices`."""

import click

from maskwire.client import Client
from maskwire.resources.fleet import DeviceInfo, DeviceSchema
from maskwire_cli import output
from maskwire_cli.reporting import show, table


@click.command("devices")
@output.json_option
def command(as_json: bool) -> None:
    """List the enrolled devices, what each runs, and what is wrong with any."""
    with Client.from_environment() as client:
        found = list(client.devices())
    rows = [
        (each.id[:12], each.name, _condition(each), ", ".join(_schema(*item) for item in each.schemas.items()) or "-")
        for each in found
    ]
    listing = table(("ID", "NAME", "STATE", "SCHEMAS"), rows, "No devices. Enrol one with 'maskwire agent enroll'.")
    problems = [f"{each.id[:12]}: {problem.detail}" for each in found for problem in each.problems]
    show(as_json, {"devices": found}, "\n".join([listing, *problems]))


def _condition(device: DeviceInfo) -> str:
    sync = "ahead of the registry" if device.ahead else "in sync" if device.in_sync else "behind"
    return f"{'online' if device.online else 'offline'}, {'has problems' if device.problems else sync}"


def _schema(name: str, schema: DeviceSchema) -> str:
    behind = f" -> {schema.desired_version}" if schema.desired_version not in (None, schema.version) else ""
    return f"{name} {schema.version or 'none'}{behind}"
