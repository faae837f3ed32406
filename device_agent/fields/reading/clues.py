"""Evidence about a candidate that needs no model: its shape, and the words in and around it."""

import math
import re
from functools import lru_cache

from device_agent.fields.reading.passage import Passage
from device_agent.fields.reading.prompt import description_of
from device_agent.fields.slots import Candidate, Evidence, TextSpan, overlap
from maskwire.inspection.field_tree import FieldNode

_TERM = re.compile(r"[A-Z]?[a-z]{3,}|[A-Z]{2,}|[\u3400-\u9fff]")
_COMMON = "the and for who how are was has not its that what which when where whether such with"
_COMMON += " 的 是 或 了 在 我 要 一 个 如"
_HINT = re.compile(r"such as|e\.g\.|for example|[比例]?如(?![果何])")
_WHEN = re.compile(r"(?:(?<![A-Za-z])(?:date|time|when|day|deadline|datetime)|Date|Time)(?![a-z])|日期|时间|时候|時間")
_CLAUSE_END = re.compile(r"[,;!?，。；！？、\n]|\. ")


@lru_cache(maxsize=4096)
def terms(text: str) -> frozenset[str]:
    """Returns the stems of the words of `text`, and its Han characters, without the most common ones."""
    return frozenset(word[:4] for word in set(map(str.lower, _TERM.findall(text))).difference(_COMMON.split()))


def _name(node: FieldNode) -> str:
    return next((step for step in reversed(node.path) if step), "")


def own_terms(node: FieldNode) -> frozenset[str]:
    """Returns the terms of a field's name and description, without the values that it gives as hints."""
    return terms(_name(node)) | terms(_HINT.split(description_of(node))[0])


def asks_when(node: FieldNode) -> bool:
    """Returns whether a field's name or description says that its value is a date or a time."""
    return bool(_WHEN.search(f"{_name(node)} {description_of(node)}"))


def span_clues(passage: Passage, node: FieldNode, candidate: Candidate, span: TextSpan) -> Evidence:
    """Returns the evidence for a copied or converted value."""
    text, words, own = passage[span], passage.words_in(span), own_terms(node)
    before = _CLAUSE_END.split(passage.text[max(0, span[0] - 14) : span[0]])[-1]
    after = _CLAUSE_END.split(passage.text[span[1] : span[1] + 10])[0]
    near = (before[-4:], after[:2]) if not (before + after).isascii() else (before, after)
    clues = {"after_name": float(bool(terms(near[0]) & own)), "before_name": float(bool(terms(near[1]) & own))}
    moment = next((each for each in passage.moments if overlap(each, span)), None)
    reason = candidate.problem[0] if candidate.problem else None
    if node.kind == "converted":
        clues["in_moment"] = node.target in ("integer", "number") and bool(moment) and not asks_when(node)
        return clues | {"not_allowed": reason == "not_allowed", "ambiguous": reason == "ambiguous"}
    if node.has_pattern:
        resembles = bool(re.search(r"\d{3}|@", text)) and len(terms(text)) <= 2 + 3 * ("@" in text)
        clues["fits_pattern" if not reason else "near_pattern" if resembles else "unlike_pattern"] = 1.0
    if asks_when(node):
        clues["when_moment" if moment == span else "when_near_moment" if moment else "when_no_moment"] = 1.0
    else:
        clues["moment"] = bool(moment)
    stated, hints = terms(text), "".join(_HINT.split(description_of(node))[1:])
    left, right = (
        passage[passage.words[at]] if 0 <= at < len(passage.words) else "" for at in (words[0] - 1, words[-1] + 1)
    )
    moments = [each for target in ("date", "time", "number") for each in passage.mentions(target)]
    return clues | {
        "not_allowed": bool(reason) and not node.has_pattern,
        "words": math.log(len(words)),
        "one_character": len(text) == 1 and not text.isdigit(),
        "share_of_text": (len(words) / len(passage.words)) ** 2,
        "starts_text": words[0] == 0,
        "in_name": len(stated & own) / max(1, len(stated)),
        "in_hint": len(stated & terms(hints)) / max(1, len(stated)),
        "no_content": not stated and not any(map(str.isdigit, text)),
        "edge_mark": not (text[0].isalnum() and text[-1].isalnum()) and not node.has_pattern,
        "clauses": bool(_CLAUSE_END.search(text)),
        "capital": text[0].isupper() and words[0] > 0,
        "cuts_name": (text[0].isupper() and left[:1].isupper() and words[0] > 1)
        or (text.istitle() and right.istitle()),
        "cuts_mention": passage.cuts_digits(span) or any(m.start < edge < m.end for m in moments for edge in span),
        "is_number": text.isdigit() and not node.has_pattern,
    }


def option_clues(passage: Passage, node: FieldNode, candidate: Candidate, description: str) -> Evidence:
    """Returns the evidence for an option: how much of it, and of its field's name, the text repeats."""
    present = terms(passage.text)
    option = terms(candidate.value) | terms(description) if isinstance(candidate.value, str) else terms(description)
    named = float(bool(own_terms(node) & present))
    if isinstance(candidate.value, bool):
        return {"boolean": 1.0, "boolean_named": named, "false": float(not candidate.value)}
    return {
        "in_text": float(candidate.span is not None and not candidate.problem),
        "partly_in_text": len(option & present) / max(1, len(option)) * (candidate.span is None),
        "named": named,
    }
