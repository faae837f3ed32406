"""Decides each field of a schema from a page.

A value needs two things to go unflagged. It must be the field's: its printed label says so, and where the label is
not the field's own name, the model's answer to a question about the whole page must agree. And it must be read
rightly: two readings of its line must give the same value, and neither may have come close to another character.
Free text has no form that would show a mistake, so it always needs the answer too.
"""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime

from device_agent.generation.images.labels import Fit, Wording
from device_agent.generation.images.offers import Offer, PageText
from device_agent.generation.images.tables import cell, columns_of, find_rows
from device_agent.results import FieldResult
from device_agent.vision.reading import Page, ReadLine
from device_agent.vision.viewer import Answer
from maskwire.inspection.field_tree import MAX_FIELDS, FieldNode
from maskwire.jsontools.pointers import join_pointer

SURE_OF_READING = 0.6  # the least confidence of an unflagged value
SURE_OF_WORDS = 0.94  # the same for free text, which the model bends towards words that it knows
SURE_OF_ABSENCE = 0.55  # the same, for each line without a label, if a field is to be taken as absent
SURE_OF_ANSWER = 0.5  # an answer that is less sure is no sign that a field with no label is on the page

_LONGEST_ANSWER = 48  # characters
_UNRELATED = "the image does not seem to show this kind of document"


@dataclass(eq=False)
class _Field:
    pointer: str
    node: FieldNode
    wording: Wording
    offers: list[Offer] = field(default_factory=list)  # those whose labels fit best
    is_labelled: bool = False
    taken: Offer | None = None
    doubt: str = ""
    row: int | None = None  # its line, if it is in a table

    def offers_on(self, page: PageText) -> list[Offer]:
        """Returns what any line offers, however well its label fits."""
        if self.row is not None:
            return list(cell(page, self.row, self.node))
        return [*page.labelled(self.node, self.wording), *page.unlabelled(self.node, self.wording)]


