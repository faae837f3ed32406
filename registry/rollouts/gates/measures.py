"""The figures that the gates compare, and how each is computed from one device's counters."""

from collections.abc import Callable
from dataclasses import dataclass

from maskwire.protocol.counters import QUALITY_PARTS, RECOVERY_COUNTERS
from registry.monitoring.device_usage import Counts

# A shorter time counts as this long, because a smaller difference is noise from the clock.
MIN_LATENCY_MS = 20.0


@dataclass(frozen=True)
class GateMeasure:
    """A mean that a gate compares.

    `read` returns a sum and the size of its sample, which is 0 if the application does not count it. `variance` is
    that of one observation, given the mean. `worse` is 1 if a higher mean is worse, and -1 if a lower one is.
    """

    name: str
    read: Callable[[Counts], tuple[float, float]]
    variance: Callable[[float], float]
    show: Callable[[float], str]
    unit: str = "documents"
    worse: int = 1
    floor: float | None = None  # if set, a change is a share of the earlier mean, and no mean counts as less than this
    without_past: float | None = None  # what to compare with if no earlier version has the figure
    depends_on_hardware: bool = False
    can_be_one_device: bool = False  # whether a fault of a device, with any version, can make it fail


def percent(share: float) -> str:
    return f"{share * 100:.3g}%"


def counts_errors(counts: Counts) -> bool:
    """Returns whether nearly all of these counts come from an application that counts its errors."""
    return counts.get("calls", 0) > 0.9 * counts.get("generations", 0)


def _documents_with_fields(counts: Counts) -> float:
    return max(0, counts.get("calls", 0) - counts.get("errors", 0)) if counts.get("fields") else 0


def _errors(counts: Counts) -> tuple[float, float]:
    return counts.get("errors", 0), max(counts.get("calls", 0), counts.get("errors", 0))


def _values(counts: Counts) -> tuple[float, float]:
    """Counts the values that are present, so a missing key counts as null, and a new optional field does not."""
    return max(0, counts.get("fields", 0) - counts.get("fields_null", 0)), _documents_with_fields(counts)


def _tokens(counts: Counts) -> tuple[float, float]:
    has_only_tokens = counts.get("tokens") and not counts.get("fields")
    return counts.get("tokens", 0), counts.get("generations", 0) if has_only_tokens else 0


def _flags(counts: Counts) -> tuple[float, float]:
    """The fields of one document tend to be flagged together, so the sample is the documents and not the fields."""
    documents = _documents_with_fields(counts)
    return documents * counts.get("fields_flagged", 0) / (counts.get("fields") or 1), documents


def _reviews(counts: Counts) -> tuple[float, float]:
    return counts.get("needs_review", 0), counts.get("generations", 0) if counts.get("fields") else 0


def _steps(counts: Counts) -> tuple[float, float]:
    """An application that does not count fields flags a result only when recovery has failed, which is a step too."""
    failed = 0 if counts.get("fields") else counts.get("needs_review", 0)
    return failed + sum(counts.get(name, 0) for name in RECOVERY_COUNTERS), counts.get("generations", 0)


def _latency(counts: Counts) -> tuple[float, float]:
    return counts.get("latency_ms", 0), counts.get("generations", 0) if counts.get("latency_ms") else 0


def _bernoulli(mean: float) -> float:
    """Returns the highest variance that values from 0 to 1 can have."""
    return max(0.0, mean * (1 - mean))


ERRORS = GateMeasure(
    "errors",
    _errors,
    _bernoulli,
    lambda mean: f"{percent(mean)} errors",
    "calls",
    without_past=0.5,
    can_be_one_device=True,
)
NULLS = GateMeasure(
    "nulls",
    _values,
    lambda mean: mean + mean**2 / 4,
    lambda mean: f"{mean:,.2f} values per document",
    worse=-1,
    floor=0.1,
)
LENGTH = GateMeasure(
    "length", _tokens, lambda mean: mean**2 / 2, lambda mean: f"{mean:,.1f} tokens per document", worse=-1, floor=1
)
FLAGS = GateMeasure("flags", _flags, _bernoulli, lambda mean: f"{percent(mean)} of fields flagged")
REVIEW = GateMeasure("review", _reviews, _bernoulli, lambda mean: f"{percent(mean)} needing review")
# Steps come in runs, so the variance is that of a geometric distribution.
RECOVERY = GateMeasure(
    "recovery", _steps, lambda mean: mean * (1 + mean), lambda mean: f"{mean:.3g} steps per document"
)
BUDGET = GateMeasure(
    "budget",
    lambda counts: (counts.get("budget_closed", 0), counts.get("generations", 0)),
    _bernoulli,
    lambda mean: f"{percent(mean)} closed by the budget",
)
LATENCY = GateMeasure(
    "latency",
    _latency,
    lambda mean: mean**2,
    lambda mean: f"{mean:,.0f} ms per document",
    floor=MIN_LATENCY_MS,
    depends_on_hardware=True,
    can_be_one_device=True,
)
QUALITY = GateMeasure(
    "quality",
    lambda counts: (counts.get("quality_sum", 0) / QUALITY_PARTS, counts.get("quality_scores", 0)),
    _bernoulli,
    lambda mean: f"a mean score of {mean:.3f}",
    "scores",
    worse=-1,
)
