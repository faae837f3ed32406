"""The options for the models that hear recordings and see images."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from maskwire_cli.render.output import progress

_Command = TypeVar("_Command", bound=Callable[..., Any])


def media_options(command: _Command) -> _Command:
    """Adds --speech-model and --projector. `fetch_models` turns their values into files."""
    help = "The vision model's projector. With --dir, the default is the device's."
    command = click.option("--projector", type=click.Path(path_type=Path), metavar="GGUF", help=help)(command)
    help = (
        "Whisper: a hub name such as openai/whisper-base, a folder or a file. With --dir, the default is the device's."
    )
    return click.option("--speech-model", metavar="NAME", help=help)(command)


language_option = click.option("--language", metavar="CODE", help="Of the speech, such as zh. Default: detected.")


def fetch_models(options: dict[str, Any]) -> None:
    """Replaces the names in `options` by files. A model that is a folder or a hub name is a vision model."""
    if options["speech_model"] is not None:
        from maskwire_cli.hub.speech import speech_model

        options["speech_model"] = speech_model(options["speech_model"], progress)
    model = options["model"]
    is_hub_name = model and not model.exists() and model.suffix != ".gguf" and "vlm" in model.name.lower()
    if is_hub_name or (model and (model / "preprocessor_config.json").is_file()):
        from maskwire_cli.hub.vision import vision_model

        options["model"], projector = vision_model(str(model), progress)
        options["projector"] = options["projector"] or projector
