"""Shows the progress and the summary of `maskwire extract`."""

import sys
import time
from array import array
from collections.abc import Iterable, Iterator
from datetime import timedelta
from typing import Any

from device_agent.extraction.inputs import InputRow
from device_agent.extraction.results_file import STATUSES
from device_agent.extraction.run import ExtractedRow
from maskwire.jsontools import jsontext
from maskwire.protocol.definitions import one_line
from maskwire_cli.render.output import progress
from maskwire_cli.render.tables import format_table

PROGRESS_SECONDS = 5
MAX_ERRORS_SHOWN = 20
FEW_CASES = 30

_MEASURES = {"f1": "F1", "unflagged_right": "UNFLAGGED RIGHT", "coverage": "COVERAGE", "invented": "INVENTED"}


class RunProgress:
    """Prints the tokens read and the time left. Rows that are still to come are estimated from their sizes."""

    def __init__(self, remaining: Iterable[InputRow], done: int) -> None:
        self._sizes = array("Q", (0 if row.error else len(row.text.encode()) for row in remaining))
        self._earlier, self._index, self._bytes_left = done, 0, sum(self._sizes)
        self._tokens = self._bytes = self._row_tokens = 0  # of the finished rows, and of the current one
        self._started = self._next_report = time.monotonic()

    def update(self, stage: str, done: int, total: int) -> None:
        """Takes a generation's `on_progress` calls."""
        if stage == "learning":
            self._started = time.monotonic()  # it happens once, so it says nothing about the time left
            self._report(f"Learning from the examples, once: {done:,} of {total:,}", force=done == total)
        elif stage == "reading":
            self._row_tokens = total
            self._report_tokens(self._tokens + done, self._tokens + total, self._sizes[self._index])

    def follow(self, rows: Iterable[ExtractedRow]) -> Iterator[ExtractedRow]:
        """Passes the rows on, and prints the first failures."""
        self._started, errors = time.monotonic(), 0
        for row in rows:
            yield row
            if row.error and (errors := errors + 1) <= MAX_ERRORS_SHOWN:
                progress(f"line {row.line}: {one_line(row.error)}")
            self._tokens += self._row_tokens or (row.result.prompt_tokens if row.result else 0)
            self._bytes += self._sizes[self._index] if row.result else 0
            self._bytes_left -= self._sizes[self._index]
            self._report_tokens(self._tokens, self._tokens, 0)
            self._index, self._row_tokens = self._index + 1, 0

    def _report_tokens(self, done: int, known: int, row_bytes: int) -> None:
        total = known + round((self._bytes_left - row_bytes) * known / max(1, self._bytes + row_bytes))
        if 0 < done < total:
            left = timedelta(seconds=round((time.monotonic() - self._started) / done * (total - done)))
            row = f"row {self._earlier + self._index + 1:,} of {self._earlier + len(self._sizes):,}"
            self._report(f"{done:,} of about {total:,} tokens ({row}); about {left} left")

    def _report(self, message: str, force: bool = False) -> None:
        if (now := time.monotonic()) >= self._next_report or force:
            self._next_report = now + (1 if sys.stderr.isatty() else PROGRESS_SECONDS)
            progress(message)


def describe_summary(summary: dict[str, Any]) -> str:
    """Describes the counts of a run, and the accuracy of each field if it was scored."""
    counts = ", ".join(f"{summary[status]:,} {status.replace('_', ' ')}" for status in STATUSES if summary[status])
    lines = [f"{summary['schema']} {summary['version']}: {counts}"]
    if closed := summary["closed_by_budget"]:
        lines.append(f"The token budget closed {closed:,} of them, which may be cut short (see --max-tokens).")
    if mixed := summary["other_settings"]:
        lines.append(f"{mixed:,} of them were written with another model or other settings, or do not record theirs.")
    if "fields" in summary:
        fields = [(one_line(name) or "(document)", each) for name, each in summary["fields"].items()]
        rows = [
            (name, f"{each['right']}/{each['total']}", f"{each['accuracy']:.1%}", _miss(each)) for name, each in fields
        ]
        lines += [format_table(("FIELD", "RIGHT", "ACCURACY", "FIRST MISS"), rows, ""), ""]
        measured = [each for each in [*fields, ("all fields", summary["measures"])] if "f1" in each[1]]
        cells = [(name, *(_estimate(each, measure) for measure in _MEASURES)) for name, each in measured]
        lines.append(format_table(("FIELD", *_MEASURES.values()), cells, ""))
        caveat = ", but with so few rows they are too narrow" * ((cases := summary["measures"]["cases"]) < FEW_CASES)
        lines.append(f"Labelled rows: {cases:,}. The ranges are 95% intervals{caveat}.")
    return "\n".join(lines)


def _estimate(measures: dict[str, Any], name: str) -> str:
    style = ".2f" if name in ("f1", "coverage") else ".0%"
    if (each := measures[name]) is None:
        return "-"
    return f"{each['value']:{style}} ({each['low']:{style}}-{each['high']:{style}})"


def _miss(field: dict[str, Any]) -> str:
    if not field["misses"]:
        return ""
    miss = field["misses"][0]
    found = "failed" if miss["status"] == "failed" else f"found {jsontext.dumps(miss['found']):.40}"
    return one_line(f"id {miss['id']}: expected {jsontext.dumps(miss['expected']):.40}, {found}")
