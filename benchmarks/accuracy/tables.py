"""Scores the saved answers."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, NamedTuple

from benchmarks.accuracy.engines import ENGINES
from benchmarks.accuracy.runs import AccuracyRun, Answer
from benchmarks.report import Table, figure
from maskwire.jsontools.pointers import leaves
from maskwire.labels.examples import Example
from maskwire.labels.measures import CaseCounts, Estimate, count_case, difference, measure

OURS = "maskwire"


class PoolKey(NamedTuple):
    model: str
    group: str
    example_limit: int
    engine: str

    def cells(self) -> tuple[str, str, int | str, str]:
        return self.model, self.group, self.example_limit or "none", ENGINES[self.engine].title


@dataclass
class PooledAnswers:
    """One engine's answers on a group of suites, by suite and position."""

    answers: dict[tuple[str, int], tuple[Example, Answer]] = field(default_factory=dict)
    learning_seconds: list[float] = field(default_factory=list)

    def counts(self, places: Iterable[tuple[str, int]]) -> list[CaseCounts]:
        return [count_case(case.document, answer["fields"]) for case, answer in map(self.answers.get, places)]

    @property
    def missed(self) -> int:
        """The number of labels that are not null, and got no value and no flag."""
        return sum(count_missed(case.document, answer["fields"]) for case, answer in self.answers.values())


def count_missed(label: Any, fields: Mapping[str, Any]) -> int:
    answered = [f"{at}/" for at, each in fields.items() if each["review"] or each["value"] not in (None, [])]
    return sum(value is not None and not f"{at}/".startswith(tuple(answered)) for at, value in leaves(label))


Pools = dict[PoolKey, PooledAnswers]


def pooled(runs: Iterable[AccuracyRun], cases: int | None, by_suite: bool) -> Pools:
    pools: Pools = defaultdict(PooledAnswers)
    for run in runs:
        if len(saved := run.saved()) > 1:
            group = run.suite.name if by_suite else run.suite.group
            pool = pools[PoolKey(run.model, group, run.example_limit, run.engine)]
            pool.learning_seconds.append(saved[0]["cpu"])
            answered = zip(run.suite.cases[:cases], saved[1:], strict=False)
            pool.answers |= {(run.suite.name, position): pair for position, pair in enumerate(answered)}
    return dict(pools)


def accuracy_table(pools: Pools) -> Table:
    measures = ("F1", "Unflagged values right", "Coverage", "Invented", "Missed")
    table = Table("accuracy", ("Model", "Suites", "Examples", "Engine", "Cases", *measures, "A document", "Learning"))
    for key, pool in pools.items():
        overall = measure(pool.counts(pool.answers)).overall
        table.rows.append(
            (
                *key.cells(),
                len(pool.answers),
                _interval(overall.f1, ".2f"),
                _value(overall.unflagged_right, ".1%"),
                _value(overall.coverage, ".2f"),
                _value(overall.invented, ".1%"),
                format(pool.missed / overall.counts.labelled, ".1%"),
                f"{figure(fmean(answer['cpu'] for _, answer in pool.answers.values()))} s",
                f"{figure(fmean(pool.learning_seconds))} s" if key.example_limit else "",
            )
        )
    return table


def differences_table(pools: Pools) -> Table:
    """Compares each other engine with Maskwire, on the cases that both have answered."""
    table = Table("differences", ("Model", "Suites", "Examples", "Engine", "Cases", "F1", "Coverage"))
    for key, pool in pools.items():
        ours = pools.get(key._replace(engine=OURS))
        if key.engine != OURS and ours and (shared := sorted(pool.answers.keys() & ours.answers.keys())):
            change = difference(ours.counts(shared), pool.counts(shared)).overall
            cells = _interval(change.f1, "+.2f"), _interval(change.coverage, "+.2f")
            table.rows.append((*key.cells(), len(shared), *cells))
    return table


def _value(estimate: Estimate | None, form: str) -> str:
    return format(estimate.value, form) if estimate else "none"


def _interval(estimate: Estimate | None, form: str) -> str:
    return f"{estimate.value:{form}} ({estimate.low:{form}} to {estimate.high:{form}})" if estimate else "none"
