"""Tables for labelled cases, the workers that have a model, and what that model extracted. No device gets any of it."""

from datetime import datetime
from enum import StrEnum

from sqlalchemy import ForeignKey, UniqueConstraint, false
from sqlalchemy.orm import Mapped, mapped_column

from registry.db.tables.base import NEVER_REUSE_IDS, Base, Numbered, now


class LabelUse(StrEnum):
    """What a labelled text is for: scoring versions, or becoming an example of the next version."""

    CASE = "case"
    DRAFT = "draft"


class LabelledText(Numbered):
    """A text with its right document, as one line of JSON. It was checked against the version `version_id`.

    `key` is the hash of the text and its reference time, and `sha256` is the hash of the whole line.
    """

    __tablename__ = "labelled_texts"
    __table_args__ = (UniqueConstraint("schema_id", "use", "key"), NEVER_REUSE_IDS)

    schema_id: Mapped[int] = mapped_column(ForeignKey("schemas.id"))
    use: Mapped[str]
    key: Mapped[str]
    sha256: Mapped[str]
    line: Mapped[bytes]
    version_id: Mapped[int] = mapped_column(ForeignKey("versions.id"))
    added_by: Mapped[str]
    added_at: Mapped[datetime] = mapped_column(default=now)


class ModelWorker(Base):
    """A worker process that has the model file whose SHA-256 is `model`. It counts as running until `live_until`.

    One that `fetches` can also score with any registered model. Until devices run one, its `model` may be empty.
    """

    __tablename__ = "model_workers"

    public_key: Mapped[str] = mapped_column(primary_key=True)
    model: Mapped[str]
    model_name: Mapped[str]
    live_until: Mapped[datetime]
    fetches: Mapped[bool] = mapped_column(default=False, server_default=false())


class ScoreJob(Numbered):
    """The job of running one model over a schema's cases, with the schema and examples whose hash is `sha256`.

    It becomes `pending` again when cases are added. `worker` has taken it, and `release` is the Maskwire that ran it.
    For a file that was only checked, `unpublished` has the schema and its examples.
    """

    __tablename__ = "score_jobs"
    __table_args__ = (UniqueConstraint("schema_id", "sha256", "model"), NEVER_REUSE_IDS)

    schema_id: Mapped[int] = mapped_column(ForeignKey("schemas.id"))
    sha256: Mapped[str]
    model: Mapped[str]
    unpublished: Mapped[bytes | None] = mapped_column(deferred=True)
    pending: Mapped[bool] = mapped_column(index=True)
    queued_at: Mapped[datetime]
    worker: Mapped[str | None]
    release: Mapped[str | None]
    error: Mapped[str | None]


class Prediction(Base):
    """What a score job extracted from one case. `extraction` is None if the case's text is among the examples."""

    __tablename__ = "predictions"

    job_id: Mapped[int] = mapped_column(ForeignKey("score_jobs.id", ondelete="CASCADE"), primary_key=True)
    case_id: Mapped[int] = mapped_column(
        ForeignKey("labelled_texts.id", ondelete="CASCADE"), primary_key=True, index=True
    )
    extraction: Mapped[bytes | None]


class PlaygroundRequest(Numbered):
    """A text that waits for a worker, and then its answer. Both are encrypted with keys that are never stored."""

    __tablename__ = "playground_requests"

    worker: Mapped[str] = mapped_column(index=True)
    version_id: Mapped[int] = mapped_column(ForeignKey("versions.id"))
    request: Mapped[bytes | None]
    answer: Mapped[bytes | None]
    progress: Mapped[str | None]
    awaited_at: Mapped[datetime] = mapped_column(default=now)
