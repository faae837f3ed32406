r"""Rewrites the patterns of other regex engines as ECMA-262 patterns that match nothing more.

The engines differ most in `\d`, `\w` and `\s`. Where a class adds characters, it gets those that both engines have;
where it takes them away, those that either has.
"""

import re
from string import ascii_letters, ascii_lowercase, ascii_uppercase
from typing import Literal

import regress

from maskwire_cli.schema_files.languages.parts import Place

Engine = Literal["rust", "python", "re2"]

_SPACE = r"\t-\r \xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000"
ANY_SPACE = r"\s\x1c-\x1f\x85"
_ASCII = {"d": r"\d", "w": r"\w"}
_UNICODE = {"d": r"\p{Nd}", "w": r"\p{Alphabetic}\p{M}\p{N}\p{Pc}\u200c\u200d", "s": ANY_SPACE}
# The members of each class: at least, and at most.
_CLASSES: dict[Engine, tuple[dict[str, str], dict[str, str]]] = {
    "rust": (_ASCII | {"s": _SPACE}, _UNICODE),
    "python": (_ASCII | {"s": _SPACE}, _UNICODE),
    "re2": (_ASCII | {"s": r"\t\n\f\r "}, _ASCII | {"s": r"\s"}),
}
_POSIX = {
    "alnum": "0-9A-Za-z",
    "alpha": "A-Za-z",
    "ascii": r"\x00-\x7f",
    "blank": r"\t ",
    "digit": "0-9",
    "graph": "!-~",
    "lower": "a-z",
    "print": " -~",
    "punct": r"!-\/:-@\[-`\{-~",
    "space": r"\t-\r ",
    "upper": "A-Z",
    "word": r"\w",
    "cntrl": r"\x00-\x1f\x7f",
    "xdigit": "0-9A-Fa-f",
}
_ESCAPE = r"\\(?:[pPxuU]\{[^}]*\}|[pP].|U[0-9a-fA-F]{8}|.)"
_CLASS = rf"\[\^?\]?(?:\[:\^?[a-z]+:\]|{_ESCAPE}|[^\]\\])*+\]"
_PIECE = re.compile(rf"{_ESCAPE}|{_CLASS}|\(\?(?:P?<\w+>|<?[=!]|:)?|\{{\d*,?\d*\}}|.", re.DOTALL)
_MEMBER = re.compile(rf"{_ESCAPE}|\[:\^?[a-z]+:\]|&&|--|~~|.", re.DOTALL)


class _Untranslatable(Exception):
    pass


def escaped(text: str) -> str:
    return re.sub(r"[$(-+.?\[-^{-}]", r"\\\g<0>", text)


def translated(pattern: str, engine: Engine, place: Place) -> str:
    pieces = []
    ignores_case = pattern.startswith("(?i)")
    negations = [False]  # of each open group: whether a match there makes the whole pattern fail
    try:
        for piece in _PIECE.findall(pattern.removeprefix("(?i)")):
            if piece.startswith("("):
                negations.append(negations[-1] != piece.endswith("!"))
            elif piece == ")" and len(negations) > 1:
                negations.pop()
            piece = _piece(piece, engine, negations[-1])
            pieces.append(_in_either_case(piece, negations[-1]) if ignores_case else piece)
    except _Untranslatable as error:
        raise place.fault(f"the pattern {pattern!r:.200} has {error}, which a schema's pattern cannot say") from None
    return "".join(pieces)


def _in_either_case(piece: str, is_negated: bool) -> str:
    """Of a translated piece. Engines fold other letters than ASCII's differently, so those keep their case."""
    if piece.startswith(("(", "{")) or piece in (r"\d", r"\w", r"[\s\S]", *")|*+?^$."):
        return piece
    try:
        matches = regress.Regex(piece, "u").find
    except regress.RegressError:
        return piece  # the compiler says what is wrong
    others = "".join(letter for letter in ascii_letters if matches(letter.swapcase()) and not matches(letter))
    if is_negated or piece.startswith(("[^", r"\P")):
        if others or re.search(r"[^\W\d_]", re.sub(r"\\[dsfnrtv]", "", piece)):
            raise _Untranslatable("letters that are ruled out in either case")
        return piece
    others = others.replace(ascii_lowercase, "a-z").replace(ascii_uppercase, "A-Z")
    if others and piece.startswith("["):
        return "[" + others + re.sub("^-", r"\\-", piece[1:])
    return f"[{piece}{others}]" if others else piece


def _piece(piece: str, engine: Engine, is_negated: bool) -> str:
    if piece == "(?":
        raise _Untranslatable("a special group, or an inline flag other than a leading (?i)")
    if piece in (r"\b", r"\B") and engine != "re2":
        raise _Untranslatable("a Unicode word boundary")
    if re.fullmatch(r"\\[dwsDWS]", piece):
        members = _CLASSES[engine][is_negated != piece[1].isupper()][piece[1].lower()]
        return piece if members == piece.lower() else f"[{'^' * piece[1].isupper()}{members}]"
    if is_negated and piece in (".", "$"):
        return r"[^\n]" if piece == "." else r"(?=\n?$)"
    if piece.startswith("[") and len(piece) > 1:
        return _class(piece, engine, is_negated)
    if piece.startswith("{,"):
        return "{0" + piece[1:] if engine == "python" else escaped(piece)
    spellings = {r"\A": "^", r"\z": "$", r"\Z": "$", r"\-": "-", "{": r"\{", "{}": r"\{\}", "}": r"\}", "]": r"\]"}
    return spellings.get(piece) or (_escape(piece) if piece.startswith("\\") else piece.replace("(?P<", "(?<"))


def _class(piece: str, engine: Engine, is_negated: bool) -> str:
    opening = "[^" if piece.startswith("[^") else "["
    members: list[str] = []
    for member in _MEMBER.findall(piece[len(opening) : -1]):
        if member in ("[", "&&", "--", "~~") and engine == "rust":
            raise _Untranslatable("an operation on classes")
        if member.startswith("[:"):
            if engine == "python" or member[2:-2] not in _POSIX:
                raise _Untranslatable(member)
            member = _POSIX[member[2:-2]]
        elif re.fullmatch(r"\\[dws]", member):
            member = _CLASSES[engine][is_negated != (opening == "[^")][member[1]]
        elif re.fullmatch(r"\\[DWS]", member):
            if piece.lower() in (r"[\s\s]", r"[\d\d]", r"[\w\w]") and piece[2] != piece[4]:
                return r"[\s\S]"
            if engine != "re2" or member == r"\S":
                raise _Untranslatable(f"{member} inside a class")
        elif member.startswith("\\"):
            member = _escape(member)
        elif member == "]":
            member = r"\]"
        elif member == "-" and members and members[-1] in {*_ASCII.values(), *_UNICODE.values(), _SPACE}:
            member = r"\-"
        members.append(member)
    return f"{opening}{''.join(members)}]"


def _escape(piece: str) -> str:
    letter, argument = piece[1:2], piece[2:].strip("{}")
    if letter in ("p", "P"):
        for name in (argument, f"Script={argument}"):
            try:
                regress.Regex(rf"\p{{{name}}}", "u")
            except regress.RegressError:
                continue
            return rf"\{letter}{{{name}}}"
    elif argument:
        return rf"\u{{{argument}}}"
    elif letter in ("<", ">") or letter.isalnum():
        if letter in "bBdDwWfnrtuvx123456789":
            return piece
    else:
        return piece if letter == "-" else escaped(letter)
    raise _Untranslatable(piece)
