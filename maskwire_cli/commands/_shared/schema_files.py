"""The options of the commands that take a schema file, and how they read that file and a vocabulary."""

from collections.abc import Callable, Collection
from pathlib import Path
from typing import TYPE_CHECKING

import click

from maskwire import Vocabulary
from maskwire_cli.render.output import print_warnings

if TYPE_CHECKING:
    from compiler_worker import ConvertedSchema

defer_option = click.option(
    "--defer",
    multiple=True,
    metavar="KEYWORD",
    help="Check this keyword after generation where the masks cannot enforce it. May be repeated.",
)
base_option = click.option(
    "--base",
    metavar="VERSION",
    help="The version that you started from. Continues its major, and stops if someone has published after it.",
)
_encoding_option = click.option("--encoding", metavar="NAME", help="The schema files' encoding. Default: detected.")


def schema_options(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command the options `encoding` and `defer`."""
    return _encoding_option(defer_option(command))


def read_schema_file(
    file: str | Path, encoding: str | None, defer: Collection[str], *, library: bool = False, check: bool = False
) -> "ConvertedSchema":
    """Calls `convert_schema`, and prints its warnings. The compiler is imported only now, as a device does without."""
    from compiler_worker import convert_schema

    converted = convert_schema(file, encoding=encoding, defer=defer, allow_library=library, check_keywords=check)
    print_warnings(converted.warnings)
    return converted


def read_vocabulary(model: Path) -> Vocabulary:
    """Reads the vocabulary of a GGUF or a tokenizer.json."""
    return Vocabulary.from_tokenizer_json(model) if model.suffix == ".json" else Vocabulary.from_gguf(model)
