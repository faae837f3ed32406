"""Each rollout's record of its devices, and rollbacks by label.

No device changes its version. The gateway plans every device again, and so adds a record for the rollout that it is on.
"""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"

INTEGER = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
TIME = sa.DateTime(timezone=True)


def upgrade() -> None:
    op.add_column("rollouts", sa.Column("excluded", sa.JSON(), nullable=False, server_default="[]"))
    op.add_column("devices", sa.Column("profile", sa.LargeBinary()))
    op.add_column("deployments", sa.Column("rollout_id", INTEGER))
    op.add_column("deployments", sa.Column("loaded_rollout_id", INTEGER))
    op.add_column("deployments", sa.Column("shadow_rollout_id", INTEGER))
    op.add_column("deployments", sa.Column("desired_shadow_version", sa.Text()))
    op.add_column("deployments", sa.Column("withdrawn", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.create_table(
        "rollout_records",
        sa.Column("rollout_id", INTEGER, sa.ForeignKey("rollouts.id"), primary_key=True),
        sa.Column("device_number", INTEGER, sa.ForeignKey("devices.number"), primary_key=True),
        sa.Column("subject", sa.Text(), nullable=False),
        sa.Column("version", sa.Text(), nullable=False),
        sa.Column("sha256", sa.Text(), nullable=False),
        sa.Column("shadow", sa.Boolean(), nullable=False),
        sa.Column("previous", sa.Text()),
        sa.Column("sent_at", TIME, nullable=False),
        sa.Column("answer", sa.Text(), nullable=False),
        sa.Column("error", sa.Text()),
        sa.Column("device_fault", sa.Boolean(), nullable=False),
        sa.Column("arrival", sa.Text()),
        sa.Column("transferred", INTEGER),
        sa.Column("answered_at", TIME),
        sa.Column("closed_at", TIME),
        sa.Column("left_for", sa.Text()),
    )
    op.create_index("ix_rollout_records_device_number", "rollout_records", ["device_number", "closed_at"])
    has_error = sa.text("error IS NOT NULL")
    op.create_index(
        "ix_rollout_records_errors",
        "rollout_records",
        ["rollout_id"],
        postgresql_where=has_error,
        sqlite_where=has_error,
    )
    op.execute("UPDATE devices SET planned_revision = 0, target_digest = NULL WHERE revoked_at IS NULL")