class PageFields:
    """The fields of one schema on one page. Spans are places in `text`."""

    def __init__(self, page: Page, tree: FieldNode, reference_time: datetime | None) -> None:
        self._page, self._time, self._adds_up = page, reference_time, False
        self.text = "\n".join(line.text for line in page.lines)
        self._starts = [*itertools.accumulate((len(line.text) + 1 for line in page.lines), initial=0)]
        places = list(itertools.islice(_places(tree, ""), MAX_FIELDS + 1))
        self._lists = {at: node for at, node in places if node.kind in ("array", "object", "union")}
        self._fields = [_Field(at, node, Wording(node)) for at, node in places if at not in self._lists]
        self._wordings = [each.wording for each in self._fields]
        self._first = PageText([line.text for line in page.lines], self._wordings, reference_time)

    def find(self) -> dict[str, FieldResult]:
        """Returns a result for each leaf that the model does not write."""
        for each in self._fields:
            self._collect(each)
        self._settle()
        self._ask()
        fields = self._fields + self._cells()
        offers = [each.taken for each in fields if each.taken and not each.doubt]
        starts = {offer.line: offer.start for offer in sorted(offers, key=lambda offer: (offer.line, -offer.start))}
        poor = [at for at in self._unlabelled() if at not in starts and self._page.lines[at].chance() < SURE_OF_ABSENCE]
        again = self._page.read_again(starts | dict.fromkeys(poor[: self._page.spare_rows(starts)], 0))
        lines = [again.get(number, line).text for number, line in enumerate(self._page.lines)]
        second = PageText(lines, self._wordings, self._time)
        results = {each.pointer: self._result(each, second, again) for each in fields}
        results |= dict.fromkeys(self._lists, _missing("the only list that is read from an image is a table of prices"))
        if self._is_related():
            return results
        why = _UNRELATED if self._page.lines else "no print was found in the image"
        return {at: replace(each, confidence=0.0).flagged("uncertain", why) for at, each in results.items()}

    def _collect(self, each: _Field) -> None:
        offers = list(self._first.labelled(each.node, each.wording))
        each.is_labelled = any(offer.fit > Fit.PARTLY for offer in offers)
        if not each.is_labelled:
            offers += self._first.unlabelled(each.node, each.wording)
        best = max((offer.fit for offer in offers), default=Fit.NONE)
        each.offers = [offer for offer in offers if offer.fit == best or each.node.kind == "chosen"]
        each.offers.sort(key=lambda offer: (-offer.fit, offer.value is None))

    def _settle(self) -> None:
        """Takes each field's best offer, unless a better label has given that place to another field."""
        firm = [(each, offer) for each in self._fields for offer in each.offers if offer.fit > Fit.PARTLY]
        for each in self._fields:
            others = [offer for other, offer in firm if other is not each]
            each.offers = [a for a in each.offers if not any(_overlap(a, b) and b.fit > a.fit for b in others)]
            if not each.offers:
                continue
            each.taken = taken = each.offers[0]
            if taken.fit <= Fit.PARTLY:
                each.doubt = "no printed label clearly names this field"
            elif any(offer.value != taken.value for offer in each.offers):
                each.doubt = "the image has several values that may be this field's"
            elif any(_overlap(taken, other) for other in others):
                each.doubt = "the printed label also fits another field"

    def _cells(self) -> list[_Field]:
        """Returns the fields of the table's rows, if just one list of the schema can hold them."""
        lists = [
            (at, columns) for at, node in self._lists.items() if node.kind == "array" and (columns := columns_of(node))
        ]
        rows, self._adds_up = find_rows(self._first) if len(lists) == 1 else ([], False)
        if not rows:
            return []
        (pointer, columns), cells = lists[0], []
        del self._lists[pointer]
        for (index, row), (name, node) in itertools.product(enumerate(rows), columns.items()):
            if node.kind == "written" or node.is_constant:
                continue
            item = join_pointer(pointer, index)
            cells.append(
                each := _Field(item if name is None else join_pointer(item, name), node, Wording(node), row=row)
            )
            each.taken = next(iter(each.offers_on(self._first)), Offer(None, row, 0, 0))
            if each.taken.fit < Fit.NAMED:
                each.doubt = "no column is clearly this field's"
            elif not self._adds_up:
                each.doubt = "the prices do not add up to a total on the page, so a row may be missing or misread"
        return cells

    def _ask(self) -> None:
        """Asks about free text, and about each field that lacks a label with its own name."""
        asked = [each for each in self._fields if self._page.lines and _needs_answer(each)]
        taken = [each.taken for each in self._fields if each.taken and not each.doubt]
        for each, answer in zip(asked, self._page.ask([*map(_question, asked)], _LONGEST_ANSWER), strict=True):
            places = self._places_of(each.node, answer)
            if each.taken and not each.doubt:
                if not any(_is_same(each.taken, place) for place in places):
                    each.doubt = "the model gave another answer when it was asked for this field"
                continue
            free = [place for place in places if not any(_overlap(place, other) for other in taken)]
            free = [place for place in free if not self._first.is_incidental(place, each.wording)]
            if free and (each.taken or min(answer.chances) >= SURE_OF_ANSWER):
                each.taken, each.doubt = free[0], each.doubt or "no printed label names this field"

    def _places_of(self, node: FieldNode, answer: Answer) -> list[Offer]:
        """Returns where the page has the value that the model gave."""
        said, first = answer.text.strip().removesuffix("."), self._first
        if not (said := said.rpartition(": ")[2]):  # it may repeat the label
            return []
        if _is_free_text(node):
            pattern = re.compile(rf"(?<!\w){re.escape(said)}(?!\w)", re.IGNORECASE)
            found = ((number, pattern.search(line)) for number, line in enumerate(first.lines))
            return [first.copied(node, number, *match.span()) for number, match in found if match]
        values = [each.value for each in PageText([said], [], self._time).values_in(node, 0, 0, len(said))]
        offers = (first.values_in(node, number, 0, len(line)) for number, line in enumerate(first.lines))
        return [offer for each in offers for offer in each if offer.value in values[:1]]

    def _result(self, each: _Field, second: PageText, again: dict[int, ReadLine]) -> FieldResult:
        if not (offer := each.taken):
            return self._absence(each, second, again)
        line, start = self._page.lines[offer.line], self._starts[offer.line]
        confidence = line.chance(offer.start, offer.end)
        if not each.doubt:
            offers = each.offers_on(second) + second.values_in(each.node, offer.line, 0, len(second.lines[offer.line]))
            if same := [other for other in offers if other.line == offer.line and _confirms(other, offer)]:
                confidence = min(confidence, again[offer.line].chance(same[0].start, same[0].end))
            else:
                each.doubt = "a second reading of the line gave another value"
        span = (start + offer.start, start + offer.end) if offer.value is not None or offer.problem else None
        result = FieldResult(offer.value, span, round(confidence / (2 if each.doubt else 1), 4), False)
        if offer.problem:
            return result.flagged(*offer.problem)
        if each.doubt or confidence < (SURE_OF_WORDS if _is_free_text(each.node) and span else SURE_OF_READING):
            return result.flagged("uncertain", each.doubt or "the model was not sure of each character")
        return result

    def _absence(self, each: _Field, second: PageText, again: dict[int, ReadLine]) -> FieldResult:
        if late := [
            offer for offer in each.offers_on(second) if offer.fit > Fit.PARTLY and offer.line in self._unlabelled()
        ]:
            return replace(_missing("only one of two readings has this value"), value=late[0].value)
        if each.node.kind == "chosen":
            return _missing("no option is printed, but the image may show one in other words")
        # A line that was misread, or whose label no field knows, may be this field's.
        lines = self._page.lines
        best = {at: max(lines[at], again.get(at, lines[at]), key=ReadLine.chance) for at in self._unlabelled()}
        page = PageText([best.get(at, line).text for at, line in enumerate(lines)], self._wordings, self._time)
        if any(page.unexplained(each.node, each.wording)):
            return _missing("it was not found, but the image has a label that no field is known by")
        confidence = min(map(ReadLine.chance, best.values()), default=1.0)
        if confidence < SURE_OF_ABSENCE or not self._page.is_seen_whole:
            return _missing("it was not found, but not all of the image could be read")
        return FieldResult(None, None, round(confidence, 4), False)

    def _unlabelled(self) -> list[int]:
        return [number for number in range(len(self._page.lines)) if not self._first.has_label(number, known=True)]

    def _is_related(self) -> bool:
        """Returns whether the page has a label of this schema, and half of the values that it cannot do without."""
        found = [each for each in self._fields if each.taken and each.taken.fit > Fit.PARTLY]
        needed = [each for each in self._fields if each.node.required and not each.node.nullable]
        telling = [each for each in self._fields if not each.wording.name <= {"date", "time"}] or self._fields
        has_label = self._adds_up or any(each.is_labelled for each in found if each in telling)
        return has_label and 2 * sum(each in found for each in needed) >= len(needed)


