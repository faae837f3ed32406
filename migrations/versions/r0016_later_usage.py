"""A heartbeat that brings only new counters stores them apart from the device's report."""

import sqlalchemy as sa
from alembic import op

revision = "0016"
down_revision = "0015"

INTEGER = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "later_usage",
        sa.Column("device_number", INTEGER, sa.ForeignKey("devices.number"), primary_key=True),
        sa.Column("totals", sa.LargeBinary(), nullable=False),
    )
    if op.get_bind().dialect.name == "postgresql":
        # With room on its own page, an update logs only the bytes that changed, and leaves the index alone.
        for table in ("later_usage", "device_usage"):
            op.execute(f"ALTER TABLE {table} SET (fillfactor = 60)")
