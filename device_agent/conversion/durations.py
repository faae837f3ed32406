"""Finds lengths of time in a folded text, and writes them as RFC 3339 durations."""

from fractions import Fraction
from typing import NamedTuple

from device_agent.conversion.mentions import Mention, ends_with, pattern
from device_agent.conversion.numerals import CHINESE_DIGIT, ENGLISH, NO_NUMERAL_BEFORE, read_numeral

_SPELLINGS = {
    "years": r"年|(?:years?|yrs?)\b",
    "quarters": r"季度",
    "months": r"(?<=[个半])月|(?:months?|mos?)\b",
    "fortnights": r"fortnights?\b",
    "weeks": r"周(?![年岁])|星期|礼拜|(?:weeks?|wks?)\b",
    "workdays": r"工作[日天]|(?:business|working) days?\b",
    "nights": r"晚(?![上点])|nights?\b",
    "days": r"天(?!气)|日(?=[内后]|[之以][内后])|days?\b|(?<=\d)d(?![a-z])",
    "hours": r"小时|钟头|(?:hours?|hrs?|h)(?![a-z])",
    "quarter_hours": r"刻钟",
    "minutes": r"分钟|分(?=\d\d?秒|[一二三四五六七八九十零]{1,3}秒|半)"
    r"|(?:minutes?|mins?)(?![a-z])|(?<=\d)m(?=\s?\d\d?s\b)",
    "seconds": r"秒钟?|(?:seconds|second(?!(?<=\ba\ssecond)\s[a-z])|secs?)\b|(?<=\d)(?<!\d{4})s\b",
}
_MULTIPLES = {"quarters": ("months", 3), "fortnights": ("weeks", 2), "quarter_hours": ("minutes", 15)}
_NEARLY_DAYS = {"workdays": "working days depend on a calendar of holidays", "nights": "nights are counted as days"}
_CARRIES = {
    "years": ("months", 12),
    "months": ("days", 30),
    "weeks": ("days", 7),
    "days": ("hours", 24),
    "hours": ("minutes", 60),
    "minutes": ("seconds", 60),
}
_ORDER = [*_CARRIES, "seconds"]
_PART = pattern(
    rf"(?:(?P<quarters_of>\b(?:a |three[-\s])?quarters?(?: of)?(?: an)?(?=[-\s]hour))"
    rf"|(?P<half>半|\b(?:a )?half(?: an?\b)?)|(?P<couple>\ba couple(?: of)?)|(?P<few>\b(?:a few|several)|[几数])"
    rf"|(?P<over>\b(?:\d{{1,3}}\s)?[1-3]/[24])"
    rf"|(?P<count>{NO_NUMERAL_BEFORE}(?:(?<![a-gi-ln-z])\d{{1,9}}(?:,\d{{3}}){{0,2}}(?:\.\d{{1,9}})?"
    rf"|(?:{CHINESE_DIGIT}|[十百千万]){{1,12}}(?:点{CHINESE_DIGIT}{{1,3}})?)|{ENGLISH}|\ban?(?=\s)))"
    rf"(?P<more>[多几来余])?~(?:个(?P<more_after>多)?)?(?P<and_half>半|and a half)?-?~"
    rf"(?:{'|'.join(f'(?P<{unit}>{spelling})' for unit, spelling in _SPELLINGS.items())})"
    rf"(?P<half_after>半(?!小时|个)钟?| and a half\b)?"
)
_MINUTES_AFTER_HOURS = pattern(r"零?~(\d\d?|[一二三四五六七八九十]{1,3})(?:分(?!钟)|m\b|(?<=h\d\d)\b)")
_BETWEEN_PARTS = pattern(r",?~(?:and|零|又)?~")
_IN_A_RANGE = pattern(r"(?:\d|[一二两三四五六七八九十]|\b(?:one|two|three|four|five))~(?:-|\x7e|到|至|to|or)~\Z")
_NO_LENGTH = pattern(r"(?:\b(?:once|twice|times|per)|[上下这本]个?|[点时:月周]|星期)~\Z")
_DATE_YEAR = pattern(rf"(?:(?:19|20)\d\d|{CHINESE_DIGIT}{{4}})~年|\d\d年\d\d?月")
_ISO = pattern(r"\bp(?=t?\d)(?:\d{1,9}[ymwd]){0,3}(?:t(?:\d{1,9}[hms]){1,3})?\b")


class Length(NamedTuple):
    """A length of time in a text, as the amount of each unit. `amounts` is empty if it cannot be computed."""

    start: int
    end: int
    amounts: dict[str, Fraction]
    doubt: str | None


