"""Checks that the masks and the validator agree, on documents drawn from the masks and on mutations of those."""

import json
import time
from collections.abc import Iterable
from decimal import Decimal
from functools import cached_property
from itertools import accumulate
from random import Random
from typing import Any

from compiler_worker.automata import numbers
from compiler_worker.automata.formats import FORMATS, format_named
from compiler_worker.compiler import SIMPLIFIED_WARNING, byte_vocabulary, compile_schema
from compiler_worker.errors import CompileError
from compiler_worker.frontend.double_rounding import is_near_a_bound
from compiler_worker.frontend.keywords import ASSERTIONS, is_number
from compiler_worker.frontend.lowering import Lowering
from compiler_worker.ir.shapes import Arrays, Objects
from compiler_worker.limits import MAX_KEPT_BYTES, MAX_NUMBER_CHARACTERS, MAX_ORDERED_NUMBER, MAX_SKIPPED_KEYS
from compiler_worker.verification.mutation import canonical, mutated
from compiler_worker.verification.sampling import BrokenMaskError, DocumentSampler, nested_values
from maskwire import Grammar, MaskwireError, SchemaError
from maskwire.inspection.sensitive import SensitiveValues
from maskwire.jsontools import jsontext
from maskwire.jsontools.lexer import scan
from maskwire.jsontools.pointers import join_pointer
from maskwire.validator import Validator

SAMPLES = 10_000
SECONDS = 10.0
_MUTATIONS_EACH = 3
_GUARD_SHARE = 10
_DOUBLE_DIGITS = 15
_LONGEST_DOCUMENT = 1 << 18
_DEEPEST_DOCUMENT = 48
_NEGATING = ('"not":', '"oneOf":', '"if":', '"maxContains":')


class VerificationError(MaskwireError):
    """A build failed verification, and must not be rolled out. The compiler is at fault, not the schema."""

    def __init__(self, problem: str) -> None:
        super().__init__(f"the build failed verification: {problem}")


def _without(value: Any, pointer: str, removed: tuple[str, ...]) -> Any:
    if isinstance(value, dict):
        places = ((name, join_pointer(pointer, name)) for name in value)
        return {name: _without(value[name], at, removed) for name, at in places if at not in removed}
    if isinstance(value, list):
        return [_without(item, join_pointer(pointer, index), removed) for index, item in enumerate(value)]
    return value


def _with_keys_first(names: list[str], value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _with_keys_first(names, value[name]) for name in (*names, *value) if name in value}
    return [_with_keys_first(names, item) for item in value] if isinstance(value, list) else value


