"""Writes and reads the audit log. A change and its entry are committed in one transaction."""

import re

import msgspec
from sqlalchemy import Select, func, or_, select
from sqlalchemy.ext.asyncio import AsyncSession

from maskwire.resources.access import AuditInfo
from maskwire.resources.common import Page
from registry.db.database import fetch_page
from registry.db.tables.access import AuditEntry
from registry.db.tables.fleet import Device
from registry.db.team_rows import acting_team

# The actor for the registry's own actions, and for commands that open the database. No token can have this name.
SYSTEM = "(system)"


def record(
    session: AsyncSession, actor: str, action: str, subject: str, *, owner: object = None, **details: object
) -> None:
    """Add an entry. `action` is "noun.verb", `subject` names what changed, and `details` must hold no secret.

    `owner` is the team of the device or the token that changed. That team may read the entry.
    """
    columns = {"details": msgspec.to_builtins(details), "team": owner or acting_team()}
    session.add(AuditEntry(actor=actor, action=action, subject=subject, **columns))


async def list_all(
    session: AsyncSession, after: int, limit: int, actor: str, action: str, subject: str
) -> Page[AuditInfo]:
    """Return a page of entries, newest first. An empty filter matches all, and a noun matches all its actions.

    A device is also found by its name, or by the start of its id.
    """
    query = select(AuditEntry)
    if actor:
        query = query.where(or_(AuditEntry.actor == actor, AuditEntry.actor.in_(_devices_named(actor, "device:"))))
    if action:
        # Not LIKE, which ignores case on SQLite.
        query = query.where(func.substr(AuditEntry.action + ".", 1, len(action) + 1) == f"{action}.")
    if subject:
        query = query.where(or_(AuditEntry.subject == subject, AuditEntry.subject.in_(_devices_named(subject, ""))))
    rows, cursor = await fetch_page(session, query, AuditEntry.id, after, limit, newest_first=True)
    named = select(Device.id, Device.name).where(Device.id.in_({row.subject for row in rows}))
    names = dict((await session.execute(named)).all())
    entries = [AuditInfo(r.id, r.at, r.actor, r.action, r.subject, r.details, names.get(r.subject)) for r in rows]
    return Page(entries, cursor)


def _devices_named(text: str, prefix: str) -> Select[str]:
    """Selects the id, after `prefix`, of each device that has this name or whose id starts with these digits."""
    is_meant = func.lower(Device.name) == func.lower(text)
    if re.fullmatch(r"[0-9a-f]{8,32}", text):
        is_meant |= Device.id.between(text.ljust(32, "0"), text.ljust(32, "f"))
    return select(prefix + Device.id).where(is_meant)
