"""Publishes what a check of a project admitted, and records it in the lock file."""

from functools import partial
from typing import Any

from maskwire.client import PublishRefused, RegistryError
from maskwire.jsontools import jsontext
from maskwire.versioning import inspection
from maskwire_cli.project.checking import ProjectCheck
from maskwire_cli.project.outcomes import SchemaOutcome
from maskwire_cli.project.problems import ProblemPlacer, SchemaProblem
from maskwire_cli.render.jobs import wait_for_job
from maskwire_cli.render.output import progress


def publish_project(check: ProjectCheck, outcomes: list[SchemaOutcome], reason: str | None, score_seconds: int) -> bool:
    """Publishes in the order given, and says whether it reached the end. If not, a rerun goes on.

    The lock file is written after each new version, so it has what was done even if the process is killed.
    """
    lock, is_written, referenced = check.lock, False, dict[str, Any]()
    try:
        for outcome in outcomes:
            try:
                lock.referenced |= _add_referenced(check, outcome, referenced)
                _publish(check, outcome, reason)
            except RegistryError as error:
                problem = SchemaProblem("error", "registry", f"publishing stopped: {error}", str(outcome.entry.path))
                outcome.fail("refused" if isinstance(error, PublishRefused) else outcome.state, problem)
                return False
            if outcome.state == "published":
                is_written |= lock.save()
        lock.referenced = referenced
    finally:
        if lock.save() or is_written:
            progress(f"wrote {lock.path}: commit it, so that every registry gives the same numbers")
    new = [each for each in outcomes if each.state == "published"]
    readers = [(each, partial(check.client.scores, each.entry.name, each.version or "latest")) for each in new]
    check.wait_for_scores(readers, score_seconds)
    return True


def _publish(check: ProjectCheck, outcome: SchemaOutcome, reason: str | None) -> None:
    client, entry, source, version = check.client, outcome.entry, outcome.source, outcome.version
    assert source is not None and version is not None
    known = check.history(entry.name).get(version)
    if known is None or any(build.error for build in known.builds):
        own = entry.reason if entry.version in (None, version) else None  # both lines may stay after their version
        note = own if outcome.restored else reason or own
        job = client.publish(
            entry.name,
            source.schema,
            version,
            note,
            source.origin,
            base=outcome.base,
            examples=outcome.examples,
            adapter=outcome.adapter,
        )
        job = wait_for_job(client, job, check.timeout)
        if known is None:
            outcome.state = "published"
            progress(f"published {entry.name} {version}")
        placer = ProblemPlacer(source, entry.path)
        for error in job.build_errors:
            outcome.problems.append(placer.at(error.pointer or "", "error", "build", f"a build failed: {error.detail}"))
    if not outcome.restored:
        published = {each.version: each.sha256 for each in check.history(entry.name).values()}
        check.lock.record(entry, version, outcome.sha256, published | {version: outcome.schema_sha256})
    if outcome.cases:
        client.add_cases(entry.name, outcome.cases, version=version)


def _add_referenced(check: ProjectCheck, outcome: SchemaOutcome, referenced: dict[str, Any]) -> dict[str, Any]:
    """Adds the project's own versions that a schema refers to, directly or not, and returns those that it added."""
    assert outcome.source is not None
    added, pins = dict[str, Any](), list(inspection.pins(outcome.source.schema))
    for pin in pins:
        key = f"{pin.name}@{pin.version}"
        if key in referenced or not (pin.name in check.project.entries or pin.name in check.lock.schemas):
            continue
        if (schema := check.lock.older(pin)) is None and (found := check.fetch(pin)):
            schema = jsontext.loads(found.text)
        if schema is not None:
            referenced[key] = added[key] = schema
            pins += inspection.pins(schema)
    return added
