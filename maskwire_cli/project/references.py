"""Collects the versions that a schema refers to: from a registry, or with none, from the project's own files."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import semver

from compiler_worker.sources import ConvertedSchema, convert_schema
from maskwire.client import Client, RegistryError
from maskwire.errors import MaskwireError, SchemaError
from maskwire.jsontools import jsontext
from maskwire.resources.schemas import SchemaReference
from maskwire.versioning import inspection
from maskwire.versioning.history import FIRST_VERSION
from maskwire.versioning.submission import MAX_REFERENCES, SchemaText, SubmittedSchema
from maskwire_cli.project.file import Project, ProjectEntry
from maskwire_cli.project.lock import ProjectLock

NO_CIRCLE = "put schemas that refer to each other in one file, under $defs"


class ReferencedVersion(NamedTuple):
    """A version's text, and the versions that it refers to directly."""

    text: str
    pins: list[SchemaReference]

    @classmethod
    def of(cls, schema: Any) -> "ReferencedVersion":
        return cls(jsontext.dumps(schema), list(inspection.pins(schema)))


class UnavailableReferenceError(SchemaError):
    """A reference may be right, but its version cannot be read now."""


def read_entry(entry: ProjectEntry, unsaved: Mapping[Path, str] | None = None) -> ConvertedSchema:
    """Converts a project's schema as `publish NAME FILE` does. A Python file is run."""
    return convert_schema(
        entry.file,
        encoding=entry.encoding,
        defer=entry.defer,
        allow_library=True,
        check_keywords=False,
        unsaved=unsaved,
    )


def with_references(schema: Any, find: Callable[[SchemaReference], ReferencedVersion]) -> SchemaText:
    """Follows a schema's references. An error that `find` raises is placed at the `$ref` that led to it."""
    found: dict[str, str] = {}
    waiting = list(inspection.pins(schema).items())
    for pin, pointer in waiting:
        if pin.uri in found:
            continue
        if len(found) == MAX_REFERENCES:
            raise SchemaError(f"the schema refers to more than the limit of {MAX_REFERENCES} versions", pointer)
        try:
            found[pin.uri], further = find(pin)
        except SchemaError as error:
            raise type(error)(error.reason, pointer) from None
        waiting += ((each, pointer) for each in further)
    return SchemaText(jsontext.dumps(schema), dict(sorted(found.items())))


def fetch_version(client: Client, pin: SchemaReference) -> ReferencedVersion | None:
    """Returns a version from the registry, or None if it has none that the caller may see."""
    try:
        detail = client.version(pin.name, pin.version, deleted=True)
    except RegistryError as error:
        if error.status not in (403, 404):
            raise
        return None
    return ReferencedVersion(bytes(detail.schema).decode(), detail.references)


def project_version(
    project: Project, lock: ProjectLock, pin: SchemaReference, read: Callable[[ProjectEntry], ConvertedSchema]
) -> ReferencedVersion | None:
    """Returns a version from the lock file, or from its schema's file if that has or could get this number."""
    if (older := lock.older(pin)) is not None:
        return ReferencedVersion.of(older)
    if (entry := project.entries.get(pin.name)) is None:
        return None
    possible = {entry.version, FIRST_VERSION}
    if base := lock.base(entry):
        locked, number = lock.schemas.get(pin.name), semver.Version.parse(base)
        following = (str(number.next_version(step)) for step in ("patch", "minor", "major"))
        possible = {entry.version, locked.version if locked else None, *following}
    if pin.version not in possible:
        return None
    try:
        schema = read(entry).schema
        has_changed = lock.differs(pin, SubmittedSchema.of(pin.name, schema).sha256)
    except UnavailableReferenceError:
        raise
    except MaskwireError as error:
        raise UnavailableReferenceError(f"not checked, because {pin.name} cannot be read: {error}") from None
    if has_changed:
        raise UnavailableReferenceError(f"not checked, because {entry.path.name} has changed since {pin.version}")
    return ReferencedVersion.of(schema)
