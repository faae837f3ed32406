"""`maskwire agent run`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from maskwire_cli.commands.agent._options import choices_options, dir_option
from maskwire_cli.services import run_until_signalled

if TYPE_CHECKING:
    from device_agent.enrolment import Choices


@click.command("run")
@dir_option
@click.option("--mqtt-url", envvar="MASKWIRE_DEVICE_MQTT_URL", help="A broker to use instead of the enrolled one.")
@choices_options
def command(directory: Path, mqtt_url: str | None, choices: "Choices") -> None:
    """Sync until stopped. A model, ranges or a limit given here are remembered."""
    from device_agent.agent import run_agent

    run_until_signalled(lambda stop: run_agent(directory, choices, mqtt_url, stop))
