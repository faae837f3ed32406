"""The automaton and the validator must agree, on documents drawn from the masks and on mutations of those."""

import json
import time
from collections.abc import Iterator
from decimal import Decimal
from functools import cached_property
from random import Random
from typing import Any

from compiler_worker.compiler import byte_vocabulary, compile_schema
from compiler_worker.frontend.keywords import is_number
from compiler_worker.languages.formats import FORMATS, format_named
from compiler_worker.limits import MAX_NESTING, MAX_NUMBER_CHARACTERS
from compiler_worker.verification.mutation import canonical, mutated
from compiler_worker.verification.sampling import BrokenMask, Sampler
from maskwire import Grammar, MaskwireError, SchemaError, jsontext
from maskwire.pointers import join
from maskwire.validator import Validator

SAMPLES = 10_000
SECONDS = 10.0
_MUTATIONS_EACH = 3
_NEGATING = ('"not":', '"oneOf":', '"if":', '"maxContains":')


class VerificationError(MaskwireError):
    """A build that must not be rolled out. It is a fault of the compiler, not of the schema."""

    def __init__(self, problem: str) -> None:
        super().__init__(f"the build failed verification: {problem}")


def _parts(value: Any, depth: int = 0) -> Iterator[tuple[Any, int]]:
    yield value, depth
    for child in [*value, *value.values()] if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _parts(child, depth + 1)


def _without(value: Any, pointer: str, removed: tuple[str, ...]) -> Any:
    if isinstance(value, dict):
        places = ((name, join(pointer, name)) for name in value)
        return {name: _without(value[name], at, removed) for name, at in places if at not in removed}
    if isinstance(value, list):
        return [_without(item, join(pointer, index), removed) for index, item in enumerate(value)]
    return value


class _Referee:
    def __init__(self, grammar: Grammar) -> None:
        self._grammar = grammar
        self._validator = Validator(grammar.schema, grammar.references)
        self._source = jsontext.dumps([grammar.schema, grammar.references])

    def check(self, text: bytes, accepted: bool) -> Any:
        shown = text.decode(errors="replace")[:2000]
        try:
            # As consumers read it: an undeclared key may repeat, and then the last one counts.
            value = json.loads(text.decode(), parse_float=Decimal)
        except ValueError as error:
            raise VerificationError(f"the masks allow {shown}, which is not JSON: {error}") from None
        valid = self._validator.is_valid(value)
        if accepted and not valid and not self._is_deferred(value):
            raise VerificationError(f"the masks allow {shown}, but {self._validator.errors(value)[0]}")
        if valid and not accepted and not self._is_narrowed(text, value):
            raise VerificationError(f"the masks refuse {shown}, which is valid")
        return value

    def _is_deferred(self, value: Any) -> bool:
        # Under a negation, leaving a keyword out does not widen a schema. The device's own check then decides alone.
        if not self._grammar.deferred:
            return False
        return any(keyword in self._source for keyword in _NEGATING) or self._relaxed.is_valid(value)

    @cached_property
    def _relaxed(self) -> Validator:
        deferred = self._grammar.deferred
        references = {uri: _without(schema, uri + "#", deferred) for uri, schema in self._grammar.references.items()}
        return Validator(_without(self._grammar.schema, "", deferred), references)

    def _is_narrowed(self, text: bytes, value: Any) -> bool:
        formats = [format_named(name) for name in (*FORMATS, "base64") if f'"{name}"' in self._source]
        has_keys = False
        for part, depth in _parts(value):
            has_keys |= isinstance(part, dict)
            if depth >= MAX_NESTING or (is_number(part) and len(canonical(part)) > MAX_NUMBER_CHARACTERS):
                return True
            for surely, maybe, length in formats if isinstance(part, str) else ():
                if maybe.matches(part) and not (surely.matches(part) and len(part) <= (length or len(part))):
                    return True
        return has_keys and (self._with_any_keys is None or bool(self._with_any_keys.accepts(text)))

    @cached_property
    def _with_any_keys(self) -> Sampler | None:
        """Tells whether key order or an undeclared key is all that the masks had against a document."""
        grammar = self._grammar
        defer = {pointer.rpartition("/")[2] for pointer in grammar.deferred}
        try:
            wide = compile_schema(grammar.schema, byte_vocabulary(), "spec", "any", "fixed", grammar.references, defer)
        except SchemaError:
            return None
        return Sampler(Grammar.from_bytes(wide.data, byte_vocabulary()), Random(0))


def verify(grammar: Grammar, samples: int = SAMPLES, seconds: float = SECONDS, seed: int = 0) -> int:
    """Returns how many documents were compared, which is fewer than `samples` only if the CPU time ran out."""
    random = Random(seed)
    sampler, referee = Sampler(grammar, random), _Referee(grammar)
    deadline = time.thread_time() + seconds
    count = 0
    while count < samples and (not count or time.thread_time() < deadline):
        try:
            value = referee.check(sampler.document(), accepted=True)
        except BrokenMask as error:
            raise VerificationError(str(error)) from None
        count += 1
        for _ in range(min(_MUTATIONS_EACH, samples - count)):
            text = canonical(mutated(value, random, sampler.names)).encode()
            if (accepted := sampler.accepts(text)) is not None:
                referee.check(text, accepted)
                count += 1
    return count
