"""Deletes old data: the samples and records of ended rollouts, counters, finished jobs, and blobs that nothing uses.

Every gateway runs sweeps. A sweep is a series of short transactions, and is safe to repeat or to run twice at once.
"""

import asyncio
import logging
import random
import re
from datetime import datetime, timedelta

from sqlalchemy import ColumnElement, and_, column, delete, exists, func, select, table, union, update
from sqlalchemy.orm import InstrumentedAttribute, aliased

from registry.db import blobs, revisions
from registry.db.database import DATABASE_ERRORS, Database, describe_error
from registry.db.tables.base import Base, UtcTime, now
from registry.db.tables.fleet import IN_PROGRESS, BlobEncoding, Deployment, Device, Rollout, StoredBlob
from registry.db.tables.jobs import Job
from registry.db.tables.rollouts import RecordAnswer, RolloutRecord, RolloutSample
from registry.db.tables.training import TrainingJob
from registry.db.tables.usage import DailyUsage, DeviceUsage
from registry.settings import settings

FIRST_SWEEP_SECONDS = 60
SWEEP_SECONDS = 3600
BATCH_ROWS = 1000
_QUEUE_LOGS = ("pgqueuer_log", "pgqueuer_statistics")
_DIGEST = re.compile(rb'"([0-9a-f]{64})"')

log = logging.getLogger(__name__)


async def sweep_forever(database: Database) -> None:
    """Sweep about once an hour until cancelled. The jitter keeps gateways from sweeping together."""
    await asyncio.sleep(FIRST_SWEEP_SECONDS * random.uniform(1, 2))
    while True:
        try:
            if removed := await sweep(database, now()):
                log.info("retention removed %s", ", ".join(f"{what}: {count:,}" for what, count in removed.items()))
        except DATABASE_ERRORS as error:
            log.warning("the removal of old data stopped early: %s", describe_error(error))
        except Exception:
            log.exception("the removal of old data failed")
        await asyncio.sleep(SWEEP_SECONDS * random.uniform(0.9, 1.1))


async def sweep(database: Database, at: datetime) -> dict[str, int]:
    """Delete what is too old at the time `at`, and return the count of each kind that had any."""
    in_progress = select(Rollout.id).where(Rollout.state.in_(IN_PROGRESS))
    too_old = (RolloutSample.at < at - timedelta(settings.keep_telemetry_days)) & RolloutSample.rollout_id.not_in(
        in_progress
    )
    removed = {
        "samples": await _remove(database, RolloutSample.id, too_old),
        "records": await _remove_records(database, at - timedelta(settings.keep_telemetry_days)),
        "counters": await _remove_counters(database, at - timedelta(settings.keep_telemetry_days)),
        "jobs": await _remove_jobs(database, at - timedelta(settings.keep_jobs_days)),
        "patches": await _retire_patches(database, at - timedelta(settings.keep_blobs_days)),
        "blobs": await _remove_blobs(database, at, at - timedelta(settings.keep_blobs_days)),
    }
    return {what: count for what, count in removed.items() if count}


async def _remove(database: Database, key: InstrumentedAttribute[int], too_old: ColumnElement[bool]) -> int:
    total, batch = 0, select(key).where(too_old).order_by(key).limit(BATCH_ROWS)
    while True:
        async with database.write() as session:
            if not (keys := (await session.scalars(batch)).all()):
                return total
            await session.execute(delete(key.class_).where(key.in_(keys)))
        total += len(keys)


async def _remove_records(database: Database, before: datetime) -> int:
    """Delete the records of rollouts that every device left long ago. Failures stay, to warn about their version."""
    record = RolloutRecord
    all_left = select(record.rollout_id).group_by(record.rollout_id)
    all_left = all_left.having(func.count(record.closed_at) == func.count(), func.max(record.closed_at) < before)
    async with database.read() as session:
        rollouts, count = (await session.scalars(all_left)).all(), 0
    for rollout in rollouts:
        old = (record.rollout_id == rollout) & (record.closed_at < before) & (record.answer != RecordAnswer.FAILED)
        async with database.write() as session:
            count += len((await session.execute(delete(record).where(old).returning(record.device_number))).all())
    return count


