"""Reads a file in whichever encoding and syntax it has."""

import io
import re
from collections.abc import Mapping
from pathlib import Path

from compiler_worker.limits import MAX_SCHEMA_BYTES
from compiler_worker.sources.parsed_file import ParsedFile, SchemaSourceError
from compiler_worker.sources.yaml_syntax import read_yaml
from maskwire.jsontools import jsontext
from maskwire.jsontools.lexer import STRING, string_value, walk
from maskwire.jsontools.pointers import join_pointer
from maskwire.system.text_files import UNREADABLE, EncodingError, open_text

MAX_FILE_BYTES = 4 * MAX_SCHEMA_BYTES
_CODE_FENCE = re.compile(r"\s*+```\w*+ *+\r?\n(.*\n)```\s*+", re.DOTALL)
_IS_JSON = {".json": True, ".jsonc": True, ".yaml": False, ".yml": False}
_COMMENT = re.compile(rf"{STRING}|(?P<blank>//.*|#.*|/\*(?s:.*?)\*/)|/\*(?s:.*)")
_TRAILING_COMMA = re.compile(rf"{STRING}|[\[{{]\s*+,|(?P<blank>,)(?=\s*+[\]}}])")


def read_text(path: Path, encoding: str | None = None, quiet: bool = False) -> str:
    """Returns the text of a file, with LF line ends. With `quiet`, a guessed encoding is not logged."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise SchemaSourceError(f"cannot read the schema {path}: {error.strerror}") from None
    if len(data) > MAX_FILE_BYTES:
        raise SchemaSourceError(f"{path}: the file is larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
    try:
        decoded = open_text(io.BytesIO(data), path, encoding, quiet=quiet)
    except EncodingError as error:
        raise SchemaSourceError(str(error)) from None
    text = decoded.read().removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    if UNREADABLE in text:
        line = text.count("\n", 0, text.index(UNREADABLE)) + 1
        raise SchemaSourceError(f"{path}: it holds bytes that are not {decoded.encoding.upper()} text (line {line})")
    return text


def parse_file(path: Path, encoding: str | None, unsaved: Mapping[Path, str] | None = None) -> ParsedFile:
    """Parses a file as JSON or YAML. A code fence is removed. `unsaved` has texts to use in place of files."""
    text = unsaved[path.resolve()] if unsaved and path.resolve() in unsaved else read_text(path, encoding)
    text = without_fence(text)
    return (read_json if is_json(path, text) else read_yaml)(path, text)


def is_json(path: Path, text: str) -> bool:
    """Tells JSON from YAML, by the file's name or else by its first character."""
    return _IS_JSON.get(path.suffix.lower(), text.lstrip().startswith(("{", "[", "/")))


def without_fence(text: str) -> str:
    """Removes a Markdown code fence around a text. All that was inside it keeps its offset."""
    fenced = _CODE_FENCE.fullmatch(text)
    return re.sub(".", " ", text[: fenced.start(1)]) + fenced[1] if fenced else text


def without_comments(text: str) -> str:
    """Replaces the comments in a JSON text by spaces."""
    return _COMMENT.sub(_blanked, text)


def strict_json(text: str) -> str:
    """Replaces the comments and the trailing commas in a JSON text by spaces."""
    return _TRAILING_COMMA.sub(_blanked, without_comments(text))


def read_json(path: Path, text: str) -> ParsedFile:
    """Parses the text of a JSON file, and records the line of each key and item.

    Comments and trailing commas become spaces, so that errors keep their line and column.
    """
    text = strict_json(text)
    try:
        return ParsedFile(path, jsontext.loads(text), _lines(text))
    except jsontext.JSONTextError as error:
        raise SchemaSourceError(f"{path}: {error}") from None


def _blanked(match: re.Match[str]) -> str:
    return re.sub(".", " ", match[0]) if match["blank"] else match[0]


def _lines(text: str) -> dict[str, int]:
    """Maps the pointer of each key and item to its line. The text must be strict JSON."""
    lines: dict[str, int] = {}
    line = 1
    for lexeme in walk(text.encode()):
        if lexeme.text.isspace():
            line += lexeme.text.count(b"\n")
        elif lexeme.expected == "key" and lexeme.text != b"}":
            lines[join_pointer("", *lexeme.path, string_value(lexeme.text))] = line
        elif lexeme.expected == "value":
            lines.setdefault(join_pointer("", *lexeme.path), line)
    return lines
