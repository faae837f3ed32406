"""Lets the API ask a gateway for a signature. The API holds no key, so it adds a row to the database and waits."""

import asyncio
import time
from collections.abc import Sequence
from datetime import timedelta

import msgspec
from sqlalchemy import delete, select
from sqlalchemy.ext.asyncio import AsyncSession

from maskwire.protocol.definitions import MAX_ENVELOPE_BYTES
from maskwire.protocol.messages import Formats, Ranges
from maskwire.protocol.signing import Envelope
from registry.db.database import Database
from registry.db.tables.base import now
from registry.db.tables.enrolment import StoredSigningRequest
from registry.errors import InvalidRequestError, ServiceUnavailableError

# Longer than a device waits for its patch, and shorter than a client waits for an answer.
WAIT_SECONDS = 40
POLL_SECONDS = 0.05
LIFETIME = timedelta(minutes=10)


class StarterSigningRequest(msgspec.Struct, frozen=True, tag="starter"):
    """Asks for a signed `FactoryState`, for a factory image."""

    vocabulary: str
    formats: Formats
    accepts: Ranges
    labels: dict[str, str] = {}


class StateSigningRequest(msgspec.Struct, frozen=True, tag="report"):
    """Asks for an offline device's signed desired state. The gateway clears `report` once it has recorded it."""

    device: str
    report: bytes | None


SigningRequest = StarterSigningRequest | StateSigningRequest


async def request_signature(database: Database, request: SigningRequest) -> Envelope:
    """Queues the request, and waits for a gateway to sign the answer."""
    async with database.write() as session:
        session.add(row := StoredSigningRequest(request=msgspec.msgpack.encode(request)))
    outcome = select(StoredSigningRequest.answer, StoredSigningRequest.error).filter_by(id=row.id)
    deadline = time.monotonic() + WAIT_SECONDS
    answer = error = None
    while answer is None and error is None and time.monotonic() < deadline:
        await asyncio.sleep(POLL_SECONDS)
        async with database.read() as session:
            answer, error = (await session.execute(outcome)).first() or (None, None)
    async with database.write() as session:
        await session.execute(delete(StoredSigningRequest).filter_by(id=row.id))
    if error is not None:
        raise InvalidRequestError(error)
    if answer is None:
        raise ServiceUnavailableError(f"no gateway answered within {WAIT_SECONDS} s: check that a gateway is running")
    return Envelope.decode(answer, MAX_ENVELOPE_BYTES)


async def waiting_ids(session: AsyncSession, limit: int) -> Sequence[int]:
    waiting = select(StoredSigningRequest.id).filter_by(answer=None, error=None)
    return (await session.scalars(waiting.order_by(StoredSigningRequest.id).limit(limit))).all()


async def delete_expired(session: AsyncSession) -> None:
    await session.execute(delete(StoredSigningRequest).where(StoredSigningRequest.created_at < now() - LIFETIME))
