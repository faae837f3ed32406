"""Deletes reported cases for good. Their hashes stay, so that no device and no author can bring them back."""

import asyncio
from collections.abc import Collection

from sqlalchemy import delete, or_, select, update
from sqlalchemy.ext.asyncio import AsyncSession

from maskwire.protocol.definitions import EXAMPLES, check_device_id, sha256_hex
from maskwire.resources.uplink import DeletedCases
from registry.auth import audit
from registry.db import revisions
from registry.db.tables.evaluation import LabelledText, LabelUse
from registry.db.tables.schemas import Schema, Version, VersionFile
from registry.db.tables.uplink import ReviewCase
from registry.db.team_rows import acting_for
from registry.evaluation import labelled_texts, score_jobs
from registry.review import rows, teaching, verdicts
from registry.schemas import examples, versions

_HASHES = ReviewCase.source, ReviewCase.text_hash, ReviewCase.wording_hash
_ERASED = {"state": rows.DELETED, "report": b"", "document": b"", "label": None, "device": "", "confidence": 0}


async def delete_cases(session: AsyncSession, actor: str, name: str, only: int | str) -> DeletedCases:
    """Deletes the case with the id `only`, or all cases from that device, and every copy of their texts."""
    await revisions.lock(session)
    schema = await versions.find_schema(session, name, deleted=True)
    await score_jobs.lock(session, schema.id)
    if isinstance(only, int):
        is_chosen = ReviewCase.id == (await verdicts.find(session, schema, only)).id
    else:
        is_chosen = ReviewCase.device == check_device_id(only)
    own = ReviewCase.schema_id == schema.id, ReviewCase.state != rows.DELETED
    chosen = list(await session.scalars(select(ReviewCase.id).where(*own, is_chosen)))
    with acting_for(None):  # another team's device may have sent the same text
        is_copy = or_(*(each.in_(select(each).where(ReviewCase.id.in_(chosen)).correlate(None)) for each in _HASHES))
        erasing = update(ReviewCase).where(*own, is_copy).values(decided_by=actor, **_ERASED)
        erased = list(await session.scalars(erasing.returning(ReviewCase.text_hash)))
    hashes = set(erased)
    saved = await labelled_texts.matching(
        session, schema.id, list(LabelUse), lambda text: rows.text_hash(text) in hashes
    )
    await session.execute(delete(LabelledText).where(LabelledText.id.in_(saved)))
    schema.revision += 1  # so that a publish in progress reads the deleted cases again
    facts = {"case": only} if isinstance(only, int) else {"device": only}
    audit.record(session, actor, "review.delete", name, count=len(erased), **facts)
    return DeletedCases(len(erased), await _versions_with(session, schema, hashes))


async def count_in(session: AsyncSession, version: Version, hashes: Collection[str] | None = None) -> int:
    """Returns how many examples of a version have one of the hashes, by default those of all deleted cases."""
    hashes = await teaching.deleted_hashes(session, version.schema_id) if hashes is None else hashes
    found = await examples.load(session, version.id) if hashes else []
    return len(found) - len(await asyncio.to_thread(teaching.without, found, hashes))


async def has_learned_deleted(session: AsyncSession, schema_id: int, adapter: bytes) -> bool:
    """Returns whether an adapter is that of a version which has a deleted case among its examples."""
    sha256 = await asyncio.to_thread(sha256_hex, adapter)
    query = select(Version).join(VersionFile).where(Version.schema_id == schema_id, VersionFile.sha256 == sha256)
    return any([await count_in(session, each) for each in (await session.scalars(query)).all()])


async def _versions_with(session: AsyncSession, schema: Schema, hashes: Collection[str]) -> list[str]:
    query = select(Version, VersionFile.sha256).join(VersionFile).where(Version.schema_id == schema.id)
    holds: dict[str, bool] = {}  # by the file's hash, because many versions share one
    found = []
    for version, sha256 in await session.execute(query.where(VersionFile.kind == EXAMPLES).order_by(Version.ordinal)):
        if sha256 not in holds:
            holds[sha256] = await count_in(session, version, hashes) > 0
        found += [version.version] * holds[sha256]
    return found
