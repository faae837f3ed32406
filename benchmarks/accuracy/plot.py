"""Plots precision against coverage. Maskwire's curve moves the threshold; a marker is what an engine returned."""

from pathlib import Path

import numpy as np

from benchmarks.accuracy.engines import ENGINES
from benchmarks.accuracy.tables import OURS, PooledAnswers, Pools
from maskwire.labels.measures import leaves, measure, same_value

_STYLES = {
    OURS: ("#0072b2", "o"),
    "adapter": ("#009e73", "D"),
    "grammar": ("#d55e00", "s"),
    "release": ("#555555", "^"),
}
_MANY_EXAMPLES = "#cc79a7"


def curve(pool: PooledAnswers) -> tuple[np.ndarray, np.ndarray]:
    """Returns coverage and precision at each threshold. A value that is flagged for another reason stays flagged."""
    labelled, guesses = 0, []
    for case, answer in pool.answers.values():
        labels = dict(leaves(case.document))
        labelled += sum(label is not None for label in labels.values())
        guesses += (
            (each["confidence"], same_value(labels.get(pointer), each["value"]))
            for pointer, each in answer["fields"].items()
            if each["value"] is not None and each.get("reason") in (None, "uncertain")
        )
    confidences, right = np.array(sorted(guesses, reverse=True), dtype=float).reshape(-1, 2).T
    ends = np.flatnonzero(np.diff(confidences, append=-1))  # no threshold can part equal confidences
    right = right.cumsum()[ends]
    return right / labelled, right / (ends + 1)


def write_plot(pools: Pools, model: str, path: Path) -> None:
    from matplotlib.figure import Figure

    pools = {key: pool for key, pool in pools.items() if key.model == model and key.engine in _STYLES}
    if not (groups := list(dict.fromkeys(key.group for key in pools))):
        return
    figure = Figure(figsize=(max(10, 4 * len(groups)), 4.6), layout="constrained")
    panels = dict(zip(groups, figure.subplots(1, len(groups), sharey=True, squeeze=False)[0], strict=True))
    legend = {}
    for key, pool in pools.items():
        panel, (colour, marker), limit = panels[key.group], _STYLES[key.engine], key.example_limit
        colour = _MANY_EXAMPLES if limit > 70 else colour
        if key.engine in (OURS, "adapter"):
            panel.plot(*curve(pool), color=colour, lw=2, ls="-" if limit else "--")
        overall = measure(pool.counts(pool.answers)).overall
        if overall.coverage and overall.unflagged_right:
            point = overall.coverage.value, overall.unflagged_right.value
            label = f"{ENGINES[key.engine].title}, {f'up to {limit}' if limit else 'no'} examples"
            (legend[label],) = panel.plot(*point, marker, ms=9, color=colour, mfc=colour if limit else "white")
    for group, panel in panels.items():
        panel.set(title=group, xlabel="Coverage", xlim=(0, 1), ylim=(0, 1.03))
        panel.grid(color="0.9")
        panel.spines[["top", "right"]].set_visible(False)
    panels[groups[0]].set_ylabel("Share of unflagged values that are right")
    figure.suptitle(model)
    columns = 3 if max(map(len, legend), default=0) < 42 else 2
    figure.legend(legend.values(), legend.keys(), loc="outside lower center", ncols=columns, frameon=False)
    figure.savefig(path, dpi=110, metadata={"Software": None})
