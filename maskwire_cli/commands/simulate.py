"""`maskwire simulate`."""

import asyncio
import logging
from pathlib import Path
from typing import Any

import click

from maskwire_cli.commands._shared.services import reduce_gc_frequency, run_until_signalled
from maskwire_cli.commands.agent._options import accept_option, parse_ranges
from maskwire_cli.render import output

MAX_DEVICES = 50_000


@click.command("simulate")
@click.option("--devices", required=True, type=click.IntRange(1, MAX_DEVICES), help="How many devices.")
@click.option("--model", required=True, type=click.Path(path_type=Path), help="A GGUF file; it needs no weights.")
@click.option(
    "--break",
    "broken",
    multiple=True,
    metavar="NAME@VERSION[:HOW[:PERCENT]]",
    help="A version that fails; for a model, write model:NAME in place of NAME@VERSION. "
    "HOW is load (the default), silent, raise, slow, empty, flags or scores.",
)
@click.option(
    "--rate", type=click.IntRange(0, 1000), default=25, help="Documents a second on each device. Default: 25."
)
@accept_option
@click.option(
    "--mqtt-url", "broker_url", envvar="MASKWIRE_DEVICE_MQTT_URL", help="A broker to use instead of the registry's."
)
@output.json_option
def command(broken: tuple[str, ...], accepted: tuple[str, ...], as_json: bool, **others: Any) -> None:
    """Enrol new devices with MASKWIRE_ENROLL_TOKEN, and run them all in this process until stopped.

    Each runs the agent's own code over a broker connection of its own, with its store in memory.
    """
    from maskwire_cli.commands._shared.client import connect
    from maskwire_cli.dev.simulator import SimulationOptions, simulate
    from maskwire_cli.dev.simulator.faults import parse_fault

    options = SimulationOptions(broken=frozenset(map(parse_fault, broken)), accepts=parse_ranges(accepted), **others)
    client = connect("MASKWIRE_ENROLL_TOKEN")

    async def run(stop: asyncio.Event) -> None:
        # The status line replaces the logs of thousands of devices.
        for name in ("device_agent", "maskwire.protocol.transport"):
            logging.getLogger(name).setLevel(logging.ERROR)
        status = await simulate(options, client, stop, lambda status: output.progress(str(status)))
        output.print_result(as_json, status, str(status))

    reduce_gc_frequency()
    run_until_signalled(run)
