"""Turns errors, warnings and a check's report into problems, each at its place in the author's files."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from os.path import isfile
from pathlib import Path
from typing import Any, Literal

import msgspec

from compiler_worker.sources import ConvertedSchema
from compiler_worker.sources.parsed_file import SourcePlace
from maskwire.errors import SchemaError
from maskwire.inspection.fields import SchemaField
from maskwire.jsontools import jsontext
from maskwire.jsontools.pointers import ancestors, join_pointer, split_pointer, value_at
from maskwire.resources.checks import CheckReport, CompatibilityFinding
from maskwire.settings import SETTINGS_KEY
from maskwire.validator import Validator
from maskwire.versioning import inspection
from maskwire.versioning.history import explain, explain_loosening

Severity = Literal["error", "warning", "note", "hint"]
MAX_WITNESS_CHARS = 500

_NO_EFFECT = ("$comment", "default", "description", "examples", "title")
_IN_A_FILE = re.compile(r"(?s)(?P<path>.+?): (?P<text>.*) \(line (?P<line>\d+)(?:, column (?P<column>\d+))?\)")
_AT_A_POINTER = re.compile(r"(?s)(?P<text>.*?) \(at (?:the root|(?P<at>(?:/|maskwire:).*?))(?P<more> and \d+ more)?\)")
_BROKEN_KEYWORD = re.compile(r"(?s).*\(([\w$]+), at ")


class SchemaProblem(msgspec.Struct, frozen=True):
    """A message about a place in a file. `code` names its kind. In JSON and YAML, `pointer` may give the exact part."""

    severity: Severity
    code: str
    message: str
    path: str
    line: int = 1
    column: int | None = None
    pointer: str | None = None


def source_problem(severity: Severity, cause: Exception | str, path: Path) -> SchemaProblem:
    """Places an error or a warning of `convert_schema`, which reads "FILE: message (line N)"."""
    found = _IN_A_FILE.fullmatch(str(cause))
    if not (found and (isfile(found["path"]) or found["path"] == str(path))):  # noqa: PTH113 (it may be too long)
        return SchemaProblem(severity, "source", str(cause).removeprefix(f"{path}: "), str(path))
    place = int(found["line"]), int(found["column"]) if found["column"] else None, getattr(cause, "pointer", None)
    return SchemaProblem(severity, "source", found["text"], found["path"], *place)


def _is_annotation(pointer: str) -> bool:
    around, _, key = pointer.rpartition("/")
    return key in _NO_EFFECT and not around.endswith("/properties")


class ProblemPlacer:
    """Finds the places of the problems of one converted schema, whose main file is `path`."""

    def __init__(self, source: ConvertedSchema, path: Path, references: dict[str, Any] | None = None) -> None:
        self._source, self._path, self._references = source, path, references or {}

    def at(self, pointer: str, severity: Severity, code: str, message: str) -> SchemaProblem:
        """Returns a problem at a pointer. One inside a referenced version is put at the `$ref` that leads there."""
        if pointer[:1] not in ("", "/"):
            pointer, message = self._reference_to(pointer.partition("#")[0]), f"{message} (at {pointer})"
        places = self._source.places
        place = next((places[each] for each in ancestors(pointer) if each in places), SourcePlace(self._path, 1))
        return SchemaProblem(severity, code, message, str(place.path), max(place.line, 1), None, place.pointer)

    def warning(self, text: str) -> SchemaProblem:
        """Places one of the compiler's warnings, which ends with its pointer."""
        if not (found := _AT_A_POINTER.fullmatch(text)):
            return self.at("", "warning", "schema", text)
        more = f" (here{found['more']})" if found["more"] else ""
        return self.at(found["at"] or "", "warning", "schema", found["text"] + more)

    def of_report(self, report: CheckReport, name: str) -> Iterator[SchemaProblem]:
        """Yields a check's problems. There is an error among them exactly if it refuses the schema."""
        yield from map(self.warning, report.warnings)
        is_blocked = not report.admitted and any(each.blocking for each in report.findings)
        if not (report.admitted or is_blocked):
            code = "refused" if report.pointer is None else "schema"
            yield self.at(report.pointer or "", "error", code, report.reason)
        seen = set()
        for finding in report.findings:
            pointer = self._cause(finding, report)
            if pointer in seen or not (finding.blocking or report.step == "major"):
                continue
            seen.add(pointer)
            message = explain(finding, f"{name} {finding.version}", "the new schema")
            if finding.status == "incompatible":
                witness = bytes(finding.witness).decode()
                message += f"; witness: {witness[:MAX_WITNESS_CHARS]}{'…' * (len(witness) > MAX_WITNESS_CHARS)}"
            if is_blocked and finding.blocking:
                yield self.at(pointer, "error", "breaking", f"breaking change: {message}")
            else:
                number = f"this makes version {report.version}" if report.admitted else "major change"
                yield self.at(pointer, "note" if finding.blocking else "warning", "major", f"{number}: {message}")
        for loosening in report.loosenings:
            message = f"major change: {explain_loosening(loosening, f'{name} {loosening.version}')}"
            pointer = next((each.pointer for each in report.changes if f"/{SETTINGS_KEY}" in each.pointer), "")
            yield self.at(pointer, "warning", "privacy", message)

    @cached_property
    def _pointers(self) -> dict[int, str]:
        return {id(part): pointer for part, pointer in inspection.subschemas(self._source.schema)}

    def _reference_to(self, uri: str) -> str:
        pins = {pin.uri: pointer for pin, pointer in inspection.pins(self._source.schema).items()}
        return pins.get(uri) or next(iter(pins.values()), "")

    def _cause(self, finding: CompatibilityFinding, report: CheckReport) -> str:
        """Returns the part of the new schema that makes the two versions disagree about the witness."""
        schema = self._source.schema
        edits = [
            each.pointer
            for each in report.changes
            if not (_is_annotation(each.pointer) or each.description.endswith("another order"))
        ]
        if finding.pointer is None:
            return next(iter(edits), "")
        witness = jsontext.loads(bytes(finding.witness))
        if finding.direction == "backward":
            with suppress(SchemaError):  # a reference that could not be read
                for cause in Validator(schema, self._references).causes(witness):
                    if (cause.schema_pointer or "").startswith("/"):
                        return self._within(cause.schema_pointer or "", edits)
        broken = _BROKEN_KEYWORD.match(finding.reason)
        root = SchemaField.root(schema, self._references)
        for place in ancestors(finding.pointer):
            if parts := [self._pointers[id(each)] for each in root.at(place).schemas if id(each) in self._pointers]:
                keywords = [join_pointer(part, broken[1]) for part in parts if broken]
                own = [each for each in edits if each in parts or each.rpartition("/")[0] in parts]
                inner = [each for each in edits if each.startswith(tuple(f"{part}/" for part in parts))]
                cause_at = next(iter([each for each in keywords if each in edits] + own + inner), parts[0])
                return self._listed_value(cause_at, value_at(witness, finding.pointer))
        return ""

    def _within(self, keyword: str, edits: list[str]) -> str:
        """Returns the edit inside a keyword such as `anyOf`, or else the keyword."""
        return next((each for each in edits if each.startswith(f"{keyword}/")), keyword)

    def _listed_value(self, pointer: str, value: Any) -> str:
        listed = value_at(self._source.schema, pointer)
        is_enum = split_pointer(pointer)[-1:] == ["enum"] and isinstance(listed, list)
        return join_pointer(pointer, listed.index(value)) if is_enum and value in listed else pointer
