"""Each build's stated worst case, beside the slowest step that a search finds."""

from functools import partial
from typing import Any, NamedTuple

from benchmarks.isolation import Crash, isolated
from benchmarks.masks.hard_schemas import hard_schemas
from benchmarks.masks.slowest_steps import Hunter
from benchmarks.report import Table, duration, figure, size
from benchmarks.workspace import Workspace
from compiler_worker import compile_schema
from maskwire import Grammar, MaskwireError, SchemaError, Vocabulary

SECONDS = 120
SEARCHES = 3


class Outcome(NamedTuple):
    name: str
    stated: int  # nanoseconds
    found: int
    memory: int
    is_refused: bool


def _outcome(vocabulary: Vocabulary, hunter: Hunter, item: tuple[str, Any, list[list[int]]]) -> Outcome | None:
    name, schema, instances = item
    try:
        artifact = compile_schema(schema, vocabulary)
    except SchemaError:
        return None
    grammar, stated = Grammar.from_bytes(artifact.data, vocabulary), 1000 * artifact.worst_case.token_us
    # A busy machine can slow every timing of one search, so a step that seems too slow must be so each time.
    found = hunter.slowest(grammar, instances, name).nanoseconds
    for _ in range(SEARCHES - 1):
        found = found if found <= stated else min(found, hunter.slowest(grammar, instances, name).nanoseconds)
    return Outcome(name, stated, found, artifact.worst_case.memory_bytes, artifact.over_quota is not None)


def _summary(label: str, outcomes: list[Outcome]) -> list[object]:
    kept = sorted((each for each in outcomes if not each.is_refused), key=lambda each: each.stated)
    times = kept[len(kept) // 2].stated, max(each.found for each in kept)
    ratio = figure(max(each.found / each.stated for each in kept))
    return [label, len(outcomes), len(outcomes) - len(kept), *map(duration, times), ratio]


def quota_tables(workspace: Workspace) -> tuple[list[Table], list[Outcome]]:
    """Also returns the accepted builds that took longer than they state."""
    work = partial(_outcome, workspace.vocabulary, Hunter(workspace.vocabulary))
    sets = {
        "The corpus": [(case.name, case.schema, case.valid) for case in workspace.cases],
        "Hard schemas": [(name, schema, []) for name, schema in hard_schemas()],
    }
    summary = Table("quota", ["", "Builds", "Refused", "Stated, p50", "Slowest step found", "Found ÷ stated, most"])
    refused, wrong = Table("over-quota", ["Refused", "Stated", "Slowest step found", "Memory"]), []
    for label, items in sets.items():
        results = list(isolated(label, lambda: work, items, SECONDS))
        for (name, _, _), result in zip(items, results, strict=True):
            if isinstance(result, Crash):
                raise MaskwireError(f"{name} {result.reason}")
        outcomes = [each for each in results if each]
        summary.rows.append(_summary(label, outcomes))
        for each in (each for each in outcomes if each.is_refused):
            refused.rows.append([each.name, duration(each.stated), duration(each.found), size(each.memory)])
        wrong += [each for each in outcomes if each.found > each.stated and not each.is_refused]
    return [summary, refused], wrong
