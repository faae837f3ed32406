"""Chooses how a device downloads each file, and queues jobs for the patches that do not exist yet."""

from datetime import timedelta

from msgspec.structs import replace
from sqlalchemy import case, exists, select
from sqlalchemy.ext.asyncio import AsyncSession

from maskwire.protocol.definitions import MAX_INLINE_BYTES
from maskwire.protocol.messages import BSDIFF4, ZLIB, Blob, DesiredFile, Transfer
from registry import jobs
from registry.db import blobs
from registry.db.database import insert_if_new
from registry.db.tables.base import now
from registry.db.tables.fleet import BlobEncoding, Build, StoredBlob
from registry.db.tables.schemas import VersionFile

# A busy or absent worker delays an update by no more than this; after it, devices get the whole file.
PATCH_WAIT = timedelta(seconds=20)


class TransferPlanner:
    """Looks up transfers within one transaction. It caches them, because most devices need the same ones."""

    def __init__(self, session: AsyncSession) -> None:
        self._session = session
        self._cache: dict[tuple[str, str | None], DesiredFile | None] = {}

    async def file(self, target: Blob, base: str | None) -> DesiredFile | None:
        """Returns `target` with any patch from `base`, and then whole. Returns None while the patch is being made."""
        if (target.sha256, base) not in self._cache:
            self._cache[target.sha256, base] = await self._look_up(target, base)
        return self._cache[target.sha256, base]

    async def _look_up(self, target: Blob, base: str | None) -> DesiredFile | None:
        small = case((StoredBlob.size <= MAX_INLINE_BYTES, StoredBlob.data))
        rows = await self._session.execute(
            select(BlobEncoding, StoredBlob.size, small)
            .outerjoin(StoredBlob, StoredBlob.sha256 == BlobEncoding.sha256)
            .where(BlobEncoding.target == target.sha256, BlobEncoding.base.in_([blobs.NO_BASE, base or blobs.NO_BASE]))
            .order_by(BlobEncoding.base.desc())
        )
        transfers, bases = [], set()
        for encoding, size, data in rows:
            bases.add(encoding.base)
            if encoding.sha256:
                kind = BSDIFF4 if encoding.base else ZLIB
                transfers.append(Transfer(kind, Blob(encoding.sha256, size), encoding.base or None, data))
            elif not encoding.finished and now() < encoding.created_at + PATCH_WAIT:
                return None
        if base and base not in bases and await self._request_patch(base, target.sha256):
            return None
        return DesiredFile(target, tuple(transfers))

    async def _request_patch(self, base: str, target: str) -> bool:
        # A device may hold a file that this database never held, after a restore.
        is_known = exists().where(Build.sha256 == base) | exists().where(VersionFile.sha256 == base)
        if not await self._session.scalar(select(is_known)):
            return False
        if await insert_if_new(self._session, BlobEncoding, target=target, base=base, finished=False):
            await jobs.submit(self._session, [jobs.PatchJob(base, target)])
        return True


def limit_inline(file: DesiredFile, room: int) -> tuple[DesiredFile, int]:
    """Keeps inline data only for the best transfer, and only if it fits in `room`. Also returns the room left."""
    best, *others = file.transfers
    if best.inline is not None and len(best.inline) > room:
        best = replace(best, inline=None)
    transfers = (best, *(replace(transfer, inline=None) for transfer in others))
    return DesiredFile(file.blob, transfers), room - len(best.inline or b"")
