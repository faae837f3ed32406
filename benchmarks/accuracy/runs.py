"""A run is one engine on one suite, with one model and one number of examples. Its results are one JSON Lines file.

The first line is the engine's answer to WARM_UP, which pays for all learning. The cases follow, in order.
"""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.accuracy.labelled import LabelledSuite
from maskwire.labels.examples import Example

WARM_UP = Example("Hello.", None)

Answer = dict[str, Any]  # "fields", "cpu" in seconds, and whatever else the engine reports


@dataclass(frozen=True)
class AccuracyRun:
    results: Path
    model: str  # the file's stem
    engine: str
    suite: LabelledSuite
    example_limit: int

    @property
    def examples(self) -> list[Example]:
        return self.suite.examples[: self.example_limit]

    @property
    def path(self) -> Path:
        return self.results / self.model / self.engine / f"{self.suite.name}.{self.example_limit}.jsonl"

    def saved(self) -> list[Answer]:
        """Returns the saved answers, with the warm-up first. A line that is still being written is left out."""
        lines = self.path.read_bytes().split(b"\n")[:-1] if self.path.exists() else []
        return [json.loads(line) for line in lines]

    def save(self, answer: Answer) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(answer, ensure_ascii=False) + "\n")
