"""Times one suite in each setting: documents one at a time, and then a file of rows."""

import json
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from benchmarks.accuracy.labelled import LabelledSuite
from benchmarks.documents.peer import PeerSettings, open_peer
from compiler_worker import compile_schema
from device_agent import Model, extract
from device_agent.fields.learning.example_set import ExampleSet
from device_agent.fields.reading.prompt import FieldPrompt
from device_agent.training import train_adapter
from maskwire import Grammar, Vocabulary
from maskwire.inspection.field_tree import field_tree
from maskwire.labels.examples import Example
from maskwire.labels.measures import CaseCounts, count_case
from maskwire_cli.hub.models import fetch_base
from maskwire_cli.render.output import progress

EXAMPLES = 70
SETTINGS = ("written", "none", "examples", "few", "adapter")

_WARM_UP = "Hello."
_Fields = dict[str, Any]


@dataclass(frozen=True)
class Timing:
    one: float  # the mean seconds of a document that comes alone
    rate: float  # documents a second, on a file
    counts: Sequence[CaseCounts]  # of the file's rows


@dataclass(frozen=True)
class Comparison:
    suite: str
    setting: str
    own: Timing
    peer: Timing


@dataclass
class SuiteBench:
    """The documents that come alone are the suite's last cases, and the file holds its first."""

    suite: LabelledSuite
    model: Model
    peer: PeerSettings
    base: str
    singles: int
    rows: int
    uses_cpu_time: bool

    def run(self, settings: Sequence[str]) -> Iterator[Comparison]:
        suite, tree, examples = self.suite, field_tree(self.suite.schema), self.suite.examples[:EXAMPLES]
        vocabulary, prompt = (
            Vocabulary.from_gguf(self.model.path),
            FieldPrompt(self.model.parts, tree, "", keeps_keys=True),
        )
        found, written = (
            Grammar.from_bytes(compile_schema(suite.schema | each, vocabulary).data, vocabulary)
            for each in ({}, {"x-maskwire": {"source": "written"}})
        )

        def peer_shown(shown: Sequence[Example]) -> Timing:
            pairs = [(each.text, each.document) for each in shown]
            return self._peer(lambda text: prompt.tokens(text, pairs))

        if "written" in settings:
            peer = self._peer(lambda text: self.model.prompt_tokens(written, text))
            yield Comparison(suite.name, "written", self._own(written), peer)
        if "none" in settings:
            yield Comparison(suite.name, "none", self._own(found), peer_shown([]))
        own = self._own(found, examples=examples) if {"examples", "few"} & {*settings} else None
        taught = peer_shown(examples) if {"examples", "adapter"} & {*settings} else None
        if "examples" in settings and own and taught:
            yield Comparison(suite.name, "examples", own, taught)
        if "few" in settings and own:
            texts = [text for text, _ in ExampleSet(self.model.parts, tree, examples).shown()]
            yield Comparison(suite.name, "few", own, peer_shown([each for each in examples if each.text in texts]))
        if "adapter" in settings and taught:
            yield Comparison(suite.name, "adapter", self._own(found, adapter=self.adapter()), taught)

    def adapter(self) -> bytes:
        if not (file := self.peer.folder / f"{self.suite.name}.{self.model.name}.gguf").exists():
            progress(f"Training an adapter for {self.suite.name}, once")
            places: dict[str, Any] = {"base": fetch_base(self.base, progress), "model": self.model.path}
            places["work_dir"] = file.parent
            examples, threads = self.suite.examples[:EXAMPLES], self.peer.threads
            train_adapter(self.suite.schema, examples, base_name=self.base, output=file, threads=threads, **places)
        return file.read_bytes()

    def _own(self, grammar: Grammar, **options: Any) -> Timing:
        def answer_all(texts: list[str]) -> list[_Fields]:
            (file := self.peer.folder / "rows.jsonl").write_text("".join(f"{json.dumps({'text': t})}\n" for t in texts))
            return [row.outcome()["fields"] for row in extract(self.model, grammar, file, **options)]

        return self._time(lambda text: self.model.generate(grammar, text, **options), answer_all, time.process_time)

    def _peer(self, prompt: Callable[[str], list[int]]) -> Timing:
        """The server's prompts are made before its clock starts."""
        prompts = {text: prompt(text) for text in (_WARM_UP, *(case.text for case in self.suite.cases))}
        one, other = prompt("a"), prompt("中")
        start = one[: next(at for at, token in enumerate(one) if token != other[at])]
        with open_peer(self.peer, self.suite.schema, start) as peer:
            return self._time(
                lambda text: peer.answer(prompts[text]),
                lambda texts: peer.answer_all([prompts[text] for text in texts]),
                peer.cpu_seconds,
            )

    def _time(
        self, answer: Callable[[str], Any], answer_all: Callable[[list[str]], list[_Fields]], cpu: Callable[[], float]
    ) -> Timing:
        clock, cases, times = cpu if self.uses_cpu_time else time.perf_counter, self.suite.cases, []
        for text in (_WARM_UP, *(case.text for case in cases[-self.singles - 1 :])):
            started = clock()
            answer(text)
            times.append(clock() - started)
        started = clock()
        answers = answer_all([case.text for case in cases[: self.rows]])
        rate = len(answers) / (clock() - started)
        counts = [count_case(case.document, fields) for case, fields in zip(cases, answers, strict=False)]
        return Timing(statistics.mean(times[2:]), rate, counts)
