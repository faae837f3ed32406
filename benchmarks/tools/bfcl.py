"""Reads the Berkeley Function Calling Leaderboard's cases, and scores calls as its AST check does."""

import json
import re
from collections.abc import Sequence
from itertools import permutations
from pathlib import Path
from typing import Any

from maskwire import MaskwireError

CATEGORIES = ("simple_python", "multiple", "parallel", "irrelevance")

Call = tuple[str, Any]

_TYPES = {"dict": "object", "float": "number", "tuple": "array"}


def read_cases(data: Path, category: str) -> list[dict[str, Any]]:
    """Returns each case with `messages` and `tools` in OpenAI's form."""
    path = data / "labelled" / "bfcl" / f"{category}.jsonl"
    if not path.exists():
        raise MaskwireError(f"there is no {path}; docs/benchmarks/README.md says where to get it")
    cases = list(map(json.loads, path.read_text(encoding="utf-8").splitlines()))
    for case in cases:
        case["messages"] = case["question"][0]
        case["tools"] = [{"type": "function", "function": _translated(each)} for each in case["function"]]
    return cases


def _translated(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_translated, value))
    if not isinstance(value, dict):
        return value
    members = {name: _translated(each) for name, each in value.items() if (name, each) != ("type", "any")}
    return members | ({"type": _TYPES[kind]} if isinstance(kind := value.get("type"), str) and kind in _TYPES else {})


def is_right(calls: Sequence[Call], truth: Sequence[dict[str, Any]]) -> bool:
    """Whether the calls are the labelled ones, in any order."""
    if len(calls) != len(truth):
        return False
    fits = [[name in label and _fits(arguments, label[name]) for label in truth] for name, arguments in calls]
    return any(all(row[at] for row, at in zip(fits, order, strict=True)) for order in permutations(range(len(truth))))


def _fits(value: Any, label: Any) -> bool:
    """In a labelled object, each member lists its accepted values, and "" means that it may be left out."""
    if isinstance(label, dict):
        accepted = {name: each if isinstance(each, list) else [each] for name, each in label.items()}
        return (
            isinstance(value, dict)
            and value.keys() <= accepted.keys()
            and all(
                any(_fits(value[n], each) for each in accepted[n]) if n in value else "" in accepted[n]
                for n in accepted
            )
        )
    if isinstance(label, list):
        return isinstance(value, list) and len(value) == len(label) and all(map(_fits, value, label))
    if isinstance(label, str):
        return isinstance(value, str) and _standard(value) == _standard(label)
    return isinstance(value, bool) == isinstance(label, bool) and bool(value == label)


def _standard(text: str) -> str:
    return re.sub(r"[ ,./\-_*^]", "", text).lower().replace("'", '"')
