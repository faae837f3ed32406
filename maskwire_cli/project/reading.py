"""Reads a project's schemas with their examples and cases, and checks them as far as that needs no registry."""

import re
from collections.abc import Iterable, Iterator
from functools import cache, partial
from typing import Any

from compiler_worker.build import check_schema
from compiler_worker.sources.parsed_file import RefusedTypeError
from maskwire.adapter_file import read_adapter_file
from maskwire.errors import MaskwireError, SchemaError
from maskwire.jsontools import jsontext
from maskwire.labels.example_checks import check_examples
from maskwire.labels.example_files import read_example_file
from maskwire.labels.examples import ExamplesError, dump_examples
from maskwire.protocol.definitions import sha256_hex
from maskwire.resources.schemas import SchemaReference
from maskwire.versioning.submission import SubmittedSchema
from maskwire_cli.project.file import Project, ProjectEntry
from maskwire_cli.project.lock import ProjectLock
from maskwire_cli.project.names import near_name_hint, near_name_warning
from maskwire_cli.project.outcomes import SchemaOutcome
from maskwire_cli.project.problems import ProblemPlacer, SchemaProblem, source_problem
from maskwire_cli.project.references import (
    NO_CIRCLE,
    ReferencedVersion,
    UnavailableReferenceError,
    project_version,
    read_entry,
    with_references,
)


def read_schema(entry: ProjectEntry) -> SchemaOutcome:
    """Converts a schema's file. If that fails, the outcome has the problem and no `source`."""
    outcome = SchemaOutcome(entry)
    try:
        source = read_entry(entry)
    except MaskwireError as error:
        is_fault = isinstance(error, RefusedTypeError)
        outcome.fail("refused" if is_fault else "unchecked", source_problem("error", error, entry.path))
        return outcome
    outcome.problems += (source_problem("warning", text, entry.path) for text in source.warnings)
    try:
        SubmittedSchema.of(entry.name, source.schema)
        outcome.source = source
    except SchemaError as error:
        outcome.fail("refused", ProblemPlacer(source, entry.path).at(error.pointer, "error", "schema", error.reason))
    return outcome


def read_other_files(outcome: SchemaOutcome, references: dict[str, Any]) -> bool:
    """Adds the examples, the cases, the adapter and the hash to an outcome. Returns False if a file is wrong."""
    assert outcome.source is not None
    entry, schema = outcome.entry, outcome.source.schema
    for kind, path in (("examples", entry.examples), ("cases", entry.cases)):
        try:
            if path:
                setattr(outcome, kind, read_example_file(path, schema, references))
                if not getattr(outcome, kind):
                    raise ExamplesError(f"it has no {kind}")
                dump_examples(outcome.examples or [])  # which checks the limits
        except MaskwireError as error:
            outcome.fail("unchecked", _label_problem(kind, path or "", error))
            return False
    try:
        outcome.adapter = read_adapter_file(entry.adapter) if entry.adapter else None
    except (MaskwireError, OSError) as error:
        outcome.fail("unchecked", SchemaProblem("error", "adapter", str(error), str(entry.adapter)))
        return False
    parts = jsontext.dumps(schema).encode(), dump_examples(outcome.examples or []), outcome.adapter or b""
    outcome.sha256 = sha256_hex(b"\0".join(parts))
    return True


def label_problems(outcome: SchemaOutcome, references: dict[str, Any]) -> Iterator[SchemaProblem]:
    """Yields an error if the examples or the cases do not fit the schema, which must be one that compiles."""
    assert outcome.source is not None
    entry = outcome.entry
    for kind, path, labelled in (("examples", entry.examples, outcome.examples), ("cases", entry.cases, outcome.cases)):
        try:
            if path and labelled:
                check_examples(labelled, outcome.source.schema, references)
        except ExamplesError as error:
            yield _label_problem(kind, path or "", error)


def _label_problem(kind: str, path: str, error: Exception) -> SchemaProblem:
    line = re.search(r", line (\d+)", str(error))
    message = str(error).replace("the examples do not", f"the {kind} do not")
    return SchemaProblem("error", kind, message, path, int(line[1]) if line else 1)


def new_name_warning(project: Project, lock: ProjectLock, outcome: SchemaOutcome, names: Iterable[str]) -> str | None:
    """Returns a warning if a schema that the lock file lacks may be one of `names`, renamed or misspelt."""
    if (name := outcome.entry.name) in lock.schemas:
        return None
    others, sha256 = [each for each in names if each not in project.entries], outcome.schema_sha256
    if old := next((each for each in others if sha256 in lock.history(each).values()), None):
        return f"{name} is a new schema; did you mean {old}? A new name takes none of its versions, cases or devices"
    return near_name_warning(name, others)


def check_offline(project: Project, lock: ProjectLock) -> list[SchemaOutcome]:
    """Compiles each schema, and checks its examples and cases. Nothing is compared with a published version."""
    read = cache(read_entry)

    def find(name: str, pin: SchemaReference) -> ReferencedVersion:
        if not (found := project_version(project, lock, pin, read)):
            reason = f"not checked, because only a registry can have {pin.name} {pin.version}"
            raise UnavailableReferenceError(reason + near_name_hint(pin.name, project.entries))
        if pin.name == name and pin.version not in lock.history(name):
            raise SchemaError(f"this reference leads back to {name} {pin.version}, which is not published: {NO_CIRCLE}")
        return found

    outcomes = list(map(read_schema, project.entries.values()))
    for outcome in outcomes:
        if outcome.source is None:
            continue
        placer = ProblemPlacer(outcome.source, outcome.entry.path)
        if warning := new_name_warning(project, lock, outcome, lock.schemas):
            outcome.problems.append(placer.warning(warning))
        try:
            schema, references = with_references(outcome.source.schema, partial(find, outcome.entry.name)).load()
            outcome.problems += map(placer.warning, check_schema(schema, references))
            if read_other_files(outcome, references):
                outcome.state = "valid"
                for problem in label_problems(outcome, references):
                    outcome.fail("refused", problem)
        except UnavailableReferenceError as error:
            outcome.fail("unchecked", placer.at(error.pointer, "warning", "reference", error.reason))
        except SchemaError as error:
            outcome.fail("refused", placer.at(error.pointer, "error", "schema", error.reason))
    return outcomes
