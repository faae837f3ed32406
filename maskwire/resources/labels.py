"""Reads labels as people type them, for the commands and the pages alike.

A new label begins on a new line, or where a comma, a semicolon or a space is followed by `KEY=`. So a value can hold
those characters. A value in quotes is taken as it is. Full-width signs count as the plain ones.
"""

import re
from collections.abc import Iterable, Iterator, Mapping

from maskwire.protocol.definitions import InvalidNameError, check_label_key

MAX_VALUE_CHARS = 128
_COMMAS = ",;\N{FULLWIDTH COMMA}\N{FULLWIDTH SEMICOLON}\N{IDEOGRAPHIC COMMA}"
_BARS = "|\N{FULLWIDTH VERTICAL LINE}"
_GAP, _EQUALS = rf"[\s{_COMMAS}]", "[=\N{FULLWIDTH EQUALS SIGN}]"
_LABEL = re.compile(
    rf"""{_GAP}*+ (?P<key>[\w.-]++) \s*+ {_EQUALS}
    (?: \s*+ (?P<quote>["']) (?P<quoted>.{{0,{MAX_VALUE_CHARS}}}?) (?P=quote) | (?P<value>.*?) )
    (?<!{_GAP}) (?: {_GAP}*+ \Z | {_GAP}++ (?=[\w.-]++ \s*+ {_EQUALS}) )""",
    re.VERBOSE,
)


def parse_labels(texts: Iterable[str]) -> dict[str, str]:
    """Read the labels that a device is to have. It has one value for each key, so a second one is refused."""
    labels: dict[str, str] = {}
    for key, value, _ in _read(texts):
        if labels.setdefault(key, _checked(key, value)) != value:
            raise InvalidNameError(f"{key} is given as {labels[key]!r} and as {value!r}: a device has one value of it")
    return labels


def parse_selector(texts: Iterable[str], *, is_search: bool = False) -> dict[str, list[str]]:
    """Read the labels that choose devices. A repeated key, like `site=paris|rome`, allows each of the values.

    `site=paris, rome` may mean one value or two. A search finds both meanings, and anything else refuses it.
    """
    selector: dict[str, list[str]] = {}
    for key, value, is_quoted in _read(texts):
        if is_quoted:
            values = [value]
        elif is_search:
            values = [value, *filter(None, map(str.strip, re.split(f"[{_COMMAS}{_BARS}]", value)))]
        elif re.search(f"[{_COMMAS}]", value):
            either = re.sub(rf"\s*[{_COMMAS}]\s*", "|", _checked(key, value))
            raise InvalidNameError(f'write {key}={either} for any of these values, or {key}="{value}" for one value')
        else:
            values = [each.strip() for each in re.split(f"[{_BARS}]", value)]
        selector.setdefault(key, []).extend(_checked(key, each) for each in values)
    return {key: list(dict.fromkeys(values)) for key, values in selector.items()}


def format_label(key: str, value: str) -> str:
    """Write one label so that both parsers read it back."""
    if value == value.strip() and not re.search(f"[{_COMMAS}{_BARS}]|{_EQUALS}|^[\"']", value):
        return f"{key}={value}"
    return f"{key}='{value}'" if '"' in value else f'{key}="{value}"'


def describe_labels(labels: Mapping[str, str]) -> str:
    """Write a device's labels on one line, or "-" if there are none."""
    return ", ".join(format_label(key, value) for key, value in labels.items()) or "-"


def _read(texts: Iterable[str]) -> Iterator[tuple[str, str, bool]]:
    """Yield each key, its value, and whether that was in quotes."""
    for line in (line.strip() for text in texts for line in text.split("\n")):
        start = 0
        while start < len(line):
            if not (found := _LABEL.match(line, start)):
                raise InvalidNameError(f"a label is KEY=VALUE, such as site=berlin, not {line[start : start + 80]!r}")
            is_quoted, start = found["quote"] is not None, found.end()
            yield check_label_key(found["key"]), found["quoted"] if is_quoted else found["value"].strip(), is_quoted


def _checked(key: str, value: str) -> str:
    if not 0 < len(value) <= MAX_VALUE_CHARS or re.search(r"[\x00-\x1f\x7f\ud800-\udfff]", value):
        rule = f"with a value of 1 to {MAX_VALUE_CHARS} printable characters"
        raise InvalidNameError(f"a label is KEY=VALUE, {rule}, not {f'{key}={value}'[:200]!r}")
    return value
