"""Lists the values that the lines of a page offer to a field. No model takes part."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from decimal import Decimal
from typing import Any

from device_agent.fields.reading.passage import Passage
from device_agent.generation.images.labels import Entry, Fit, Wording, entries, is_paper_name, terms
from maskwire.inspection.field_tree import FieldNode

_BOOLEANS = {"yes": True, "y": True, "true": True, "no": False, "n": False, "false": False}
_PERCENT = re.compile(r" ?%")
# What may stand beside an amount: a rate, and a currency.
_SIGN_BEFORE = re.compile(r"(?:(?<![-\w])[-−–]|\() ?[$€£¥]? ?$")
_SIGN_AFTER = re.compile(r" ?[$€£¥]? ?(?:[-−–](?![-\w])|CR\b)")
_BESIDE_AMOUNT = re.compile(r"[\d.,]+ ?%|\b(?:USD|EUR|GBP|CAD|AUD|CHF|JPY|CNY|RMB|INR|RM|Rs|kr)\b")
_HOUSE_NUMBER = re.compile(r"\d{1,5} [^\W\d]+ [^\W\d]")
_BRANDS = ("visa", "mastercard", "amex")
_CARDS = {"credit", "debit", "card", *_BRANDS}
_AMOUNT = re.compile(r"\W*\d[\d,.]*\W*")
_PAYING = {"cash", "change", "payment", "due", *_CARDS}
_MAY_GO_ON = "uncertain", "the words after this value may belong to it"
_MAY_BE_CAPITAL = "uncertain", "its first letter is tall, and may be a capital"
_NOTHING = re.compile(r"(?i)n/?a|none|nil|unknown|not (?:given|provided|applicable)|\W*")


@dataclass(frozen=True)
class Offer:
    """A value in one line. `problem` is a reason and a message, if it must be flagged when it is taken."""

    value: Any
    line: int
    start: int
    end: int
    fit: Fit = Fit.NONE  # of its label
    problem: tuple[str, str] | None = None


class PageText:
    """The lines of a page, as entries of a label and a value."""

    def __init__(self, lines: Sequence[str], wordings: Sequence[Wording], reference_time: datetime | None) -> None:
        self.lines, self._wordings, self._time = lines, wordings, reference_time
        self._entries = [list(entries(line, wordings)) for line in lines]
        labels = ((number, entry.label) for number, each in enumerate(self._entries) for entry in each)
        self._known = {number for number, label in labels if any(each.fit(label) > Fit.PARTLY for each in wordings)}

    def labelled(self, node: FieldNode, wording: Wording) -> Iterator[Offer]:
        """Yields the value after each label that fits the field. Its value is None if there is none of that kind."""
        for number, entry in ((number, entry) for number, each in enumerate(self._entries) for entry in each):
            fit = wording.fit(entry.label)
            if not fit or any(other.fit(entry.label) > max(fit, Fit.PARTLY) for other in self._wordings):
                continue
            if entry.start < entry.end:
                yield self._value_of(node, wording, number, entry, fit)
            elif entry.has_colon or fit > Fit.PARTLY:
                yield self._below(node, wording, number, entry, fit)

    def unlabelled(self, node: FieldNode, wording: Wording) -> Iterator[Offer]:
        """Yields the values that can stand with no label: dates, times, codes, options, and a name as the heading."""
        if node.kind == "copied" and not node.has_pattern:
            if wording.words & {"merchant", "company"} and wording.name <= {"merchant", "company", "name"}:
                yield from self._heading(node)
        elif not wording.is_numeric and not any(isinstance(option, bool) for option in node.options):
            for number, line in enumerate(self.lines):
                for offer in self.values_in(node, number, 0, len(line)):
                    if self._is_alone(node, wording, offer):
                        yield replace(offer, fit=Fit.DESCRIBED)
                    elif not self.is_incidental(offer, wording):
                        yield offer

    def values_in(self, node: FieldNode, number: int, start: int, end: int) -> list[Offer]:
        """Returns the values of the field's kind in a part of a line."""
        passage = Passage(self.lines[number][start:end], self._time)
        found: list[tuple[Any, tuple[int, int] | None, tuple[str, str] | None]]
        if node.kind == "chosen":
            spellings = [(str(option).replace("_", " "), option) for option in node.options]
            spellings += [each for each in _BOOLEANS.items() if any(each[1] is option for option in node.options)]
            spellings += [(brand, "card") for brand in _BRANDS if "card" in node.options]
            places = {span: option for text, option in spellings for span in passage.places_of(text, any_case=True)}
            longest = [a for a in places if not any(a != b and b[0] <= a[0] and a[1] <= b[1] for b in places)]
            found = [(places[span], span, None) for span in longest]
        elif node.kind == "converted" and node.target != "string":
            found = [(each.value, each.span, each.problem) for each in passage.converted(node)]
        else:
            codes = [passage.copied(node, span) for span in passage.codes(node)] if node.has_pattern else []
            found = [(each.value, each.span, each.problem) for each in codes if not node.fault(each.value)]
        return [
            Offer(value, number, start + span[0], start + span[1], Fit.NONE, why) for value, span, why in found if span
        ]

    def copied(self, node: FieldNode, number: int, start: int, end: int) -> Offer:
        """Returns a part of a line as a string."""
        text = Passage(self.lines[number]).copied(node, (start, end))
        return Offer(text.value, number, start, end, Fit.NONE, text.problem)

    def has_label(self, number: int, *, known: bool = False) -> bool:
        """Returns whether a line has the label of a field. Unless it must be `known`, any colon will do."""
        return number in self._known or (not known and any(entry.has_colon for entry in self._entries[number]))

    def is_about_paying(self, number: int) -> bool:
        """Returns whether a line only says what was handed over or given back."""
        return set() < terms(self.lines[number]) <= _PAYING

    def is_incidental(self, offer: Offer, wording: Wording) -> bool:
        """Returns whether a value is plainly something that the field is not, such as a house number or the change."""
        line = self.lines[offer.line]
        is_address = offer.start == 0 and _HOUSE_NUMBER.match(line) and not wording.words & {"address", "street"}
        is_phone = terms(line) == {"phone"} and "phone" not in wording.words
        is_label = isinstance(offer.value, str) and wording.fit(offer.value) == Fit.NAMED
        return bool(is_address or is_phone or is_label or (wording.is_numeric and self.is_about_paying(offer.line)))

    def unexplained(self, node: FieldNode, wording: Wording) -> Iterator[str]:
        """Yields each label that no field knows, and whose value is of this field's kind. It may be a synonym."""
        is_among_sums = False
        for number, entry in ((number, entry) for number, each in enumerate(self._entries) for entry in each):
            known = [other for other in self._wordings if other.fit(entry.label) > Fit.PARTLY]
            is_among_sums |= any(other.is_numeric for other in known)
            if known or not terms(entry.label) or self.is_about_paying(number):
                continue
            value = self.lines[number][entry.start : entry.end]
            if wording.is_numeric:
                is_like = (entry.has_colon or is_among_sums) and bool(_AMOUNT.fullmatch(_BESIDE_AMOUNT.sub("", value)))
            elif node.kind == "copied" and not node.has_pattern:
                is_like = entry.is_set_apart and bool(terms(value)) and not re.search(r"\d", value)
            else:
                continue  # `unlabelled` offers these
            if is_like:
                yield entry.label.rstrip(":")

    def _value_of(self, node: FieldNode, wording: Wording, number: int, entry: Entry, fit: Fit) -> Offer:
        line = self.lines[number]
        if _NOTHING.fullmatch(line[entry.start : entry.end]) and node.kind != "chosen":
            return Offer(None, number, entry.start, entry.end, fit)
        if node.kind == "copied":
            end = line.find("\t", entry.start, entry.end)
            whole = self.copied(node, number, entry.start, entry.end if end < 0 else end)
            if node.has_pattern and not whole.problem and end < 0:
                return replace(whole, fit=fit)
            if not node.has_pattern:
                if end >= 0 or self._may_go_on(number, entry, wording):
                    whole = replace(whole, problem=whole.problem or _MAY_GO_ON)
                elif re.fullmatch(r"[bdfhijklt][a-z ]+", whole.value):
                    whole = replace(whole, problem=whole.problem or _MAY_BE_CAPITAL)
                # If nothing sets the label apart, it may be the start of a sentence or a name.
                return replace(whole, fit=fit if entry.is_set_apart else min(fit, Fit.DESCRIBED))
        offers = self.values_in(node, number, entry.start, entry.end)
        if wording.is_numeric:
            wants_rate = bool(wording.words & {"rate", "percent", "percentage"})
            rates = [each for each in offers if _PERCENT.match(line, each.end) or line[: each.end].endswith("%")]
            if not (offers := rates if wants_rate and rates else [each for each in offers if each not in rates]):
                return Offer(None, number, entry.start, entry.end, Fit.PARTLY)
        if not offers:
            fault = node.fault(line[entry.start : entry.end])
            if node.kind == "converted" or not fault or not entry.is_set_apart:
                return Offer(None, number, entry.start, entry.end, Fit.PARTLY)
            return Offer(line[entry.start : entry.end], number, entry.start, entry.end, fit, ("not_allowed", fault))
        before = _BESIDE_AMOUNT.sub("", line[entry.start : offers[0].start])
        is_plain = len(offers) == 1 and terms(before) <= (_CARDS if node.kind == "chosen" else set())
        offer = replace(offers[-1 if wording.is_numeric else 0], fit=fit if is_plain else Fit.PARTLY)
        is_signed = _SIGN_BEFORE.search(line, 0, offer.start) or _SIGN_AFTER.match(line, offer.end)
        if is_signed and isinstance(offer.value, int | float | Decimal) and offer.value > 0 and not offer.problem:
            return replace(offer, problem=("ambiguous", "a dash or brackets beside this amount may make it negative"))
        return offer

    def _below(self, node: FieldNode, wording: Wording, number: int, entry: Entry, fit: Fit) -> Offer:
        """Returns the value under a label that has none beside it. Free text there may be anything."""
        if number + 1 == len(self.lines) or self.has_label(number + 1) or not self.lines[number + 1]:
            return Offer(None, number, entry.start, entry.end, fit if entry.has_colon else Fit.PARTLY)
        is_free = node.kind == "copied" and not node.has_pattern
        most = Fit.PARTLY if is_free or len(self._entries[number]) > 1 else Fit.DESCRIBED
        below = Entry(entry.label, 0, len(self.lines[number + 1]), False, False)
        return self._value_of(node, wording, number + 1, below, min(fit, most))

    def _may_go_on(self, number: int, entry: Entry, wording: Wording) -> bool:
        line = self.lines[number]
        is_long = len(line[entry.start :].split()) > 3 or line.endswith((",", "-")) or "address" in wording.words
        is_last = entry == self._entries[number][-1] if self._entries[number] else True
        return is_long and is_last and number + 1 < len(self.lines) and not self.has_label(number + 1)

    def _heading(self, node: FieldNode) -> Iterator[Offer]:
        for number, line in enumerate(self.lines[:3]):
            name = line.partition("\t")[0].strip(" *=-~")
            if terms(name) and not is_paper_name(name) and ":" not in name and not name[0].isdigit():
                start = line.index(name)
                yield replace(self.copied(node, number, start, start + len(name)), fit=Fit.DESCRIBED)
                return

    def _is_alone(self, node: FieldNode, wording: Wording, offer: Offer) -> bool:
        """Returns whether no words around a value say that it is something else."""
        line = self.lines[offer.line]
        words = terms(line[: offer.start])
        if node.kind == "chosen":
            return words | terms(line[offer.end :]) <= wording.words | _CARDS | {"payment"}
        label = {"date-time": "date"}.get(node.target, node.target)
        is_plain = node.kind == "converted" and (wording.fit(label) > Fit.PARTLY or wording.name == {"date", "time"})
        return is_plain and words <= ({"date"} if label == "time" else set())
