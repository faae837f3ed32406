"""Computes numbers, dates, times and durations from the Chinese or English words that state them, without a model.

Patterns find the spans. cn2an and text2num read the numerals, and dateutil does the calendar arithmetic. Every
pattern matches a bounded length, or reads a run of characters once, so the cost is linear in the text.
"""

from datetime import datetime

from device_agent.conversion.comparison import matches
from device_agent.conversion.mentions import Mention, fold
from device_agent.conversion.strings import string_forms

__all__ = ["Mention", "find_mentions", "matches", "string_forms"]


def find_mentions(text: str, target: str, reference_time: datetime | None = None) -> list[Mention]:
    """Every value of the kind `target` that the text states, in order and without overlaps.

    `target` is "integer", "number", "date", "time", "date-time" or "duration". "string" has no mentions.
    """
    # Imported on first use, because their libraries are in the llama extra and take time to load.
    from device_agent.conversion import durations, moments, numbers

    match target:
        case "integer" | "number":
            return numbers.find_numbers(fold(text))
        case "date":
            return moments.find_dates(fold(text), reference_time)
        case "time":
            return moments.find_times(fold(text), reference_time)
        case "date-time":
            return moments.find_date_times(fold(text), reference_time)
        case "duration":
            return durations.find_durations(fold(text))
        case "string":
            return []
    raise ValueError(f"cannot convert text to {target!r}: use integer, number, date, time, date-time or duration")
