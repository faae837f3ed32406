"""Stores and reads the examples of versions. They are one of a version's files, which devices get with its artifact."""

import asyncio
from collections import defaultdict
from collections.abc import Collection

from sqlalchemy import delete, select
from sqlalchemy.ext.asyncio import AsyncSession

from maskwire.labels.examples import Example, parse_examples
from maskwire.protocol.definitions import EXAMPLES
from maskwire.tasks import ExamplesFile
from registry.db import blobs
from registry.db.tables.schemas import VersionFile


async def store(session: AsyncSession, version_id: int, file: ExamplesFile) -> None:
    """Gives a new version its examples, if it has any. The caller holds the fleet's lock."""
    if file.data:
        sha256 = await blobs.put_file(session, file.data, file.compressed)
        session.add(VersionFile(version_id=version_id, kind=EXAMPLES, sha256=sha256, item_count=file.count))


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
