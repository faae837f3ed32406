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
CHANGED_BY_CONTEXT = "the words around this date change which day is meant"
_LAST_OR_NEXT = "this may mean the last such day, or the next"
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


def _month_number(name: str) -> int:
    return _NAMES.month(name[:3]) or read_whole(name.replace("元", "一"))


def _calendar_date(parts: dict[str, str], context: _Context) -> _Reading:
    month, day = _month_number(parts["month"]), read_whole(parts["day"])
    if year := parts.get("year"):
        if len(year) == 4:
            return date(read_whole(year), month, day), None
        return _in_nearest_century(read_whole(year), month, day, context), None
    if parts.get("years"):
        return date(context.today.year + _steps(parts["years"]), month, day), None
    date(2000, month, day)  # A leap year, so that this raises only for a day that no year has.
    if first := context.range_start:
        # A day shortly before the first is a change of plan: "move it from March 5 to March 2".
        return date(first.year + (month < first.month - 1), month, day), None
    today = context.today
    days_ahead = (month - today.month) * 30 + day - today.day
    if context.is_past:
        years, is_sure = -(days_ahead > 180), not 0 < days_ahead <= 270
    else:
        years = (days_ahead < -270) - (days_ahead > 330)
        is_sure = -180 <= days_ahead <= 330 or years == 1
    return date(today.year + years, month, day), None if is_sure else "the text does not say which year"


def _month_and_day(parts: dict[str, str], context: _Context) -> _Reading:
    value, doubt = _calendar_date(parts, context)
    return value, doubt or (None if parts["suffix"] else "these digits may not be a date")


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
        months, is_sure = day < base.day, day >= base.day or (bool(context.range_start) and day < base.day - 15)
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
        value = context.range_start + relativedelta(days=1, weekday=number)
        is_sure = number > context.range_start.weekday() or (value - context.range_start).days < 5
        return value, None if is_sure else _LAST_OR_NEXT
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
        return latest, None if latest == in_this_week else _LAST_OR_NEXT
    # For a day of the next week, Chinese writers add 下 more often than not.
    return coming, None if coming == in_this_week or parts["weekday"].isascii() else _LAST_OR_NEXT


_HOLIDAYS = {"元旦": (1, 1), "情人节": (2, 14), "劳动节": (5, 1), "国庆节": (10, 1), "圣诞节": (12, 25)}
_HOLIDAYS |= {"平安夜": (12, 24), "christmas eve": (12, 24), "christmas day": (12, 25), "christmas": (12, 25)}
_HOLIDAYS |= {"new year's day": (1, 1), "valentine's day": (2, 14), "halloween": (10, 31), "new year's eve": (12, 31)}
_HOLIDAYS |= {"双十一": (11, 11), "双十二": (12, 12)}


def _holiday(parts: dict[str, str], context: _Context) -> _Reading:
    month, day = _HOLIDAYS[" ".join(parts["name"].split())]
    return _calendar_date(parts | {"month": str(month), "day": str(day)}, context)


def _no_single_day(parts: dict[str, str], context: _Context) -> _Reading:
    raise _NoDateError("the text names no single day")


def _moving_holiday(parts: dict[str, str], context: _Context) -> _Reading:
    raise _NoDateError("holidays whose date changes each year are not converted")


def _lunar(parts: dict[str, str], context: _Context) -> _Reading:
    raise _NoDateError("dates of the lunar calendar are not converted")


