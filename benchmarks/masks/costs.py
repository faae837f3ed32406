"""What only Maskwire has: applying a mask, token budgets, and patches."""

import copy
from collections import deque
from collections.abc import Callable
from functools import partial
from pathlib import Path
from time import perf_counter_ns, thread_time_ns
from typing import Any
from urllib.parse import unquote

import numpy as np

from benchmarks.data import CorpusCase
from benchmarks.engines import TOKENS, UnsupportedSchemaError
from benchmarks.engines.maskwire import Maskwire
from benchmarks.isolation import Crash, isolated
from benchmarks.masks.steps import REPEATS, passing
from benchmarks.report import SPREAD, Table, duration, figure, size, spread
from benchmarks.workspace import Workspace
from compiler_worker.patches import compress, make_patch
from maskwire import Grammar, MaskwireError, Matcher
from maskwire.jsontools.pointers import split_pointer
from maskwire.matching.file_format import read_sections

ROOM = 1000
LOGIT_STEPS = 20  # of each instance
_LOGITS = np.random.default_rng(0).normal(0, 3, TOKENS).astype(np.float32)


def _on_logits(grammar: Grammar, tokens: list[int], call: Callable[[Matcher, np.ndarray], Any]) -> list[int]:
    """Each call gets a row that was just written, as a model leaves it."""
    matcher, logits, times = grammar.matcher(), np.empty(TOKENS, dtype=np.float32), []
    for token in tokens[:LOGIT_STEPS]:
        logits[:] = _LOGITS
        start = thread_time_ns()
        call(matcher, logits)
        times.append(thread_time_ns() - start)
        matcher.advance(token)
    return times


def _with_numpy(matcher: Matcher, logits: np.ndarray) -> tuple[int, float, bool, float, float]:
    """What `sample` gives, from `apply` and numpy."""

    def log_sum_exp() -> float:
        return (top := logits.max()) + np.log(np.exp(logits - top).sum())

    total, favorite = log_sum_exp(), logits.argmax()
    matcher.apply(logits)
    token, legal, overruled = logits.argmax(), log_sum_exp(), not np.isfinite(logits[favorite])
    own, logits[token] = logits[token], -np.inf
    return token, own - logits.max(), overruled, own - total, legal - total


_ON_LOGITS: dict[str, Callable[[Matcher, np.ndarray], Any]] = {
    "`apply`: mask and logits together": Matcher.apply,
    "`sample`: mask, best token, margin and probabilities": Matcher.sample,
    "The same from `apply` and numpy": _with_numpy,
    "`sample` with a temperature of 0.8": lambda matcher, logits: matcher.sample(logits, 0.8),
    "The same with a `top_p` of 0.9": lambda matcher, logits: matcher.sample(logits, 0.8, 0.9),
}


def budgeted(engine: Maskwire, grammar: Grammar, tokens: list[int], budget: int) -> tuple[list[int], list[bool]]:
    """Follows the instance while the budget lets it, and then takes the allowed token with the highest id."""
    matcher, words, times, narrowed = grammar.matcher(budget), engine.words, [], []
    view, wanted = np.frombuffer(words, dtype=np.uint32), deque(tokens)
    while wanted or not matcher.is_complete:
        start = perf_counter_ns()
        matcher.fill_mask(words)
        filled = perf_counter_ns() - start
        token = wanted.popleft() if wanted else None
        if token is None or not words[token >> 5] >> (token & 31) & 1:
            if matcher.is_complete:
                break
            wanted.clear()
            last = int(view.nonzero()[0][-1])
            token = 32 * last + words[last].bit_length() - 1
        start = perf_counter_ns()
        matcher.advance(token)
        times.append(filled + perf_counter_ns() - start)
        narrowed.append(matcher.narrowed)
    return times, narrowed


