"""The errors that all packages share. Each message is one line that names the cause and the place."""


class MaskwireError(Exception):
    """The base class of every error that Maskwire raises on purpose. The command line prints it as one line."""


class SchemaError(MaskwireError):
    """A schema is malformed, contradictory, over a limit, or cannot be enforced. `pointer` says where."""

    def __init__(self, reason: str, pointer: str = "") -> None:
        super().__init__(reason, pointer)
        self.reason = reason
        self.pointer = pointer

    def __str__(self) -> str:
        return f"{self.reason} (at {self.pointer or 'the root'})"


class FormatError(MaskwireError):
    """An artifact, vocabulary pack or token map is damaged, too new, or made for another vocabulary."""


class VocabularyError(MaskwireError):
    """A tokenizer cannot be read, or a token or a list of tokens is not valid."""


class TokenRejected(MaskwireError):
    """The mask does not allow a token. The matcher has not moved."""


class SourceTextError(MaskwireError):
    """Strings cannot be copied from a text: it is too long, or it is not valid Unicode."""


class NotGrantedError(MaskwireError):
    """Every document of a grammar is sensitive, and the grant for it was not given."""


class BindingError(MaskwireError):
    """A list cannot be bound to a grammar, or a grant or a list has a name that the schema does not use."""


class BudgetError(MaskwireError):
    """The token budget is too small for any document. `needed` is a budget that is large enough."""

    def __init__(self, budget: int, needed: int) -> None:
        super().__init__(budget, needed)
        self.budget = budget
        self.needed = needed

    def __str__(self) -> str:
        return f"max_tokens={self.budget} is too small: this schema needs a budget of at least {self.needed} tokens"


class MissingExtraError(MaskwireError):
    """The optional dependencies of a feature are not installed."""

    def __init__(self, feature: str, extra: str) -> None:
        super().__init__(feature, extra)

    def __str__(self) -> str:
        feature, extra = self.args
        return f"{feature} needs the '{extra}' extra: install maskwire[{extra}]"
