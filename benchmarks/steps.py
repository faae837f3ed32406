"""The time of every mask plus advance, for one engine."""

import gc
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from time import perf_counter_ns

import numpy as np

from benchmarks.data import Case
from benchmarks.engines import Engine, Refused, engine_named
from benchmarks.isolation import isolated
from benchmarks.workspace import Workspace

REPEATS = 3


@dataclass(frozen=True)
class Steps:
    """Nanoseconds for each token of a schema's valid instances: in the first pass, and the least of all passes."""

    path: Path
    first: np.ndarray
    least: np.ndarray


def _time_case(workspace: Workspace, name: str, engine: Engine, case: Case) -> Steps | None:
    try:
        path = workspace.compiled(name, engine, case)
    except Refused:
        return None
    grammar, passes = engine.open(path), []
    for _ in range(REPEATS):
        passes.append([])
        for tokens in case.valid:
            matcher = engine.start(grammar)
            times = engine.walk(matcher, tokens)
            if len(times) < len(tokens) or not engine.allows_end(matcher):
                return None
            passes[-1] += times
        grammar = engine.revisit(grammar, path)
    if any(engine.accepts(grammar, tokens) for tokens in case.invalid):
        return None
    return Steps(path, np.array(passes[0]), np.min(passes, axis=0))


def time_steps(workspace: Workspace, name: str) -> tuple[dict[str, Steps], int]:
    """The steps of each schema that the engine passes, and how many schemas it was given."""
    kind, vocabulary = engine_named(name), workspace.vocabulary_for(name)
    cases = [case for case in workspace.cases if case.position % kind.every == 0]

    def prepare():
        gc.freeze()  # or a collection would walk the whole corpus, and copy its pages from the parent
        return partial(_time_case, workspace, name, kind(vocabulary))

    results = zip(cases, isolated(f"{name}, schemas to time", prepare, cases, kind.seconds), strict=True)
    return {case.name: steps for case, steps in results if isinstance(steps, Steps)}, len(cases)


def timer_overhead() -> float:
    """The median nanoseconds between two readings of the clock, which every step includes."""
    clock, times = perf_counter_ns, []
    for _ in range(100_000):
        start = clock()
        end = clock()
        times.append(end - start)
    return float(np.median(times))
