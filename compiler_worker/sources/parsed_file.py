"""The parsed value of a JSON or YAML file, with the line of each part of it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from maskwire.errors import MaskwireError
from maskwire.jsontools.pointers import join_pointer, value_at


class SchemaSourceError(MaskwireError):
    """A file or a class cannot be converted to a schema. The message names the cause and the place."""

    pointer: str | None = None  # into the JSON or YAML file that the message names


class RefusedTypeError(SchemaSourceError):
    """A type was converted, but the compiler refuses its schema, as for a contradiction."""


class SourcePlace(NamedTuple):
    """Where a part of a schema was written. Only a JSON or YAML file has a `pointer`, from the top of the file."""

    path: Path
    line: int
    pointer: str | None = None


@dataclass(eq=False)
class ParsedFile:
    """A file, or the part of it at `pointer`. `lines` maps JSON Pointers from the top of the file to lines."""

    path: Path
    value: Any = None
    lines: dict[str, int] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    pointer: str = ""

    def describe(self, message: str, pointer: str) -> str:
        pointer = self.pointer + pointer
        while pointer and pointer not in self.lines:
            pointer = pointer.rpartition("/")[0]
        return f"{self.path}: {message} (line {self.lines.get(pointer, 1)})"

    def error(self, message: str, pointer: str = "") -> SchemaSourceError:
        error = SchemaSourceError(self.describe(message, pointer))
        error.pointer = self.pointer + pointer
        return error

    def places(self, pointer: str, moved_to: str) -> dict[str, SourcePlace]:
        """Returns the places of the part at `pointer` and of all inside it, by their pointers once it is moved."""
        top = self.pointer + pointer
        places, waiting = {}, [("", value_at(self.value, pointer), self.lines.get(top, 1))]
        while waiting:
            inner, value, line = waiting.pop()
            line = self.lines.get(top + inner, line)  # what a YAML alias repeats has the alias's line
            places[moved_to + inner] = SourcePlace(self.path, line, top + inner)
            members = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
            waiting += ((join_pointer(inner, step), member, line) for step, member in members)
        return places
