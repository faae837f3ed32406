"""Adapters as files of a version, and the jobs that train them."""

import sqlalchemy as sa
from alembic import op

revision = "0015"
down_revision = "0014"

INTEGER = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
TIME = sa.DateTime(timezone=True)


def upgrade() -> None:
    op.add_column("version_files", sa.Column("details", sa.LargeBinary()))
    op.create_table(
        "trainers",
        sa.Column("id", sa.Text(), primary_key=True),
        sa.Column("bases", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("has_cloud", sa.Boolean(), nullable=False),
        sa.Column("live_until", TIME, nullable=False),
    )
    op.create_table(
        "training_jobs",
        sa.Column("id", INTEGER, primary_key=True),
        sa.Column("schema_id", INTEGER, sa.ForeignKey("schemas.id"), nullable=False, index=True),
        sa.Column("version_id", INTEGER, sa.ForeignKey("versions.id"), nullable=False),
        sa.Column("base", sa.Text(), nullable=False),
        sa.Column("actor", sa.Text(), nullable=False),
        sa.Column("team", sa.Text()),
        sa.Column("state", sa.Text(), nullable=False, index=True),
        sa.Column("trainer", sa.Text()),
        sa.Column("attempts", INTEGER, nullable=False),
        sa.Column("stage", sa.Text()),
        sa.Column("done", INTEGER, nullable=False),
        sa.Column("total", INTEGER, nullable=False),
        sa.Column("chosen", sa.LargeBinary()),
        sa.Column("cloud_request", sa.LargeBinary()),
        sa.Column("model_labelled", sa.LargeBinary()),
        sa.Column("notes", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("error", sa.Text()),
        sa.Column("details", sa.LargeBinary()),
        sa.Column("publish_job_id", INTEGER, sa.ForeignKey("jobs.id", ondelete="CASCADE"), index=True),
        sa.Column("created_at", TIME, nullable=False),
        sa.Column("finished_at", TIME),
        sqlite_autoincrement=True,
    )
