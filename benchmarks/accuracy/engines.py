"""The engines that are compared. Each opens for one run, and gives a function that answers a case."""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from time import process_time
from typing import Any
from unittest import mock

from benchmarks.accuracy.runs import AccuracyRun, Answer
from benchmarks.generation import baselines
from compiler_worker import compile_schema
from device_agent import Model
from device_agent.training import train_adapter
from maskwire import Grammar, MaskwireError, Vocabulary
from maskwire.labels.examples import Example
from maskwire.labels.measures import fields_of
from maskwire_cli.hub.models import fetch_base
from maskwire_cli.render.output import progress

PEER_CONTEXT = 16_384
PEER_MAX_TOKENS = 384
PEER_INSTRUCTION = (
    "Fill in the fields from the user's text. Copy each value exactly as the text writes it. "
    "Use null for anything that the text does not say."
)

Answering = Callable[[Example], Answer]


@dataclass(frozen=True)
class EnginePaths:
    model: Path
    release: Path | None
    base: str  # the unquantised model, for training


@dataclass(frozen=True)
class AccuracyEngine:
    title: str
    open: Callable[[AccuracyRun, EnginePaths], AbstractContextManager[Answering]]
    takes_examples: bool = True
    needs_examples: bool = False


@contextmanager
def open_maskwire(run: AccuracyRun, paths: EnginePaths) -> Iterator[Answering]:
    """The public call, under default settings."""
    grammar = _grammar(run.suite.schema, paths.model)

    def answer(case: Example) -> Answer:
        started = process_time()
        result = model.generate(grammar, case.text, examples=run.examples, reference_time=case.reference_time)
        return {"cpu": process_time() - started, "status": result.status, "fields": result.as_dict()["fields"]}

    # With a cache of its own, a run really learns when it starts, and does not learn again when it resumes.
    cache = {"XDG_CACHE_HOME": str(run.path.with_suffix(".cache").absolute())}
    with mock.patch.dict(os.environ, cache), Model(paths.model, threads=1) as model:
        yield answer


@contextmanager
def open_adapter(run: AccuracyRun, paths: EnginePaths) -> Iterator[Answering]:
    """The same call, with an adapter that the first call trains on the examples."""
    grammar, file = _grammar(run.suite.schema, paths.model), run.path.with_suffix(".gguf")
    file.parent.mkdir(parents=True, exist_ok=True)

    def answer(case: Example) -> Answer:
        started, report = process_time(), {}
        if not file.exists():
            places = {"base": fetch_base(paths.base, progress), "model": paths.model, "work_dir": file.with_suffix("")}
            report = train_adapter(
                run.suite.schema, run.examples, base_name=paths.base, output=file, threads=1, **places
            )
        result = model.generate(grammar, case.text, adapter=file, reference_time=case.reference_time)
        return {"cpu": process_time() - started, "fields": result.as_dict()["fields"], **report}

    with Model(paths.model, threads=1) as model:
        yield answer


@contextmanager
def open_release(run: AccuracyRun, paths: EnginePaths) -> Iterator[Answering]:
    """The same call in another checkout. It flags a whole document or none of it."""
    script = Path(__file__).with_name("release.py")
    command = [sys.executable, "-P", script, paths.model, json.dumps(run.suite.schema)]
    environment = os.environ | {"PYTHONPATH": str(paths.release)}

    def answer(case: Example) -> Answer:
        print(json.dumps(case.text), file=child.stdin, flush=True)
        if not (line := child.stdout.readline()):
            raise MaskwireError(f"the release in {paths.release} ended with status {child.wait()}")
        document, valid, cpu = json.loads(line)
        return {"cpu": cpu, "fields": fields_of(document, review=not valid)}

    with subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as child:
        yield answer


@contextmanager
def open_grammar(run: AccuracyRun, paths: EnginePaths) -> Iterator[Answering]:
    """llama.cpp's grammar sampler, greedy. The field descriptions and the examples are a cached chat prefix."""
    grammar, gbnf = _grammar(run.suite.schema, paths.model), baselines.gbnf_for("gbnf", run.suite.schema)
    examples = run.examples

    def prompt(case: Example) -> list[int]:
        messages = [{"role": "system", "content": PEER_INSTRUCTION}]
        for example in examples:
            messages.append({"role": "user", "content": _with_time(example)})
            messages.append({"role": "assistant", "content": json.dumps(example.document, ensure_ascii=False)})
        return model.prompt_tokens(grammar, [*messages, {"role": "user", "content": _with_time(case)}])

    def answer(case: Example) -> Answer:
        started = process_time()
        text = baselines.decode(model, prompt(case), gbnf, PEER_MAX_TOKENS)["text"]
        try:
            fields = fields_of(json.loads(text, strict=False))
        except ValueError:  # the token limit cut it short
            fields = {}
        return {"cpu": process_time() - started, "fields": fields, "text": text, "examples": len(examples)}

    with Model(paths.model, context=PEER_CONTEXT, threads=1) as model:
        longest = max(run.suite.cases, key=lambda case: len(case.text))
        while examples and len(prompt(longest)) + PEER_MAX_TOKENS > model.engine.context:
            examples.pop()
        yield answer


def _grammar(schema: Any, model: Path) -> Grammar:
    vocabulary = Vocabulary.from_gguf(model)
    return Grammar.from_bytes(compile_schema(schema, vocabulary).data, vocabulary)


def _with_time(case: Example) -> str:
    return f"Today is {case.reference_time:%A, %Y-%m-%d}.\n{case.text}" if case.reference_time else case.text


ENGINES = {
    "maskwire": AccuracyEngine("Maskwire", open_maskwire),
    "adapter": AccuracyEngine("Maskwire with an adapter", open_adapter, needs_examples=True),
    "release": AccuracyEngine("Maskwire at 2a93595", open_release, takes_examples=False),
    "grammar": AccuracyEngine("llama.cpp's grammar", open_grammar),
}
