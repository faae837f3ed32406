"""A large fleet, written straight into the database as varied copies of one real device."""

import random
from datetime import timedelta

from sqlalchemy import insert, select

from registry.db.tables.base import now
from registry.db.tables.fleet import Deployment, Device, Presence
from registry.db.tables.rollouts import RolloutRecord

SITES = ("berlin", "深圳", "50%_off")
BATCH = 2000


async def add_crowd(session, original, numbers, seed=0):
    """`original` is a device's id. Returns the new devices' rows, each with its deployments' as "runs"."""
    rng = random.Random(seed)
    device = dict((await session.execute(select(Device.__table__).where(Device.id == original))).one()._mapping)
    held = await session.execute(select(Deployment.__table__).where(Deployment.device_number == device["number"]))
    deployments = [dict(row._mapping) for row in held]
    recorded = select(RolloutRecord.__table__).where(RolloutRecord.device_number == device["number"])
    records = [dict(row._mapping) for row in await session.execute(recorded)]
    crowd = []
    for number in numbers:
        site, revoked = rng.choice(SITES), rng.random() < 0.05
        heard = None if revoked else rng.choice([None, *(now() + timedelta(days=days) for days in (-1, 1, 1, 1, 1))])
        row = device | {"number": number, "id": rng.randbytes(16).hex(), "name": f"Kiosk-{site}-{number}"}
        row |= {"labels": device["labels"] | {"site": site}, "online_until": heard}
        row["revoked_at"] = now() if revoked else None
        row["runs"] = [] if revoked else [each | {"device_number": number} | _lag(rng) for each in deployments]
        row["has_problems"] = any(each["failed"] for each in row["runs"])
        crowd.append(row)
    for start in range(0, len(crowd), BATCH):
        batch = crowd[start : start + BATCH]
        await session.execute(insert(Device.__table__), [{name: row[name] for name in device} for row in batch])
        presence = [
            {"device_number": row["number"], "counter": 1, "reported_at": now(), "online_until": row["online_until"]}
            for row in batch
        ]
        await session.execute(insert(Presence.__table__), presence)
        await session.execute(insert(Deployment.__table__), [each for row in batch for each in row["runs"]])
        if copies := [each | {"device_number": row["number"]} for row in batch for each in records]:
            await session.execute(insert(RolloutRecord.__table__), copies)
    return crowd


def _lag(rng):
    if rng.random() < 0.9:
        return {}
    version = rng.choice([None, "1.9.0", "1.10.0"])
    return {"version": version, "sha256": version and "0" * 64, "failed": rng.random() < 0.3}
