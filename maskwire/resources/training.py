"""API bodies for the jobs that train adapters."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct

from maskwire.resources.schemas import AdapterDetails

MAX_CLOUD_EXAMPLES = 2000
MAX_TRAINING_REQUEST_BYTES = 4 * 1024 * 1024

TrainingStatus = Literal["queued", "running", "publishing", "succeeded", "failed", "cancelled"]


class UnlabelledText(Struct, omit_defaults=True, forbid_unknown_fields=True):
    """A text for the cloud model to label, and when it was written."""

    text: Annotated[str, Meta(pattern=r"\S")]
    reference_time: datetime | None = None


class TrainingRequest(Struct, forbid_unknown_fields=True):
    """A version to train an adapter for. `base` must be one that a trainer allows; the default is its first.

    The cloud model writes `write_examples` more examples first, and labels the texts in `label`.
    """

    version: str = "latest"
    base: Annotated[str, Meta(max_length=1000)] | None = None
    write_examples: Annotated[int, Meta(ge=0, le=MAX_CLOUD_EXAMPLES)] = 0
    label: Annotated[list[UnlabelledText], Meta(max_length=MAX_CLOUD_EXAMPLES)] = []


class TrainingInfo(Struct, kw_only=True):
    """A job that trains an adapter for `version`, and publishes it as the version `published`.

    While it runs, `done` of the `total` steps of `stage` are finished. `warning` says why it is not moving.
    """

    id: int
    name: str
    version: str
    base: str
    state: TrainingStatus
    stage: str | None
    done: int
    total: int
    started_by: str
    created_at: datetime
    finished_at: datetime | None
    warning: str | None = None
    error: str | None = None
    notes: list[str] = []
    adapter: AdapterDetails | None = None
    published: str | None = None

    @property
    def has_ended(self) -> bool:
        """Whether the job will change no more."""
        return self.state in ("succeeded", "failed", "cancelled")
