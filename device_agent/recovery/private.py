"""Keeps private fields out of all that leaves the device.

The pointers come from the settings in force, and from those of every schema met on the way down, so that a referenced
schema's private fields stay private wherever it is used. A reference into the middle of a schema does not meet its
root, so each subschema also bears the marks of the pointers that lead through it.
"""

import copy
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

from maskwire import Grammar, SchemaError, jsontext
from maskwire.fields import Field, objects_in, steps
from maskwire.settings import KEY, Settings

MAX_OUTLINE_FIELDS = 256
MAX_OUTLINE_DEPTH = 8
MAX_OUTLINE_BRANCHES = 16
MIN_SCRUBBED = 3  # characters; a shorter value would match all over a text
SCRUBBED = "[private]"

_SEPARATOR = r"[-\s().+]"  # which a pattern makes the model add to a number, or leave out of it
_OUTLINED = (
    *("title", "description", "type", "enum", "const", "format", "pattern", "minLength", "maxLength", "minimum"),
    *("maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minItems", "maxItems", "uniqueItems"),
)

_Path = tuple[str, ...]
# By the `id` of a schema that has private fields, and then of a subschema in it: the rest of the pointers from there.
_Marks = Mapping[int, Mapping[int, set[_Path]]]


@dataclass(frozen=True)
class Place:
    """A place in a document, and the rest of each private pointer that leads through it."""

    field: Field
    _paths: frozenset[_Path]
    _marks: _Marks  # of the schemas whose root has not been met

    @classmethod
    def root(cls, grammar: Grammar, settings: Settings) -> Self:
        field = Field.root(grammar.schema, grammar.references)
        holders = ((part, place) for part, place in field.holding(KEY) if part is not grammar.schema)
        marks = {id(part): found for part, place in holders if (found := _marks_of(part, place))}
        return cls._of(field, _private_paths(settings), marks)

    @classmethod
    def _of(cls, field: Field, paths: set[_Path], marks: _Marks) -> Self:
        met = set(map(id, field.schemas))
        marks = {holder: marked for holder, marked in marks.items() if holder not in met}
        paths = paths.union(*(_private_paths(Settings.of(part)) for part in field.schemas))
        paths = paths.union(*(marked.get(part, ()) for marked in marks.values() for part in met))
        if marks and not field.whole:  # the reference that could not be followed may lead to any of them
            paths.add(())
        return cls(field, frozenset(paths), marks)

    @property
    def is_private(self) -> bool:
        return () in self._paths

    def child(self, step: str) -> Self:
        paths = {path[1:] for path in self._paths if not path or path[0] in (step, "*")}
        return self._of(self.field.child(step), paths, self._marks)

    def at(self, pointer: str) -> Self:
        place = self
        for step in steps(pointer):
            place = place.child(step)
        return place

    def public(self, value: Any) -> Any:
        """A copy of `value` without its private members. A private item becomes null, so that indexes stay true."""
        if isinstance(value, dict):
            members = ((name, self.child(name), member) for name, member in value.items())
            return {name: place.public(member) for name, place, member in members if not place.is_private}
        if isinstance(value, list):
            items = ((self.child(str(index)), item) for index, item in enumerate(value))
            return [None if place.is_private else place.public(item) for place, item in items]
        return value

    def secrets(self, value: Any) -> Iterator[tuple[tuple[str | int, ...], Any]]:
        """The outermost private values in `value`, each with its path."""
        if self.is_private:
            yield (), value
            return
        for step, member in _members(value):
            yield from (((step, *path), secret) for path, secret in self.child(str(step)).secrets(member))

    def merged(self, answer: Any, local: Any) -> Any:
        """`answer` with the private values of `local` in place of any of its own."""
        answer = self.public(answer)
        for path, secret in self.secrets(local):
            parent = answer
            for step in path[:-1]:
                parent = dict(_members(parent)).get(step)
            last = path[-1]
            if isinstance(parent, dict) if isinstance(last, str) else last in dict(_members(parent)):
                parent[last] = copy.deepcopy(secret)
        return answer

    def scrub(self, text: str, *values: Any) -> str:
        """`text` without the words of the private values in `values`, in any case and however they are spaced."""
        words, stack = set(), [secret for value in values for _, secret in self.secrets(value)]
        while stack:
            secret = stack.pop()
            stack += (member for _, member in _members(secret))
            if secret is not None and not isinstance(secret, dict | list | bool):
                words.add(secret if isinstance(secret, str) else jsontext.dumps(secret))
        for word in sorted(words, key=len, reverse=True):
            if len(bare := re.sub(_SEPARATOR, "", word)) >= MIN_SCRUBBED:
                text = re.sub("(?i)" + f"{_SEPARATOR}*+".join(map(_any_width, bare)), SCRUBBED, text)
            elif len(word) >= MIN_SCRUBBED:
                text = text.replace(word, SCRUBBED)
        return text

    def outline(self) -> dict[str, Any]:
        """A schema of this place for a model to read. It has no references, and does not name private fields."""
        return self._outline(MAX_OUTLINE_DEPTH, iter(range(MAX_OUTLINE_FIELDS)))

    def _outline(self, depth: int, allowance: Iterator[int]) -> dict[str, Any]:
        parts = [{name: part[name] for name in _OUTLINED if name in part} for part in self.field.schemas]
        if self._paths:  # an object in an enum could spell out a private member
            parts = [{name: part[name] for name in part if not _holds_objects(name, part[name])} for part in parts]
        parts = [part for part in parts if part][:MAX_OUTLINE_BRANCHES]
        outline, rest = (parts[0], parts[1:]) if parts else ({}, [])
        if len(rest) == 1 and not outline.keys() & rest[0].keys():
            outline |= rest[0]
        elif rest:
            notes = {name: outline.pop(name) for name in ("title", "description") if name in outline}
            outline = notes | {"anyOf": [part for part in parts if part]}
        if not depth:
            return outline
        for name in self.field.names():
            if not (place := self.child(name)).is_private and next(allowance, None) is not None:
                outline.setdefault("properties", {})[name] = place._outline(depth - 1, allowance)
        if required := [name for name in outline.get("properties", ()) if self._requires(name)]:
            outline["required"] = required
        is_array = any("items" in part or "prefixItems" in part for part in self.field.schemas)
        if is_array and not (item := self.child("0")).is_private and next(allowance, None) is not None:
            outline["items"] = item._outline(depth - 1, allowance)
        return outline

    def _requires(self, name: str) -> bool:
        return any(isinstance(names := part.get("required"), list) and name in names for part in self.field.schemas)


