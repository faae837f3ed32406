"""Finds where a text states a value, by its words alone. No model is asked, so no text can argue with the answer."""

import math
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from datetime import datetime
from decimal import Decimal
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from device_agent.conversion import Mention, find_mentions, matches
from device_agent.conversion.mentions import fold
from device_agent.tools.glossary import glosses, is_room
from maskwire.jsontools import jsontext
from maskwire.jsontools.lexer import scan

MAX_COPIED_CHARS = 200
MAX_STEMMED_CHARS = 1000  # of a description or a value

TextSpan = tuple[int, int]

_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_TERM = re.compile(rf"([{_UNSPACED}]+)|\d+|[A-Z]?[a-z]+(?![^\W\d_A-Z{_UNSPACED}])|[A-Z]+(?![a-z])|[^\W\d_{_UNSPACED}]+")
_ENDING = re.compile(r"(?<=\w{3})(?:ings?|ed|ies|es|e|y|s)$")
_STEM_LETTERS = 6
_COMMON_WORDS = """a about all an and any are as at based be by can certain could do does for from get give given has
have how i if in into is it its like me my need of one or our please should some specific specified such that the their
them then there these this to use used user using want was we what when where which who will with would you your
s whether"""
_CODE = re.compile(r"[a-z]{0,4}[ -]?\d[\d -]{2,30}\d")
_DIGITS = re.compile(r"\d+(?:\.\d+)?(?:e[+-]?\d+)?")
# A percentage as a fraction, and the usual changes of unit.
_FACTORS = (100, 1000, 60, 3600, 24, 12, 7)
_COUNTS = {  # the numbers that a word can stand for
    r"\b(?:every|each|once|single|annual(?:ly)?)\b|每": (1,),
    r"\b(?:twice|doubl\w+)\b": (2,),
    r"\bquarterly\b": (4,),
    r"\bweek\b": (7,),
    r"\bmonth(?:ly)?\b": (12, 30),
}
_MOMENTS = {
    "date": re.compile(r"\d{4}-\d\d-\d\d"),
    "time": re.compile(r"\d\d:\d\d(:\d\d)?"),
    "date-time": re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d.*"),
    "duration": re.compile(r"PT?\d.*"),
}


class Support(NamedTuple):
    """The share of a value that the text states, from 0 to 1, and the places where it does."""

    share: float = 0.0
    spans: tuple[TextSpan, ...] = ()


def terms(text: str) -> Iterator[tuple[str, TextSpan]]:
    """Yields the stem of each word, also inside a name such as `getWeather`. In Chinese, a term is two characters."""
    folded = fold(text)
    for match in _TERM.finditer(text):
        start, end = match.span()
        if match[1]:
            yield from (
                (folded[at : min(at + 2, end)], (at, min(at + 2, end))) for at in range(start, max(end - 1, start + 1))
            )
        elif (word := folded[start:end].casefold()) not in _COMMON:
            yield word if word.isdigit() else _ENDING.sub("", word)[:_STEM_LETTERS], (start, end)


def stems(text: str) -> set[str]:
    return set(_cached_stems(text[:MAX_STEMMED_CHARS]))


@lru_cache(4096)
def _cached_stems(text: str) -> frozenset[str]:
    """Each option of an argument is compared with all others."""
    return frozenset(term for term, _ in terms(text))


def overlap(some: Iterable[Sequence[Any]], others: Collection[TextSpan]) -> bool:
    """Returns whether any of two lists of spans share a character."""
    return any(each[0] < end and start < each[1] for each in some for start, end in others)


def moment_kind(value: Any) -> str | None:
    """Returns "date" or "time" for a string that has the shape of one."""
    return next((each for each in ("date", "time") if isinstance(value, str) and _MOMENTS[each].fullmatch(value)), None)


_COMMON = frozenset(_COMMON_WORDS.split())


