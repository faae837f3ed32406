"""Decides whether a mention states a labelled value."""

import re
from datetime import date, datetime
from typing import Any

from device_agent.conversion.strings import string_forms

_DURATION = re.compile(r"P(?:(\d+)Y)?(?:(\d+)M)?(?:(\d+)W)?(?:(\d+)D)?(?:T(?:(\d+)H)?(?:(\d+)M)?(?:(\d+)S)?)?")


def matches(mention_value: Any, labelled_value: Any, target: str) -> bool:
    """Whether two values are the same number, day, instant or length of time.

    For "string", `mention_value` is the text of a span, and any of its `string_forms` may be the label.
    A labelled time with no offset is compared by its clock reading. None matches nothing.
    """
    values = mention_value, labelled_value
    if target in ("integer", "number"):
        return all(type(value) in (int, float) for value in values) and bool(mention_value == labelled_value)
    if not all(isinstance(value, str) for value in values):
        return False
    if target == "string":
        return labelled_value in string_forms(mention_value)
    try:
        if target == "duration":
            return _months_and_seconds(mention_value) == _months_and_seconds(labelled_value)
        if target == "date":
            return date.fromisoformat(mention_value) == date.fromisoformat(labelled_value)
        prefix = "2000-01-01T" if target == "time" else ""
        stated, labelled = (datetime.fromisoformat(prefix + value.upper()) for value in values)
    except ValueError:
        return False
    if stated.tzinfo is None or labelled.tzinfo is None:
        return stated.replace(tzinfo=None) == labelled.replace(tzinfo=None)
    gap = stated - labelled
    return not (gap.seconds or gap.microseconds or (gap.days and target != "time"))


def _months_and_seconds(duration: str) -> tuple[int, int]:
    if not (match := _DURATION.fullmatch(duration)):
        raise ValueError(f"{duration!r} is not a duration")
    years, months, weeks, days, hours, minutes, seconds = map(int, match.groups("0"))
    return years * 12 + months, (((weeks * 7 + days) * 24 + hours) * 60 + minutes) * 60 + seconds
