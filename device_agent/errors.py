"""The errors that a generation can raise. A generation that raises returns no text."""

from maskwire.errors import MaskwireError


class GenerationError(MaskwireError):
    """A request produced no document. This is the base class of the other errors."""


class ModelError(GenerationError):
    """The model cannot be loaded or run, or its tokenizer does not match the grammar's vocabulary."""


class UnknownSchema(GenerationError):
    """The device has no active version of the named schema."""


class PromptTooLong(GenerationError):
    """The prompt leaves too little of the model's context for a document."""


class Cancelled(GenerationError):
    """The `cancel` event was set, or the stream was closed."""


class CorrectionError(MaskwireError):
    """A corrected document does not fit its schema, or has no text."""


class TrainingError(MaskwireError):
    """An adapter cannot be trained from these examples, or on this model."""


class MediaError(GenerationError):
    """A recording or an image cannot be read, or is over a limit."""


class NoModelError(GenerationError):
    """A recording came with no speech model to hear it, or an image with no projector."""
