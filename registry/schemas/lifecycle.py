"""Changes after publishing: setting a schema's compatibility mode, and deprecating or deleting a version.

Each function takes the fleet's lock before it reads, so it cannot overlap a publish or a rollout.
"""

import semver
from sqlalchemy.ext.asyncio import AsyncSession

from maskwire.resources.checks import Mode
from maskwire.resources.schemas import check_subject
from registry.auth import audit
from registry.db import revisions
from registry.db.database import insert_if_new
from registry.db.tables.base import now
from registry.db.tables.schemas import Schema, Version
from registry.db.team_rows import acting_for, acting_team
from registry.errors import ConflictError
from registry.schemas import examples, references, usage, versions

_MAX_REFERRERS_SHOWN = 5


class VersionInUseError(ConflictError):
    """A version cannot be deleted, because another schema, a device or a rollout needs it."""


async def set_mode(session: AsyncSession, actor: str, name: str, mode: Mode | None) -> None:
    """Sets the compatibility mode; None means the default. The schema need not have a version yet."""
    await revisions.lock(session)
    await insert_if_new(session, Schema, name=check_subject(name))
    schema = await versions.find_schema(session, name, deleted=True)
    if schema.mode != mode:
        before, schema.mode = versions.mode_of(schema), mode
        schema.revision += 1
        audit.record(session, actor, "schema.mode", name, before=before, mode=versions.mode_of(schema))


async def deprecate(session: AsyncSession, actor: str, name: str, version: str, deprecation: str | None) -> None:
    """Sets the version's deprecation notice; None removes it."""
    await revisions.lock(session)
    row = await versions.find_version(session, await versions.find_schema(session, name), version)
    if row.deprecation != deprecation:
        row.deprecation = deprecation
        if deprecation:
            audit.record(session, actor, "version.deprecate", name, version=version, deprecation=deprecation)
        else:
            audit.record(session, actor, "version.undeprecate", name, version=version)


async def delete(session: AsyncSession, actor: str, name: str, version: str | None) -> list[Version]:
    """Hides one version, or all if `version` is None. The rows stay, so no id or number is ever reused."""
    await revisions.lock(session)
    schema = await versions.find_schema(session, name)
    live = [row for row in await versions.all_of(session, schema) if not row.deleted_at]
    to_delete = live if version is None else [await versions.find_version(session, schema, version)]
    left = [row.version for row in live if version not in (None, row.version)]
    if need := await _why_needed(session, schema, to_delete, is_all=not left):
        raise VersionInUseError(f"{name if version is None else f'{name} {version}'} cannot be deleted: {need}")
    with acting_for(None):
        await usage.withdraw(session, [row.id for row in to_delete])
    await examples.remove(session, [row.id for row in to_delete])
    for row in to_delete:
        row.deleted_at = now()
        audit.record(session, actor, "version.delete", name, version=row.version)
    schema.latest, schema.revision = max(left, key=semver.Version.parse, default=None), schema.revision + 1
    if not left:
        schema.deployed_revision = None
    return to_delete


async def _why_needed(session: AsyncSession, schema: Schema, to_delete: list[Version], *, is_all: bool) -> str | None:
    numbers = [row.version for row in to_delete]
    if referrers := await references.referrers(session, [row.id for row in to_delete]):
        named = ", ".join(f"{name} {version}" for _, name, version in referrers[:_MAX_REFERRERS_SHOWN])
        more = len(referrers) - _MAX_REFERRERS_SHOWN
        return f"it is referred to by {named}" + (f" and {more:,} more" if more > 0 else "")
    # What the caller cannot see needs the version just as much.
    team = acting_team()
    with acting_for(None):
        if team and await references.referrers(session, [row.id for row in to_delete]):
            return f"a schema outside the team {team} refers to it"
        devices = await usage.count_devices_needing(session, schema.name, numbers)
    if devices:
        return "1 device still needs it" if devices == 1 else f"{devices:,} devices still need it"
    # Deleting it would be a rollback that no one asked for.
    if not is_all and (await usage.rolled_out(session, [schema.id])).get(schema.id) in numbers:
        return "it is rolled out, so the next device would get it; roll out another version first"
    return None
