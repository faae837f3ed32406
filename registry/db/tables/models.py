"""The table of models. Their files are in `registry.models.storage`."""

from datetime import datetime

from sqlalchemy.orm import Mapped, mapped_column

from registry.db.tables.base import Numbered, now

_SUBJECT_ENDING = " model"


def subject_of(role: str) -> str:
    """Returns the name under which a role's rollouts, records and deployments are kept. No device's schema has it."""
    return role + _SUBJECT_ENDING


def role_of(subject: str) -> str | None:
    """Returns the role whose models a subject stands for, or None if the subject is a schema."""
    return subject.removesuffix(_SUBJECT_ENDING) if subject.endswith(_SUBJECT_ENDING) else None


class StoredModel(Numbered):
    """A model's file, under a name that never means another file. The row stays when the model is removed.

    `vocabulary` and `base` are fingerprints: of its tokens, and of the weights that all its quantisations come from.
    """

    __tablename__ = "models"

    name: Mapped[str] = mapped_column(unique=True)
    role: Mapped[str]
    sha256: Mapped[str] = mapped_column(index=True)
    size: Mapped[int]
    vocabulary: Mapped[str | None]
    base: Mapped[str | None]
    architecture: Mapped[str]
    quantisation: Mapped[str]
    added_by: Mapped[str]
    added_at: Mapped[datetime] = mapped_column(default=now)
    deleted_at: Mapped[datetime | None]
    deployed_revision: Mapped[int | None]

    @property
    def subject(self) -> str:
        return subject_of(self.role)
