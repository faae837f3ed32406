"""Downloads blobs. A team may have its own schemas' files, and those that its devices can be sent."""

from sqlalchemy import exists, or_, select, union
from sqlalchemy.ext.asyncio import AsyncSession

from maskwire.resources.access import TEAM_LABEL
from registry.auth import teams
from registry.db.tables.fleet import (
    IS_IN_EFFECT,
    Attachment,
    BlobEncoding,
    Build,
    Deployment,
    Rollout,
    StoredBlob,
    StoredPack,
)
from registry.db.tables.schemas import Schema, Version, VersionFile
from registry.db.team_rows import acting_for, acting_team
from registry.errors import NotFoundError


async def download(session: AsyncSession, sha256: str) -> bytes:
    """Returns the blob whose hash a user gave. Raises NotFoundError if there is none, or the caller may not have it."""
    query = select(StoredBlob.data).where(StoredBlob.sha256 == sha256)
    if not (sha256.isalnum() and await _may_download(session, sha256)) or (data := await session.scalar(query)) is None:
        raise NotFoundError(f"there is no blob {sha256[:64]!r}")
    return data


async def _may_download(session: AsyncSession, sha256: str) -> bool:
    """A patch or a compressed file counts as the file that it makes."""
    if (team := acting_team()) is None:
        return True
    files = [sha256, *await session.scalars(select(BlobEncoding.target).where(BlobEncoding.sha256 == sha256))]
    if await session.scalar(
        select(or_(*(exists().where(kind.sha256.in_(files)) for kind in (StoredPack, Attachment))))
    ):
        return True
    holders = union(*(select(kind.version_id).where(kind.sha256.in_(files)) for kind in (Build, VersionFile)))
    with acting_for(None):
        named = select(Schema.name, Version.version).join(Version).where(Version.id.in_(holders))
        versions = (await session.execute(named)).all()
        selectors = await session.scalars(select(Rollout.labels).where(Rollout.version_id.in_(holders), IS_IN_EFFECT))
    if any(teams.prefix_of(name) == team for name, _ in versions):
        return True
    if any(team in selector.get(TEAM_LABEL, [team]) for selector in selectors):
        return True
    for name, version in versions:
        if await session.scalar(select(exists().where(Deployment.name == name, Deployment.desired_version == version))):
            return True
    return False
