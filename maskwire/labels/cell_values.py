"""Reads a cell as the value of a field, and undoes what a spreadsheet program did to it.

Excel drops leading zeros, rounds long numbers and rewrites whatever looks like a date. A label is normally taken from
its row's text, so the text shows what the cell held before.
"""

import re
import unicodedata
from contextlib import suppress
from decimal import Decimal
from typing import Any

from maskwire.inspection.field_tree import FieldNode
from maskwire.jsontools import jsontext
from maskwire.labels.columns import cell_text
from maskwire.tables.cell_text import (
    TypedText,
    is_rewrite,
    lost_digits,
    read_clock,
    read_number,
    read_time,
    time_readings,
)
from maskwire.tables.lines import InputError

MAX_ZEROS = 20

_BOOLEANS = dict.fromkeys(("true", "yes", "y", "1", "是", "wahr", "vrai"), True)
_BOOLEANS |= dict.fromkeys(("false", "no", "n", "0", "否", "falsch", "faux"), False)
_NUMERIC = re.compile(r"[+$¥€£]?\d+(?:[-/.:,年月]\d+)*[日号%]?(?: ?[AP]M)?", re.I | re.A)
_GROUPED_DIGITS = re.compile(r"\+?\d+(?:[ -]\d+)*", re.A)
_DATE_LIKE = re.compile(r"\d{1,4}[-/:年月]\d\d?[月日]?|[A-Za-z]{3,9}[- ]\d{1,4}")
_EXCEL_DATE = re.compile(r"\d\d?-[A-Z][a-z]{2}|[A-Z][a-z]{2}-\d\d|\d+(?:[-/:]\d+){2}|\d\d?月\d\d?日|\d\d?:0\d")
_MAX_GROUPS = 8
_MAX_WHOLE_DIGITS = 3  # "2.0" may be a version, but "13800138000.0" went through a float


def read_cell(cell: str, node: FieldNode, text: str = "", day_first: bool | None = None) -> Any:
    """Returns the value that `cell` means for a field. A cell that fits no reading stays a string.

    Raises InputError if it has two meanings, or has lost digits that `text` does not show.
    """
    if not (plain := cell.strip()):
        return None
    types = node.summary.likely_types
    if plain.startswith(("[", "{")) and (types & {"array", "object"} or node.options):
        with suppress(jsontext.JSONTextError):
            return jsontext.loads(plain)
    if "array" in types and "string" not in types:
        return [read_cell(item, node.child(n), text, day_first) for n, item in enumerate(_items(cell, node, text))]
    if node.options and (options := _options(plain, node)):
        return options[0]
    if plain.casefold() == "null" and not _is_in(plain, text):
        return None
    if node.target in ("date", "time", "date-time"):
        return _time(plain, node, day_first)
    if node.target in ("integer", "number") and (number := read_number(plain)) is not None:
        exact = _as_in_text(cell, text) if lost_digits(cell) else None
        return _json_number(read_number(exact or plain) or number)
    if "boolean" in types and plain.casefold() in ("true", "false"):
        return _BOOLEANS[plain.casefold()]
    return _string(cell, node, text)


def holds(cell: str, value: Any) -> bool:
    """Whether a cell still has the value that was written in it, although a spreadsheet program may have saved it."""
    written, plain = re.sub("\r\n?", "\n", cell_text(value)).strip(), cell.strip()
    if plain == written or isinstance(cell, TypedText):
        return plain == written
    if isinstance(value, bool):
        return value is _BOOLEANS.get(plain.casefold())
    if _DATE_LIKE.fullmatch(written) and not time_readings(written) and read_clock(written) is None:
        return bool(_EXCEL_DATE.fullmatch(plain))  # such as "2026-03" or "3:2", which each locale rewrites its own way
    return is_rewrite(plain, written)


def _items(cell: str, node: FieldNode, text: str) -> list[str]:
    """A comma separates items, unless it is part of one number, one option or one phrase of the text."""
    item = node.child(0)
    if re.search("[;；\n]", cell):
        items = re.split("[;；\n]", cell)
    elif _options(cell.strip(), item) or (item.target != "string" and read_number(cell) is not None):
        items = [cell]
    else:
        items = re.split("、" if item.kind == "copied" and cell.strip() in text else "[,，、]", cell)
    return [cell] if len(items) == 1 else [each for each in items if each.strip()]


def _options(cell: str, node: FieldNode) -> list[Any]:
    if exact := [option for option in node.options if cell_text(option) == cell]:
        return exact
    near = [
        option
        for option in node.options
        if cell_text(option).casefold() == cell.casefold()
        or option is _BOOLEANS.get(cell.casefold())
        or is_rewrite(cell, cell_text(option))
    ]
    if len(near) > 1:
        raise InputError(f"{cell!r:.60} may be {near[0]!r:.60} or {near[1]!r:.60}: type it as text")
    return near


def _time(cell: str, node: FieldNode, day_first: bool | None) -> str:
    if node.fault(cell) is None:
        return cell
    if node.target == "time":
        return clock.isoformat() if (clock := read_clock(cell)) is not None else cell
    if not time_readings(cell, day_first):
        return cell
    found = read_time(cell, day_first)
    return found.date().isoformat() if node.target == "date" else found.isoformat()


def _string(cell: str, node: FieldNode, text: str) -> str:
    plain = cell.strip()
    if _is_in(plain, text) and node.fault(plain) is None:
        return plain
    if found := _as_in_text(cell, text, node):
        return found
    if lost_digits(cell):
        raise InputError(
            f"the spreadsheet rounded a long number to {plain}, and the text does not show the lost digits:"
            " format the cell as text, and type the number again"
        )
    if plain in ("TRUE", "FALSE") and (word := re.search(plain, text, re.I)):
        return word[0]
    digits = re.sub(r"\A([0-9]+)\.0+\Z", r"\1", plain)
    if digits.isascii() and digits.isdigit() and (node.has_pattern or node.fault(digits)):
        padded = (digits.zfill(len(digits) + zeros) for zeros in range(MAX_ZEROS))
        return next((each for each in padded if node.fault(each) is None), plain)
    return digits if len(digits) > _MAX_WHOLE_DIGITS else plain


def _is_in(cell: str, text: str) -> bool:
    """Whether the text has the cell, and not only as a part of a longer number."""
    start, end = r"(?<![0-9])" * cell[0].isdigit(), r"(?![0-9]|\.[0-9])" * cell[-1].isdigit()
    return cell in text and re.search(start + re.escape(cell) + end, text) is not None


def _as_in_text(cell: str, text: str, node: FieldNode | None = None) -> str | None:
    """Returns the one number or date in the text that a spreadsheet would rewrite as `cell`."""
    text = unicodedata.normalize("NFKC", text)
    spans = {*_NUMERIC.findall(text), *re.findall("[0-9]+", text)}
    # "0755 8321 0000" may be labelled without its spaces.
    for run in _GROUPED_DIGITS.findall(text) if read_number(cell) is not None else ():
        groups = re.split("[ -]", run)
        spans |= {"".join(groups[at : at + size]) for at in range(len(groups)) for size in range(1, _MAX_GROUPS + 1)}
    found = [span for span in spans if is_rewrite(cell, span) and not (node and node.fault(span))]
    if cell.strip() in found:
        return cell.strip()
    if bare := [span for span in found if span[0].isdigit()]:
        found = bare
    return found[0] if len(found) == 1 else None


def _json_number(number: Decimal) -> Any:
    return int(number) if number == number.to_integral_value() else jsontext.loads(f"{number:f}")