def find_lengths(text: str) -> list[Length]:
    """The lengths of time in a text. Parts such as "1 hour and 30 minutes" are joined, and fractions carried down."""
    found: list[Length] = []
    for match in _PART.finditer(text):
        start, end = match.span()
        unit = next(unit for unit in _SPELLINGS if match[unit])
        is_rate_or_date = match["count"] in ("a", "an") or match[unit] in ("分", "日", "周", "晚")
        if _DATE_YEAR.match(text, start) or (found and start < found[-1].end):
            continue
        is_joined = bool(found and found[-1].amounts and _BETWEEN_PARTS.fullmatch(text, found[-1].end, start))
        if is_rate_or_date and not is_joined and ends_with(_NO_LENGTH, text, start):
            continue
        doubt = None
        if unit in _NEARLY_DAYS:
            unit, doubt = "days", _NEARLY_DAYS[unit]
        if match["more"] or match["more_after"] or ends_with(_IN_A_RANGE, text, start):
            doubt = "the text gives only an approximate length of time"
        unit, multiple = _MULTIPLES.get(unit, (unit, 1))
        try:
            amounts = {unit: _count(match.groupdict()) * multiple}
        except ValueError:
            found.append(Length(start, end, {}, "the text gives no single, exact length of time"))
            continue
        if unit == "hours" and (minutes := _MINUTES_AFTER_HOURS.match(text, end)):
            try:
                end, amounts["minutes"] = minutes.end(), read_numeral(minutes[1])
            except ValueError:
                doubt = "the text gives only an approximate length of time"
        if is_joined and max(map(_ORDER.index, found[-1].amounts)) < _ORDER.index(unit):
            first = found.pop()
            start, amounts, doubt = first.start, first.amounts | amounts, first.doubt or doubt
        found.append(Length(start, end, amounts, doubt))
    return [_carried(length) for length in found]


def _count(groups: dict[str, str]) -> Fraction:
    count = groups["count"] or ""
    if groups["few"] or (len(count) == 2 and not count.isascii() and not set(count) & set("十百千万零")):
        raise ValueError("几天 and 三四天 give no exact number")
    if groups["quarters_of"]:
        return Fraction(3 if "three" in groups["quarters_of"] else 1, 4)
    if groups["over"]:
        return sum(map(Fraction, groups["over"].split()), Fraction())
    whole = read_numeral(count) if count else Fraction(2 if groups["couple"] else 0)
    return whole + (Fraction(1, 2) if groups["half"] or groups["and_half"] or groups["half_after"] else 0)


def _carried(length: Length) -> Length:
    amounts, doubt = dict(length.amounts), length.doubt
    for unit, (smaller, size) in _CARRIES.items():
        if part := amounts.get(unit, Fraction()) % 1:
            amounts[unit] -= part
            amounts[smaller] = amounts.get(smaller, 0) + part * size
            if unit == "months":
                doubt = doubt or "a part of a month has no exact length"
    if amounts.get("seconds", 0) % 1:
        return length._replace(amounts={}, doubt="a duration holds only whole seconds")
    return length._replace(amounts=amounts, doubt=doubt)


def find_durations(text: str) -> list[Mention]:
    """The durations of a text, in the units that it uses: "90 minutes" is PT90M."""
    found = [Mention(*match.span(), match[0].upper()) for match in _ISO.finditer(text) if len(match[0]) > 1]
    taken = {position for mention in found for position in range(mention.start, mention.end)}
    lengths = (length for length in find_lengths(text) if length.start not in taken)
    found += [Mention(start, end, _written(amounts) if amounts else None, why) for start, end, amounts, why in lengths]
    return sorted(found, key=lambda mention: mention.start)


def _written(amounts: dict[str, Fraction]) -> str:
    # RFC 3339 lets weeks stand only alone, and allows no gap between the units of a part: PT1H0M5S.
    stated = {unit: amount for unit, amount in amounts.items() if amount} or amounts
    if set(stated) == {"weeks"}:
        return f"P{stated['weeks']}W"
    if "weeks" in stated:
        stated = stated | {"days": stated.get("days", 0) + 7 * stated["weeks"]}
    parts = []
    for units in (("years", "months", "days"), ("hours", "minutes", "seconds")):
        used = [index for index, unit in enumerate(units) if unit in stated]
        written = units[used[0] : used[-1] + 1] if used else ()
        parts.append("".join(f"{stated.get(unit, 0)}{unit[0].upper()}" for unit in written))
    return f"P{parts[0]}T{parts[1]}".removesuffix("T")
