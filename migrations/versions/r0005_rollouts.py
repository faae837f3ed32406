"""Stages, decisions, pins and usage totals."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

INTEGER = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
TIME = sa.DateTime(timezone=True)
JSON = sa.JSON(none_as_null=True)
TEXT = sa.Text()


def upgrade() -> None:
    op.add_column("rollouts", sa.Column("started_by", TEXT, nullable=False, server_default=""))
    op.add_column("rollouts", sa.Column("labels", JSON, nullable=False, server_default="{}"))
    op.add_column("rollouts", sa.Column("plan", JSON))
    op.add_column("rollouts", sa.Column("reach", JSON))
    op.add_column("rollouts", sa.Column("stage", INTEGER, nullable=False, server_default="1"))
    op.add_column("rollouts", sa.Column("step", INTEGER, nullable=False, server_default="0"))
    op.add_column("rollouts", sa.Column("reason", TEXT, nullable=False, server_default=""))
    op.add_column("rollouts", sa.Column("ended_at", TIME))
    op.add_column("deployments", sa.Column("desired_shadow", TEXT))
    op.add_column("deployments", sa.Column("shadow", TEXT))

    _create(
        "rollout_stages",
        ["rollout_id", "number"],
        {"rollout_id": INTEGER, "number": INTEGER, "state": TEXT, "started_at": TIME, "waiting_since": TIME}
        | {"totals": JSON, "seen": JSON, "seen_at": TIME},
        optional={"ended_at": TIME},
    )
    _create(
        "rollout_decisions",
        ["id"],
        {"id": INTEGER, "rollout_id": INTEGER, "at": TIME, "kind": TEXT, "actor": TEXT, "stage": INTEGER}
        | {"state": TEXT, "reason": TEXT, "attempts": INTEGER},
        optional={"announce_at": TIME},
        indexed=("rollout_id", "announce_at"),
    )
    _create(
        "rollout_samples",
        ["id"],
        {"id": INTEGER, "rollout_id": INTEGER, "at": TIME, "figures": JSON},
        indexed=("rollout_id",),
    )
    _create(
        "pins",
        ["id"],
        {"id": INTEGER, "schema_id": INTEGER, "version_id": INTEGER, "labels": JSON, "pinned_by": TEXT}
        | {"created_at": TIME},
        optional={"device": TEXT},
        indexed=("schema_id",),
    )
    for table, part in (("usage_totals", "model"), ("field_totals", "field")):
        columns = {"version_id": INTEGER, part: TEXT, "counter": TEXT, "total": INTEGER}
        _create(table, ["version_id", part, "counter"], columns)


def _create(
    table: str,
    key: list[str],
    required: dict[str, Any],
    optional: dict[str, Any] | None = None,
    indexed: tuple[str, ...] = (),
) -> None:
    """A column named `thing_id` refers to the table `things`."""
    op.create_table(
        table,
        *(sa.Column(name, kind, nullable=False) for name, kind in required.items()),
        *(sa.Column(name, kind) for name, kind in (optional or {}).items()),
        *(
            sa.ForeignKeyConstraint([name], [f"{name.removesuffix('_id')}s.id"], name=op.f(f"fk_{table}_{name}"))
            for name in required
            if name.endswith("_id")
        ),
        sa.PrimaryKeyConstraint(*key, name=op.f(f"pk_{table}")),
        sqlite_autoincrement=key == ["id"],
    )
    for name in indexed:
        op.create_index(op.f(f"ix_{table}_{name}"), table, [name])
