"""The names and limits of the usage counters that devices report."""

import math

LATENCY_BUCKETS_MS = (50, 100, 200, 500, 1000, 2000, 5000, 10_000, 20_000, 60_000)
# Each document falls in one bucket, the first whose bound is not below its time.
LATENCY_COUNTERS = {
    **{f"latency_ms_le_{bound}": float(bound) for bound in LATENCY_BUCKETS_MS},
    "latency_ms_le_inf": math.inf,
}
RECOVERY_COUNTERS = ("steps_retry", "steps_cloud", "steps_default")
# Not every application has these. `calls` and `fields` show that it does, so that a missing count is not read as 0.
ERROR_COUNTERS = ("calls", "errors")
LEAF_COUNTERS = ("fields", "fields_null", "fields_flagged")
SHADOW_COUNTERS = (
    "shadow_documents",
    "shadow_steps",
    "shadow_differing_steps",
    "shadow_diverged",
    "shadow_invalid",
    "shadow_dead_ends",
)
COUNTERS = (
    *("generations", "tokens", "budget_closed", "mask_overruns", "recovered", "needs_review"),
    *("latency_ms", "quality_scores", "quality_sum"),
    *ERROR_COUNTERS,
    *LEAF_COUNTERS,
    *LATENCY_COUNTERS,
    *RECOVERY_COUNTERS,
    *SHADOW_COUNTERS,
)
# A quality score from 0 to 1 is multiplied by this, so that it can be counted as an integer.
QUALITY_PARTS = 1000

FIELD_COUNTERS = ("seen", "at_cap", "forced", "compared", "repeated")
# A field counter whose name starts with this counts one value. The value's JSON text follows the mark.
VALUE_MARK = "="
MAX_VALUE_CHARS = 64
MAX_FIELD_CHARS = 128
MAX_FIELDS = 256
MAX_FIELD_VALUES = 16


def latency_counter(milliseconds: float) -> str:
    """Returns the name of the histogram counter that a latency belongs to."""
    return next(name for name, bound in LATENCY_COUNTERS.items() if milliseconds <= bound)
