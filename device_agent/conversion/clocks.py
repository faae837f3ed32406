"""Finds the times of day in a folded text."""

import re
from datetime import UTC, timedelta, timezone, tzinfo
from typing import NamedTuple

from dateutil import tz

from device_agent.conversion.mentions import RANGE, ends_with, pattern, without_overlaps
from device_agent.conversion.numerals import BELOW_100, ONES, SMALL, TEENS, TENS, read_whole


class Clock(NamedTuple):
    """A time of day in a text. The small hours of a night ("今晚一点") are more than a day after its date's start."""

    start: int
    end: int
    since_midnight: timedelta | None
    zone: tzinfo | None
    doubt: str | None


_PERIODS = {
    "am": r"凌晨|清晨|早晨|早上|上午|[今明昨][早晨]|早|morning|a\.?m",
    "noon": r"中午|正午|lunch",
    "pm": r"下午|午后|傍晚|afternoon|p\.?m",
    "night": r"[今明昨][晚夜]上?|晚上|晚间|夜里|夜间|深夜|半夜|午夜|晚|evening|(?:to)?night",
}
_PERIOD = {name: pattern(source) for name, source in _PERIODS.items()}
_CHINESE_PERIOD = "|".join(word for source in _PERIODS.values() for word in source.split("|") if not word.isascii())
_BEFORE = rf"(?:(?P<period>{_CHINESE_PERIOD})的?~)?"
_MARK = r"[ap](?:\.m\.|\.?m\b)"
_PART_OF_DAY = "(?:morning|afternoon|evening|night|tonight)"
_AFTER = rf"(?:~(?P<mark>{_MARK})| (?:in the|at|this|(?=tonight))~(?P<part>{_PART_OF_DAY})\b)?"
_HOUR = rf"(?P<hour>\d\d?(?!\d)|\b(?:{ONES}|ten|eleven|twelve)\b)"
_SPOKEN_MINUTE = rf"(?:[-\s](?P<minute>oh[-\s]{ONES}\b|(?={TENS}|{TEENS}){BELOW_100}|[0-5]\d\b))?"
_NO_DIGIT_BEFORE = r"(?<![\d$])(?<!\d[:.,/])"
_NO_NOUN_AFTER = (
    r"(?![\d%/]|[.,:]\d|-?~(?!(?:on|in|at|to|and|or|for|if|so|but|then|please|sharp|this|next|every|with|until"
    r"|today|tonight|tomorrow|[ap]\.?m|o'?clock|[a-z]{3,6}day)\b)[a-z])"
)
_CLOCKS = [
    pattern(source)
    for source in (
        # 15:30, 下午3:30, 3:30:15 pm
        rf"{_BEFORE}{_NO_DIGIT_BEFORE}(?P<hour>\d\d?):(?P<minute>\d\d)"
        rf"(?::(?P<second>\d\d(?:\.\d{{1,9}})?))?(?!\d){_AFTER}",
        # 下午三点半, 差五分三点, 15时30分; but not the 三 of 周三十点, or 一点五万
        rf"{_BEFORE}(?:差(?P<short>{SMALL}分?|一刻)钟?)?(?<![\d第百千])(?<!\d\.)(?!(?<=[周期拜])[一二三四五六])"
        rf"(?P<hour>{SMALL})~(?:点钟?|时(?![间候代期尚]))"
        rf"(?:~(?:(?P<fraction>半|[一三13]刻)|整|差(?P<short_after>一刻|{SMALL}分?)|过?(?P<minute>{SMALL})"
        rf"(?:~分(?!钟)(?:(?P<second>{SMALL})秒)?|(?<=[\d十零].|.十)(?![个人位块元号万])))"
        r"|(?![\d一二三四五六七八九][万亿%倍元米]|建议|意见|要求|[点儿]))",
        # half past three, ten to five
        rf"\b(?:(?:a )?(?P<fraction>half|quarter)|(?P<minute>\d\d?|{BELOW_100})(?P<unit> min(?:ute)?s?)?)"
        rf"[-\s](?P<direction>past|after|to|till|before)[-\s](?:{_HOUR}(?!:)|(?P<name>noon|midnight)){_AFTER}",
        # 3pm, 9.30am, seven thirty in the evening, five o'clock
        rf"{_NO_DIGIT_BEFORE}\b{_HOUR}(?:\.(?P<dotted>[0-5]\d)|{_SPOKEN_MINUTE})"
        rf"(?:~o'?\s?clock\b|(?=~{_MARK}| (?:in the|at|this|(?=tonight))~{_PART_OF_DAY})){_AFTER}",
        # 730am
        rf"{_NO_DIGIT_BEFORE}\b(?P<hour>\d\d?)(?P<minute>[0-5]\d)~(?P<mark>{_MARK})",
        # at 7
        r"(?:(?<=\bat\s)|(?<=\bby\s)|(?<=\buntil\s)|(?<=\baround\s)|(?<=alarm\sfor\s))"
        rf"{_HOUR}{_SPOKEN_MINUTE}{_NO_NOUN_AFTER}",
        # The start of a range: 3-5pm, 下午三到五点
        rf"{_NO_DIGIT_BEFORE}\b(?P<hour>\d\d?)(?={RANGE}\d\d?(?::\d\d)?~(?:{_MARK}|点))",
        rf"(?P<period>{_CHINESE_PERIOD})~(?P<hour>{SMALL})(?={RANGE}{SMALL}点)",
        r"\b(?:12~)?(?P<name>noon|midday|midnight)\b|(?P<chinese_name>中午|正午|午夜)",
    )
]
_REGIONS = {"e": "America/New_York", "c": "America/Chicago", "m": "America/Denver", "p": "America/Los_Angeles"}
_OFFSETS = {"cet": 1, "cest": 2, "jst": 9, "kst": 9, "hkt": 8, "sgt": 8, "aest": 10}
_ZONE = pattern(
    r"(?:~(?:utc|gmt)|(?P<bare>\s?(?=[-+]\d\d)))"
    r"(?P<sign>[-+])(?P<hours>0?\d|1[0-4])(?::?(?P<minutes>[0-5]\d))?(?![\d:])|(?P<utc>z|~(?:utc|gmt))\b"
    rf"|~\(?(?:(?P<region>[ecmp][sd]?t|eastern|central|pacific)|(?P<fixed>{'|'.join(_OFFSETS)})"
    r"|(?P<unknown>ist|bst|(?!(?:this|that|next|last|local|our|any|each|every|dinner|lunch|start|pickup)\b)"
    r"[a-z]{3,12} time))\b\)?"
)
_ZONE_BEFORE = pattern(r"(北京|香港|台北|东京|伦敦|纽约|美东|美西|美国|英国|日本)时间[^，。,;]{0,16}\Z")
_PERIOD_BEFORE = pattern(rf"\b({_PART_OF_DAY}),? (?:at |by |around |from )?\Z")
_PERIOD_AFTER = pattern(rf" (?:on )?(?:tomorrow|last|[a-z]{{3,6}}day) ({_PART_OF_DAY})\b")
_RANGE = pattern(RANGE)
_FRACTIONS = {"半": 30, "half": 30, "quarter": 15, "一刻": 15, "1刻": 15, "三刻": 45, "3刻": 45}
_NO_PERIOD = "the text does not say whether this is before or after noon"


