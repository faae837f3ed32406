"""Finds the days that a folded text names. Each rule is a pattern, and a function that computes its date."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, timedelta

from dateutil.parser import parserinfo
from dateutil.relativedelta import relativedelta

from device_agent.conversion.mentions import RANGE, Mention, ends_with, pattern, without_overlaps
from device_agent.conversion.numerals import CHINESE_DIGIT, NO_NUMERAL_BEFORE, ORDINAL, SMALL, read_whole

NEEDS_REFERENCE = "this depends on when the text was written: pass a reference time (reference_time)"
_NAMES = parserinfo()


class _NoDateError(Exception):
    """The words give no date, for the reason in the message."""


@dataclass(frozen=True)
class _Context:
    reference: date | None
    range_start: date | None  # The first day of the range that this mention ends.
    is_past: bool  # The clause seems to be in the past tense.

    @property
    def today(self) -> date:
        if self.reference is None:
            raise _NoDateError(NEEDS_REFERENCE)
        return self.reference


_Reading = tuple[date, str | None]
_Rule = Callable[[dict[str, str], _Context], _Reading]

_STEPS = {"今": 0, "本": 0, "这": 0, "当": 0, "明": 1, "后": 2, "昨": -1, "去": -1, "前": -2}
_STEPS |= {"this": 0, "next": 1, "last": -1}


def _steps(word: str) -> int:
    """How many days, weeks, months or years from now a word such as 下下, 大后 or "next" points."""
    if word[0] in "上下":
        return word.count("下") - word.count("上")
    steps = _STEPS[word.lstrip("大")]
    return steps + word.count("大") * (1 if steps > 0 else -1)


def _calendar_date(parts: dict[str, str], context: _Context) -> _Reading:
    month = _NAMES.month(parts["month"][:3]) or read_whole(parts["month"])
    day = read_whole(parts["day"])
    if year := parts.get("year"):
        if len(year) == 4:
            return date(read_whole(year), month, day), None
        return _in_nearest_century(read_whole(year), month, day, context), None
    if parts.get("years"):
        return date(context.today.year + _steps(parts["years"]), month, day), None
    date(2000, month, day)  # A leap year, so that this raises only for a day that no year has.
    if first := context.range_start:
        return date(first.year + ((month, day) < (first.month, first.day)), month, day), None
    today = context.today
    ahead = (month - today.month) * 30 + day - today.day
    if ahead < -270 and not context.is_past:
        return date(today.year + 1, month, day), None
    is_last_year = ahead > 330 or (ahead > 180 and context.is_past)
    is_unsure = ahead > 330 if not context.is_past else 0 < ahead <= 270 and is_last_year
    is_unsure |= ahead < -180 and not context.is_past
    return date(today.year - is_last_year, month, day), "the text does not say which year" if is_unsure else None


def _in_nearest_century(year: int, month: int, day: int, context: _Context) -> date:
    latest = (context.reference.year if context.reference else 2030) + 20
    return date(latest - (latest - year) % 100, month, day)


def _either_order(parts: dict[str, str], context: _Context) -> _Reading:
    month, day = parts["first"], parts["second"]
    if int(month) > 12 or (parts.get("mark") == "." and int(day) <= 12):
        month, day = day, month
    value, doubt = _calendar_date(parts | {"month": month, "day": day}, context)
    if int(day) <= 12 and int(day) != int(month):
        doubt = "the day and the month could be in either order"
    elif int(parts["first"]) > 12 and len(parts.get("year") or "") == 2:
        doubt = "the year could be the first number or the last"
    return value, doubt


def _day_of_month(parts: dict[str, str], context: _Context) -> _Reading:
    day = read_whole(parts["day"])
    if parts.get("months"):
        return (context.today + relativedelta(months=_steps(parts["months"]))).replace(day=day), None
    base = context.range_start or context.today
    if context.is_past and not context.range_start:
        months, is_sure = -(day > base.day), day <= base.day
    else:
        months, is_sure = day < base.day, day >= base.day or bool(context.range_start)
    return (base + relativedelta(months=months)).replace(day=day), None if is_sure else "the text names no month"


def _end_of_month(parts: dict[str, str], context: _Context) -> _Reading:
    if parts.get("month"):
        first, doubt = _calendar_date(parts | {"day": "28"}, context)
        return first + relativedelta(day=31), doubt
    return context.today + relativedelta(months=_steps(parts["months"] or "this"), day=31), None


def _near_day(parts: dict[str, str], context: _Context) -> _Reading:
    if word := parts.get("days"):
        return context.today + timedelta(_steps(word)), None
    steps = 1 if parts["word"].startswith(("tom", "tm")) else -1 if parts["word"].startswith(("yes", "last")) else 0
    return context.today + timedelta(steps * (2 if parts["twice"] else 1)), None


def _weekday_number(name: str) -> int:
    number = _NAMES.weekday(name[:3])
    return number if number is not None else 6 if name in "日天" else read_whole(name) - 1


def _weekday(parts: dict[str, str], context: _Context) -> _Reading:
    number, word = _weekday_number(parts["weekday"]), parts["weeks"] or parts.get("weeks_after")
    if context.range_start and not word:
        return context.range_start + relativedelta(days=1, weekday=number), None
    today = context.today
    in_this_week = today + timedelta(number - today.weekday())
    coming = today + relativedelta(weekday=number)
    latest = today + relativedelta(days=-7, weekday=number)
    if word == "coming":
        return today + relativedelta(days=1, weekday=number), None
    if word == "past":
        return latest, None
    if word and (word != "this" or parts.get("weeks_after") or parts.get("week")):
        value = in_this_week + timedelta(weeks=_steps(word))
        is_unsure = parts["weeks"] == "last" and not parts["week"] and value != latest
        return value, "this may also mean that day of the current week" if is_unsure else None
    if coming == today:
        return today, None if word else "this may mean today, or a week from today"
    if context.is_past:
        return latest, None if latest == in_this_week else "this may mean the last such day, or the next"
    return coming, None


_HOLIDAYS = {
    "元旦": (1, 1),
    "情人节": (2, 14),
    "劳动节": (5, 1),
    "国庆节": (10, 1),
    "平安夜": (12, 24),
    "圣诞节": (12, 25),
}
_HOLIDAYS |= {"new year's day": (1, 1), "valentine's day": (2, 14), "halloween": (10, 31), "christmas eve": (12, 24)}
_HOLIDAYS |= {"christmas day": (12, 25), "christmas": (12, 25), "new year's eve": (12, 31)}


def _holiday(parts: dict[str, str], context: _Context) -> _Reading:
    month, day = _HOLIDAYS[" ".join(parts["name"].split())]
    return _calendar_date(parts | {"month": str(month), "day": str(day)}, context)


def _no_single_day(parts: dict[str, str], context: _Context) -> _Reading:
    raise _NoDateError("the text names no single day")


def _lunar(parts: dict[str, str], context: _Context) -> _Reading:
    raise _NoDateError("dates of the lunar calendar are not converted")


_MONTH_NAME = r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?"
_MONTH_NAME += r"|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)(?![a-z])"
_MONTH = rf"(?P<month>{_MONTH_NAME})"
_DAY = rf"(?P<day>\d\d?(?:st|nd|rd|th)?(?![\da-z]|[:.]\d|\s?[ap]\.?m\b)|{ORDINAL})"
_YEAR = r"(?:(?:\.?,?~|-|/| of )(?P<year>(?:19|2[01])\d\d\b|(?<=[a-z][-/])\d\d\b)|,? (?P<years>next|last|this) year)?"
_CHINESE_YEAR = (
    rf"(?:(?:(?P<year>\d{{4}}|\d\d|{CHINESE_DIGIT}{{4}}|{CHINESE_DIGIT}{{2}})|(?P<years>[今明去前后]))~年的?~)?"
)
_WHICH = "(?:上{1,3}|下{1,3}|这|本)"
_WEEKDAY = r"(?P<weekday>(?:mon|tues|wednes|thurs|fri|satur|sun)day|mon|tues?|wed|thu(?:rs?)?|fri"
_WEEKDAY += r"|(?:(?<=on\s)|(?<=next\s)|(?<=this\s)|(?<=last\s))(?:sat|sun)|(?:sat|sun)(?=,?\s(?:\d|at\s\d)))\b"
_NOT_A_DAY = r"(?![线楼房门床桌位机店馆厅院车窗柜口台码球电元本]|[座站车出登航][位台厢口机站])"
_NO_DIGIT_BEFORE = r"(?<!\d)(?<!\d[-/.:])(?<![a-z]-)"

_CALENDAR_RULES: list[tuple[str, _Rule]] = [
    (rf"{_NO_DIGIT_BEFORE}(?P<year>[12]\d{{3}})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)(?!\d)[日号]?", _calendar_date),
    (
        rf"{_NO_DIGIT_BEFORE}(?P<first>\d\d?)(?P<mark>[-/.])(?P<second>\d\d?)(?P=mark)(?P<year>[12]\d{{3}}|\d\d)(?![-/.]?\d)",
        _either_order,
    ),
    (
        rf"(?<!\d){_CHINESE_YEAR}(?P<month>{SMALL})~月份?~(?P<day>{SMALL})(?:~[日号]|(?![\d十个元块万千百件次人天%点]))",
        _calendar_date,
    ),
    (rf"\b{_MONTH}(?:\.?~|-)(?:the )?{_DAY}{_YEAR}", _calendar_date),
    (
        rf"{_NO_DIGIT_BEFORE}\b(?:the )?(?P<day>\d\d?(?:st|nd|rd|th)?|{ORDINAL})(?: of |[-/]|~){_MONTH}{_YEAR}",
        _calendar_date,
    ),
]
_WEEKDAY_RULES: list[tuple[str, _Rule]] = [
    (
        rf"(?:(?P<weeks>{_WHICH})个?|(?<![\d一两三四]))(?:周|星期|礼拜)的?(?:周|星期|礼拜)?"
        rf"(?P<weekday>[一二三四五六日天]|[1-7](?![\d点:]))(?![次遍]|小时|天[^气])",
        _weekday,
    ),
    (
        rf"\b(?:(?:this )?(?P<weeks>next|last|this|coming|past) (?P<week>week,? (?:on )?)?)?{_WEEKDAY}"
        r"(?: (?:of )?(?P<weeks_after>next|last|this) week\b)?",
        _weekday,
    ),
]
_OTHER_RULES: list[tuple[str, _Rule]] = [
    (r"(?<![\w-])(?P<year>(?:19|20)\d\d)(?P<month>0[1-9]|1[0-2])(?P<day>[0-3]\d)(?![\w-])", _calendar_date),
    (rf"{_NO_DIGIT_BEFORE}(?P<month>\d\d?)[-/.](?P<day>\d\d?)[日号](?<![-]\d[日号])(?<![-]\d\d[日号])", _calendar_date),
    (rf"{_NO_DIGIT_BEFORE}(?P<first>[0-3]?\d)/(?P<second>[0-3]?\d)(?![\d/])", _either_order),
    (rf"(?P<months>{_WHICH}|当)个?月的?~(?P<day>{SMALL})~[日号]", _day_of_month),
    (
        rf"{NO_NUMERAL_BEFORE}(?<![路街道巷弄a-z])(?P<day>{SMALL})~(?:号|日(?![内后游]|[之以][内后])){_NOT_A_DAY}",
        _day_of_month,
    ),
    (
        rf"\b(?:the |(?<=on\s)(?=\d\d?[a-z]))(?P<day>\d\d?(?:st|nd|rd|th)|{ORDINAL})"
        r"(?: of (?:the month|(?P<months>next|last|this) month)\b"
        r"|(?![-\s]+(?!(?:at|and|or|to|for|in|by|from|until|through|please|if|but|so|is|works|around|with|i|we)\b)[a-z]))",
        _day_of_month,
    ),
    (rf"(?:(?P<months>{_WHICH})个?|(?<!\d){_CHINESE_YEAR}(?P<month>{SMALL}))?月[底末]", _end_of_month),
    (rf"\b(?:the )?(?:end|last day) of (?:(?:the|(?P<months>next|last|this)) month\b|{_MONTH}{_YEAR})", _end_of_month),
    (
        r"(?P<days>[今明昨](?=[天日儿早晚夜晨])|(?<![以之然最目提])大{0,2}[前后](?=天)|前(?=[日晚]))[天日儿早晚夜晨]",
        _near_day,
    ),
    (
        r"\b(?P<twice>(?:the )?day (?:after (?=tom)|before (?=yes)))?"
        r"(?P<word>today|tonight|tomorrow|tmrw?|yesterday|last night|this (?:morning|afternoon|evening))\b",
        _near_day,
    ),
    (rf"{_CHINESE_YEAR}(?P<name>{'|'.join(name for name in _HOLIDAYS if not name.isascii())})", _holiday),
    (rf"\b(?P<name>{'|'.join(filter(str.isascii, _HOLIDAYS))})\b{_YEAR}", _holiday),
    (
        rf"{_WHICH}个?(?:周末?|星期|礼拜|月[初中]?)|周末|(?<!\d){_CHINESE_YEAR}{SMALL}月(?:份|初|[上中下]旬)?"
        rf"|\b(?:next|last|this) (?:weekend|week|month|year)\b|\b{_MONTH_NAME},? (?:19|20)\d\d\b",
        _no_single_day,
    ),
    (
        rf"(?:[农阴]历~{SMALL}|(?:[农阴]历)?[正腊])月初?{SMALL}[日号]?|{SMALL}月初{SMALL}|春节|除夕|中秋节?|端午节?",
        _lunar,
    ),
]
_RULES = [(pattern(source), rule) for source, rule in _CALENDAR_RULES + _WEEKDAY_RULES + _OTHER_RULES]
CALENDAR_DATES = pattern(
    "|".join(re.sub(r"\(\?P<\w+>", "(?:", source).replace("(?P=mark)", "[-/.]") for source, _ in _CALENDAR_RULES)
)

_RANGE = pattern(rf"{RANGE}|~(?:and|or|和|或|、)~")
_BARE_RANGE_END = pattern(
    rf"{RANGE}(?P<day>\d\d?(?:st|nd|rd|th)?)(?![\da-z:/.-]\d|[\da-z]|~(?:[ap]\.?m\b|[点时月日号个天]))"
)
_BESIDE = pattern(r"[,，]?~\(?(?:the )?")
_PAST = pattern(
    r"\b(?:was|were|did|had|bought|paid|sent|came|went|got|made|since|(?:order|purchas|arriv|receiv|charg"
    r"|happen|plac|deliver|call|return|cancell?|stopp|crash|fail)ed)\b|(?<![为除好])了(?![解吗])|已经|[买收付下转订]的"
)
_CLAUSE_END = pattern(r"[,，。;!?\n]|\.\s")
_CHANGED_BEFORE = pattern(
    rf"(?:\b(?:every|each|(?:day|week|month)s? (?:before|after|from)|{ORDINAL}) |每个?月?的?|第.个|最后一个)\Z"
)
_CHANGED_AFTER = pattern(r"的?[前后](?:[一两三四五\d]{1,2})[天周]| (?:after next|before last)\b")


def find_days(text: str, today: date | None) -> list[Mention]:
    """The days that a text names, each with a `date` or None. Distances such as "in two days" are not included."""
    found: list[Mention] = []
    matches = without_overlaps((match, rule) for regex, rule in _RULES for match in regex.finditer(text))
    for index, (match, rule) in enumerate(matches):
        start, end = match.span()
        last = found[-1] if found else None
        range_start = last.value if last and _RANGE.fullmatch(text, last.end, start) else None
        context = _Context(today, range_start, _is_past(text, start, end))
        mention = Mention(start, end, *_apply(rule, match.groupdict(), context))
        if last and range_start and rule in (_day_of_month, _weekday):
            mention = mention._replace(doubt=mention.doubt or last.doubt)
        if ends_with(_CHANGED_BEFORE, text, start) or _CHANGED_AFTER.match(text, end):
            mention = mention._replace(doubt=mention.doubt or "the words around this date change which day is meant")
        if last and last.end == matches[index - 1][0].end() and _BESIDE.fullmatch(text, last.end, start):
            before, rule_before = matches[index - 1]
            if rule_before is _weekday and rule in (_calendar_date, _either_order, _day_of_month):
                mention = _with_weekday(mention, before)._replace(start=found.pop().start)
            elif rule is _weekday and rule_before in (_calendar_date, _either_order, _day_of_month, _near_day):
                mention = _with_weekday(found.pop(), match)._replace(end=end + text.startswith(")", end))
        found.append(mention)
        next_start = matches[index + 1][0].start() if index + 1 < len(matches) else len(text)
        if rule is _calendar_date and (bare := _BARE_RANGE_END.match(text, end)) and bare.end() <= next_start:
            value, doubt = _apply(_day_of_month, bare.groupdict(), _Context(None, mention.value, False))
            found.append(Mention(*bare.span("day"), value, mention.doubt or doubt))
    return found


def _apply(rule: _Rule, parts: dict[str, str], context: _Context) -> tuple[date | None, str | None]:
    try:
        return rule(parts, context)
    except _NoDateError as error:
        return None, str(error)
    except (ValueError, OverflowError):
        return None, "there is no such date"


def _is_past(text: str, start: int, end: int) -> bool:
    before, after = text[max(0, start - 40) : start], text[end : end + 20]
    return bool(_PAST.search(f"{_CLAUSE_END.split(before)[-1]} {_CLAUSE_END.split(after)[0]}"))


def _with_weekday(mention: Mention, weekday: re.Match[str]) -> Mention:
    """A date that stands beside its weekday, as in "Monday, Dec 28"."""
    if mention.value and mention.value.weekday() != _weekday_number(weekday["weekday"]):
        return mention._replace(doubt="the date does not fall on that day of the week")
    return mention
