r"""Rewrites a regular expression in one standard syntax: ECMA-262 with the `u` flag and no other.

People copy patterns into schemas from Python, Rust, Go and Java. ECMA-262's older syntax reads many of their
constructs as plain text: `\A`, for example, as a letter. Here each one gets its author's meaning, or is refused.
The compiler and the validator both start from the result. `regress` checks the syntax and supplies the Unicode data.
"""

import re
from collections.abc import Iterable
from functools import cache, lru_cache
from itertools import pairwise

import numpy as np
import regress

from maskwire.errors import SchemaError

MAX_PATTERN_LENGTH = 20_000
MAX_PATTERN_NESTING = 100

_PAIR = r"u[dD][89abAB][\da-fA-F]{2}\\u[dD][c-fC-F][\da-fA-F]{2}"
_ESCAPE = (
    rf"\\(?:[pPxuU]\{{[^{{}}]*\}}|[pP][A-Z]|x[\da-fA-F]{{2}}|{_PAIR}|u[\da-fA-F]{{4}}|U[\da-fA-F]{{8}}|c[a-zA-Z]"
    r"|k<[^<>]*>|0[0-7]{0,2}|[1-3][0-7]{2}|\d+|[bB]\{[a-z-]+\}|Q.*?(?:\\E|\Z)|.)"
)
_POSIX_NAME = r"\[:\^?[a-z]+:\]"
# To other engines, a "]" that comes first in a class is a member. It is one here if another "]" is left to close it.
_CLASS = rf"\[\^?(?:\](?=\[\]|(?:\\.|[^\[\]\\])*+\]))?(?:{_POSIX_NAME}|{_ESCAPE}|[^\]\\])*+\]"
_GROUP = r"\(\?(?:P=\w+\)|P?<(?![=!])[^<>]*>|<?[=!]|#[^()]*\)|[a-zA-Z]*(?:-[a-zA-Z]+)?[:)])"
PATTERN_TOKEN = re.compile(
    rf"{_ESCAPE}|{_CLASS}|\[.*|{_GROUP}|\{{ *(?:\d+ *(?:, *\d* *)?|, *\d+ *)\}}|.", re.DOTALL | re.ASCII
)
CLASS_MEMBER = re.compile(rf"{_ESCAPE}|{_POSIX_NAME}|.", re.DOTALL | re.ASCII)

_SET = re.compile(rf"\\[dwsDWSpP]|{_POSIX_NAME}")
_CONTROLS = {"a": r"\x07", "e": r"\x1b"}
_ANCHORS = {r"\A": "^", r"\z": "$", r"\Z": "$"}
_POSIX = {
    "alnum": "0-9A-Za-z",
    "alpha": "A-Za-z",
    "ascii": r"\x00-\x7f",
    "blank": r"\t ",
    "cntrl": r"\x00-\x1f\x7f",
    "digit": "0-9",
    "graph": "!-~",
    "lower": "a-z",
    "print": " -~",
    "punct": r"!-\/:-@\[-`\{-~",
    "space": r"\t-\r ",
    "upper": "A-Z",
    "word": r"\w",
    "xdigit": "0-9A-Fa-f",
}


def escape_pattern(text: str) -> str:
    """Return a pattern that matches `text` literally."""
    return re.sub(r"[$(-+.?\[-^{-}]", r"\\\g<0>", text)


def _ambiguity_error(piece: str, advice: str = "write it in ECMA-262's syntax") -> SchemaError:
    return SchemaError(f"the pattern has {piece:.60}, which regex engines read in different ways; {advice}")


def _compiled(pattern: str, flags: str = "u") -> regress.Regex:
    try:
        return regress.Regex(pattern, flags)
    except (regress.RegressError, UnicodeError) as error:
        raise SchemaError(f"the pattern is not a valid ECMA-262 regular expression: {error}") from None


