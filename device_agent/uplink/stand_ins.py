"""Makes up a stand-in for each private string, and finds that string in a text however it is spelled.

A text is read as *symbols*: its letters and digits in one case and width, with 八 and "eight" as 8, and without
separators. A stand-in has a symbol of the same kind for each symbol of the value. So it can be written in the spelling
of each occurrence, and a part of the value, such as a surname or the last four digits, gets that part of the stand-in.
"""

import re
import string
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from random import Random
from typing import NamedTuple

TextSpan = tuple[int, int]

_DIGIT_WORDS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
_CHINESE_DIGITS = "零一二三四五六七八九"
_DIGITS = {word: str(digit) for words in (_DIGIT_WORDS, _CHINESE_DIGITS) for digit, word in enumerate(words)}
_DIGITS |= dict(zip("〇○洞幺两兩拐壹贰貳叁參肆伍陆陸柒捌玖", "0001227122334566789", strict=True)) | {"oh": "0"}
_SYMBOL = re.compile(rf"(?<![a-z])(?ai:{'|'.join(_DIGIT_WORDS)}|oh)(?![a-z])|○|[^\W_][\u0300-\u036f]*", re.I)
_HAN = "[\u3400-\u9fff\U00020000-\U0003ffff]"
_SURNAMES = "王李刘陈杨黄赵吴周徐孙马朱胡郭何林罗郑梁谢宋唐许韩冯邓曹彭曾肖董袁潘蒋蔡余杜叶程苏魏吕沈姚卢姜崔钟谭"
_NAME_PARTS = "伟芳娜敏静丽强磊军洋勇艳杰娟涛超霞刚桂英华玉萍红玲芬燕彬鹏辉婷雪琳晨宇浩凯俊峰欣怡佳琪瑞泽博涵轩宁莉"
# These give an address or a name its shape, and say nothing of whose it is.
_KEPT = re.compile(
    r"(?<=..)(?:[省市区县镇村路街巷号楼栋室]|单元|先生|女士)"
    r"|(?ai:\b(?:street|road|avenue|lane|mrs?|ms|dr|the|and|of|com|www|https?)\b)"
)
_TITLE_AFTER = re.compile("先生|女士|小姐|太太|老师|医生|经理|师傅|同学|阿姨|某|总|哥|姐")
_TITLE_BEFORE = ("小", "老", "姓")
_TRIES = 12
_PART_DIGITS = 4
_SHORT_WORD = 5  # a word with fewer letters matches only a whole word


class TextEdit(NamedTuple):
    """Puts `new` in place of `text[start:end]`."""

    start: int
    end: int
    new: str


