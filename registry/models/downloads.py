"""Decides who may download a model's file, and which of its bytes a request asks for."""

import re

from sqlalchemy import exists, select
from sqlalchemy.ext.asyncio import AsyncSession

from registry.db.tables.fleet import Deployment, Device
from registry.db.tables.models import StoredModel
from registry.db.tables.rollouts import IS_OF_MODEL, RolloutRecord
from registry.db.team_rows import acting_for
from registry.errors import NotFoundError
from registry.fleet import devices
from registry.models.entries import IS_LIVE


async def check_offered(session: AsyncSession, device: Device, sha256: str) -> None:
    """A device may download what its desired state names, and what it still runs, in case it finds that damaged."""
    state = devices.current_state(device)
    if state and any(model and model.sha256 == sha256 for model in state.models.values()):
        return
    record = RolloutRecord
    still_runs = exists().where(record.device_number == device.number, record.closed_at.is_(None), IS_OF_MODEL)
    if not (sha256.isalnum() and await session.scalar(select(still_runs.where(record.sha256 == sha256)))):
        raise NotFoundError(f"this device was not sent the model file {sha256[:64]!r}")


async def check_visible(session: AsyncSession, sha256: str) -> None:
    """A team may download its own models, and those that are sent to its devices."""
    if re.fullmatch("[0-9a-f]{64}", sha256):
        is_stored = select(exists().where(StoredModel.sha256 == sha256, IS_LIVE))
        if await session.scalar(is_stored):
            return
        if await session.scalar(select(exists().where(Deployment.desired_sha256 == sha256))):
            with acting_for(None):
                if await session.scalar(is_stored):
                    return
    raise NotFoundError(f"there is no model file {sha256[:64]!r}")


def requested_range(header: str, size: int) -> range | None:
    """Reads a Range header. None means the whole file, and an empty range one that the file cannot satisfy.

    As RFC 9110 allows, a header with several ranges, or one that is not well formed, is ignored.
    """
    if not (match := re.fullmatch(r"bytes=([0-9]{0,20})-([0-9]{0,20})", header.strip(), re.IGNORECASE)):
        return None
    first, last = (int(each) if each else None for each in match.groups())
    if first is None:
        return None if last is None else range(max(0, size - last), size)
    if last is not None and last < first:
        return None
    return range(first, size if last is None else min(last + 1, size))
