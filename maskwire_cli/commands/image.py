"""`maskwire image`: prepares a device store for a factory image."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from maskwire.protocol.definitions import role_title
from maskwire_cli.commands.agent._options import device_options
from maskwire_cli.render import output

if TYPE_CHECKING:
    from device_agent.sync.enrolment import DeviceOptions


@click.command("image")
@click.option("--dir", "directory", required=True, type=click.Path(path_type=Path), help="The store to prepare.")
@device_options
@click.option("--model-path", help="Where devices will have the model. Default: where --model is now.")
@click.option("--url", help="The registry's URL for devices. Default: MASKWIRE_URL.")
@output.json_option
def command(directory: Path, choices: "DeviceOptions", model_path: str | None, url: str | None, as_json: bool) -> None:
    """Prepare a store for a factory image, with no key. It has the schemas, speech model and projector rolled out.

    Each copy becomes a device of its own at first boot, and enrols with MASKWIRE_ENROLL_TOKEN when it has a network.
    """
    from maskwire_cli.commands._shared.client import connect
    from maskwire_cli.deploy.offline_delivery import make_image

    starter = make_image(directory, choices, connect(), connect("MASKWIRE_ENROLL_TOKEN").token, model_path, url)
    for problem in starter.lacking:
        output.progress(f"warning: {problem.detail}")
    versions = {name: assignment.active.version for name, assignment in starter.schemas.items()}
    held = ", ".join(f"{name} {version}" for name, version in versions.items()) or "no schemas (none is rolled out)"
    held += "".join(f", and the {role_title(role)} {model.name}" for role, model in starter.models.items())
    models = {role: model.name for role, model in starter.models.items()}
    result = {"vocabulary": starter.vocabulary, "schemas": versions, "models": models}
    output.print_result(as_json, result, f"Prepared {directory}, with {held}")
