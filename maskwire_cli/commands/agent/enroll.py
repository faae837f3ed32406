"""`maskwire agent enroll`."""

import socket
from pathlib import Path

import click

from maskwire_cli import output
from maskwire_cli.commands.agent._options import accept_option, dir_option, parse_ranges


@click.command("enroll")
@dir_option
@click.option("--model", required=True, type=click.Path(path_type=Path), help="A GGUF; its vocabulary is enough.")
@click.option("--name", help="What the registry should call the device. Default: its host name.")
@accept_option
@output.json_option
def command(directory: Path, model: Path, name: str | None, accepted: tuple[str, ...], as_json: bool) -> None:
    """Enrol with the registry at MASKWIRE_URL, using MASKWIRE_ENROLL_TOKEN."""
    from device_agent.enrolment import enrol
    from maskwire.client import Client

    with Client.from_environment("MASKWIRE_ENROLL_TOKEN") as client:
        identity, known = enrol(directory, model, client, name or socket.gethostname(), parse_ranges(accepted))
    if not known:
        output.progress(f"warning: no schema will arrive until the registry has run 'maskwire vocab add {model.name}'")
    output.result(
        as_json,
        {
            "device": identity.device,
            "name": identity.name,
            "vocabulary": identity.vocabulary,
            "vocabulary_known": known,
        },
        f"Enrolled {identity.name} as device {identity.device}",
    )
