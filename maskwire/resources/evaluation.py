"""API bodies for labelled cases, and for the scores of versions on them."""

from datetime import datetime
from typing import Literal

from msgspec import Raw, Struct

from maskwire.resources.schemas import ExampleBody

MAX_CASES = 5000
MAX_CASES_BYTES = 16 * 1024 * 1024
# Room for escapes, and for the place of each case.
MAX_CASES_REQUEST_BYTES = 2 * MAX_CASES_BYTES

ScoreState = Literal["ready", "pending", "failed", "not_scored"]
ScoreVerdict = Literal["better", "same", "worse"]


class CasesRequest(Struct, forbid_unknown_fields=True):
    """Labelled cases to add, which must fit `version`. With `replace`, all other cases are removed."""

    cases: list[ExampleBody]
    version: str = "latest"
    replace: bool = False


class CasesChange(Struct):
    """How many cases a request added, gave a new label and removed, and how many the schema has now."""

    added: int
    changed: int
    removed: int
    total: int


class CaseInfo(Struct):
    """A labelled case: a text, and the document that is right for it."""

    id: int
    text: str
    document: Raw
    reference_time: datetime | None
    added_by: str
    added_at: datetime


class ScoreInterval(Struct):
    """A share or a difference of two shares, with its 95% interval."""

    value: float
    low: float
    high: float


class ScoreFigures(Struct):
    """The four measures. One is null if the cases give it nothing to count."""

    f1: ScoreInterval | None
    unflagged_right: ScoreInterval | None
    coverage: ScoreInterval | None
    invented: ScoreInterval | None


class FieldScore(Struct):
    """The measures of one field or of all, for the version and its baseline. `labels` counts stated values."""

    labels: int
    score: ScoreFigures
    baseline: ScoreFigures | None = None
    difference: ScoreFigures | None = None


class ScoreReport(Struct, kw_only=True):
    """A version's score on one model file, beside the version `baseline` if there is one. `summary` says it in words.

    `model` is the file's SHA-256. Both versions are measured on the same `cases` and the same fields: `notes` says
    what was left out, and `examples` counts the cases that were left out because their text is among the examples.
    A report on a model has one version in `schema`, such as "ticket 1.2.0", and its `baseline` is another model.
    """

    model: str
    model_name: str
    baseline: str | None
    state: ScoreState
    summary: str
    verdict: ScoreVerdict | None = None
    cases: int = 0
    examples: int = 0
    overall: FieldScore | None = None
    fields: dict[str, FieldScore] = {}
    notes: list[str] = []
    schema: str | None = None


class Evaluation(Struct, kw_only=True):
    """All the scores of a version on the schema's `cases`. `version` is null for a file that is not published.

    `warning` is set if no worker with a model is running. `objection` is set if a rollout needs a reason.
    For a model, `name` is the model's, and `cases` counts those of all the schemas that it is scored on.
    """

    name: str
    version: str | None
    cases: int
    pending: bool = False
    scores: list[ScoreReport] = []
    warning: str | None = None
    objection: str | None = None
