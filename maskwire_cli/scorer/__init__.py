"""Gives a worker the device's model, as neither the registry nor the compiler may import the device's code.

`model_worker` runs in the worker, and `extractor` in its sandboxed child processes.
"""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from maskwire_cli.scorer.extractor import ModelExtractor


def open_extractor(path: Path, sha256: str, threads: int | None) -> "ModelExtractor":
    """Runs in a child. It stands apart, so that the worker does not import llama.cpp, nor the child the registry."""
    from maskwire_cli.scorer.extractor import ModelExtractor

    return ModelExtractor(path, sha256, threads)
