"""What a finished run reports."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from maskwire import jsontext
from maskwire.protocol import brief
from maskwire_cli.extraction.journal import STATUSES
from maskwire_cli.extraction.scoring import score
from maskwire_cli.reporting import table


def summarise(results: Sequence[dict[str, Any]], expected: dict[int, Any] | None, threshold: float) -> dict[str, Any]:
    counts = Counter(result["status"] for result in results)
    summary = {"schema": results[0]["schema"], "version": results[0]["version"], "rows": len(results)}
    summary |= {status: counts[status] for status in STATUSES}
    summary["closed_by_budget"] = sum("closed_by_budget" in result for result in results)
    if expected is not None:
        scores = score(expected, results)
        summary["fields"] = {name: {"accuracy": each.accuracy, **vars(each)} for name, each in scores.items()}
        summary["threshold"] = threshold
        summary["below_threshold"] = [name for name, each in scores.items() if each.accuracy < threshold]
    return summary


def as_text(summary: dict[str, Any]) -> str:
    counts = ", ".join(f"{summary[status]:,} {status.replace('_', ' ')}" for status in STATUSES if summary[status])
    lines = [f"{summary['schema']} {summary['version']}: {counts}"]
    if closed := summary["closed_by_budget"]:
        lines.append(f"The token budget closed {closed:,} of them, which may be cut short (see --max-tokens).")
    if "fields" in summary:
        rows = [
            (brief(name) or "(document)", f"{each['right']}/{each['total']}", f"{each['accuracy']:.1%}", _miss(each))
            for name, each in summary["fields"].items()
        ]
        lines.append(table(("FIELD", "RIGHT", "ACCURACY", "FIRST MISS"), rows, ""))
    return "\n".join(lines)


def _miss(field: dict[str, Any]) -> str:
    if not field["misses"]:
        return ""
    miss = field["misses"][0]
    found = f"found {jsontext.dumps(miss['found']):.40}" if miss["status"] == "valid" else miss["status"]
    return brief(f"id {miss['id']}: expected {jsontext.dumps(miss['expected']):.40}, {found}")
