"""Puts days, times of day and distances from now together, as RFC 3339 dates, times and date-times."""

from bisect import bisect_left
from collections.abc import Iterator
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from fractions import Fraction
from typing import Any

from dateutil import tz
from dateutil.relativedelta import relativedelta

from device_agent.conversion.clocks import Clock, find_clocks
from device_agent.conversion.days import CHANGED_BY_CONTEXT, NEEDS_REFERENCE, find_days
from device_agent.conversion.durations import find_lengths
from device_agent.conversion.mentions import Mention, ends_with, pattern, without_overlaps

_FROM_NOW_BEFORE = pattern(r"(?:\b(?:in|within) (?:about |\d\d?~(?:-|to|or)~)?|(?<![不超经通难错])再?过)\Z")
_FROM_NOW_AFTER = pattern(r"[之以]?[后内]| (?:later|from (?:now|today))\b|(?P<back>[之以]?前| ago\b)")
_NOW = pattern(r"\b(?:right )?now\b|现在|此刻")
_FROM_A_DAY = pattern(r" (?:after|from|(?P<back>before)) ")
_PART_OF_DAY = pattern(r" (?:in the )?(?:morning|afternoon|evening|night)\b")
_DAY_THEN_CLOCK = pattern(rf"t|(?:{_PART_OF_DAY.pattern}|的|晚上|夜里|上)?[,，]?~(?:at|@|by|around|from|-)?~")
_NIGHT = pattern("night|晚|夜")
_CLOCK_THEN_DAY = pattern(r",?~(?:on )?")
_SAME_CLAUSE = pattern(r"[^,，。.;!?\n]{0,60}")
_CLOCK_UNITS = {"hours", "minutes", "seconds"}
_OUT_OF_RANGE = "this is outside the years 1 to 9999"


def find_dates(text: str, reference: datetime | None) -> list[Mention]:
    """The dates of a text, such as 2026-12-28."""
    hours_away = map(_as_day, _distances(text, reference, of_days=False))
    return _written(without_overlaps([*_days(text, reference), *hours_away]))


def find_times(text: str, reference: datetime | None) -> list[Mention]:
    """The times of day of a text, such as 15:30:00+08:00."""
    days, clocks = _days(text, reference), find_clocks(text)
    today = (reference or datetime.now()).date()
    found = []
    for clock in clocks:
        day, _ = _day_of(clock, days, text)  # The offset depends on the day, where clocks change in summer.
        found.append(_combined(day.value if day and day.value else today, clock, reference))
    found = without_overlaps([*found, *_distances(text, reference, of_days=False)])
    return [each._replace(value=each.value and each.value.isoformat().partition("T")[2]) for each in found]


def find_date_times(text: str, reference: datetime | None) -> list[Mention]:
    """The date-times of a text, such as 2026-12-28T15:30:00+08:00."""
    days = _days(text, reference)
    found = list(_distances(text, reference, of_days=False))
    for clock in find_clocks(text):
        day, is_adjacent = _day_of(clock, days, text)
        if day is None:
            mention = _next_occurrence(clock, reference)
        else:
            is_night = is_adjacent and _NIGHT.search(text, day.start, max(day.end, clock.start + 1))
            if is_night and clock.since_midnight is not None and clock.since_midnight < timedelta(hours=5):
                clock = clock._replace(since_midnight=clock.since_midnight + timedelta(days=1))  # "tonight at 1am"
            mention = _combined(day.value, clock, reference) if day.value else Mention(clock.start, clock.end, None)
            doubt = day.doubt or mention.doubt
            if is_adjacent:
                end = max(part.end() if (part := _PART_OF_DAY.match(text, day.end)) else day.end, clock.end)
                mention = mention._replace(start=min(day.start, clock.start), end=end)
            elif not _SAME_CLAUSE.fullmatch(text, min(day.end, clock.end), max(day.start, clock.start)):
                doubt = doubt or "the date comes from another part of the text"
            mention = mention._replace(doubt=doubt)
        found.append(mention)
    for start, end, value, doubt in days:
        midnight = value and datetime.combine(value, time(), _zone(reference))
        found.append(Mention(start, end, midnight, doubt or "the text gives no time of day"))
    found += [Mention(*now.span(), *_shifted(reference, {}, None)) for now in _NOW.finditer(text)]
    return _written(without_overlaps(found))


def _written(mentions: list[Mention]) -> list[Mention]:
    return [mention._replace(value=mention.value and mention.value.isoformat()) for mention in mentions]


def _zone(reference: datetime | None) -> tzinfo:
    return (reference and reference.tzinfo) or tz.tzlocal()


