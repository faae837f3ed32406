"""The `source` setting, with which an author says where a field's value comes from."""

from difflib import get_close_matches
from typing import Any, Literal, cast, get_args

from maskwire.errors import SchemaError
from maskwire.jsontools.pointers import join_pointer
from maskwire.settings import SETTINGS_KEY

Source = Literal["copied", "converted", "chosen", "written"]
SOURCES: tuple[Source, ...] = get_args(Source)

# For each source: the types that it can fill, and what to do about another type.
_FILLS = {
    "copied": ({"string"}, 'only a string can be copied; a number is "converted", and a boolean is "chosen"'),
    "converted": ({"string", "integer", "number"}, 'only a number or a string can be converted; a boolean is "chosen"'),
    "chosen": ({"boolean"}, 'a value can be chosen only from a list; give the options in "enum"'),
}
_MAY_LIST_OPTIONS = {"enum", "const", "$ref", "allOf", "anyOf", "oneOf"}


def source_of(part: dict[str, Any]) -> Source | None:
    """Returns the source that one subschema sets, if it sets one."""
    settings = part.get(SETTINGS_KEY)
    return (
        cast(Source, settings["source"]) if isinstance(settings, dict) and settings.get("source") in SOURCES else None
    )


def check_source(part: dict[str, Any], pointer: str) -> None:
    """Refuses a source that does not exist, or that cannot fill the subschema at `pointer`."""
    if (settings := part.get(SETTINGS_KEY)) in SOURCES:
        raise SchemaError(f'write {{"source": "{settings}"}}', join_pointer(pointer, SETTINGS_KEY))
    if not isinstance(settings, dict):
        return
    if "source" not in settings:
        for name in get_close_matches("source", settings, 1, 0.8):
            raise SchemaError(
                f"{name!r} is not a setting; did you mean 'source'?", join_pointer(pointer, SETTINGS_KEY, name)
            )
        return
    where = join_pointer(pointer, SETTINGS_KEY, "source")
    if (source := source_of(part)) is None:
        raise SchemaError(f"source must be {' or '.join(map(repr, SOURCES))}, not {settings['source']!r:.80}", where)
    if source == "written" or "type" not in part or (source == "chosen" and _MAY_LIST_OPTIONS & part.keys()):
        return
    types, advice = _FILLS[source]
    listed = part["type"] if isinstance(part["type"], list) else [part["type"]]
    if not {*types, "object", "array"} & set(map(str, listed)):
        raise SchemaError(advice, where)
