"""Publishes what a check of a project admitted, and records it in the lock file."""

from functools import partial
from typing import Any

from maskwire.jsontools import jsontext
from maskwire.resources.schemas import SchemaReference
from maskwire.versioning import inspection
from maskwire_cli.project.checking import ProjectCheck
from maskwire_cli.project.outcomes import SchemaOutcome
from maskwire_cli.project.problems import ProblemPlacer
from maskwire_cli.render.jobs import wait_for_job
from maskwire_cli.render.output import progress


def publish_project(check: ProjectCheck, outcomes: list[SchemaOutcome], reason: str | None, score_seconds: int) -> None:
    """Publishes in the order given. If that stops halfway, the lock file has what was done, and a rerun goes on."""
    try:
        for outcome in outcomes:
            _publish(check, outcome, reason)
        check.lock.referenced = _older_versions(check, outcomes)
    finally:
        if check.lock.save():
            progress(f"wrote {check.lock.path}: commit it, so that every registry gives the same numbers")
    new = [each for each in outcomes if each.state == "published"]
    readers = [(each, partial(check.client.scores, each.entry.name, each.version or "latest")) for each in new]
    check.wait_for_scores(readers, score_seconds)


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
        check.lock.record(entry, version, outcome.sha256)
    if outcome.cases:
        client.add_cases(entry.name, outcome.cases, version=version)


def _older_versions(check: ProjectCheck, outcomes: list[SchemaOutcome]) -> dict[str, Any]:
    """Returns the versions that the project refers to, and that its files no longer hold."""
    older: dict[str, Any] = {}
    pins: list[SchemaReference] = [
        pin for each in outcomes if each.source for pin in inspection.pins(each.source.schema)
    ]
    for pin in pins:
        locked, key = check.lock.schemas.get(pin.name), f"{pin.name}@{pin.version}"
        is_older = pin.name in check.project.entries and locked and locked.version != pin.version
        if is_older and key not in older and (found := check.fetch(pin)):
            older[key] = jsontext.loads(found.text)
            pins += found.pins
    return older
