"""How each column of a table travels in an export."""

from typing import Any

from sqlalchemy import JSON, Boolean, Column, DateTime, Float, Integer, LargeBinary, String, Table, TypeDecorator

from registry.backup.archive import Kind

_KINDS: dict[type, Kind] = {
    Integer: Kind.INTEGER,
    Float: Kind.FLOAT,
    Boolean: Kind.BOOLEAN,
    String: Kind.TEXT,
    JSON: Kind.JSON,
    LargeBinary: Kind.BYTES,
    DateTime: Kind.TIME,
}


def kinds_of(table: Table) -> dict[str, Kind]:
    return {str(column.name): _kind_of(column) for column in table.columns}


def _kind_of(column: Column[Any]) -> Kind:
    stored = column.type.impl_instance if isinstance(column.type, TypeDecorator) else column.type
    for base, kind in _KINDS.items():
        if isinstance(stored, base):
            return kind
    raise TypeError(f"an export has no form for {column}, of the type {stored!r}")
