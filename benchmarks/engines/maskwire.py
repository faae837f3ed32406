"""The adapter for Maskwire."""

from pathlib import Path
from time import perf_counter_ns
from typing import Any, ClassVar

from benchmarks.engines import MaskEngine, UnsupportedSchemaError
from maskwire import Grammar, Matcher, SchemaError, Vocabulary


class Maskwire(MaskEngine):
    """Allows all that the standard does, as llguidance and xgrammar do."""

    seconds = 120
    options: ClassVar[dict[str, str]] = {"extra_keys": "spec", "whitespace": "bounded"}

    def __init__(self, vocabulary: Path, key_order: str = "declared") -> None:
        super().__init__(vocabulary)
        self.vocabulary = Vocabulary.open(vocabulary)
        self._key_order = key_order

    @staticmethod
    def stored_vocabulary(vocabulary: Vocabulary) -> bytes:
        return bytes(vocabulary.data)

    def compile(self, schema: Any) -> bytes:
        from compiler_worker import compile_schema  # a device never loads the compiler

        try:
            return compile_schema(schema, self.vocabulary, key_order=self._key_order, defer=(), **self.options).data
        except SchemaError as error:
            raise UnsupportedSchemaError(error.reason) from None

    def open(self, path: Path) -> Grammar:
        return Grammar.open(path, self.vocabulary)

    def start(self, grammar: Grammar) -> Matcher:
        return grammar.matcher()

    def start_timed(self, grammar: Grammar) -> Matcher:
        from device_agent.generation.decoding.turn import DEFAULT_MAX_TOKENS, minimum_budget

        return grammar.matcher(minimum_budget(grammar) + DEFAULT_MAX_TOKENS)

    def fill(self, matcher: Matcher) -> None:
        matcher.fill_mask(self.words)

    def walk(self, matcher: Matcher, tokens: list[int]) -> list[int]:
        """A step takes a token and writes the next mask, so the first step is also charged with the first mask."""
        clock, words, times, step = perf_counter_ns, self.words, [], matcher.advance_and_fill
        start = clock()
        matcher.fill_mask(words)
        first = clock() - start
        for token in tokens:
            if not words[token >> 5] >> (token & 31) & 1:
                break
            start = clock()
            step(token, words)
            end = clock()
            times.append(end - start)
        return [times[0] + first, *times[1:]] if times else []


class WithDefaults(Maskwire):
    """The settings of `maskwire generate`."""

    options: ClassVar[dict[str, str]] = {}


class WithFixedWhitespace(Maskwire):
    """The keys and the whitespace that outlines-core is given."""

    options: ClassVar[dict[str, str]] = {"extra_keys": "declared", "whitespace": "fixed"}


class WithOutlinesRegex(Maskwire):
    """The very regular expression that outlines-core compiles."""

    seconds = 6

    def compile(self, schema: Any) -> bytes:
        from benchmarks.engines.outlines_core import regex_for
        from compiler_worker import compile_regex

        try:
            return compile_regex(regex_for(schema), self.vocabulary).data
        except (SchemaError, TypeError, ValueError) as error:
            raise UnsupportedSchemaError(str(error)) from None


ENGINE = Maskwire
SETTINGS = {"defaults": WithDefaults, "fixed": WithFixedWhitespace, "regex": WithOutlinesRegex}