@lru_cache(maxsize=4096)
def normalise_pattern(pattern: str) -> str:
    """Rewrite a pattern, or raise SchemaError with no pointer. The only flag left is `(?i:` around a back-reference."""
    if len(pattern) > MAX_PATTERN_LENGTH:
        raise SchemaError(f"the pattern is longer than the limit of {MAX_PATTERN_LENGTH} characters")
    pieces: list[str] = []
    groups: list[tuple[int, str]] = []  # of each open group: where it starts in `pieces`, and the flags outside it
    flags, at, may_nest = "", 0, False
    while match := PATTERN_TOKEN.match(pattern, at):
        piece, at = match[0], match.end()
        if piece.startswith("(?#") or ("x" in flags and piece in " \t\n\r\f\v"):
            continue
        if piece == "#" and "x" in flags:
            at = pattern.find("\n", at) + 1 or len(pattern)
        elif re.fullmatch(r"\(\?[a-zA-Z-]+\)", piece):
            flags = _flags_after(piece, flags)
        elif piece.startswith("(") and not piece.endswith(")"):
            groups.append((len(pieces), flags))
            if len(groups) > MAX_PATTERN_NESTING:
                raise SchemaError(f"the pattern nests groups deeper than the limit of {MAX_PATTERN_NESTING}")
            if piece.endswith(":"):
                piece, flags = "(?:", _flags_after(piece, flags)
            pieces.append(piece.replace("(?P<", "(?<"))
        elif piece == ")" and groups:
            start, flags = groups.pop()
            if pieces[start] in ("(?=", "(?!") and pattern.startswith(("*", "+", "?", "{"), at):
                pieces[start], piece = "(?:" + pieces[start], "))"
            pieces.append(piece)
        elif piece == "]" and may_nest and r"\[" not in pattern:
            raise _ambiguity_error("a class inside a class", "list its members in one class")
        else:
            opens_twice = piece.startswith("[") and "[" in CLASS_MEMBER.findall(piece[1:])
            may_nest = opens_twice or (may_nest and piece[0] not in "*+?{")
            pieces.append(_rewrite_token(piece, flags))
    _compiled(result := "".join(pieces))
    return result


def _flags_after(group: str, flags: str) -> str:
    """Return the flags in force. ECMA-262's `(?m:` knows more line ends than others' `(?m)`, so it is kept as "M"."""
    on, _, off = group[2:-1].partition("-")
    if {*on} - {*"aimsuxU"} or {*off} - {*"imsxU"}:
        raise _ambiguity_error(f"the flags {group}")
    on = on.replace("m", "M") if group.endswith(":") else on
    return "".join(sorted({*flags, *on} - {*off, *off.replace("m", "M")}))


def _rewrite_token(piece: str, flags: str) -> str:
    if ("u" in flags and re.search(r"\\[wWdDbB]", piece)) or ("a" in flags and re.search(r"\\[sS]", piece)):
        raise _ambiguity_error(
            f"{piece} under the flag (?a) or (?u)", r"list the characters, or use a class such as \p{L}"
        )
    if piece in ("^", "$") and "m" in flags.lower():
        return ("(?<!" if piece == "^" else "(?!") + (r"[^\n\r\u2028\u2029])" if "M" in flags else r"[^\n])")
    if piece == "." and "s" in flags:
        return r"[\s\S]"
    if piece in _ANCHORS or piece in (*"^$.|*+?)", r"\b", r"\B"):
        return _ANCHORS.get(piece, piece)
    if piece.startswith("{") and piece != "{":
        return piece.replace(" ", "").replace("{,", "{0,")
    if re.fullmatch(r"\(\?P=.*|\\k<.*|\\[1-9]\d?", piece):
        reference = rf"\k<{piece[4:-1]}>" if piece.startswith("(") else piece
        return f"(?i:{reference})" if "i" in flags else f"(?:{reference})"
    if piece.startswith(r"\Q"):
        return "".join(_rewrite_token(escape_pattern(character), flags) for character in piece[2:].removesuffix(r"\E"))
    if piece.startswith("["):
        atom = _rewrite_class(piece, flags)
    else:
        atom = "-" if piece == r"\-" else _rewrite_escape(piece) if piece.startswith("\\") else escape_pattern(piece)
    return _in_either_case(atom, "a" in flags) if "i" in flags else atom


def _rewrite_escape(piece: str) -> str:
    letter, argument = piece[1:2], piece[2:].strip("{}")
    if letter in ("p", "P") and argument:
        try:
            _compiled(rf"\p{{{argument}}}")
        except SchemaError:
            argument = f"Script={argument}"
        return rf"\{letter}{{{argument}}}"
    if letter in ("x", "u", "U") and argument:
        return rf"\u{{{argument}}}" if letter == "U" or piece.endswith("}") else piece
    if re.fullmatch(r"\\[0-7]{1,3}", piece):
        return rf"\x{int(piece[1:], 8):02x}"
    if letter in _CONTROLS:
        return _CONTROLS[letter]
    if not (letter.isascii() and letter.isalnum()):
        return piece if letter in ("", "-", "/") else escape_pattern(letter)
    if re.fullmatch(r"\\(?:[bdDsSwWfnrtv]|c.)", piece):
        return piece
    raise _ambiguity_error(piece)


