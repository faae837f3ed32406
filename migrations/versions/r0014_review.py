"""Cases that devices report for review."""

import sqlalchemy as sa
from alembic import op

revision = "0014"
down_revision = "0013"

INTEGER = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "review_cases",
        sa.Column("id", INTEGER, primary_key=True),
        sa.Column("schema_id", INTEGER, sa.ForeignKey("schemas.id"), nullable=False),
        sa.Column("source", sa.Text(), nullable=False, index=True),
        sa.Column("text_hash", sa.Text(), nullable=False, index=True),
        sa.Column("wording_hash", sa.Text(), nullable=False, index=True),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("confidence", sa.Double(), nullable=False),
        sa.Column("report", sa.LargeBinary(), nullable=False),
        sa.Column("document", sa.LargeBinary(), nullable=False),
        sa.Column("label", sa.LargeBinary()),
        sa.Column("version", sa.Text(), nullable=False),
        sa.Column("device", sa.Text(), nullable=False),
        sa.Column("team", sa.Text()),
        sa.Column("received_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("decided_by", sa.Text()),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_review_cases_queue", "review_cases", ["schema_id", "state", "confidence"])
