"""Hides other teams' rows from every SQL statement, while the code is `acting_for` a team.

Each table that a statement reads is compiled as a subquery of the team's rows, and each UPDATE and DELETE gets the
same condition. So lists, counts, joins and lookups by id need no condition of their own, and another team's row looks
exactly like one that does not exist. An INSERT is not checked: see `registry.auth.teams`.

A table has a condition in `_OWN_ROWS`, or is in `_SHARED`, or follows the rows that its foreign keys require.
A statement on any other table fails.
"""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Delete,
    Engine,
    Executable,
    Insert,
    Select,
    Table,
    Text,
    Update,
    and_,
    bindparam,
    event,
    func,
    or_,
    select,
)
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler

from maskwire.resources.access import TEAM_LABEL
from registry.db.tables.base import Base

_acting_team: ContextVar[str | None] = ContextVar("acting_team", default=None)


def acting_team() -> str | None:
    """Returns the team whose rows are visible, or None if all rows are."""
    return _acting_team.get()


@contextlib.contextmanager
def acting_for(team: str | None) -> Iterator[None]:
    """Shows only this team's rows within the block. With None, it shows all rows, so take care what you return."""
    before = _acting_team.set(team)
    try:
        yield
    finally:
        _acting_team.reset(before)


def limit_request_to(team: str | None) -> None:
    """Shows only this team's rows until the enclosing `acting_for` block ends."""
    _acting_team.set(team)


_TEAM = bindparam("acting_team", type_=Text, callable_=acting_team)
_SHARED = {
    *("fleet", "key_lists", "issuer", "errands", "quotas", "model_workers", "trainers"),
    # `registry.auth.blob_access` decides who may download a blob.
    *("vocabularies", "packs", "attachments", "blobs", "encodings"),
}


def _is_owned(name: ColumnElement[str]) -> ColumnElement[bool]:
    return func.substr(name, 1, func.length(_TEAM) + 1) == _TEAM + "."


def _is_visible(key: ColumnElement[Any], target: ColumnElement[Any]) -> ColumnElement[bool]:
    """The subquery is limited in its turn when it is compiled."""
    return key.in_(select(target).correlate(None))


def _own_audit_entries(entry: Any) -> ColumnElement[bool]:
    # A token's name may have a dot too.
    return or_(entry.team == _TEAM, _is_owned(entry.subject) & ~entry.action.startswith("token."))


def _own_rollouts(rollout: Any) -> ColumnElement[bool]:
    schemas, models = (Base.metadata.tables[name].c.id for name in ("schemas", "models"))
    return _is_visible(rollout.schema_id, schemas) | _is_visible(rollout.model_id, models)


def _own_pins(pin: Any) -> ColumnElement[bool]:
    schemas, devices = (Base.metadata.tables[name].c.id for name in ("schemas", "devices"))
    return _is_visible(pin.schema_id, schemas) & or_(pin.device.is_(None), _is_visible(pin.device, devices))


_OWN_ROWS: dict[str, Callable[[Any], ColumnElement[bool]]] = {
    **dict.fromkeys(("schemas", "models"), lambda row: _is_owned(row.name)),
    "rollouts": _own_rollouts,
    "devices": lambda row: row.labels[TEAM_LABEL].as_string() == _TEAM,
    "audit_log": _own_audit_entries,
    "pins": _own_pins,
    "review_cases": lambda row: (row.team == _TEAM) & _is_visible(row.schema_id, Base.metadata.tables["schemas"].c.id),
    **dict.fromkeys(("tokens", "jobs", "results"), lambda row: row.team == _TEAM),
}


def team_condition(name: str) -> ColumnElement[bool] | None:
    """Returns the condition for the acting team's rows of a table, or None if all teams share the table."""
    if name in _SHARED:
        return None
    table = Base.metadata.tables[name]
    if name in _OWN_ROWS:
        return _OWN_ROWS[name](table.c)
    required = [key for key in table.foreign_keys if not key.parent.nullable and key.column.table.name not in _SHARED]
    if not required:
        raise LookupError(f"registry.db.team_rows does not say which rows of the table {name} a team owns")
    return and_(*(_is_visible(key.parent, key.column) for key in sorted(required, key=lambda key: key.parent.name)))


def limit_statements(engine: Engine) -> None:
    """Makes the engine obey `acting_for`."""

    @event.listens_for(engine, "before_execute", retval=True)
    def limit(connection: Any, statement: Executable, many: Any, one: Any, options: Any) -> tuple[Executable, Any, Any]:
        if acting_team() is None:
            return statement, many, one
        if not isinstance(statement, Select | Insert | Update | Delete):
            raise TypeError(f"a {type(statement).__name__} cannot be limited to a team: select from it as a subquery")
        if isinstance(statement, Update | Delete):
            condition = team_condition(statement.table.description)
            statement = statement if condition is None else statement.where(condition)
        # The comment keeps this statement apart from the unlimited one in the cache of compiled statements.
        return statement.prefix_with("/* one team */"), many, one


@compiles(Table)
def _compile_table(table: Table, compiler: SQLCompiler, **options: Any) -> str:
    plain: str = compiler.visit_table(table, **options)  # type: ignore[no-untyped-call]
    is_read = options.get("asfrom") and not options.get("iscrud")
    if not is_read or acting_team() is None or (condition := team_condition(table.name)) is None:
        return plain
    rows = f"(SELECT * FROM {plain} WHERE {compiler.process(condition)})"
    is_aliased = getattr(options.get("enclosing_alias"), "element", None) is table
    return rows if is_aliased else f"{rows} AS {plain}"
