"""Converts what authors write to one JSON Schema: JSON and YAML files, Pydantic models, TypeScript and Protobuf.

`convert_schema` is the entry point. For JSON and YAML, `reading` parses the file, `wrappers` finds the schema in it,
and `bundling` copies in what it refers to. `languages` converts the types of programming languages.
"""

import os
from collections.abc import Collection, Mapping
from pathlib import Path
from posixpath import isfile  # Path.is_file raises on a name that is too long
from typing import get_origin

from compiler_worker.sources.bundling import ReferenceBundler
from compiler_worker.sources.keywords import misplaced_settings, misspelt_keywords, refuse_malformed, with_deferred
from compiler_worker.sources.languages import LANGUAGES, ConvertedSchema, convert_class, convert_file
from compiler_worker.sources.parsed_file import SchemaSourceError
from compiler_worker.sources.reading import parse_file
from compiler_worker.sources.wrappers import require_schema, select_pointer, unwrap_schema

__all__ = ["ConvertedSchema", "SchemaSourceError", "convert_schema", "split_source"]


def convert_schema(
    source: type | str | os.PathLike[str],
    *,
    encoding: str | None = None,
    defer: Collection[str] = (),
    allow_library: bool = False,
    check_keywords: bool = True,
    unsaved: Mapping[Path, str] | None = None,
) -> ConvertedSchema:
    """Converts a Pydantic class or a file to a JSON Schema. Raises SchemaSourceError, which names the line at fault.

    A file is given as `FILE`, `FILE:TYPE` or `FILE#/POINTER`. A Python file is imported, so its code runs.
    `encoding` is that of the files, and is detected by default. `defer` names keywords to check after generation.
    `allow_library` accepts a schema that has only definitions. `check_keywords=False` leaves malformed keywords and
    the compiler's warnings to the compiler, for a caller that compiles the schema next. `unsaved` maps the
    resolved paths of JSON and YAML files to the texts that an editor holds for them.
    """
    defer = (defer,) if isinstance(defer, str) else defer
    if isinstance(source, type) or get_origin(source):
        return convert_class(source, defer, check_keywords)
    if not isinstance(source, str | os.PathLike):
        hint = "; a schema that is already a dict needs no conversion" * isinstance(source, dict)
        raise TypeError(f"source must be a Pydantic class or a file's path, not {type(source).__name__}{hint}")
    path, name, pointer = split_source(os.fspath(source))
    if path.suffix.lower() in LANGUAGES:
        if pointer:
            raise SchemaSourceError(f"{path}: #/POINTER works only for JSON and YAML; choose a type, as {path}:TYPE")
        return convert_file(path, name, encoding, defer, check_keywords)
    file = parse_file(path, encoding, unsaved)
    main = unwrap_schema(select_pointer(file, pointer) if pointer else file, name)
    require_schema(main, allow_library)
    bundler = ReferenceBundler(main, encoding, file if pointer else None, unsaved)
    if check_keywords:
        refuse_malformed(bundler.visited)
    warnings = [warning for each in bundler.documents for warning in each.warnings]
    warnings += [*misspelt_keywords(bundler.visited), *misplaced_settings(bundler.visited)]
    return ConvertedSchema(with_deferred(bundler.schema(), defer), tuple(dict.fromkeys(warnings)), None, bundler.places)


def split_source(source: str) -> tuple[Path, str | None, str | None]:
    """Returns the path, the type's name and the pointer. The name of an existing file is never split."""
    if not isfile(source):
        file, mark, pointer = source.partition("#/")
        if mark:
            return Path(file), None, "/" + pointer
        file, colon, name = source.rpartition(":")
        if colon and (isfile(file) or Path(file).suffix in (*LANGUAGES, ".json", ".jsonc", ".yaml", ".yml")):
            return Path(file), name or None, None
    return Path(source), None, None
