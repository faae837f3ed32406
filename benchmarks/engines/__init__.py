"""The engines behind one interface. Each has its own module, so that a process imports only the one it measures."""

from abc import ABC, abstractmethod
from array import array
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar

from maskwire import MaskwireError, Vocabulary

TOKENS = 151_936
END = 151_643


class UnsupportedSchemaError(Exception):
    """The engine does not compile this schema."""


class MaskEngine(ABC):
    """Every engine starts from files that were written beforehand, in the form that it loads fastest."""

    # Of the corpus, the step timings take every so many schemas, with so many seconds of CPU for each. They leave
    # out those of more than `largest` bytes, if that is set.
    every: ClassVar[int] = 1
    seconds: ClassVar[float] = 60
    largest: ClassVar[int | None] = None

    def __init__(self, vocabulary: Path) -> None:
        self.words = array("I", bytes(TOKENS // 8))

    @staticmethod
    @abstractmethod
    def stored_vocabulary(vocabulary: Vocabulary) -> bytes: ...

    @abstractmethod
    def compile(self, schema: Any) -> bytes:
        """Returns the grammar as it is stored, or raises UnsupportedSchemaError."""

    @abstractmethod
    def open(self, path: Path) -> Any: ...

    @abstractmethod
    def start(self, grammar: Any) -> Any:
        """A matcher at the start of a document."""

    def start_timed(self, grammar: Any) -> Any:
        """A matcher as a generation would start it."""
        return self.start(grammar)

    @abstractmethod
    def fill(self, matcher: Any) -> None:
        """Writes the mask into `words`."""

    @abstractmethod
    def walk(self, matcher: Any, tokens: list[int]) -> list[int]:
        """The nanoseconds of each mask plus advance, up to the first token that either forbids.

        Each engine has its own copy of this loop, so that no wrapper is timed with it.
        """

    def allows_end(self, matcher: Any) -> bool:
        self.fill(matcher)
        return bool(self.words[END >> 5] >> (END & 31) & 1)

    def accepts(self, grammar: Any, tokens: list[int]) -> bool:
        matcher = self.start(grammar)
        return len(self.walk(matcher, tokens)) == len(tokens) and self.allows_end(matcher)


def engine_named(name: str) -> type[MaskEngine]:
    """A name is an engine's, and for other settings than its first, goes on with a dot and their name."""
    engine, _, settings = name.partition(".")
    try:
        module = import_module(f"{__name__}.{engine.replace('-', '_')}")
    except ImportError as error:
        raise MaskwireError(f"cannot run {name}: {error}; install the 'bench' extra or pass --engines") from None
    return module.SETTINGS[settings] if settings else module.ENGINE