def find_clocks(text: str) -> list[Clock]:
    """The times of day in a text. One end of a range takes a missing period ("pm") from the other end."""
    candidates = ((*match.span(), match) for regex in _CLOCKS for match in regex.finditer(text) if _is_a_time(match))
    found = [_read(match) for _, _, match in without_overlaps(candidates)]
    found = without_overlaps(found)  # An offset such as -05:00 looks like a time too.
    for index in range(1, len(found)):
        first, last = found[index - 1 : index + 1]
        if first.since_midnight is None or last.since_midnight is None:
            continue
        if _RANGE.fullmatch(text, first.end, last.start):
            gap = (last.since_midnight - first.since_midnight) % timedelta(hours=12)
            if last.doubt == _NO_PERIOD and not first.doubt:
                found[index] = last._replace(since_midnight=first.since_midnight + gap, doubt=None)
            elif not last.doubt and (first.doubt == _NO_PERIOD or text[first.start : first.end].isdigit()):
                found[index - 1] = first._replace(since_midnight=last.since_midnight - gap, doubt=None)
            elif first.since_midnight >= timedelta(hours=18) and last.since_midnight < timedelta(hours=12):
                found[index] = last._replace(since_midnight=last.since_midnight + timedelta(days=1))
            found[index - 1] = found[index - 1]._replace(zone=first.zone or last.zone)
    return found


