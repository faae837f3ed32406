"""Decides from a schema's history whether a new schema may be published, and which version number it gets.

The new schema continues the major version that the author states, or else that of the *base* (the version that the
author started from), or else that of the latest version. The *previous* version is the highest one of that major. Then:

- The step is a patch if the new schema is equivalent to the previous version. It is a minor if every version of that
  major can read all that the new schema writes. Otherwise it is a major. It is also a major if it lets more data leave
  a device than any version of that major does. Deleted versions count, because applications were written for them.
- The compatibility mode never changes the step. It refuses a schema that fails, in the mode's directions, against the
  last version that is not deleted (all of the major, if the mode is transitive) or against a version that a device
  runs. A version of another major counts only if the previous version was compatible with it, so a break that was
  accepted once is not refused again. The verdict "unknown" counts as a failure.
- Stating a new major version allows any change. Stating a smaller step than the change needs is refused.
- A schema is refused if it would follow another version than its base, because it could drop that version's changes.
"""

from collections.abc import Iterator
from typing import Literal, Protocol

import semver
from msgspec import Raw, Struct

from maskwire.errors import MaskwireError, SchemaError
from maskwire.protocol.definitions import EXAMPLES, check_version
from maskwire.resources.checks import (
    WEAKER_GUARD,
    CheckReport,
    CompatibilityFinding,
    Direction,
    Mode,
    OutdatedBase,
    PrivacyLoosening,
    Status,
)
from maskwire.versioning.examples import EXAMPLES_CHANGED

MAX_VERSIONS = 10_000
MAX_FINDINGS = 20
FIRST_VERSION = "1.0.0"

_REPEATED_PREFIX = "the writer can write a document that the reader rejects: "
_DIRECTIONS: tuple[Direction, ...] = ("backward", "forward")
# The hash of each of a version's files, such as its examples, sorted by kind.
FileHashes = tuple[tuple[str, str], ...]
_Step = Literal["patch", "minor", "major"]
_STEPS: tuple[_Step, ...] = ("patch", "minor", "major")


class VersionConflictError(MaskwireError):
    """The history rules out a version number, whatever the schema means."""


class PairVerdict(Struct, frozen=True):
    """Whether one schema can read all that another writes. The witness is JSON text."""

    status: Status
    reason: str
    witness: str = "null"
    pointer: str | None = None


class VersionComparer(Protocol):
    """Compares the schemas of a history. A version number names each one, and None names the new schema."""

    def reads(self, reader: str | None, writer: str | None) -> PairVerdict: ...

    def is_equivalent(self, version: str) -> bool: ...

    def loosenings(self, version: str) -> list[str]: ...

    def prompt_changes(self, version: str, equivalent: bool) -> list[str]: ...


class PastVersion(Struct, frozen=True):
    """A version that was published, and the number of devices that run it."""

    version: str
    sha256: str
    deleted: bool = False
    devices: int = 0
    files: FileHashes = ()

    @property
    def number(self) -> semver.Version:
        return semver.Version.parse(self.version)

    def finding(self, verdict: PairVerdict, direction: Direction, blocking: bool = False) -> CompatibilityFinding:
        """Returns a verdict on this version in the form that reports have."""
        facts = verdict.status, verdict.reason, Raw(verdict.witness), verdict.pointer
        return CompatibilityFinding(self.version, direction, *facts, self.devices, blocking)


