"""Tables for blobs, vocabularies, builds, rollouts and devices."""

from datetime import datetime
from enum import StrEnum
from typing import Any

from sqlalchemy import JSON, ForeignKey, UniqueConstraint, false, select
from sqlalchemy.orm import Mapped, attribute_keyed_dict, column_property, mapped_column, relationship

from registry.db.tables.base import NEVER_REUSE_IDS, Base, Numbered, now
from registry.db.tables.models import StoredModel
from registry.db.tables.schemas import Version


class BuildState(StrEnum):
    """How a build ended."""

    READY = "ready"
    FAILED = "failed"


class RolloutState(StrEnum):
    """Whether a rollout is in progress, or how it ended."""

    RUNNING = "running"
    PAUSED = "paused"
    DONE = "done"
    ABORTED = "aborted"
    ROLLED_BACK = "rolled_back"


class FleetRevision(Base):
    """One row, whose `revision` rises with every change that can alter a desired state. See `registry.db.revisions`."""

    __tablename__ = "fleet"

    id: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    revision: Mapped[int]


class SignedKeyList(Base):
    """One link in the chain of key lists that devices trust. It holds only public keys."""

    __tablename__ = "key_lists"

    number: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    envelope: Mapped[bytes]


class StoredBlob(Base):
    """A file, named by its hash. `registry.db.retention` sets `unused_since` when nothing refers to it."""

    __tablename__ = "blobs"

    sha256: Mapped[str] = mapped_column(primary_key=True)
    size: Mapped[int]
    unused_since: Mapped[datetime | None]
    data: Mapped[bytes] = mapped_column(deferred=True)


class BlobEncoding(Base):
    """The blob that delivers `target`: the whole file compressed if `base` is empty, and otherwise a patch.

    A patch's row is added when the patch is first needed. It finishes with no blob if the whole file is smaller.
    """

    __tablename__ = "encodings"

    target: Mapped[str] = mapped_column(ForeignKey("blobs.sha256"), primary_key=True)
    base: Mapped[str] = mapped_column(primary_key=True)
    finished: Mapped[bool]
    sha256: Mapped[str | None] = mapped_column(ForeignKey("blobs.sha256"))
    created_at: Mapped[datetime] = mapped_column(default=now)


class StoredVocabulary(Numbered):
    """A tokenizer's vocabulary that schemas are compiled for."""

    __tablename__ = "vocabularies"

    fingerprint: Mapped[str] = mapped_column(unique=True)
    name: Mapped[str]
    tokens: Mapped[int]
    created_at: Mapped[datetime] = mapped_column(default=now)


class StoredPack(Base):
    """A vocabulary's pack in one file format."""

    __tablename__ = "packs"

    vocabulary_id: Mapped[int] = mapped_column(ForeignKey("vocabularies.id"), primary_key=True)
    format: Mapped[int] = mapped_column(primary_key=True)
    sha256: Mapped[str] = mapped_column(ForeignKey("blobs.sha256"))


class Build(Numbered):
    """The result of compiling a version for a vocabulary. There is no row while the build is still running."""

    __tablename__ = "builds"
    __table_args__ = (UniqueConstraint("version_id", "vocabulary_id", "format", "compiler_revision"), NEVER_REUSE_IDS)

    version_id: Mapped[int] = mapped_column(ForeignKey("versions.id"))
    vocabulary_id: Mapped[int] = mapped_column(ForeignKey("vocabularies.id"))
    format: Mapped[int]
    compiler_revision: Mapped[str]
    state: Mapped[str]
    sha256: Mapped[str | None] = mapped_column(ForeignKey("blobs.sha256"), index=True)
    states: Mapped[int | None]
    samples: Mapped[int | None]
    warnings: Mapped[list[str]]
    error: Mapped[str | None]
    created_at: Mapped[datetime] = mapped_column(default=now)


