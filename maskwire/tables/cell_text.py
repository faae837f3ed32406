"""Reads numbers, dates and times as spreadsheets write them, and keeps text in CSV from being taken for a formula."""

import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal

from maskwire.tables.lines import InputError

EXCEL_DIGITS = 15

_NUMBER = re.compile(r"[-+]?(?:[0-9]{1,3}(?:,[0-9]{3})+|[0-9]{1,400})(?:\.[0-9]{1,400})?(?:E[-+]?[0-9]{1,3})?", re.I)
_FORMULA = re.compile(r"'*(?:[\t\r]|\s*[-=+@\uff1d\uff0b\uff0d\uff20])")
_CLOCK = r"(上午|下午)? ?(\d\d?):(\d\d)(?::(\d\d)(\.\d+)?)? ?([AP]M)? ?(Z|[-+]\d\d:?\d\d)?"
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = f"(?P<m>(?:{'|'.join(_MONTHS)})[a-z]*)"
_DAY_FORMS = [
    re.compile(form + rf"(?:[ T]*(?P<clock>{_CLOCK}))?", re.I | re.A)
    for form in (
        r"(?P<y>\d{4})[-/.年](?P<m>\d\d?)[-/.月](?P<d>\d\d?)(?!\d)[日号]?",
        r"(?P<y>(?:19|20)\d\d)(?P<m>\d\d)(?P<d>\d\d)",
        r"(?P<m>\d\d?)月(?P<d>\d\d?)[日号]",
        r"(?P<d>\d\d?)\.(?P<m>\d\d?)\.(?P<y>\d{4}|\d\d)(?!\d)",
        r"(?P<a>\d\d?)[-/](?P<b>\d\d?)(?:[-/](?P<y>\d{4}|\d\d))?(?!\d)",
        rf"(?P<d>\d\d?)[- ]{_MONTH}(?:[- ](?P<y>\d{{4}}|\d\d)(?![\d:]))?",
        rf"{_MONTH} (?P<d>\d\d?)(?:,? (?P<y>\d{{4}}))?",
    )
]
_EXCEL_EPOCH = datetime(1899, 12, 30)
_NO_YEAR = 4  # a leap year that no cell can name


class TypedText(str):
    """A cell that a workbook stores as text, so that the spreadsheet program has not rewritten it."""


def with_formula_guard(text: str) -> str:
    """Puts an apostrophe before text that a spreadsheet would run as a formula. A negative number needs none."""
    return "'" + text if _FORMULA.match(text) and not re.fullmatch(r"-[0-9]+(\.[0-9]+)?", text) else text


def without_formula_guard(text: str) -> str:
    """Undoes `with_formula_guard`."""
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


def read_number(text: str) -> Decimal | None:
    """Reads 1,200.50, 1.38E+10, 50%, ¥12, (3) and the like. A decimal comma is read where it can mean nothing else."""
    text = re.sub(r"\A\((.+)\)\Z|\A(.+)-\Z", r"-\1\2", _plain(text).replace("\u2212", "-"))
    text = re.sub(r"\A(-?)[$¥€£] ?| ?[$¥€£元]\Z", r"\1", text)
    if grouped := re.fullmatch(r"(-?[1-9][0-9]{0,2}(?:(?:\.[0-9]{3})+(?=,)|(?: [0-9]{3})+))(?:[,.]([0-9]+))?", text):
        text = re.sub("[. ]", "", grouped[1]) + (f".{grouped[2]}" if grouped[2] else "")
    digits = re.sub(r"\A(-?[0-9]+),([0-9]{1,2}|[0-9]{4,}|[0-9]+E.*)\Z", r"\1.\2", text.removesuffix("%"))
    if not _NUMBER.fullmatch(digits):
        return None
    return Decimal(digits.replace(",", "")) / 100 if text.endswith("%") else Decimal(digits.replace(",", ""))


def lost_digits(text: str) -> int:
    """Returns how many of a number's last digits a spreadsheet may have rounded away."""
    if (number := read_number(text)) is None:
        return 0
    if "E" in text.upper():  # Excel shows six digits, and leaves out the zeros at their end
        return max(0, int(number.as_tuple().exponent))
    lost = number.adjusted() + 1 - EXCEL_DIGITS
    return lost if lost > 0 and not isinstance(text, TypedText) and int(number) % 10**lost == 0 else 0


