"""`Grammar` is an opened artifact, and `Matcher` is one pass through it."""

import operator
import random
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

from maskwire._native import Automaton, sample, step_batch
from maskwire._native import Matcher as NativeMatcher
from maskwire.errors import BindingError, FormatError, MaskwireError, NotGrantedError
from maskwire.jsontools import jsontext
from maskwire.jsontools.pointers import pointer_at_end
from maskwire.matching.binding import bind_lists, checked_list
from maskwire.matching.file_format import NONE, Buffer, map_file, pack_words, read_sections, with_sections
from maskwire.matching.records import NodeKind, Records, read_grants
from maskwire.matching.source_text import index_text, pack_pointers
from maskwire.matching.vocabulary import Vocabulary, lock_in_memory
from maskwire.system.files import StrPath

QUOTA_TOKEN_MS, QUOTA_MEMORY_MB = 2, 5
MAX_FORCED_TOKENS = 4096
MAX_DERIVED = 8  # grammars that `grant` and `bind` keep, for each grammar


class Sample(NamedTuple):
    """A token that a mask allows, and what the model thought of it. Probabilities ignore the mask and temperature."""

    token: int
    margin: float  # its logit minus the best other allowed one
    overruled: bool  # the mask forbids the token with the highest logit
    log_total: float  # any token's log-probability is its logit minus this
    logprob: float
    legal_logprob: float  # of all allowed tokens together


class Matcher(NativeMatcher):
    """Tracks one document's progress through a grammar, and gives the mask for each token. See `Grammar.matcher`."""

    __slots__ = ()

    def __copy__(self, memo: object = None) -> Self:
        return self.copy()

    __deepcopy__ = __copy__

    def sample(
        self, logits: object, temperature: float = 0.0, top_p: float = 1.0, draw: float | None = None
    ) -> Sample | None:
        """Pick an allowed token from float32 logits, without changing them or advancing. None if none is finite.

        `draw` is a fresh random number from 0 to below 1. By default it comes from the module `random`.
        """
        if draw is None:
            draw = random.random() if temperature else 0.0
        found = sample(logits, self, temperature, top_p, draw, True)
        return found and Sample(*found)

    @staticmethod
    def fill_masks(
        matchers: Sequence["Matcher | None"], words: object, tokens: Sequence[int | None] | None = None
    ) -> None:
        """Write each matcher's mask into its row of `words`, with the GIL released. A row with None allows every token.

        With `tokens`, each matcher first takes its token, unless that is None. If any is rejected, the other rows are
        still done, and TokenRejected has the rejected ones in `rows`. Those matchers and rows stay as they were.
        """
        step_batch(matchers, words, tokens, False)

    @staticmethod
    def apply_masks(
        matchers: Sequence["Matcher | None"], logits: object, tokens: Sequence[int | None] | None = None
    ) -> None:
        """Like `fill_masks`, but set the forbidden logits of each row to minus infinity. A row with None is left."""
        step_batch(matchers, logits, tokens, True)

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
        self._granted: frozenset[str] = frozenset()
        self._unbound: Self | None = None
        self._derived: dict[Hashable, Self] = {}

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
        if self.is_locked:
            raise self._why_locked()
        budget = NONE if max_tokens is None else min(operator.index(max_tokens), NONE - 2)
        if copy_from is not None:
            return Matcher(self._automaton, budget, (index_text(copy_from), pack_pointers(exempt)))
        return (_TextMatcher if self._source_text is None else Matcher)(self._automaton, budget)

    def count_overruns(self, token_ms: float = QUOTA_TOKEN_MS) -> Self:
        """Time the tokens of this grammar's matchers from now on, also after `grant` and `bind`. Return the grammar."""
        if not 0 < token_ms <= 1e9:
            raise ValueError(f"token_ms is {token_ms}; it must be above 0 and at most 1e9")
        self._automaton.meter(max(round(token_ms * 1e6), 1))
        return self

    def take_overruns(self) -> int:
        """Return how many tokens' masks and advance took more CPU time than the quota, since the last call."""
        return self._automaton.take_overruns()

    def grant(self, names: Iterable[str]) -> Self:
        """Return a grammar that also allows the sensitive values of these grants. Raises BindingError."""
        given = self._known("grant", [names] if isinstance(names, str) else list(names), self.grants) | self._granted
        if given == self._granted:
            return self

        def start_at_root() -> bytes:
            sections = read_sections(self._data)[1]
            root = read_grants(sections)[1][sum(1 << bit for bit, name in enumerate(self.grants) if name in given)]
            return with_sections(self._data, {"META": pack_words([root]) + sections["META"][4:]})

        grammar = self._derive(given, start_at_root)
        grammar._granted, grammar._unbound = given, self._unbound
        return grammar

    def bind(self, lists: Mapping[str, Sequence[str]]) -> Self:
        """Return a grammar whose bound fields allow only the values of these lists. Raises BindingError."""
        if not isinstance(lists, Mapping):
            raise BindingError(f"bind takes a list of strings for each name, not {lists!r:.80}")
        checked = {name: checked_list(name, lists[name]) for name in sorted(self._known("list", [*lists], self.lists))}
        if not checked:
            return self
        alphabet = bytes(self._vocabulary._sections.get("ALPH", range(256)))
        grammar = self._derive(tuple(checked.items()), lambda: bind_lists(self._data, checked, alphabet))
        grammar._granted, grammar._unbound = self._granted, self.unbound
        return grammar

    @cached_property
    def grants(self) -> tuple[str, ...]:
        """The names of the grants that the schema's sensitive values need."""
        return tuple(read_grants(read_sections(self._data)[1])[0])

    @property
    def withheld(self) -> tuple[str, ...]:
        """The grants that this grammar was not given."""
        return tuple(name for name in self.grants if name not in self._granted)

    @cached_property
    def lists(self) -> tuple[str, ...]:
        """The names of the lists that can still be bound."""
        return tuple(jsontext.loads(bytes(read_sections(self._data)[1].get("BIND", b"{}"))))

    @property
    def unbound(self) -> Self:
        """The grammar from before any list was bound."""
        return self._unbound or self

    @cached_property
    def is_locked(self) -> bool:
        """Whether there is no document at all, because a grant is withheld or a bound list has too few values."""
        records = Records(self._data)
        can_be_locked = "GRNT" in records.sections or "BIND" in records.sections
        return can_be_locked and records[records.root][0] == NodeKind.CHOICE and not records.alternatives(records.root)

    def _why_locked(self) -> MaskwireError:
        if self.grant(self.grants).is_locked:
            return BindingError("the bound lists have too few values for any document")
        enough = [name for name in self.withheld if not self.grant([name]).is_locked]
        needed = " or ".join(map(repr, enough)) or " and ".join(map(repr, self.withheld))
        return NotGrantedError(f"every document of this schema is sensitive, and needs the grant {needed}")

    def _known(self, kind: str, names: list[str], known: Sequence[str]) -> frozenset[str]:
        for name in (name for name in names if name not in known):
            raise BindingError(f"the schema has no {kind} {name!r:.80}; it has {', '.join(known) or 'none'}")
        return frozenset(names)

    def _derive(self, key: Hashable, make: Callable[[], bytes]) -> Self:
        """Return the same grammar for the same key, so that what callers cache by grammar stays of use."""
        grammar = self._derived.get(key) or type(self)(make(), self._vocabulary, self._name)
        grammar._automaton.meter(self._automaton)
        self._derived = dict(
            [*(each for each in self._derived.items() if each[0] != key), (key, grammar)][-MAX_DERIVED:]
        )
        return grammar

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
