"""Answers a repeated read of a version with one query, which checks that the answer given before still holds.

Describing a version takes six queries, yet little of it can change. The stamp is that little: which version the name
means, its deprecation and deletion, its builds, and how many devices run it.
"""

import time
from collections import OrderedDict
from dataclasses import dataclass

import msgspec
from sqlalchemy import bindparam, case, func, select

from maskwire.protocol import check_name, check_version
from maskwire.resources.schemas import VersionDetail
from registry import versions
from registry.database import Database
from registry.lookups import Lookup
from registry.tables.fleet import Build, Deployment, Device
from registry.tables.schemas import Schema, Version
from registry.usage import LARGE_FLEET, RECOUNT_SECONDS

MAX_BYTES = 32 * 1024 * 1024

_running = select(func.count()).where(Deployment.name == Schema.name, Deployment.version == Version.version)
_STAMP = Lookup(
    select(
        Version.id,
        Version.created_at,
        Version.deprecation,
        Version.deleted_at,
        # A build's row never changes, and one that replaces it has a higher id.
        select(func.max(Build.id)).where(Build.version_id == Version.id).scalar_subquery().label("build"),
        case((select(func.max(Device.number)).scalar_subquery() < LARGE_FLEET, _running.scalar_subquery())).label("on"),
    )
    .select_from(Version)
    .join(Schema)
    .where(
        Schema.name == bindparam("name", ""),
        Version.version == func.coalesce(bindparam("version", None, type_=Version.version.type), Schema.latest),
    )
)


@dataclass(slots=True)
class _Reading:
    stamp: tuple[object, ...]
    detail: VersionDetail
    size: int
    until: float


class Readings:
    """The newest MAX_BYTES of answers, each for RECOUNT_SECONDS at most."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._kept: OrderedDict[tuple[str, str, bool], _Reading] = OrderedDict()
        self._size = 0

    async def describe(self, name: str, version: str, *, deleted: bool) -> VersionDetail:
        """What `versions.describe` gives. The caller must not change it."""
        key, stamp = (name, version, deleted), await self._stamp(name, version)
        if (kept := self._kept.get(key)) and kept.stamp == stamp:
            if (at := time.monotonic()) < kept.until:
                return kept.detail
            # While this request reads it again, the others need not.
            kept.until = at + RECOUNT_SECONDS
        async with self._database.read() as session:
            detail = await versions.describe(session, name, version, deleted=deleted)
        if stamp is not None and stamp == await self._stamp(name, version):
            size = len(msgspec.json.encode(detail))
            self._keep(key, _Reading(stamp, detail, size, time.monotonic() + RECOUNT_SECONDS))
        return detail

    async def _stamp(self, name: str, version: str) -> tuple[object, ...] | None:
        check_name(name)
        number = None if version == versions.LATEST else check_version(version)
        row = await self._database.lookups.row(_STAMP, name=name, version=number)
        return None if row is None else tuple(row.values())

    def _keep(self, key: tuple[str, str, bool], reading: _Reading) -> None:
        if replaced := self._kept.pop(key, None):
            self._size -= replaced.size
        self._kept[key] = reading
        self._size += reading.size
        while self._size > MAX_BYTES:
            self._size -= self._kept.popitem(last=False)[1].size
