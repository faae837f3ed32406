"""Shows a training run's progress and report."""

import time
from collections.abc import Mapping
from typing import Any

import msgspec

from maskwire.resources.schemas import AdapterDetails
from maskwire_cli.render.output import printable, progress

_SECONDS = 10  # between two lines of one stage


class TrainingProgress:
    """Prints a line when a stage begins, and then every few seconds."""

    def __init__(self) -> None:
        self._stage, self._due = "", 0.0

    def __call__(self, stage: str, done: int, total: int) -> None:
        if stage != self._stage or time.monotonic() > self._due:
            self._stage, self._due = stage, time.monotonic() + _SECONDS
            count = f"{done}%" if stage == "tuning" else f"{done:,} of {total:,} examples"
            progress(printable(stage[:1].upper() + stage[1:] + (f": {count}" if total else "")))


def describe_adapter(adapter: AdapterDetails) -> list[str]:
    """Returns lines about one of a version's adapters."""
    report = describe_report(msgspec.to_builtins(adapter.report) | {"bytes": adapter.size})
    return [printable(line) for line in f"adapter for {adapter.base_name}:\n{report}".replace("\n", "\n  ").split("\n")]


def describe_report(report: Mapping[str, Any]) -> str:
    """Returns the score on the held-out examples, and what became of the semantic guard."""

    def shown(name: str, form: str) -> str:
        return "unknown" if report[name] is None else format(report[name], form)

    lines = [
        f"Trained on {report['examples']:,} examples. The adapter takes {report['bytes'] / 1e6:.1f} MB.",
        f"On {report['held_out']} held-out examples, read with {report['model']}: F1 {shown('f1', '.2f')}, "
        f"coverage {shown('coverage', '.0%')}, unflagged values right {shown('unflagged_right', '.1%')}.",
    ]
    if (guard := report["guard"]) and None not in (guard.get("caught"), guard.get("false_alarms")):
        lines.append(
            f"The semantic guard is {'on' if guard['on'] else 'off'}: it stopped {guard['caught']:.0%} of the "
            f"phrasings that it had not seen, and {guard['false_alarms']:.1%} of the clean texts."
        )
    elif guard:
        lines.append(f"The semantic guard is off: {guard['phrasings']} stopped phrasings are too few to test it.")
    return "\n".join(lines)
