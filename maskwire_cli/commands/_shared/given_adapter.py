"""Reads the `--adapter` of `generate` and `extract`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

from device_agent.generation.active_grammars import Pinned
from maskwire.adapter_file import AdapterError, base_fingerprint, read_adapter_file


def read_adapter(options: Mapping[str, Any], pinned: Pinned, model: Path | None) -> bytes | None:
    """Reads and checks the file, so that a fault in it does not wait for the model to load."""
    if (path := options["adapter"]) is None:
        return None
    if options["examples"] is not None:
        raise click.UsageError("give --adapter or --examples, not both: an adapter has learned its examples")
    from device_agent.generation.finders import check_adapter

    adapter = read_adapter_file(path)
    try:
        if model:
            check_adapter(adapter, pinned.grammar, base_fingerprint(model))
    except AdapterError as error:
        raise AdapterError(f"{path}: {error}") from None
    return adapter
