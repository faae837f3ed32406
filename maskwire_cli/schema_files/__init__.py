"""Reads a schema from a file as an author saved it."""

from pathlib import Path
from typing import Any, NamedTuple

from maskwire.resources.origin import Origin
from maskwire_cli.output import progress
from maskwire_cli.schema_files.source import SchemaFileError

__all__ = ["SchemaFile", "SchemaFileError", "read_schema", "read_schema_file"]


class SchemaFile(NamedTuple):
    """`origin` is None unless the schema was converted from a programming language."""

    schema: Any
    origin: Origin | None


def read_schema(path: str | Path, check_forms: bool = False) -> Any:
    return read_schema_file(path, check_forms).schema


def read_schema_file(path: str | Path, check_forms: bool = False) -> SchemaFile:
    """The one schema that `FILE`, `FILE:NAME` or `FILE:TYPE` means, with the files that it refers to inside it.

    Likely mistakes go to standard error, each with its file and line. `check_forms` refuses a keyword with the
    wrong kind of value, for a caller that will not go on to compile the schema.
    """
    # These load the compiler, which the commands of a device do without.
    from maskwire_cli.schema_files.bundling import Bundle
    from maskwire_cli.schema_files.languages import LANGUAGES, read_type
    from maskwire_cli.schema_files.mistakes import doubts, refuse_malformed
    from maskwire_cli.schema_files.reading import read_source
    from maskwire_cli.schema_files.wrappers import unwrapped

    file, colon, name = str(path).rpartition(":")
    is_named = colon and (Path(file).is_file() or Path(file).suffix in LANGUAGES) and not Path(path).is_file()
    path, chosen = (Path(file), name or None) if is_named else (Path(path), None)
    if path.suffix.lower() in LANGUAGES:
        return SchemaFile(*read_type(path, chosen, check_forms))
    bundle = Bundle(unwrapped(read_source(path), chosen))
    if check_forms:
        refuse_malformed(bundle.visited)
    for warning in (*(warning for source in bundle.sources for warning in source.warnings), *doubts(bundle.visited)):
        progress(f"warning: {warning}")
    return SchemaFile(bundle.schema(), None)
