"""The teams of tokens, jobs, results and audit entries, and the logins of people. No existing row has a team."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    for table in ("tokens", "jobs", "results", "audit_log"):
        op.add_column(table, sa.Column("team", sa.Text(), nullable=True))
    op.create_table(
        "user_logins",
        sa.Column("sha256", sa.Text(), primary_key=True),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("groups", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("chosen_team", sa.Text(), nullable=True),
        sa.Column("expires_at", sa.DateTime(timezone=True), nullable=False),
    )