class VersionHistory(Struct, frozen=True):
    """A schema's versions at one instant. `revision` rises with every change that could alter a decision.

    `base` is the version that the author of the new schema started from, if that is known.
    """

    name: str
    mode: Mode
    versions: list[PastVersion]
    revision: int = 0
    base: str | None = None

    def find_duplicate(self, sha256: str, stated: str | None, files: FileHashes | None = None) -> str | None:
        """Returns the version that already has this content, if any. Raises if the stated number cannot be used.

        With `files`, those must be the same too. Of the versions that have the schema, only the stated or else the
        highest one counts, so that an author can return to earlier examples, or to none.
        """
        alike = [past for past in self.versions if past.sha256 == sha256 and not past.deleted]
        best = max(alike, key=lambda past: (past.version == stated, past.number), default=None)
        same = best.version if best and files in (None, best.files) else None
        if same is not None and stated not in (None, same):
            raise VersionConflictError(f"this content is already {self.name} {same}, so it cannot also be {stated}")
        if same is None and len(self.versions) >= MAX_VERSIONS:
            raise VersionConflictError(f"{self.name} is at the limit of {MAX_VERSIONS:,} versions: use a new name")
        if same is not None or stated is None or not self.versions:
            return same
        if taken := next((past for past in self.versions if past.version == stated), None):
            fate = "was deleted, and a number is never reused" if taken.deleted else "already exists with other content"
            raise VersionConflictError(f"{self.name} {stated} {fate}")
        major = semver.Version.parse(stated).major
        numbers = [past.number for past in self.versions]
        if (highest := max([number for number in numbers if number.major == major] or numbers)) > stated:
            raise VersionConflictError(f"{self.name} already has {highest}, so the new version must be higher")
        return None

    def relevant(self, stated: str | None) -> list[PastVersion]:
        """Returns the versions that `decide` may compare with: the previous one, those on devices, then the rest."""
        if not self.versions:
            return []
        major = self._major_versions(stated)
        running = sorted((past for past in self.versions if past.devices), key=lambda past: -past.devices)
        return list(dict.fromkeys([major[0], *running, *major]))

    def needed(self, stated: str | None) -> set[str]:
        """Returns the versions whose schemas a check reads: the relevant ones, and those that show a missed change."""
        around_base = {self.base, self._latest().version} if self.base and self.versions else set()
        return {past.version for past in self.relevant(stated)} | around_base

    def examples_source(self, stated: str | None) -> PastVersion | None:
        """Returns the version whose examples a new version starts from: the previous one that is not deleted."""
        candidates = [*self._major_versions(stated), self._latest()] if self.versions else []
        return next((past for past in candidates if not past.deleted), None)

    def decide(
        self,
        sha256: str,
        stated: str | None,
        comparer: VersionComparer,
        files: FileHashes = (),
        files_sent: bool = False,
    ) -> CheckReport:
        """Applies the rules to the content with this hash. `stated` is the number that the author asked for."""
        try:
            same = self.find_duplicate(sha256, stated, files if files_sent else None)
        except VersionConflictError as conflict:
            return CheckReport(admitted=False, reason=str(conflict), mode=self.mode)
        if same is not None:
            reason = f"this content is already {self.name} {same}"
            report = CheckReport(admitted=True, reason=reason, mode=self.mode, version=same, step="none")
            if (highest := self._latest().version) != same:
                report.warnings = [f"{self.name} {highest} stays the latest: the same content makes no new version"]
            return report
        if self.base and all(past.version != self.base for past in self.versions):
            reason = f"{self.name} has no version {self.base}, so that cannot be the base"
            return CheckReport(admitted=False, reason=reason, mode=self.mode)
        if not self.versions:
            first, reason = stated or FIRST_VERSION, "it is the first version"
            return CheckReport(admitted=True, reason=reason, mode=self.mode, version=first, step="first")

        if outdated := self._refuse_outdated(stated, files_sent):
            return outdated
        previous = self._major_versions(stated)[0]
        equivalent = comparer.is_equivalent(previous.version)
        compared = list(self._compare(stated, equivalent, comparer))
        failed = [finding for finding in compared if finding.status != "compatible"]
        failed.sort(key=lambda finding: (not finding.blocking, -finding.devices, finding.status == "unknown"))
        of_major = {past.version for past in self._major_versions(stated)}
        unreadable = next((each for each in failed if each.direction == "forward" and each.version in of_major), None)
        loosenings = self._loosenings(stated, comparer)
        prompt_changes = comparer.prompt_changes(previous.version, equivalent) + file_changes(previous.files, files)
        step: _Step = "major" if unreadable or loosenings else "patch" if equivalent else "minor"
        if loosenings:
            cause = f"it loosens privacy: {', '.join(each.description for each in loosenings)}"
        else:
            cause = self._explain(unreadable) if unreadable else self._cause(previous, step, prompt_changes)
        version, reason = self._admit(previous, stated, step, cause, next((f for f in failed if f.blocking), None))
        if loosenings and cause not in reason:
            reason += f"; also, {cause}"
        # A new major follows the latest version, even if it grew from an older major.
        if version and (outdated := self._refuse_outdated(version, files_sent)):
            return outdated
        latest = self._latest()
        is_below = version is not None and not stated and latest.number > version
        return CheckReport(
            admitted=version is not None,
            reason=reason,
            mode=self.mode,
            version=version,
            previous=previous.version,
            step=step,
            checked={finding.version: finding.devices for finding in compared},
            findings=failed[:MAX_FINDINGS],
            loosenings=loosenings,
            results_may_change=prompt_changes,
            warnings=[f"{self.name} {latest.version} stays the latest, and does not get this change"] * is_below,
        )

    def refuse(self, error: SchemaError) -> CheckReport:
        """Returns the report for a schema that is faulty in itself."""
        return CheckReport(admitted=False, reason=error.reason, mode=self.mode, pointer=error.pointer)

    def _refuse_outdated(self, number: str | None, files_sent: bool) -> CheckReport | None:
        """Returns a refusal if a version with this number would follow one that its author has not seen."""
        base = next((past for past in self.versions if past.version == self.base), None)
        followed = self.examples_source(number)
        if base is None or followed in (None, base):
            return None
        assert followed is not None
        is_earlier = followed.number.major == base.number.major and followed.number < base.number
        if is_earlier or (followed.sha256 == base.sha256 and not files_sent):
            return None
        reason = (
            f"you started from {self.name} {base.version}, but the new version would follow {followed.version} and "
            f"could drop its changes: add those that you want to keep, and then use {followed.version} as the base"
        )
        outdated = OutdatedBase(base.version, followed.version)
        return CheckReport(admitted=False, reason=reason, mode=self.mode, previous=followed.version, outdated=outdated)

    def _latest(self) -> PastVersion:
        """Returns the highest version that is not deleted, or the highest of all if all are deleted."""
        return max(self.versions, key=lambda past: (not past.deleted, past.number))

    def _major_versions(self, stated: str | None) -> list[PastVersion]:
        """Returns the versions of the stated major if it has any, or else of the latest major; highest first.

        If no number is stated, the base's major comes before the latest one.
        """
        major = semver.Version.parse(stated).major if stated else None
        if self.base and not stated:
            live = {past.number.major for past in self.versions if not past.deleted}
            major = wanted if (wanted := semver.Version.parse(self.base).major) in live else None
        if not any(past.number.major == major for past in self.versions):
            # The mode ignores a major whose versions are all deleted, so continuing one would allow any change.
            major = self._latest().number.major
        return sorted((p for p in self.versions if p.number.major == major), key=lambda p: p.number, reverse=True)

    def _compare(
        self, stated: str | None, equivalent: bool, comparer: VersionComparer
    ) -> Iterator[CompatibilityFinding]:
        major = self._major_versions(stated)
        previous, members = major[0], set(major)
        live = [past for past in major if not past.deleted]
        binding = set(live if self.mode.endswith("_TRANSITIVE") else live[:1])
        directions = [each for each in _DIRECTIONS if self.mode.startswith(("FULL", each.upper()))]

        def ask(past: PastVersion, direction: Direction, newer: str | None) -> PairVerdict:
            pair = (newer, past.version) if direction == "backward" else (past.version, newer)
            return comparer.reads(*pair)

        for past in self.relevant(stated):
            for direction in _DIRECTIONS:
                blocking = direction in directions and (past in binding or past.devices > 0)
                sets_step = direction == "forward" and past in members
                if not (blocking or sets_step or past.devices):
                    continue
                # All of the major can read what the previous version writes, and so what an equivalent one writes.
                proved = equivalent and (sets_step or past == previous)
                verdict = PairVerdict("compatible", "equivalent") if proved else ask(past, direction, None)
                if blocking and past not in members and verdict.status != "compatible":
                    blocking = ask(past, direction, previous.version).status == "compatible"
                yield past.finding(verdict, direction, blocking)

    def _loosenings(self, stated: str | None, comparer: VersionComparer) -> list[PrivacyLoosening]:
        """Returns each way in which privacy is looser, with the highest version that was stricter."""
        found: dict[str, PrivacyLoosening] = {}
        for past in self._major_versions(stated):
            for description in comparer.loosenings(past.version):
                found.setdefault(description, PrivacyLoosening(past.version, description))
        return list(found.values())[:MAX_FINDINGS]

    def _cause(self, previous: PastVersion, step: _Step, prompt_changes: list[str]) -> str:
        """Says why the change is a minor or a patch."""
        if step == "minor":
            cause = f"every {previous.number.major}.x version accepts all documents of the new version"
        elif prompt_changes:
            cause = f"it allows the same documents as {previous.version}"
        else:
            cause = f"the new schema is equivalent to {previous.version}"
        return f"{cause}, but {explain_prompt_changes(prompt_changes)}" if prompt_changes else cause

    def _admit(
        self, previous: PastVersion, stated: str | None, step: _Step, cause: str, refused: CompatibilityFinding | None
    ) -> tuple[str | None, str]:
        """Returns the new version number, or None if the schema is refused, and the reason."""
        top = max(past.number for past in self.versions)
        least = str((top if step == "major" else previous.number).next_version(step))
        stated_step = step if stated is None else _step_between(previous.number, semver.Version.parse(stated))
        if refused and (stated is None or stated_step != "major"):
            rule = (
                f"this change needs the new major version {top.bump_major()}, which you must state (mode {self.mode})"
            )
            return None, f"{rule}: {self._explain(refused)}"
        reason = self._explain(refused) if refused else cause
        if _STEPS.index(stated_step) < _STEPS.index(step):
            why = reason if step == "major" else f"it is not equivalent to {previous.version}"
            return None, f"this is a {step} change, so it needs version {least} or higher, not {stated}: {why}"
        return stated or check_version(least), reason

    def _explain(self, finding: CompatibilityFinding) -> str:
        return explain(finding, f"{self.name} {finding.version}", "the new schema")


