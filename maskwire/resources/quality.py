"""API bodies for the quality view: what devices counted, by version, model and day."""

from datetime import date

from msgspec import Struct

DEFAULT_DAYS = 14
MAX_DAYS = 3650


class QualityRow(Struct):
    """The figures of one version with one model, on one `day` (UTC) or else in the whole period.

    `model` is the hash of the model's file, or its vocabulary's fingerprint. A figure is null if no application counted
    it. `errors` is a share of the calls, `needs_review` of the documents, and `null_fields` and `flagged_fields` of the
    fields. `score` is the mean of `scores` scores. `latency_ms` is the mean time for a document.
    """

    version: str
    model: str
    day: date | None
    documents: int
    error_count: int | None
    errors: float | None
    needs_review: float | None
    flagged_fields: float | None
    null_fields: float | None
    scores: int
    score: float | None
    latency_ms: float | None


class QualityReport(Struct):
    """A schema's figures from `first_day` to `last_day`, newest first. If `is_cut`, the oldest rows are left out."""

    name: str
    first_day: date
    last_day: date
    totals: list[QualityRow]
    days: list[QualityRow]
    is_cut: bool
