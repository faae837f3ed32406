"""The lock file, which records the number that each schema's content got, so that every registry gives it the same."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import msgspec
import semver

from compiler_worker.sources.reading import read_text
from maskwire.errors import MaskwireError
from maskwire.jsontools import jsontext
from maskwire.protocol.definitions import check_version
from maskwire.resources.schemas import SchemaReference
from maskwire.system.files import write_atomically
from maskwire_cli.project.file import Project, ProjectEntry, ProjectError


class LockedVersion(msgspec.Struct, omit_defaults=True):
    """A published `version`, and the hash of its content. After a return to an older version, `base` is the newer."""

    version: str
    sha256: str
    base: str | None = None


class _Content(msgspec.Struct):
    schemas: dict[str, LockedVersion] = {}
    referenced: dict[str, Any] = {}


@dataclass
class ProjectLock:
    """`referenced` has the older versions that the project still refers to, as NAME@VERSION, for a new registry."""

    path: Path
    schemas: dict[str, LockedVersion]
    referenced: dict[str, Any]

    @classmethod
    def of(cls, project: Project) -> Self:
        """Reads the lock file beside a project file. It is empty if there is none yet."""
        path = project.path.with_suffix(".lock")
        text = read_text(path) if path.exists() else "{}"
        try:
            content = msgspec.convert(jsontext.loads(text), _Content)
            for locked in content.schemas.values():
                check_version(locked.version)
                check_version(locked.base or locked.version)
        except (MaskwireError, msgspec.ValidationError) as error:
            advice = "if git could not merge it, keep the higher version of each schema"
            raise ProjectError(f"{path} is damaged: {error}; {advice}") from None
        return cls(path, content.schemas, content.referenced)

    def base(self, entry: ProjectEntry) -> str | None:
        """Returns the version that the author's next change starts from."""
        locked = self.schemas.get(entry.name)
        known = [entry.base, (locked.base or locked.version) if locked else None]
        return max(filter(None, known), key=semver.Version.parse, default=None)

    def stated(self, entry: ProjectEntry, published: list[str]) -> str | None:
        """Returns the number that the project file states, unless that version has been published already."""
        if entry.version is None:
            return None
        base = self.base(entry)
        is_new = semver.Version.parse(entry.version) > base if base else entry.version not in published
        return entry.version if is_new else None

    def older(self, pin: SchemaReference) -> Any:
        """Returns the schema of an older version, or None."""
        return self.referenced.get(f"{pin.name}@{pin.version}")

    def record(self, entry: ProjectEntry, version: str, sha256: str) -> None:
        """Notes that the content with this hash has this number."""
        base = self.base(entry)
        is_return = base is not None and semver.Version.parse(version) < base
        self.schemas[entry.name] = LockedVersion(version, sha256, base if is_return else None)

    def save(self) -> bool:
        """Writes the file if its content has changed, and says whether it had."""
        schemas, referenced = (dict(sorted(part.items())) for part in (self.schemas, self.referenced))
        content = {"schemas": msgspec.to_builtins(schemas)} | ({"referenced": referenced} if referenced else {})
        text = jsontext.dumps(content, indent=2) + "\n"
        if not schemas or (self.path.exists() and read_text(self.path) == text):
            return False
        write_atomically(self.path, text.encode())
        return True
