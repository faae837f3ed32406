"""Checks all of a project's schemas against a registry, each after those that it refers to.

Content that the lock file records is stated under its recorded number. Other content continues from the recorded
version, as its *base*, so a registry that is behind or ahead of the lock file refuses it, and gives out no number that
means something else in another registry. `agreement` finds a registry that has another history.
"""

import re
import time
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import Any

import semver
from msgspec.structs import replace

from compiler_worker.sources import ConvertedSchema
from maskwire.client import Client, RegistryError
from maskwire.errors import SchemaError
from maskwire.jsontools import jsontext
from maskwire.resources.checks import CheckReport
from maskwire.resources.common import JobInfo
from maskwire.resources.evaluation import Evaluation
from maskwire.resources.schemas import SchemaReference, VersionInfo
from maskwire.versioning import inspection
from maskwire.versioning.history import FIRST_VERSION
from maskwire_cli.project.agreement import find_disagreement
from maskwire_cli.project.file import Project, ProjectEntry
from maskwire_cli.project.lock import ProjectLock
from maskwire_cli.project.names import near_name_hint
from maskwire_cli.project.outcomes import SchemaOutcome
from maskwire_cli.project.problems import ProblemPlacer, SchemaProblem
from maskwire_cli.project.reading import label_problems, new_name_warning, read_other_files, read_schema
from maskwire_cli.project.references import (
    NO_CIRCLE,
    ReferencedVersion,
    UnavailableReferenceError,
    fetch_version,
    with_references,
)
from maskwire_cli.render.jobs import wait_for_job
from maskwire_cli.render.scores import wait_for_scores

_Key = tuple[str, str | None]  # a name, and the number of a version that is restored from the lock file
_ABOUT_ONE_SCHEMA = (400, 403, 409, 413, 422)
# A team may refer to a version that it cannot read, so whether such a version exists is left to the registry.
_UNREADABLE = ReferencedVersion("true", [])


