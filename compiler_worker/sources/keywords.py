"""Checks a schema's keywords for mistakes, each with its file and line, and applies `--defer`."""

from collections.abc import Collection, Iterable, Iterator
from difflib import get_close_matches
from functools import cache
from typing import Any

from compiler_worker.diagnostics.mistakes import plain_name
from compiler_worker.frontend.documents import SchemaLocation
from compiler_worker.frontend.keywords import ANNOTATIONS, ASSERTIONS, assertions_at
from compiler_worker.options import ROOT_ONLY
from compiler_worker.sources.parsed_file import ParsedFile, SchemaSourceError
from maskwire import SchemaError
from maskwire.settings import SETTINGS_KEY

_KEYWORDS = ASSERTIONS | ANNOTATIONS
_OF_OTHER_TOOLS = {"example", "enumNames", "markdownDescription", "propertyOrder", "defaultProperties", "extends"}


_BY_PLAIN = {plain_name(keyword): keyword for keyword in sorted(_KEYWORDS, reverse=True)}
_BY_LETTERS = {"".join(sorted(plain)): keyword for plain, keyword in _BY_PLAIN.items()}


@cache
def _intended_keyword(name: str) -> str | None:
    plain = plain_name(name)
    close = (_BY_PLAIN[match] for match in get_close_matches(plain, _BY_PLAIN, 1, 0.8))
    meant = _BY_LETTERS.get("".join(sorted(plain))) or next(close, None)
    is_extension = name in _OF_OTHER_TOOLS or (name.startswith("x-") and meant != "x-maskwire")
    return None if is_extension else meant


def misspelt_keywords(subschemas: Iterable[tuple[ParsedFile, SchemaLocation]]) -> Iterator[str]:
    """Yields a warning for each likely misspelling. The standard ignores it, so its constraint would be lost."""
    for source, place in subschemas:
        for name in place.value:
            if name not in _KEYWORDS and (meant := _intended_keyword(name[:80])):
                message = f'"{name:.80}" is not a keyword, so it has no effect; did you mean "{meant}"?'
                yield source.describe(message, place[name].pointer)


def misplaced_settings(subschemas: Iterable[tuple[ParsedFile, SchemaLocation]]) -> Iterator[str]:
    """Yields a warning for each setting of the whole schema that a subschema has."""
    for source, place in subschemas:
        if place.pointer.rpartition("#")[2] and isinstance(settings := place.value.get(SETTINGS_KEY), dict):
            for name in (each for each in settings if each in ROOT_ONLY):
                message = f'"{name}" has no effect in a subschema; move it to the "{SETTINGS_KEY}" at the root'
                yield source.describe(message, place[SETTINGS_KEY][name].pointer)


def refuse_malformed(subschemas: Iterable[tuple[ParsedFile, SchemaLocation]]) -> None:
    """Raises SchemaSourceError at the first keyword that has the wrong kind of value."""
    for source, place in subschemas:
        try:
            assertions_at(place, warn=lambda message, pointer: None)
        except SchemaError as error:
            raise source.error(error.reason, error.pointer) from None


def with_deferred(schema: Any, keywords: Collection[str]) -> Any:
    """Adds keywords to the schema's own `defer` list, so that they are published and compiled with it."""
    if unknown := sorted(set(keywords) - ASSERTIONS):
        raise SchemaSourceError(f"cannot defer {unknown[0]!r}: it is not a validation keyword, such as pattern")
    settings = schema.get(SETTINGS_KEY, {}) if keywords and isinstance(schema, dict) else None
    if not isinstance(settings, dict) or not isinstance(own := settings.get("defer", []), list):
        return schema  # the compiler reports settings of the wrong form
    added = [keyword for keyword in sorted(set(keywords)) if keyword not in own]
    return schema | {SETTINGS_KEY: settings | {"defer": own + added}}
