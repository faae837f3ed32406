"""The model-labelled cases. Each file in cases/ is also an input, and a file of labels, for `maskwire extract`."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

CASES = Path(__file__).with_name("cases")
EXAMPLES = Path(__file__).parents[2] / "examples"

_WORKED_CALLS = (
    ("Play some jazz.", '{"name": "play_music", "arguments": {"genre": "jazz"}}'),
    ("Call someone.", '{"name": "make_call", "arguments": {"contact": null}}'),
)


@dataclass(frozen=True)
class Case:
    id: str
    text: str
    document: Any


@dataclass(frozen=True)
class Suite:
    name: str
    folder: Path

    @property
    def schema(self) -> Any:
        """The model writes every value, as it does for the other methods. benchmarks/accuracy measures extraction."""
        return json.loads((self.folder / f"{self.name}.json").read_bytes()) | {"x-maskwire": {"source": "written"}}

    @property
    def cases(self) -> list[Case]:
        return [Case(**json.loads(line)) for line in (CASES / f"{self.name}.jsonl").read_bytes().splitlines()]

    def prompt(self, text: str) -> str | list[dict[str, str]]:
        """A text gets Maskwire's own prompt. A function call gets the functions and two worked examples."""
        if not (branches := self.schema.get("anyOf")):
            return text
        functions = []
        for branch in branches:
            name, arguments = branch["properties"]["name"]["const"], branch["properties"]["arguments"]["properties"]
            functions.append(f"- {name}({', '.join(arguments)}): {branch['description']}")
        lines = ["Call one function. Use null for an argument that the user does not give.", *functions]
        messages = [{"role": "system", "content": "\n".join(lines)}]
        for request, call in _WORKED_CALLS:
            messages += [{"role": "user", "content": request}, {"role": "assistant", "content": call}]
        return [*messages, {"role": "user", "content": text}]


SUITES = (
    Suite("ticket", EXAMPLES),
    Suite("ticket-zh", EXAMPLES),
    Suite("meeting", CASES),
    Suite("expense-zh", CASES),
    Suite("calls", CASES),
    Suite("calls-zh", CASES),
)
