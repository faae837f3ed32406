"""Resolves and stores references between versions. Each names an earlier version, so they form no cycle.

A team can refer to its own versions, and to those that they already refer to. So only a caller with no team can give a
team another's schema, by publishing the first reference to it.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from sqlalchemy import Select, select
from sqlalchemy.ext.asyncio import AsyncSession

from maskwire.errors import SchemaError
from maskwire.resources.schemas import SchemaReference
from maskwire.versioning.submission import MAX_REFERENCES, SchemaText, SubmittedSchema
from registry.db.tables.schemas import Schema, Version, VersionReference
from registry.db.team_rows import acting_for, acting_team


@dataclass(frozen=True)
class ResolvedReferences:
    """`targets` has the version id for every URI that a schema can reach; `direct` has the URIs that it names."""

    targets: dict[str, int]
    direct: set[str]
    warnings: list[str]


async def resolve(session: AsyncSession, schema: SubmittedSchema) -> ResolvedReferences:
    """Finds every version that the schema refers to, directly or not. Raises a SchemaError if one is missing."""
    resolved = ResolvedReferences({}, {pin.uri for pin, _ in schema.pins}, [])
    for pin, pointer in schema.pins:
        title = f"{pin.name} {pin.version}"
        query = select(Version).join(Schema).where(Schema.name == pin.name, Version.version == pin.version)
        target = await session.scalar(query) or await _already_referenced(session, query)
        if target is None and acting_team():
            raise SchemaError(f"the referenced {title} is not published in the team {acting_team()}", pointer)
        if target is None or target.deleted_at:
            raise SchemaError(f"the referenced {title} {'was deleted' if target else 'is not published'}", pointer)
        if target.deprecation:
            resolved.warnings.append(f"it refers to {title}, which is deprecated: {target.deprecation}")
        with acting_for(None):
            further = await session.scalars(select(VersionReference).where(VersionReference.version_id == target.id))
        for uri, target_id in [(pin.uri, target.id), *((row.uri, row.target_id) for row in further)]:
            if resolved.targets.setdefault(uri, target_id) != target_id:
                raise SchemaError(f"the reference {uri!r:.200} would mean two different versions", pointer)
        if len(resolved.targets) > MAX_REFERENCES:
            raise SchemaError(f"the schema refers to more than the limit of {MAX_REFERENCES} versions", pointer)
    return resolved


async def _already_referenced(session: AsyncSession, query: Select[Version]) -> Version | None:
    """Returns the version outside the caller's team that `query` selects, if the team already refers to it."""
    with acting_for(None):
        referring = query.join(VersionReference, VersionReference.target_id == Version.id)
        rows = await session.scalars(referring.with_only_columns(VersionReference.version_id))
    if not await session.scalar(select(Version.id).where(Version.id.in_(rows.all())).limit(1)):
        return None
    with acting_for(None):
        return await session.scalar(query)


def store(session: AsyncSession, version_id: int, resolved: ResolvedReferences) -> None:
    session.add_all(
        VersionReference(version_id=version_id, uri=uri, target_id=target_id, direct=uri in resolved.direct)
        for uri, target_id in resolved.targets.items()
    )


async def with_references(session: AsyncSession, schema: SubmittedSchema, resolved: ResolvedReferences) -> SchemaText:
    texts = await _texts(session, resolved.targets.values())
    return SchemaText(schema.text, {uri: texts[target] for uri, target in sorted(resolved.targets.items())})


async def sources(session: AsyncSession, version_ids: Collection[int]) -> dict[int, SchemaText]:
    """Returns the text and the references of each version, by its id."""
    query = select(VersionReference).where(VersionReference.version_id.in_(version_ids))
    with acting_for(None):
        rows = (await session.scalars(query)).all()
    texts = await _texts(session, {*version_ids, *(row.target_id for row in rows)})
    found = {version_id: SchemaText(texts[version_id], {}) for version_id in version_ids}
    # Sort in Python, because the database's collation must not affect the bytes of an artifact.
    for row in sorted(rows, key=lambda row: row.uri):
        found[row.version_id].references[row.uri] = texts[row.target_id]
    return found


async def direct(session: AsyncSession, version_ids: Collection[int]) -> dict[int, list[tuple[SchemaReference, int]]]:
    """Returns the direct references of each version, each with the ordinal of its target."""
    query = (
        select(VersionReference.version_id, VersionReference.uri, Schema.name, Version.version, Version.ordinal)
        .join(Version, Version.id == VersionReference.target_id)
        .join(Schema)
        .where(VersionReference.version_id.in_(version_ids), VersionReference.direct)
        .order_by(Version.id, VersionReference.uri)
    )
    with acting_for(None):
        rows = await session.execute(query)
    found: dict[int, list[tuple[SchemaReference, int]]] = {version_id: [] for version_id in version_ids}
    for version_id, uri, name, version, ordinal in rows:
        found[version_id].append((SchemaReference(uri, name, version), ordinal))
    return found


async def referrers(session: AsyncSession, version_ids: Collection[int]) -> Sequence[tuple[int, str, str]]:
    """Returns the id, name and number of each other undeleted version that refers to one of these directly."""
    is_direct = VersionReference.target_id.in_(version_ids) & VersionReference.direct
    referring = select(VersionReference.version_id).where(is_direct)
    rows = await session.execute(
        select(Version.id, Schema.name, Version.version)
        .join(Schema)
        .where(Version.id.in_(referring), Version.id.not_in(version_ids), Version.deleted_at.is_(None))
        .order_by(Version.id)
    )
    return [(version_id, name, version) for version_id, name, version in rows]


async def _texts(session: AsyncSession, version_ids: Collection[int]) -> dict[int, str]:
    with acting_for(None):
        rows = await session.execute(select(Version.id, Version.text).where(Version.id.in_([*version_ids])))
    return dict(rows.all())
