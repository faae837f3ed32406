"""The files that belong to a version, such as its examples."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"

INTEGER = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "version_files",
        sa.Column("version_id", INTEGER, sa.ForeignKey("versions.id"), primary_key=True),
        sa.Column("kind", sa.Text(), primary_key=True),
        sa.Column("sha256", sa.Text(), sa.ForeignKey("blobs.sha256"), nullable=False, index=True),
        sa.Column("item_count", INTEGER, nullable=False),
    )
