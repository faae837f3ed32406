"""Bytes named by their SHA-256, and the encodings in which they are sent."""

from sqlalchemy import LargeBinary, func, select, update
from sqlalchemy.ext.asyncio import AsyncSession

from maskwire.protocol import digest_of
from registry.database import insert_if_new
from registry.errors import NotFound
from registry.tables.fleet import Encoding, StoredBlob

WHOLE = ""


async def put_file(session: AsyncSession, data: bytes, compressed: bytes) -> str:
    """Stores an artifact or a pack with its compressed form, so every file can always be sent whole."""
    sha256, compressed_sha256 = await _put(session, data), await _put(session, compressed)
    await insert_if_new(session, Encoding, target=sha256, base=WHOLE, finished=True, sha256=compressed_sha256)
    return sha256


async def put_patch(session: AsyncSession, base: str, target: str, patch: bytes | None) -> None:
    sha256 = await _put(session, patch) if patch else None
    wanted = update(Encoding).where(Encoding.target == target, Encoding.base == base, ~Encoding.finished)
    await session.execute(wanted.values(finished=True, sha256=sha256))


async def read(session: AsyncSession, sha256: str) -> bytes:
    return (await session.scalars(select(StoredBlob.data).where(StoredBlob.sha256 == sha256))).one()


async def find(session: AsyncSession, sha256: str) -> bytes:
    """`read`, for a name that a user gives."""
    query = select(StoredBlob.data).where(StoredBlob.sha256 == sha256)
    if not sha256.isalnum() or (data := await session.scalar(query)) is None:
        raise NotFound(f"there is no blob {sha256[:64]!r}")
    return data


async def read_part(session: AsyncSession, sha256: str, offset: int, length: int) -> bytes | None:
    part = func.substr(StoredBlob.data, offset + 1, length, type_=LargeBinary)
    return await session.scalar(select(part).where(StoredBlob.sha256 == sha256))


async def whole_size(session: AsyncSession, target: str) -> int:
    query = select(StoredBlob.size).join(Encoding, Encoding.sha256 == StoredBlob.sha256)
    return (await session.scalars(query.where(Encoding.target == target, Encoding.base == WHOLE))).one()


async def _put(session: AsyncSession, data: bytes) -> str:
    sha256 = digest_of(data)
    await insert_if_new(session, StoredBlob, sha256=sha256, size=len(data), data=data)
    return sha256