def _is_a_time(match: re.Match[str]) -> bool:
    parts = match.groupdict()
    if parts.get("direction") in ("to", "till", "before", "after") and not (parts["fraction"] or parts["unit"]):
        # "3 to 5pm" is a range, but "ten to five" is a time.
        is_range = match.string.endswith("from ", 0, match.start())
        return not is_range and parts["minute"] in ("five", "ten", "twenty", "twenty-five", "twenty five")
    return match[0] not in ("一点", "一时", "早一点", "晚一点") or match.string.endswith(("到", "至"), 0, match.start())


def _minutes(words: str | None) -> int:
    return _FRACTIONS.get(words or "") or read_whole(re.sub(r"^oh[-\s]|分$", "", words or ""))


def _read(match: re.Match[str]) -> Clock:
    text, (start, end), parts = match.string, match.span(), match.groupdict()
    zone, doubt, end = _zone(text, start, end)
    minutes = _minutes(parts.get("fraction") or parts.get("minute") or parts.get("dotted"))
    second = parts.get("second") or "0"
    seconds = float(second) if second.isascii() else read_whole(second)
    if name := parts.get("name") or parts.get("chinese_name"):
        hour = 24 if name in ("midnight", "午夜") else 12
        doubt = doubt or ("this may mean any time around noon" if name == "中午" else None)
    else:
        hour = read_whole(parts["hour"])
        nearby = ends_with(_PERIOD_BEFORE, text, start) or _PERIOD_AFTER.match(text, end)
        words = parts.get("mark") or parts.get("period") or parts.get("part") or (nearby[1] if nearby else "")
        period = next((name for name, regex in _PERIOD.items() if regex.match(words)), None)
        if hour > 24 or minutes > 59 or seconds >= 60 or (period == "am" and hour > 12):
            return Clock(start, end, None, zone, "there is no such time of day")
        is_24_hour = ":" in match[0] and (len(parts["hour"]) == 2 or bool(parts.get("second")))
        if period or is_24_hour or not 1 <= hour <= 11:
            hour = _on_the_24_hour_clock(hour, period)
        else:
            hour, doubt = hour + 12 * (hour < 7), doubt or _NO_PERIOD
    if parts.get("direction") in ("to", "till", "before"):
        minutes = -minutes
    minutes -= _minutes(parts.get("short") or parts.get("short_after"))
    if text.startswith("多", end):
        doubt = doubt or "the text gives only an approximate time"
    return Clock(start, end, timedelta(hours=hour, minutes=minutes, seconds=seconds), zone, doubt)


def _on_the_24_hour_clock(hour: int, period: str | None) -> int:
    if period is None or hour > 12:
        return hour
    if period == "am":
        return hour % 12
    if period == "night" and hour % 12 < 5:
        return hour % 12 + 24
    return hour if period == "noon" and hour >= 10 else hour % 12 + 12


def _zone(text: str, start: int, end: int) -> tuple[tzinfo | None, str | None, int]:
    """The time zone that the text gives for a time, a doubt about it, and the new end of the mention."""
    unknown = "the text names a time zone that may be misread"
    if place := ends_with(_ZONE_BEFORE, text, start):
        is_china = place[1] in ("北京", "香港", "台北")
        return (timezone(timedelta(hours=8)), None, end) if is_china else (None, unknown, end)
    if not (match := _ZONE.match(text, end)):
        return None, None, end
    if match["sign"]:
        is_timestamp = text.count(":", start, end) == 2 or text.endswith("t", 0, start)
        if match["bare"] is not None and match["sign"] == "-" and not is_timestamp:
            return None, None, end  # 10:00-11:00 is a range.
        offset = timedelta(hours=int(match["hours"]), minutes=int(match["minutes"] or 0))
        return timezone(-offset if match["sign"] == "-" else offset), None, match.end()
    if match["fixed"]:
        return timezone(timedelta(hours=_OFFSETS[match["fixed"]])), None, match.end()
    if match["unknown"] or match["region"] == "cst":  # CST is also China Standard Time.
        return None, unknown, match.end()
    return UTC if match["utc"] else tz.gettz(_REGIONS[match["region"][0]]), None, match.end()
