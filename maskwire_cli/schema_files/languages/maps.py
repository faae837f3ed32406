"""Keeps the masks from repeating a key of a map, for the languages whose tools refuse that."""

from typing import Any

from maskwire.settings import KEY
from maskwire_cli.schema_files.languages.parts import NOTES, type_names


def with_distinct_keys(schema: Any) -> Any:
    """Unless the author has chosen, or every key is declared."""
    settings = schema.get(KEY, {}) if isinstance(schema, dict) else {}
    if not isinstance(settings, dict) or "distinct_keys" in settings or not _has_map(schema):
        return schema
    return ({} if schema is True else schema) | {KEY: settings | {"distinct_keys": True}}


def _has_map(schema: Any) -> bool:
    if not isinstance(schema, dict):
        return schema is True
    named = type_names(schema) if "type" in schema else []
    if schema.keys() <= NOTES or ("array" in named and "items" not in schema and "$ref" not in schema):
        return True
    if "object" in named and not schema.keys() & {"properties", "additionalProperties"}:
        return True
    inner = [
        schema.get("items"),
        *(each for keyword in ("prefixItems", "anyOf", "allOf") for each in schema.get(keyword, ())),
        *(each for keyword in ("properties", "$defs") for each in schema.get(keyword, {}).values()),
    ]
    return schema.get("additionalProperties", False) is not False or any(map(_has_map, inner))