def _days(text: str, reference: datetime | None) -> list[Mention]:
    days = {day.start: day for day in find_days(text, reference.date() if reference else None)}
    found = list(_distances(text, reference, of_days=True))
    for start, end, amounts, doubt in find_lengths(text):  # "two days before Christmas"
        link = _FROM_A_DAY.match(text, end)
        if link and (day := days.get(link.end())) and day.value and amounts and not amounts.keys() & _CLOCK_UNITS:
            doubt = doubt or (None if day.doubt == CHANGED_BY_CONTEXT else day.doubt)
            origin = datetime.combine(day.value, time(), UTC)
            found.append(Mention(start, day.end, *_shifted(origin, amounts, doubt, is_back=bool(link["back"]))))
    return without_overlaps([*days.values(), *map(_as_day, found)])


def _as_day(moment: Mention) -> Mention:
    return moment._replace(value=moment.value and moment.value.date())


def _distances(text: str, reference: datetime | None, *, of_days: bool) -> Iterator[Mention]:
    """Moments such as "in two weeks" (`of_days`), or such as 半小时后, which fix the time of day too."""
    for start, end, amounts, doubt in find_lengths(text):
        if of_days == bool(amounts.keys() & _CLOCK_UNITS):
            continue
        before, after = ends_with(_FROM_NOW_BEFORE, text, start), _FROM_NOW_AFTER.match(text, end)
        if before or after:
            is_back = bool(after and after["back"])
            reading = _shifted(reference, amounts, doubt, is_back=is_back) if amounts else (None, doubt)
            yield Mention(before.start() if before else start, after.end() if after else end, *reading)


def _shifted(
    origin: datetime | None, amounts: dict[str, Fraction], doubt: str | None, *, is_back: bool = False
) -> tuple[datetime | None, str | None]:
    if origin is None:
        return None, NEEDS_REFERENCE
    zone = _zone(origin)
    origin = origin.replace(tzinfo=zone, microsecond=0)
    shift: dict[str, Any] = {unit: int(-amount if is_back else amount) for unit, amount in amounts.items()}
    try:
        if amounts.keys() & _CLOCK_UNITS:  # Elapsed time, whatever the clocks do meanwhile.
            return (origin.astimezone(UTC) + relativedelta(**shift)).astimezone(zone), doubt
        return origin + relativedelta(**shift), doubt
    except (ValueError, OverflowError):
        return None, _OUT_OF_RANGE


def _day_of(clock: Clock, days: list[Mention], text: str) -> tuple[Mention | None, bool]:
    """The day that a time belongs to, and whether the two stand side by side."""
    index = bisect_left(days, clock.start + 1, key=lambda day: day.start)
    before, after = days[index - 1] if index else None, days[index] if index < len(days) else None
    # Only English puts the day after the time. In "3pm Monday, 4pm Tuesday", the comma decides.
    follows = after and text[after.start].isascii() and _CLOCK_THEN_DAY.fullmatch(text, clock.end, after.start)
    leads = before and _DAY_THEN_CLOCK.fullmatch(text, before.end, clock.start)
    if (before and before.end > clock.start) or (leads and not (follows and "," in leads[0] and "," not in follows[0])):
        return before, True
    if follows or (after and after.start < clock.end):
        return after, True
    if after and not (before and _SAME_CLAUSE.fullmatch(text, before.end, clock.start)):
        return (after if _SAME_CLAUSE.fullmatch(text, clock.end, after.start) else before or after), False
    return before, False


def _combined(day: date, clock: Clock, reference: datetime | None) -> Mention:
    if clock.since_midnight is None:
        return Mention(clock.start, clock.end, None, clock.doubt)
    try:
        moment = datetime.combine(day, time(), clock.zone or _zone(reference)) + clock.since_midnight
        is_plain = tz.datetime_exists(moment) and not tz.datetime_ambiguous(moment)
    except (ValueError, OverflowError):
        return Mention(clock.start, clock.end, None, _OUT_OF_RANGE)
    doubt = clock.doubt or (None if is_plain else "the clocks change at this time, so it occurs twice or not at all")
    return Mention(clock.start, clock.end, moment, doubt)


def _next_occurrence(clock: Clock, reference: datetime | None) -> Mention:
    if reference is None:
        return Mention(clock.start, clock.end, None, NEEDS_REFERENCE)
    mention = _combined(reference.date(), clock, reference)
    if mention.value and mention.value < reference.replace(tzinfo=_zone(reference)):
        doubt = mention.doubt or "the text names no day, and this time has already passed today"
        return mention._replace(value=mention.value + relativedelta(days=1), doubt=doubt)
    return mention
