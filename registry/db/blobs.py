"""Stores files by their SHA-256, together with the compressed forms and patches that are sent to devices."""

from sqlalchemy import LargeBinary, func, select, update
from sqlalchemy.ext.asyncio import AsyncSession

from maskwire.protocol.definitions import sha256_hex
from registry.db.database import insert_if_new
from registry.db.tables.fleet import BlobEncoding, StoredBlob

NO_BASE = ""


async def put_file(session: AsyncSession, data: bytes, compressed: bytes) -> str:
    """Store an artifact or a pack, and return its hash. Its compressed form is for a device that can use no patch."""
    sha256, compressed_sha256 = await _put(session, data), await _put(session, compressed)
    await insert_if_new(session, BlobEncoding, target=sha256, base=NO_BASE, finished=True, sha256=compressed_sha256)
    return sha256


async def put_patch(session: AsyncSession, base: str, target: str, patch: bytes | None) -> None:
    """Store a patch that was requested. None means that the compressed file is smaller than any patch."""
    sha256 = await _put(session, patch) if patch else None
    wanted = update(BlobEncoding).where(
        BlobEncoding.target == target, BlobEncoding.base == base, ~BlobEncoding.finished
    )
    await session.execute(wanted.values(finished=True, sha256=sha256))


async def read(session: AsyncSession, sha256: str) -> bytes:
    """Return a blob that is known to exist."""
    return (await session.scalars(select(StoredBlob.data).where(StoredBlob.sha256 == sha256))).one()


async def read_part(session: AsyncSession, sha256: str, offset: int, length: int) -> bytes | None:
    """Return a range of a blob's bytes, or None if there is no such blob."""
    part = func.substr(StoredBlob.data, offset + 1, length, type_=LargeBinary)
    return await session.scalar(select(part).where(StoredBlob.sha256 == sha256))


async def compressed_size(session: AsyncSession, target: str) -> int:
    query = select(StoredBlob.size).join(BlobEncoding, BlobEncoding.sha256 == StoredBlob.sha256)
    return (await session.scalars(query.where(BlobEncoding.target == target, BlobEncoding.base == NO_BASE))).one()


async def _put(session: AsyncSession, data: bytes) -> str:
    sha256 = sha256_hex(data)
    await insert_if_new(session, StoredBlob, sha256=sha256, size=len(data), data=data)
    return sha256
