"""The options with which `publish` and `check` change a version's examples and adapters."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypedDict

import click

from maskwire.client import Client
from maskwire.jsontools import jsontext
from maskwire.labels.example_files import read_example_file
from maskwire.labels.examples import Example, ExamplesError
from maskwire.versioning import inspection, linking

_FILE = click.Path(dir_okay=False, path_type=Path)
_OPTIONS = (
    click.option(
        "--examples",
        type=_FILE,
        help="Replace the examples with those of this JSON Lines file or sheet. Examples reach every device.",
    ),
    click.option("--add-examples", type=_FILE, help="Add these to the examples. One with the same text is replaced."),
    click.option("--no-examples", is_flag=True, help="Remove the examples. By default, a new version keeps them."),
)
_ADAPTER_OPTIONS = (
    click.option(
        "--adapter", type=_FILE, help="Add this adapter from 'maskwire train', for devices with its base model."
    ),
    click.option("--no-adapters", is_flag=True, help="Remove the adapters. By default, those that still fit are kept."),
)


class SentExamples(TypedDict, total=False):
    """The arguments about examples that `Client.publish` and `Client.check` take."""

    examples: list[Example]
    add_examples: list[Example]


def examples_options(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command the options `examples`, `add_examples` and `no_examples`."""
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def adapter_options(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command the options `adapter` and `no_adapters`."""
    for option in reversed(_ADAPTER_OPTIONS):
        command = option(command)
    return command


def read_sent_examples(
    examples: Path | None, add_examples: Path | None, no_examples: bool, schema: Any, client: Client | None
) -> SentExamples:
    """Reads the file here, so that a sheet's other columns and rows never leave this machine."""
    if sum(map(bool, (examples, add_examples, no_examples))) > 1:
        raise click.UsageError("give only one of --examples, --add-examples and --no-examples")
    if (path := examples or add_examples) is None:
        return {"examples": []} if no_examples else {}
    if not (found := read_example_file(path, schema, fetch_references(schema, client) if client else None)):
        raise ExamplesError(f"{path} has no examples; to remove a version's examples, give --no-examples")
    return {"examples": found} if examples else {"add_examples": found}


def fetch_references(schema: Any, client: Client) -> dict[str, Any]:
    """Fetches the versions that a schema refers to, because they give the types of a sheet's cells."""
    found, pins = dict[str, Any](), list(inspection.pins(schema))
    for pin in pins:
        if pin.uri not in found:
            detail = client.version(pin.name, pin.version, deleted=True)
            found[pin.uri] = jsontext.loads(bytes(detail.schema))
            pins += detail.references
    return linking.linked(schema, found)
