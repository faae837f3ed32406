"""The lock file, which records the number that each schema's content got, so that every registry gives it the same."""

import re
from collections.abc import Mapping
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
    """A published `version`, and the hash of its content. After a return to an older version, `base` is the newer.

    `history` has each version that the project has published or taken in, with the registry's hash of its schema.
    """

    version: str
    sha256: str
    base: str | None = None
    history: dict[str, str] = {}


class _Content(msgspec.Struct):
    schemas: dict[str, LockedVersion] = {}
    referenced: dict[str, Any] = {}


@dataclass
class ProjectLock:
    """`referenced` has the project's own versions that it refers to, as NAME@VERSION, because their files move on."""

    path: Path
    schemas: dict[str, LockedVersion]
    referenced: dict[str, Any]

    @classmethod
    def of(cls, project: Project) -> Self:
        """Reads the lock file beside a project file. It is empty if there is none yet."""
        path = project.path.with_suffix(".lock")
        text = read_text(path) if path.exists() else "{}"
        if conflict := re.search("^<{7}", text, re.M):
            line = text.count("\n", 0, conflict.start()) + 1
            advice = "keep the entries of both sides, and where both have a schema, the one with the higher version"
            raise ProjectError(f"{path}:{line}: git could not merge this file; {advice}")
        try:
            content = msgspec.convert(jsontext.loads(text), _Content)
            for locked in content.schemas.values():
                for number in (locked.version, locked.base or locked.version, *locked.history):
                    check_version(number)
        except (MaskwireError, msgspec.ValidationError) as error:
            raise ProjectError(f"{path} is damaged: {error}; mend it, or restore it from git") from None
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

    def history(self, name: str) -> dict[str, str]:
        """Returns the hash of the schema of each version that the project knows."""
        return self.schemas[name].history if name in self.schemas else {}

    def differs(self, pin: SchemaReference, sha256: str) -> bool:
        """Whether the project knows this version with another schema than the one that has this hash."""
        return self.history(pin.name).get(pin.version, sha256) != sha256

    def older(self, pin: SchemaReference) -> Any:
        """Returns the schema of a version that the project refers to, or None."""
        return self.referenced.get(f"{pin.name}@{pin.version}")

    def record(self, entry: ProjectEntry, version: str, sha256: str, published: Mapping[str, str]) -> None:
        """Notes that the content with this hash has this number. `published` has the registry's hashes, by version."""
        highest = max(filter(None, [self.base(entry), version]), key=semver.Version.parse)
        seen = {each: value for each, value in published.items() if semver.Version.parse(each) <= highest}
        history = dict(
            sorted((seen | self.history(entry.name)).items(), key=lambda pair: semver.Version.parse(pair[0]))
        )
        self.schemas[entry.name] = LockedVersion(version, sha256, highest if highest != version else None, history)

    def save(self) -> bool:
        """Writes the file if its content has changed, and says whether it had."""
        schemas, referenced = (dict(sorted(part.items())) for part in (self.schemas, self.referenced))
        content = {"schemas": msgspec.to_builtins(schemas)} | ({"referenced": referenced} if referenced else {})
        text = jsontext.dumps(content, indent=2) + "\n"
        if not schemas or (self.path.exists() and read_text(self.path).replace("\r\n", "\n") == text):
            return False
        write_atomically(self.path, text.encode())
        return True
