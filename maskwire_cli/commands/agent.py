"""`maskwire agent`: the commands that run on a device."""

import signal
import socket
import threading
from pathlib import Path

import click

from maskwire.protocol import InvalidName, check_name, check_range
from maskwire_cli import output
from maskwire_cli.services import STOP_SIGNALS, log_to_stderr

_ARRIVALS = {
    "patch": "arrived as a patch of {:,} bytes",
    "whole": "arrived whole in {:,} bytes",
    "held": "already held",
}

_dir_option = click.option(
    "--dir", "directory", required=True, type=click.Path(path_type=Path), help="The device's store."
)
_accept_option = click.option(
    "--accept",
    "accepted",
    multiple=True,
    metavar="NAME@RANGE",
    help="The versions that the application can read, such as ticket@^2. Default: the major first received.",
)


@click.group()
def agent() -> None:
    """Enrol a device and keep its schemas up to date."""


@agent.command()
@_dir_option
@click.option("--model", required=True, type=click.Path(path_type=Path), help="A GGUF; its vocabulary is enough.")
@click.option("--name", help="What the registry should call the device. Default: its host name.")
@_accept_option
@output.json_option
def enroll(directory: Path, model: Path, name: str | None, accepted: tuple[str, ...], as_json: bool) -> None:
    """Enrol with the registry at MASKWIRE_URL, using MASKWIRE_ENROLL_TOKEN."""
    from device_agent.enrolment import enrol
    from maskwire.client import Client

    with Client.from_environment("MASKWIRE_ENROLL_TOKEN") as client:
        identity, known = enrol(directory, model, client, name or socket.gethostname(), _ranges(accepted))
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


@agent.command()
@_dir_option
@click.option("--mqtt-url", envvar="MASKWIRE_DEVICE_MQTT_URL", help="A broker to use instead of the enrolled one.")
@_accept_option
def run(directory: Path, mqtt_url: str | None, accepted: tuple[str, ...]) -> None:
    """Sync until stopped. Ranges given here are remembered."""
    stop = threading.Event()
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: stop.set())
    from device_agent.agent import run_agent

    log_to_stderr()
    run_agent(directory, stop, mqtt_url, _ranges(accepted))


@agent.command()
@_dir_option
@output.json_option
def status(directory: Path, as_json: bool) -> None:
    """Show what the device runs. Exits with 1 if a file in use is damaged."""
    import msgspec

    from device_agent.status import read_status
    from device_agent.store import Store, StoreError

    found = read_status(Store(directory))
    damaged = [problem for problem in found.problems if problem.code == "damaged"]
    schemas = [
        f"{name} {schema.version}: {schema.size:,} bytes, {_ARRIVALS[schema.arrival].format(schema.transferred)}"
        + (f", replacing {schema.previous_version}" if schema.previous_version else "")
        for name, schema in found.schemas.items()
    ]
    problems = [f"problem: {problem.detail}" for problem in found.problems if problem not in damaged[:1]]
    lines = [f"{found.name} (device {found.device})", *(schemas or ["no schemas yet"]), *problems]
    output.result(as_json, msgspec.to_builtins(found), "\n  ".join(lines))
    if damaged:
        raise StoreError(damaged[0].detail)


def _ranges(accepted: tuple[str, ...]) -> dict[str, str]:
    ranges = {}
    for text in accepted:
        name, at, versions = text.partition("@")
        if not at:
            raise InvalidName(f"--accept takes NAME@RANGE, such as ticket@^1, not {text!r}")
        ranges[check_name(name)] = check_range(versions)
    return ranges
