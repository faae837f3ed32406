"""Token maps are built when a device first asks the cloud, and then go to every device with its vocabulary."""

import logging

from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncSession

from maskwire.token_map import attachment_name
from registry import jobs
from registry.tables.fleet import Attachment, Device, Vocabulary
from registry.uplink import admission

log = logging.getLogger(__name__)


class TokenMapOrder(jobs.Order, frozen=True, tag="token_map"):
    priority = 10

    local_id: int
    remote_id: int


async def want(session: AsyncSession, device: Device, remote_name: str) -> str | None:
    """The fingerprint of the cloud's vocabulary, if the registry has it. Orders the device's map if there is none."""
    named = select(Vocabulary).where((Vocabulary.fingerprint == remote_name) | (Vocabulary.name == remote_name))
    if len(found := (await session.scalars(named)).all()) != 1:
        log.warning("MASKWIRE_CLOUD_VOCABULARY names %d vocabularies, so the cloud is asked for text", len(found))
        return None
    remote = found[0]
    local = await session.scalar(select(Vocabulary).where(Vocabulary.fingerprint == device.vocabulary))
    if local and local.id != remote.id:
        built = await session.get(Attachment, (local.id, attachment_name(remote.fingerprint)))
        # Once an hour, so that a job that fails is tried again, and one that waits is not piled on.
        if not built and await admission.count(session, f"token_map:{local.id}:{remote.id}", admission.HOUR) == 1:
            await jobs.submit(session, [TokenMapOrder(local.id, remote.id)])
    return remote.fingerprint
