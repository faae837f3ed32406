"""The table of jobs for the compiler worker."""

from datetime import datetime
from enum import StrEnum

from sqlalchemy import ForeignKey
from sqlalchemy.orm import Mapped, mapped_column

from registry.db.tables.base import Numbered, now


class JobState(StrEnum):
    """Where a job is, from the queue to its end."""

    QUEUED = "queued"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"


class Job(Numbered):
    """A job's input, state and outcome. The queue carries only its id. `input` is dropped when the job ends.

    `result` and `error` are JSON, kept as bytes so that the numbers in a witness stay exact.
    """

    __tablename__ = "jobs"

    kind: Mapped[str]
    actor: Mapped[str]
    parent_id: Mapped[int | None] = mapped_column(ForeignKey("jobs.id"), index=True)
    priority: Mapped[int]
    state: Mapped[str] = mapped_column(index=True)
    attempts: Mapped[int] = mapped_column(default=0)
    input: Mapped[bytes | None] = mapped_column(deferred=True)
    result: Mapped[bytes | None]
    error: Mapped[bytes | None]
    created_at: Mapped[datetime] = mapped_column(default=now)
    finished_at: Mapped[datetime | None]
    team: Mapped[str | None]
