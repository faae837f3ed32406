"""Schemas and their immutable versions."""

from collections.abc import Sequence
from typing import Any

import msgspec
import semver
from sqlalchemy import select, update
from sqlalchemy.ext.asyncio import AsyncSession

from maskwire import jsontext
from maskwire.errors import SchemaError
from maskwire.protocol import MAX_SETTINGS_BYTES, check_name, check_version, digest_of
from maskwire.resources.core import Page
from maskwire.resources.fleet import BuildInfo
from maskwire.resources.schemas import SchemaInfo, VersionDetail, VersionInfo
from registry import builds, fleet, jobs
from registry.database import insert_if_new, page
from registry.errors import NotFound
from registry.history import History
from registry.tables.fleet import Rollout, RolloutState, Vocabulary
from registry.tables.jobs import Job
from registry.tables.schemas import Schema, Version


async def request_publish(session: AsyncSession, name: str, schema: object, stated: str | None) -> Job:
    """Refuses at once what needs no compiler to refuse; the job decides the rest."""
    check_name(name)
    if stated is not None:
        check_version(stated)
    if not isinstance(schema, dict | bool):
        raise SchemaError("a schema must be an object or a boolean")
    settings_of(schema)
    text = jsontext.dumps(schema)
    (await read_history(session, name)).version_for(digest_of(text.encode()), stated)
    return (await jobs.submit(session, [jobs.PublishOrder(name, text, stated)]))[0]


def settings_of(schema: object) -> dict[str, Any]:
    """The schema's `x-maskwire` object, as it travels in every desired state."""
    settings = schema.get("x-maskwire", {}) if isinstance(schema, dict) else {}
    text = jsontext.dumps(settings).encode()
    if len(text) > MAX_SETTINGS_BYTES:
        raise SchemaError(f"x-maskwire takes {len(text)} bytes; the limit is {MAX_SETTINGS_BYTES}", "/x-maskwire")
    try:
        return msgspec.json.decode(text, type=dict[str, Any])
    except msgspec.DecodeError as error:
        raise SchemaError(f"x-maskwire must be an object of settings: {error}", "/x-maskwire") from error


async def read_history(session: AsyncSession, name: str) -> History:
    rows = await session.execute(select(Version.version, Version.sha256).join(Schema).where(Schema.name == name))
    return History(name, dict(rows.all()))


async def allocate(
    session: AsyncSession, history: History, version: str, text: str, settings: dict[str, Any], warnings: Sequence[str]
) -> bool:
    """Adds the version, unless the schema has gained one since `history` was read."""
    await fleet.lock(session)
    count = len(history.versions)
    after = {"versions": count + 1, "latest": max([*history.versions, version], key=semver.Version.parse)}
    if count == 0:
        won = await insert_if_new(session, Schema, name=history.name, **after)
    else:
        unchanged = update(Schema).where(Schema.name == history.name, Schema.versions == count)
        won = await session.scalar(unchanged.values(after).returning(Schema.id)) is not None
    if won:
        row = Version(
            schema_id=(await find_schema(session, history.name)).id,
            ordinal=count + 1,
            version=version,
            sha256=digest_of(text.encode()),
            text=text,
            settings=settings,
            warnings=list(warnings),
        )
        session.add(row)
    return won


async def build_for_all_vocabularies(session: AsyncSession, name: str, version: str, parent_id: int) -> None:
    row = await find_version(session, await find_schema(session, name), version)
    orders = [jobs.BuildOrder(row.id, vocabulary) for vocabulary in await session.scalars(select(Vocabulary.id))]
    await jobs.submit(session, orders, parent_id=parent_id)


async def find_schema(session: AsyncSession, name: str) -> Schema:
    if (schema := await session.scalar(select(Schema).where(Schema.name == check_name(name)))) is None:
        raise NotFound(f"there is no schema named {name!r}")
    return schema


async def find_version(session: AsyncSession, schema: Schema, version: str) -> Version:
    query = select(Version).where(Version.schema_id == schema.id, Version.version == check_version(version))
    if (row := await session.scalar(query)) is None:
        raise NotFound(f"{schema.name} has no version {version}; its latest is {schema.latest}")
    return row


async def read_text(session: AsyncSession, version_id: int) -> str:
    return (await session.scalars(select(Version.text).where(Version.id == version_id))).one()


async def list_schemas(session: AsyncSession, after: int, limit: int) -> Page[SchemaInfo]:
    rows, cursor = await page(session, select(Schema), Schema.id, after, limit)
    standing = await session.scalars(
        select(Rollout)
        .where(Rollout.schema_id.in_([row.id for row in rows]), Rollout.state != RolloutState.ROLLED_BACK)
        .order_by(Rollout.id)
    )
    rolled_out = {rollout.schema_id: rollout.version.version for rollout in standing}
    return Page([SchemaInfo(row.name, row.versions, row.latest, rolled_out.get(row.id)) for row in rows], cursor)


async def list_versions(session: AsyncSession, name: str, after: int, limit: int) -> Page[VersionInfo]:
    schema = await find_schema(session, name)
    query = select(Version).where(Version.schema_id == schema.id)
    rows, cursor = await page(session, query, Version.ordinal, after, limit)
    built = await builds.describe(session, [row.id for row in rows])
    return Page([_info(name, row, built[row.id]) for row in rows], cursor)


async def describe(session: AsyncSession, name: str, version: str) -> VersionDetail:
    schema = await find_schema(session, name)
    row = await find_version(session, schema, schema.latest if version == "latest" else version)
    info = _info(name, row, (await builds.describe(session, [row.id]))[row.id])
    return VersionDetail(**msgspec.structs.asdict(info), schema=msgspec.Raw(await read_text(session, row.id)))


def _info(name: str, row: Version, built: list[BuildInfo]) -> VersionInfo:
    return VersionInfo(row.id, name, row.version, row.ordinal, row.sha256, row.created_at, row.warnings, built)
