"""`maskwire agent status`."""

from pathlib import Path

import click

from device_agent.store.reader import StoreError, StoreReader
from device_agent.store.records import MODEL_DAMAGED
from device_agent.telemetry.status import StoreStatus, read_status
from maskwire_cli.commands.agent._options import dir_option
from maskwire_cli.render import output

_ARRIVALS = {
    "patch": "arrived as a patch of {:,} bytes",
    "whole": "arrived whole in {:,} bytes",
    "held": "already held",
}


@click.command("status")
@dir_option
@output.json_option
def command(directory: Path, as_json: bool) -> None:
    """Show what the device runs. Exits with 1 if a file in use is damaged."""
    found = read_status(StoreReader(directory))
    damaged = [problem for problem in found.problems if problem.code in ("damaged", MODEL_DAMAGED)]
    schemas = [
        f"{name} {schema.version}: {schema.size:,} bytes, {_ARRIVALS[schema.arrival].format(schema.transferred)}"
        + (f", replacing {schema.previous_version}" if schema.previous_version else "")
        + (f"; {schema.shadow_version} runs in its shadow" if schema.shadow_version else "")
        + (f"; examples: {schema.examples:,}" if schema.examples else "")
        + ("; uses its adapter" if schema.adapter_path else "")
        for name, schema in found.schemas.items()
    ]
    problems = [f"problem: {problem.detail}" for problem in found.problems if problem not in damaged[:1]]
    lines = [
        f"{found.name} (device {found.device})",
        *describe_models(found),
        *(schemas or ["no schemas yet"]),
        *problems,
    ]
    output.print_result(as_json, found, "\n  ".join(lines))
    if damaged:
        raise StoreError(damaged[0].detail)


def describe_models(found: StoreStatus) -> list[str]:
    """Returns a line for each model that runs, and for each next one."""
    lines = []
    for title, model, following, otherwise in (
        ("model", found.model, found.next_model, "the device's own"),
        ("speech model", found.speech_model, found.next_speech_model, "none"),
        ("projector", found.projector, found.next_projector, "none"),
    ):
        if model and model.path:
            lines.append(f"{title} {model.name}: {model.path}")
        if following and following.name:
            progress = f"{following.received:,} of {following.size:,} bytes"
            lines.append(f"next {title} {following.name}: {following.stage}, {progress}")
        elif following:
            lines.append(f"next {title}: {otherwise}")
    return lines