class ProjectCheck:
    """One check of a project. `timeout` is the number of seconds to wait for each job."""

    def __init__(self, project: Project, lock: ProjectLock, client: Client, timeout: int) -> None:
        self.project, self.lock, self.client, self.timeout = project, lock, client, timeout
        self._outcomes: dict[_Key, SchemaOutcome] = {}
        self._histories: dict[str, dict[str, VersionInfo]] = {}
        self._fetched: dict[str, ReferencedVersion | None] = {}
        self._jobs: list[tuple[SchemaOutcome, JobInfo]] = []

    def run(self) -> list[SchemaOutcome]:
        """Returns the outcomes, in an order in which they can be published."""
        self._outcomes = {(name, None): read_schema(entry) for name, entry in self.project.entries.items()}
        ordered = [self._outcomes[key] for key in self._order()]
        for outcome in (each for each in ordered if each.source and each.state != "refused"):
            try:
                self._check(outcome)
            except RegistryError as error:
                if error.status not in _ABOUT_ONE_SCHEMA:
                    raise
                outcome.fail("unchecked", SchemaProblem("error", "registry", str(error), str(outcome.entry.path)))
        return ordered

    def add_scores(self, seconds: int) -> None:
        """Waits for the scores of the changed schemas on the registry's cases."""
        readers = [(each, partial(self.client.check_scores, each.entry.name, job.id)) for each, job in self._jobs]
        self.wait_for_scores(readers, seconds)

    def wait_for_scores(self, readers: Sequence[tuple[SchemaOutcome, Callable[[], Evaluation]]], seconds: int) -> None:
        """Gives each outcome its evaluation, and waits at most `seconds` for all of them together."""
        deadline = time.monotonic() + seconds
        for outcome, read in readers:
            outcome.evaluation = wait_for_scores(read, int(deadline - time.monotonic()))

    def history(self, name: str) -> dict[str, VersionInfo]:
        """Returns the versions that a schema had when the check began, with the deleted ones."""
        if name not in self._histories:
            try:
                self._histories[name] = {each.version: each for each in self.client.versions(name, deleted=True)}
            except RegistryError as error:
                if error.status not in (403, 404):
                    raise
                self._histories[name] = {}
        return self._histories[name]

    def fetch(self, pin: SchemaReference) -> ReferencedVersion | None:
        """Returns a version from the registry."""
        if self._fetched.get(pin.uri) is None:
            self._fetched[pin.uri] = fetch_version(self.client, pin)
        return self._fetched[pin.uri]

    def _order(self) -> list[_Key]:
        """Sorts the schemas, and adds the older versions that the registry lacks."""
        keys, needs = list(self._outcomes), dict[_Key, dict[_Key, str]]()  # each need has the pointer of its `$ref`
        for key in keys:
            source, needs[key] = self._outcomes[key].source, {}
            for pin, pointer in inspection.pins(source.schema if source else None).items():
                if (needed := self._provider(pin)) is None:
                    continue
                needs[key][needed] = pointer
                if needed not in self._outcomes:
                    entry = ProjectEntry(pin.name, str(self.lock.path), reason=f"restored from {self.lock.path.name}")
                    older = ConvertedSchema(self.lock.older(pin))
                    self._outcomes[needed] = SchemaOutcome(entry, source=older, restored=pin.version)
                    keys.append(needed)
        # A registry takes the versions of one schema only in rising order.
        for earlier, later in pairwise(sorted(keys, key=self._rank)):
            if earlier[0] == later[0]:
                needs[later].setdefault(earlier, "")
        while True:
            try:
                return list(TopologicalSorter(needs).static_order())
            except CycleError as error:
                self._refuse_circle(error.args[1][::-1], needs)

    def _rank(self, key: _Key) -> tuple[str, bool, semver.Version]:
        """A schema's own files come after its restored versions, unless they have returned to an earlier one."""
        (name, number), locked = key, self.lock.schemas.get(key[0])
        if number is None and locked and locked.base and self._holds_locked(name):
            number = locked.version
        return name, number is None, semver.Version.parse(number or FIRST_VERSION)

    def _holds_locked(self, name: str) -> bool:
        """Whether a schema's files still have the schema of its version in the lock file."""
        own, locked = self._outcomes.get((name, None)), self.lock.schemas.get(name)
        if not (own and own.source and locked):
            return False
        return not self.lock.differs(SchemaReference("", name, locked.version), own.schema_sha256)

    def _refuse_circle(self, circle: list[_Key], needs: dict[_Key, dict[_Key, str]]) -> None:
        """Refuses each schema of a circle, which ends with its first, and takes the circle out of `needs`."""
        names = " -> ".join(name for name, _ in circle)
        message = f"these schemas each refer to an unpublished version of the next: {names}; {NO_CIRCLE}"
        for key, needed in pairwise(circle):
            outcome, pointer = self._outcomes[key], needs[key].pop(needed)
            if outcome.source:
                placer = ProblemPlacer(outcome.source, outcome.entry.path)
                outcome.fail("refused", placer.at(pointer, "error", "reference", message))

    def _provider(self, pin: SchemaReference) -> _Key | None:
        """Returns what must be published for a reference to resolve, if the project has it."""
        older, locked = self.lock.older(pin), self.lock.schemas.get(pin.name)
        if (pin.name not in self.project.entries and older is None) or pin.version in self.history(pin.name):
            return None
        # The schema's own files come first, because the lock file has no examples.
        is_in_files = older is None or (locked and locked.version == pin.version and self._holds_locked(pin.name))
        return pin.name, None if is_in_files else pin.version

    def _check(self, outcome: SchemaOutcome) -> None:
        assert outcome.source is not None
        entry, schema = outcome.entry, outcome.source.schema
        pending: dict[str, Any] = {}
        try:
            references = with_references(schema, lambda pin: self._find(pin, pending)).load()[1]
        except SchemaError as error:
            is_waiting = isinstance(error, UnavailableReferenceError)
            problem = ProblemPlacer(outcome.source, entry.path).at(error.pointer, "error", "reference", error.reason)
            outcome.fail("unchecked" if is_waiting else "refused", problem)
            return
        if not read_other_files(outcome, references):
            return
        history, locked = self.history(entry.name), self.lock.schemas.get(entry.name)
        if outcome.restored:
            stated: str | None = outcome.restored
        elif locked and locked.sha256 == outcome.sha256:
            stated, known = locked.version, history.get(locked.version)
            is_only_schema = not (entry.examples or entry.adapter)
            if is_only_schema and known and not known.deleted_at and known.sha256 == outcome.schema_sha256:
                outcome.state, outcome.version = "unchanged", stated
                self._check_labels(outcome, references)
                return
        else:
            stated, outcome.base = self.lock.stated(entry, list(history)), self.lock.base(entry)
            if stated and outcome.base not in history:
                outcome.base = None
        job = self.client.check(
            entry.name,
            schema,
            stated,
            base=outcome.base,
            examples=outcome.examples,
            adapter=outcome.adapter,
            pending=pending,
        )
        job = wait_for_job(self.client, job, self.timeout)
        assert job.result is not None and job.result.check is not None
        report = self._with_advice(job.result.check, outcome, stated)
        outcome.judge(report, references)
        if report.pointer is None:
            self._check_labels(outcome, references)
        if outcome.state == "admitted" and report.previous and not pending:
            self._jobs.append((outcome, job))

    def _check_labels(self, outcome: SchemaOutcome, references: dict[str, Any]) -> None:
        """The registry checks the examples too, but names no file to annotate. It sees the cases only at a publish."""
        if _UNREADABLE.text in map(jsontext.dumps, references.values()):
            return
        for problem in label_problems(outcome, references):
            outcome.problems = [each for each in outcome.problems if each.message != problem.message]
            outcome.fail("refused", problem)

    def _find(self, pin: SchemaReference, pending: dict[str, Any]) -> ReferencedVersion:
        title = f"{pin.name} {pin.version}"
        if (key := self._provider(pin)) is None:
            return self._find_published(pin)
        if not (provider := self._outcomes[key]).has_passed or provider.source is None:
            raise UnavailableReferenceError(f"not checked: it refers to {title}, and {pin.name} did not pass")
        if provider.version != pin.version:
            own = f"the project's {pin.name} {'is' if provider.state == 'unchanged' else 'would be'} {provider.version}"
            raise SchemaError(f"the referenced {title} is not published; {own}")
        pending[pin.uri] = provider.source.schema
        return ReferencedVersion.of(provider.source.schema)

    def _find_published(self, pin: SchemaReference) -> ReferencedVersion:
        title = f"{pin.name} {pin.version}"
        published = self.history(pin.name).get(pin.version) if pin.name in self.lock.schemas else None
        if published and self.lock.differs(pin, published.sha256):
            reason = f"this registry's {title} has other content than {self.lock.path.name} records"
            raise SchemaError(f"{reason}: refer to a version on which they agree")
        return self.fetch(pin) or _UNREADABLE

    def _with_advice(self, report: CheckReport, outcome: SchemaOutcome, stated: str | None) -> CheckReport:
        entry, locked = outcome.entry, self.lock.schemas.get(outcome.entry.name)
        history = self.history(entry.name)
        if not outcome.restored and (why := find_disagreement(self.project, self.lock, entry, history, report, stated)):
            return replace(report, admitted=False, version=None, reason=why, findings=[], loosenings=[])
        if report.step == "none" and locked and locked.sha256 == outcome.sha256:
            return replace(report, warnings=[])  # the author saw them when it was published
        if report.step == "first":
            warning = new_name_warning(self.project, self.lock, outcome, self._names)
            return replace(report, warnings=[*report.warnings, *filter(None, [warning])])
        if missing := re.fullmatch(r"the referenced (\S+) \S+ is not published", report.reason):
            return replace(report, reason=report.reason + near_name_hint(missing[1], self._names))
        is_behind = outcome.base is not None and outcome.base not in history
        return with_project_advice(report, self.project, entry.name, outcome.base if is_behind else None)

    @cached_property
    def _names(self) -> list[str]:
        return sorted({*self.project.entries, *self.lock.schemas, *(each.name for each in self.client.schemas())})


def with_project_advice(report: CheckReport, project: Project, name: str, missing_base: str | None) -> CheckReport:
    """Words a refusal that is about version numbers for an author who uses a project file."""
    if report.admitted or report.pointer is not None:
        return report
    if report.outdated:
        base, newer = report.outdated.base, report.outdated.newer
        reason = (
            f"the project starts from {name} {base}, but the registry has {newer}, whose changes this could drop; pull "
            f'the commit that published it, or add those changes and set base = "{newer}" in {project.path.name}'
        )
        return replace(report, reason=reason)
    if missing_base and missing_base in report.reason:
        reason = (
            f"this registry lacks {name} {missing_base}, so it cannot number the change; publish it first to the "
            f"registry that has that version, or state a version in {project.path.name}"
        )
        return replace(report, reason=reason)
    if needed := re.search(r"version (\S+), which you must state", report.reason):
        how = f'{needed[0]} as version = "{needed[1]}" in {project.path.name}'
        return replace(report, reason=report.reason.replace(needed[0], how, 1))
    return report
