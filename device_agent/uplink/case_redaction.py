"""Replaces the private values of a case by stand-ins, in its text and its document alike, or refuses to let it leave.

A value is private if a correction or the model put it in a private field. Where no person has settled a private
field, everything in the text that could be its value is private too, and if that cannot be told, the case stays.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property, partial
from itertools import chain
from random import Random
from typing import Any, NamedTuple

from device_agent.conversion import Mention, find_mentions, matches
from device_agent.results import FieldResult
from device_agent.uplink import private_search
from device_agent.uplink.interface import UplinkForbiddenError
from device_agent.uplink.stand_ins import Spelling, StandIns, TextEdit, TextSpan, edited, moved
from maskwire.inspection.field_tree import FieldNode
from maskwire.inspection.private_fields import FieldPrivacy
from maskwire.jsontools import jsontext
from maskwire.jsontools.pointers import split_pointer

MAX_PRIVATE_VALUES = 500
MAX_PRIVATE_CHARS = 500  # of one value

_NUMBERS = ("integer", "number")
_CHINESE = re.compile("[\u3400-\u9fff]")
_MOMENTS = {  # in English and in Chinese
    "date": ("{0:%Y-%m-%d}", "{0.year}年{0.month}月{0.day}日"),
    "time": ("{0:%H:%M}", "{0.hour}点{0.minute}分"),
    "date-time": ("{0:%Y-%m-%d %H:%M}", "{0.year}年{0.month}月{0.day}日{0.hour}点{0.minute}分"),
    "duration": ("{0.minute} minutes", "{0.minute}分钟"),
}


class CaseText:
    """A text, with what is read from it on demand."""

    def __init__(self, text: str, reference_time: datetime | None) -> None:
        self.text, self.reference_time = text, reference_time
        self._mentions: dict[str, list[Mention]] = {}

    @cached_property
    def spelling(self) -> Spelling:
        return Spelling(self.text)

    def mentions(self, target: str) -> list[Mention]:
        if target not in self._mentions:
            self._mentions[target] = find_mentions(self.text, target, self.reference_time)
        return self._mentions[target]

    def places(self, node: FieldNode, value: Any) -> list[TextSpan]:
        """Returns the spans that state a value, the surest first."""
        if value is None or isinstance(value, bool) or node.kind == "chosen":
            return []
        target, written = target_of(node, value), value if isinstance(value, str) else jsontext.dumps(value)
        mentions = sorted(self.mentions(target), key=lambda each: bool(each.doubt))
        stated = [each[:2] for each in mentions if matches(each.value, _plain(value), target)]
        spelled = self.spelling.places(written) if target == "string" or target in _NUMBERS else []
        exact = [m.span() for m in re.finditer(re.escape(written), self.text)] if target == "string" else []
        return list(dict.fromkeys([*stated, *(a for a in exact if any(overlap(a, b) for b in spelled)), *spelled]))


class CaseValue(NamedTuple):
    """A leaf of the document, or a guess that a correction replaced."""

    pointer: str
    node: FieldNode
    is_private: bool
    value: Any
    span: TextSpan | None


@dataclass
class CaseRedaction:
    """Draws the stand-ins for one case. Raises UplinkForbiddenError, with the reason, if the case must stay.

    `unsettled` has the private fields that no person has given a value or null. `guesses` are the model's values.
    """

    source: CaseText
    values: list[CaseValue]
    guesses: list[CaseValue]
    unsettled: list[tuple[str, FieldNode]]
    is_corrected: bool
    random: Random

    def __post_init__(self) -> None:
        self._strings = StandIns(self.random)
        self._converted: dict[tuple[str, Any], Any] = {}  # the stand-in for each number, date or time
        self._public = [each.span for each in self.values if self.is_corrected and each.span and not each.is_private]
        self._take_values()
        self._take_guesses()
        self._take_unsettled()
        self._take_long_codes()
        self.edits = self._edits(self.source)
        self.result = CaseText(self._checked(edited(self.source.text, self.edits)), self.source.reference_time)

    def replaced(self, leaf: CaseValue) -> CaseValue:
        """Returns a leaf as the new text states it."""
        value, span = leaf.value, leaf.span and moved(leaf.span, self.edits)
        if value is None or isinstance(value, bool) or (leaf.node.kind == "chosen" and not leaf.node.fault(value)):
            return leaf._replace(value=None if leaf.is_private else value, span=span)
        target = target_of(leaf.node, value)
        old, new = (
            (self.source.text[slice(*leaf.span)], self.result.text[slice(*span)]) if leaf.span and span else ("", "")
        )
        stated = [each.value for each in self.result.mentions(target) if each[:2] == span and each.value is not None]
        if old == value and target == "string":
            value = new
        elif old != new and stated and not (target in _NUMBERS and Spelling(old).symbols == _symbols(value)):
            value = stated[0]
        elif isinstance(value, str):
            value = edited(value, self._edits(CaseText(value, self.source.reference_time)))
        elif old != new or not old:
            value = self._number(value)
        if is_lost := old != new and value == leaf.value:
            span = next(iter(self.result.places(leaf.node, value)), None)
        if (leaf.is_private and value == leaf.value and _symbols(value)) or (is_lost and not span):
            raise UplinkForbiddenError(f"no stand-in could be made for {leaf.pointer or 'the document'}")
        self._checked(value if isinstance(value, str) else jsontext.dumps(value))
        return leaf._replace(value=value, span=span)

    def hides(self, text: str) -> bool:
        """Whether `text` has a private value, or a part of one."""
        return bool(self._strings.edits(text))

    def _take_values(self) -> None:
        private = [each for each in self.values if each.is_private and each.value is not None and _symbols(each.value)]
        for each in sorted(private, key=lambda each: not each.node.has_pattern):
            if not self.source.places(each.node, each.value):
                raise UplinkForbiddenError(
                    f"the text does not spell out the private value of {each.pointer or 'the document'}, "
                    "so the words that give it away cannot be found"
                )
            self._take(each.node, each.value)

    def _take_guesses(self) -> None:
        """A wrong guess may be another person's name. It is public only if a person put it in a public field."""
        for each in (each for each in (*self.values, *self.guesses) if each.is_private):
            if each.span and self._is_public(each.span):
                continue
            if not (each.value is None or isinstance(each.value, bool) or each.node.kind == "chosen"):
                self._take(each.node, each.value)
            if each.span and (each.value is None or each.span not in self.source.places(each.node, each.value)):
                self._add(self.source.text[slice(*each.span)])

    def _take_unsettled(self) -> None:
        codes = list(private_search.long_codes(self.source.text))
        for pointer, node in self.unsettled:
            if not private_search.can_search(node):
                remedy = "give its value, or null" if self.is_corrected else "only a correction can say where it is"
                raise UplinkForbiddenError(
                    f"the private field {pointer or '(the root)'} may be anywhere in the text: {remedy}"
                )
            for mention in self.source.mentions(node.target):
                if self._is_public(mention[:2]) or (self._is_moment(mention[:2]) and node.target in _NUMBERS):
                    continue
                if mention.value is not None and not (mention.doubt and node.target in _NUMBERS):
                    self._take(node, mention.value)
                elif not any(overlap(mention[:2], code) for code in codes):
                    raise UplinkForbiddenError(f"the text may state the private field {pointer} in unclear words")
        for span, form, node in private_search.fitting_codes(self.source.text, [node for _, node in self.unsettled]):
            if not self._is_public(span):
                self._take_code(form, node)

    def _take_long_codes(self) -> None:
        for span in private_search.long_codes(self.source.text, lambda at: self._is_public(at) or self._is_moment(at)):
            self._take_code(self.source.text[slice(*span)], None)

    def _take_code(self, code: str, node: FieldNode | None) -> None:
        """A code that the document has in another field gets a stand-in that is valid there."""
        for each in self.values:
            is_bound = each.node.kind != "chosen" and (each.node.has_pattern or not isinstance(each.value, str | None))
            if is_bound and _symbols(code) in _symbols(each.value):
                self._take(each.node, each.value)
        self._add(code, node)

    def _take(self, node: FieldNode, value: Any) -> None:
        target = target_of(node, value)
        if target == "string":
            self._add(value, node)
        elif target in _NUMBERS:
            self._add(jsontext.dumps(value), node, is_number=True)
            self._converted[target, _plain(value)] = self._number(value)
        elif (target, value) not in self._converted:
            day = datetime(1960, 1, 1) + timedelta(days=self.random.randrange(25_000))
            moment = day.replace(hour=self.random.randrange(13, 23), minute=self.random.randrange(10, 60))
            self._converted[target, value] = moment

    def _add(self, value: str, node: FieldNode | None = None, *, is_number: bool = False) -> None:
        if len(value) > MAX_PRIVATE_CHARS or len(self._strings.values) >= MAX_PRIVATE_VALUES:
            limits = f"{MAX_PRIVATE_VALUES} values of {MAX_PRIVATE_CHARS} characters"
            raise UplinkForbiddenError(f"the text's private values are over the limit of {limits}")
        if is_number:
            self._strings.add(value, partial(_is_like_number, value, node))
        else:
            self._strings.add(value, lambda new: node is None or node.fault(new) is None)

    def _number(self, value: Any) -> Any:
        written = jsontext.dumps(value)
        try:
            return jsontext.loads(edited(written, self._strings.edits(written)))
        except jsontext.JSONTextError:
            raise UplinkForbiddenError("no stand-in could be made for a number") from None

    def _edits(self, text: CaseText) -> list[TextEdit]:
        """A number or a date that is not spelled symbol by symbol, such as 三千五, is written anew as a whole."""
        whole: list[TextEdit] = []
        for (target, value), new in self._converted.items():
            for start, end, _, _ in (each for each in text.mentions(target) if matches(each.value, value, target)):
                words = text.text[start:end]
                is_spelled = target in _NUMBERS and _symbols(words) == _symbols(value)
                if not (is_spelled or any(overlap((start, end), other[:2]) for other in whole)):
                    whole.append(TextEdit(start, end, _written(target, new, words)))
        rest = [each for each in self._strings.edits(text.text) if not any(overlap(each[:2], w[:2]) for w in whole)]
        return sorted([*whole, *rest])

    def _checked(self, text: str) -> str:
        """The last line of defence. A short value is left out of it, because another's stand-in may spell it."""
        symbols = Spelling(text)
        for old, new in self._strings.values.items():
            if (len(old) > 3 or old == new or not old.isascii()) and next(symbols.find(old), None) is not None:
                raise UplinkForbiddenError("a private value has no stand-in that is valid under the schema")
        return text

    def _is_public(self, span: TextSpan) -> bool:
        return any(start <= span[0] and span[1] <= end for start, end in self._public)

    def _is_moment(self, span: TextSpan) -> bool:
        """Whether all digits of a span are in dates and times. Digits alone may be a code, whatever they look like."""
        text = self.source.text
        found = [each for target in ("date", "time") for each in self.source.mentions(target)]
        moments = [each for each in found if overlap(span, each[:2]) and not text[each.start : each.end].isdigit()]
        rest = "".join(text[at] for at in range(*span) if not any(m.start <= at < m.end for m in moments))
        return bool(moments) and not re.search("[0-9]", _symbols(rest))


