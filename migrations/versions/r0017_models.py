"""Models, and rollouts whose subject is a model and not a schema's version."""

import sqlalchemy as sa
from alembic import op

revision = "0017"
down_revision = "0016"

INTEGER = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
TIME = sa.DateTime(timezone=True)


def upgrade() -> None:
    op.create_table(
        "models",
        sa.Column("id", INTEGER, primary_key=True),
        sa.Column("name", sa.Text(), nullable=False, unique=True),
        sa.Column("role", sa.Text(), nullable=False),
        sa.Column("sha256", sa.Text(), nullable=False, index=True),
        sa.Column("size", INTEGER, nullable=False),
        sa.Column("vocabulary", sa.Text()),
        sa.Column("base", sa.Text()),
        sa.Column("architecture", sa.Text(), nullable=False),
        sa.Column("quantisation", sa.Text(), nullable=False),
        sa.Column("added_by", sa.Text(), nullable=False),
        sa.Column("added_at", TIME, nullable=False),
        sa.Column("deleted_at", TIME),
        sa.Column("deployed_revision", INTEGER),
        sqlite_autoincrement=True,
    )
    op.add_column("model_workers", sa.Column("fetches", sa.Boolean(), nullable=False, server_default=sa.false()))

    # SQLite changes a column by making the table again. Other tables refer to its rows, so those are put back last.
    is_sqlite = op.get_bind().dialect.name == "sqlite"
    if is_sqlite:
        op.execute("PRAGMA defer_foreign_keys = ON")
        op.execute("CREATE TEMPORARY TABLE kept_rollouts AS SELECT * FROM rollouts")
        op.execute("DELETE FROM rollouts")
    with op.batch_alter_table("rollouts", table_kwargs={"sqlite_autoincrement": True}) as rollouts:
        rollouts.alter_column("schema_id", nullable=True)
        rollouts.alter_column("version_id", nullable=True)
        rollouts.add_column(sa.Column("model_id", INTEGER))
        rollouts.add_column(sa.Column("compared", sa.JSON(), nullable=False, server_default="[]"))
        rollouts.create_foreign_key("fk_rollouts_model_id", "models", ["model_id"], ["id"])
    if is_sqlite:
        columns = ", ".join(op.get_bind().execute(sa.text("SELECT * FROM kept_rollouts LIMIT 0")).keys())
        op.execute(f"INSERT INTO rollouts ({columns}) SELECT * FROM kept_rollouts")
        op.execute("DROP TABLE kept_rollouts")
