"""One window of a text, with what can be read from it without the model: words, numbers, dates and codes."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from datetime import datetime
from functools import cached_property

from device_agent.conversion import Mention, find_mentions, string_forms
from device_agent.fields.slots import Candidate, TextSpan, contains
from maskwire.inspection.field_tree import FieldNode
from maskwire.matching.source_text import word_spans

MAX_CODE_WORDS = 12  # in a span that is tested against a pattern

# Digits in groups, as in a phone number. Taking a part of them would bend the value.
_DIGIT_GROUPS = re.compile(r"[+＋]?\d(?:[ \-－]?\d)++")
_COUNTRY_CODE = re.compile(r"[+＋]\d{1,3}[ \-－]")
_DENIAL = re.compile(
    r"(?i)(?:(?:不[要是用想需必]*|无需|(?<![特分区个类级性])[别別])[再给我]{0,2}"
    r"|(?:\bnot|n't|\bno|\bnever|\bwithout|instead of|rather than)"
    r"(?: want| need)?(?: an?| any| the| to)? )\Z"
)
_CURRENCY_BEFORE = re.compile(r"[$€£¥￥] ?\Z")
_UNIT_AFTER = re.compile(
    r"(?i) ?(?:[万千]?(?:[美欧日港]?元(?![旦月宵])|块)|[%％]|(?:dollars?|euros?|yuan|pounds|usd|rmb)\b)"
)
_STAFF_BEFORE = re.compile(
    r"(?i)(?:客服|经理|柜员|业务员|店员|快递员|\b(?:agent|manager|clerk|courier|representative|colleague),? )\Z"
)
_CUSTOMER = re.compile(
    r"(?i)(?:customer|caller|client|sender|客户|顾客|本人|用户).{0,12}(?:name|姓名|名字|称呼)|name of the customer"
)
_CODE_MARK = re.compile(r"[\d@＠_/]|[A-Z]{2}|[〇零幺一二三四五六七八九]{3}")
_CLAUSE_END = re.compile(r"[,;!?，。；！？、\n]")


class Passage:
    """A text, and the candidates that it holds for a field."""

    def __init__(self, text: str, reference_time: datetime | None = None) -> None:
        self.text, self.reference_time = text, reference_time
        self.words: list[TextSpan] = word_spans(text)
        self._starts, self._ends = [start for start, _ in self.words], [end for _, end in self.words]
        self._mentions: dict[str, list[Mention]] = {}
        self._codes: dict[FieldNode, list[TextSpan]] = {}

    def __getitem__(self, span: TextSpan) -> str:
        return self.text[span[0] : span[1]]

    def words_in(self, span: TextSpan) -> range:
        """Returns the numbers of the words that `span` touches."""
        return range(bisect_left(self._ends, span[0] + 1), bisect_left(self._starts, span[1]))

    def places_of(self, phrase: str, *, any_case: bool = False) -> list[TextSpan]:
        """Returns each span of whole words that equals `phrase`."""
        found = re.finditer(re.escape(phrase), self.text, re.IGNORECASE if any_case else 0) if phrase else ()
        return [span for span in (match.span() for match in found) if self.is_whole_words(span)]

    def is_whole_words(self, span: TextSpan) -> bool:
        words = self.words_in(span)
        return bool(words) and (self._starts[words[0]], self._ends[words[-1]]) == span

    def is_denied(self, span: TextSpan) -> bool:
        """Returns whether words such as "not a" or 不要 come just before `span`."""
        return bool(_DENIAL.search(self.text, max(0, span[0] - 24), span[0]))

    def mentions(self, target: str) -> list[Mention]:
        """Returns the numbers, dates or times that the text states."""
        if target not in self._mentions:
            self._mentions[target] = find_mentions(self.text, target, self.reference_time)
        return self._mentions[target]

    @cached_property
    def moments(self) -> list[TextSpan]:
        """The spans that say when: dates, times and durations, joined where they follow each other."""
        spans: list[TextSpan] = []
        for start, end in sorted(each[:2] for target in ("date", "time", "duration") for each in self.mentions(target)):
            if spans and self.text[spans[-1][1] : start].strip() in ("", "at", "的"):
                start, end = spans[-1][0], max(end, spans.pop()[1])
            spans.append((start, end))
        return [span for span in spans if self.is_whole_words(span)]

    @cached_property
    def digit_groups(self) -> list[TextSpan]:
        return [match.span() for match in _DIGIT_GROUPS.finditer(self.text)]

    def cuts_digits(self, span: TextSpan) -> bool:
        """Returns whether `span` takes only a part of a group of digits. It may leave out a country code."""
        cuts = ((start, edge) for start, end in self.digit_groups for edge in span if start < edge < end)
        return any(edge == span[1] or not _COUNTRY_CODE.fullmatch(self.text, start, edge) for start, edge in cuts)

    def codes(self, node: FieldNode) -> list[TextSpan]:
        """Looks ahead to the spans that fit a field's pattern, and to the long numbers that nearly might."""
        if node not in self._codes:
            fitting = [span for span in self._code_like_spans if not self.copied(node, span).problem]
            longest = [a for a in fitting if not any(a != b and contains(b, a) for b in fitting)]
            numbers = [span for span in self.digit_groups if span[1] - span[0] > 2 and self.is_whole_words(span)]
            self._codes[node] = [*longest, *(a for a in numbers if not any(b[0] <= a[0] < b[1] for b in longest))]
        return self._codes[node]

    def copied(self, node: FieldNode, span: TextSpan) -> Candidate:
        """Returns a string field's value for a span: the span itself, unless a pattern needs a plainer form."""
        text = self[span]
        if fault := node.fault(text):
            forms = string_forms(text)[1:] if node.has_pattern or node.options else []
            if (fitting := next((form for form in forms if not node.fault(form)), None)) is None:
                return Candidate(text, span, ("not_allowed", fault))
            text = fitting
        doubt = self._doubt(node, span)
        return Candidate(text, span, ("ambiguous", doubt) if doubt else None)

    def converted(self, node: FieldNode) -> Iterator[Candidate]:
        """Yields every number, date or time of the field's kind, whether or not the schema allows it."""
        for start, end, value, doubt in self.mentions(node.target):
            fault = value is not None and node.fault(value)
            yield Candidate(
                value, (start, end), ("not_allowed", fault) if fault else ("ambiguous", doubt) if doubt else None
            )

    def _doubt(self, node: FieldNode, span: TextSpan) -> str | None:
        """Returns why the words around a legal value show that it is something else."""
        before = self.text[max(0, span[0] - 24) : span[0]]
        if node.has_pattern and self.cuts_digits(span):
            return "this is only a part of a longer number"
        # A pattern that refuses a single digit is for a code, and not for an amount.
        is_code = node.has_pattern and self[span].isdigit() and node.fault("7")
        if is_code and (_CURRENCY_BEFORE.search(before) or _UNIT_AFTER.match(self.text, span[1])):
            return "the text gives this number as an amount"
        meaning = f"{node.path[-1] if node.path else ''} {node.description}"
        if _STAFF_BEFORE.search(before) and _CUSTOMER.search(meaning):
            return "the text seems to name a member of staff"
        return None

    @cached_property
    def _code_like_spans(self) -> list[TextSpan]:
        spans = []
        for first, start in enumerate(self._starts):
            for end in self._ends[first : first + MAX_CODE_WORDS]:
                text = self.text[start:end]
                if _CLAUSE_END.search(text) or (" " in text and re.search(r"[a-z]{2} | [a-z]{2}", text)):
                    break
                if text[-1].isalnum() and _CODE_MARK.search(text) and not self.cuts_digits((start, end)):
                    spans.append((start, end))
        return spans
