"""Fetches a speech model."""

import re
from collections.abc import Callable
from pathlib import Path

from maskwire_cli.hub.models import ModelUnavailableError, fetch_files

DEFAULT_SPEECH_MODEL = "openai/whisper-base"


def speech_model(name: str, progress: Callable[[str], None]) -> Path:
    """Return the whisper.cpp file of a model. `name` is such a file, a folder of safetensors, or a name on the hub."""
    from device_agent.speech.model_file import SOURCE_FILES, model_file_of

    if Path(name).exists():
        return model_file_of(Path(name), progress)
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name) or name.endswith(".bin"):
        raise ModelUnavailableError(
            f"{name} is no file or folder, and no name on the hub such as {DEFAULT_SPEECH_MODEL}"
        )
    return model_file_of(fetch_files(name, SOURCE_FILES, progress), progress)
