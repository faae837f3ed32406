"""Keeps a new version off the numbers that devices have reported and that a restored database lacks.

A device reports only the hash of its artifact. So a schema counts as a lost version if it compiles to the same bytes.
"""

from msgspec.structs import replace
from semver import Version

from compiler_worker.jobs.builds import make_artifact
from maskwire.protocol.definitions import check_version, sha256_hex
from maskwire.resources.checks import CheckReport
from maskwire.tasks import BuildTask, CheckTask


def avoid_lost_versions(task: CheckTask, report: CheckReport) -> CheckReport:
    """Returns `report` unchanged, with another version number, or as a refusal if the stated number is taken."""
    if report.version is None or report.step == "none":
        return report
    lost, number, new_major = task.lost, Version.parse(report.version), report.step in ("first", "major")
    if task.stated:
        conflicts = [task.stated] if task.stated in lost else []
    else:
        later = (each for each in lost if number <= each and (new_major or Version.parse(each).major == number.major))
        conflicts = sorted(later, key=Version.parse)
    if not conflicts:
        return report

    vocabularies = {vocabulary for each in conflicts for vocabulary, _ in lost[each]}
    files = dict(task.files)
    built = {
        (
            vocabulary,
            sha256_hex(make_artifact(BuildTask(task.schema, task.packs[vocabulary], files, has_quota=False)).data),
        )
        for vocabulary in vocabularies & task.packs.keys()
    }
    if same := next((each for each in conflicts if lost[each] & built), None):
        return replace(report, version=same)
    taken = f"devices have reported {task.history.name} {conflicts[-1]}, which the registry lost in a restore"
    if not task.stated:
        highest = Version.parse(conflicts[-1])
        free = check_version(str(highest.bump_major() if new_major else highest.bump_minor()))
        warning = f"{taken}, so this version is {free}; it could not be compared with {conflicts[-1]}"
        return replace(report, version=free, warnings=[*report.warnings, warning])
    if not vocabularies:
        warning = f"{taken}; they sent only its counters, so this content could not be compared with it"
        return replace(report, warnings=[*report.warnings, warning])
    if built:
        cause = "this content does not compile to what they ran, so it needs another number"
    else:
        cause = "add their vocabulary first, so that this content can be compared with what they ran"
    return replace(report, admitted=False, version=None, reason=f"{taken}: {cause}")
