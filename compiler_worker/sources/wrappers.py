"""Finds the schema inside a larger document: by a JSON Pointer, or in a tool, a `response_format` or a request."""

from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from itertools import count
from typing import Any
from urllib.parse import unquote

from compiler_worker.frontend.keywords import ASSERTIONS
from compiler_worker.sources.parsed_file import ParsedFile
from maskwire import SchemaError
from maskwire.inspection.other_documents import document_kind, require_json_schema
from maskwire.jsontools.pointers import join_pointer, split_pointer
from maskwire.settings import SETTINGS_KEY

_OUTER = ("response_format", "json_schema", "function", "tools", "functions")
_INNER = ("parameters", "schema", "input_schema", "inputSchema")
_KINDS = ("function", "json_schema", "json_object")


def select_pointer(source: ParsedFile, pointer: str) -> ParsedFile:
    """Returns a copy of the part at `pointer`, which may be percent-encoded as in a `$ref`."""
    value, draft, walked = source.value, None, ""
    for step in split_pointer(unquote(pointer)):
        members = dict(zip(map(str, count()), value, strict=False)) if isinstance(value, list) else value
        if not isinstance(members, dict) or step not in members:
            there = ", ".join(members) if isinstance(members, dict) else ""
            raise source.error(f"#{walked} has no {step!r:.80}; it has {there or 'no members':.400}", walked)
        if isinstance(settings := members.get(SETTINGS_KEY), dict) and "privacy" in settings:
            message = "selecting a part would drop the schema's privacy settings; use the whole schema"
            raise source.error(message, join_pointer(walked, SETTINGS_KEY))
        if isinstance(settings, dict) and "sensitive" in settings:
            message = "selecting a part would drop this sensitive mark; put the mark inside the part"
            raise source.error(message, join_pointer(walked, SETTINGS_KEY))
        value, draft, walked = members[step], members.get("$schema", draft), join_pointer(walked, step)
    if isinstance(value, dict) and isinstance(draft, str):
        value = {"$schema": draft} | value
    return replace(source, value=deepcopy(value), pointer=walked)


def require_schema(source: ParsedFile, allow_library: bool = False) -> None:
    """Refuses a document that is not a schema, and lists the schemas in it. A library has only definitions."""
    if allow_library and isinstance(source.value, dict):
        with suppress(SchemaError):
            return require_json_schema(source.value | {"$defs": {}, "definitions": {}})
    try:
        require_json_schema(source.value, f"choose a schema in it, as {source.path}#/POINTER", source.pointer)
    except SchemaError as error:
        raise source.error(error.reason) from None


def unwrap_schema(source: ParsedFile, name: str | None) -> ParsedFile:
    """Returns the schema inside a tool or a request, or else `source` itself. `name` chooses among several tools."""
    found = list(_schemas(source.value, "")) or [(None, "", source.value)]
    chosen = [each for each in found if name in (None, each[0])]
    if len(chosen) != 1:
        names = ", ".join(str(each[0]) for each in found if each[0] is not None) or "none"
        wanted = f"nothing in it is named {name!r:.80}" if not chosen else f"choose one schema, as {source.path}:NAME"
        raise source.error(f"{wanted}; the names are {names:.400}")
    _, pointer, schema = chosen[0]
    if not isinstance(schema, dict | bool):
        raise source.error("a schema must be a JSON object, true or false", pointer)
    return replace(source, value=schema, pointer=source.pointer + pointer)


def _schemas(value: Any, pointer: str) -> Iterator[tuple[Any, str, Any]]:
    """Yields each wrapped schema's name, pointer and value. An object with a constraint is a schema, not a wrapper."""
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _schemas(item, join_pointer(pointer, index))
    if (
        not isinstance(value, dict)
        or document_kind(value)
        or any(key in ASSERTIONS and not (key == "type" and member in _KINDS) for key, member in value.items())
    ):
        return
    if isinstance(text := value.get("text"), dict) and isinstance(text.get("format"), dict):
        # The Responses API's name for `response_format`.
        yield from _schemas(text["format"], join_pointer(pointer, "text", "format"))
    if outer := [key for key in _OUTER if key in value]:
        for key in outer:
            yield from _schemas(value[key], join_pointer(pointer, key))
    elif inner := [key for key in _INNER if key in value]:
        yield value.get("name"), join_pointer(pointer, inner[0]), value[inner[0]]
    elif value.get("type") == "json_object":
        yield None, pointer, {"type": "object"}
    elif value.get("type") == "function" or pointer.endswith("/function"):
        yield value.get("name"), pointer, {"type": "object", "additionalProperties": False}
