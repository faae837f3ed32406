"""`Grammar` is an opened artifact, and `Matcher` is one pass through it."""

import operator
from collections.abc import Iterable
from functools import cached_property
from typing import Any, Self

from maskwire._native import Automaton
from maskwire._native import Matcher as NativeMatcher
from maskwire.errors import FormatError, MaskwireError
from maskwire.jsontools import jsontext
from maskwire.jsontools.pointers import pointer_at_end
from maskwire.matching.file_format import NONE, Buffer, map_file, read_sections
from maskwire.matching.source_text import index_text, pack_pointers
from maskwire.matching.vocabulary import Vocabulary, lock_in_memory
from maskwire.system.files import StrPath

MAX_FORCED_TOKENS = 4096


class Matcher(NativeMatcher):
    """Tracks one document's progress through a grammar, and gives the mask for each token. See `Grammar.matcher`."""

    __slots__ = ()

    def __copy__(self, memo: object = None) -> Self:
        return self.copy()

    __deepcopy__ = __copy__

    def forced_tokens(self) -> list[int]:
        """Return tokens for the text that must come next. They stop before any point that a legal token could span."""
        tokens: list[int] = []
        ahead = self
        while len(tokens) < MAX_FORCED_TOKENS and (token := ahead._forced_token()) is not None:
            ahead = ahead if tokens else self.copy()
            ahead.advance(token)
            tokens.append(token)
        return tokens

    @property
    def pointer(self) -> str:
        """The JSON Pointer of the value being written."""
        return pointer_at_end(self._text())

    @property
    def spans(self) -> dict[str, tuple[int, int] | None]:
        """With `copy_from`, the span of each finished value that had to be copied, by JSON Pointer, in characters.

        None means that the value is not from the text: the schema needed a string, and no span satisfied it in time.
        """
        return {pointer.decode(errors="replace"): span for _, pointer, span in self._values()}


class _TextMatcher(Matcher):
    __slots__ = ()

    @property
    def pointer(self) -> str:
        return ""


class Grammar:
    """A compiled schema, regex or list of choices. Use `open` or `from_bytes`. It is immutable and thread-safe."""

    def __init__(self, data: Buffer, vocabulary: Vocabulary, name: str) -> None:
        try:
            self._automaton = Automaton(vocabulary._pack, data)
        except FormatError as error:
            raise FormatError(f"cannot load {name}: {error}") from None
        self._data = data
        self._name = name
        self._vocabulary = vocabulary
        self._source_text = read_sections(data)[1].get("SRCE")

    @classmethod
    def open(cls, path: StrPath, vocabulary: Vocabulary, *, lock: bool = False) -> Self:
        """Map an artifact file into memory. With `lock`, its pages are never swapped out. Raises FormatError."""
        grammar = cls(map_file(path, "artifact"), vocabulary, f"artifact {path}")
        if lock:
            lock_in_memory(grammar._data, grammar._name)
        return grammar

    @classmethod
    def from_bytes(cls, data: Buffer, vocabulary: Vocabulary) -> Self:
        """Load an artifact from a copy of `data`. Raises FormatError."""
        return cls(bytes(data), vocabulary, "the artifact")

    def matcher(
        self, max_tokens: int | None = None, *, copy_from: str | None = None, exempt: Iterable[str] = ()
    ) -> Matcher:
        """Start a document. With `max_tokens`, it is complete within that many text tokens, whichever are chosen.

        With `copy_from`, free strings must be spans of that text, except in the schema's written and converted fields,
        and at or below the JSON Pointers in `exempt`, where the step `*` matches any. See `Matcher.spans`.
        """
        if max_tokens is not None and operator.index(max_tokens) < 0:
            raise ValueError(f"max_tokens is {max_tokens}; it cannot be negative")
        budget = NONE if max_tokens is None else min(operator.index(max_tokens), NONE - 2)
        if copy_from is not None:
            return Matcher(self._automaton, budget, (index_text(copy_from), pack_pointers(exempt)))
        return (_TextMatcher if self._source_text is None else Matcher)(self._automaton, budget)

    @property
    def vocabulary(self) -> Vocabulary:
        """The vocabulary that this grammar was compiled for."""
        return self._vocabulary

    @property
    def schema(self) -> Any:
        """The JSON Schema that this grammar was compiled from, or None for a regex or a list of choices."""
        return self._source.get("schema")

    @property
    def references(self) -> dict[str, Any]:
        """The other schemas that the schema refers to, by URI."""
        return dict(self._source.get("references", {}))

    @property
    def deferred(self) -> tuple[str, ...]:
        """The JSON Pointers of the keywords that the masks do not enforce. If there are any, validate each document."""
        return tuple(self._source.get("deferred", ()))

    @cached_property
    def _source(self) -> dict[str, Any]:
        try:
            source = {} if self._source_text is None else jsontext.loads(bytes(self._source_text))
        except MaskwireError:
            source = None
        if not (
            isinstance(source, dict)
            and isinstance(source.get("references", {}), dict)
            and isinstance(source.get("deferred", []), list)
        ):
            raise FormatError(f"cannot read the schema in {self._name}: it is damaged")
        return source