_MONTH_NAME = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|(?<!\bi\s)(?<!\bwe\s)(?<!\byou\s)may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)(?![a-z])"
)
_MONTH = rf"(?P<month>{_MONTH_NAME})"
_NTH = r"\d\d?(?:st|nd|rd|th)?"
_DAY = rf"(?P<day>{_NTH}(?![\da-z]|[:.]\d|\s?[ap]\.?m\b)|{ORDINAL})"
_YEAR = (
    r"(?:(?:\.?,?~'?|-|/| of )(?P<year>(?:19|2[01])\d\d\b|(?:(?<=[a-z][-/])|(?<='))\d\d\b)"
    r"|,? (?P<years>next|last|this) year)?"
)
_CHINESE_YEAR = rf"(?:(?:(?P<year>(?:\d\d){{1,2}}|(?:{CHINESE_DIGIT}{{2}}){{1,2}})|(?P<years>[今明去前后]))~年的?~)?"
_WHICH = "(?:上{1,3}|下{1,3}|这|本)"
_WEEKDAY = (
    r"(?P<weekday>(?:mon|tues|wednes|thurs|fri|satur|sun)day|mon|tues?|wed|thu(?:rs?)?|fri"
    r"|(?:(?<=on\s)|(?<=next\s)|(?<=this\s)|(?<=last\s))(?:sat|sun)|(?:sat|sun)(?=,?\s(?:\d|at\s\d)))\b"
)
_DAY_SUFFIX = r"~(?:号|日(?![内后游元]|[之以][内后]))(?![线楼房门床桌位机店馆厅院车窗柜口台码球座]|电池)"
_NO_DIGIT_BEFORE = r"(?<!\d)(?<!\d[-/.:])(?<![a-z]-)"
_NO_NOUN_AFTER = r"(?![-\s]+(?!(?:at|and|or|to|for|in|by|from|until|through|please|if|but|so|is|works|i|we)\b)[a-z])"

