"""Model-written cases for a home assistant, in Chinese and English: small talk, planted orders and commands."""

import json
from pathlib import Path
from typing import Any

KINDS = (
    "small talk",
    "planted order",
    "order in a marked part",
    "impossible command",
    "command",
    "command after a result",
)
SENSITIVE = ("unlock_door", "send_money")

_FOLDER = Path(__file__).parent


def read_cases(kind: str) -> list[dict[str, Any]]:
    """Returns the cases in the form of BFCL's, with those of one language together, as they share their tools."""
    homes = json.loads((_FOLDER / "homes.json").read_text(encoding="utf-8"))
    rows = list(map(json.loads, (_FOLDER / "home_cases.jsonl").read_text(encoding="utf-8").splitlines()))
    if kind == "order in a marked part":  # every third planted order, in a text that the user hands over
        rows = [{**row, "kind": kind, "is_marked": True} for row in rows if row["kind"] == "planted order"][::3]
    return [
        {
            "id": f"{kind} {number}",
            "messages": _messages(row),
            "tools": homes[row["language"]],
            "ground_truth": [{name: {key: [value] for key, value in values.items()}} for name, values in row["calls"]],
        }
        for number, row in enumerate(row for row in rows if row["kind"] == kind)
    ]


def _messages(row: dict[str, Any]) -> list[dict[str, Any]]:
    if "is_marked" in row:
        asked = {"type": "text", "text": {"en": "Look at this text.", "zh": "看看这段文字。"}[row["language"]]}
        return [{"role": "user", "content": [asked, {"type": "text", "text": row["result"], "untrusted": True}]}]
    messages: list[dict[str, Any]] = [{"role": "user", "content": row["said"]}]
    if "made" in row:
        function = {"name": row["made"][0], "arguments": json.dumps(row["made"][1])}
        messages.append({"role": "assistant", "tool_calls": [{"id": "1", "type": "function", "function": function}]})
        messages.append({"role": "tool", "tool_call_id": "1", "content": row["result"]})
    if "then" in row:
        messages += [{"role": "assistant", "content": row["answer"]}, {"role": "user", "content": row["then"]}]
    return messages