def _measure(workspace: Workspace, engine: Maskwire, item: tuple[CorpusCase, Path]) -> dict[str, Any]:
    tokens, grammar = item[0].valid[0], engine.open(item[1])
    matcher = grammar.matcher()
    bound, shortest = matcher.distance, len(workspace.tokenize(matcher.shortest_completion()))

    def least(budget: int) -> tuple[np.ndarray, np.ndarray]:
        runs = [budgeted(engine, grammar, tokens, budget) for _ in range(REPEATS)]
        return np.min([times for times, _ in runs], axis=0), np.array(runs[0][1], dtype=bool)

    tight, narrowed = least(max(bound, len(tokens) // 2))
    return {
        **{label: _on_logits(grammar, tokens, call) for label, call in _ON_LOGITS.items()},
        "roomy": least(bound + len(tokens) + ROOM)[0],
        "tight": tight,
        "narrowed": tight[narrowed],
        "ratio": [bound / shortest],
        "excess": [bound - shortest],
    }


def with_added_field(schema: Any) -> Any:
    """A copy with one more optional string in the `properties` nearest the root, or None if there are none."""
    edited = copy.deepcopy(schema)
    queue, seen = deque([edited]), set()
    while queue:
        node = queue.popleft()
        if isinstance(node, list):
            queue += node
        if not isinstance(node, dict) or id(node) in seen:
            continue
        seen.add(id(node))
        if isinstance(node.get("$ref"), str) and node["$ref"].startswith("#/"):
            target = edited
            for part in split_pointer(unquote(node["$ref"])):
                target = target.get(part) if isinstance(target, dict) else None
            queue.append(target)
        elif isinstance(node.get("properties"), dict):
            node["properties"]["follow_up_note"] = {"type": "string"}
            return edited
        queue += (node.get(keyword) for keyword in ("items", "allOf", "anyOf", "oneOf", "additionalProperties"))
    return None


def _automaton(artifact: bytes) -> list[bytes]:
    return [bytes(section) for tag, section in read_sections(artifact)[1].items() if tag != "SRCE"]


def _sent(engine: Maskwire, item: tuple[CorpusCase, Path]) -> int | None:
    edited = with_added_field(item[0].schema)
    if edited is None:
        return None
    try:
        base, target = item[1].read_bytes(), engine.compile(edited)
    except UnsupportedSchemaError:
        return None
    if _automaton(base) == _automaton(target):
        return None
    whole = compress(target)
    return len(make_patch(base, target, len(whole)) or whole)


def _each(workspace: Workspace, label: str, work: Any, items: list[tuple[CorpusCase, Path]]) -> dict[str, Any]:
    vocabulary = workspace.vocabulary_for("maskwire")
    results = isolated(label, lambda: partial(work, Maskwire(vocabulary)), items, Maskwire.seconds)
    by_name = dict(zip((case.name for case, _ in items), results, strict=True))
    for name, result in by_name.items():
        if isinstance(result, Crash):
            raise MaskwireError(f"{label}: {name} {result.reason}")
    return by_name


def cost_tables(workspace: Workspace, patches: bool, slowest: int) -> list[Table]:
    passed = passing(workspace, "maskwire", workspace.cases)
    items = [(case, passed[case.name]) for case in workspace.cases if case.name in passed]
    with_instance = [item for item in items if item[0].valid]
    results = _each(workspace, "maskwire, budgets to time", partial(_measure, workspace), with_instance)

    def row(label: str, key: str, unit: Any) -> list[object]:
        values = np.concatenate([result[key] for result in results.values()])
        return [label, len(values), *spread(values, unit)]

    timings = [
        *(row(label, label, duration) for label in _ON_LOGITS),
        row("Mask plus advance, roomy budget", "roomy", duration),
        row("Mask plus advance, tight budget", "tight", duration),
        row("The same, once the budget has narrowed a mask", "narrowed", duration),
    ]
    bounds = [
        row("Smallest budget ÷ tokens of the shortest completion", "ratio", figure),
        row("Smallest budget minus tokens of the shortest completion", "excess", "{:.0f}".format),
    ]
    sizes = {"Artifact": {case.name: path.stat().st_size for case, path in items}}
    if patches:
        sent = _each(workspace, "maskwire, patches to make", _sent, items)
        sizes["Patch for one added optional field"] = {name: count for name, count in sent.items() if count}
    size_rows = [[label, len(counts), *spread(list(counts.values()), size)] for label, counts in sizes.items()]
    tables = [
        Table("sizes", ["", "Schemas", *SPREAD], size_rows),
        Table("costs", ["", "Steps", *SPREAD], timings),
        Table("bound", ["", "Schemas", *SPREAD], bounds),
    ]
    if slowest:
        tight = {name: max(result["tight"], default=0) for name, result in results.items()}
        loose = {name: result["excess"][0] for name, result in results.items()}
        rankings = [(label, counts, size) for label, counts in sizes.items()]
        for label, values, unit in [*rankings, ("Step under a tight budget", tight, duration), ("Excess", loose, str)]:
            worst = sorted(values, key=values.get, reverse=True)[:slowest]
            tables.append(Table("worst", ["Schema", label], [[name, unit(values[name])] for name in worst]))
    return tables
