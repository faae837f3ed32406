"""Reads what a job learns from: the newest version of its major, that version's examples, and the reviewed cases."""

import asyncio
import hashlib
from typing import NamedTuple

import semver
from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncSession

from maskwire.jsontools import jsontext
from maskwire.labels.examples import Example
from maskwire.settings import Settings
from maskwire.versioning.submission import SchemaText
from registry.db.tables.schemas import Version
from registry.db.tables.training import TrainingJob
from registry.db.team_rows import acting_for
from registry.errors import ConflictError
from registry.review import teaching
from registry.schemas import references

_HASH_BYTES = 16


class TrainingInput(NamedTuple):
    """What to train on. `chosen` is for the job's column of that name, and `deleted` has the deleted cases' hashes."""

    version: Version
    schema: SchemaText
    examples: list[Example]
    stopped: list[str]
    chosen: bytes
    deleted: set[str]


async def newest_of_major(session: AsyncSession, version: Version) -> Version:
    """Returns the version that a patch of `version` would follow."""
    major = Version.version.startswith(f"{semver.Version.parse(version.version).major}.")
    live = select(Version).where(Version.schema_id == version.schema_id, major, Version.deleted_at.is_(None))
    if not (rows := (await session.scalars(live)).all()):
        raise ConflictError(f"the version {version.version} was deleted")
    return max(rows, key=lambda row: semver.Version.parse(row.version))


async def read(session: AsyncSession, job: TrainingJob, chosen: bytes | None) -> TrainingInput:
    """Returns the input that was `chosen` before. If any of it has changed or gone, returns all that there is now."""
    version = await newest_of_major(session, await session.get_one(Version, job.version_id))
    schema = (await references.sources(session, [version.id]))[version.id]
    with acting_for(job.team):
        found = await teaching.training_set(session, version)
    deleted = await teaching.deleted_hashes(session, version.schema_id)

    def choose() -> TrainingInput:
        examples = {_hash(each.to_json()): each for each in found.examples}
        stopped, own = {_hash(text): text for text in found.stopped}, _hash(version.id)
        keys = [(chosen or b"")[start : start + _HASH_BYTES] for start in range(0, len(chosen or b""), _HASH_BYTES)]
        if not keys or not {*keys} <= {own, *examples, *stopped}:
            keys = [own, *examples, *stopped]
        kept = [examples[key] for key in keys if key in examples], [stopped[key] for key in keys if key in stopped]
        return TrainingInput(version, schema, *kept, b"".join(keys), deleted)

    return await asyncio.to_thread(choose)


async def may_show_examples(session: AsyncSession, schema_id: int) -> bool:
    """Returns whether the cloud may see examples. They outlive their version, so every version must allow it."""
    stored = await session.scalars(select(Version.settings).where(Version.schema_id == schema_id))
    return all(
        each.privacy.cloud_completion and not (each.privacy.private or each.upload_cases)
        for each in map(Settings.parse, stored)
    )


def _hash(value: object) -> bytes:
    return hashlib.sha256(jsontext.dumps(value).encode()).digest()[:_HASH_BYTES]
