"""`maskwire agent sync`."""

import logging
from pathlib import Path

import click
import msgspec

from device_agent.store.reader import StoreReader
from device_agent.sync.enrolment import DeviceOptions
from device_agent.sync.offline_sync import sync_offline
from device_agent.telemetry.status import read_status
from maskwire.errors import MaskwireError
from maskwire_cli.commands.agent._options import device_options, dir_option
from maskwire_cli.commands.agent.status import describe_models
from maskwire_cli.render import output


@click.command("sync")
@click.argument("folder", type=click.Path(path_type=Path))
@dir_option
@device_options
@output.json_option
def command(folder: Path, directory: Path, choices: DeviceOptions, as_json: bool) -> None:
    """Sync without a network: apply the files that 'maskwire devices sync' wrote to FOLDER, and add a report."""
    # The result shows every problem, so the warnings would only repeat it.
    logging.disable(logging.WARNING)
    try:
        done = sync_offline(directory, folder, choices)
    finally:
        logging.disable(logging.NOTSET)
    status = read_status(StoreReader(directory))
    lines = [f"{name} {schema.version}" for name, schema in status.schemas.items()] or ["no schemas yet"]
    lines += describe_models(status)
    lines += [f"problem: {problem.detail}" for problem in status.problems]
    lines += [] if done.found_state else [f"{folder} holds no desired state for this device yet"]
    lines.append(f"Wrote {done.report}. Next, where the registry can be reached: maskwire devices sync FOLDER")
    data = {**msgspec.to_builtins(status), "report": str(done.report), "found_state": done.found_state}
    output.print_result(as_json, data, "\n".join(lines))
    if done.refusal:
        raise MaskwireError(done.refusal)
