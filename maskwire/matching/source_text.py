"""A text that strings are copied from: its words, and its spans as tokens."""

from collections.abc import Iterable

from maskwire._native import SourceIndex, SpanCursor, word_spans
from maskwire.errors import SourceTextError
from maskwire.matching.vocabulary import Vocabulary

__all__ = ["SourceText", "SpanCursor", "index_text", "pack_pointers", "word_spans"]


def index_text(text: str) -> SourceIndex:
    """Index the spans of a text for the runtime. Raises SourceTextError."""
    if not isinstance(text, str):
        raise TypeError(f"the text to copy from must be a string, not {type(text).__name__}")
    try:
        return SourceIndex(text.encode())
    except UnicodeEncodeError as error:
        raise SourceTextError(f"cannot copy from the text: character {error.start} is half a surrogate pair") from None


def pack_pointers(pointers: Iterable[str]) -> bytes:
    """Encode the JSON Pointers that are exempt from copying, as the runtime takes them."""
    if isinstance(pointers, str):
        raise TypeError(f"exempt must be a list of JSON Pointers, not the string {pointers!r:.80}")
    packed = bytearray()
    for pointer in pointers:
        if not isinstance(pointer, str) or pointer[:1] not in ("", "/") or "\0" in pointer:
            raise ValueError(f"exempt has {pointer!r:.80}, which is not a JSON Pointer such as '/summary'")
        packed += pointer.encode() + b"\0"
    return bytes(packed)


class SourceText:
    """The spans of a text, as the tokens that spell them inside a JSON string. A span is one or more whole words."""

    def __init__(self, text: str, vocabulary: Vocabulary) -> None:
        self.text = text
        self._index = index_text(text)
        self._pack = vocabulary._pack

    def cursor(self) -> SpanCursor:
        """Return a cursor just inside an opening quote, with no schema."""
        return SpanCursor(self._index, self._pack)