def case_values(
    source: CaseText,
    root: FieldNode,
    privacy: FieldPrivacy,
    values: Mapping[str, Any],
    found: Mapping[str, FieldResult],
) -> list[CaseValue]:
    """Gives each value its span: the model's if it found that value, and else the first that no other value has."""
    places = {pointer: source.places(root.at(pointer), value) for pointer, value in values.items()}
    spans: dict[str, TextSpan | None] = {}
    for pointer in sorted(values, key=lambda pointer: len(places[pointer])):
        hint = guess.span if (guess := found.get(pointer)) and guess.value == values[pointer] else None
        hint = hint if hint and 0 <= hint[0] < hint[1] <= len(source.text) else None
        near = (span for span in places[pointer] if hint and overlap(span, hint))
        free = (span for span in places[pointer] if not any(other and overlap(span, other) for other in spans.values()))
        spans[pointer] = next(chain(near, free, places[pointer]), hint)
    return [CaseValue(at, root.at(at), privacy.at(at).is_private, value, spans[at]) for at, value in values.items()]


def undeclared_keys(privacy: FieldPrivacy, root: FieldNode, pointer: str) -> Iterator[tuple[str, bool]]:
    """Yields each step of a pointer that is the user's own text, and whether it is in a private place."""
    for step in split_pointer(pointer):
        is_index = step.isascii() and step.isdigit() and len(step) < 4 and bool(root.item or root.prefix)
        is_declared, privacy = step in privacy.field.names(), privacy.child(step)
        root = root.child(int(step) if is_index else step)
        if not (is_index or is_declared):
            yield step, privacy.is_private


