"""Stores the results that devices upload. They are kept for a set time, and the audit log records each read."""

import asyncio
import contextlib
import logging
from collections.abc import Sequence
from datetime import timedelta
from itertools import accumulate

from sqlalchemy import ColumnElement, delete, func, select
from sqlalchemy.ext.asyncio import AsyncSession

from maskwire.protocol.definitions import check_device_id, check_name, one_line
from maskwire.resources.access import TEAM_LABEL
from maskwire.resources.common import Page
from maskwire.resources.uplink import ResultInfo, Upload, UploadReceipt
from registry.auth import audit
from registry.db.database import DATABASE_ERRORS, Database, describe_error, fetch_page, insert_if_new
from registry.db.tables.base import now
from registry.db.tables.fleet import Device
from registry.db.tables.uplink import UploadedResult
from registry.errors import ConflictError, ForbiddenError, InvalidRequestError
from registry.review import receiving
from registry.settings import settings
from registry.uplink import policy

ROW_BYTES = 200  # counted for each result beside its document, so that tiny ones are limited too
MAX_PAGE_CHARS = 8 * 1024 * 1024
EXPIRY_SECONDS = 600

log = logging.getLogger(__name__)


async def store(session: AsyncSession, device: Device, uploads: Sequence[Upload]) -> UploadReceipt:
    """Store a batch of uploads. One that can never be accepted is refused, and does not hold back the others.

    An unknown version raises NotFoundError, so that the device keeps the batch: a restore may bring the version back.
    """
    refused, size, team = {}, 0, device.labels.get(TEAM_LABEL)
    await policy.add_usage(session, f"upload:{device.id}", policy.DAY, 0)  # locks the row, so batches take turns
    for upload in uploads:
        try:
            use: policy.Use = "upload_cases" if upload.case else "upload"
            await policy.require_allowed(session, device, upload.name, upload.version, use)
            document = await asyncio.to_thread(policy.compact_json, upload.document, "document")
            if upload.case:
                size += await receiving.receive(session, device, upload, upload.case, document) + ROW_BYTES
                continue
        except (ConflictError, ForbiddenError, InvalidRequestError) as error:
            refused[upload.key] = one_line(error)
            continue
        row = {"name": upload.name, "version": upload.version, "document": document, "made_at": upload.made_at}
        if await insert_if_new(session, UploadedResult, device=device.id, key=upload.key, team=team, **row):
            size += len(document.encode()) + ROW_BYTES
    what = "bytes of results a day for one device"
    limit = max(settings.results_mb_per_day * 10**6, size)  # or else a batch above the quota could never be sent
    await policy.spend_quota(session, f"upload:{device.id}", policy.DAY, limit, what, size)
    return UploadReceipt(refused)


async def expire(session: AsyncSession, days: int) -> None:
    await session.execute(delete(UploadedResult).where(UploadedResult.received_at < now() - timedelta(days=days)))


async def expire_until(database: Database, stop: asyncio.Event) -> None:
    """Delete the expired results and reported cases every EXPIRY_SECONDS, until `stop` is set."""
    while not stop.is_set():
        try:
            async with database.write() as session:
                await expire(session, settings.results_days)
                await receiving.expire(session, settings.review_days)
        except DATABASE_ERRORS as error:
            log.warning("cannot delete expired results: %s", describe_error(error))
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(stop.wait(), EXPIRY_SECONDS)


async def list_all(
    session: AsyncSession, actor: str, name: str | None, device: str | None, after: int, limit: int
) -> Page[ResultInfo]:
    """Return a page of results, oldest first. The page is shorter if its documents are large."""
    filters = _filters(name, device)
    lengths = select(func.length(UploadedResult.document)).where(*filters, UploadedResult.id > after)
    sizes = (await session.scalars(lengths.order_by(UploadedResult.id).limit(limit))).all()
    fitting = sum(total <= MAX_PAGE_CHARS for total in accumulate(sizes))
    limit = limit if fitting == len(sizes) else fitting
    rows, cursor = await fetch_page(session, select(UploadedResult).where(*filters), UploadedResult.id, after, limit)
    if rows:
        audit.record(session, actor, "result.read", name or "*", first=rows[0].id, last=rows[-1].id, count=len(rows))
    return Page(
        [ResultInfo(r.id, r.device, r.name, r.version, r.document, r.made_at, r.received_at) for r in rows], cursor
    )


async def delete_through(session: AsyncSession, actor: str, name: str | None, device: str | None, last: int) -> int:
    """Delete the matching results whose ids are at most `last`, and return how many there were."""
    deletion = delete(UploadedResult).where(*_filters(name, device), UploadedResult.id <= last)
    deleted = (await (await session.connection()).execute(deletion)).rowcount
    audit.record(session, actor, "result.delete", name or "*", device=device, last=last, count=deleted)
    return deleted


def _filters(name: str | None, device: str | None) -> list[ColumnElement[bool]]:
    conditions = [] if name is None else [UploadedResult.name == check_name(name)]
    return conditions if device is None else [*conditions, UploadedResult.device == check_device_id(device)]
