"""Stores the cases that devices send, without repeats and within a limit, and expires those that no one took."""

from datetime import timedelta

import msgspec
from sqlalchemy import delete, func, or_, select
from sqlalchemy.ext.asyncio import AsyncSession

from maskwire.jsontools import jsontext
from maskwire.resources.access import TEAM_LABEL
from maskwire.resources.uplink import MAX_CASE_BYTES, ReportedCase, Upload
from registry.db.tables.base import now
from registry.db.tables.fleet import Device
from registry.db.tables.uplink import ReviewCase
from registry.errors import ConflictError, InvalidRequestError
from registry.evaluation import score_jobs
from registry.review import rows
from registry.schemas import versions

MAX_WAITING = 5000  # of each kind, for one schema


async def receive(session: AsyncSession, device: Device, upload: Upload, case: ReportedCase, document: str) -> int:
    """Stores a case unless it is a repeat or was deleted, and returns the bytes that it takes.

    A correction takes the place of a waiting case with its text. If it raises an error, it has changed nothing.
    """
    report, encoded = msgspec.json.encode(case), document.encode()
    _check(case, size := len(report) + len(encoded))
    schema = await versions.find_schema(session, upload.name, deleted=True)
    await score_jobs.lock(session, schema.id)
    own, team = ReviewCase.schema_id == schema.id, device.labels.get(TEAM_LABEL)
    hashes = {"source": case.source, "text_hash": rows.text_hash(case.text), "wording_hash": rows.wording_hash(case)}
    is_alike = or_(*(getattr(ReviewCase, name) == value for name, value in hashes.items()))
    if await session.scalar(select(ReviewCase.id).where(own, is_alike, ReviewCase.state == rows.DELETED).limit(1)):
        return 0
    # Many corrections can share a wording, so only those of this very text are read.
    is_same = or_(ReviewCase.source == case.source, ReviewCase.text_hash == hashes["text_hash"])
    is_related = is_same | (is_alike & (ReviewCase.kind != "corrected"))
    related = select(ReviewCase).where(own, is_related, ReviewCase.team.is_not_distinct_from(team))
    known = (await session.scalars(related)).all()
    if any(_repeats(case, encoded, row) for row in known):
        return 0
    outdated = [row.id for row in known if _is_outdated(row, case)]
    waiting = select(ReviewCase.id).where(own, ReviewCase.state == "waiting", ReviewCase.kind == case.kind)
    if case.kind == "corrected":
        others = waiting.where(ReviewCase.id.not_in(outdated)).with_only_columns(func.count())
        if (await session.scalars(others)).one() >= MAX_WAITING:
            raise ConflictError(f"{upload.name} has its limit of {MAX_WAITING:,} corrections that wait for review")
    await session.execute(delete(ReviewCase).where(ReviewCase.id.in_(outdated)))
    facts = {"kind": case.kind, "confidence": case.confidence, "version": upload.version, "device": device.id}
    session.add(
        ReviewCase(schema_id=schema.id, state="waiting", report=report, document=encoded, team=team, **hashes, **facts)
    )
    await session.flush()
    most_certain = waiting.order_by(ReviewCase.confidence, ReviewCase.id).offset(MAX_WAITING)
    await session.execute(delete(ReviewCase).where(ReviewCase.id.in_(most_certain)))
    return size


async def expire(session: AsyncSession, days: int) -> None:
    is_old = ReviewCase.received_at < now() - timedelta(days=days)
    await session.execute(delete(ReviewCase).where(is_old, ReviewCase.state.in_(("waiting", "rejected"))))


def _repeats(case: ReportedCase, document: bytes, row: ReviewCase) -> bool:
    if case.kind != "corrected":
        return row.kind == case.kind or (row.kind, case.kind) == ("corrected", "flagged")
    is_settled = row.kind == "corrected" or row.state in ("accepted", "published")
    return is_settled and document in (row.document, row.label)


def _is_outdated(row: ReviewCase, case: ReportedCase) -> bool:
    """Two devices that correct a text differently both stay, for the reviewer to choose."""
    is_replaced = row.kind == "flagged" or (row.kind == "corrected" and row.source == case.source)
    return case.kind == "corrected" and row.state == "waiting" and is_replaced


def _check(case: ReportedCase, size: int) -> None:
    if size > MAX_CASE_BYTES:
        raise InvalidRequestError(f"the case takes {size:,} bytes; the limit is {MAX_CASE_BYTES:,}")
    mentions = [mention for found in case.mentions.values() for mention in found]
    spans = [*case.stand_ins, *(each.span for each in case.fields.values() if each.span), *(m[:2] for m in mentions)]
    if not case.text.strip() or not all(start <= end <= len(case.text) for start, end in spans):
        raise InvalidRequestError("the case has no text, or has a span that is not in its text")
    try:
        for value in (*(each[2] for each in mentions), *(each.guess or "null" for each in case.fields.values())):
            jsontext.loads(value)
    except jsontext.JSONTextError as error:
        raise InvalidRequestError(f"a value of the case is not JSON: {error}") from None