class Evidence:
    """One text, indexed for the search of values. `latest` is where its last message starts."""

    def __init__(self, text: str, reference_time: datetime | None = None, latest: int = 0) -> None:
        self.text, self._folded, self._time, self._latest = text, fold(text), reference_time, latest
        self._mentions: dict[str, list[Mention]] = {}

    @cached_property
    def places(self) -> dict[str, list[TextSpan]]:
        """The places of each term."""
        found: dict[str, list[TextSpan]] = {}
        for term, span in terms(self.text):
            found.setdefault(term, []).append(span)
        for meaning, span in glosses(self._folded):
            for term in stems(meaning):
                if not any(span[0] <= start < span[1] for start, _ in found.setdefault(term, [])):
                    found[term].append(span)
        return found

    @cached_property
    def rooms(self) -> dict[str, TextSpan]:
        """The rooms that the text names, in English, each with its last place."""
        return {meaning: span for meaning, span in glosses(self._folded) if is_room(meaning)}

    @property
    def latest(self) -> str:
        return self.text[self._latest :]

    def is_latest(self, span: TextSpan) -> bool:
        return span[0] >= self._latest

    def mentions(self, target: str) -> list[Mention]:
        if target not in self._mentions:
            self._mentions[target] = find_mentions(self.text, target, self._time)
        return self._mentions[target]

    def of(self, value: Any) -> Support:
        """Returns the support for a string or a number. Other values have none."""
        if isinstance(value, str):
            return self._of_string(value)
        return self._of_number(value) if type(value) in (int, float, Decimal) else Support()

    def of_words(self, text: str) -> Support:
        """Returns the share of the terms of `text` that occur."""
        return self.of_terms(stems(text))

    def of_terms(self, wanted: Collection[str]) -> Support:
        found = [self.places[term] for term in wanted if term in self.places]
        return Support(len(found) / max(1, len(wanted)), tuple(sorted(span for spans in found for span in spans)))

    def _of_string(self, value: str) -> Support:
        if not (folded := fold(value).strip()):
            return Support()
        start, end = (r"(?<![a-z0-9])", r"(?![a-z0-9])")
        # A code or a phone number is the same with other separators.
        body = r"[ -]?".join(re.sub("[ -]", "", folded)) if _CODE.fullmatch(folded) else re.escape(folded)
        pattern = start * folded[0].isascii() + body + end * folded[-1].isascii()
        if spans := tuple(match.span() for match in re.finditer(pattern, self._folded)):
            return Support(1.0, spans)
        for target in (target for target, shape in _MOMENTS.items() if shape.fullmatch(value)):
            stated = [each for each in self.mentions(target) if matches(each.value, value, target)]
            if stated:
                return Support(1.0, tuple((each.start, each.end) for each in stated))
            if unsure := tuple((each.start, each.end) for each in self.mentions(target) if each.value is None):
                return Support(0.5, unsure)  # only the model can tell what it means
        if re.fullmatch("[A-Z]{3}", value):  # a code such as CAD starts as the name that it stands for
            names = re.finditer(rf"\b{value[0]}(?i:{value[1]})\w*", self.text)
            spans = tuple(match.span() for match in names if match[0].lower() not in _COMMON)
            return Support(0.75 * bool(spans), spans)
        return self._of_number(Decimal(folded)) if _DIGITS.fullmatch(folded) else self.of_words(value)

    def _of_number(self, value: float | Decimal) -> Support:
        stated = [(each.value, (each.start, each.end)) for each in self.mentions("number") if each.value is not None]
        negative = [span for number, span in stated if number < 0]
        digits = (match for match in _DIGITS.finditer(self._folded) if not overlap([match.span()], negative))
        stated += [(match[0], match.span()) for match in digits]
        # "Slows by 2" may be -2, but -2 is never 2.
        sizes = [(float(Decimal(number)), span) for number, span in stated]
        sizes += [(-size, span) for size, span in sizes if size > 0]
        for share, factors in ((1.0, (1,)), (0.75, (*_FACTORS, *(1 / each for each in _FACTORS)))):
            wanted = [float(Decimal(value)) * each for each in factors]
            if spans := {span for size, span in sizes if any(math.isclose(size, each) for each in wanted)}:
                return Support(share, tuple(sorted(spans)))
        words = (pattern for pattern, counts in _COUNTS.items() if value in counts)
        implied = tuple(match.span() for pattern in words for match in re.finditer(pattern, self._folded))
        return Support(0.75 * bool(implied), implied)

    def copier(self, is_string: bool, taken: Collection[TextSpan]) -> Callable[[bytes, bool], bool]:
        """Returns a test of whether a JSON text so far states only strings, or numbers, that begin outside `taken`."""

        def is_free(at: int) -> bool:
            return not any(start <= at < end for start, end in taken)

        if is_string:
            starts = {start for spans in self.places.values() for start, _ in spans if is_free(start)}
            allowed = [f'"{self._folded[start : start + MAX_COPIED_CHARS]}'.encode() for start in starts]
        else:
            numbers = (each for each in self.mentions("number") if each.value is not None and is_free(each.start))
            allowed = [jsontext.dumps(each.value).encode() + b" " for each in numbers]

        def fits(json: bytes, is_whole: bool) -> bool:
            for item in (match for match in scan(json) if match[0] not in b"[,]"):
                is_ended = is_whole or item.end() < len(json)
                text = item[0].lower().removesuffix(b'"' * bool(item["closed"])) + b" " * (is_ended and not is_string)
                if not any(each.startswith(text) for each in allowed):
                    return False
            return True

        return fits