def read_clock(text: str) -> time | None:
    """Reads a time of day, such as 9:30, 09:30:00+08:00 or 9:30 PM."""
    if not (found := re.fullmatch(_CLOCK, _plain(text), re.I | re.A)):
        return None
    chinese, hour, minute, second, fraction, english, zone = found.groups("")
    if half := (chinese or english).upper():
        hour = str(int(hour) % 12 + 12 * (half in ("下午", "PM")))
    with suppress(ValueError):
        return time.fromisoformat(f"{hour:0>2}:{minute}:{second or '00'}{fraction}{zone.upper()}")
    return None


def time_readings(text: str, day_first: bool | None = None) -> list[datetime]:
    """Returns what a date, with or without a time, may mean. 1/2/2026 has two readings unless `day_first` is given."""
    return [each for each in _readings(text, day_first) if each.year != _NO_YEAR]


def read_time(text: str, day_first: bool | None = None) -> datetime:
    """Returns the one meaning of a date, with or without a time. Raises InputError if it has none, or two."""
    if len(readings := time_readings(text, day_first)) == 1:
        return readings[0]
    problem = f"may be {readings[0].date()} or {readings[1].date()}" if readings else "is not a date"
    raise InputError(f"{text!r:.60} {problem}: write it as 2026-03-01 or 2026-03-01 09:30")


def read_given_time(text: str) -> datetime:
    """Reads a reference time that a caller typed. "now" is this machine's local time."""
    return datetime.now().astimezone() if text.strip().lower() == "now" else read_time(text)


def is_day_first(cells: Iterable[str]) -> bool | None:
    """Says whether a column writes the day before the month, if some of its dates show it and none disagrees."""
    orders = set[bool]()
    for cell in cells:
        if found := re.match(r"\s*(\d\d?)[-/](\d\d?)[-/]\d", cell, re.A):
            orders |= {order for order, part in ((True, found[1]), (False, found[2])) if int(part) > 12}
    return orders.pop() if len(orders) == 1 else None


def is_rewrite(cell: str, source: str) -> bool:
    """Whether a spreadsheet program may have turned `source` into `cell` by itself."""
    if (number := read_number(cell)) is not None and (original := read_number(source)) is not None:
        return abs(number - original) < 10**lost if (lost := lost_digits(cell)) else number == original
    if (clock := read_clock(cell)) is not None:
        return clock == read_clock(source)
    for new in _readings(cell) if read_number(source) is None else ():
        for old in _readings(source):
            year = _NO_YEAR if _NO_YEAR in (new.year, old.year) else None
            if new.replace(year=year or new.year) in (old := old.replace(year=year or old.year), old.replace(second=0)):
                return True
    return cell.upper() == source.upper() in ("TRUE", "FALSE")


def _plain(text: str) -> str:
    return unicodedata.normalize("NFKC", text).strip()


def _readings(text: str, day_first: bool | None = None) -> list[datetime]:
    plain, readings = _plain(text), set[datetime]()
    if re.fullmatch(r"[34][0-9]{4}(\.[0-9]+)?", plain):  # a date cell that has lost its format, from 1982 to 2036
        return [_EXCEL_EPOCH + timedelta(seconds=round(float(plain) * 86_400))]
    if not (found := next(filter(None, (form.fullmatch(plain) for form in _DAY_FORMS)), None)):
        return []
    parts = found.groupdict()
    if (clock := read_clock(parts["clock"]) if parts["clock"] else time()) is None:
        return []
    year = parts.get("y") or f"{_NO_YEAR:04}"
    if len(year) == 2:
        year = ("20" if year < "69" else "19") + year
    if "a" in parts:
        orders = {False: (parts["a"], parts["b"]), True: (parts["b"], parts["a"])}
        months_and_days = list(orders.values()) if day_first is None else [orders[day_first]]
    else:
        months_and_days = [(parts["m"], parts["d"])]
    for month, day in months_and_days:
        number = int(month) if month.isdigit() else _MONTHS.index(month[:3].lower()) + 1
        with suppress(ValueError):
            readings.add(datetime.combine(date(int(year), number, int(day)), clock))
    return sorted(readings)
