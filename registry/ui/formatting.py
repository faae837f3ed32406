"""The template filters that format numbers, times and messages, and the notices that pages show."""

import json
import re
from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Any

from maskwire.resources.checks import CompatibilityFinding
from registry.db.tables.base import now
from registry.ui.editor import place_of_break, place_of_warning

# A redirect names its notice by key, so a link cannot make a page say anything else.
NOTICES = {
    "mode": "The compatibility mode is saved.",
    "deprecated": "The version is deprecated.",
    "undeprecated": "The version is no longer deprecated.",
    "deleted": "The version is deleted.",
    "labels": "The labels are saved.",
    "moved": "The device is moved.",
    "revoked": "It is revoked.",
    "pinned": "Pinned. Those devices stay on that version, whatever is rolled out or rolled back.",
    "pinned_device": "Pinned. This device stays on that version, whatever is rolled out or rolled back.",
    "unpinned_device": "The device's own pin is removed.",
    "unpinned": "The pin is removed. Its devices follow the rollouts again.",
    "rolled_back": "Rolled back. Each device switches when it receives the change.",
}
WARNINGS = {
    "pinned_none": "The pin holds no device: none has those labels, or none accepts that version. It stays for "
    "any device that matches later. If a label is misspelt, unpin it and try again.",
    "pinned_some": "The pin holds only some of the devices with those labels. The others do not accept that version.",
}
_UNITS = ((86_400, "day"), (3600, "hour"), (60, "minute"), (1, "second"))


def number(value: float) -> str:
    return f"{value:,}"


def count(value: int, noun: str, plural: str | None = None) -> str:
    return f"{value:,} {noun if value == 1 else plural or noun + 's'}"


def size(value: int) -> str:
    if value < 1000:
        return f"{value} B"
    return f"{value / 1e3:.1f} KB" if value < 999_950 else f"{value / 1e6:,.1f} MB"


def percent(share: float) -> str:
    """Formats a fraction. It never rounds to 0% or 100%."""
    if 0 < share < 0.001:
        return "<0.1%"
    return ">99.9%" if 0.999 < share < 1 else f"{share * 100:,.1f}".removesuffix(".0") + "%"


def duration(seconds: float) -> str:
    length, unit = next(((length, unit) for length, unit in _UNITS if seconds >= length), _UNITS[-1])
    return count(int(seconds / length + 0.5), unit)


def ago(moment: datetime) -> str:
    seconds = (now() - moment).total_seconds()
    if seconds < 0:
        return f"in {duration(-seconds)}"
    return "just now" if seconds < 10 else f"{duration(seconds)} ago"


def sentence(text: str) -> str:
    """Turns an error message into a sentence. A message that starts with a name is not capitalised."""
    first, _, rest = text.partition(" ")
    is_word = first in ("there", "this", "it") or (
        first.isalpha() and not re.match(r"[0-9]+\.[0-9]+\.|has |is |must ", rest)
    )
    return (text[0].upper() + text[1:] if is_word else text) + "." * (text[-1:] not in ".…")


def detail(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key}={detail(each)}" for key, each in value.items())
    if isinstance(value, list):
        return ", ".join(map(detail, value))
    return value if isinstance(value, str) else json.dumps(value)


def visible(token: str) -> str:
    """Shows the spaces and unprintable characters in a token."""
    return "".join("␣" if c == " " else c if c.isprintable() else c.encode("unicode_escape").decode() for c in token)


def is_partial(token: str) -> bool:
    """Returns whether a token holds only part of a character, so that the debugger had to escape its bytes."""
    return re.search(r"\\x[89a-f][0-9a-f]", token) is not None


def group_findings(findings: Iterable[CompatibilityFinding]) -> list[tuple[CompatibilityFinding, list[str]]]:
    """Groups equal findings. Returns each distinct one, with the other versions that have it."""
    groups: dict[object, list[CompatibilityFinding]] = {}
    for each in findings:
        groups.setdefault((each.blocking, each.direction, each.reason, bytes(each.witness)), []).append(each)
    return [(first, [each.version for each in others]) for first, *others in groups.values()]


FILTERS: dict[str, Callable[..., Any]] = {
    each.__name__: each
    for each in (number, count, size, percent, duration, ago, sentence, detail, visible, group_findings)
} | {each.__name__: each for each in (place_of_break, place_of_warning)}
