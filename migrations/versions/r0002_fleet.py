"""Vocabularies, builds, rollouts and devices."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

INTEGER = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
TIME = sa.DateTime(timezone=True)


def upgrade() -> None:
    op.create_table(
        "blobs",
        sa.Column("sha256", sa.Text(), nullable=False),
        sa.Column("size", INTEGER, nullable=False),
        sa.Column("unused_since", sa.DateTime(timezone=True), nullable=True),
        sa.Column("data", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("sha256", name=op.f("pk_blobs")),
    )
    op.create_table(
        "fleet",
        sa.Column("id", INTEGER, autoincrement=False, nullable=False),
        sa.Column("revision", INTEGER, nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_fleet")),
    )
    op.create_table(
        "key_lists",
        sa.Column("number", INTEGER, autoincrement=False, nullable=False),
        sa.Column("envelope", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("number", name=op.f("pk_key_lists")),
    )
    op.create_table(
        "vocabularies",
        sa.Column("id", INTEGER, nullable=False),
        sa.Column("fingerprint", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("tokens", INTEGER, nullable=False),
        sa.Column("created_at", TIME, nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_vocabularies")),
        sa.UniqueConstraint("fingerprint", name=op.f("uq_vocabularies_fingerprint")),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "devices",
        sa.Column("number", INTEGER, nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("public_key", sa.LargeBinary(), nullable=False),
        sa.Column("vocabulary", sa.Text(), nullable=False),
        sa.Column("token_id", INTEGER, nullable=True),
        sa.Column("enrolment", sa.LargeBinary(), nullable=False),
        sa.Column("enrolled_at", TIME, nullable=False),
        sa.Column("revoked_at", TIME, nullable=True),
        sa.Column("labels", sa.JSON(), nullable=False),
        sa.Column("sequence", INTEGER, nullable=False),
        sa.Column("state", sa.LargeBinary(), nullable=True),
        sa.Column("target_digest", sa.Text(), nullable=True),
        sa.Column("planned_revision", INTEGER, nullable=False),
        sa.Column("ahead_since", INTEGER, nullable=True),
        sa.Column("counter", INTEGER, nullable=False),
        sa.Column("report", sa.LargeBinary(), nullable=True),
        sa.Column("reported_sequence", INTEGER, nullable=False),
        sa.Column("reported_key_list", INTEGER, nullable=False),
        sa.Column("reported_at", TIME, nullable=True),
        sa.Column("online_until", TIME, nullable=True),
        sa.Column("refused", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(["token_id"], ["tokens.id"], name=op.f("fk_devices_token_id")),
        sa.PrimaryKeyConstraint("number", name=op.f("pk_devices")),
        sa.UniqueConstraint("id", name=op.f("uq_devices_id")),
        sqlite_autoincrement=True,
    )
    op.create_index(op.f("ix_devices_planned_revision"), "devices", ["planned_revision"], unique=False)
    op.create_index(op.f("ix_devices_token_id"), "devices", ["token_id"], unique=False)
    op.create_table(
        "encodings",
        sa.Column("target", sa.Text(), nullable=False),
        sa.Column("base", sa.Text(), nullable=False),
        sa.Column("finished", sa.Boolean(), nullable=False),
        sa.Column("sha256", sa.Text(), nullable=True),
        sa.Column("created_at", TIME, nullable=False),
        sa.ForeignKeyConstraint(["sha256"], ["blobs.sha256"], name=op.f("fk_encodings_sha256")),
        sa.ForeignKeyConstraint(["target"], ["blobs.sha256"], name=op.f("fk_encodings_target")),
        sa.PrimaryKeyConstraint("target", "base", name=op.f("pk_encodings")),
    )
    op.create_table(
        "packs",
        sa.Column("vocabulary_id", INTEGER, nullable=False),
        sa.Column("format", INTEGER, nullable=False),
        sa.Column("sha256", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["sha256"], ["blobs.sha256"], name=op.f("fk_packs_sha256")),
        sa.ForeignKeyConstraint(["vocabulary_id"], ["vocabularies.id"], name=op.f("fk_packs_vocabulary_id")),
        sa.PrimaryKeyConstraint("vocabulary_id", "format", name=op.f("pk_packs")),
    )
    op.create_table(
        "builds",
        sa.Column("id", INTEGER, nullable=False),
        sa.Column("version_id", INTEGER, nullable=False),
        sa.Column("vocabulary_id", INTEGER, nullable=False),
        sa.Column("format", INTEGER, nullable=False),
        sa.Column("compiler_revision", sa.Text(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("sha256", sa.Text(), nullable=True),
        sa.Column("states", INTEGER, nullable=True),
        sa.Column("samples", INTEGER, nullable=True),
        sa.Column("warnings", sa.JSON(), nullable=False),
        sa.Column("error", sa.Text(), nullable=True),
        sa.Column("created_at", TIME, nullable=False),
        sa.ForeignKeyConstraint(["sha256"], ["blobs.sha256"], name=op.f("fk_builds_sha256")),
        sa.ForeignKeyConstraint(["version_id"], ["versions.id"], name=op.f("fk_builds_version_id")),
        sa.ForeignKeyConstraint(["vocabulary_id"], ["vocabularies.id"], name=op.f("fk_builds_vocabulary_id")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_builds")),
        sa.UniqueConstraint(
            "version_id",
            "vocabulary_id",
            "format",
            "compiler_revision",
            name=op.f("uq_builds_version_id_vocabulary_id_format_compiler_revision"),
        ),
        sqlite_autoincrement=True,
    )
    op.create_index(op.f("ix_builds_sha256"), "builds", ["sha256"], unique=False)
    op.create_table(
        "deployments",
        sa.Column("device_number", INTEGER, nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("desired_version", sa.Text(), nullable=True),
        sa.Column("desired_sha256", sa.Text(), nullable=True),
        sa.Column("version", sa.Text(), nullable=True),
        sa.Column("sha256", sa.Text(), nullable=True),
        sa.Column("arrival", sa.Text(), nullable=True),
        sa.Column("transferred", INTEGER, nullable=True),
        sa.Column("failed", sa.Boolean(), nullable=False),
        sa.ForeignKeyConstraint(["device_number"], ["devices.number"], name=op.f("fk_deployments_device_number")),
        sa.PrimaryKeyConstraint("device_number", "name", name=op.f("pk_deployments")),
    )
    op.create_index(op.f("ix_deployments_name"), "deployments", ["name"], unique=False)
    op.create_table(
        "rollouts",
        sa.Column("id", INTEGER, nullable=False),
        sa.Column("schema_id", INTEGER, nullable=False),
        sa.Column("version_id", INTEGER, nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("restores", sa.Boolean(), nullable=False),
        sa.Column("started_at", TIME, nullable=False),
        sa.Column("rolled_back_at", TIME, nullable=True),
        sa.ForeignKeyConstraint(["schema_id"], ["schemas.id"], name=op.f("fk_rollouts_schema_id")),
        sa.ForeignKeyConstraint(["version_id"], ["versions.id"], name=op.f("fk_rollouts_version_id")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_rollouts")),
        sqlite_autoincrement=True,
    )
    op.create_index(op.f("ix_rollouts_schema_id"), "rollouts", ["schema_id"], unique=False)
    op.create_index(op.f("ix_rollouts_state"), "rollouts", ["state"], unique=False)
    op.create_table(
        "rollout_builds",
        sa.Column("rollout_id", INTEGER, nullable=False),
        sa.Column("build_id", INTEGER, nullable=False),
        sa.ForeignKeyConstraint(["build_id"], ["builds.id"], name=op.f("fk_rollout_builds_build_id")),
        sa.ForeignKeyConstraint(["rollout_id"], ["rollouts.id"], name=op.f("fk_rollout_builds_rollout_id")),
        sa.PrimaryKeyConstraint("rollout_id", "build_id", name=op.f("pk_rollout_builds")),
    )
    op.create_table(
        "attachments",
        sa.Column("vocabulary_id", INTEGER, nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("sha256", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["sha256"], ["blobs.sha256"], name=op.f("fk_attachments_sha256")),
        sa.ForeignKeyConstraint(["vocabulary_id"], ["vocabularies.id"], name=op.f("fk_attachments_vocabulary_id")),
        sa.PrimaryKeyConstraint("vocabulary_id", "name", name=op.f("pk_attachments")),
    )
    _create_enrolment_tables()

    op.execute("INSERT INTO fleet (id, revision) VALUES (1, 1)")
    if op.get_bind().dialect.name == "postgresql":
        # Stored uncompressed, a chunk of a blob can be read without reading all that comes before it.
        op.execute("ALTER TABLE blobs ALTER COLUMN data SET STORAGE EXTERNAL")
        # Every heartbeat rewrites a device's row. One of up to half a page stays whole, with room for its next version.
        # A larger one keeps its desired state apart, so that a heartbeat does not log it. Compression costs too much.
        op.execute("ALTER TABLE devices SET (toast_tuple_target = 4064, fillfactor = 70)")
        for column in ("enrolment", "state", "report"):
            op.execute(f"ALTER TABLE devices ALTER COLUMN {column} SET STORAGE EXTERNAL")


def _create_enrolment_tables() -> None:
    op.create_table(
        "enrolment_terms",
        sa.Column("token_id", INTEGER, autoincrement=False, nullable=False),
        sa.Column("labels", sa.JSON(), nullable=False),
        sa.Column("max_uses", INTEGER, nullable=False),
        sa.Column("uses", INTEGER, nullable=False),
        sa.Column("devices_revoked", sa.Boolean(), nullable=False),
        sa.ForeignKeyConstraint(["token_id"], ["tokens.id"], name=op.f("fk_enrolment_terms_token_id")),
        sa.PrimaryKeyConstraint("token_id", name=op.f("pk_enrolment_terms")),
    )
    op.create_table(
        "admissions",
        sa.Column("device_number", INTEGER, autoincrement=False, nullable=False),
        sa.Column("due_at", TIME, nullable=False),
        sa.Column("envelope", sa.LargeBinary(), nullable=True),
        sa.ForeignKeyConstraint(["device_number"], ["devices.number"], name=op.f("fk_admissions_device_number")),
        sa.PrimaryKeyConstraint("device_number", name=op.f("pk_admissions")),
    )
    op.create_index(op.f("ix_admissions_due_at"), "admissions", ["due_at"], unique=False)
    op.create_table(
        "certificates",
        sa.Column("serial", sa.Text(), nullable=False),
        sa.Column("device_number", INTEGER, nullable=False),
        sa.Column("expires_at", TIME, nullable=False),
        sa.ForeignKeyConstraint(["device_number"], ["devices.number"], name=op.f("fk_certificates_device_number")),
        sa.PrimaryKeyConstraint("serial", name=op.f("pk_certificates")),
    )
    op.create_index(op.f("ix_certificates_device_number"), "certificates", ["device_number"], unique=False)
    op.create_index(op.f("ix_certificates_expires_at"), "certificates", ["expires_at"], unique=False)
    op.create_table(
        "issuer",
        sa.Column("id", INTEGER, autoincrement=False, nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("authority", sa.Text(), nullable=True),
        sa.Column("broker_authority", sa.Text(), nullable=True),
        sa.Column("revocations", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_issuer")),
    )
    op.create_table(
        "nonces",
        sa.Column("device_number", INTEGER, nullable=False),
        sa.Column("nonce", sa.LargeBinary(), nullable=False),
        sa.Column("expires_at", TIME, nullable=False),
        sa.ForeignKeyConstraint(["device_number"], ["devices.number"], name=op.f("fk_nonces_device_number")),
        sa.PrimaryKeyConstraint("device_number", "nonce", name=op.f("pk_nonces")),
    )
    op.create_index(op.f("ix_nonces_expires_at"), "nonces", ["expires_at"], unique=False)
    op.create_table(
        "errands",
        sa.Column("id", INTEGER, nullable=False),
        sa.Column("request", sa.LargeBinary(), nullable=False),
        sa.Column("answer", sa.LargeBinary(), nullable=True),
        sa.Column("error", sa.Text(), nullable=True),
        sa.Column("created_at", TIME, nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_errands")),
        sqlite_autoincrement=True,
    )
