"""Schemas that each strain one part of the runtime, at sizes on both sides of the quota."""

from collections.abc import Iterator
from random import Random
from typing import Any

TEXT = {"type": "string"}
PATTERNS = {
    "a suffix": r"^.*\.example\.com$",
    "words": r"^(?:\S+\s+){0,49}\S+$",
    "letters of any script": r"^[\p{L}\p{N} ]+!$",
    "a search": "[a-f]{3}[0-9]+x",
    "a long run": "[a-z0-9_]{100}",
    "many states": r"^(?:[a-z ]*a[a-z ]{8})$",
}


def _names(count: int) -> list[str]:
    random = Random(count)
    syllables = ["con", "ter", "in", "al", "re", "pro", "st", "ing", "de", "ma", "_", "Se", "or", "t", "un", "ex"]
    return [f"{''.join(random.choices(syllables, k=3))}{number}" for number in range(count)]


def _record(names: list[str], required: bool = True, value: Any = TEXT) -> dict[str, Any]:
    return {"type": "object", "properties": dict.fromkeys(names, value), "required": names * required}


def _member(value: Any) -> dict[str, Any]:
    return {"type": "object", "properties": {"value": value, "note": TEXT}, "required": ["value", "note"]}


def hard_schemas() -> Iterator[tuple[str, Any]]:
    any_order = {"x-maskwire": {"key_order": "any"}}
    for name, pattern in PATTERNS.items():
        yield f"A pattern: {name}", _member(TEXT | {"pattern": pattern})
        lengths = {"minLength": 9, "maxLength": 120 if name == "a long run" else 40}
        yield f"A pattern: {name}, with lengths", _member(TEXT | {"pattern": pattern, **lengths})
    for name in ("email", "uri", "date-time"):
        yield f"The format {name}, with a length", _member(TEXT | {"format": name, "maxLength": 40})
    yield "A minimum length", _member(TEXT | {"minLength": 300})
    yield "Any value", {}
    for count in (2, 4):
        patterns = [TEXT | {"pattern": f"^.*{name}$"} for name in _names(count)]
        branches = [_record(["a", f"b{at}"], value=each) for at, each in enumerate(patterns)]
        yield f"{count} branches with a pattern each", {"anyOf": branches}
    yield "Patterns of keys", {"type": "object", "patternProperties": {"a$": TEXT, "^[a-m]": {"type": "integer"}}}
    for count in (20, 200, 2000):
        yield f"{count:,} required keys", _record(_names(count))
        yield f"{count:,} optional keys", _record(_names(count), False)
        yield f"{count:,} required keys, in any order", _record(_names(count)) | any_order
        yield f"{count:,} optional keys, in any order", _record(_names(count), False) | any_order
    for count in (20, 300):
        large = {name: _record([name, *_names(count)]) for name in _names(count)}
        yield f"{count} optional objects of {count} keys", {"type": "object", "properties": large}
    for count in (1000, 20_000, 100_000):
        yield f"An enum of {count:,}", _member({"enum": _names(count)})
    for count in (10, 60, 400):
        branches = [
            {"type": "object", "properties": {"a": TEXT, name: TEXT}, "required": [name]} for name in _names(count)
        ]
        yield f"{count} branches with a common key", {"type": "array", "items": {"anyOf": branches}}
        tagged = [_member({"const": name}) for name in _names(count)]
        yield f"{count} tagged branches", {"type": "array", "items": {"anyOf": tagged}}
    unique = {"type": "array", "uniqueItems": True, "minItems": 5}
    yield "5 or more of 1,000 unique tags", unique | {"items": {"enum": _names(1000)}}
    yield "Unique strings", unique | {"items": TEXT}
    yield "200 or more unique strings", unique | {"items": TEXT, "minItems": 200}
    yield "Unique addresses", unique | {"items": TEXT | {"format": "email"}}
    yield "A map of 50 or more", {"type": "object", "minProperties": 50, "additionalProperties": TEXT}
    yield "5,000 or more items", {"type": "array", "items": _record(["a", "b"]), "minItems": 5000}
