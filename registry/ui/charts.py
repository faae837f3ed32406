"""Draws samples and daily figures as SVG paths, in a box of WIDTH by HEIGHT that the page stretches to fit."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime

from maskwire.resources.quality import QualityReport
from maskwire.resources.rollouts import RolloutInfo, SampleInfo
from registry.db.tables.base import now

WIDTH, HEIGHT = 1000, 100
COLOURS = 5

_Points = Iterable[tuple[datetime, float]]


@dataclass(frozen=True)
class Chart:
    """A chart. `top` is the top of its scale. `lines` and `areas` are paths by CSS class. Stages begin at `marks`."""

    start: datetime
    end: datetime
    top: float
    lines: dict[str, str]
    areas: dict[str, str]
    marks: list[float]


@dataclass(frozen=True)
class DailyChart:
    """A chart of one figure. `top` is the top of its scale, and `lines` are paths by CSS class."""

    top: float
    lines: dict[str, str]


def series(report: QualityReport) -> dict[tuple[str, str], str]:
    """Gives a CSS class to each of the newest versions and models."""
    return {(row.version, row.model): f"series-{index}" for index, row in enumerate(report.totals[:COLOURS])}


def daily(report: QualityReport) -> dict[str, DailyChart]:
    """Draws each figure that has a value. Each day is one step, and a day with no value is a gap."""
    classes, width, charts = series(report), WIDTH / ((report.last_day - report.first_day).days + 1), {}
    drawn = [row for row in reversed(report.days) if (row.version, row.model) in classes]
    for name in ("documents", "errors", "score", "needs_review", "null_fields", "latency_ms"):
        if points := [(row, value) for row in drawn if (value := getattr(row, name)) is not None]:
            top, lines = _round_up(max(value for _, value in points)) or 1, dict.fromkeys(classes.values(), "")
            for row, value in points:
                day, line = ((row.day or report.last_day) - report.first_day).days, classes[row.version, row.model]
                left, right, y = round(day * width, 1), round((day + 1) * width, 1), HEIGHT * (1 - value / top)
                move = "V" if lines[line].endswith(f"H{left}") else f"M{left} "
                lines[line] += f"{move}{y:.1f}H{right}"
            charts[name] = DailyChart(top, {line: path for line, path in lines.items() if path})
    return charts


def progress(rollout: RolloutInfo, samples: Sequence[SampleInfo]) -> Chart | None:
    """Draws the device counts over time. A device that only shadows the version does not count as running it."""
    if not samples:
        return None
    plot = _ChartArea(rollout, samples, max(each.audience for each in samples))
    # A stage's cohort holds from its start, which is a little before its first sample.
    firsts = {each.stage: each.at for each in reversed(samples)}
    since = {at: rollout.stages[stage - 1].started_at or at for stage, at in firsts.items()}
    areas = {
        "series-0": plot.area((each.at, 0 if each.shadow else each.devices.applied) for each in samples),
        "series-1": plot.area(
            (each.at, each.devices.applied) if each.shadow else (since.get(each.at, each.at), 0) for each in samples
        ),
        "bad": plot.area((each.at, each.devices.failed) for each in samples),
    }
    cohort = plot.steps((since.get(each.at, each.at), each.devices.total) for each in samples)
    return plot.chart({"target": cohort}, areas)


def gates(rollout: RolloutInfo, samples: Sequence[SampleInfo]) -> dict[str, Chart]:
    """Draws a chart for each gate that compares the two versions and has at least two samples."""
    charts = {}
    for name in dict.fromkeys(name for each in samples for name in each.gates):
        results = [(each.at, *each.gates[name]) for each in samples if name in each.gates]
        old = [(at, baseline) for at, _, baseline in results if baseline is not None]
        new = [(at, value) for at, value, _ in results]
        if len(old) > 1:
            plot = _ChartArea(rollout, samples, _round_up(max(value for _, value in old + new)))
            charts[name] = plot.chart({"idle": plot.steps(old), "series-0": plot.steps(new)}, {})
    return charts


class _ChartArea:
    def __init__(self, rollout: RolloutInfo, samples: Sequence[SampleInfo], top: float) -> None:
        self._rollout, self._top = rollout, top or 1
        # The chart ends with the last stage, even if the rollout was rolled back a week later.
        stopped = rollout.ended_at and max(stage.ended_at or rollout.started_at for stage in rollout.stages)
        self._end = max(samples[-1].at, stopped or now())

    def chart(self, lines: dict[str, str], areas: dict[str, str]) -> Chart:
        marks = [self._x(stage.started_at) for stage in self._rollout.stages[1:] if stage.started_at]
        drawn = {name: path for name, path in areas.items() if path}
        return Chart(self._rollout.started_at, self._end, self._top, lines, drawn, marks)

    def steps(self, points: _Points) -> str:
        """Returns a step line, in which each value holds until the next sample."""
        (x, y), *rest = [(self._x(at), round(HEIGHT * (1 - value / self._top), 1)) for at, value in points]
        return f"M{x} {y}" + "".join(f"H{x}V{y}" for x, y in rest) + f"H{WIDTH}"

    def area(self, points: _Points) -> str:
        listed = list(points)
        return f"{self.steps([(listed[0][0], 0), *listed])}V{HEIGHT}Z" if any(value for _, value in listed) else ""

    def _x(self, moment: datetime) -> float:
        start = self._rollout.started_at
        return round(WIDTH * (moment - start).total_seconds() / ((self._end - start).total_seconds() or 1), 1)


def _round_up(value: float) -> float:
    if value <= 0:
        return 0
    unit = 10.0 ** math.floor(math.log10(value))
    return next(unit * step for step in (1, 2, 4, 6, 8, 10) if unit * step >= value)
