"""Other spellings of a span, for strings that must fit a pattern. Each keeps every letter and digit, in order."""

import re
from string import ascii_lowercase, ascii_uppercase

from device_agent.conversion.mentions import NARROW

_CHINESE_DIGITS = str.maketrans("零〇○洞一幺二两兩三四五六七拐八九", "00001122234567789")
_ENGLISH_DIGITS = {"zero": "0", "oh": "0", "one": "1", "two": "2", "three": "3", "four": "4"}
_ENGLISH_DIGITS |= {"five": "5", "six": "6", "seven": "7", "eight": "8", "nine": "9"}
# Only ASCII letters change case: the upper case of ß is two letters.
_CASES = str.maketrans(ascii_lowercase, ascii_uppercase), str.maketrans(ascii_uppercase, ascii_lowercase)
_WORD = rf"(?:{'|'.join(_ENGLISH_DIGITS)})\b"
# Two digits or more, and no multiple beside them: the 三五 of 三五百 is not 35.
_SPOKEN_CHINESE = re.compile("(?<![十百千万萬])(?:[零〇○洞一幺二两兩三四五六七拐八九][ -]?){2,}+(?![十百千万萬])")
_SPOKEN_ENGLISH = re.compile(rf"\b{_WORD}(?:[ ,-]{{1,2}}{_WORD})+", re.I | re.ASCII)
# One point is a decimal point, and a leading dash is a sign: without them, the value would change.
_SEPARATORS = re.compile(r"(?<=[^\W_])[\s_/()·—-]++(?=[^\W_])")
_BRACKETED = re.compile(r"\((\+?\d+)\)")
_LETTERS_MEET_DIGITS = re.compile(r"(?<=[A-Za-z])(?=\d)")
_PHONE_LAYOUTS = {
    r"(\d{3})(\d{3})(\d{4})": (r"\1-\2-\3", r"\1 \2 \3", r"(\1) \2-\3"),
    r"(1\d\d)(\d{4})(\d{4})": (r"\1-\2-\3", r"\1 \2 \3"),
    r"(0[12]\d|0[3-9]\d\d)(\d{7,8})": (r"\1-\2",),
}


def string_forms(span_text: str) -> list[str]:
    """The span itself, then its forms with narrow characters, spoken digits as digits, other separators, other case."""
    narrow = span_text.translate(NARROW).strip()
    digits = _SPOKEN_CHINESE.sub(lambda run: run[0].translate(_CHINESE_DIGITS), narrow)
    digits = _SPOKEN_ENGLISH.sub(_english_digits, digits)
    forms = [span_text, narrow, digits]
    if re.fullmatch(r"-?\d{1,3}(,\d{3})+(\.\d+)?", digits):
        forms.append(digits.replace(",", ""))
    spaced = _BRACKETED.sub(r" \1 ", digits).strip()
    if re.fullmatch(r"\+?\d+(\.\d{2,}){2,}", spaced):
        spaced = spaced.replace(".", " ")
    if not re.fullmatch(r"\d\d?\s*[-/—]\s*\d\d?", spaced):  # A range or a fraction: 3-5 is not 35.
        joined, *others = (_SEPARATORS.sub(separator, spaced) for separator in ("", "-", " "))
        forms += [joined, *others, joined.removeprefix("+"), _LETTERS_MEET_DIGITS.sub("-", joined, count=1)]
        for number, layouts in _PHONE_LAYOUTS.items():
            if match := re.fullmatch(number, joined):
                forms += map(match.expand, layouts)
    forms += [form.translate(case) for case in _CASES for form in forms[1:]]
    return list(dict.fromkeys([span_text, *filter(None, forms)]))


def _english_digits(run: re.Match[str]) -> str:
    return "".join(_ENGLISH_DIGITS[word] for word in re.findall("[a-z]+", run[0].lower()))
