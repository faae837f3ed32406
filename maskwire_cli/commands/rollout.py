"""`maskwire rollout`."""

import click

from maskwire.client import Client
from maskwire.errors import MaskwireError
from maskwire.resources.rollouts import RolloutInfo
from maskwire_cli import output
from maskwire_cli.reporting import describe_build, show

_GROUPS = {
    "pending": "updating",
    "offline": "offline",
    "failed": "failed",
    "other": "staying on another major or lacking a build (see 'maskwire devices')",
}
_ARRIVALS = {"patch": "by patch", "whole": "whole", "held": "already held"}


@click.group("rollout")
def command() -> None:
    """Send a version to devices, and see how far it has got."""


@command.command()
@click.argument("name")
@click.argument("version")
@click.option("--all", "everyone", is_flag=True, help="Every device at once. Required.")
@output.json_option
def start(name: str, version: str, everyone: bool, as_json: bool) -> None:
    """Roll VERSION of the schema NAME out."""
    if not everyone:
        raise MaskwireError("staged rollouts are not available: pass --all to update every device at once")
    with Client.from_environment() as client:
        started = client.roll_out_to_all(name, version)
        if (reason := client.version(name, started.version).deprecation) is not None:
            output.progress(f"warning: {name} {started.version} is deprecated: {reason}")
    show_rollout(started, as_json)


@command.command()
@click.argument("name")
@output.json_option
def status(name: str, as_json: bool) -> None:
    """Show the newest rollout of the schema NAME."""
    with Client.from_environment() as client:
        show_rollout(client.rollout(name), as_json)


def show_rollout(info: RolloutInfo, as_json: bool) -> None:
    state = f"rolled back to {info.current_version}" if info.state == "rolled_back" else info.state
    counts = info.devices
    groups = [f"{count} {words}" for group, words in _GROUPS.items() if (count := getattr(counts, group))]
    lines = [
        f"{info.name} {info.version}: {state}",
        ", ".join([f"{counts.applied} of {counts.total} devices run {info.current_version}", *groups]),
        *(
            f"{_ARRIVALS.get(way, way)}: {each.devices}, {each.transferred:,} bytes in all"
            for way, each in info.arrivals.items()
        ),
        *map(describe_build, info.builds),
    ]
    show(as_json, info, "\n  ".join(lines))