def _any_width(character: str) -> str:
    """Chinese input methods type digits and letters at full width, and a model copies them as ASCII."""
    wide = chr(ord(character) + 0xFEE0) if "!" <= character <= "~" else ""
    return f"[{re.escape(character)}{wide}]"


def _private_paths(settings: Settings) -> set[_Path]:
    return {tuple(steps(pointer)) for pointer in settings.privacy.private}


def _marks_of(holder: dict[str, Any], root: Field) -> dict[int, set[_Path]]:
    try:
        queue = [(root, path) for path in _private_paths(Settings.of(holder))]
    except SchemaError:  # not a schema, but an example or the like
        return {}
    marks: dict[int, set[_Path]] = {}
    for field, rest in queue:
        if rest or any(rest not in marks.get(id(part), ()) for part in field.schemas):  # a schema may be recursive
            for part in field.schemas:
                marks.setdefault(id(part), set()).add(rest)
            queue.append((field.child(rest[0] if rest else "*"), rest[1:]))
    # A definition that it only borrows, such as one for any text, is not private for others.
    return {id(part): marks[id(part)] for part, _ in objects_in(holder) if id(part) in marks}


def _holds_objects(keyword: str, argument: Any) -> bool:
    values = argument if keyword == "enum" else [argument] if keyword == "const" else []
    return any(isinstance(value, dict | list) for value in values)


def _members(value: Any) -> Iterator[tuple[str | int, Any]]:
    yield from value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
