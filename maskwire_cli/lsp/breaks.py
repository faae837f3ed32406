"""Finds the other breaking edits of a schema, since a check gives only one witness for each direction.

Each edit is made alone in the published version, and checked. Its witness is shown only if the validator confirms it
for the whole new schema. The cost is one comparison for each edit. It runs in a sandbox.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import msgspec

from compiler_worker.jobs import checks
from maskwire.errors import SchemaError
from maskwire.jsontools import jsontext
from maskwire.jsontools.pointers import split_pointer, value_at, with_value
from maskwire.resources.checks import CheckReport, CompatibilityFinding
from maskwire.tasks import CheckTask, ProofCache
from maskwire.validator import Validator
from maskwire.versioning.submission import SchemaText, SubmittedSchema
from maskwire_cli.lsp.analysis import BREAKS, SchemaAnswer, SchemaLoader, SchemaRequest
from maskwire_cli.project.problems import ProblemPlacer, SchemaProblem

MAX_EDITS = 20
_PROOF_SECONDS = 3


def further_breaks(arguments: tuple[SchemaRequest, str, list[str]]) -> SchemaAnswer:
    """Returns the breaks that the edits at these pointers make to the published version with this number."""
    request, version, edits = arguments
    loader = SchemaLoader(request)
    for pointer in edits[:MAX_EDITS]:
        with suppress(SchemaError):  # alone, this edit makes no valid schema
            loader.answer.problems += _breaks(loader, version, pointer)
    return loader.answer


def _breaks(loader: SchemaLoader, version: str, pointer: str) -> Iterator[SchemaProblem]:
    entry, published = loader.entries()[0], loader.request.published
    source = loader.read(entry)
    if published is None or (new := loader.linked(source)) is None:
        return
    old = published.texts[version]
    if (schema := _with_edit(old.load()[0], source.schema, pointer)) is None:
        return
    text = SchemaText(jsontext.dumps(schema), old.references | new.references)
    sha256 = SubmittedSchema.of(entry.name, schema).sha256
    task = CheckTask(text, sha256, published.stated, published.history, published.texts, proof_seconds=_PROOF_SECONDS)
    report = msgspec.json.decode(
        checks.check(msgspec.structs.replace(task, cache=ProofCache([], [])))[0], type=CheckReport
    )
    report.findings = [each for each in report.findings if each.version == version and _holds(each, old, new)]
    placer = ProblemPlacer(replace(source, schema=schema), entry.path, text.load()[1])
    yield from (each for each in placer.of_report(report, entry.name) if each.code in BREAKS)


def _with_edit(old: Any, new: Any, pointer: str) -> Any:
    """Returns `old` with the member that `new` has or lacks at a pointer, or None if it has no object for that."""
    around = pointer.rpartition("/")[0]
    before, after = value_at(old, around), value_at(new, around)
    if not (pointer and isinstance(before, dict) and isinstance(after, dict)):
        return None
    name = split_pointer(pointer)[-1]
    edited = before | {name: after[name]} if name in after else {key: before[key] for key in before if key != name}
    return with_value(old, around, edited)


def _holds(finding: CompatibilityFinding, old: SchemaText, new: SchemaText) -> bool:
    if finding.status != "incompatible":
        return False
    writer, reader = (old, new) if finding.direction == "backward" else (new, old)
    witness = jsontext.loads(bytes(finding.witness))
    return Validator(*writer.load()).is_valid(witness) and not Validator(*reader.load()).is_valid(witness)
