"""Runs every method on one case after another, so that noise falls on all of them alike."""

import contextlib
import random
from collections.abc import Callable, Iterator
from functools import partial
from time import process_time
from typing import Any

from benchmarks.generation import baselines
from benchmarks.generation.suites import Case, Suite
from compiler_worker import compile_schema
from device_agent import Model
from device_agent.generation.decoding.turn import minimum_budget
from maskwire import Grammar, Vocabulary
from maskwire.jsontools import jsontext
from maskwire.settings import Recovery, Sampling, Settings

MAX_TOKENS = 192
TIGHT_SPARE = 5
BASELINES = ("free", "json", "gbnf")
SETTINGS = {
    "floor 0.3": Settings(sampling=Sampling(temperature_floor=0.3)),
    "bias 1": Settings(sampling=Sampling(structural_bias=1.0)),
    "bias 3": Settings(sampling=Sampling(structural_bias=3.0)),
    "doubt": Settings(recovery=Recovery(min_probability=0.3)),
}


class Bench:
    def __init__(self, model: Model, vocabulary: Vocabulary, suite: Suite) -> None:
        self._model, self._suite = model, suite
        self._default, self._fixed = (
            Grammar.from_bytes(compile_schema(suite.schema, vocabulary, whitespace=whitespace).data, vocabulary)
            for whitespace in ("bounded", "fixed")
        )
        self._gbnf = {method: baselines.gbnf_for(method, suite.schema) for method in BASELINES}
        self._tight = minimum_budget(self._default) + TIGHT_SPARE
        model.engine.logits_after(self._prompt(""))  # what all of a suite's prompts share is read once

    def run(self, case: Case, *, timed: bool) -> dict[str, Any]:
        prompt, started = self._prompt(case.text), process_time()
        self._model.engine.logits_after(prompt)
        record = {"id": case.id, "timed": timed, "prompt_cpu": process_time() - started, "tight_budget": self._tight}
        runs: dict[str, dict[str, Any]] = {}
        rows: dict[tuple[int, ...], Any] = {}

        methods = {method: partial(self._baseline, case, method) for method in BASELINES}
        methods["maskwire"] = partial(self._generate, case, self._default)
        methods["fixed"] = partial(self._generate, case, self._fixed)
        order = random.Random(case.id).sample(list(methods), len(methods))
        if timed:
            methods["replay"] = lambda: baselines.replay(self._model, self._prompt(case.text), runs["fixed"]["text"])
            order.insert(order.index("fixed") + 1, "replay")
        for method in order:
            with _remembering(self._model, rows) if method == "maskwire" or not timed else contextlib.nullcontext():
                started = process_time()
                runs[method] = methods[method]()
                runs[method]["cpu"] = process_time() - started
        with _remembering(self._model, rows):
            runs["tight"] = self._generate(case, self._default, max_tokens=self._tight)
            for method, settings in SETTINGS.items():
                runs[method] = self._generate(case, self._default, settings=settings, seed=len(case.text))
        return record | {"runs": runs}

    def _prompt(self, text: str) -> list[int]:
        return self._model.prompt_tokens(self._default, self._suite.prompt(text))

    def _baseline(self, case: Case, method: str) -> dict[str, Any]:
        return baselines.decode(self._model, self._prompt(case.text), self._gbnf[method], MAX_TOKENS)

    def _generate(self, case: Case, grammar: Grammar, **options: Any) -> dict[str, Any]:
        result = self._model.generate(grammar, self._suite.prompt(case.text), **{"max_tokens": MAX_TOKENS, **options})
        kept = ("text", "tokens", "forced_tokens", "seconds", "mask_seconds", "closed_by_budget", "status")
        cut = {"text": jsontext.dumps(result.best_guess)} if result.closed_by_budget else {}  # flagged, but whole
        return {name: getattr(result, name) for name in kept} | cut | {"steps": len(result.steps)}


@contextlib.contextmanager
def _remembering(model: Model, rows: dict[tuple[int, ...], Any]) -> Iterator[None]:
    """Runs that are not timed mostly retrace each other, so they share their logits. The first to come reuses none."""
    compute = model.engine.logits_after

    def logits_after(tokens: list[int], between: Callable[[], None] | None = None) -> Any:
        if (key := tuple(tokens)) not in rows:
            rows[key] = compute(tokens).copy()
        return rows[key].copy()

    model.engine.logits_after = logits_after
    try:
        yield
    finally:
        del model.engine.logits_after
