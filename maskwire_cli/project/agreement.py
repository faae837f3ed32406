"""Compares a registry's versions with those that the lock file records.

A registry knows a base only by its number. Another registry may have other content under that number, or a version
that the project has never seen, so only the lock file's hashes can show that a publish would drop someone's changes.
"""

from collections.abc import Mapping

import semver

from maskwire.resources.checks import CheckReport
from maskwire.resources.schemas import VersionInfo
from maskwire_cli.project.file import Project, ProjectEntry
from maskwire_cli.project.lock import ProjectLock


def find_disagreement(
    project: Project,
    lock: ProjectLock,
    entry: ProjectEntry,
    history: Mapping[str, VersionInfo],
    report: CheckReport,
    stated: str | None,
) -> str | None:
    """Returns why the project may not publish to this registry, whatever the registry's own `report` says."""
    if report.pointer is not None or report.outdated:
        return None
    known = lock.history(entry.name)
    if report.step == "none":
        same = history.get(report.version or "")
        if same is None or known.get(same.version, same.sha256) == same.sha256:
            return None
        return (
            f"this content is {entry.name} {same.version} in this registry, but {lock.path.name} has other content "
            "under that number; add the changes of both to the file, so that it gets a new number"
        )
    if (other := _followed(history, report.previous or stated)) is None or other.version == entry.base:
        return None
    # A version that changed only the examples or the adapters loses nothing, unless the project replaces those.
    keeps_files = not (entry.examples or entry.adapter)
    if known.get(other.version) == other.sha256 or (keeps_files and other.sha256 in known.values()):
        return None
    title = f"{entry.name} {other.version}"
    if other.version in known:
        fact = f"this registry's {title} has other content than {lock.path.name} records"
    else:
        fact = f"this registry has {title}, which {lock.path.name} does not record"
    return (
        f"{fact}, so publishing could drop its changes; pull the commit that published it, or add those changes and "
        f'set base = "{other.version}" in {project.path.name}'
    )


def _followed(history: Mapping[str, VersionInfo], previous: str | None) -> VersionInfo | None:
    """Returns the highest version of a major, up to `previous`, that is not deleted."""
    if previous is None or previous not in history:
        return None
    last = semver.Version.parse(previous)
    live = (semver.Version.parse(each.version) for each in history.values() if not each.deleted_at)
    return history.get(str(max((each for each in live if each.major == last.major and each <= last), default="")))
