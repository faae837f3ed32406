"""Finds all subschemas that may apply to a place in a document. It chooses no branch, so it cannot validate."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any, Self
from urllib.parse import unquote, urljoin

from maskwire.jsontools.pointers import split_pointer

_IN_PLACE = ("allOf", "anyOf", "oneOf", "then", "else")
_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
_OTHER_KEYS = ("additionalProperties", "unevaluatedProperties")
_OTHER_ITEMS = ("items", "additionalItems", "unevaluatedItems", "contains")

_Part = tuple[dict[str, Any], str]  # a subschema, and the URI of the resource that holds it


@dataclass(frozen=True)
class SchemaField:
    """The subschemas for one place. `whole` is false if a reference could not be followed, so that more may apply."""

    _parts: tuple[_Part, ...]
    _resources: Mapping[str, Any]
    whole: bool = True

    @classmethod
    def root(cls, schema: Any, references: Mapping[str, Any] | None = None) -> Self:
        resources: dict[str, Any] = {}
        for uri, document in [*(references or {}).items(), ("", schema)]:
            resources[uri.removesuffix("#")] = document
            _index_resources(document, uri.removesuffix("#"), resources)
        return cls((), resources)._expand([(schema, "")])

    @property
    def schemas(self) -> list[dict[str, Any]]:
        return [part for part, _ in self._parts]

    def names(self) -> list[str]:
        """Return the keys that are declared here, in order."""
        listed = [name for part in self.schemas for name in _mapping(part.get("properties"))]
        listed += [name for part in self.schemas for name in _list(part.get("required")) if isinstance(name, str)]
        return list(dict.fromkeys(listed))

    def cap(self, keyword: str) -> int | None:
        """Return the largest `maxLength` or `maxItems` here. A smaller one may belong to a branch that is not taken."""
        bounds = [part[keyword] for part in self.schemas if keyword in part]
        return max((int(bound) for bound in bounds if isinstance(bound, int | float | Decimal)), default=None)

    def at(self, pointer: str) -> Self:
        field = self
        for step in split_pointer(pointer):
            field = field.child(step)
        return field

    def child(self, step: str) -> Self:
        """Return the field for the member or item `step`. The step `*` stands for all of them."""
        sources: list[tuple[Any, str]] = []
        for part, uri in self._parts:
            properties = _mapping(part.get("properties"))
            found = list(properties.values()) if step == "*" else [properties[step]] if step in properties else []
            if step == "*" or not found:
                found += [*_mapping(part.get("patternProperties")).values(), *map(part.get, _OTHER_KEYS)]
            if step == "*" or (step.isascii() and step.isdigit() and len(step) < 10):
                listed = _list(part.get("prefixItems")) or _list(part.get("items"))
                placed = listed if step == "*" else listed[int(step) : int(step) + 1]
                found += [*placed, *(map(part.get, _OTHER_ITEMS) if step == "*" or not placed else ())]
            sources += ((child, uri) for child in found)
        return self._expand(sources)

    def declared_children(self, skipped: Collection[int] = ()) -> Iterator[tuple[str | None, Self]]:
        """Yield each named member, and under None the items, except those of subschemas whose `id` is `skipped`."""
        for name, sources in self._declared(skipped).items():
            yield name, self._expand(sources)

    @cached_property
    def items(self) -> Self:
        """The field that describes an array's items, at any position."""
        return self._expand(self._declared(()).get(None, []))

    def _declared(self, skipped: Collection[int]) -> dict[str | None, list[tuple[Any, str]]]:
        declared: dict[str | None, list[tuple[Any, str]]] = {}
        for part, uri in (each for each in self._parts if id(each[0]) not in skipped):
            items = [*_list(part.get("prefixItems")), *(_list(part.get("items")) or [part.get("items", False)])]
            for name, child in [*_mapping(part.get("properties")).items(), *((None, item) for item in items)]:
                if child is not False:
                    declared.setdefault(name, []).append((child, uri))
        return declared

    def holding(self, keyword: str) -> Iterator[tuple[dict[str, Any], Self]]:
        """Yield each subschema that has `keyword`, here or in a referenced schema, with the field that it describes."""
        seen = set[int]()
        for uri, document in self._resources.items():
            for part, base in objects_in(document, uri.partition("#")[0], seen):
                if keyword in part:
                    yield part, type(self)((), self._resources)._expand([(part, base)])

    def _expand(self, sources: list[tuple[Any, str]]) -> Self:
        parts: dict[int, _Part] = {}
        stack, whole = sources[::-1], self.whole
        while stack:
            part, uri = stack.pop()
            if not isinstance(part, dict) or id(part) in parts:
                continue
            uri = _base_uri(part, uri)
            parts[id(part)] = part, uri
            targets = [self._target(part[name], uri) for name in _REFERENCES if isinstance(part.get(name), str)]
            whole = whole and all(target is not None for target, _ in targets)
            stack += reversed([*targets, *((branch, uri) for branch in _branches(part))])
        return type(self)(tuple(parts.values()), self._resources, whole)

    def _target(self, reference: str, uri: str) -> tuple[Any, str]:
        address, _, fragment = reference.partition("#")
        address = _join_uri(uri, address) if address else uri
        if fragment and not fragment.startswith("/"):
            return self._resources.get(f"{address}#{fragment}"), address
        target = self._resources.get(address)
        for step in split_pointer(unquote(fragment)):
            address = _base_uri(target, address) if isinstance(target, dict) else address
            members = {str(n): item for n, item in enumerate(target)} if isinstance(target, list) else target
            target = _mapping(members).get(step)
        return target, address


def _branches(part: dict[str, Any]) -> Iterator[Any]:
    for name in _IN_PLACE:
        yield from _list(part.get(name)) or [part.get(name)]
    for name in ("dependentSchemas", "dependencies"):
        yield from _mapping(part.get(name)).values()


def objects_in(document: Any, uri: str = "", seen: set[int] | None = None) -> Iterator[_Part]:
    """Yield every object in `document` with the URI of its resource. Skip those in `seen`, and add the others to it."""
    stack, seen = [(document, uri)], set() if seen is None else seen
    while stack:
        value, uri = stack.pop()
        if isinstance(value, dict):
            if id(value) in seen:
                continue
            seen.add(id(value))
            yield value, (uri := _base_uri(value, uri))
        stack += ((child, uri) for child in (*_mapping(value).values(), *_list(value)))


def _index_resources(document: Any, uri: str, resources: dict[str, Any]) -> None:
    for value, base in objects_in(document, uri):
        resources.setdefault(base, value)
        legacy = str(value.get("$id", value.get("id"))).partition("#")[2]
        for anchor in (value.get("$anchor"), value.get("$dynamicAnchor"), legacy):
            if anchor and isinstance(anchor, str):
                resources.setdefault(f"{base}#{anchor}", value)


def _base_uri(part: dict[str, Any], uri: str) -> str:
    name = part.get("$id", part.get("id"))
    address = name.partition("#")[0] if isinstance(name, str) else ""
    return _join_uri(uri, address) if address and not uri.endswith(address) else uri


def _join_uri(base: str, address: str) -> str:
    try:
        return urljoin(base, address)
    except ValueError:
        return address


def _list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