class Spelling:
    """A text as symbols. `spans[i]` is where the text spells `symbols[i]`."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.spans = [match.span() for match in _SYMBOL.finditer(text)]
        self.symbols = "".join(_symbol(text[start:end]) for start, end in self.spans)

    def find(self, symbols: str) -> Iterator[int]:
        """Yields each index at which the symbols stand. A short word or number must not be part of a longer one."""
        is_short = len(symbols) < (_PART_DIGITS if symbols.isdigit() else _SHORT_WORD)
        at = self.symbols.find(symbols) if symbols else -1
        while at >= 0:
            if not (is_short and (self._is_joined(at) or self._is_joined(at + len(symbols)))):
                yield at
            at = self.symbols.find(symbols, at + 1)

    def places(self, value: str) -> list[TextSpan]:
        """Returns the spans that spell `value`."""
        symbols = Spelling(value).symbols
        return [(self.spans[at][0], self.spans[at + len(symbols) - 1][1]) for at in self.find(symbols)]

    def edits(self, changed: Iterable[tuple[int, str]]) -> list[TextEdit]:
        """Returns the edits that write a new symbol at each index, in the spelling of the old one.

        A symbol that stays gets an edit too, so that neither a stand-in's span nor its spelling shows which did.
        """
        spans = ((*self.spans[at], symbol) for at, symbol in sorted(changed))
        return [TextEdit(start, end, _spelled_like(self.text[start:end], symbol)) for start, end, symbol in spans]

    def _is_joined(self, at: int) -> bool:
        """Whether the symbol at this index goes on with the word or the number before it."""
        if not 0 < at < len(self.spans) or self.spans[at - 1][1] != self.spans[at][0]:
            return False
        pair = self.symbols[at - 1 : at + 1]
        return pair.isascii() and (pair.isalpha() or pair.isdigit())


class StandIns:
    """The stand-ins of one case. Where two values overlap, the one that was added first decides."""

    def __init__(self, random: Random) -> None:
        self._random = random
        self.values: dict[str, str] = {}  # the symbols of each value, and of its stand-in
        self._parts: dict[str, str] = {}
        self._surnames: dict[str, str] = {}

    def add(self, value: str, accepts: Callable[[str], bool] = lambda _: True) -> None:
        """Draws a stand-in. It changes one symbol at a time, so that one that `accepts` demands can stay.

        A letter or digit may be drawn as itself. If it never were, a few dozen cases with one phone number would
        give that number away, as the digits that are missing from its stand-ins. Only what spells a whole
        part of the value is drawn again.
        """
        spelling = Spelling(value)
        if not (old := spelling.symbols) or old in self.values:
            return
        kept = {at for match in _KEPT.finditer(value) for at in range(*match.span())}
        free = [at for at, (start, _) in enumerate(spelling.spans) if start not in kept]
        settled, new, is_bound = self._changes(spelling), dict[int, str](), accepts(value)

        def draw(places: Iterable[int], *, may_stay: bool) -> None:
            for at in places:
                kin = _kin(old[at], is_first=not at)
                kin = kin if may_stay and old[at].isascii() else kin.replace(old[at], "")
                for symbol in filter(None, [settled.get(at), *self._random.sample(kin, min(_TRIES, len(kin)))]):
                    if not is_bound or accepts(edited(value, spelling.edits((new | {at: symbol}).items()))):
                        new[at] = symbol
                        break

        draw(free, may_stay=True)
        parts = list(_parts(spelling))
        telling = {old, *(old[start:end] for start, end in parts)}
        for start, end in (*parts, (0, len(old))):
            if "".join(new.get(at, old[at]) for at in range(start, end)) in telling:
                draw((at for at in free if start <= at < end), may_stay=False)
        self.values[old] = stand_in = "".join(new.get(at, symbol) for at, symbol in enumerate(old))
        for start, end in parts:
            if old[start:end] != stand_in[start:end]:
                self._parts.setdefault(old[start:end], stand_in[start:end])
        if re.fullmatch(f"{_HAN}{{2,4}}", value):
            self._surnames.setdefault(old[0], stand_in[0])

    def edits(self, text: str) -> list[TextEdit]:
        """Returns the edits that put the stand-ins into `text`, in order."""
        spelling = Spelling(text)
        return spelling.edits(self._changes(spelling).items())

    def _changes(self, spelling: Spelling) -> dict[int, str]:
        changes: dict[int, str] = {}
        for old, new in (*self.values.items(), *self._parts.items()):
            for at in spelling.find(old):
                for index, symbol in enumerate(new, at):
                    changes.setdefault(index, symbol)
        for old, new in self._surnames.items():
            for at in spelling.find(old):
                if _TITLE_AFTER.match(spelling.symbols, at + 1) or spelling.symbols.endswith(_TITLE_BEFORE, 0, at):
                    changes.setdefault(at, new)
        return changes


def edited(text: str, edits: Sequence[TextEdit]) -> str:
    """Applies edits that are in order and do not overlap."""
    ends = [0, *(edit.end for edit in edits)]
    return "".join(text[end : edit.start] + edit.new for end, edit in zip(ends, edits, strict=False)) + text[ends[-1] :]


def moved(span: TextSpan, edits: Sequence[TextEdit]) -> TextSpan:
    """Returns where a span is after the edits. It grows to hold the whole of an edit that it cuts."""
    touched = [edit for edit in edits if edit.start < span[1] and span[0] < edit.end]
    start, end = min([span[0], *(edit.start for edit in touched)]), max([span[1], *(edit.end for edit in touched)])
    shifts = [(edit.end, len(edit.new) - edit.end + edit.start) for edit in edits]
    return start + sum(by for at, by in shifts if at <= start), end + sum(by for at, by in shifts if at <= end)


def _parts(spelling: Spelling) -> Iterator[TextSpan]:
    """Yields the runs of symbols that give a value away even alone: a word, four digits, or two Chinese characters."""
    index = {start: at for at, (start, _) in enumerate(spelling.spans)}
    for word in re.finditer(rf"(?:(?!{_HAN})[^\W\d_]|[\u0300-\u036f]){{2,}}", spelling.text):
        inside = [index[at] for at in range(*word.span()) if at in index]
        if len(inside) > 2 or (len(inside) == 2 and word[0][0].isupper()):
            yield inside[0], inside[-1] + 1
    for run in re.finditer(rf"(?=([0-9]{{{_PART_DIGITS}}}))", spelling.symbols):
        yield run.span(1)
    for pair in re.finditer(f"(?={_HAN}{{2}})", spelling.text):
        if (at := index.get(pair.start())) is not None:
            yield at, at + 2


def _symbol(spelled: str) -> str:
    if digit := _DIGITS.get(spelled.lower()) or str(unicodedata.digit(spelled[0], "")):
        return digit
    plain = unicodedata.normalize("NFKD", spelled)[0]
    return (plain if plain.isascii() else unicodedata.normalize("NFKC", spelled)).casefold()[0]


def _kin(symbol: str, *, is_first: bool) -> str:
    """Returns the symbols that may stand for this one. Vowels stay vowels, so that a name can still be read."""
    for kind in (string.digits, "aeiou", "bcdfghjklmnpqrstvwxyz"):
        if symbol in kind:
            return kind
    if re.fullmatch(_HAN, symbol):
        return _SURNAMES if is_first else _NAME_PARTS
    nearby = map(chr, range(max(0xC0, ord(symbol) - 24), ord(symbol) + 24))
    return "".join(each for each in nearby if unicodedata.category(each) == unicodedata.category(symbol))


def _spelled_like(old: str, symbol: str) -> str:
    if symbol in string.digits and old.lower() in _DIGITS:
        symbol = _DIGIT_WORDS[int(symbol)] if old.isascii() else _CHINESE_DIGITS[int(symbol)]
    elif symbol.isascii() and "！" <= old[0] <= "～":
        symbol = chr(ord(symbol) + 0xFEE0)
    return symbol.capitalize() if old[0].isupper() else symbol
