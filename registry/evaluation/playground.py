"""Carries a playground text from the API to a worker with a model, and its answer back.

The two share only the database, whose log and backups outlive a deleted row. So the text is encrypted (HPKE) for a key
that is only in the worker's memory, and the answer for a key that is only in the *ticket* that the browser holds.
"""

import asyncio
import time
from datetime import timedelta
from typing import NamedTuple

import msgspec
from cryptography.fernet import Fernet, InvalidToken
from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from sqlalchemy import delete, func, select, update
from sqlalchemy.ext.asyncio import AsyncSession

from maskwire.extraction_tasks import Extraction
from registry.db.database import Database
from registry.db.tables.base import now
from registry.db.tables.evaluation import PlaygroundRequest
from registry.db.tables.schemas import Version
from registry.errors import ConflictError, InvalidRequestError, QuotaExceededError
from registry.evaluation import model_workers

MAX_TEXT_CHARS = 20_000
MAX_WAITING = 20
ABANDONED_AFTER = timedelta(minutes=2)
POLL_SECONDS = 0.05

_SUITE = hpke.Suite(hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.AES_256_GCM)
_LOST = "the request was lost, because the worker stopped or the page was left for too long; try again"


class PlaygroundText(msgspec.Struct):
    """A request as the worker reads it."""

    text: str
    reference_time: str | None
    answer_key: bytes


class PlaygroundStatus(NamedTuple):
    """The answer, or else what the worker is doing."""

    extraction: Extraction | None
    progress: str = ""


async def submit(database: Database, version_id: int, text: str, reference_time: str | None) -> str:
    """Queues a text, and returns its ticket."""
    if len(text) > MAX_TEXT_CHARS:
        raise InvalidRequestError(f"the text has {len(text):,} characters; the playground takes {MAX_TEXT_CHARS:,}")
    async with database.write() as session:
        schema_id = (await session.get_one(Version, version_id)).schema_id
        if not (workers := await model_workers.running(session, schema_id)):
            raise ConflictError(f"no worker with a model is running: {model_workers.HOW_TO_START}")
        worker = model_workers.choose(workers, version_id).public_key
        waiting = select(func.count()).where(PlaygroundRequest.worker == worker, PlaygroundRequest.answer.is_(None))
        if (await session.scalars(waiting)).one() >= MAX_WAITING:
            raise QuotaExceededError(f"{MAX_WAITING} texts are waiting for the worker; try again in a moment")
        key = Fernet.generate_key()
        plain = msgspec.msgpack.encode(PlaygroundText(text, reference_time, key))
        request = _SUITE.encrypt(plain, X25519PublicKey.from_public_bytes(bytes.fromhex(worker)))
        session.add(row := PlaygroundRequest(worker=worker, version_id=version_id, request=request))
    return f"{row.id}.{key.decode()}"


async def wait(database: Database, ticket: str, seconds: float) -> PlaygroundStatus:
    """Waits for a ticket's answer, and deletes the request once it has been read."""
    number, _, key = ticket.partition(".")
    if not (number.isascii() and number.isdigit() and len(number) < 16):
        raise ConflictError(_LOST)
    own, deadline = PlaygroundRequest.id == int(number), time.monotonic() + seconds
    while True:
        async with database.read() as session:
            row = await session.scalar(select(PlaygroundRequest).where(own))
        if row is None or row.answer or time.monotonic() > deadline:
            break
        await asyncio.sleep(POLL_SECONDS)
    async with database.write() as session:
        if row and row.answer:
            try:
                plain = Fernet(key).decrypt(row.answer)
            except (InvalidToken, ValueError):
                raise ConflictError(_LOST) from None
            await session.execute(delete(PlaygroundRequest).where(own))
            return PlaygroundStatus(msgspec.msgpack.decode(plain, type=Extraction))
        if row is None or row.worker not in [each.public_key for each in await model_workers.live(session)]:
            raise ConflictError(_LOST)
        await session.execute(update(PlaygroundRequest).where(own).values(awaited_at=now()))
        return PlaygroundStatus(None, row.progress or "waiting for the worker")


async def next_request(session: AsyncSession, worker: str) -> PlaygroundRequest | None:
    query = select(PlaygroundRequest).where(PlaygroundRequest.worker == worker, PlaygroundRequest.answer.is_(None))
    return await session.scalar(query.order_by(PlaygroundRequest.id).limit(1))


def decrypt(row: PlaygroundRequest, key: X25519PrivateKey) -> PlaygroundText:
    return msgspec.msgpack.decode(_SUITE.decrypt(row.request or b"", key), type=PlaygroundText)


async def set_progress(session: AsyncSession, request_id: int, progress: str) -> None:
    await session.execute(update(PlaygroundRequest).where(PlaygroundRequest.id == request_id).values(progress=progress))


async def set_answer(session: AsyncSession, request_id: int, text: PlaygroundText, extraction: Extraction) -> None:
    answer = Fernet(text.answer_key).encrypt(msgspec.msgpack.encode(extraction))
    own = update(PlaygroundRequest).where(PlaygroundRequest.id == request_id)
    await session.execute(own.values(request=None, answer=answer))


async def drop_abandoned(session: AsyncSession) -> None:
    await session.execute(delete(PlaygroundRequest).where(PlaygroundRequest.awaited_at < now() - ABANDONED_AFTER))
