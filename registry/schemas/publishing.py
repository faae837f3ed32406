"""The database steps of publishing a schema. `registry.jobs.publishing` runs them in order."""

from collections.abc import Sequence

import msgspec
import semver
from sqlalchemy import func, select, update
from sqlalchemy.ext.asyncio import AsyncSession

from maskwire.protocol.definitions import check_name, check_version, one_line
from maskwire.resources.checks import CheckReport, OutdatedBase
from maskwire.resources.origin import SchemaOrigin
from maskwire.resources.schemas import check_subject
from maskwire.tasks import PreparedFiles
from maskwire.versioning.history import FileHashes, PastVersion, VersionConflictError, VersionHistory
from maskwire.versioning.submission import SchemaText, SubmittedSchema
from registry.auth import audit, teams
from registry.db import revisions
from registry.db.database import insert_if_new
from registry.db.tables.models import StoredModel
from registry.db.tables.schemas import Schema, Version
from registry.errors import ConflictError
from registry.schemas import examples, references, usage, versions

# The base of a draft that started from no version. A job whose base is None does not know, and is not checked.
NO_BASE = ""


def check_name_and_version(name: str, *numbers: str | None) -> None:
    teams.check_owns(check_subject(name))
    for number in numbers:
        if number is not None:
            check_version(number)


async def check_new_name(session: AsyncSession, name: str) -> None:
    """Refuses a name that devices do not accept, unless a Confluent client has already created that schema."""
    if await versions.lookup(session, name) is None:
        await _check_not_a_model(session, check_name(name))


async def _check_not_a_model(session: AsyncSession, name: str) -> None:
    """Commands such as `rollback` take a schema's name or a model's, so no name may mean both."""
    if await session.scalar(select(StoredModel.id).filter_by(name=name, deleted_at=None)):
        raise ConflictError(f"{name} is a model's name: give the schema another")


async def precheck(
    session: AsyncSession, name: str, schema: SubmittedSchema, stated: str | None, files: FileHashes | None = None
) -> str | None:
    """Makes the checks that need no compiler. Returns the version that has this schema and these files."""
    check_name_and_version(name, stated)
    await check_new_name(session, name)
    await references.resolve(session, schema)
    history = await read_history(session, name, with_devices=False)
    try:
        return history.find_duplicate(schema.sha256, stated, files)
    except VersionConflictError as error:
        raise ConflictError(str(error)) from error


def refuse_unseen(report: CheckReport, history: VersionHistory, stated: str | None) -> CheckReport:
    """Returns a refusal if a draft with `NO_BASE` would follow a version, because it could drop its fields."""
    followed = history.examples_source(stated)
    if history.base != NO_BASE or followed is None or not report.admitted or report.step == "none":
        return report
    reason = (
        f"{history.name} {followed.version} already exists, and this draft did not start from it: choose another name, "
        f"or check the changes and then use {followed.version} as the base"
    )
    return CheckReport(
        admitted=False,
        reason=reason,
        mode=report.mode,
        previous=report.previous,
        changes=report.changes,
        outdated=OutdatedBase(NO_BASE, followed.version),
    )


async def read_history(session: AsyncSession, name: str, *, with_devices: bool = True) -> VersionHistory:
    """Returns what the publishing rules need to know about a schema. It has no versions if the schema is new."""
    # The revision is read first. Any later change raises it, which makes `allocate` return False.
    if (schema := await versions.lookup(session, name)) is None:
        return VersionHistory(name, versions.mode_of(None), [])
    running = await usage.device_counts(session, name) if with_devices else {}
    query = select(Version.id, Version.version, Version.sha256, Version.deleted_at).where(
        Version.schema_id == schema.id
    )
    rows = (await session.execute(query.order_by(Version.ordinal))).all()
    files = await examples.hashes_by_version(session, schema.id)
    past = [
        PastVersion(version, sha256, bool(deleted_at), running.get(version, 0), files[version_id])
        for version_id, version, sha256, deleted_at in rows
    ]
    return VersionHistory(name, versions.mode_of(schema), past, schema.revision)


async def read_sources(session: AsyncSession, name: str, wanted: Sequence[str]) -> dict[str, SchemaText]:
    """Returns the text and the references of each wanted version, by its number."""
    query = select(Version.id, Version.version).join(Schema).where(Schema.name == name, Version.version.in_(wanted))
    names = dict((await session.execute(query)).all())
    return {names[version_id]: source for version_id, source in (await references.sources(session, names)).items()}


async def allocate(
    session: AsyncSession,
    schema: SubmittedSchema,
    prepared: PreparedFiles,
    history: VersionHistory,
    report: CheckReport,
    actor: str,
    reason: str | None,
    origin: SchemaOrigin | None,
) -> bool:
    """Adds the version that `report` allows. Returns False if the schema has changed since `history` was read."""
    assert report.version is not None
    await revisions.lock(session)
    # Resolve again under the lock, so that nothing can delete a referenced version before this commits.
    resolved = await references.resolve(session, schema)
    await _check_not_a_model(session, history.name)
    await insert_if_new(session, Schema, name=history.name)
    live = [past.version for past in history.versions if not past.deleted]
    changed = await session.execute(
        update(Schema)
        .where(Schema.name == history.name, Schema.revision == history.revision)
        .values(revision=history.revision + 1, latest=max([*live, report.version], key=semver.Version.parse))
        .returning(Schema.id, Schema.ordinal_floor)
    )
    if (found := changed.first()) is None:
        return False
    last_ordinal = await session.scalar(select(func.max(Version.ordinal)).where(Version.schema_id == found.id))
    breaks = one_line(report.reason) if report.step == "major" or any(f.blocking for f in report.findings) else None
    row = Version(
        schema_id=found.id,
        # Confluent's clients cache a version by its ordinal, so a restore raises the floor to skip the lost ones.
        ordinal=max(last_ordinal or 0, found.ordinal_floor or 0) + 1,
        version=report.version,
        sha256=schema.sha256,
        text=schema.text,
        settings=schema.settings,
        warnings=report.warnings,
        title=schema.title,
        words=schema.words,
        language=origin.language if origin else None,
        origin=msgspec.json.encode(origin) if origin else None,
        previous=report.previous,
        step=report.step,
        reason=reason,
        breaks=breaks,
        published_by=actor,
    )
    session.add(row)
    await session.flush()
    references.store(session, row.id, resolved)
    await examples.store(session, row.id, prepared)
    facts: dict[str, object] = {
        "version": row.version,
        "step": row.step,
        "mode": history.mode,
        "reason": row.reason,
        "breaks": breaks,
    }
    facts["examples"] = prepared.example_count or None
    facts["adapters"] = ", ".join(each.details.base_name for each in prepared.files.values() if each.details) or None
    audit.record(session, actor, "version.publish", history.name, **{k: v for k, v in facts.items() if v is not None})
    return True
