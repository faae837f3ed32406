"""The ways in which a generation can fail. None of them returns text."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from maskwire.errors import MaskwireError

if TYPE_CHECKING:
    from maskwire.validator import Violation


class GenerationError(MaskwireError):
    """A request that produced no document."""


class ModelError(GenerationError):
    """A model that cannot be loaded or run, or whose tokenizer is not the grammar's vocabulary."""


class UnknownSchema(GenerationError):
    """A name that the device has no active version of."""


class PromptTooLong(GenerationError):
    """A prompt that leaves too little of the context for a document."""


class InvalidDocument(GenerationError):
    """A finished document that fails a deferred keyword."""

    def __init__(self, violations: Sequence["Violation"]) -> None:
        super().__init__(violations)
        self.violations = tuple(violations)

    def __str__(self) -> str:
        return f"the document fails a check that the schema defers until after generation: {self.violations[0]}"
