"""A text that strings are copied from: its words, and its spans as tokens."""

from maskwire._native import SourceIndex, SpanCursor, word_spans
from maskwire.errors import SourceTextError
from maskwire.matching.vocabulary import Vocabulary

__all__ = ["SourceText", "SpanCursor", "index_text", "word_spans"]


def index_text(text: str) -> SourceIndex:
    """Index the spans of a text for the runtime. Raises SourceTextError."""
    try:
        return SourceIndex(str.encode(text))
    except UnicodeEncodeError as error:
        raise SourceTextError(f"cannot copy from the text: character {error.start} is half a surrogate pair") from None


class SourceText:
    """The spans of a text, as the tokens that spell them inside a JSON string. A span is one or more whole words."""

    def __init__(self, text: str, vocabulary: Vocabulary) -> None:
        self.text = text
        self._index = index_text(text)
        self._pack = vocabulary._pack

    def cursor(self) -> SpanCursor:
        """Return a cursor just inside an opening quote, with no schema."""
        return SpanCursor(self._index, self._pack)
