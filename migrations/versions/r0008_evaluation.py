"""Labelled cases, their scores, and the playground's requests."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"

INTEGER = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "labelled_texts",
        sa.Column("id", INTEGER, primary_key=True),
        sa.Column("schema_id", INTEGER, sa.ForeignKey("schemas.id"), nullable=False),
        sa.Column("use", sa.Text(), nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("sha256", sa.Text(), nullable=False),
        sa.Column("line", sa.LargeBinary(), nullable=False),
        sa.Column("version_id", INTEGER, sa.ForeignKey("versions.id"), nullable=False),
        sa.Column("added_by", sa.Text(), nullable=False),
        sa.Column("added_at", sa.DateTime(timezone=True), nullable=False),
        sa.UniqueConstraint("schema_id", "use", "key"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "model_workers",
        sa.Column("public_key", sa.Text(), primary_key=True),
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("model_name", sa.Text(), nullable=False),
        sa.Column("live_until", sa.DateTime(timezone=True), nullable=False),
    )
    op.create_table(
        "score_jobs",
        sa.Column("id", INTEGER, primary_key=True),
        sa.Column("schema_id", INTEGER, sa.ForeignKey("schemas.id"), nullable=False),
        sa.Column("sha256", sa.Text(), nullable=False),
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("unpublished", sa.LargeBinary(), nullable=True),
        sa.Column("pending", sa.Boolean(), nullable=False, index=True),
        sa.Column("queued_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("worker", sa.Text(), nullable=True),
        sa.Column("release", sa.Text(), nullable=True),
        sa.Column("error", sa.Text(), nullable=True),
        sa.UniqueConstraint("schema_id", "sha256", "model"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "predictions",
        sa.Column("job_id", INTEGER, sa.ForeignKey("score_jobs.id", ondelete="CASCADE"), primary_key=True),
        sa.Column(
            "case_id", INTEGER, sa.ForeignKey("labelled_texts.id", ondelete="CASCADE"), primary_key=True, index=True
        ),
        sa.Column("extraction", sa.LargeBinary(), nullable=True),
    )
    op.create_table(
        "playground_requests",
        sa.Column("id", INTEGER, primary_key=True),
        sa.Column("worker", sa.Text(), nullable=False, index=True),
        sa.Column("version_id", INTEGER, sa.ForeignKey("versions.id"), nullable=False),
        sa.Column("request", sa.LargeBinary(), nullable=True),
        sa.Column("answer", sa.LargeBinary(), nullable=True),
        sa.Column("progress", sa.Text(), nullable=True),
        sa.Column("awaited_at", sa.DateTime(timezone=True), nullable=False),
        sqlite_autoincrement=True,
    )
