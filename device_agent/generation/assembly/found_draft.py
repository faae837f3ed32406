"""A document that was put together from found values. Unlike a `DocumentDraft`, it may break its schema.

It is valid only if the automaton accepts every token of it. Where the automaton refuses it, the validator says which
values are at fault. No value is changed to make it fit.
"""

import itertools
import time
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any

from device_agent.generation.decoding.token_codec import TokenCodec
from device_agent.generation.guards import NOT_GRANTED, ungranted
from device_agent.generation.schema_cache import tree_of, validator_of
from device_agent.results import FieldResult, GeneratedToken
from maskwire import Grammar, TokenRejected
from maskwire.inspection.field_tree import FieldNode
from maskwire.jsontools import jsontext
from maskwire.jsontools.lexer import respace
from maskwire.jsontools.pointers import ancestors, join_pointer, leaves, split_pointer, value_at, with_value
from maskwire.jsontools.spans import Span, find_spans, parse_generated
from maskwire.validator import Violation
from maskwire.validator.values import equality_key, exact

MAX_KEY_ORDERS = 256  # tried for one document
MAX_PLAIN_EXPONENT = 40

_NOT_STATED = "the schema requires this value, but the text does not state it"
_NEEDS_MEMBERS = ("required", "dependentRequired", "dependencies")

_State = tuple[Any, dict[str, FieldResult]]


class FoundDraft:
    """Holds the document, its fields, and `faults`: each way in which it breaks the schema, with its reason."""

    is_json = True

    def __init__(self, grammar: Grammar, codec: TokenCodec, document: Any, fields: dict[str, FieldResult]) -> None:
        self.grammar, self.codec, self.mask_seconds = grammar, codec, 0.0
        self.restore((document, fields))

    def document(self) -> Any:
        """Returns a new copy, so a rule that changes it does no harm."""
        return parse_generated(self.text)

    def spans(self) -> dict[str, Span]:
        return find_spans(self.text, finished=True)

    def save(self) -> _State:
        return self.document(), self.fields

    def restore(self, state: _State) -> None:
        """Takes a document with its fields, and checks it."""
        self.fields = state[1]
        self.text = spell(_ordered(state[0], tree_of(self.grammar)))
        self.faults: dict[Violation, str] = {}
        refused = self._refused_offset(self.text)
        if refused is not None or self.grammar.deferred:
            self.faults = self._schema_faults() | dict.fromkeys(ungranted(self.grammar, self.document()), NOT_GRANTED)
        if refused is not None and not self.faults and (refused := self._reorder_keys(refused)) is not None:
            message = "the schema allows this value, but its masks do not, as with a number of over 48 digits"
            self.faults = {Violation(self._pointer_at(refused), "masks", message): "not_allowed"}
        tokens = self.codec.tokenize(self.text)
        self.pieces = [GeneratedToken(token, self.codec.bytes_of(token)) for token in tokens]

    def replace(self, pointer: str, value: Any, note: str) -> bool:
        """Puts in a value that is not from the text, unless it breaks the schema. `note` says where it is from."""
        before, faults = self.save(), self.faults
        kept = {each: field for each, field in self.fields.items() if pointer not in ancestors(each)}
        for each, leaf in leaves(value, pointer):
            old = self.fields.get(each)
            is_kept = old and each != pointer and equality_key(old.value) == equality_key(leaf)
            kept[each] = old if old and is_kept else FieldResult(leaf, None, 0.0, False, None, note)
        self.restore((with_value(self.document(), pointer, value), self._in_order(kept)))
        if any(each not in faults or pointer in ancestors(each.pointer) for each in self.faults):
            self.restore(before)
            return False
        return True

    def over_budget(self, max_tokens: int | None) -> list[Violation]:
        """Returns a violation for each stated value that ends after `max_tokens` tokens, and at least for the last."""
        if max_tokens is None or len(self.pieces) <= max_tokens:
            return []
        end, spans = sum(len(piece.data) for piece in self.pieces[:max_tokens]), self.spans()
        values = dict(leaves(self.document()))
        stated = [pointer for pointer, value in values.items() if value is not None] or [*values]
        message = f"the document takes {len(self.pieces)} tokens, so this value is past the budget of {max_tokens}"
        cut = [pointer for pointer in stated if (spans[pointer].end or 0) > end] or stated[-1:]
        return [Violation(pointer, "budget", message) for pointer in cut]

    def _in_order(self, fields: Mapping[str, FieldResult]) -> dict[str, FieldResult]:
        return {pointer: fields[pointer] for pointer in {**self.fields, **fields} if pointer in fields}

    def _refused_offset(self, text: bytes) -> int | None:
        """Returns where the automaton refuses `text`, or None if it accepts it as a whole document."""
        if self.grammar.is_locked:
            return 0
        matcher, at, tokens = self.grammar.matcher(), 0, self.codec.tokenize(text)
        started = time.perf_counter()
        try:
            for token in tokens:
                matcher.advance(token)
                at += len(self.codec.bytes_of(token))
        except TokenRejected:
            return at
        finally:
            self.mask_seconds += time.perf_counter() - started
        return None if at == len(text) and matcher.is_complete else at

    def _pointer_at(self, offset: int) -> str:
        """Returns the first value that ends after `offset`, or the member whose key is there."""
        spans = self.spans()
        later = [(span.end or 0, pointer) for pointer, span in spans.items() if (span.end or 0) > offset]
        pointer = min(later)[1] if later else ""
        return next((each for each in reversed(ancestors(pointer)) if spans[each].lead > offset), pointer)

    def _reorder_keys(self, refused: int) -> int | None:
        """Moves one key at a time while that gets further. In a union, the order depends on the branch."""
        tries = iter(range(MAX_KEY_ORDERS))
        while True:
            for text, _ in zip(self._other_orders(self._pointer_at(refused)), tries, strict=False):
                if (offset := self._refused_offset(text)) is None or offset > refused:
                    break
            else:
                return refused
            self.text = text
            if offset is None:
                return None
            refused = offset

    def _other_orders(self, pointer: str) -> Iterator[bytes]:
        document = self.document()
        for member in ancestors(pointer)[:-1]:
            around = member.rpartition("/")[0]
            if isinstance(parent := value_at(document, around), dict):
                names = list(parent)
                at = names.index(split_pointer(member)[-1])
                earlier = ([*names[:index], names[at]] for index in range(at))
                for first in itertools.chain(earlier, ([*names[:at], name] for name in names[at + 1 :])):
                    yield spell(with_value(document, around, dict.fromkeys(first) | parent))

    def _schema_faults(self) -> dict[Violation, str]:
        document, tree = self.document(), tree_of(self.grammar)
        faults = {
            Violation(pointer, "required", _NOT_STATED): "not_stated"
            for pointer, field in self.fields.items()
            if field.value is None and value_at(document, pointer, False) is None and not tree.at(pointer).nullable
        }
        missing = {each.pointer for each in faults}
        explained = {each for pointer in missing for each in ancestors(pointer)}
        causes = validator_of(self.grammar).causes(document)
        for cause in sorted(causes, key=lambda each: -each.pointer.count("/")):
            value, node = value_at(document, cause.pointer), tree.at(cause.pointer)
            # A fault in a value also fails the unions around it, which says nothing about their other values.
            if cause.pointer in missing or (cause.pointer in explained and cause.keyword in ("anyOf", "oneOf")):
                continue
            faults |= _placed(cause, value, node)
            explained.update(ancestors(cause.pointer))
        return faults


