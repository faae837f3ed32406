"""Finds changes to the prompt and the settings, which can change a model's results but not what is valid."""

from collections.abc import Mapping
from typing import Any

from maskwire.inspection.sources import source_of
from maskwire.jsontools import jsontext
from maskwire.settings import SETTINGS_KEY
from maskwire.versioning.inspection import subschemas

_KEYWORDS = {"description": "descriptions", "title": "titles", "examples": "examples", "default": "defaults"}
# These do not affect a result: they decide only what is sent after it is made.
_UPLOAD_SETTINGS = ("upload", "report_values", "upload_cases", "send_audio")

_Linked = tuple[Any, Mapping[str, Any]]


def differences(old: _Linked, new: _Linked, *, equivalent: bool) -> list[str]:
    """Names what differs. Each side is a schema with its references; `equivalent` is whether they were proved so."""
    before, after = _parts(*old), _parts(*new)
    # In an equivalent schema, a new subschema must have moved from elsewhere, and may also have changed.
    places = list(before | after) if equivalent else [place for place in before if place in after]

    def differ(keyword: str) -> bool:
        sides = ([side.get(place, {}).get(keyword) for place in places] for side in (before, after))
        return len({jsontext.dumps(values) for values in sides}) > 1

    found = [words for keyword, words in _KEYWORDS.items() if differ(keyword)]
    nested = [place for place in places if place != ("", "")]  # the root's is one of its settings
    if any(source_of(before.get(place, {})) != source_of(after.get(place, {})) for place in nested):
        found.append("the sources of its fields")
    settings = _settings(old[0]), _settings(new[0])
    found += [f"the setting {name}" for name in settings[0] | settings[1] if len({s.get(name) for s in settings}) > 1]
    if equivalent and not found and _text(before) != _text(after):
        return ["the order or form of its fields and keywords"]
    return found


def _parts(schema: Any, references: Mapping[str, Any]) -> dict[tuple[str, str], dict[str, Any]]:
    """Returns each subschema, keyed by its document's name (without a version) and its pointer."""
    documents = {"": schema, **references}
    names = [uri.partition("@")[0] for uri in documents]
    return {
        (name if names.count(name) == 1 else uri, pointer): part
        for name, (uri, document) in zip(names, documents.items(), strict=True)
        for part, pointer in subschemas(document)
        if f"/{SETTINGS_KEY}/" not in f"{pointer}/"
    }


def _settings(schema: Any) -> dict[str, str]:
    found: dict[str, str] = {}
    for name, value in (schema.get(SETTINGS_KEY, {}) if isinstance(schema, dict) else {}).items():
        inner = {f"{name}.{key}": each for key, each in value.items()} if isinstance(value, dict) else {name: value}
        found |= {key: jsontext.dumps(each) for key, each in inner.items()}
    return {name: text for name, text in found.items() if name.removeprefix("privacy.") not in _UPLOAD_SETTINGS}


def _text(parts: dict[tuple[str, str], dict[str, Any]]) -> list[object]:
    """Lists the keywords in order, without comments and settings. A nested subschema has its own entries."""
    return [
        (place, keyword, None if isinstance(value, dict) and keyword != "const" else jsontext.dumps(value))
        for place, part in parts.items()
        for keyword, value in part.items()
        if keyword not in ("$comment", SETTINGS_KEY)
    ]