def _rewrite_class(piece: str, flags: str) -> str:
    opening = "[^" if piece.startswith("[^") else "["
    found = CLASS_MEMBER.findall(piece[len(opening) :])
    if found[-1:] != ["]"]:
        raise SchemaError("the pattern is not a valid ECMA-262 regular expression: a class is not closed")
    found.pop()
    if re.fullmatch(_POSIX_NAME, piece) and piece[2:-2] in _POSIX:
        raise _ambiguity_error(piece, f"write [{piece}]")
    members = []
    for index, member in enumerate(found):
        before, after = "".join(found[index - 1 : index]), "".join(found[index + 1 : index + 2])
        if member == before and member in "&-~" and (after == "[" or _SET.match(after)):
            raise _ambiguity_error("an operation on classes", "list the members in one class")
        if "x" in flags and member in " \t\n#":
            raise _ambiguity_error("a space or # in a class under the flag (?x)", "escape it")
        if member.startswith("[:"):
            if member[2:-2] not in _POSIX:
                raise _ambiguity_error(member)
            member = _POSIX[member[2:-2]]
        elif member.startswith(r"\Q"):
            member = escape_pattern(member[2:].removesuffix(r"\E")).replace("-", r"\-")
        elif member.startswith("\\"):
            member = _rewrite_escape(member)
        elif member == "]" or (member == "-" and before and after and (_SET.match(before) or _SET.match(after))):
            member = "\\" + member
        members.append(member)
    return f"{opening}{''.join(members)}]"


@lru_cache(maxsize=4096)
def _in_either_case(atom: str, only_ascii: bool) -> str:
    r"""Add the other cases of the letters in `atom`. `\w` already has both cases, and stays ASCII."""
    opening = "[^" if atom.startswith("[^") else "["
    inside = re.sub("^-", r"\\-", atom[len(opening) : -1] if atom.startswith("[") else atom)
    letters = "".join(r"\d" if re.fullmatch(r"\\[wWDsS]", each) else each for each in CLASS_MEMBER.findall(inside))
    letters = re.sub(r"^\^", r"\\^", letters)
    cased = "".join(filter(str.isascii, _cased_letters())) if only_ascii else _cased_letters()
    others = _matched_code_points(f"[{letters}]", "iu", cased) - _matched_code_points(f"[{letters}]", "u", cased)
    runs = _merge_ranges((code, code) for code in sorted(others))
    added = "".join(chr(low) if low == high else f"{chr(low)}-{chr(high)}" for low, high in runs)
    return f"{opening}{added}{inside}]" if others else atom


@cache
def _cased_letters() -> str:
    return "".join(_characters(low, high + 1) for low, high in code_points(r"\p{CWCM}"))


def _characters(start: int, end: int) -> str:
    return np.arange(start, end, dtype="<u4").tobytes().decode("utf-32-le")


def _matched_runs(atom: str, flags: str, text: str) -> list[str]:
    encoded = text.encode()
    return [encoded[match.range()].decode() for match in _compiled(atom + "+", flags).find_iter(text) or ()]


def _matched_code_points(atom: str, flags: str, text: str) -> set[int]:
    return set(map(ord, "".join(_matched_runs(atom, flags, text))))


def _merge_ranges(spans: Iterable[tuple[int, int]]) -> tuple[tuple[int, int], ...]:
    runs: list[tuple[int, int]] = []
    for low, high in spans:
        runs.append((runs.pop()[0] if runs and runs[-1][1] == low - 1 else low, high))
    return tuple(runs)


@lru_cache(maxsize=4096)
def code_points(atom: str) -> tuple[tuple[int, int], ...]:
    """Return the ranges that a normalised character, escape or class matches, by testing each possible boundary."""
    if re.fullmatch(r"\\p\{.*", atom):
        texts = _characters(0, 0xD800), _characters(0xE000, 0x110000)
        runs = (run for text in texts for run in _matched_runs(atom, "u", text))
        return tuple((ord(run[0]), ord(run[-1])) for run in runs)
    edges = {*range(0x100), 0x1680, *range(0x2000, 0x2060), 0x3000, 0xD7FF, 0xDFFF, 0xFEFF, 0x10FFFF, *map(ord, atom)}
    for member in CLASS_MEMBER.findall(atom):
        if member.startswith((r"\p", r"\P")):
            edges.update(code for span in code_points(r"\p" + member[2:]) for code in span)
        elif member.startswith(r"\u"):
            high, *low = (int(digits, 16) for digits in re.findall(r"[\da-fA-F]+", member))
            edges.add(0x10000 + (high - 0xD800 << 10) + low[0] - 0xDC00 if low else high)
    spans = list(pairwise(sorted(edges | {code + 1 for code in edges})))
    found = _matched_code_points(atom, "u", "".join(chr(start) for start, _ in spans if not 0xD800 <= start <= 0xDFFF))
    return _merge_ranges((start, end - 1) for start, end in spans if start in found)
