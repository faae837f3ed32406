"""The plot in docs/benchmarks/masks.md: a panel for each pair of engines, as each has other schemas in common."""

import numpy as np

from benchmarks.masks.comparison import Timings
from benchmarks.report import PAGE

PLOT = PAGE.with_suffix(".png")
PLOTTED = ("generate", "llguidance", "outlines-core")
_TICKS = (0, 50, 90, 99, 99.9)
_OURS, _THEIRS = "#0072b2", "#d55e00"


def _stretched(percentiles: np.ndarray) -> np.ndarray:
    """Gives each further nine the same width."""
    return -np.log10(1 - percentiles / 100)


def write_plot(timings: list[Timings]) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 3.8), layout="constrained")
    panels = figure.subplots(1, len(timings), sharey=True, squeeze=False)[0]
    percentiles = 100 * (1 - np.logspace(0, -3, 300))
    for panel, ((_, _, peer, title), ours, theirs, _, _) in zip(panels, timings, strict=True):
        for label, steps, colour in ((peer, theirs, _THEIRS), ("Maskwire", ours, _OURS)):
            times = np.concatenate([each.times for each in steps.values()])
            panel.plot(_stretched(percentiles), np.percentile(times, percentiles), label=label, color=colour, lw=2)
        panel.set(yscale="log", xlabel="Percentile of steps", title=f"{title}\n{len(ours):,} schemas")
        panel.set_xticks(_stretched(np.array(_TICKS)), [f"{tick:g}" for tick in _TICKS])
        panel.set_yticks([1e3, 1e4, 1e5, 1e6], ["1 µs", "10 µs", "100 µs", "1 ms"])
        panel.grid(color="0.9")
        panel.spines[["top", "right"]].set_visible(False)
        panel.legend(loc="upper left", framealpha=1, edgecolor="none")
    panels[0].set_ylabel("Mask plus advance (lower is better)")
    figure.savefig(PLOT, dpi=110, metadata={"Software": None})
