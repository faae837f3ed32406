"""The audit log. A change and its entry are committed together, or not at all."""

import msgspec
from sqlalchemy.ext.asyncio import AsyncSession

from registry.tables.access import AuditEntry

# The actor of what the registry does by itself, and of commands that open the database directly. No token has the name.
SYSTEM = "(system)"


def record(session: AsyncSession, actor: str, action: str, subject: str, **details: object) -> None:
    """`action` is "noun.verb", and `subject` the name or id of what changed. `details` must hold no secret."""
    session.add(AuditEntry(actor=actor, action=action, subject=subject, details=msgspec.to_builtins(details)))
