"""A heartbeat's new counters are stored apart from the device's report, and a device's past counters are packed."""

import msgspec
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
    key = ("device_number", "version_id", "model")
    usage = sa.table(
        "device_usage", *map(sa.column, key), sa.column("past", sa.JSON()), sa.column("packed", sa.LargeBinary())
    )
    op.add_column("device_usage", sa.Column("packed", sa.LargeBinary()))
    connection = op.get_bind()
    for *values, past in connection.execute(sa.select(*usage.c[(*key, "past")])).all():
        same = (usage.c[name] == value for name, value in zip(key, values, strict=True))
        connection.execute(sa.update(usage).where(*same).values(packed=msgspec.msgpack.encode([past])))
    with op.batch_alter_table("device_usage") as table:
        table.drop_column("past")
        table.alter_column("packed", new_column_name="past", nullable=False)
    if connection.dialect.name == "postgresql":
        # With room on its own page, an update logs only the bytes that changed, and leaves the index alone.
        # One batch may update every row of a page.
        for name in ("later_usage", "device_usage"):
            op.execute(f"ALTER TABLE {name} SET (fillfactor = 40)")
