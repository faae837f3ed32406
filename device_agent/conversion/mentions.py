"""What conversion returns, and the spelling of the text that its patterns read."""

import re
import string
from collections.abc import Iterable
from typing import Any, NamedTuple, TypeVar

_Span = TypeVar("_Span", bound=tuple[Any, ...])


class Mention(NamedTuple):
    """A value that `text[start:end]` states. `doubt` says why to flag it, and is always set when `value` is None."""

    start: int
    end: int
    value: Any
    doubt: str | None = None


# Full-width forms, and the spaces, hyphens and apostrophes of word processors.
NARROW = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | str.maketrans(
    "\u3000\xa0\u2009\u202f‐‑‒–−﹣’￥", "    ------'¥"
)
# Only the traditional characters that the patterns look for.
_SIMPLIFIED = str.maketrans(
    "兩萬億貳參叄陸○點後週禮個號這鐘時塊錢負幾現過來間兒圓倆從為當內裡題議張條隻雙臺輛層歲單組頁節門種類樣顆"
    "盞頭場聖誕慶勞動農曆歷陰線樓碼維櫃經統歐噸磅選數設滿給約餘廳檔級達買訂轉氣臘亞導島徑龍溝筆輪遊電東倫紐國",
    "两万亿贰参叁陆〇点后周礼个号这钟时块钱负几现过来间儿圆俩从为当内里题议张条只双台辆层岁单组页节门种类样颗"
    "盏头场圣诞庆劳动农历历阴线楼码维柜经统欧吨磅选数设满给约余厅档级达买订转气腊亚导岛径龙沟笔轮游电东伦纽国",
)
_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_GROUP_SEPARATOR = re.compile(r"(?<=[０-９])，(?=[０-９]{3})|(?<=\d)[\xa0\u2009\u202f'’](?=\d{3}(?!\d))")
_FINANCIAL_THREE = re.compile("参(?=[拾佰仟万亿元圆角])|(?<=[拾佰仟])参|(?<=[佰仟万]零)参")

RANGE = r"~(?:-|\x7e|—{1,2}|到|至|to|till|until|through|thru)~"


def fold(text: str) -> str:
    """The text in narrow, lower-case and simplified characters, each at its original position."""
    # The Chinese comma stays wide, because it ends a clause more often than it groups digits.
    clauses = _GROUP_SEPARATOR.sub(",", text).split("，")
    narrow = "，".join(clause.translate(NARROW) for clause in clauses)
    return _FINANCIAL_THREE.sub("叁", narrow.translate(_LOWER).translate(_SIMPLIFIED))


def pattern(source: str) -> re.Pattern[str]:
    """Compile a pattern for folded text, in which a space stands for white space, and `~` for optional white space."""
    return re.compile(source.replace(" ", r"\s{1,3}").replace("~", r"\s{0,3}"), re.ASCII)


def ends_with(ending: re.Pattern[str], text: str, position: int) -> re.Match[str] | None:
    """Match a short pattern that ends in `\\Z` against the words just before `position`."""
    return ending.search(text, max(0, position - 32), position)


def without_overlaps(found: Iterable[_Span]) -> list[_Span]:
    """Of tuples (start, end, ...) that overlap, keep the one that starts first, and then the longest."""
    kept: list[_Span] = []
    for each in sorted(found, key=lambda each: (each[0], -each[1])):
        if not kept or each[0] >= kept[-1][1]:
            kept.append(each)
    return kept
