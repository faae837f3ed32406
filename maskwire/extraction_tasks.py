"""What the registry asks of a worker's model, and what it gets back. The command joins the two: see its `scorer`."""

from collections.abc import Callable
from typing import Any, Protocol

from msgspec import Struct

from maskwire.jsontools import jsontext
from maskwire.versioning.submission import SchemaText

ProgressCallback = Callable[[str, int, int], None]


class SchemaWithExamples(Struct, frozen=True):
    """All of a version that decides its results. `sha256` covers both parts, and `examples` is JSON Lines."""

    sha256: str
    schema: SchemaText
    examples: bytes


class ExtractionTask(Struct, frozen=True):
    """Extracts a document from one text. With `mentions`, the result also lists the text's numbers and dates."""

    version: SchemaWithExamples
    text: str
    reference_time: str | None = None
    mentions: bool = False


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
