"""From a file's bytes to its value, in whichever encoding and syntax it has."""

import json
import re
from pathlib import Path

from compiler_worker.limits import MAX_SCHEMA_BYTES
from maskwire_cli.schema_files.json_syntax import read_json
from maskwire_cli.schema_files.source import SchemaFileError, Source
from maskwire_cli.schema_files.yaml_syntax import read_yaml

MAX_FILE_BYTES = 4 * MAX_SCHEMA_BYTES
_CODE_FENCE = re.compile(r"\s*+```\w*+ *+\n(.*\n)```\s*+", re.DOTALL)
_IS_JSON = {".json": True, ".jsonc": True, ".yaml": False, ".yml": False}


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise SchemaFileError(f"cannot read the schema {path}: {error.strerror}") from None
    if len(data) > MAX_FILE_BYTES:
        raise SchemaFileError(f"{path}: larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise SchemaFileError(
            f"{path}: byte {error.start} is not {error.encoding.upper()}; save it as UTF-8 (line {line})"
        ) from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_source(path: Path) -> Source:
    text = read_text(path)
    if fenced := _CODE_FENCE.fullmatch(text):
        text = "\n" * text.count("\n", 0, fenced.start(1)) + fenced[1]
    is_json = _IS_JSON.get(path.suffix.lower(), text.lstrip().startswith(("{", "[", "/")))
    return (read_json if is_json else read_yaml)(path, text)