def _parsed(text: bytes) -> Any:
    def distinct(members: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(dict(members)) < len(members):
            raise ValueError("a key is repeated")
        return dict(members)

    try:
        return json.loads(text.decode(), parse_float=Decimal, object_pairs_hook=distinct)
    except ValueError as error:
        shown = text.decode(errors="replace")[:2000]
        raise VerificationError(f"the masks allow {shown}, which is not JSON: {error}") from None


def _share_kept_prefix(texts: Iterable[Any]) -> bool:
    """Whether two keys or items agree in all the bytes by which the runtime tells them apart."""
    starts = [canonical(text).encode()[:MAX_KEPT_BYTES] for text in texts if isinstance(text, str)]
    long = [start for start in starts if len(start) == MAX_KEPT_BYTES]
    return len(set(long)) < len(long)


class _AgreementCheck:
    """Compares the masks with the validator, and allows for the documented ways in which the masks narrow."""

    def __init__(self, grammar: Grammar) -> None:
        self._grammar = grammar
        self._validator = Validator(grammar.schema, grammar.references)
        self._source = jsontext.dumps([grammar.schema, grammar.references])
        self._lowering = Lowering(grammar.schema, grammar.references, ASSERTIONS)

    def can_judge(self, text: bytes) -> bool:
        """Whether the validator can check the document without taking minutes, or all of its stack."""
        if len(text) > _LONGEST_DOCUMENT:
            return False
        if text.count(b"{") + text.count(b"[") <= _DEEPEST_DOCUMENT:
            return True
        depths = accumulate((match[0] in b"{[") - (match[0] in b"}]") for match in scan(text))
        return max(depths) <= _DEEPEST_DOCUMENT

    def compare(self, text: bytes, refusal: int | None) -> bool:
        """Raises if the validator disagrees with the masks. Returns False if its patterns ran out of time."""
        shown, value = text.decode(errors="replace")[:2000], _parsed(text)
        if (valid := self._validator.verdict(value)) is None:
            return False
        if refusal is None and not valid and not self._is_deferred(value):
            raise VerificationError(f"the masks allow {shown}, but {self._validator.errors(value)[0]}")
        if valid and refusal is not None and not (self._is_narrowed(value) or self._is_about_keys(text, refusal)):
            raise VerificationError(f"the masks refuse {shown}, which is valid")
        return True

    def _mentions(self, *keywords: str) -> bool:
        return any(keyword in self._source for keyword in keywords)

    def _is_deferred(self, value: Any) -> bool:
        # Under a negation, leaving a keyword out does not widen a schema. The device's own check then decides alone.
        if not self._grammar.deferred:
            return False
        # The same holds for a keyword in one of the standard metaschemas, which cannot be left out.
        known = ("/", *self._grammar.references)
        if not all(pointer.startswith(known) for pointer in self._grammar.deferred):
            return True
        return self._mentions(*_NEGATING) or self._relaxed.verdict(value) is not False

    @cached_property
    def _relaxed(self) -> Validator:
        deferred = self._grammar.deferred
        references = {uri: _without(schema, uri + "#", deferred) for uri, schema in self._grammar.references.items()}
        return Validator(_without(self._grammar.schema, "", deferred), references)

    def _is_narrowed(self, value: Any) -> bool:
        formats = [format_named(name) for name in (*FORMATS, "base64") if f'"{name}"' in self._source]
        for part in nested_values(value):
            if is_number(part) and self._is_narrowed_number(part):
                return True
            if isinstance(part, dict | list) and _share_kept_prefix(part):
                return True
            if isinstance(part, dict) and len(part) > MAX_SKIPPED_KEYS and self._keys_choose_branches:
                return True
            for surely, maybe, length in formats if isinstance(part, str) else ():
                if maybe.matches(part) and not (surely.matches(part) and len(part) <= (length or len(part))):
                    return True
        return False

    def _is_narrowed_number(self, number: Any) -> bool:
        text = canonical(number)
        is_long_fraction = "." in text and len(text.lstrip("-")) > _DOUBLE_DIGITS + 1
        return (
            len(text) > MAX_NUMBER_CHARACTERS
            or is_near_a_bound(numbers.exact(number), self._numbers)
            or (bool(self._lowering.orders) and (number > MAX_ORDERED_NUMBER or len(text.partition(".")[2]) > 6))
            or (is_long_fraction and self._mentions('"uniqueItems"', *_NEGATING))
        )

    @cached_property
    def _numbers(self) -> set[Decimal]:
        parts = nested_values([self._grammar.schema, self._grammar.references])
        return {numbers.exact(part) for part in parts if is_number(part)}

    def _is_about_keys(self, text: bytes, refusal: int) -> bool:
        lexeme = next((match for match in scan(text) if match.end() > refusal and match[0] != b":"), None)
        in_scalar = not lexeme or not (lexeme[0] in b"{}[]," or text[lexeme.end() :].startswith(b":"))
        if in_scalar and not self._keys_choose_branches:
            return False
        times = [key for order in self._lowering.orders for key in order.keys or ()]
        if len(set(times)) > 2:  # several kinds of segment: which keys come first depends on the object
            return True
        if times:
            text = canonical(_with_keys_first(times, json.loads(text, parse_float=Decimal))).encode()
        return self._with_any_keys is None or self._with_any_keys.refusal(text) is None

    @cached_property
    def _keys_choose_branches(self) -> bool:
        for lowered in list(self._lowering.lowered.values()):
            try:
                shapes = self._lowering.algebra.shapes(lowered.term)
            except CompileError:
                return True
            objects = [shape for shape in shapes if isinstance(shape, Objects)]
            arrays = [shape for shape in shapes if isinstance(shape, Arrays)]
            if len(objects) > 1 or len(arrays) > 1 or any(shape.exists for shape in objects):
                return True
            if any(shape.contains or shape.unique for shape in arrays):
                return True
        return False

    @cached_property
    def _with_any_keys(self) -> DocumentSampler | None:
        grammar = self._grammar
        defer = {pointer.rpartition("/")[2] for pointer in grammar.deferred}
        try:
            wide = compile_schema(grammar.schema, byte_vocabulary(), "spec", "any", "fixed", grammar.references, defer)
        except SchemaError:
            return None
        if any(warning.startswith(SIMPLIFIED_WARNING) for warning in wide.warnings):
            return None
        return DocumentSampler(Grammar.from_bytes(wide.data, byte_vocabulary()).grant(grammar.grants), Random(0))


def _verify_guards(grammar: Grammar, random: Random, samples: int, seconds: float) -> None:
    """Checks that documents drawn with no grant are valid, and that the validator's side finds nothing sensitive."""
    sampler, check, deadline = DocumentSampler(grammar, random), _AgreementCheck(grammar), time.thread_time() + seconds
    sensitive = SensitiveValues(Validator(grammar.schema, grammar.references))
    for _ in range(samples):
        if check.can_judge(drawn := _drawn(sampler)) and check.compare(drawn, None):
            for pointer, grant in sensitive.find(_parsed(drawn), grammar.withheld):
                shown = drawn.decode(errors="replace")[:2000]
                raise VerificationError(f"the masks allow {shown} without the grant {grant!r} (at {pointer})")
        if time.thread_time() >= deadline:
            break


def _drawn(sampler: DocumentSampler) -> bytes:
    try:
        return sampler.document()
    except BrokenMaskError as error:
        raise VerificationError(str(error)) from None


def verify(grammar: Grammar, samples: int = SAMPLES, seconds: float = SECONDS, seed: int = 0) -> int:
    """Raises VerificationError at the first disagreement. Else returns how many documents it compared in `seconds`."""
    random = Random(seed)
    if grammar.withheld and not grammar.is_locked:
        _verify_guards(grammar, random, samples // _GUARD_SHARE, seconds / _GUARD_SHARE)
    grammar = grammar.grant(grammar.grants)
    sampler, check = DocumentSampler(grammar, random), _AgreementCheck(grammar)
    deadline = time.thread_time() + seconds
    count = 0
    while count < samples:
        if check.can_judge(drawn := _drawn(sampler)):
            value = _parsed(drawn)
            count += check.compare(drawn, None)
            for _ in range(min(_MUTATIONS_EACH, samples - count)):
                text = canonical(mutated(value, random, sampler.names)).encode()
                if sampler.can_spell(text) and time.thread_time() < deadline:
                    count += check.compare(text, sampler.refusal(text))
        if time.thread_time() >= deadline:
            break
    return count