class Rollout(Numbered):
    """The rollout of a version or a model. With `restores`, a rollback made it, to return to a version with no other.

    A rollout to all devices at once has no `plan`. With no `reach`, it has reached every device that `labels` select.
    `excluded` has the selectors for which it was rolled back.
    `step` rises with every decision, so that a controller can tell when its judgement is out of date.
    For a model, `compared` has the versions that it was scored with, each with the model that it had to match.
    """

    __tablename__ = "rollouts"

    schema_id: Mapped[int | None] = mapped_column(ForeignKey("schemas.id"), index=True)
    version_id: Mapped[int | None] = mapped_column(ForeignKey("versions.id"))
    model_id: Mapped[int | None] = mapped_column(ForeignKey("models.id"))
    state: Mapped[str] = mapped_column(index=True)
    restores: Mapped[bool]
    started_at: Mapped[datetime] = mapped_column(default=now)
    rolled_back_at: Mapped[datetime | None]
    started_by: Mapped[str] = mapped_column(server_default="")
    labels: Mapped[dict[str, Any]] = mapped_column(default=dict, server_default="{}")
    plan: Mapped[dict[str, Any] | None]
    reach: Mapped[dict[str, Any] | None]
    stage: Mapped[int] = mapped_column(default=1, server_default="1")
    step: Mapped[int] = mapped_column(default=0, server_default="0")
    reason: Mapped[str] = mapped_column(default="", server_default="")
    ended_at: Mapped[datetime | None]
    excluded: Mapped[list[dict[str, list[str]]]] = mapped_column(JSON, default=list, server_default="[]")
    compared: Mapped[list[Any]] = mapped_column(JSON, default=list, server_default="[]")

    version: Mapped[Version | None] = relationship(lazy="joined")
    model: Mapped[StoredModel | None] = relationship(lazy="joined")

    @property
    def release(self) -> str:
        """The version's number, or the model's name."""
        if self.model:
            return self.model.name
        assert self.version is not None
        return self.version.version

    @property
    def major(self) -> int:
        """Any model of a role can replace any other, so models have no majors, and all count as 0."""
        return 0 if self.model else int(self.release.partition(".")[0])

    def user_name(self, stack: str) -> str:
        """Returns the name that commands take for it, given the name of its stack."""
        return self.model.name if self.model else stack

    @property
    def is_in_effect(self) -> bool:
        return self.state not in _UNDONE


_UNDONE = (RolloutState.ABORTED, RolloutState.ROLLED_BACK)
IS_IN_EFFECT = Rollout.state.not_in(_UNDONE)
IN_PROGRESS = (RolloutState.RUNNING, RolloutState.PAUSED)


class RolloutBuild(Base):
    """A build that a rollout named when it started. A newer compiler's build needs a rollout of its own."""

    __tablename__ = "rollout_builds"

    rollout_id: Mapped[int] = mapped_column(ForeignKey("rollouts.id"), primary_key=True)
    build_id: Mapped[int] = mapped_column(ForeignKey("builds.id"), primary_key=True)


class Deployment(Base):
    """The desired and the reported version of one schema on one device, in a form that SQL can count.

    A model's role has a row too, named by `models.subject_of`. Its versions are the names of models.
    `rollout_id` is the rollout that last chose the version, and `loaded_rollout_id` the one whose version the device
    runs. Both are empty for a pin. `withdrawn` is set while the device has yet to give up a version.
    """

    __tablename__ = "deployments"

    device_number: Mapped[int] = mapped_column(ForeignKey("devices.number"), primary_key=True)
    name: Mapped[str] = mapped_column(primary_key=True, index=True)
    desired_version: Mapped[str | None]
    desired_sha256: Mapped[str | None]
    version: Mapped[str | None]
    sha256: Mapped[str | None]
    arrival: Mapped[str | None]
    transferred: Mapped[int | None]
    failed: Mapped[bool] = mapped_column(default=False)
    desired_shadow: Mapped[str | None]
    shadow: Mapped[str | None]
    rollout_id: Mapped[int | None]
    loaded_rollout_id: Mapped[int | None]
    shadow_rollout_id: Mapped[int | None]
    desired_shadow_version: Mapped[str | None]
    withdrawn: Mapped[bool] = mapped_column(default=False, server_default=false())


class Presence(Base):
    """All that an idle heartbeat changes. A device has no row until it first reports.

    The row is narrow, so that writing it costs little. `counter` is that of the newest report that was accepted, and
    guards against replays. `registry.gateway.copy_detection` keeps `agent_runs`.
    """

    __tablename__ = "presence"

    device_number: Mapped[int] = mapped_column(ForeignKey("devices.number"), primary_key=True)
    counter: Mapped[int]
    reported_at: Mapped[datetime | None]
    online_until: Mapped[datetime | None]
    agent_runs: Mapped[bytes | None]


