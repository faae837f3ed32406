"""Decides whether a device may send something: the version's privacy settings must allow it, and so must a quota.

Quotas are counted in the database, in fixed time windows, so that replicas share them.
"""

from operator import attrgetter
from typing import Literal

from sqlalchemy import case, exists, select, update
from sqlalchemy.ext.asyncio import AsyncSession

from maskwire.jsontools import jsontext
from maskwire.resources.access import TEAM_LABEL
from maskwire.settings import Settings
from registry.auth import teams
from registry.db.database import insert_if_new
from registry.db.tables.base import now
from registry.db.tables.fleet import Deployment, Device
from registry.db.tables.uplink import Quota
from registry.errors import ForbiddenError, InvalidRequestError, QuotaExceededError
from registry.schemas import versions

MINUTE, HOUR, DAY = 60, 3600, 86_400

Use = Literal["cloud_completion", "webhook", "upload", "upload_cases", "send_audio"]


def actor(device: Device) -> str:
    """Return the device's name in the audit log."""
    return f"device:{device.id}"


async def require_allowed(session: AsyncSession, device: Device, name: str, version: str, use: Use) -> None:
    """Raise ForbiddenError unless the version's privacy settings allow this use, and the device may use the schema."""
    team = device.labels.get(TEAM_LABEL)
    if team not in (None, teams.prefix_of(name)) and await teams.owner_of(session, name):
        was_sent = exists().where(Deployment.device_number == device.number, Deployment.name == name)
        if not await session.scalar(select(was_sent.where(Deployment.desired_version.is_not(None)))):
            raise ForbiddenError(f"this device belongs to the team {team}, which was not given {name}")
    deleted = use.startswith("upload")  # a result may wait on a device for longer than its version lives
    schema = await versions.find_schema(session, name, deleted=deleted)
    row = await versions.find_version(session, schema, version, deleted=deleted)
    setting = use if use in ("upload_cases", "send_audio") else f"privacy.{use}"
    if not attrgetter(setting)(Settings.parse(row.settings)):
        raise ForbiddenError(f"{name} {version} does not allow this: its x-maskwire.{setting} is not true")


def compact_json(text: str, what: str) -> str:
    """Check that `text` is JSON, and return it without spaces. That also keeps NUL out of the database."""
    try:
        return jsontext.dumps(jsontext.loads(text))
    except jsontext.JSONTextError as error:
        raise InvalidRequestError(f"{what}: {error}") from None


async def add_usage(session: AsyncSession, name: str, seconds: int, amount: int = 1) -> int:
    """Add to a quota's usage, and return the total of its current window, which lasts `seconds`."""
    period = int(now().timestamp()) // seconds
    await insert_if_new(session, Quota, name=name, period=period, used=0)
    # A replica whose clock is behind adds to the newer window, and does not open the old one again.
    is_new = Quota.period < period
    values = {
        "used": case((is_new, 0), else_=Quota.used) + amount,
        "period": case((is_new, period), else_=Quota.period),
    }
    return (await session.scalars(update(Quota).where(Quota.name == name).values(values).returning(Quota.used))).one()


async def spend_quota(session: AsyncSession, name: str, seconds: int, limit: int, what: str, amount: int = 1) -> None:
    """Add to a quota's usage, and raise above `limit`. The transaction then rolls back, so a refusal costs nothing."""
    if await add_usage(session, name, seconds, amount) > limit:
        raise QuotaExceededError(f"the limit of {limit:,} {what} is reached; try again later")
