"""Counts and filters devices for the UI. The database does the counting, so a page loads only the devices it shows."""

import json
import re
from collections import defaultdict
from collections.abc import Collection
from datetime import datetime
from typing import NamedTuple

import semver
from sqlalchemy import ColumnElement, Text, cast, false, func, or_, select
from sqlalchemy.ext.asyncio import AsyncSession
from sqlalchemy.orm import InstrumentedAttribute

from maskwire.resources.labels import parse_selector
from registry.db import revisions
from registry.db.clock import database_now
from registry.db.tables.fleet import IN_PROGRESS, Deployment, Device, Presence, Rollout
from registry.db.tables.models import role_of
from registry.db.tables.schemas import Schema, Version
from registry.errors import InvalidRequestError
from registry.planning import selectors


class VersionCount(NamedTuple):
    """How many devices run one version."""

    version: str
    devices: int


async def count_by_status(session: AsyncSession, *conditions: ColumnElement[bool]) -> dict[str, int]:
    """Counts the matching devices by status, in one pass. The key "" counts all that are not revoked."""
    known = await _statuses(session, Presence.online_until)
    counts = select(*(func.count().filter(each) for each in known.values())).select_from(Device).outerjoin(Presence)
    return dict(zip(known, (await session.execute(counts.where(*conditions))).one(), strict=True))


async def status_filter(session: AsyncSession, status: str) -> ColumnElement[bool]:
    """Returns the SQL condition for the devices that `count_by_status` counts under `status`."""
    if status not in (known := await _statuses(session, Device.online_until)):
        raise InvalidRequestError(f"the status filter must be one of {', '.join(filter(None, known))}")
    return known[status]


async def count_by_vocabulary(session: AsyncSession) -> dict[str, int]:
    query = select(Device.vocabulary, func.count()).where(Device.revoked_at.is_(None)).group_by(Device.vocabulary)
    return dict((await session.execute(query)).all())


def device_filters(search: str, label: str, schema: str, version: str) -> list[ColumnElement[bool]]:
    """Returns the SQL conditions for the fleet page's filters. An empty filter matches every device.

    A `label` with no `=` finds the devices on which each word is a label's key, or the start of its value.
    """
    conditions = []
    for word in search.split():
        ways: list[ColumnElement[bool]] = [Device.name.icontains(word, autoescape=True)]
        if re.fullmatch(r"[0-9a-f]{4,32}", word):
            ways.append(Device.id.between(word.ljust(32, "0"), word.ljust(32, "f")))
        conditions.append(or_(*ways))
    if re.search("[=\N{FULLWIDTH EQUALS SIGN}]", label):
        conditions.append(selectors.condition(parse_selector([label], is_search=True)))
    else:
        # The stored JSON escapes every character outside ASCII, so the word is escaped in the same way.
        words = (json.dumps(word)[:-1] for word in re.findall(r"[^\s,\N{FULLWIDTH COMMA}]+", label))
        conditions += [cast(Device.labels, Text).icontains(word, autoescape=True) for word in words]
    if schema:
        runs = Deployment.version == version if version else Deployment.version.is_not(None)
        conditions.append(_has_deployment((Deployment.name == schema) & runs))
    return conditions


async def count_by_version(
    session: AsyncSession, schemas: Collection[str] | None = None, *conditions: ColumnElement[bool]
) -> dict[str, list[VersionCount]]:
    """Counts the matching devices on each version of each schema, highest version first."""
    query = select(Deployment.name, Deployment.version, func.count()).group_by(Deployment.name, Deployment.version)
    found: dict[str, list[VersionCount]] = defaultdict(list)
    if schemas is not None:
        query = query.where(Deployment.name.in_(schemas))
    if conditions:
        query = query.where(Deployment.device_number.in_(select(Device.number).where(*conditions)))
    for name, version, devices in await session.execute(query):
        if version is not None and not role_of(name):
            found[name].append(VersionCount(version, devices))
    return {
        name: sorted(counts, key=lambda count: semver.Version.parse(count.version), reverse=True)
        for name, counts in sorted(found.items())
    }


async def rollouts_in_progress(session: AsyncSession, schemas: Collection[str]) -> dict[tuple[str, str], int]:
    """Returns the ids of the rollouts in progress, by schema and version."""
    query = select(Schema.name, Version.version, Rollout.id).select_from(Rollout).join(Schema).join(Rollout.version)
    rows = await session.execute(query.where(Rollout.state.in_(IN_PROGRESS), Schema.name.in_(schemas)))
    return {(name, version): rollout for name, version, rollout in rows}


async def _statuses(
    session: AsyncSession, online_until: InstrumentedAttribute[datetime | None]
) -> dict[str, ColumnElement[bool]]:
    """A device has at most one of copied, failing and behind: the first that applies, as on its badge."""
    at, revision, active = await database_now(session), await revisions.awaited(session), Device.revoked_at.is_(None)
    online = func.coalesce(online_until > at, false())
    unanswered = (Device.planned_revision < revision) | (Device.reported_sequence != Device.sequence)
    lagging = _has_deployment(Deployment.desired_sha256 != func.coalesce(Deployment.sha256, ""))
    return {
        "": active,
        "online": active & online,
        "offline": active & ~online,
        "behind": active & ~Device.copied & ~Device.has_problems & (unanswered | lagging),
        "failing": active & ~Device.copied & Device.has_problems,
        "copied": active & Device.copied,
        "revoked": ~active,
    }


def _has_deployment(condition: ColumnElement[bool]) -> ColumnElement[bool]:
    return Device.number.in_(select(Deployment.device_number).where(condition))
