"""Reads and writes many rows at once, with few statements.

On PostgreSQL the values travel as arrays. So a statement's text does not depend on the number of rows, and the server
prepares it only once.
"""

import functools
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Executable,
    FromClause,
    Table,
    any_,
    bindparam,
    delete,
    func,
    insert,
    select,
    update,
)
from sqlalchemy.dialects.postgresql import ARRAY
from sqlalchemy.ext.asyncio import AsyncConnection

# The values of each row, by the values of its primary key.
KeyedRows = Mapping[tuple[Any, ...], tuple[Any, ...]]


def is_among(connection: AsyncConnection, column: Any, values: Collection[object]) -> ColumnElement[bool]:
    """Returns the condition that a column has one of many values."""
    if connection.dialect.name == "postgresql":
        condition = column == any_(bindparam(None, list(values), ARRAY(column.type, dimensions=1)))
    else:
        condition = column.in_(values)
    return condition  # type: ignore[no-any-return]


async def save(
    connection: AsyncConnection, table: Table, columns: Sequence[str], old: KeyedRows, new: KeyedRows
) -> None:
    """Turns the rows `old` into `new`. The caller makes sure that no one else writes them.

    One statement updates all the changed rows. It sets every column that has changed in any of them.
    """
    names = tuple(table.primary_key.columns.keys())
    if keys := [key for key, row in new.items() if row != old.get(key, row)]:
        before, after = (zip(*(rows[key] for key in keys), strict=True) for rows in (old, new))
        changed = {name: value for name, was, value in zip(columns, before, after, strict=True) if was != value}
        await _execute(connection, "update", table, (*names, *changed), [*zip(*keys, strict=True), *changed.values()])
    if gone := [key for key in old if key not in new]:
        await _execute(connection, "delete", table, names, zip(*gone, strict=True))
    if added := [key + row for key, row in new.items() if key not in old]:
        await _execute(connection, "insert", table, (*names, *columns), zip(*added, strict=True))


async def _execute(
    connection: AsyncConnection, verb: str, table: Table, names: tuple[str, ...], arrays: Iterable[Sequence[Any]]
) -> None:
    # A parameter may not have the name of a column that its statement sets.
    given = {f"each_{name}": list(array) for name, array in zip(names, arrays, strict=True)}
    if connection.dialect.name == "postgresql":
        await connection.execute(_statement(verb, table, names, has_arrays=True), given)
    else:
        rows = [dict(zip(given, row, strict=True)) for row in zip(*given.values(), strict=True)]
        await connection.execute(_statement(verb, table, names, has_arrays=False), rows)


@functools.lru_cache(512)
def _statement(verb: str, table: Table, names: tuple[str, ...], *, has_arrays: bool) -> Executable:
    values: dict[str, Any] = {name: bindparam(f"each_{name}", type_=table.c[name].type) for name in names}
    if has_arrays:
        arrays = (bindparam(f"each_{name}", type_=ARRAY(table.c[name].type, dimensions=1)) for name in names)
        rows: FromClause = func.unnest(*arrays).table_valued(*names).render_derived()
        if verb == "insert":
            return insert(table).from_select(names, select(rows))
        values = {name: rows.c[name] for name in names}
    if verb == "insert":
        return insert(table).values(values)
    has_key = [column == values.pop(column.name) for column in table.primary_key]
    return update(table).where(*has_key).values(values) if verb == "update" else delete(table).where(*has_key)
