"""Compares what a version extracted with the labels, and with what another version extracted. It has no I/O.

The comparison is paired: both versions are measured on the same cases and the same fields. A case is left out if
either version has its text as an example. A field is left out if either version lacks it, and also for each case that
was labelled before the field existed, because its absence from that label means nothing.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from operator import add
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from maskwire.extraction_tasks import Extraction
from maskwire.inspection.field_tree import FieldNode, field_tree
from maskwire.jsontools.pointers import join_pointer, split_pointer
from maskwire.labels import measures
from maskwire.labels.example_checks import first_few
from maskwire.resources.evaluation import FieldScore, ScoreFigures, ScoreInterval, ScoreReport, ScoreVerdict
from maskwire.versioning.submission import SchemaText
from registry.evaluation.labelled_texts import read_line

FEW_CASES = 20

_Columns: Any = list[ScoreFigures | None]


class ScoredCase(NamedTuple):
    """A case's line of JSON, and the id of the version that it was labelled for."""

    line: bytes
    version_id: int


class ScoredRun(NamedTuple):
    """One version's extraction from each case, or None where the case is among its examples."""

    title: str
    schema: SchemaText
    extractions: Sequence[bytes | None]


def compare(
    blank: ScoreReport, cases: Sequence[ScoredCase], labelled_for: Mapping[int, SchemaText], runs: Sequence[ScoredRun]
) -> ScoreReport:
    """Fills in a report. The first run is the version, and a second is its baseline."""
    in_labels = {version_id: _field_namer(schema) for version_id, schema in labelled_for.items()}
    in_runs = [_field_namer(run.schema) for run in runs]
    counts: list[list[measures.CaseCounts]] = [[] for _ in runs]
    errors: list[list[str]] = [[] for _ in runs]
    not_shared, not_labelled = set[str](), set[str]()
    for case, *stored in zip(cases, *(run.extractions for run in runs), strict=True):
        if None in stored:
            continue
        label = read_line(case.line).document
        for own_counts, own_errors, encoded in zip(counts, errors, stored, strict=True):
            extraction = msgspec.msgpack.decode(encoded, type=Extraction)
            own_errors += filter(None, [extraction.error])
            own_counts.append(kept := dict[str, measures.ValueCounts]())
            for field, count in measures.count_case(label, extraction.results()).items():
                *names, in_label = (declared(field) for declared in (*in_runs, in_labels[case.version_id]))
                if (name := min((each for each in names if each is not None), key=len, default=in_label)) is None:
                    continue
                if None in names:
                    not_shared.add(name)
                elif in_label is None and not count.labelled:
                    not_labelled.add(name)
                else:
                    kept[name] = measures.ValueCounts(*map(add, kept.get(name, measures.ValueCounts()), count))

    report = replace(blank, cases=len(counts[0]), examples=len(cases) - len(counts[0]), notes=[])
    if report.examples:
        reason = "its text is" if report.examples == 1 else "their texts are"
        report.notes.append(f"{report.examples:,} of {len(cases):,} cases not scored: {reason} among the examples")
    if 0 < report.cases < FEW_CASES:
        report.notes.append(f"with fewer than {FEW_CASES} cases, the intervals are only rough")
    if not_shared:
        lacking = " or ".join(run.title for run in runs)
        report.notes.append(f"not scored, because {lacking} has no such field: {_listed(not_shared)}")
    if not_labelled:
        report.notes.append(f"not scored in cases that are older than the field: {_listed(not_labelled)}")
    for run, failed in zip(runs, errors, strict=True):
        if failed:
            report.notes.append(f"{run.title} gave an error for {len(failed):,} of the cases, such as: {failed[0]}")

    columns = [measures.measure(each) for each in counts]
    if len(runs) == 2:
        columns.append(measures.difference(counts[1], counts[0]))
    report.overall = _field_score([column.overall for column in columns])
    report.fields = {name: _field_score([column.fields.get(name) for column in columns]) for name in columns[0].fields}
    report.verdict, report.summary = _conclusion(report.overall, report.cases, blank.baseline)
    return report


def _conclusion(overall: FieldScore, cases: int, baseline: str | None) -> tuple[ScoreVerdict | None, str]:
    """F1 counts flagged guesses too, so it would miss a version that only stops flagging its wrong values."""
    on_cases = f"on {cases:,} labelled {'case' if cases == 1 else 'cases'}"
    if (f1 := overall.score.f1) is None:
        return None, "no labelled case has a value to score"
    if overall.difference is None or (change := overall.difference.f1) is None:
        return None, f"F1 is {f1.value:.2f} (95% interval {f1.low:.2f} to {f1.high:.2f}) {on_cases}"
    figures = _change("F1", f1, change)
    if change.low > 0:
        return "better", f"clearly better than {baseline} {on_cases}: {figures}"
    if change.high < 0:
        return "worse", f"clearly worse than {baseline} {on_cases}: {figures}"
    right, change = overall.score.unflagged_right, overall.difference.unflagged_right
    if right and change and change.high < 0:
        figures = _change("the share of unflagged values that are right", right, change)
        return "worse", f"clearly worse than {baseline} {on_cases}: {figures}"
    return "same", f"not clearly different from {baseline} {on_cases}: {figures}"


def _change(measure: str, score: ScoreInterval, change: ScoreInterval) -> str:
    interval = f"95% interval of the difference {change.low:+.2f} to {change.high:+.2f}"
    return f"{measure} goes from {abs(score.value - change.value):.2f} to {score.value:.2f} ({interval})"


def _field_score(columns: Sequence[measures.Measures | None]) -> FieldScore:
    assert columns[0] is not None
    return FieldScore(columns[0].counts.labelled, *msgspec.convert(columns, _Columns, from_attributes=True))


def _listed(fields: set[str]) -> str:
    return ", ".join(first_few(sorted(fields), "fields"))


def _field_namer(schema: SchemaText) -> Callable[[str], str | None]:
    return cache(partial(_declared_name, field_tree(*schema.load())))


def _declared_name(root: FieldNode, field: str) -> str | None:
    """Returns the field that the schema declares at or above `field`, if any.

    The keys of a free-form object come from the cases' texts, which most readers of a report may not see.
    """
    nodes, name = [root], ""
    for step in split_pointer(field):
        items = [item for node in nodes for item in (*node.prefix, node.item) if item and step == "*"]
        if not (children := items + [node.members[step] for node in nodes if step in node.members]):
            return name if any(node.kind == "written" and not node.members for node in nodes) else None
        nodes, name = children, join_pointer(name, step)
    return name