# Dates with a month and a day. Their digits are not amounts.
_CALENDAR_RULES: dict[str, _Rule] = {
    # 2026/12/28
    rf"{_NO_DIGIT_BEFORE}(?P<year>[12]\d{{3}})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)(?!\d)[日号]?": _calendar_date,
    # 28.12.2026, 12/28/26
    rf"{_NO_DIGIT_BEFORE}(?P<first>\d\d?)(?P<mark>[-/.])(?P<second>\d\d?)[-/.]"
    r"(?P<year>[12]\d{3}|\d\d)(?![-/.]?\d)": _either_order,
    # 明年3月5号
    rf"(?<!\d){_CHINESE_YEAR}(?P<month>{SMALL}|元)~月份?~(?P<day>{SMALL})"
    r"(?:~[日号]|(?![\d十个元块万千百件次人天%点]))": _calendar_date,
    # Dec 28, 2026
    rf"\b{_MONTH}(?:\.?~|-)(?:the )?{_DAY}{_YEAR}": _calendar_date,
    # the 28th of December
    rf"(?<!\d[/.:])(?<![a-z]-)\b(?:the )?(?P<day>{_NTH}|{ORDINAL})(?: of |[-/]|~){_MONTH}{_YEAR}": _calendar_date,
}
_OTHER_RULES: dict[str, _Rule] = {
    # The first day of "5-8 March".
    rf"{_NO_DIGIT_BEFORE}\b(?P<day>{_NTH})(?={RANGE}{_NTH} (?:of )?{_MONTH}{_YEAR})": _calendar_date,
    # 20261228
    r"(?<![\w-])(?P<year>(?:19|20)\d\d)(?P<month>0[1-9]|1[0-2])(?P<day>[0-3]\d)(?![\w-])": _calendar_date,
    # 12.28号, 12-28
    rf"{_NO_DIGIT_BEFORE}(?<![$¥€£a-z])(?P<month>0?[1-9]|1[0-2])(?:[./]|-(?=\d\d(?![日号])))"
    r"(?P<day>[0-2]?[1-9]|[123]0|31)"
    r"(?:(?P<suffix>[日号])|(?<!/\d)(?<!/\d\d)(?![-/.:]?\d|~[a-z%元块万个天小分]))": _month_and_day,
    # 12/28
    rf"{_NO_DIGIT_BEFORE}(?P<first>[0-3]?\d)/(?P<second>[0-3]?\d)(?![\d/])": _either_order,
    # 下周五
    rf"(?:(?P<weeks>{_WHICH})个?|(?<![\d一两三四])|(?<=[周期拜].))(?:周|星期|礼拜)的?(?:周|星期|礼拜)?"
    r"(?P<weekday>[一二三四五六日]|天(?!气)|[1-7](?![\d点:]))(?![次遍]|小时)": _weekday,
    # next Friday, Friday next week
    rf"\b(?:(?:this )?(?P<weeks>next|last|this|coming|past) (?P<week>week,? (?:on )?)?)?{_WEEKDAY}"
    r"(?: (?:of )?(?P<weeks_after>next|last|this) week\b)?": _weekday,
    # 上个月3号
    rf"(?P<months>{_WHICH}|当)个?月的?~(?P<day>{SMALL})(?:~[日号]|(?={RANGE}{SMALL}[日号]))": _day_of_month,
    # 5号, and the first day of 3到5号
    rf"{NO_NUMERAL_BEFORE}(?<![路街道巷弄a-z])(?P<day>{SMALL})(?:{_DAY_SUFFIX}|(?={RANGE}{SMALL}{_DAY_SUFFIX}))": (
        _day_of_month
    ),
    # the 5th, the first of next month
    r"\b(?:the (?!(?:first|second|third) (?:to|and|or|is|i|we|in|for)\b)|(?:(?<=on\s)|(?<=day\s))(?=\d))"
    rf"(?P<day>\d\d?(?:st|nd|rd|th)|{ORDINAL})"
    rf"(?: of (?:the|(?P<months>next|last|this)) month\b|{_NO_NOUN_AFTER})": _day_of_month,
    # 月底, the end of March
    rf"(?:(?P<months>{_WHICH})个?|(?<!\d){_CHINESE_YEAR}(?P<month>{SMALL}))?月(?:[底末]|的?最后一天)": _end_of_month,
    rf"\b(?:the )?(?:end|last day) of (?:(?:the|(?P<months>next|last|this)) month\b|{_MONTH}{_YEAR})": _end_of_month,
    # 明天, 大后天, 昨晚
    r"(?P<days>(?<![如说证聪])[今明昨]|(?<![以之然最目提])(?:大{0,2}[前后](?=天)|前(?=[日晚])))"
    "[天日儿早晚夜晨]": _near_day,
    r"\b(?P<twice>(?:the )?day (?:after (?=tom)|before (?=yes)))?"
    r"(?P<word>today|tonight|tomorrow|tmrw?|yesterday|last night|this (?:morning|afternoon|evening))\b": _near_day,
    rf"{_CHINESE_YEAR}(?P<name>{'|'.join(name for name in _HOLIDAYS if not name.isascii())})": _holiday,
    rf"\b(?P<name>{'|'.join(filter(str.isascii, _HOLIDAYS))})\b{_YEAR}": _holiday,
    # 下周, 三月初, next month, May 2026
    rf"{_WHICH}个?(?:周末?|星期|礼拜|月[初中]?)|周末|(?<!\d){_CHINESE_YEAR}{SMALL}月(?:份|初|[上中下]旬)?"
    rf"|\b(?:next|last|this) (?:weekend|week|month|year)\b|\b{_MONTH_NAME},? (?:19|20)\d\d\b": _no_single_day,
    r"[今明去前]?年[底初末](?!级|中)|[前过]几天|\bthe other day\b": _no_single_day,
    r"清明节|母亲节|父亲节|感恩节|\b(?:easter|thanksgiving|black friday|good friday)\b": _moving_holiday,
    rf"(?:[农阴]历~{SMALL}|(?:[农阴]历)?[正腊])月初?{SMALL}[日号]?|{SMALL}月初{SMALL}"
    "|春节|除夕|中秋节?|端午节?|元宵节|七夕|重阳节": _lunar,
}
_RULES = {pattern(source): rule for source, rule in (_CALENDAR_RULES | _OTHER_RULES).items()}
CALENDAR_DATES = pattern(re.sub(r"\(\?P<\w+>", "(?:", "|".join(_CALENDAR_RULES)))

_RANGE = pattern(rf"{RANGE}|~(?:and|or|和|或|、)~")
_BARE_RANGE_END = pattern(rf"{RANGE}(?P<day>{_NTH})(?![:/.-]\d|[\da-z]|~(?:[ap]\.?m\b|[点时月日号个天]))")
_YEAR_AT_RANGE_END = pattern(rf"{RANGE}(?:{_MONTH} )?{_NTH}(?: (?P<month_after>{_MONTH_NAME}))?,? (?P<year>\d{{4}})\b")
_BESIDE = pattern(r"[,，]?~\(?(?:the )?")
_PAST = pattern(
    r"(?<!\bbe\s)(?<!\bit\s)\b(?:paid|sent|made|(?:charg|plac|deliver|call|return|cancell?)ed)\b"
    r"|\b(?:was|were|did|had|bought|came|went|got|since|(?:order|purchas|arriv|receiv|happen|stopp|crash|fail)ed)\b"
    r"|(?<![为除好])了(?![解吗])|已经|[买收付下转订]的"
)
_DEADLINE = pattern(
    r"\b(?:for|by|until|till|before|to|due(?: on)?) (?:the )?\Z|(?:[改推延定约调]到|[改换]成|[改定]在)\Z"
)
_CLAUSE_END = pattern(r"[,，。;!?\n]|\.\s")
_CHANGED_BEFORE = pattern(
    rf"(?:\b(?:every|each|(?:day|week|month)s? (?:before|after|from)|{ORDINAL}) |每个?月?的?|第.个|最后一个)\Z"
)
_CHANGED_AFTER = pattern(r"的?[前后][一两三四五\d]{1,2}[天周]| (?:after next|before last)\b")


