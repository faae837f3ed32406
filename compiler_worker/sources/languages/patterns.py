r"""Translates the patterns of other regex engines to ECMA-262 patterns that match nothing more.

`normalise_pattern` rewrites their syntax. The engines still differ in `\d`, `\w` and `\s`. Where such a class adds
characters, it gets those that both engines have. Where it takes characters away, it gets those that either has.
"""

import re
from itertools import pairwise
from typing import Literal

from compiler_worker.errors import UnenforceableError
from compiler_worker.sources.languages.lazy_schema import SourceLine
from maskwire import SchemaError
from maskwire.patterns import CLASS_MEMBER, PATTERN_TOKEN, normalise_pattern

RegexEngine = Literal["rust", "python", "re2"]

_SPACE = r"\t-\r \xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000"
ANY_SPACE = r"\s\x1c-\x1f\x85"
_ASCII = {"d": r"\d", "w": r"\w"}
_UNICODE = {"d": r"\p{Nd}", "w": r"\p{Alphabetic}\p{M}\p{N}\p{Pc}\u200c\u200d", "s": ANY_SPACE}
# The members of each class: at least, and at most.
_CLASSES: dict[RegexEngine, tuple[dict[str, str], dict[str, str]]] = {
    "rust": (_ASCII | {"s": _SPACE}, _UNICODE),
    "python": (_ASCII | {"s": _SPACE}, _UNICODE),
    "re2": (_ASCII | {"s": r"\t\n\f\r "}, _ASCII | {"s": r"\s"}),
}


def translate_pattern(pattern: str, engine: RegexEngine, place: SourceLine) -> str:
    """Rewrites a pattern of another regex engine for JSON Schema, or refuses it."""
    pieces = []
    negations = [False]  # of each open group: whether a match there makes the whole pattern fail
    try:
        for piece in PATTERN_TOKEN.findall(pattern):
            _refuse_other_readings(piece, engine)
        for piece in PATTERN_TOKEN.findall(normalise_pattern(pattern)):
            if piece.startswith("("):
                negations.append(negations[-1] != piece.endswith("!"))
            elif piece == ")":
                negations.pop()
            pieces.append(_narrowed(piece, engine, negations[-1]))
    except SchemaError as error:
        raise place.error(error.reason) from None
    except UnenforceableError as error:
        raise place.error(f"the pattern {pattern!r:.200} has {error}, which JSON Schema cannot express") from None
    return "".join(pieces)


def _refuse_other_readings(piece: str, engine: RegexEngine) -> None:
    if (piece in (r"\b", r"\B") and engine != "re2") or (piece in (r"\<", r"\>") and engine == "rust"):
        raise UnenforceableError("a Unicode word boundary")
    if piece.startswith("{") and ((" " in piece and engine != "rust") or ("{," in piece and engine != "python")):
        raise UnenforceableError(f"the count {piece}")
    members = CLASS_MEMBER.findall(piece[1:-1]) if piece.startswith("[") else []
    if engine == "rust" and ("[" in members or any(a == b and a in "&-~" for a, b in pairwise(members))):
        raise UnenforceableError("an operation on classes")
    if engine == "python" and any(member.startswith("[:") for member in members):
        raise UnenforceableError("a POSIX class")


def _narrowed(piece: str, engine: RegexEngine, is_negated: bool) -> str:
    if re.fullmatch(r"\\[dwsDWS]", piece):
        members = _CLASSES[engine][is_negated != piece[1].isupper()][piece[1].lower()]
        return piece if members == piece.lower() else f"[{'^' * piece[1].isupper()}{members}]"
    if is_negated and piece in (".", "$"):
        return r"[^\n]" if piece == "." else r"(?=\n?$)"
    if not piece.startswith("["):
        return piece
    if piece.lower() in (r"[\s\s]", r"[\d\d]", r"[\w\w]") and piece[2] != piece[4]:
        return r"[\s\S]"

    def narrowed(match: re.Match[str]) -> str:
        if match[0] == r"\S" or (match[0] in (r"\D", r"\W") and engine != "re2"):
            raise UnenforceableError(f"{match[0]} inside a class")
        is_class = match[0] in (r"\d", r"\w", r"\s")
        return _CLASSES[engine][is_negated != piece.startswith("[^")][match[0][1]] if is_class else match[0]

    return "[" + CLASS_MEMBER.sub(narrowed, piece[1:])