class LaterUsage(Base):
    """The counters that a device has sent since its stored report. See `registry.fleet.stored_reports`."""

    __tablename__ = "later_usage"

    device_number: Mapped[int] = mapped_column(ForeignKey("devices.number"), primary_key=True)
    totals: Mapped[bytes]


class Device(Base):
    """`enrolment` holds the request to enrol; `state` and `report`, the exact payloads that were signed.

    A revoked device keeps its row, so that it cannot be readmitted, but has no deployments. `token_id` is empty for one
    that was readmitted after a restore that lost its token too.
    `report` is the last one that said anything new besides its counters, which are in `LaterUsage`.
    `reported_at` and `online_until` are read from `Presence`.
    `has_problems` says whether the report or the state names any, so that SQL can count such devices.
    `registry.gateway.copy_detection` keeps `copied`. See `registry.fleet.profiles` for `profile`.
    """

    __tablename__ = "devices"
    __table_args__ = NEVER_REUSE_IDS

    number: Mapped[int] = mapped_column(primary_key=True)
    id: Mapped[str] = mapped_column(unique=True)
    name: Mapped[str] = mapped_column(index=True)
    public_key: Mapped[bytes]
    vocabulary: Mapped[str]
    token_id: Mapped[int | None] = mapped_column(ForeignKey("tokens.id"), index=True)
    enrolment: Mapped[bytes]
    enrolled_at: Mapped[datetime] = mapped_column(default=now)
    revoked_at: Mapped[datetime | None] = mapped_column()
    labels: Mapped[dict[str, Any]] = mapped_column(default=dict)

    sequence: Mapped[int] = mapped_column(default=0)
    state: Mapped[bytes | None]
    target_digest: Mapped[str | None]
    planned_revision: Mapped[int] = mapped_column(default=0, index=True)
    ahead_since: Mapped[int | None]

    report: Mapped[bytes | None]
    reported_sequence: Mapped[int] = mapped_column(default=0)
    reported_key_list: Mapped[int] = mapped_column(default=0)
    refused: Mapped[dict[str, Any]] = mapped_column(default=dict)
    profile: Mapped[bytes | None]
    copied: Mapped[bool] = mapped_column(default=False, server_default=false())
    has_problems: Mapped[bool] = mapped_column(default=False, server_default=false())

    reported_at: Mapped[datetime | None] = column_property(
        select(Presence.reported_at)
        .where(Presence.device_number == number)
        .correlate_except(Presence)
        .scalar_subquery(),
        expire_on_flush=False,
    )
    online_until: Mapped[datetime | None] = column_property(
        select(Presence.online_until)
        .where(Presence.device_number == number, revoked_at.is_(None))
        .correlate_except(Presence)
        .scalar_subquery(),
        expire_on_flush=False,
    )
    later_usage: Mapped[bytes | None] = column_property(
        select(LaterUsage.totals)
        .where(LaterUsage.device_number == number)
        .correlate_except(LaterUsage)
        .scalar_subquery(),
        expire_on_flush=False,
    )

    deployments: Mapped[dict[str, Deployment]] = relationship(
        collection_class=attribute_keyed_dict("name"), cascade="all, delete-orphan", lazy="selectin"
    )


class ReportPart(Base):
    """One part of a large report, kept until the others arrive. `device` is an id that may not be enrolled here."""

    __tablename__ = "report_parts"

    device: Mapped[str] = mapped_column(primary_key=True)
    sha256: Mapped[str] = mapped_column(primary_key=True)
    number: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    data: Mapped[bytes]
    received_at: Mapped[datetime]


class Attachment(Base):
    """An extra file, such as a token map, for every device that has a vocabulary."""

    __tablename__ = "attachments"

    vocabulary_id: Mapped[int] = mapped_column(ForeignKey("vocabularies.id"), primary_key=True)
    name: Mapped[str] = mapped_column(primary_key=True)
    sha256: Mapped[str] = mapped_column(ForeignKey("blobs.sha256"))
