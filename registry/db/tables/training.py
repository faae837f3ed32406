"""Tables for training jobs, which are their own queue, and for the trainers that take them."""

from datetime import datetime
from enum import StrEnum

from sqlalchemy import ForeignKey
from sqlalchemy.orm import Mapped, mapped_column

from registry.db.tables.base import Base, Numbered, now


class TrainingState(StrEnum):
    """Where a training job is. Once it is `TRAINED`, its publish job says the rest."""

    OPEN = "open"
    TRAINED = "trained"
    FAILED = "failed"
    CANCELLED = "cancelled"


class Trainer(Base):
    """A trainer process, and the base models that its operator allows. It counts as running until `live_until`."""

    __tablename__ = "trainers"

    id: Mapped[str] = mapped_column(primary_key=True)
    bases: Mapped[list[str]]
    has_cloud: Mapped[bool]
    live_until: Mapped[datetime]


class TrainingJob(Numbered):
    """The job of training an adapter for a version. `actor` and `team` asked for it, and will publish the result.

    `chosen` joins the hashes of the examples and texts that it began with, so that a resumed job has the same ones, and
    a deleted case has no copy here. `cloud_request` is what to ask the cloud, and `model_labelled` is what it gave.
    These three are dropped when the job ends.
    """

    __tablename__ = "training_jobs"

    schema_id: Mapped[int] = mapped_column(ForeignKey("schemas.id"), index=True)
    version_id: Mapped[int] = mapped_column(ForeignKey("versions.id"))
    base: Mapped[str]
    actor: Mapped[str]
    team: Mapped[str | None]
    state: Mapped[str] = mapped_column(index=True)
    trainer: Mapped[str | None]
    attempts: Mapped[int] = mapped_column(default=0)
    stage: Mapped[str | None]
    done: Mapped[int] = mapped_column(default=0)
    total: Mapped[int] = mapped_column(default=0)
    chosen: Mapped[bytes | None] = mapped_column(deferred=True)
    cloud_request: Mapped[bytes | None] = mapped_column(deferred=True)
    model_labelled: Mapped[bytes | None] = mapped_column(deferred=True)
    notes: Mapped[list[str]] = mapped_column(default=list)
    error: Mapped[str | None]
    details: Mapped[bytes | None]
    publish_job_id: Mapped[int | None] = mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"), index=True)
    created_at: Mapped[datetime] = mapped_column(default=now)
    finished_at: Mapped[datetime | None]
