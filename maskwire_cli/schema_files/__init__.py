"""Reads a schema from a file as an author saved it."""

import json
from pathlib import Path
from typing import Any

from maskwire import jsontext
from maskwire.errors import MaskwireError


class SchemaFileError(MaskwireError):
    """A file that cannot be read as a schema."""


def read_schema(path: str | Path) -> Any:
    """The JSON object or boolean in `path`, which may be UTF-8, UTF-16 or UTF-32, with or without a byte order mark."""
    try:
        with Path(path).open("rb") as file:
            data = file.read(jsontext.MAX_TEXT_SIZE + 1)
    except OSError as error:
        raise SchemaFileError(f"cannot read the schema {path}: {error.strerror}") from None
    if len(data) > jsontext.MAX_TEXT_SIZE:
        raise SchemaFileError(f"{path}: larger than the limit of {jsontext.MAX_TEXT_SIZE >> 20} MiB")
    try:
        schema = jsontext.loads(data.decode(json.detect_encoding(data)))
    except UnicodeDecodeError as error:
        raise SchemaFileError(f"{path}: byte {error.start} is not {error.encoding.upper()}; save it as UTF-8") from None
    except jsontext.JSONTextError as error:
        raise SchemaFileError(f"{path}: {error}") from None
    if not isinstance(schema, dict | bool):
        raise SchemaFileError(f"{path}: a schema must be a JSON object, true or false")
    return schema
