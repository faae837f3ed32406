"""Searches for a witness: a document that the writer writes and the reader rejects. Every candidate is confirmed."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from itertools import islice
from random import Random
from typing import Any

from compiler_worker.backend.emit import Emitter
from compiler_worker.backend.nodes import ChoiceNode
from compiler_worker.compiler import byte_vocabulary, compile_schema
from compiler_worker.errors import CompileError
from compiler_worker.frontend.keywords import ASSERTIONS
from compiler_worker.limits import check_work_limit
from compiler_worker.verification.mutation import canonical
from compiler_worker.verification.sampling import DocumentSampler
from maskwire import Grammar, MaskwireError
from maskwire.jsontools import jsontext
from maskwire.validator import Validator, Violation

_CANDIDATES = 300
_MAX_SHRINKS = 500


class WitnessSearch:
    """Finds a witness, with the reader's reason for rejecting it."""

    def __init__(self, writer: Any, references: Mapping[str, Any], extra_keys: str, reader: Validator) -> None:
        self._writer, self._references, self._extra_keys = writer, references, extra_keys
        self._valid, self._reader = Validator(writer, references), reader

    def within(self, difference: ChoiceNode) -> tuple[Any, Violation] | None:
        """Searches the difference. Its shortest document is a witness, unless a keyword was undecided."""
        data = Emitter(byte_vocabulary(), separator=1).artifact(difference, {})
        return self._among(Grammar.from_bytes(data, byte_vocabulary()))

    def at_random(self) -> tuple[Any, Violation] | None:
        return self._among(self._grammar)

    def _among(self, grammar: Grammar) -> tuple[Any, Violation] | None:
        for index, document in enumerate(_documents(grammar)):
            if self._is_witness(document):
                witness = self._shrunk(document) if index else document
                return witness, self._reader.causes(witness)[0]
        return None

    def _is_witness(self, document: Any) -> bool:
        check_work_limit()
        is_read = self._reader.verdict(document)
        is_written = is_read is False and self._valid.verdict(document)
        if is_read is None or is_written is None:
            raise CompileError("a pattern takes too long to match")
        if not is_written:
            return False
        return self._extra_keys == "spec" or self._automaton.refusal(canonical(document).encode()) is None

    def _shrunk(self, witness: Any) -> Any:
        smaller = _edited(witness, _smaller)
        for _ in range(_MAX_SHRINKS):
            if (candidate := next(smaller, None)) is None:
                break
            if self._is_witness(candidate):
                witness, smaller = candidate, _edited(candidate, _smaller)
        return witness

    @cached_property
    def _grammar(self) -> Grammar:
        extra_keys: Any = self._extra_keys
        artifact = compile_schema(
            self._writer, byte_vocabulary(), extra_keys, "any", "fixed", self._references, ASSERTIONS, doubles=False
        )
        grammar = Grammar.from_bytes(artifact.data, byte_vocabulary())
        return grammar.grant(grammar.grants)

    @cached_property
    def _automaton(self) -> DocumentSampler:
        return DocumentSampler(self._grammar, Random(0))


def _documents(grammar: Grammar) -> Iterator[Any]:
    yield (shortest := jsontext.loads(grammar.matcher().shortest_completion()))
    yield from islice(_edited(shortest, _with_a_fraction), _CANDIDATES)
    sampler = DocumentSampler(grammar, Random(0))
    for text in sorted({sampler.document() for _ in range(_CANDIDATES)}, key=lambda text: (len(text), text)):
        with suppress(MaskwireError):  # an undeclared key occurs twice
            yield jsontext.loads(text)


def _edited(value: Any, edit: Callable[[Any], Iterable[Any]]) -> Iterator[Any]:
    yield from edit(value)
    if isinstance(value, dict):
        yield from (value | {name: other} for name, member in value.items() for other in _edited(member, edit))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from ([*value[:index], other, *value[index + 1 :]] for other in _edited(item, edit))


def _with_a_fraction(value: Any) -> list[Any]:
    """Spells an integer like 1.0, which draft 4 does not accept as an integer."""
    return [jsontext.loads(f"{value}.0")] if type(value) is int else []


def _smaller(value: Any) -> Iterator[Any]:
    if isinstance(value, dict):
        yield from ({name: member for name, member in value.items() if name != dropped} for dropped in value)
    elif isinstance(value, list):
        yield from (value[:index] + value[index + 1 :] for index in range(len(value)))
    elif isinstance(value, str) and value:
        yield from dict.fromkeys(("", value[: len(value) // 2], value[:-1], value[1:]))
