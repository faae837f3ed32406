"""Finds a schema's problems, with the same task that a registry runs for `maskwire check`. It runs in a sandbox."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import quote

import msgspec

from compiler_worker.audit import audit
from compiler_worker.build import check_schema
from compiler_worker.compiler import byte_vocabulary
from compiler_worker.jobs import checks
from compiler_worker.sources import ConvertedSchema
from compiler_worker.sources.languages import LANGUAGES
from compiler_worker.sources.parsed_file import RefusedTypeError
from maskwire.errors import MaskwireError, SchemaError
from maskwire.inspection.other_documents import CONSTRAINTS
from maskwire.jsontools.pointers import join_pointer
from maskwire.resources.checks import DEFAULT_MODE, CheckReport
from maskwire.resources.schemas import SchemaReference
from maskwire.tasks import CheckTask
from maskwire.versioning.history import VersionHistory
from maskwire.versioning.inspection import SCHEME
from maskwire.versioning.submission import SchemaText, SubmittedSchema
from maskwire_cli.project.checking import with_project_advice
from maskwire_cli.project.file import Project, ProjectEntry
from maskwire_cli.project.lock import ProjectLock
from maskwire_cli.project.problems import ProblemPlacer, SchemaProblem, Severity, source_problem
from maskwire_cli.project.references import (
    ReferencedVersion,
    UnavailableReferenceError,
    project_version,
    read_entry,
    with_references,
)

PROOF_SECONDS = 60
MAX_TYPES = 20
BREAKS = ("breaking", "major")
_MATTERS_OF_STYLE = ("all-optional", "open-object", "unbounded-string")
_HOMES = ("/$defs/", "/definitions/")
_ANNOTATION = re.compile(r"(?<!/properties)/(?:\$comment|default|description|examples|title)$")
_UNKNOWN_KEYWORD = re.compile(r"the unknown keyword '(.*)' is an annotation")
_LISTED_CHARS = 400
_CHOICE = re.compile(r": choose one \w+, as .*; the names are (.*?)(?: \(line \d+\))?$")

byte_vocabulary()  # made once, before the sandbox forks


@dataclass
class PublishedSchema:
    """A schema's history, the `texts` to compare with, the number to state, and the type that it was converted from."""

    history: VersionHistory
    texts: dict[str, SchemaText]
    stated: str | None
    type: str | None


@dataclass
class SchemaRequest:
    """A schema in an editor, and all that is known around it.

    `versions` has, by URI, each referenced version that the registry was asked for, or None. `unread` says why the
    registry could not tell. A Python file is run only if it is the one in `may_run`.
    """

    entry: ProjectEntry
    project: Project
    lock: ProjectLock
    unsaved: dict[Path, str]
    published: PublishedSchema | None = None
    versions: dict[str, ReferencedVersion | None] = field(default_factory=dict)
    unread: dict[str, str] = field(default_factory=dict)
    may_run: Path | None = None


class SchemaAnswer(msgspec.Struct):
    """A child's answer. If it lists `missing` versions, it must be asked again with them.

    `files` are those that it read, and `major` is the number that would admit a breaking change. If there is one,
    `edits` has the pointers of what has changed since the version `previous`.
    """

    problems: list[SchemaProblem] = []
    missing: list[SchemaReference] = []
    files: list[str] = []
    major: str | None = None
    previous: str | None = None
    edits: list[str] = []
    content: Any = None


class SchemaLoader:
    """Reads the schema of a request, with its references, and notes in `answer` what that needed."""

    def __init__(self, request: SchemaRequest) -> None:
        self.request, self.answer = request, SchemaAnswer()
        self.read = cache(self._read)

    def entries(self) -> list[ProjectEntry]:
        """Returns the request's schema, or each one in its file if the file has several and none was chosen."""
        entry, published = self.request.entry, self.request.published
        if entry.name not in self.request.project.entries:
            try:
                self.read(entry)
            except MaskwireError as error:
                if found := _CHOICE.search(str(error)):
                    names = [published.type] if published and published.type else self._names(found[1])
                    return [msgspec.structs.replace(entry, file=f"{entry.file}:{name}") for name in names]
        return [entry]

    def linked(self, source: ConvertedSchema) -> SchemaText | None:
        """Returns a schema with its references, or None if the registry must be asked for some first."""
        text = with_references(source.schema, self._find)
        return None if self.answer.missing else text

    def _names(self, listed: str) -> list[str]:
        """Returns the first names that an error lists, and notes if there are more. The error cuts a long list."""
        names, is_cut = listed.split(", ") if listed != "none" else [], len(listed) >= _LISTED_CHARS
        kept = (names[:-1] if is_cut else names)[:MAX_TYPES]
        if len(kept) < len(names):
            message = f"only the first {len(kept)} schemas here are checked; list the others in a project file"
            self.answer.problems.append(SchemaProblem("note", "limit", message, str(self.request.entry.path)))
        return kept

    def _read(self, entry: ProjectEntry) -> ConvertedSchema:
        self.answer.files.append(str(entry.path.resolve()))
        if LANGUAGES.get(entry.path.suffix.lower()) == "pydantic" and entry.path.resolve() != self.request.may_run:
            raise UnavailableReferenceError(f"not checked, because that would run {entry.path.name}")
        source = read_entry(entry, self.request.unsaved)
        self.answer.files += (str(path.resolve()) for path in {place.path for place in source.places.values()})
        return source

    def _find(self, pin: SchemaReference) -> ReferencedVersion:
        request = self.request
        if pin.uri not in request.versions:
            self.answer.missing.append(pin)
            return ReferencedVersion("true", [])
        if found := request.versions[pin.uri] or project_version(request.project, request.lock, pin, self.read):
            return found
        if pin.uri in request.unread:
            cause = request.unread[pin.uri]
            raise UnavailableReferenceError(f"not checked, because {pin.name} {pin.version} cannot be read: {cause}")
        raise SchemaError(f"the referenced {pin.name} {pin.version} is not published")


