"""Maskwire against each peer, on the schemas that both pass."""

from typing import NamedTuple

import numpy as np

from benchmarks.data import serialised
from benchmarks.engines import engine_named
from benchmarks.masks.footprint import GRAMMARS, footprint
from benchmarks.masks.steps import StepTimes, time_steps, timer_overhead
from benchmarks.report import Table, duration, figure, machine, size
from benchmarks.workspace import Workspace


class Pair(NamedTuple):
    """Maskwire with some settings, and its peer. `name` is the table's."""

    name: str
    ours: str
    peer: str
    title: str


PAIRS = (
    Pair("generate", "maskwire.defaults", "llguidance", "The settings of generate"),
    Pair("llguidance", "maskwire", "llguidance", "Undeclared keys allowed"),
    Pair("outlines-core", "maskwire.fixed", "outlines-core", "The same keys and whitespace"),
    Pair("outlines-regex", "maskwire.regex", "outlines-core", "The same regular expression"),
    Pair("xgrammar", "maskwire", "xgrammar", "Undeclared keys allowed"),
)


class Timings(NamedTuple):
    """The steps that both engines of a pair took. The peer was given `given` schemas, and passed `passed`."""

    pair: Pair
    ours: dict[str, StepTimes]
    theirs: dict[str, StepTimes]
    given: int
    passed: int


_ROWS = {
    "p50": ("Mask plus advance, p50", duration),
    "p99": ("Mask plus advance, p99", duration),
    "mean": ("Mask plus advance, mean", duration),
    "slowest": ("Slowest step", duration),
    "first_mask": ("Files on disk to first mask", duration),
    "private": ("Private memory: vocabulary and {count} grammars", size),
    "mapped": ("Shared, file-backed memory for the same", size),
    "stored": ("Stored grammar, median", size),
}


def time_pairs(workspace: Workspace, peer: str) -> list[Timings]:
    kind = engine_named(peer)
    given = [case for case in workspace.cases if case.position % kind.every == 0]
    given = [case for case in given if not kind.largest or len(serialised(case.schema)) <= kind.largest]
    theirs, results = time_steps(workspace, peer, given), []
    for pair in (pair for pair in PAIRS if pair.peer == peer):
        timed = time_steps(workspace, pair.ours, [case for case in given if case.name in theirs])
        ours = {name: steps for name, steps in timed.items() if len(steps.times)}
        cut = {name: _same_steps(theirs[name], steps) for name, steps in ours.items()}
        results.append(Timings(pair, ours, cut, len(given), len(theirs)))
    return results


def _same_steps(theirs: StepTimes, ours: StepTimes) -> StepTimes:
    """An instance that is longer than the budget ends at the same token for both."""
    instances = zip(theirs.instances, ours.instances, strict=True)
    return StepTimes(theirs.path, [times[: len(taken)] for times, taken in instances])


def _figures(workspace: Workspace, engine: str, steps: dict[str, StepTimes]) -> dict[str, float]:
    times = np.concatenate([each.times for each in steps.values()])
    cases = [case for case in workspace.cases if case.name in steps]
    count = min(GRAMMARS, len(cases))
    chosen = [cases[index * len(cases) // count] for index in range(count)]
    return {
        "p50": np.percentile(times, 50),
        "p99": np.percentile(times, 99),
        "mean": times.mean(),
        "slowest": times.max(),
        "stored": np.median([each.path.stat().st_size for each in steps.values()]),
        **footprint(engine, workspace.vocabulary_for(engine), [(steps[c.name].path, c.valid[0]) for c in chosen]),
    }


def comparison(workspace: Workspace, timings: Timings) -> Table:
    pair, kind = timings.pair, engine_named(timings.pair.peer)
    if not timings.ours:
        return Table(pair.name, [f"Maskwire and {pair.peer} pass no schema in common"])
    ours, theirs = _figures(workspace, pair.ours, timings.ours), _figures(workspace, pair.peer, timings.theirs)
    table = Table(pair.name, ["", "Maskwire", pair.peer, f"{pair.peer} ÷ Maskwire"])
    for key, (label, unit) in _ROWS.items():
        ratio = figure(theirs[key] / ours[key]) if ours[key] > 0 else ""
        table.rows.append(
            [label.format(count=min(GRAMMARS, len(timings.ours))), unit(ours[key]), unit(theirs[key]), ratio]
        )
    small = f", if of at most {kind.largest} bytes" if kind.largest else ""
    subset = f" (every {kind.every}th{small})" if kind.every > 1 else ""
    table.note = (
        f"{sum(len(each.times) for each in timings.ours.values()):,} steps in {len(timings.ours):,} schemas. "
        f"{pair.peer} was given {timings.given:,} schemas{subset}, with {kind.seconds} s of CPU for each, "
        f"and passed {timings.passed:,}. The clock adds {timer_overhead():.0f} ns to a step. "
        f"{machine([pair.peer])}"
    )
    return table


def slowest_tables(workspace: Workspace, passed: dict[str, StepTimes], count: int) -> list[Table]:
    """Where to look when tuning: each schema's slowest step, and who owns the slowest hundredth of all steps."""
    pieces = workspace.vocabulary.pieces()
    cases = [case for case in workspace.cases if case.name in passed and case.valid]
    threshold = np.percentile(np.concatenate([passed[case.name].times for case in cases]), 99)

    def place(case, step: int) -> list[str]:
        tokens = [
            token
            for each, taken in zip(case.valid, passed[case.name].instances, strict=True)
            for token in each[: len(taken)]
        ]
        before = b"".join(pieces[token] for token in tokens[max(0, step - 30) : step])
        return [duration(passed[case.name].times[step]), repr(before[-50:]), repr(pieces[tokens[step]])]

    slowest = Table("slowest", ["Schema", "Slowest step", "After", "Token"])
    for case in sorted(cases, key=lambda case: -passed[case.name].times.max())[:count]:
        slowest.rows.append([case.name, *place(case, int(passed[case.name].times.argmax()))])
    tail = Table("tail", ["Schema", f"Steps over {duration(threshold)}", "One of them", "After", "Token"])
    slow = {case.name: np.flatnonzero(passed[case.name].times > threshold) for case in cases}
    for case in sorted(cases, key=lambda case: -len(slow[case.name]))[:count]:
        if len(steps := slow[case.name]):
            tail.rows.append([case.name, len(steps), *place(case, int(steps[len(steps) // 2]))])
    return [slowest, tail]
