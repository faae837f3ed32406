"""What a heartbeat changes moves from `devices` to a narrow table of its own. Devices are found by name."""

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"

INTEGER = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
TIME = sa.DateTime(timezone=True)
MOVED = ("counter", "reported_at", "online_until")


def upgrade() -> None:
    op.create_table(
        "presence",
        sa.Column("device_number", INTEGER, sa.ForeignKey("devices.number"), primary_key=True),
        sa.Column("counter", INTEGER, nullable=False),
        sa.Column("reported_at", TIME),
        sa.Column("online_until", TIME),
        sa.Column("agent_runs", sa.LargeBinary()),
    )
    if op.get_bind().dialect.name == "postgresql":
        # With room on its own page, an update logs only the bytes that changed, and leaves the index alone.
        op.execute("ALTER TABLE presence SET (fillfactor = 40)")
    moved = ", ".join(MOVED)
    heard = f"SELECT number, {moved} FROM devices WHERE reported_at IS NOT NULL"
    op.execute(f"INSERT INTO presence (device_number, {moved}) {heard}")
    for column in (*MOVED, "agent_runs"):
        op.drop_column("devices", column)
    op.create_index("ix_devices_name", "devices", ["name"])
    # Planning fills this column, and changes no device's version.
    op.add_column("devices", sa.Column("has_problems", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.execute("UPDATE devices SET planned_revision = 0 WHERE revoked_at IS NULL")
