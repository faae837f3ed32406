"""Start-up time and memory, each measured in a new process that runs this module."""

import ctypes
import gc
import json
import statistics
import subprocess
import sys
from pathlib import Path
from time import perf_counter_ns

from benchmarks.engines import engine_named

GRAMMARS = 20
PROCESSES = 5


def footprint(name: str, vocabulary: Path, grammars: list[tuple[Path, list[int]]]) -> dict[str, float]:
    """Medians over a few processes, each of which starts with another of the grammars."""
    runs = []
    for run in range(PROCESSES):
        first = run * len(grammars) // PROCESSES
        order = [(str(path), tokens) for path, tokens in grammars[first:] + grammars[:first]]
        output = subprocess.check_output(
            [sys.executable, "-m", "benchmarks.masks.footprint", name, vocabulary],
            input=json.dumps(order).encode(),
            cwd=Path(__file__).parents[2],
        )
        runs.append(json.loads(output))
    return {key: statistics.median(run[key] for run in runs) for key in runs[0]}


def _resident() -> tuple[int, int]:
    """Private and mapped bytes, after the allocator has returned what is free."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    private, files, shared = (1024 * int(status[key].split()[0]) for key in ("RssAnon", "RssFile", "RssShmem"))
    return private, files + shared


def _measure(name: str, vocabulary: Path, grammars: list[tuple[Path, list[int]]]) -> dict[str, int]:
    kind = engine_named(name)
    before = _resident()
    start = perf_counter_ns()
    engine = kind(vocabulary)
    opened = [engine.open(grammars[0][0])]
    engine.fill(engine.start(opened[0]))
    first_mask = perf_counter_ns() - start
    opened += [engine.open(path) for path, _ in grammars[1:]]
    matchers = [engine.start(grammar) for grammar in opened]
    for matcher, (_, tokens) in zip(matchers, grammars, strict=True):
        engine.walk(matcher, tokens)
    after = _resident()
    return {"first_mask": first_mask, "private": after[0] - before[0], "mapped": after[1] - before[1]}


if __name__ == "__main__":
    given = [(Path(path), tokens) for path, tokens in json.load(sys.stdin)]
    print(json.dumps(_measure(sys.argv[1], Path(sys.argv[2]), given)))
