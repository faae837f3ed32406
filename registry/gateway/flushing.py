"""Writes a batch of changed devices with one statement a table, where the ORM would run one for each row."""

import functools
from collections.abc import Sequence

from sqlalchemy import Update, bindparam, func, inspect, update
from sqlalchemy.dialects.postgresql import ARRAY
from sqlalchemy.ext.asyncio import AsyncSession

from registry.tables.base import Base
from registry.tables.fleet import Deployment, Device


async def flush_devices(session: AsyncSession, batch: Sequence[Device]) -> None:
    """Call this last: the devices may leave the session, and can then only be read.

    Rows that come or go are left to the ORM, and so is SQLite, which has no arrays.
    """
    if session.get_bind().dialect.name != "postgresql" or any(
        "deployments" not in inspect(device).unmodified for device in batch
    ):
        return
    deployments = [row for device in batch for row in device.deployments.values()]
    changes = [_changes(Device, batch), _changes(Deployment, deployments)]
    for device in batch:
        session.expunge(device)
    connection = await session.connection()
    for statement, arrays in filter(None, changes):
        await connection.execute(statement, arrays)


def _changes(kind: type[Base], rows: Sequence[Base]) -> tuple[Update, dict[str, list[object]]] | None:
    """A column that changed in any row is written for all that changed. The caller holds their locks."""
    table = Base.metadata.tables[kind.__tablename__]
    columns, changed, dirty = set(table.columns.keys()), set[str](), []
    for row in rows:
        if names := columns - inspect(row).unmodified:
            changed |= names
            dirty.append(row)
    if not dirty:
        return None
    keys, values = tuple(table.primary_key.columns.keys()), tuple(sorted(changed))
    arrays = {f"each_{name}": [getattr(row, name) for row in dirty] for name in (*keys, *values)}
    return _statement(table.name, keys, values), arrays


@functools.lru_cache(256)
def _statement(name: str, keys: tuple[str, ...], values: tuple[str, ...]) -> Update:
    table = Base.metadata.tables[name]
    arrays = (bindparam(f"each_{each}", type_=ARRAY(table.c[each].type, dimensions=1)) for each in (*keys, *values))
    given = func.unnest(*arrays).table_valued(*keys, *values).render_derived()
    matching = update(table).where(*(table.c[key] == given.c[key] for key in keys))
    return matching.values({each: given.c[each] for each in values})
