"""Reads one numeral exactly: digits, Chinese (with cn2an) or English words (with text2num)."""

import re
from fractions import Fraction
from functools import lru_cache

from text_to_num import alpha2digit, text2num  # type: ignore[import-untyped]

MAX_NUMERAL_LENGTH = 200

CHINESE_DIGIT = "[零〇一二两三四五六七八九]"
ONES = "(?:one|two|three|four|five|six|seven|eight|nine)"
TEENS = "(?:ten|eleven|twelve|(?:thir|four|fif|six|seven|eigh|nine)teen)"
TENS = "(?:twenty|thirty|forty|fifty|sixty|seventy|eighty|ninety)"
BELOW_100 = rf"(?:{TENS}(?:[-\s]{ONES}\b)?|{TEENS}|{ONES})\b"
_FIRST = "(?:first|second|third|fourth|fifth|sixth|seventh|eighth|ninth)"
ORDINAL = (
    rf"(?:(?:{TENS}[-\s])?{_FIRST}|tenth|eleventh|twelfth|(?:thir|four|fif|six|seven|eigh|nine)teenth"
    r"|(?:twen|thir|for|fif|six|seven|eigh|nine)tieth)\b"
)
_SCALE = r"(?:hundred|thousand|million|billion|trillion)\b"
# "Between one hundred and two hundred" has two numbers.
_NO_REPEATED_SCALE = "".join(
    rf"(?!(?<={scale}) and {BELOW_100} {scale})" for scale in ("hundred", "thousand", "million")
)
ENGLISH = (
    rf"\b(?:(?:{BELOW_100}|a(?= {_SCALE})|(?={_SCALE}))(?:(?:-|~){_SCALE}"
    rf"(?:{_NO_REPEATED_SCALE}(?:,? and |, (?={ONES} hundred)|-| )(?!{ORDINAL}){BELOW_100})?){{1,10}}"
    rf"|{BELOW_100}|zero\b)(?: point(?: (?:{ONES}|zero|oh)\b){{1,16}})?"
)
# A whole number below 60 in Chinese, or below 100 in digits, such as a month or an hour.
SMALL = rf"(?:\d\d?(?!\d)|(?:[二三四五]?十|[廿卅])[一二三四五六七八九]?|[零〇]?{CHINESE_DIGIT})"
NO_NUMERAL_BEFORE = r"(?<![\d零〇一二两三四五六七八九十百千万几第])(?<!\d[.,])"

_MULTIPLES = {"十": 10, "百": 100, "千": 1000, "万": 10**4, "亿": 10**8}


@lru_cache(maxsize=1024)
def read_numeral(numeral: str) -> Fraction:
    """The value of a folded numeral, in which commas group digits. Raises ValueError if it states no one number."""
    if len(numeral) > MAX_NUMERAL_LENGTH:
        raise ValueError(f"a numeral may have at most {MAX_NUMERAL_LENGTH} characters")
    numeral = numeral.replace(",", "")
    if not numeral.isascii():
        return _read_chinese("".join(numeral.split()).replace("卅", "三十"))
    if not numeral[0].isalpha():
        return Fraction(re.sub("st|nd|rd|th", "", numeral))
    words, _, decimals = " ".join(re.sub(r"^an?\b", "one", numeral).replace("-", " ").split()).partition(" point ")
    if decimals:
        digits = "".join(str(text2num(word, "en")) for word in decimals.replace("oh", "zero").split())
        return read_numeral(words) + Fraction(f"0.{digits}")
    if words.endswith(("st", "nd", "rd", "th")) and not words.endswith("thousand"):
        return Fraction(alpha2digit(words, "en", 0)[:-2])
    head, trillion, rest = words.partition("trillion")  # text2num stops at billions.
    if trillion:
        return Fraction(text2num(head or "one", "en") * 10**12 + text2num(rest or "zero", "en"))
    return Fraction(text2num(words, "en"))


def read_whole(numeral: str | None) -> int:
    """The value of a whole numeral, or 0 for a part of a pattern that did not match."""
    return int(read_numeral(numeral)) if numeral else 0


def _read_chinese(numeral: str) -> Fraction:
    from cn2an import cn2an  # Slow to import, and many texts have no Chinese.

    # cn2an reads neither a decimal before a multiple (一点五万), nor every short form (一亿五, 一百五万).
    if re.fullmatch(r".*[点.].*[十百千万亿]|[^万亿]+万|[^亿]+亿", numeral):
        return read_numeral(numeral[:-1]) * _MULTIPLES[numeral[-1]]
    whole, _, decimals = numeral.replace(".", "点").partition("点")
    if decimals:
        return read_numeral(whole) + Fraction(f"0.{cn2an(decimals, 'direct')}")
    if re.fullmatch(r".+亿[^十拾]", numeral):
        numeral += "千万"
    try:
        return Fraction(cn2an(numeral, "smart"))
    except KeyError as error:  # How cn2an refuses some malformed numerals.
        raise ValueError("this is not a Chinese numeral") from error