async def _remove_counters(database: Database, before: datetime) -> int:
    """Delete old days, and the counters of versions that a device has stopped using. The running totals stay."""
    count = 0
    for key, too_old in (
        (DailyUsage.version_id, DailyUsage.day < before.date().isoformat()),
        (DeviceUsage.device_number, DeviceUsage.counted_at < before),
    ):
        batch = select(key).where(too_old).order_by(key).limit(BATCH_ROWS)
        while True:
            async with database.write() as session:
                removed = (
                    await session.execute(delete(key.class_).where(too_old, key.in_(batch)).returning(key))
                ).all()
            if not removed:
                break
            count += len(removed)
    return count


async def _remove_jobs(database: Database, before: datetime) -> int:
    """Delete finished jobs and the queue's old log. A job is kept until the jobs that it started are gone."""
    child = aliased(Job)
    count = await _remove(database, Job.id, (Job.finished_at < before) & ~exists().where(child.parent_id == Job.id))
    count += await _remove(database, TrainingJob.id, TrainingJob.finished_at < before)
    if database.url:
        async with database.write() as session:
            for name in _QUEUE_LOGS:
                queue_log = table(name, column("created", UtcTime))
                await session.execute(delete(queue_log).where(queue_log.c.created < before))
    return count


async def _retire_patches(database: Database, before: datetime) -> int:
    """Delete old patches to artifacts that no device should hold. One that is needed again is computed again."""
    old = and_(BlobEncoding.base != blobs.NO_BASE, BlobEncoding.finished, BlobEncoding.created_at < before)
    async with database.read() as session:
        targets = set(await session.scalars(select(BlobEncoding.target).where(old).distinct()))
        if targets:
            held = select(Deployment.desired_sha256, Deployment.desired_shadow).distinct()
            targets -= {sha256 for row in await session.execute(held) for sha256 in row}
    count = 0
    for target in sorted(targets):
        async with database.write() as session:
            retired = delete(BlobEncoding).where(old, BlobEncoding.target == target).returning(BlobEncoding.base)
            count += len((await session.execute(retired)).all())
    return count


async def _remove_blobs(database: Database, at: datetime, before: datetime) -> int:
    """Mark unused blobs, and delete those marked long ago. The delay protects a blob that was just being chosen."""
    used, marked = _is_used(), StoredBlob.unused_since.is_not(None)
    async with database.write() as session:
        await session.execute(update(StoredBlob).where(marked, used).values(unused_since=None))
        await session.execute(update(StoredBlob).where(~marked, ~used).values(unused_since=at))
        expired = set(await session.scalars(select(StoredBlob.sha256).where(StoredBlob.unused_since < before)))
    names, count = sorted(await _not_offered(database, expired)), 0
    for start in range(0, len(names), BATCH_ROWS):
        unused = StoredBlob.sha256.in_(names[start : start + BATCH_ROWS]) & ~used
        async with database.write() as session:
            # A transaction that starts to use a blob again holds this lock.
            await revisions.lock(session)
            gone = (await session.scalars(select(StoredBlob.sha256).where(unused))).all()
            await session.execute(delete(BlobEncoding).where(BlobEncoding.target.in_(gone)))
            free = StoredBlob.sha256.in_(gone) & ~exists().where(BlobEncoding.sha256 == StoredBlob.sha256)
            count += len((await session.execute(delete(StoredBlob).where(free).returning(StoredBlob.sha256))).all())
    return count


def _is_used() -> ColumnElement[bool]:
    """A blob is in use if a foreign key names it, or if it is the compressed form or a patch of such a blob."""
    links = [
        link.parent
        for each in Base.metadata.sorted_tables
        for link in each.foreign_keys
        if link.column.table is StoredBlob.__table__ and each is not BlobEncoding.__table__
    ]
    named = [select(link) for link in links]
    in_use = union(*named, select(BlobEncoding.sha256).where(BlobEncoding.target.in_(union(*named)))).subquery()
    return exists().where(in_use.c[0] == StoredBlob.sha256)


async def _not_offered(database: Database, names: set[str]) -> set[str]:
    """Leave out the blobs that a desired state names. A device may fetch those, however old the state is."""
    after, states = 0, select(Device.number, Device.state).order_by(Device.number).limit(BATCH_ROWS)
    while names:
        async with database.read() as session:
            rows = (await session.execute(states.where(Device.number > after))).all()
        if not rows:
            break
        names -= {found.decode() for _, state in rows for found in _DIGEST.findall(state or b"")}
        after = rows[-1].number
    return names
