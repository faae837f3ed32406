"""Stores and reads a version's examples and adapters: the files that devices get with its artifact."""

import asyncio
from collections import defaultdict
from collections.abc import Collection, Mapping

import msgspec
from sqlalchemy import delete, select
from sqlalchemy.ext.asyncio import AsyncSession

from maskwire.labels.examples import Example, parse_examples
from maskwire.protocol.definitions import EXAMPLES
from maskwire.resources.schemas import AdapterDetails
from maskwire.tasks import PreparedFiles
from maskwire.versioning.history import FileHashes
from registry.db import blobs
from registry.db.tables.schemas import Version, VersionFile


async def store(session: AsyncSession, version_id: int, prepared: PreparedFiles) -> None:
    """Gives a new version its files. The caller holds the fleet's lock."""
    for kind, file in prepared.files.items():
        sha256 = await blobs.put_file(session, file.data, file.compressed)
        details = msgspec.json.encode(file.details) if file.details else None
        session.add(
            VersionFile(version_id=version_id, kind=kind, sha256=sha256, item_count=file.count, details=details)
        )


async def read_files(session: AsyncSession, version_id: int) -> dict[str, bytes]:
    """Returns the content of each of a version's files, by kind."""
    rows = (await files_of(session, [version_id]))[version_id]
    return {kind: await blobs.read(session, row.sha256) for kind, row in sorted(rows.items())}


async def hashes_by_version(session: AsyncSession, schema_id: int) -> dict[int, FileHashes]:
    """Returns the hashes of the files of each version of a schema, by the version's id."""
    query = select(VersionFile.version_id, VersionFile.kind, VersionFile.sha256).join(Version)
    found = defaultdict[int, FileHashes](tuple)
    rows = await session.execute(query.where(Version.schema_id == schema_id))
    for version_id, kind, sha256 in sorted(rows):
        found[version_id] += ((kind, sha256),)
    return found


def adapters_among(files: Mapping[str, VersionFile]) -> list[AdapterDetails]:
    return [msgspec.json.decode(row.details, type=AdapterDetails) for _, row in sorted(files.items()) if row.details]


async def read_bytes(session: AsyncSession, version_id: int) -> bytes:
    """Returns a version's examples as JSON Lines, which are empty if it has none."""
    row = await session.get(VersionFile, (version_id, EXAMPLES))
    return await blobs.read(session, row.sha256) if row else b""


async def load(session: AsyncSession, version_id: int) -> list[Example]:
    return await asyncio.to_thread(parse_examples, await read_bytes(session, version_id))


async def files_of(session: AsyncSession, version_ids: Collection[int]) -> dict[int, dict[str, VersionFile]]:
    """Returns the files of each version, by its id and then by kind."""
    found = defaultdict[int, dict[str, VersionFile]](dict)
    for row in await session.scalars(select(VersionFile).where(VersionFile.version_id.in_(version_ids))):
        found[row.version_id][row.kind] = row
    return found


async def remove(session: AsyncSession, version_ids: Collection[int]) -> None:
    """Forgets the files of deleted versions, because examples may hold personal data. Retention removes the bytes."""
    await session.execute(delete(VersionFile).where(VersionFile.version_id.in_(version_ids)))
