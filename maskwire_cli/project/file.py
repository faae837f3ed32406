"""Reads the project file, which maps the names of schemas to their files, examples and cases."""

import re
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import get_close_matches
from os.path import relpath
from pathlib import Path
from typing import Any

import msgspec

from compiler_worker.sources import split_source
from compiler_worker.sources.reading import read_text
from maskwire.errors import MaskwireError
from maskwire.protocol.definitions import check_name, check_version
from maskwire.resources.schemas import Note

PROJECT_FILE = "maskwire.toml"
MAX_SCHEMAS = 10_000
_PATHS = ("file", "examples", "cases", "adapter")


class ProjectError(MaskwireError):
    """The project file or its lock file is missing or wrong."""


class ProjectEntry(msgspec.Struct, frozen=True):
    """One schema of a project. `file` is `FILE`, `FILE:TYPE` or `FILE#/POINTER`.

    Once it is read, each path is relative to the current folder. `version` is a number that the author states,
    and `base` is a version that was published from elsewhere, and whose changes the author has taken in.
    """

    name: str
    file: str
    examples: str | None = None
    cases: str | None = None
    adapter: str | None = None
    version: str | None = None
    base: str | None = None
    reason: Note | None = None
    encoding: str | None = None
    defer: tuple[str, ...] = ()

    @property
    def path(self) -> Path:
        """The schema's file, without the type or the pointer."""
        return split_source(self.file)[0]


@dataclass(frozen=True)
class Project:
    """A project file, with its schemas by name, in the order written."""

    path: Path
    entries: dict[str, ProjectEntry]

    def entries_in(self, file: Path) -> list[ProjectEntry]:
        """Returns the schemas that come from a file."""
        wanted = file.resolve()
        return [entry for entry in self.entries.values() if entry.path.resolve() == wanted]


def find_project(folder: Path = Path()) -> Project | None:
    """Reads the project file in `folder`, or in the nearest folder above it. The search ends at a repository's top."""
    for each in (folder.resolve(), *folder.resolve().parents):
        if (each / PROJECT_FILE).is_file():
            return read_project(Path(relpath(each / PROJECT_FILE)))
        if (each / ".git").exists():
            break
    return None


def read_project(path: Path) -> Project:
    """Reads a project file. Raises a ProjectError that names the schema and the key at fault."""
    if not path.is_file():
        raise ProjectError(f"there is no project file {path}")
    try:
        top = tomllib.loads(read_text(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ProjectError(f"{path}: {error}") from None
    if unknown := [key for key in top if key != "schemas"]:
        raise ProjectError(f"{path}: unknown key {unknown[0]!r:.80}; write each schema as a table [schemas.NAME]")
    if not (top.get("schemas") and isinstance(top["schemas"], dict)):
        raise ProjectError(f'{path} lists no schemas; write each as a table [schemas.NAME], with file = "FILE"')
    entries: dict[str, ProjectEntry] = {}
    for name, table in _tables(top["schemas"], ""):
        try:
            if name in entries:
                raise ProjectError("it is listed twice")
            entries[name] = _entry(name, table, path.parent)
        except (MaskwireError, msgspec.ValidationError) as error:
            reason = re.sub(r"`\$\.(.*)`", r"\1", str(error))
            raise ProjectError(f"{path}: the schema {name!r:.140}: {reason}") from None
    if len(entries) > MAX_SCHEMAS:
        raise ProjectError(f"{path} lists more than the limit of {MAX_SCHEMAS:,} schemas")
    return Project(path, entries)


def _tables(tables: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    """Yields each name and its table. TOML reads [schemas.cards.ticket] as a table in a table, so those are joined."""
    for key, table in tables.items():
        if not isinstance(table, dict):
            yield prefix + key, {"file": table}
            continue
        inner = {name: value for name, value in table.items() if isinstance(value, dict)}
        if len(inner) < len(table) or not table:
            yield prefix + key, {name: value for name, value in table.items() if name not in inner}
        yield from _tables(inner, f"{prefix}{key}.")


def _entry(name: str, table: dict[str, Any], folder: Path) -> ProjectEntry:
    keys = ProjectEntry.__struct_fields__[1:]
    if unknown := [key for key in table if key not in keys]:
        near = get_close_matches(unknown[0], keys, 1)
        advice = f"did you mean {near[0]!r}?" if near else f"the keys are {', '.join(keys)}"
        dotted = "" if near or "file" in table else '; put a name that has a dot in quotes, as "cards.ticket"'
        raise ProjectError(f"unknown key {unknown[0]!r:.80}; {advice}{dotted}")
    entry = msgspec.convert(table | {"name": check_name(name)}, ProjectEntry)
    for number in (entry.version, entry.base):
        if number is not None:
            check_version(number)
    given = {key: table[key].replace("\\", "/") for key in _PATHS if key in table}
    if wrong := [key for key, text in given.items() if not (text and text.isprintable())]:
        raise ProjectError(f"{wrong[0]} is empty or has a control character; write a path with / between its folders")
    return msgspec.structs.replace(entry, **{key: (folder / text).as_posix() for key, text in given.items()})
