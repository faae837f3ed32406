"""Reads what an argument's description says about its values, where the schema has no keyword for it."""

import re
from datetime import datetime
from functools import lru_cache

from device_agent.tools.evidence import MAX_STEMMED_CHARS, stems

_DATE_LAYOUT = re.compile(r"(?i)\b(?:(?:mm([/.-])dd\1|dd([/.-])mm\2)yyyy|yyyy([/.]?)mm\3dd)\b(?! ?[th]h)")
_DIRECTIVES = {"yyyy": "%Y", "mm": "%m", "dd": "%d"}
_BETWEEN_OPTIONS = re.compile(r"[,;.:(](?<!['\"\d]:)\s*|\s(?:and|or|while|where)\s|[，；。、]")
_LINKS = stems("represents means stands indicates denotes corresponds default")


def date_layout(description: str) -> str | None:
    """Returns the `strftime` format of a layout such as MM/DD/YYYY, unless the description also allows ISO's."""
    found = _DATE_LAYOUT.search(description[:MAX_STEMMED_CHARS])
    if not found or "yyyy-mm-dd" in description.lower():
        return None
    return re.sub("yyyy|mm|dd", lambda part: _DIRECTIVES[part[0]], found[0].lower())


def read_date(text: str, layout: str) -> datetime | None:
    try:
        return datetime.strptime(text, layout)
    except ValueError:
        return None


@lru_cache(256)
def option_meanings(description: str, options: tuple[str, ...]) -> dict[str, set[str]]:
    """Returns the terms for each option in a text such as "1 is cleaning, and 2 is ironing"."""
    found = {}
    for part in _BETWEEN_OPTIONS.split(description[:MAX_STEMMED_CHARS]):
        if match := re.match(r"\s*(?:(?:and|or|where|[Uu]se) )?(?:['\"`]([^'\"`]+)['\"`]|(\w+))(.+)", part):
            option, meaning = match[1] or match[2], stems(match[3]) - _LINKS
            if option in options and meaning:
                found[option] = meaning
    return found if len(found) > 1 else {}
