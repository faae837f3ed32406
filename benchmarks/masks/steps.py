"""The time of every mask plus advance, for one engine."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from time import perf_counter_ns

import numpy as np

from benchmarks.data import CorpusCase
from benchmarks.engines import MaskEngine, UnsupportedSchemaError, engine_named
from benchmarks.isolation import isolated
from benchmarks.workspace import Workspace

REPEATS = 3


@dataclass(frozen=True)
class StepTimes:
    """For each of a schema's valid instances, the nanoseconds of each step that the budget allowed."""

    path: Path
    instances: list[list[int]]

    @property
    def times(self) -> np.ndarray:
        return np.array([time for instance in self.instances for time in instance])


def passing(workspace: Workspace, name: str, cases: list[CorpusCase]) -> dict[str, Path]:
    """The stored grammar of each schema that the engine passes."""
    kind, vocabulary = engine_named(name), workspace.vocabulary_for(name)

    def check(engine: MaskEngine, case: CorpusCase) -> Path | None:
        try:
            grammar = engine.open(path := workspace.compiled(name, engine, case))
        except UnsupportedSchemaError:
            return None
        accepts = partial(engine.accepts, grammar)
        return path if all(map(accepts, case.valid)) and not any(map(accepts, case.invalid)) else None

    results = isolated(f"{name}, to compile", lambda: partial(check, kind(vocabulary)), cases, kind.seconds)
    return {case.name: path for case, path in zip(cases, results, strict=True) if isinstance(path, Path)}


def time_steps(workspace: Workspace, name: str, cases: list[CorpusCase]) -> dict[str, StepTimes]:
    """The steps of each schema that the engine passes, in a single pass, by a process that has not run them before."""
    kind, vocabulary, paths = engine_named(name), workspace.vocabulary_for(name), passing(workspace, name, cases)
    cases = [case for case in cases if case.name in paths]

    def visit(engine: MaskEngine, case: CorpusCase) -> StepTimes:
        grammar = engine.open(paths[case.name])
        return StepTimes(paths[case.name], [engine.walk(engine.start_timed(grammar), tokens) for tokens in case.valid])

    results = isolated(f"{name}, to time", lambda: partial(visit, kind(vocabulary)), cases, kind.seconds)
    return {case.name: steps for case, steps in zip(cases, results, strict=True) if isinstance(steps, StepTimes)}


def timer_overhead() -> float:
    """The median nanoseconds between two readings of the clock, which every step includes."""
    clock, times = perf_counter_ns, []
    for _ in range(100_000):
        start = clock()
        end = clock()
        times.append(end - start)
    return float(np.median(times))