def file_changes(old: FileHashes, new: FileHashes) -> list[str]:
    """Names the files that differ, as `results_may_change` does."""
    kinds = {kind for kind, _ in {*old} ^ {*new}}
    return [EXAMPLES_CHANGED] * (EXAMPLES in kinds) + ["the version's adapters"] * bool(kinds - {EXAMPLES})


def explain(finding: CompatibilityFinding, old: str, new: str) -> str:
    """Describes a finding in one sentence. `old` and `new` are what to call the two schemas."""
    if finding.devices:
        old += " (which 1 device runs)" if finding.devices == 1 else f" (which {finding.devices:,} devices run)"
    reader, writer = (new, old) if finding.direction == "backward" else (old, new)
    if finding.status == "compatible":
        return f"{reader} accepts every document of {writer}"
    verb = "does not accept" if finding.status == "incompatible" else "is not proved to accept"
    return f"{reader} {verb} every document of {writer}: {finding.reason.removeprefix(_REPEATED_PREFIX)}"


def explain_loosening(loosening: PrivacyLoosening, old: str) -> str:
    """Says in one sentence how privacy is looser than in the schema called `old`."""
    if loosening.description.startswith(WEAKER_GUARD):
        return f"{loosening.description}, which it needs in {old}"
    return f"{loosening.description}, so more can leave a device than with {old}"


def explain_prompt_changes(changed: list[str]) -> str:
    """Says that results may change, because these parts of the prompt changed."""
    return f"the results may change, because of changes to {', '.join(changed)}"


def _step_between(previous: semver.Version, stated: semver.Version) -> _Step:
    return "major" if stated.major > previous.major else "minor" if stated.minor > previous.minor else "patch"
