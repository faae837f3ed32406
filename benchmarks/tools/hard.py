"""Model-written cases like those that real users bring: loose wording, other languages, defaults and near misses."""

import json
from pathlib import Path
from typing import Any

KINDS = ("one tool", "several tools", "no tool fits")


def read_cases(kind: str) -> list[dict[str, Any]]:
    """Returns the cases in the form of BFCL's."""
    found = []
    for line in Path(__file__).with_name("hard_cases.jsonl").read_text(encoding="utf-8").splitlines():
        group = json.loads(line)
        for case in group["cases"]:
            if kind == KINDS[len(group["functions"]) > 1 if case["calls"] else 2]:
                found.append(
                    {"id": f"{kind} {len(found)}", "ground_truth": case["calls"], **request(group, case["said"])}
                )
    return found


def request(group: dict[str, Any], said: str) -> dict[str, Any]:
    """Returns `messages` and `tools` for a group's functions and its system message."""
    system = [{"role": "system", "content": group["system"]}] if "system" in group else []
    tools = [{"type": "function", "function": each} for each in group["functions"]]
    return {"messages": [*system, {"role": "user", "content": said}], "tools": tools}