def spell(document: Any) -> bytes:
    """Writes a document in the layout and with the spelling of numbers that every grammar accepts."""
    return respace(jsontext.dumps(_without_exponents(document))).encode()


def _placed(cause: Violation, value: Any, node: FieldNode) -> dict[Violation, str]:
    """Moves a violation from a container to the values that are missing or too many, and gives it a reason."""

    def at(steps: list[Any], reason: str, message: str = cause.message) -> dict[Violation, str]:
        pointers = [join_pointer(cause.pointer, step) for step in steps] or [cause.pointer]
        return {Violation(each, cause.keyword, message, cause.schema_pointer): reason for each in pointers}

    if cause.keyword in _NEEDS_MEMBERS:
        absent = [name for name in node.members if name not in value and repr(name) in cause.message]
        return at(absent, "not_stated", f"{cause.message}, but the text does not state it")
    if cause.keyword == "minItems":
        return at([len(value)] if value else [], "not_stated", "the text states fewer items than the schema requires")
    if cause.keyword == "maxItems" and node.max_items is not None and len(value) > node.max_items:
        message = f"the text states {len(value)} items, but the schema allows {node.max_items}"
        return at([*range(node.max_items, len(value))], "conflict", message)
    if cause.keyword == "uniqueItems":
        firsts = {equality_key(exact(item)): index for index, item in reversed([*enumerate(value)])}
        return at(sorted({*range(len(value))} - {*firsts.values()}), "conflict", "an earlier item has the same value")
    if cause.keyword == "minProperties":
        return at([], "not_stated", "the text states fewer of these values than the schema requires")
    if value is None:
        return at([], "not_stated", _NOT_STATED)
    return at([], "not_allowed" if not isinstance(value, dict | list) and node.fault(value) else "conflict")


def _ordered(value: Any, node: FieldNode) -> Any:
    if isinstance(value, list):
        return [_ordered(item, node.child(index)) for index, item in enumerate(value)]
    if isinstance(value, dict):
        variant = next((each for each in node.variants if value.keys() <= each.members.keys()), node)
        node = (node.tag in value and node.branch(value[node.tag])) or variant
        return {name: _ordered(value[name], node.child(name)) for name in {**node.members, **value} if name in value}
    return value


class _PlainNumber(Decimal):
    def __str__(self) -> str:
        return format(self, "f")


def _without_exponents(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _without_exponents(member) for name, member in value.items()}
    if isinstance(value, list):
        return list(map(_without_exponents, value))
    if isinstance(value, float | Decimal) and abs((number := _PlainNumber(str(value))).adjusted()) < MAX_PLAIN_EXPONENT:
        return number
    return value
