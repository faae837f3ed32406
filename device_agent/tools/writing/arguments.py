"""Drafts the arguments of one call. The model picks each key, in any order, and writes its value under the masks."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from device_agent.tools.functions import Function
from device_agent.tools.writing.literals import Reading, read_literal, read_raw
from device_agent.tools.writing.scoring import ReplyScorer
from device_agent.tools.writing.syntax import CallSyntax
from device_agent.tools.writing.values import Reader, ValueWriter, WrittenValue, advanced
from maskwire import Matcher
from maskwire.jsontools import jsontext
from maskwire.jsontools.lexer import respace
from maskwire.jsontools.spans import parse_generated

MIN_KEY_PROBABILITY = 0.1  # small models end a call too early, so a less likely key is tried too, and checked later
MIN_LEGAL = 0.7  # if the mask leaves less, the model is also asked what it wanted to write
MAX_WANTED_TOKENS = 48


@dataclass(frozen=True)
class Argument:
    """A value that the masks allow, and how the model came to it."""

    value: Any
    before: str  # the reply up to the end of the key
    probability: float
    legal: float  # the share of the model's probability that the mask left
    key_probability: float  # that the model wanted to give this argument, or another one, and not to end the call
    wanted: tuple[Any, ...] = ()  # the value that the model writes with no mask, if that is another one
    is_cut: bool = False


@dataclass
class DraftCall:
    """A call as the model wrote it."""

    function: Function
    before: str  # the reply up to the function's name
    arguments: dict[str, Argument] = field(default_factory=dict)

    @property
    def values(self) -> dict[str, Any]:
        return {key: argument.value for key, argument in self.arguments.items()}

    @property
    def is_cut(self) -> bool:
        return any(argument.is_cut for argument in self.arguments.values())


def members_json(values: Mapping[str, Any]) -> str:
    """Returns an object without its closing brace, in the layout that every grammar accepts."""
    return respace(jsontext.dumps(dict(values)))[:-1]


class ArgumentWriter:
    """Writes calls in a model's syntax. `special_tokens` are the model's, by name."""

    def __init__(self, scorer: ReplyScorer, syntax: CallSyntax, special_tokens: Mapping[str, int]) -> None:
        self._scorer, self._syntax, self._codec = scorer, syntax, scorer.turn.codec
        delimiters = syntax.quote + (syntax.string_end if syntax.to_string is not None else "")
        self._markers = {token: name.encode() for name, token in special_tokens.items() if name in delimiters}

    def write(self, before: str, function: Function, expected: Collection[str], given: Mapping[str, Any]) -> DraftCall:
        """Drafts a call that follows the reply `before`. It starts with `given`, and tries the keys `expected`."""
        call = DraftCall(
            function, before, {key: Argument(value, before, 1.0, 1.0, 1.0) for key, value in given.items()}
        )
        while True:
            values = call.values
            text = before + self._syntax.unclosed(function.name, self._scorer.chat.escape(values))
            is_whole = self.ordered(function, values) is not None
            if (is_whole and call.is_cut) or not (choice := self._next_key(text, call, is_whole, expected)):
                return call
            key, matcher, key_probability = choice
            text += self._syntax.key(function.name, key, first=not values)
            call.arguments[key] = self._argument(text, matcher, key_probability)

    def ordered(self, function: Function, values: Mapping[str, Any]) -> dict[str, Any] | None:
        """Returns the arguments in an order in which the grammar accepts them, or None if there is none."""
        for each in (dict(values), _declared_order(function, values)):
            if advanced(function.matcher(), self._codec, f"{members_json(each)}}}".encode()):
                return each
        return None

    def _next_key(
        self, text: str, call: DraftCall, is_whole: bool, expected: Collection[str]
    ) -> tuple[str, Matcher, float] | None:
        syntax, function, values = self._syntax, call.function, call.values
        places = {key: self._before_value(function, values, key) for key in function.tree.members if key not in values}
        leads = dict.fromkeys([syntax.to_value, syntax.to_string or syntax.to_value])
        options: dict[str, str | bool] = {
            syntax.key(function.name, key, first=not values) + lead: key
            for key in places
            if places[key]
            for lead in leads
        }
        opening = advanced(function.matcher(), self._codec, (members_json(values) + ", " * bool(values)).encode())
        if opening and _has_free_keys(function) and advanced(opening, self._codec, b'"'):
            options = {syntax.key(function.name, "", first=not values): True}
        if not options:
            return None
        closing = syntax.closing(function.name, values)
        options |= {closing + sequel: False for sequel in (syntax.end, syntax.following or syntax.end)}
        shares = self._scorer.choose(text, options)
        probability, key = 1 - shares.pop(False), next(iter(shares))
        least = MIN_KEY_PROBABILITY if isinstance(key, str) else 0.5
        if is_whole and probability < least:
            key = next((each for each in expected if places.get(each)), False)
        if key is False or (is_whole and self._scorer.turn.tokens_left < self._least(text)):
            return None
        if not isinstance(key, str):
            read = partial(read_raw, end=(syntax.to_value.strip() or syntax.to_value)[:1].encode())
            key = parse_generated(self._write(text + next(iter(options)), read, opening).json)
            places[key] = None if key in values else self._before_value(function, values, key)
        matcher = places[key]
        return (key, matcher, probability) if matcher else None

    def _least(self, text: str) -> int:
        """The budget below which no optional argument is begun."""
        return len(self._scorer.tokens(text + self._syntax.to_next_key + self._syntax.to_value)) + 4

    def _before_value(self, function: Function, values: Mapping[str, Any], key: str) -> Matcher | None:
        """Returns a matcher that expects the value of `key`. A grammar with a fixed order gets the keys before it."""
        ordered = list(_declared_order(function, {**values, key: None}))
        for earlier in (values, {name: values[name] for name in ordered[: ordered.index(key)]}):
            text = members_json({**earlier, key: 0}).removesuffix("0")
            if matcher := advanced(function.matcher(), self._codec, text.encode()):
                return matcher
        return None

    def rewrite(
        self, call: DraftCall, key: str, fits: Callable[[bytes, bool], bool], floor: float
    ) -> tuple[Any, float]:
        """Writes an argument again with no mask, but only so that `fits` holds for its JSON and whether that is whole.

        Returns the value and its probability, which is 0 if it would be below `floor`.
        """
        text, read = self._reader(call.arguments[key].before, isinstance(call.arguments[key].value, str))

        def read_if_it_fits(data: bytes) -> Reading | None:
            return reading if (reading := read(data)) and fits(reading.json, reading.is_whole) else None

        written = self._write(text, read_if_it_fits, None, floor)
        values = [] if written.is_cut or not written.probability else _parsed(written.json)
        return (values[0], written.probability) if values else (None, 0.0)

    def _argument(self, before: str, matcher: Matcher, key_probability: float) -> Argument:
        text, read = self._reader(before, bool(advanced(matcher, self._codec, b'"')))
        written = self._write(text, read, matcher)
        value, wanted = parse_generated(written.json), list[Any]()
        if written.legal < MIN_LEGAL and not written.is_cut:
            wanted = _parsed(self._write(text, read, None).json)
        others = tuple(each for each in wanted if each != value)
        return Argument(value, before, written.probability, written.legal, key_probability, others, written.is_cut)

    def _reader(self, before: str, is_string: bool) -> tuple[str, Reader]:
        syntax = self._syntax
        if syntax.to_string is not None and is_string:
            return before + syntax.to_string, partial(read_raw, end=syntax.string_end.encode())
        return before + syntax.to_value, partial(read_literal, quote=syntax.quote.encode())

    def _write(self, text: str, read: Reader, matcher: Matcher | None, floor: float = 0.0) -> WrittenValue:
        limit = self._scorer.turn.tokens_left
        if matcher is None:
            limit = min(limit, len(self._scorer.tokens(text)) + MAX_WANTED_TOKENS)
        return ValueWriter(self._scorer, text, read, matcher, self._markers).write(limit, floor)


def _declared_order(function: Function, values: Mapping[str, Any]) -> dict[str, Any]:
    return {key: values[key] for key in (*function.tree.members, *values) if key in values}


def _has_free_keys(function: Function) -> bool:
    summary = function.tree.summary
    others = [*summary.values_of("additionalProperties"), *summary.values_of("patternProperties")]
    return not function.tree.members or any(each is not False for each in others)


def _parsed(json: bytes) -> list[Any]:
    try:
        return [jsontext.loads(json)]
    except jsontext.JSONTextError:
        return []
