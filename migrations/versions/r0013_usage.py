"""Counters by day and by device. A stage no longer keeps the fleet's totals, so one in progress counts from now."""

import sqlalchemy as sa
from alembic import op

revision = "0013"
down_revision = "0012"

INTEGER = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
TIME = sa.DateTime(timezone=True)


def upgrade() -> None:
    op.drop_column("rollout_stages", "totals")
    op.create_table(
        "daily_usage",
        sa.Column("version_id", INTEGER, sa.ForeignKey("versions.id"), primary_key=True),
        sa.Column("day", sa.Text(), primary_key=True),
        sa.Column("model", sa.Text(), primary_key=True),
        sa.Column("counter", sa.Text(), primary_key=True),
        sa.Column("total", INTEGER, nullable=False),
    )
    op.create_table(
        "device_usage",
        sa.Column("device_number", INTEGER, sa.ForeignKey("devices.number"), primary_key=True),
        sa.Column("version_id", INTEGER, sa.ForeignKey("versions.id"), primary_key=True),
        sa.Column("model", sa.Text(), primary_key=True),
        sa.Column("past", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("in_stage", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("stage_began", TIME),
        sa.Column("counted_at", TIME, nullable=False),
    )
