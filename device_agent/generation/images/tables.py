"""Finds the rows of a table of items: lines that follow each other, each with a name and then a price."""

import itertools
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from decimal import Decimal

from device_agent.generation.images.labels import Fit, Wording, terms
from device_agent.generation.images.offers import Offer, PageText
from maskwire.inspection.field_tree import FieldNode

_PRICE = r"[$€£¥]? ?-?\d[\d,]*\.\d\d"
_ROW = re.compile(
    rf"(?:(?P<count>\d{{1,3}})(?: ?[xX×]\s|\t))?\s*(?P<name>[^\t]*?[^\W\d_][^\t]*?)"
    rf"(?:(?:\t|\s[xX×] ?)(?P<later_count>\d{{1,3}})(?: ?[xX×@])?)?(?:\s(?P<each>{_PRICE}))?\s(?P<price>{_PRICE})\.?"
)
_COUNTS, _NAMES = {"quantity", "count"}, {"name", "description", "item", "product", "title", "label"}
_PRICES, _EACH = {"price", "amount", "total", "cost", "subtotal"}, {"unit", "each"}


def columns_of(array: FieldNode) -> Mapping[str | None, FieldNode]:
    """Returns the members of an item, or the item itself under None. There are none if it cannot be a table's row."""
    if not array.item or array.prefix:
        return {}
    if array.item.kind == "copied":
        return {None: array.item} if Wording(array).words & {"item", "product", "good"} else {}
    members = array.item.members if array.item.kind == "object" else {}
    is_flat = all(each.kind in ("copied", "converted", "chosen", "written") for each in members.values())
    return dict(members.items()) if is_flat and any(_role(each) == "name" for each in members.values()) else {}


def find_rows(page: PageText) -> tuple[list[int], bool]:
    """Returns the lines of the table, and whether its prices add up to a labelled amount below it."""

    def is_row(number: int) -> bool:
        is_sum = page.has_label(number) or page.is_about_paying(number) or _is_sum(page.lines[number])
        return not is_sum and bool(_ROW.fullmatch(page.lines[number]))

    blocks = [[*block] for are_rows, block in itertools.groupby(range(len(page.lines)), is_row) if are_rows]
    for block in blocks:
        below = [line for line in page.lines[block[-1] + 1 :] if _is_sum(line)]
        if sum(_last_price(page.lines[number]) or 0 for number in block) in [*map(_last_price, below)]:
            return block, True
    return max(blocks, key=len, default=[]), False


def cell(page: PageText, number: int, node: FieldNode) -> Iterator[Offer]:
    """Yields the value that a row has for a member of its item. It is None if the row has no such column."""
    if not (row := _ROW.fullmatch(page.lines[number])) or not (role := _role(node)):
        return
    group = "later_count" if role == "count" and not row["count"] else role
    if not row[group]:
        # With a number in the name, or none beside a single price, the row may mean it all the same.
        is_absent = role == "count" and not re.search(r"(?<!\S)\d+(?!\S)", row["name"])
        yield Offer(None, number, 0, 0, Fit.NAMED if is_absent else Fit.PARTLY)
    elif role == "name":
        is_clear = not row["name"][0].isdigit()
        yield replace(page.copied(node, number, *row.span(group)), fit=Fit.NAMED if is_clear else Fit.PARTLY)
    else:
        # "Price" alone may be that of one piece or of all.
        is_clear = role != "price" or not row["each"] or bool(Wording(node).words & {"total", "amount", "subtotal"})
        for offer in page.values_in(node, number, *row.span(group)):
            yield replace(offer, fit=Fit.NAMED if is_clear else Fit.PARTLY)


def _role(node: FieldNode) -> str | None:
    words = terms(node.path[-1] or "item")
    if node.kind == "copied" and not node.has_pattern:
        return "name" if words <= _NAMES else None
    if not Wording(node).is_numeric:
        return None
    if words & _EACH:
        return "each"
    return "count" if words & _COUNTS else "price" if words - {"line", "item"} <= _PRICES else None


def _is_sum(line: str) -> bool:
    return set() < terms(line) <= {"subtotal", "total", "tax", "tip"}


def _last_price(line: str) -> Decimal | None:
    prices = re.findall(r"-?\d[\d,]*\.\d\d", line)
    return Decimal(prices[-1].replace(",", "")) if prices else None
