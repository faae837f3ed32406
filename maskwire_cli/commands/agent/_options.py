"""Options that the agent's commands share."""

from pathlib import Path

import click

from maskwire.protocol import InvalidName, check_name, check_range

dir_option = click.option(
    "--dir", "directory", required=True, type=click.Path(path_type=Path), help="The device's store."
)
accept_option = click.option(
    "--accept",
    "accepted",
    multiple=True,
    metavar="NAME@RANGE",
    help="The versions that the application can read, such as ticket@^2. Default: the major first received.",
)


def parse_ranges(accepted: tuple[str, ...]) -> dict[str, str]:
    ranges = {}
    for text in accepted:
        name, at, versions = text.partition("@")
        if not at:
            raise InvalidName(f"--accept takes NAME@RANGE, such as ticket@^1, not {text!r}")
        ranges[check_name(name)] = check_range(versions)
    return ranges