def analyse(request: SchemaRequest) -> SchemaAnswer:
    """Returns the problems of a schema."""
    loader = SchemaLoader(request)
    entries = loader.entries()
    for entry in entries:
        loader.answer.problems += _problems(loader, entry, request.published if len(entries) == 1 else None)
    return loader.answer


def _problems(loader: SchemaLoader, entry: ProjectEntry, published: PublishedSchema | None) -> Iterator[SchemaProblem]:
    try:
        source = loader.read(entry)
    except MaskwireError as error:
        # Among the types of a program, some were never meant as schemas.
        is_guess = entry != loader.request.entry and entry.path.suffix.lower() in LANGUAGES
        is_fault = not is_guess or isinstance(error, RefusedTypeError) or loader.request.published is not None
        problem = source_problem("error" if is_fault else "note", error, entry.path)
        loader.answer.files.append(str(Path(problem.path).resolve()))
        yield problem
        return
    yield from (source_problem("warning", text, entry.path) for text in source.warnings)
    placer = ProblemPlacer(source, entry.path)
    try:
        submitted = SubmittedSchema.of(entry.name, source.schema)
        if (text := loader.linked(source)) is None:
            return
        schema, references = text.load()
    except SchemaError as error:
        severity: Severity = "warning" if isinstance(error, UnavailableReferenceError) else "error"
        yield placer.at(error.pointer, severity, "schema", error.reason)
        return
    published = published or PublishedSchema(VersionHistory(entry.name, DEFAULT_MODE, []), {}, None, None)
    history = published.history
    task = CheckTask(text, submitted.sha256, published.stated, history, published.texts, proof_seconds=PROOF_SECONDS)
    report = msgspec.json.decode(checks.check(task)[0], type=CheckReport)
    if history.versions:
        loader.answer.major = str(max(each.number for each in history.versions).bump_major())
    placer = ProblemPlacer(source, entry.path, references)
    misspelt = {found[1] for each in source.warnings if (found := re.search(r'"(.*)" is not a keyword', each))}
    report.warnings = [
        each for each in report.warnings if not ((found := _UNKNOWN_KEYWORD.match(each)) and found[1] in misspelt)
    ]
    problems = list(placer.of_report(with_project_advice(report, loader.request.project, entry.name, None), entry.name))
    if any(each.code in BREAKS for each in problems):
        edits = (each.pointer for each in report.changes if not each.description.endswith("another order"))
        loader.answer.edits = [each for each in dict.fromkeys(edits) if not _ANNOTATION.search(each)]
        loader.answer.previous = report.previous
    yield from problems
    if report.pointer is None:
        yield from _risks(schema, references, placer)


def _risks(schema: Any, references: dict[str, Any], placer: ProblemPlacer) -> Iterator[SchemaProblem]:
    """Yields the audit's findings. The definitions of a library are checked here, since its root uses none of them."""
    is_library = isinstance(schema, dict) and not schema.keys() & CONSTRAINTS
    if is_library:
        homes = [home for home in ("$defs", "definitions") if isinstance(schema.get(home), dict)]
        pointers = [quote(join_pointer("", home, name)) for home in homes for name in schema[home]]
        schema = schema | {"properties": {pointer: {"$ref": f"#{pointer}"} for pointer in pointers}}
        try:
            yield from map(placer.warning, check_schema(schema, references))
        except SchemaError as error:
            yield placer.at(error.pointer, "warning", "schema", error.reason)
    with suppress(SchemaError):  # it reached a limit
        for finding in audit(schema, references):
            if not finding.pointer.startswith(SCHEME) and (finding.pointer.startswith(_HOMES) or not is_library):
                severity: Severity = "hint" if finding.rule in _MATTERS_OF_STYLE else "warning"
                yield placer.at(finding.pointer, severity, finding.rule, finding.message)
