"""The ways in which a generation can fail. None of them returns text."""

from maskwire.errors import MaskwireError


class GenerationError(MaskwireError):
    """A request that produced no document."""


class ModelError(GenerationError):
    """A model that cannot be loaded or run, or whose tokenizer is not the grammar's vocabulary."""


class UnknownSchema(GenerationError):
    """A name that the device has no active version of."""


class PromptTooLong(GenerationError):
    """A prompt that leaves too little of the context for a document."""


class Cancelled(GenerationError):
    """A generation whose `cancel` event was set."""
