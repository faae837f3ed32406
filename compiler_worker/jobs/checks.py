"""The tasks that check a schema against its history, and that compare two versions."""

from collections.abc import Sequence
from math import inf
from typing import Any

import msgspec

from compiler_worker.build import check_schema
from compiler_worker.compatibility import check_compatibility, is_equivalent, privacy_relaxations
from compiler_worker.compatibility.definitions import unchecked_definitions
from compiler_worker.jobs.lost_versions import avoid_lost_versions
from compiler_worker.jobs.version_files import make_files
from compiler_worker.limits import STEPS_PER_SECOND, work_limit
from maskwire import MaskwireError, SchemaError
from maskwire.inspection.other_documents import document_kind, require_json_schema
from maskwire.jsontools import jsontext
from maskwire.labels.examples import Example
from maskwire.resources.checks import CheckReport, DiffReport, Mode, PrivacyLoosening
from maskwire.tasks import CheckTask, DiffTask, FilesTask, PreparedFiles, ProofCache
from maskwire.versioning import changes, prompt_changes
from maskwire.versioning.examples import ExamplesChange
from maskwire.versioning.history import PairVerdict, PastVersion, VersionHistory
from maskwire.versioning.submission import SchemaText, SubmittedSchema

MAX_WITNESS_CHARS = 64 * 1024


def check(task: CheckTask) -> tuple[bytes, ProofCache]:
    """Returns the report on a new schema as JSON, and the proofs that a second check can reuse."""
    try:
        comparer = _Comparer(task.schema, task.past_schemas, task.proof_seconds, task.cache)
        schema, references = comparer.load(None)
        _refuse_other_documents(schema)
        warnings = list(check_schema(schema, references)) if task.cache.warnings is None else task.cache.warnings
    except SchemaError as error:
        return msgspec.json.encode(task.history.refuse(error)), task.cache
    report = task.history.decide(task.sha256, task.stated, comparer, task.files, task.files_sent)
    report.warnings = warnings + report.warnings
    if report.previous:
        previous = comparer.load(report.previous)
        report.changes = changes.between(previous[0], schema)
        report.warnings += unchecked_definitions(previous, (schema, references))
    if outdated := report.outdated:
        outdated.changes = changes.between(comparer.load(outdated.base)[0], comparer.load(outdated.newer)[0])
    verdicts = [(*pair, verdict) for pair, verdict in comparer.verdicts.items()]
    return msgspec.json.encode(avoid_lost_versions(task, report)), ProofCache(warnings, verdicts)


def diff(task: DiffTask) -> bytes:
    old = task.old.version
    comparer = _Comparer(task.new_schema, {old: task.old_schema}, task.proof_seconds, ProofCache())
    equivalent = comparer.is_equivalent(old)
    report = DiffReport(
        old,
        task.new,
        changes.between(comparer.load(old)[0], comparer.load(None)[0]),
        backward=task.old.finding(comparer.reads(None, old), "backward"),
        forward=task.old.finding(comparer.reads(old, None), "forward"),
        equivalent=equivalent,
        loosenings=[PrivacyLoosening(old, description) for description in comparer.loosenings(old)],
        results_may_change=comparer.prompt_changes(old, equivalent),
    )
    return msgspec.json.encode(report)


def check_against(
    name: str,
    schema: object,
    stated: str | None,
    old_file: str,
    old_schema: object,
    old_version: str,
    mode: Mode,
    examples: Sequence[Example] = (),
) -> CheckReport:
    """Decides as a registry would if its history had only `old_schema`, with no examples. It needs no registry."""
    try:
        old = _without_pins(SubmittedSchema.of(name, old_schema))
        check_schema(old_schema)
    except SchemaError as error:
        raise MaskwireError(f"the schema cannot be checked against {old_file}: {error}") from error
    history = VersionHistory(name, mode, [PastVersion(old_version, old.sha256)])
    try:
        new = _without_pins(SubmittedSchema.of(name, schema))
        if examples:
            check_schema(schema)  # only a schema that compiles has fields to check examples against
    except SchemaError as error:
        return history.refuse(error)
    text, change = SchemaText(new.text), ExamplesChange.of(examples, add=False)
    files = make_files(FilesTask(text, {}, "", change)) if examples else PreparedFiles()
    task = CheckTask(text, new.sha256, stated, history, {old_version: SchemaText(old.text)})
    report, _ = check(msgspec.structs.replace(task, files=files.hashes, files_sent=bool(examples)))
    return files.added_to(msgspec.json.decode(report, type=CheckReport))


def _without_pins(schema: SubmittedSchema) -> SubmittedSchema:
    if schema.pins:
        raise MaskwireError(f"{schema.pins[0][0].uri} is in a registry, so check this schema there, without --against")
    return schema


def _refuse_other_documents(schema: Any) -> None:
    """Refuses a document that is not a JSON Schema. One with only definitions passes: other schemas refer to it."""
    if isinstance(schema, dict) and (document_kind(schema) or not schema.keys() & {"$defs", "definitions"}):
        require_json_schema(schema)


class _Comparer:
    def __init__(self, new: SchemaText, past: dict[str, SchemaText], seconds: float, cache: ProofCache) -> None:
        self._new, self._past = new.load(), past
        self._steps_left = seconds * STEPS_PER_SECOND
        self.verdicts = {(reader, writer): verdict for reader, writer, verdict in cache.verdicts}

    def load(self, version: str | None) -> tuple[Any, dict[str, Any]]:
        return self._new if version is None else self._past[version].load()

    def reads(self, reader: str | None, writer: str | None) -> PairVerdict:
        if (reader, writer) not in self.verdicts:
            if self._steps_left <= 0:
                return PairVerdict("unknown", "the check reached its limit of work before it got to this version")
            with work_limit(inf) as work:
                self.verdicts[reader, writer] = self._prove(reader, writer)
            self._steps_left -= work.steps
        return self.verdicts[reader, writer]

    def is_equivalent(self, version: str) -> bool:
        (old, old_references), (new, new_references) = self.load(version), self._new
        try:
            return is_equivalent(old, new, old_references, new_references)
        except SchemaError:
            return False

    def loosenings(self, version: str) -> list[str]:
        return privacy_relaxations(self.load(version), self._new)

    def prompt_changes(self, version: str, equivalent: bool) -> list[str]:
        return prompt_changes.differences(self.load(version), self._new, equivalent=equivalent)

    def _prove(self, reader: str | None, writer: str | None) -> PairVerdict:
        (reads, reader_references), (writes, references) = self.load(reader), self.load(writer)
        try:
            # With no `extra_keys`, the writer's own setting holds.
            verdict = check_compatibility(writes, reads, None, references, reader_references)
        except SchemaError as error:
            return PairVerdict("unknown", f"this compiler cannot read the older schema: {error}")
        witness = jsontext.dumps(verdict.witness)
        if len(witness) > MAX_WITNESS_CHARS:
            reason = f"{verdict.reason}; the witness has {len(witness):,} characters, and is left out"
            return PairVerdict(verdict.status, reason, pointer=verdict.pointer)
        return PairVerdict(verdict.status, verdict.reason, witness, verdict.pointer)
