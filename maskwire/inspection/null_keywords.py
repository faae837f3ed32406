"""Removes keywords whose value is null. Go and Java write a list or a map that was never set that way."""

from typing import Any

_DATA = ("const", "default", "enum", "example", "examples")
_NULL_IS_A_VALUE = ("const", "default")
_BY_NAME = (
    "$defs",
    "definitions",
    "dependencies",
    "dependentRequired",
    "dependentSchemas",
    "patternProperties",
    "properties",
)


def without_null_keywords(schema: Any) -> Any:
    """Returns a copy of `schema` in which every null keyword is absent, except where null is a value."""
    if isinstance(schema, list):
        return list(map(without_null_keywords, schema))
    if not isinstance(schema, dict):
        return schema
    return {name: _held(name, value) for name, value in schema.items() if value is not None or name in _NULL_IS_A_VALUE}


def _held(keyword: str, value: Any) -> Any:
    if keyword in _BY_NAME and isinstance(value, dict):
        return {name: {} if each is None else without_null_keywords(each) for name, each in value.items()}
    return value if keyword in _DATA else without_null_keywords(value)