def _places(node: FieldNode, pointer: str) -> Iterator[tuple[str, FieldNode]]:
    """Yields the leaves that are looked for, and the containers that are not looked into."""
    if node.kind in ("object", "union") and not node.recursion:
        for name, member in node.members.items():
            yield from _places(member, join_pointer(pointer, name))
    elif node.kind != "written" and not node.is_constant:
        yield pointer, node


def _needs_answer(each: _Field) -> bool:
    if each.node.kind == "chosen":  # small models answer with words that are no option
        return False
    if not each.taken or each.doubt:
        return True
    return each.taken.value is not None and (each.taken.fit < Fit.NAMED or _is_free_text(each.node))


def _is_free_text(node: FieldNode) -> bool:
    return node.kind == "copied" and not node.has_pattern


def _question(each: _Field) -> str:
    name = " ".join(re.findall(r"[^\W_]+", " ".join(filter(None, each.node.path)))) or "value"
    meaning = re.sub(r"(?i)^the ", "", each.wording.description) or name
    return f"What is the {meaning}? Give a very brief answer."


def _overlap(one: Offer, other: Offer) -> bool:
    return one.line == other.line and one.start < other.end and other.start < one.end


def _is_same(one: Offer, other: Offer) -> bool:
    return str(one.value).lower().rstrip(".") == str(other.value).lower().rstrip(".")


def _confirms(second: Offer, first: Offer) -> bool:
    """The model likes to put a mark after the words in a cell."""
    return first.value in (
        second.value,
        second.value.rstrip(" .,:-") if isinstance(second.value, str) else second.value,
    )


def _missing(message: str) -> FieldResult:
    return FieldResult(None, None, 0.0, True, "uncertain", message)
