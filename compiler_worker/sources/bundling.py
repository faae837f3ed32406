"""Copies what `$ref` names in other files into the schema's own definitions.

Every reference then becomes a plain JSON Pointer, which any consumer can follow. A schema that names no file is left
exactly as it is. So is a URI with a scheme, such as a registered schema's, unless it lies beside the file's own `$id`.
"""

import posixpath
import re
from collections.abc import Mapping
from itertools import count
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from compiler_worker.errors import errors_at
from compiler_worker.frontend.documents import DIALECTS, SchemaDocuments, SchemaLocation
from compiler_worker.sources.parsed_file import ParsedFile, SourcePlace
from compiler_worker.sources.reading import parse_file
from compiler_worker.sources.wrappers import require_schema
from maskwire import SchemaError
from maskwire.jsontools.pointers import join_pointer
from maskwire.settings import Settings

MAX_FILES = 1_000
_ABSOLUTE = re.compile(r"[A-Za-z][-+.\w]*:|/")
_Subschema = tuple[ParsedFile, SchemaLocation]


class ReferenceBundler:
    """Follows the references of the schema `main` into other files.

    `visited` has every subschema that is an object: all those of `main`, and those that they reach in other files.
    If `main` was selected by a pointer, `whole` is its file, and is treated like any other file.
    Once `schema` is called, `places` says where each part of its result was written.
    """

    def __init__(
        self, main: ParsedFile, encoding: str | None, whole: ParsedFile | None, unsaved: Mapping[Path, str] | None
    ) -> None:
        self._main, self._encoding, self._whole, self._unsaved = main, encoding, whole, unsaved
        self.places: dict[str, SourcePlace] = main.places("", "")
        self._by_path: dict[Path, ParsedFile] = {}
        self.documents: dict[ParsedFile, SchemaDocuments] = {}  # every file that was read
        self._targets: dict[SchemaLocation, _Subschema] = {}
        self._root = self._add(main, None).root
        if whole:
            self._add(whole, None)
        self.visited: dict[_Subschema, None] = {}
        waiting = [(main, self._root)]
        while waiting:
            source, place = part = waiting.pop()
            if isinstance(place.value, dict) and part not in self.visited:
                self.visited[part] = None
                _name_null(place.value)
                waiting += reversed([(source, child) for child in place.subschemas()])
                if isinstance(place.value.get("$ref"), str) and (target := self._target(source, place["$ref"])):
                    self._targets[place] = target
                    waiting += [target, (target[0], self._part_to_copy(*target))]

    def schema(self) -> Any:
        """Returns the main schema, with everything that it refers to among its definitions."""
        is_one_file = all(source is self._main for source in self.documents)
        if is_one_file and all(self._inside(self._main, place["$ref"]) for place in self._targets):
            return self._main.value
        home = "$defs" if self._root.draft >= 2019 else "definitions"
        definitions = self._main.value.get(home, {})
        if not isinstance(definitions, dict):
            raise self._main.error(f"{home} must be an object", join_pointer("", home))
        for source, place in self.visited:
            self._drop_identifiers(source, place)
        pointers: dict[SchemaLocation, str] = {}
        for place, (source, target) in self._targets.items():
            if (copied := self._part_to_copy(source, target)) not in pointers:
                name = None if source is self._main else self._define(definitions, source, copied)
                pointers[copied] = copied.pointer if name is None else join_pointer("", home, name)
                if name is not None:
                    self.places |= source.places(copied.pointer, pointers[copied])
            pointer = pointers[copied] + target.pointer.removeprefix(copied.pointer)
            place.value["$ref"] = "#" + re.sub(r'[\x00-\x20"#%<>\[-^`{-}]', lambda m: quote(m[0]), pointer)
        return self._main.value | ({home: definitions} if definitions else {})

    def _part_to_copy(self, source: ParsedFile, target: SchemaLocation) -> SchemaLocation:
        """Returns what to copy for `target`. A file with private fields is copied whole, since its root lists them."""
        try:
            whole = source is not self._main and Settings.of(source.value).privacy.private
        except SchemaError as error:
            raise source.error(error.reason, error.pointer) from None
        return self.documents[source].root if whole else target

    def _add(self, source: ParsedFile, draft: int | None) -> SchemaDocuments:
        """Indexes a file. If it names no draft, it gets the draft of the file that refers to it."""
        inherits = False
        if draft and isinstance(source.value, dict) and "$schema" not in source.value:
            source.value["$schema"], inherits = DIALECTS[draft], True
        try:
            with errors_at(""):
                self.documents[source] = SchemaDocuments(source.value, {})
        except SchemaError as error:
            raise source.error(error.reason, error.pointer) from None
        if inherits:
            del source.value["$schema"]  # it would make any document look like a schema
        self._by_path[source.path.resolve()] = source
        return self.documents[source]

    def _inside(self, source: ParsedFile, reference: SchemaLocation) -> SchemaLocation | None:
        try:
            with errors_at(""):
                return self.documents[source].resolve(reference)[0]
        except SchemaError:
            return None

    def _target(self, source: ParsedFile, reference: SchemaLocation) -> _Subschema | None:
        for home, seen_from_there in self._resolution_bases(source, reference):
            if place := self._inside(home, seen_from_there):
                if home is self._whole and not place.pointer:
                    require_schema(home)
                if home is self._whole and place.pointer == self._main.pointer:
                    return self._main, self._root
                is_metaschema = place.pointer and not place.pointer.startswith("/")
                return None if is_metaschema else (home, place)
        address, _, fragment = reference.value.partition("#")
        if not address and source is self._main and not self._whole:
            return None  # the compiler reports it, if anything uses it
        other = self._file(source, address, reference) if address else source
        if other is None:
            return None
        root = self.documents[other].root
        wanted = SchemaLocation(f"#{fragment}", "", root.resource, root.draft)
        if not address or not (place := self._inside(other, wanted)):
            raise source.error(f"the reference {reference.value!r:.200} points at nothing", reference.pointer)
        if place is root:
            require_schema(other)
        return other, place

    def _resolution_bases(self, source: ParsedFile, reference: SchemaLocation) -> list[_Subschema]:
        """Returns where to resolve a reference. In a selected part with no `$id`, the top of the file comes first."""
        homes = [(source, reference)]
        if source is self._main and self._whole:
            top = self.documents[self._whole].root
            from_top = self._whole, SchemaLocation(reference.value, "", top.resource, top.draft)
            homes = [*homes, from_top] if reference.resource.uri else [from_top, *homes]
        return homes

    def _file(self, source: ParsedFile, address: str, reference: SchemaLocation) -> ParsedFile | None:
        folder = posixpath.dirname(self.documents[source].root.resource.uri) + "/"
        relative = address.removeprefix(folder) if folder != "/" else address
        if _ABSOLUTE.match(relative):
            return None
        path = source.path.parent / unquote(relative).replace("\\", "/").lstrip("/")
        if not posixpath.isfile(path):
            if relative != address:
                return None
            raise source.error(f"the reference names {path}, and there is no such file", reference.pointer)
        if path.resolve() not in self._by_path:
            if len(self._by_path) >= MAX_FILES:
                raise source.error(f"the references exceed the limit of {MAX_FILES:,} files", reference.pointer)
            self._add(parse_file(path, self._encoding, self._unsaved), reference.draft)
        return self._by_path[path.resolve()]

    def _drop_identifiers(self, source: ParsedFile, place: SchemaLocation) -> None:
        """Removes `$id` and anchors, because a pointer inside a subschema with its own URI would start from there."""
        for name in ("$dynamicRef", "$recursiveRef"):
            if name in place.value:
                raise source.error(f"a schema with {name} cannot be bundled from several files", place[name].pointer)
        if place is not self._root:
            for name in ("id" if place.draft == 4 else "$id", "$anchor", "$dynamicAnchor"):
                place.value.pop(name, None)

    def _define(self, definitions: dict[str, Any], source: ParsedFile, target: SchemaLocation) -> str:
        stem = re.sub(r"[^\w.-]", "_", target.pointer.rpartition("/")[2] or source.path.stem)
        name = next(name for n in count(1) if (name := stem if n == 1 else f"{stem}-{n}") not in definitions)
        definitions[name] = target.value
        if isinstance(target.value, dict):
            target.value.pop("$schema", None)
            if target.draft != self._root.draft:
                target.value["$schema"] = DIALECTS[target.draft]
        return name


def _name_null(schema: dict[str, Any]) -> None:
    """Turns the null value that YAML reads in `type: [string, null]` into the name of the type."""
    if isinstance(types := schema.get("type"), list):
        schema["type"] = ["null" if name is None else name for name in types]
