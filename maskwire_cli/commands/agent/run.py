"""`maskwire agent run`."""

import signal
import threading
from pathlib import Path

import click

from maskwire_cli.commands.agent._options import accept_option, dir_option, parse_ranges
from maskwire_cli.services import STOP_SIGNALS, log_to_stderr


@click.command("run")
@dir_option
@click.option("--mqtt-url", envvar="MASKWIRE_DEVICE_MQTT_URL", help="A broker to use instead of the enrolled one.")
@accept_option
def command(directory: Path, mqtt_url: str | None, accepted: tuple[str, ...]) -> None:
    """Sync until stopped. Ranges given here are remembered."""
    stop = threading.Event()
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: stop.set())
    from device_agent.agent import run_agent

    log_to_stderr()
    run_agent(directory, stop, mqtt_url, parse_ranges(accepted))