def target_of(node: FieldNode, value: Any) -> str:
    """Returns what kind of words state this value."""
    if not isinstance(value, str):
        return "number"
    return "string" if node.target in _NUMBERS else node.target


def overlap(one: TextSpan, other: TextSpan) -> bool:
    return one[0] < other[1] and other[0] < one[1]


def _symbols(value: Any) -> str:
    return Spelling(value if isinstance(value, str) else jsontext.dumps(value)).symbols


def _plain(value: Any) -> Any:
    return value if isinstance(value, str | int) else float(value)


def _is_like_number(old: str, node: FieldNode | None, new: str) -> bool:
    """A stand-in has as many digits, and is as round. It must be valid only if the private number was."""
    if re.match(r"-?0[0-9]|.*[a-df-z]", new) or (old.strip("0") and len(old.rstrip("0")) != len(new.rstrip("0"))):
        return False
    return node is None or node.fault(jsontext.loads(new)) is None or node.fault(jsontext.loads(old)) is not None


def _written(target: str, value: Any, like: str) -> str:
    is_chinese = bool(_CHINESE.search(like))
    if target in _MOMENTS:
        return _MOMENTS[target][is_chinese].format(value)
    from cn2an import an2cn

    return str(an2cn(jsontext.dumps(value))) if is_chinese else jsontext.dumps(value) + "%" * like.endswith("%")