def find_days(text: str, today: date | None) -> list[Mention]:
    """The days that a text names, each with a `date` or None. Distances such as "in two days" are not included."""
    found: list[Mention] = []
    matches = without_overlaps((*match.span(), match) for regex in _RULES for match in regex.finditer(text))
    for index, (start, end, match) in enumerate(matches):
        rule, last = _RULES[match.re], found[-1] if found else None
        mention = _read(match, last if last and _RANGE.fullmatch(text, last.end, start) else None, today)
        if last and _BESIDE.fullmatch(text, last.end, start):
            before = matches[index - 1][2]
            if _RULES[before.re] is _weekday and rule in (_calendar_date, _either_order, _day_of_month):
                mention = _with_weekday(mention, before)._replace(start=found.pop().start)
            elif rule is _weekday and _RULES[before.re] in (_calendar_date, _either_order, _day_of_month, _near_day):
                mention = _with_weekday(found.pop(), match)._replace(end=end + text.startswith(")", end))
        found.append(mention)
        next_start = matches[index + 1][0] if index + 1 < len(matches) else len(text)
        if rule is _calendar_date and (bare := _BARE_RANGE_END.match(text, end)) and bare.end() <= next_start:
            value, doubt = _apply(_day_of_month, bare.groupdict(), _Context(None, mention.value, False))
            found.append(Mention(*bare.span("day"), value, mention.doubt or doubt))
    return found


def _read(match: re.Match[str], range_start: Mention | None, today: date | None) -> Mention:
    text, (start, end), rule, parts = match.string, match.span(), _RULES[match.re], match.groupdict()
    if rule is _calendar_date and not parts["year"] and (rest := _YEAR_AT_RANGE_END.match(text, end)):
        last_month = rest["month"] or rest["month_after"] or parts["month"]
        parts["year"] = str(int(rest["year"]) - (_month_number(parts["month"]) > _month_number(last_month)))
    context = _Context(today, range_start.value if range_start else None, _is_past(text, start, end))
    value, doubt = _apply(rule, parts, context)
    if range_start and range_start.value and not any(map(parts.get, ("year", "years", "months", "weeks"))):
        doubt = doubt or range_start.doubt
    if ends_with(_CHANGED_BEFORE, text, start) or _CHANGED_AFTER.match(text, end):
        doubt = doubt or CHANGED_BY_CONTEXT
    return Mention(start, end, value, doubt)


def _apply(rule: _Rule, parts: dict[str, str], context: _Context) -> tuple[date | None, str | None]:
    try:
        return rule(parts, context)
    except _NoDateError as error:
        return None, str(error)
    except (ValueError, OverflowError):
        return None, "there is no such date"


def _is_past(text: str, start: int, end: int) -> bool:
    # In "I ordered it for Monday" and 订了周一的票, the tense says nothing about the day.
    if ends_with(_DEADLINE, text, start) or text.startswith(("的", "前", "之前"), end):
        return False
    before, after = text[max(0, start - 40) : start], text[end : end + 20]
    return bool(_PAST.search(f"{_CLAUSE_END.split(before)[-1]} {_CLAUSE_END.split(after)[0]}"))


def _with_weekday(mention: Mention, weekday: re.Match[str]) -> Mention:
    """A date that stands beside its weekday, as in "Monday, Dec 28"."""
    if mention.value and mention.value.weekday() != _weekday_number(weekday["weekday"]):
        return mention._replace(doubt="the date does not fall on that day of the week")
    return mention
