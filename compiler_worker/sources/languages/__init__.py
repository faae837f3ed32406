"""Converts a type in a programming language to JSON Schema. Each language is a package with a `convert` function.

The language's own tools accept every document that the converted schema's masks produce. A type that a schema cannot
express is refused with its file and line.
"""

import importlib
import importlib.util
import os
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from compiler_worker.build import check_schema
from compiler_worker.sources.keywords import with_deferred
from compiler_worker.sources.languages.assembly import ConvertedType
from compiler_worker.sources.parsed_file import RefusedTypeError, SchemaSourceError, SourcePlace
from compiler_worker.sources.reading import read_text
from maskwire.errors import MissingExtraError, SchemaError
from maskwire.resources.origin import Language, SchemaOrigin

LANGUAGES: dict[str, Language] = {
    ".py": "pydantic",
    ".proto": "protobuf",
    **dict.fromkeys((".ts", ".tsx", ".mts", ".cts"), "typescript"),
}
# The modules that each language needs. The extra that installs them is named after the language.
_MODULES = {
    "pydantic": ["pydantic"],
    "typescript": ["tree_sitter", "tree_sitter_typescript"],
    "protobuf": ["grpc_tools", "google.type"],
}


@dataclass(frozen=True)
class ConvertedSchema:
    """A JSON Schema and its warnings. For a file in a programming language, `origin` holds the source code.

    `places` says where the parts of a schema from a file were written, by their JSON Pointers.
    """

    schema: Any
    warnings: tuple[str, ...] = ()
    origin: SchemaOrigin | None = None
    places: dict[str, SourcePlace] = field(default_factory=dict, repr=False, compare=False)


def convert_file(
    path: Path, name: str | None, encoding: str | None, defer: Collection[str], compiler_warnings: bool
) -> ConvertedSchema:
    """Converts the type `name` in a source file, or the file's only type."""
    language = LANGUAGES[path.suffix.lower()]
    read_text(path, encoding, quiet=True)  # a missing file is reported before a missing extra
    _require_extra(language, f"reading {path}")
    try:
        converted: ConvertedType = importlib.import_module(f"{__name__}.{language}").convert(path, name, encoding)
    except RecursionError:
        raise SchemaSourceError(f"{path}: the type is defined by itself, or nested too deeply") from None
    schema, warnings = _finish(converted, path, defer, compiler_warnings)
    places = {pointer: SourcePlace(*line) for pointer, line in converted.places.items()}
    return ConvertedSchema(schema, warnings, _origin(language, path, converted, encoding), places)


def convert_class(cls: Any, defer: Collection[str], compiler_warnings: bool) -> ConvertedSchema:
    """Converts a class that Pydantic can validate, in this process."""
    _require_extra("pydantic", "converting a class")
    from compiler_worker.sources.languages.pydantic.classes import convert_loaded_class

    converted = convert_loaded_class(cls)
    return ConvertedSchema(*_finish(converted, converted.name, defer, compiler_warnings))


def _require_extra(language: Language, purpose: str) -> None:
    if not all(map(importlib.util.find_spec, _MODULES[language])):
        raise MissingExtraError(purpose, language)


def _finish(
    converted: ConvertedType, label: object, defer: Collection[str], compiler_warnings: bool
) -> tuple[Any, tuple[str, ...]]:
    """Runs the compiler's checks now, because only here can a JSON Pointer be traced to its line."""
    schema, warnings = with_deferred(converted.schema, defer), list(converted.warnings)
    try:
        warnings += [f"{label}: {warning}" for warning in check_schema(schema) if compiler_warnings]
    except SchemaError as error:
        if not error.pointer.endswith("/$ref"):  # only a registry can resolve a reference that the author added
            raise RefusedTypeError(converted.place_of(error.pointer).describe(error.reason)) from None
    return schema, tuple(dict.fromkeys(warnings))


def _origin(language: Language, entry: Path, converted: ConvertedType, encoding: str | None) -> SchemaOrigin:
    paths = list(dict.fromkeys(path.resolve() for path in (entry, *converted.files)))
    top = os.path.commonpath([path.parent for path in paths])
    files = {path.relative_to(top).as_posix(): read_text(path, encoding) for path in paths}
    try:
        return SchemaOrigin(language, next(iter(files)), converted.name, files)
    except ValueError as error:
        raise SchemaSourceError(f"{entry}: {error}") from None
