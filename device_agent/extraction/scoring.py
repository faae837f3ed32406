"""Counts a run's results, and compares its documents with the expected ones, field by field.

A field is a scalar in an expected document, or the length of an array there. Items are compared by position and
counted together, under `*`. A member that a document lacks counts as null. Flagged guesses are scored too.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any

from device_agent.extraction.expected import ExpectedDocuments
from device_agent.extraction.marked_rows import best_guess
from device_agent.extraction.results_file import STATUSES
from maskwire.inspection.field_tree import FieldNode
from maskwire.jsontools.pointers import join_pointer
from maskwire.labels.examples import stated
from maskwire.labels.measures import ScoreTally, count_case, fields_of, same_value

MAX_MISSES_KEPT = 5  # for each field


@dataclass(frozen=True)
class FieldComparison:
    """The expected and the found value of one field in one document."""

    field: str
    expected: Any
    found: Any
    right: bool


@dataclass
class FieldHits:
    """How often one field was right, with the first few misses."""

    right: int = 0
    total: int = 0
    misses: list[dict[str, Any]] = field(default_factory=list)

    @property
    def accuracy(self) -> float:
        return self.right / self.total


def compare(expected: Any, found: Any, place: str = "") -> Iterator[FieldComparison]:
    if isinstance(expected, dict) and expected:
        for name, value in expected.items():
            yield from compare(value, found.get(name) if isinstance(found, dict) else None, join_pointer(place, name))
    elif isinstance(expected, list):
        items = found if isinstance(found, list) else []
        yield FieldComparison(place, expected, found, isinstance(found, list | None) and len(items) == len(expected))
        for index, value in enumerate(expected):
            yield from compare(value, items[index] if index < len(items) else None, join_pointer(place, "*"))
    else:
        yield FieldComparison(place, expected, found, same_value(_or_null(expected), _or_null(found)))


def _or_null(value: Any) -> Any:
    return stated(value) if isinstance(value, dict | list) else value


class RunSummary:
    """Counts and scores results as they come, in the order of the rows."""

    def __init__(self, run: dict[str, Any], root: FieldNode, labels: ExpectedDocuments | None) -> None:
        self.rows = 0
        self._run, self._root, self._labels = run, root, labels
        self._measures = ScoreTally()
        self._counts = Counter[str]()
        self._scores: dict[str, FieldHits] = {}

    def add(self, result: dict[str, Any]) -> None:
        self._counts[result["status"]] += 1
        self._counts["closed_by_budget"] += "closed_by_budget" in result
        self._counts["other_settings"] += result.get("settings") != self._run["settings"] or "fields" not in result
        for expected in self._labels.of_row(self.rows) if self._labels else ():
            self._score(expected, result)
        self.rows += 1

    def summary(self, threshold: float) -> dict[str, Any]:
        summary = self._run | {"rows": self.rows}
        summary |= {name: self._counts[name] for name in (*STATUSES, "closed_by_budget", "other_settings")}
        if self._labels:
            scores = self._scores.items()
            measures = asdict(self._measures.scores())
            for each in (measures["overall"], *measures["fields"].values()):
                each["counts"] = each["counts"]._asdict()
            summary["measures"] = {"cases": measures["cases"], **measures["overall"]}
            summary["fields"] = {
                name: {"accuracy": each.accuracy, **vars(each), **measures["fields"].get(name, {})}
                for name, each in scores
            }
            summary["threshold"] = threshold
            summary["below_threshold"] = [name for name, each in scores if each.accuracy < threshold]
        return summary

    def _score(self, expected: Any, result: dict[str, Any]) -> None:
        guess = best_guess(result, self._root)
        fields = result.get("fields") or fields_of(guess, review=result["status"] != "valid")
        counts = count_case(expected, fields)
        self._measures.add({name: each for name, each in counts.items() if self._is_labelled(name)})
        for each in compare(expected, guess):
            entry = self._scores.setdefault(each.field, FieldHits())
            entry.total += 1
            if each.right and result["status"] != "failed":
                entry.right += 1
            elif len(entry.misses) < MAX_MISSES_KEPT:
                miss = {"id": result["id"], "status": result["status"], "expected": each.expected, "found": each.found}
                entry.misses.append(miss)

    def _is_labelled(self, name: str) -> bool:
        """Whether any label names this field, or is null or empty above it."""
        above = (name[:at] for at, character in enumerate(name) if character == "/" and (at or not self._root.members))
        return self._labels is not None and not self._labels.fields.isdisjoint([name, f"{name}/*", *above])
