"""Splits a printed line into labels and values, and says how well a label names a field."""

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from enum import IntEnum
from functools import lru_cache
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
    "city": "town",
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
_PIECE = re.compile(r"[^\s#]+|#")
_DIGIT = re.compile(r"[\d@]")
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
    is_set_apart: bool  # by a colon or a wide gap


@lru_cache(4096)
def terms(text: str) -> frozenset[str]:
    """Returns the words that carry the meaning of a label or a name, each in its usual wording."""
    words = " ".join(_WORD.findall(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).lower()))
    words = _SYNONYM.sub(lambda match: [*_SYNONYMS][(match.lastindex or 1) - 1], words)
    kept = {word for word in words.split() if word not in _FILLERS} or {*words.split()} & {"amount", "value", "type"}
    return frozenset(re.sub(r"(?<=\w\w[^s])s$", "", word) for word in kept)


class Wording:
    """The words that a schema has for one field."""

    def __init__(self, node: FieldNode) -> None:
        names = [step for step in node.path if step] or [""]
        self.name = terms(names[-1])
        if self.name <= _GENERIC:
            self.name |= terms(" ".join(names[-2:]))
        self.description = _ASIDE.split(node.description)[0].strip()
        self.words = self.name | terms(" ".join(names)) | terms(self.description)
        if not self.name:
            self.name = terms(self.description) or frozenset([""])
        self.is_numeric = node.kind == "converted" and node.target in ("integer", "number")

    def fit(self, label: str) -> Fit:
        words = terms(label)
        if not words & self.words:
            return Fit.NONE
        harmless = {"name"} | (_PAPERS if self.name <= {"date", "time", "total"} else set())
        if words & {"phone", "email", "fax"}:  # "tax number" is not the tax, but "phone number" is the phone
            harmless |= {"number", "address"}
        own, telling = self.name - _GENERIC, words - _GENERIC
        if words - self.words - harmless:
            return Fit.PARTLY if telling & self.words or self.name <= words else Fit.NONE
        if self.name <= words or (own and own <= words and not self.name & {"date", "time"}):
            return Fit.NAMED
        # A label may use other words than the name, but may not leave out one such as "last" or "birth".
        is_reworded = telling and not telling & own
        is_shortened = (telling or words <= self.name) and self.name - words <= _PAPERS | _GENERIC
        return Fit.DESCRIBED if is_reworded or is_shortened else Fit.PARTLY


def is_paper_name(text: str) -> bool:
    """Returns whether a heading says what kind of paper this is, or only greets the reader."""
    return bool(terms(text) & {*_PAPERS, "welcome", "thank", "copy", "statement", "application", "registration"})


def entries(line: str, wordings: Sequence[Wording]) -> Iterator[Entry]:
    """Yields the line's entries. A label ends in a colon, or else is known from `wordings`, or else starts the line."""

    def is_known(label: str) -> bool:
        return any(wording.fit(label) >= Fit.DESCRIBED for wording in wordings)

    labels: list[tuple[int, int, bool]] = []
    for colon in _COLON.finditer(line):
        words = list(_PIECE.finditer(line, labels[-1][1] if labels else 0, colon.start()))
        first = max((at for at in range(1, len(words)) if _may_start(line, words[at - 1])), default=0)
        starts = [word.start() for word in words[first:]]
        if labels and not first and starts and line[starts[0] - 1] != "\t":  # a value, and then the next label
            starts = [start for start in starts[1:] if is_known(line[start : colon.start()])] or starts[-1:]
        if starts:
            labels.append((starts[0], colon.end(), True))
    labels[:0] = _bare_labels(line[: labels[0][0] if labels else None], is_known)
    for (start, end, has_colon), stop in zip(labels, [*(each[0] for each in labels[1:]), len(line)], strict=False):
        value = line[end:stop]
        lead, length = len(value) - len(value.lstrip(" \t#:_")), len(value.rstrip(" \t,;|_"))
        is_set_apart = has_colon or value.startswith("\t")
        yield Entry(line[start:end], end + lead, end + max(lead, length), has_colon, is_set_apart)


def _bare_labels(text: str, is_known: Callable[[str], bool]) -> Iterator[tuple[int, int, bool]]:
    """Yields the labels that have no colon. One stands at the start of the line, or after a value."""
    words, free = list(_PIECE.finditer(text)), 0
    for at, word in enumerate(words):
        if at and not (word.start() > free and _may_start(text, words[at - 1])):
            continue
        cell_end = (text + "\t").index("\t", word.start())
        run = [each for each in words[at : at + MAX_LABEL_WORDS] if each.end() <= cell_end]
        ends = [each.end() for each in itertools.takewhile(lambda each: not _DIGIT.search(each[0]), run)]
        known = [end for end in ends if is_known(text[word.start() : end])]
        if known or not at:
            # A cell of words, with a cell after it, is one label.
            end = cell_end if cell_end in ends and cell_end < len(text.rstrip()) else (known or ends or [0])[-1]
            free = end + 1
            yield word.start() if end else 0, end, False


def _may_start(line: str, previous: re.Match[str]) -> bool:
    """Returns whether a label may follow a word: it must end a cell or be a value. A rate is part of a label."""
    return line[previous.end()] == "\t" or (bool(_DIGIT.search(previous[0])) and "%" not in previous[0])
