"""`maskwire agent sync`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from maskwire.errors import MaskwireError
from maskwire_cli import output
from maskwire_cli.commands.agent._options import choices_options, dir_option

if TYPE_CHECKING:
    from device_agent.sync.enrolment import Choices


@click.command("sync")
@click.argument("folder", type=click.Path(path_type=Path))
@dir_option
@choices_options
@output.json_option
def command(folder: Path, directory: Path, choices: "Choices", as_json: bool) -> None:
    """Sync by files: apply what 'maskwire devices sync' left in FOLDER, and leave a report there."""
    import logging

    import msgspec

    from device_agent.store.reader import Store
    from device_agent.store.status import read_status
    from device_agent.sync.courier import visit

    # The result says it all.
    logging.disable(logging.WARNING)
    try:
        done = visit(directory, folder, choices)
    finally:
        logging.disable(logging.NOTSET)
    status = read_status(Store(directory))
    lines = [f"{name} {schema.version}" for name, schema in status.schemas.items()] or ["no schemas yet"]
    lines += [f"problem: {problem.detail}" for problem in status.problems]
    lines += [] if done.found_state else [f"{folder} holds no desired state for this device yet"]
    lines.append(f"Wrote {done.report}. Next, where the registry can be reached: maskwire devices sync FOLDER")
    data = {**msgspec.to_builtins(status), "report": str(done.report), "found_state": done.found_state}
    output.result(as_json, data, "\n".join(lines))
    if done.refusal:
        raise MaskwireError(done.refusal)
