"""Describes the results of checks and diffs."""

from collections.abc import Iterable

from maskwire.resources.checks import CheckReport, CompatibilityFinding, PrivacyLoosening, SchemaChange
from maskwire.versioning.history import explain, explain_loosening
from maskwire_cli.render.output import printable

_MAX_WITNESS_CHARS = 2000
_MAX_REMOVED = 10
_SIGNS = {"added": "+", "removed": "-", "changed": "~"}


def describe_changes(changes: Iterable[SchemaChange]) -> list[str]:
    """Returns one line for each change to a schema."""
    return [printable(f"  {_SIGNS[each.kind]} {each.pointer or '(root)'}: {each.description}") for each in changes]


def describe_finding(finding: CompatibilityFinding, old: str, new: str, label: str) -> list[str]:
    """Returns a line for the finding, and one for its witness if the schemas are incompatible."""
    lines = [f"{label}: {explain(finding, old, new)}"]
    if finding.status == "incompatible":
        witness = bytes(finding.witness).decode()
        cut = "… (--json has all of it)" if len(witness) > _MAX_WITNESS_CHARS else ""
        lines.append(f"  witness: {witness[:_MAX_WITNESS_CHARS]}{cut}")
    return [printable(line) for line in lines]


def describe_loosenings(loosenings: Iterable[PrivacyLoosening], name: str, old: str | None = None) -> list[str]:
    """Returns one line for each way in which privacy became looser."""
    return [printable(f"privacy: {explain_loosening(each, old or f'{name} {each.version}')}") for each in loosenings]


def describe_check(report: CheckReport, name: str, old: str | None = None) -> list[str]:
    """Describes the changes and each failed comparison. `old` names the old schema, if it has no version."""
    lines = []
    if (outdated := report.outdated) and outdated.changes:
        lines += [f"Changes from your base {outdated.base} to {outdated.newer}:", *describe_changes(outdated.changes)]
    lines += [f"Changes since {old or f'{name} {report.previous}'}:"] if report.changes else []
    lines += describe_changes(report.changes)
    alike: dict[object, list[CompatibilityFinding]] = {}
    for each in report.findings:
        alike.setdefault((each.blocking, each.direction, each.reason, bytes(each.witness)), []).append(each)
    for first, *others in alike.values():
        label = "breaking" if first.blocking else "note"
        lines += describe_finding(first, old or f"{name} {first.version}", "the new schema", label)
        if others:
            lines.append(f"  the same is true of {', '.join(each.version for each in others)}")
    lines += describe_loosenings(report.loosenings, name, old)
    if running := [f"{version} ({count:,})" for version, count in report.checked.items() if count]:
        lines.append(f"Devices on the versions checked: {', '.join(running)}")
    return lines


def removal_warnings(report: CheckReport, name: str) -> list[str]:
    """Names the fields that a version with no base has dropped, as another author may have just added them."""
    if not (removed := [each.pointer for each in report.changes if _is_removed_field(each)]):
        return []
    listed = ", ".join(removed[:_MAX_REMOVED]) + ", and more" * (len(removed) > _MAX_REMOVED)
    advice = "With --base VERSION, a publish stops if someone else has changed the schema since that version"
    return [f"this version drops {listed}, which {name} {report.previous} has. {advice}"]


def summarise(report: CheckReport) -> str:
    """Returns the report's reason, without the finding that `describe_check` has already shown."""
    is_blocked = any(each.blocking for each in report.findings)
    return printable(report.reason.partition(": ")[0] if is_blocked else report.reason)


def _is_removed_field(change: SchemaChange) -> bool:
    return change.kind == "removed" and change.description.startswith("field ")
