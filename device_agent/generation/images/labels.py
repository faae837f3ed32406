"""Splits a printed line into labels and values, and says how well a label names a field."""

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from enum import IntEnum
from typing import NamedTuple

from maskwire.inspection.field_tree import FieldNode

MAX_LABEL_WORDS = 5

# Wordings that mean the same on receipts, invoices and forms. Each is replaced by its key.
_SYNONYMS = {
    "subtotal": r"sub total|net (?:total|amount)|total (?:before|excl\w*) (?:tax|vat)",
    "total": r"(?:amount|balance|total) (?:due|payable)|(?:total )?to pay|grand total|total incl\w* (?:tax|vat)",
    "tax": r"(?:total |sales )?(?:tax|vat|gst|hst)(?: total)?",
    "tip": "gratuity",
    "number": "no|nr|num|id|#",
    "merchant": "shop|store|vendor|seller|supplier|restaurant|business|issuer",
    "cashier": "server|served|clerk|waiter|operator",
    "payment": "paid|tender(?:ed)?",
    "phone": "tel|telephone|mobile|cell",
    "email": "e mail",
    "birth date": "dob|birthdate|birthday|born",
    "last name": "surname|family name",
    "first name": "given name|forename",
    "quantity": "qty",
    "reference": "ref",
    "zip": "(?:zip|post|postal) ?code",
}
_SYNONYM = re.compile("|".join(rf"(?<!\S)({each})(?!\S)" for each in _SYNONYMS.values()))
_FILLERS = {"a", "an", "the", "of", "or", "and", "by", "s", "your", "full", "amount", "value", "method", "type"}
_GENERIC = {"name", "number", "date", "time", "address", "code"}
# "Date" may stand for "invoice date", but not for "birth date".
_PAPERS = {"receipt", "invoice", "order", "bill", "purchase", "transaction", "sale", "issue", "form"}
_ASIDE = re.compile(r"(?i)[(;.]|\b(?:before|after|incl\w*|excl\w*|with\w*|not|if|as|in|on|for|from|that|when)\b")
_WORD = re.compile(r"[^\W\d_]+|#")
_COLON = re.compile(r"(?<!\d):(?!//)|:(?![\d/])|：")


class Fit(IntEnum):
    """How well a label names a field."""

    NONE = 0
    PARTLY = 1  # it has words that the field lacks, or lacks one that matters
    DESCRIBED = 2  # all its words are in the field's name or description
    NAMED = 3


class Entry(NamedTuple):
    """A label, and the place of its value in the line. Either may be empty."""

    label: str
    start: int
    end: int
    has_colon: bool


def terms(text: str) -> set[str]:
    """Returns the words that carry the meaning of a label or a name, each in its usual wording."""
    words = " ".join(_WORD.findall(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).lower()))
    words = _SYNONYM.sub(lambda match: [*_SYNONYMS][(match.lastindex or 1) - 1], words)
    kept = {word for word in words.split() if word not in _FILLERS} or {*words.split()} & {"amount", "value", "type"}
    return {re.sub(r"(?<=\w\w[^s])s$", "", word) for word in kept}


class Wording:
    """The words that a schema has for one field."""

    def __init__(self, node: FieldNode) -> None:
        names = [step for step in node.path if step] or [""]
        self.name = terms(names[-1])
        if self.name <= _GENERIC:
            self.name |= terms(" ".join(names[-2:]))
        self.description = _ASIDE.split(node.description)[0].strip()
        self.words = self.name | terms(" ".join(names)) | terms(self.description)
        self.is_numeric = node.kind == "converted" and node.target in ("integer", "number")

    def fit(self, label: str) -> Fit:
        words = terms(label)
        if not words & self.words:
            return Fit.NONE
        # "Tax number" is not the tax, but "phone number" is the phone.
        harmless = {"name"} if self.is_numeric else {"name", "number", "address"} - self._other_kinds(words)
        if words - self.words - harmless - (_PAPERS if self.name <= {"date", "time", "total"} else set()):
            return Fit.PARTLY if (words & self.words) - _GENERIC or self.name <= words else Fit.NONE
        if words == self.name or (set() < self.name - _GENERIC <= words and self.name & {"date", "time"} <= words):
            return Fit.NAMED
        if words - _GENERIC and not (self.name - words - _GENERIC and words & self.name - _GENERIC):
            return Fit.DESCRIBED
        return Fit.DESCRIBED if words <= self.name and self.name - words <= _PAPERS | _GENERIC else Fit.PARTLY

    def _other_kinds(self, words: set[str]) -> set[str]:
        """A person's or a shop's number or address is not its name."""
        return set() if words & {"phone", "email", "fax"} else {"number", "address"}


def is_paper_name(text: str) -> bool:
    """Returns whether a heading says what kind of paper this is, or only greets the reader."""
    return bool(terms(text) & {*_PAPERS, "welcome", "thank", "copy", "statement", "application", "registration"})


def entries(line: str, wordings: Sequence[Wording]) -> Iterator[Entry]:
    """Yields the line's entries. A label ends in a colon, or else is known from `wordings`, or else leads a number."""

    def is_known(label: str) -> bool:
        return any(wording.fit(label) >= Fit.DESCRIBED for wording in wordings)

    labels: list[tuple[int, int, bool]] = []
    for colon in _COLON.finditer(line):
        after = labels[-1][1] if labels else 0
        words = [(after + word.start(), word[0]) for word in re.finditer(r"\S+", line[after : colon.start()])]
        first = max((at + 1 for at, (_, word) in enumerate(words[:-1]) if _is_value(word)), default=0)
        starts = [start for start, _ in words[first:]]
        if labels and not first and starts:  # the words between two colons are a value, and then a label
            starts = [start for start in starts[1:] if is_known(line[start : colon.start()])] or starts[-1:]
        if starts:
            labels.append((starts[0], colon.end(), True))
    labels[:0] = _bare_labels(line[: labels[0][0] if labels else None], is_known)
    for (start, end, has_colon), stop in zip(labels, [*(each[0] for each in labels[1:]), len(line)], strict=False):
        value = line[end:stop]
        lead = len(value) - len(value.lstrip(" #:_"))
        yield Entry(line[start:end], end + lead, max(end + lead, end + len(value.rstrip(" ,;|_"))), has_colon)


def _bare_labels(text: str, is_known: Callable[[str], bool]) -> Iterator[tuple[int, int, bool]]:
    """Yields the labels that have no colon. One stands at the start of the line, or after a value."""
    words = list(re.finditer(r"[^\s#]+|#", text))
    for at, word in enumerate(words):
        if at and not _is_value(words[at - 1][0]):
            continue
        run = list(itertools.takewhile(lambda each: not _is_value(each[0]), words[at : at + MAX_LABEL_WORDS]))
        known = [each.end() for each in run if is_known(text[word.start() : each.end()])]
        if known or not at:
            yield word.start(), known[-1] if known else run[-1].end() if run else word.start(), False


def _is_value(word: str) -> bool:
    return bool(re.search(r"[\d@]", word))
