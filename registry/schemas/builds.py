"""Stores and describes builds. A build is one version, compiled for one vocabulary by one compiler revision."""

import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass

import msgspec
from sqlalchemy import exists, select
from sqlalchemy.ext.asyncio import AsyncSession
from sqlalchemy.orm import aliased

from maskwire.resources.checks import WorstCase
from maskwire.resources.vocabularies import BuildInfo
from maskwire.tasks import BuiltArtifact
from registry.db import blobs, revisions
from registry.db.tables.fleet import BlobEncoding, Build, BuildState, Rollout, StoredBlob, StoredVocabulary
from registry.db.tables.rollouts import Pin
from registry.db.tables.schemas import Schema, Version

# A build's worst case is stored as the last of its warnings, where a replica of an older release shows it as text.
# Read that column only through `_split`. No real warning can pass for it: each ends with its place, in parentheses.
_WORST_CASE = "at worst, a token takes {} microseconds and a generation needs {} bytes"
_STORED_WORST_CASE = re.compile(_WORST_CASE.format(*[r"(\d+)"] * 2))


@dataclass(frozen=True)
class BuildKey:
    """The columns that identify a build."""

    version_id: int
    vocabulary_id: int
    format: int
    compiler_revision: str


async def is_ready(session: AsyncSession, key: BuildKey) -> bool:
    build = await _find(session, key)
    return build is not None and build.state == BuildState.READY


async def predates_quota(session: AsyncSession, version_id: int) -> bool:
    """Whether the version was built before builds had a quota. Devices may run it, so it stays exempt."""
    ready = select(Build.warnings).where(Build.version_id == version_id, Build.state == BuildState.READY)
    return any(_split(warnings)[1] is None for warnings in await session.scalars(ready))


async def title(session: AsyncSession, key: BuildKey) -> str:
    """Returns a name for messages, such as "ticket 1.0.0 for qwen"."""
    version = await session.get_one(Version, key.version_id)
    schema = await session.get_one(Schema, version.schema_id)
    vocabulary = await session.get_one(StoredVocabulary, key.vocabulary_id)
    return f"{schema.name} {version.version} for {vocabulary.name}"


async def record_success(session: AsyncSession, key: BuildKey, artifact: BuiltArtifact) -> None:
    """Stores the artifact as a ready build, unless the build is ready already."""
    if await _prepare_insert(session, key):
        sha256 = await blobs.put_file(session, artifact.data, artifact.compressed)
        stated = _WORST_CASE.format(artifact.worst_case.token_us, artifact.worst_case.memory_bytes)
        facts = {"states": artifact.states, "samples": artifact.samples, "warnings": [*artifact.warnings, stated]}
        session.add(Build(**asdict(key), state=BuildState.READY, sha256=sha256, **facts))


async def record_failure(session: AsyncSession, key: BuildKey, error: str) -> None:
    if await _prepare_insert(session, key):
        session.add(Build(**asdict(key), state=BuildState.FAILED, warnings=[], error=error))


async def describe(session: AsyncSession, version_ids: Sequence[int]) -> dict[int, list[BuildInfo]]:
    """Returns the builds of each version, by the version's id."""
    whole = aliased(StoredBlob)
    vocabulary = StoredVocabulary.fingerprint.label("vocabulary"), StoredVocabulary.name.label("vocabulary_name")
    rows = await session.execute(
        select(Build.__table__, *vocabulary, StoredBlob.size, whole.size.label("compressed_size"))
        .join(StoredVocabulary, StoredVocabulary.id == Build.vocabulary_id)
        .outerjoin(StoredBlob, StoredBlob.sha256 == Build.sha256)
        .outerjoin(BlobEncoding, (BlobEncoding.target == Build.sha256) & (BlobEncoding.base == blobs.NO_BASE))
        .outerjoin(whole, whole.sha256 == BlobEncoding.sha256)
        .where(Build.version_id.in_(version_ids))
        .order_by(Build.vocabulary_id, Build.id)
    )
    described: dict[int, list[BuildInfo]] = {version_id: [] for version_id in version_ids}
    for row in rows:
        build = msgspec.convert(row._asdict(), BuildInfo)
        build.warnings, build.worst_case = _split(build.warnings)
        described[row.version_id].append(build)
    return described


def _split(stored: list[str]) -> tuple[list[str], WorstCase | None]:
    found = _STORED_WORST_CASE.fullmatch(stored[-1]) if stored else None
    return (stored[:-1], WorstCase(int(found[1]), int(found[2]))) if found else (stored, None)


async def _find(session: AsyncSession, key: BuildKey) -> Build | None:
    return await session.scalar(select(Build).filter_by(**asdict(key)))


async def _prepare_insert(session: AsyncSession, key: BuildKey) -> bool:
    """Returns False if the build is ready, which is final. Otherwise deletes any failed attempt."""
    await revisions.lock(session)
    if (earlier := await _find(session, key)) is not None:
        if earlier.state == BuildState.READY:
            return False
        await session.delete(earlier)
        await session.flush()
    in_use = exists().where(Rollout.version_id == key.version_id) | exists().where(Pin.version_id == key.version_id)
    if await session.scalar(select(in_use)):
        await revisions.advance(session)
    return True
