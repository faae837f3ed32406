"""Finds, lists and describes schemas and their versions. With `deleted`, a function includes deleted versions."""

from collections.abc import Sequence

import msgspec
from sqlalchemy import func, select
from sqlalchemy.ext.asyncio import AsyncSession

from maskwire.protocol.definitions import EXAMPLES, check_version
from maskwire.resources.checks import DEFAULT_MODE, Mode
from maskwire.resources.common import Page
from maskwire.resources.origin import SchemaOrigin
from maskwire.resources.schemas import SchemaInfo, VersionDetail, VersionInfo, check_subject
from registry.db.database import fetch_page
from registry.db.tables.schemas import Schema, Version
from registry.errors import NotFoundError
from registry.schemas import builds, examples, references, usage

LATEST = "latest"

_IS_LATEST = (Version.schema_id == Schema.id) & (Version.version == Schema.latest)


class UnknownSchemaError(NotFoundError):
    """No schema has the name, or all its versions are deleted."""


class UnknownVersionError(NotFoundError):
    """The schema has no such version, or it is deleted."""


async def lookup(session: AsyncSession, name: str) -> Schema | None:
    """Returns the schema's row, even if it has no versions, or None."""
    return await session.scalar(select(Schema).where(Schema.name == check_subject(name)))


async def find_schema(session: AsyncSession, name: str, *, deleted: bool = False) -> Schema:
    schema = await lookup(session, name)
    if schema is None or not (schema.latest or deleted):
        raise UnknownSchemaError(f"there is no schema named {name!r}")
    return schema


async def find_version(session: AsyncSession, schema: Schema, version: str, *, deleted: bool = False) -> Version:
    query = select(Version).where(Version.schema_id == schema.id, Version.version == check_version(version))
    if (row := await session.scalar(query)) is None:
        raise UnknownVersionError(f"{schema.name} has no version {version}; its latest is {schema.latest or 'deleted'}")
    if row.deleted_at and not deleted:
        raise UnknownVersionError(f"{schema.name} {version} was deleted on {row.deleted_at:%F}")
    return row


async def find(session: AsyncSession, name: str, version: str, *, deleted: bool = False) -> Version:
    """Returns the row of a version, which may be "latest"."""
    schema = await find_schema(session, name, deleted=deleted and version != LATEST)
    return await find_version(session, schema, str(schema.latest) if version == LATEST else version, deleted=deleted)


async def all_of(session: AsyncSession, schema: Schema) -> Sequence[Version]:
    """Returns all of the schema's versions, including deleted ones, in the order of publishing."""
    query = select(Version).where(Version.schema_id == schema.id).order_by(Version.ordinal)
    return (await session.scalars(query)).all()


def mode_of(schema: Schema | None) -> Mode:
    return Mode(schema.mode) if schema and schema.mode else DEFAULT_MODE


async def read_text(session: AsyncSession, version_id: int) -> str:
    return (await session.scalars(select(Version.text).where(Version.id == version_id))).one()


async def read_origin(session: AsyncSession, name: str, version: str, deleted: bool) -> SchemaOrigin:
    """Returns the source code that a version was converted from."""
    row = await find(session, name, version, deleted=deleted)
    if (origin := await session.scalar(select(Version.origin).where(Version.id == row.id))) is None:
        raise NotFoundError(f"{name} {row.version} has no source code, because it was published as JSON Schema")
    return msgspec.json.decode(origin, type=SchemaOrigin)


async def list_schemas(session: AsyncSession, after: int, limit: int, search: str, deleted: bool) -> Page[SchemaInfo]:
    """Returns a page of schemas. With `search`, only those whose latest version has every word of it."""
    query = select(Schema).outerjoin(Version, _IS_LATEST)
    for word in search.casefold().split():
        query = query.where(func.coalesce(Version.words, func.lower(Schema.name)).contains(word, autoescape=True))
    if not deleted:
        query = query.where(Schema.latest.is_not(None))
    rows, cursor = await fetch_page(session, query, Schema.id, after, limit)
    return Page(await _schema_infos(session, rows), cursor)


async def describe_schema(session: AsyncSession, name: str, *, deleted: bool = False) -> SchemaInfo:
    return (await _schema_infos(session, [await find_schema(session, name, deleted=deleted)]))[0]


async def list_versions(
    session: AsyncSession, name: str, after: int, limit: int, deleted: bool, *, newest_first: bool = False
) -> Page[VersionInfo]:
    query = select(Version).where(Version.schema_id == (await find_schema(session, name, deleted=deleted)).id)
    if not deleted:
        query = query.where(Version.deleted_at.is_(None))
    rows, cursor = await fetch_page(session, query, Version.ordinal, after, limit, newest_first=newest_first)
    return Page(await _version_infos(session, name, rows), cursor)


async def describe(session: AsyncSession, name: str, version: str, *, deleted: bool = False) -> VersionDetail:
    """Returns all that the API shows of one version."""
    row = await find(session, name, version, deleted=deleted)
    [info] = await _version_infos(session, name, [row])
    return VersionDetail(**msgspec.structs.asdict(info), schema=msgspec.Raw(await read_text(session, row.id)))


async def _schema_infos(session: AsyncSession, rows: Sequence[Schema]) -> list[SchemaInfo]:
    ids = [row.id for row in rows]
    live = select(Version.schema_id, func.count()).where(Version.schema_id.in_(ids), Version.deleted_at.is_(None))
    counts = dict((await session.execute(live.group_by(Version.schema_id))).all())
    latest = select(Schema.id, Version.title).join(Version, _IS_LATEST).where(Schema.id.in_(ids))
    titles = dict((await session.execute(latest)).all())
    deployed = await usage.rolled_out(session, ids)
    marked = select(Version.schema_id, Version.version).where(Version.schema_id.in_(ids), Version.deprecation != "")
    deprecated = {tuple(each) for each in await session.execute(marked)}

    def info(row: Schema) -> SchemaInfo:
        shown = row.latest, deployed.get(row.id)
        marks = [each for each in dict.fromkeys(shown) if each and (row.id, each) in deprecated]
        return SchemaInfo(row.name, titles.get(row.id), mode_of(row), counts.get(row.id, 0), *shown, marks)

    return [info(row) for row in rows]


async def _version_infos(session: AsyncSession, name: str, rows: Sequence[Version]) -> list[VersionInfo]:
    ids = [row.id for row in rows]
    built, pinned = await builds.describe(session, ids), await references.direct(session, ids)
    running, files = await usage.cached_device_counts(session, name), await examples.files_of(session, ids)

    def info(row: Version) -> VersionInfo:
        file = files[row.id].get(EXAMPLES)
        related = {
            "references": [reference for reference, _ in pinned[row.id]],
            "builds": built[row.id],
            "examples": file.item_count if file else 0,
            "examples_sha256": file.sha256 if file else None,
            "adapters": examples.adapters_among(files[row.id]),
        }
        # The other fields are the row's columns of the same names.
        return msgspec.convert(dict(vars(row), name=name, devices=running.get(row.version, 0), **related), VersionInfo)

    return [info(row) for row in rows]
