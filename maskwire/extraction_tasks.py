"""What the registry asks of a worker's model or a trainer, and gets back. The command joins them: see its `scorer`."""

from collections.abc import Callable
from typing import Any, Protocol

from msgspec import Struct

from maskwire.jsontools import jsontext
from maskwire.protocol.definitions import EXAMPLES
from maskwire.versioning.submission import SchemaText

ProgressCallback = Callable[[str, int, int], None]


class SchemaWithExamples(Struct, frozen=True):
    """All of a version that decides its results. `files` has its examples and adapters, and `sha256` covers all."""

    sha256: str
    schema: SchemaText
    files: dict[str, bytes]

    @property
    def examples(self) -> bytes:
        """The examples as JSON Lines."""
        return self.files.get(EXAMPLES, b"")


class ExtractionTask(Struct, frozen=True):
    """Extracts a document from one text. With `mentions`, the result also lists the text's numbers and dates.

    With `function`, the schema is offered as a function of that name, and the document is the arguments of its call.
    """

    version: SchemaWithExamples
    text: str
    reference_time: str | None = None
    mentions: bool = False
    function: str | None = None


class ExtractedField(Struct, frozen=True):
    """One leaf. `value` is JSON, so that numbers stay exact. `confidence` is None if a person set the value."""

    value: str
    span: tuple[int, int] | None = None
    confidence: float | None = None
    review: bool = False
    message: str = ""


class Extraction(Struct):
    """The leaves by JSON Pointer, or the `error` that this text gave.

    `mentions` has, for each kind of converted value, the spans that state one, each with that value as JSON.
    """

    fields: dict[str, ExtractedField] = {}
    error: str | None = None
    mentions: dict[str, list[tuple[int, int, str]]] = {}

    def results(self) -> dict[str, dict[str, Any]]:
        """Returns the leaves in the form that `measures` reads."""
        return {at: {"value": jsontext.loads(each.value), "review": each.review} for at, each in self.fields.items()}


class ExtractionRunner(Protocol):
    """Runs a task on the model. It raises a TaskError if the version cannot be used, or a limit is passed."""

    async def __call__(self, task: ExtractionTask, on_progress: ProgressCallback) -> Extraction: ...


class TrainingTask(Struct, frozen=True):
    """Trains an adapter for the base model `base`. `examples` is JSON Lines, and `work_dir` keeps the checkpoints."""

    schema: SchemaText
    examples: bytes
    stopped: list[str]
    base: str
    work_dir: str


class TrainingRunner(Protocol):
    """Runs a training task, and returns the adapter's file. It raises a MaskwireError that says why it could not."""

    async def __call__(self, task: TrainingTask, on_progress: ProgressCallback) -> bytes: ...
