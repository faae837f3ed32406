"""Describes a version's scores on the labelled cases, and waits for them."""

import time
from collections.abc import Callable

import click

from maskwire.resources.evaluation import Evaluation, FieldScore, ScoreInterval, ScoreReport
from maskwire_cli.render.output import printable, progress
from maskwire_cli.render.tables import format_table

POLL_SECONDS = 0.5
PROGRESS_SECONDS = 5


def score_timeout_option(default: int) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Returns the option `score_timeout`."""
    meaning = "Seconds to wait for the score on the labelled cases. Scoring goes on after that."
    return click.option("--score-timeout", type=click.IntRange(min=0), default=default, show_default=True, help=meaning)


def wait_for_scores(read: Callable[[], Evaluation], timeout: int) -> Evaluation:
    """Reads the scores until none is pending, no worker has a model, or `timeout` seconds have passed."""
    began = reported = time.monotonic()
    said = ""
    while (evaluation := read()).pending and not evaluation.warning and time.monotonic() - began < timeout:
        summary = next(each.summary for each in evaluation.scores if each.state == "pending")
        if summary != said and time.monotonic() - reported >= PROGRESS_SECONDS:
            said, reported = summary, time.monotonic()
            progress(printable(summary))
        time.sleep(POLL_SECONDS)
    return evaluation


def describe_evaluation(evaluation: Evaluation | None, *, by_field: bool = False) -> list[str]:
    """Returns lines of text, or none if the schema has no cases."""
    if evaluation is None:
        return []
    lines = [f"No score: {evaluation.warning}"] if evaluation.warning and not evaluation.scores else []
    for report in evaluation.scores:
        lines.append(
            printable(
                f"Score {f'of {report.schema} ' if report.schema else ''}with {report.model_name}: {report.summary}"
            )
        )
        title = report.model_name if report.schema else evaluation.version or "this file"
        if by_field and report.overall and report.fields:
            lines += (f"  {line}" for line in _table(title, report).split("\n"))
        lines += (f"  {printable(note)}" for note in report.notes)
    if evaluation.warning and any(report.state != "ready" for report in evaluation.scores):
        lines.append(f"  {evaluation.warning}")
    elif evaluation.pending and evaluation.version:
        lines.append(printable(f"  wait for it with: maskwire score {evaluation.name} {evaluation.version}"))
    if evaluation.objection and by_field:
        lines.append("As it stands, a rollout needs a reason (--reason).")
    return lines


def _table(title: str, report: ScoreReport) -> str:
    assert report.overall is not None
    first = [f"F1 {report.baseline}", f"F1 {title}", "DIFFERENCE (95%)"] if report.baseline else ["F1 (95%)"]
    rows = [*report.fields.items(), ("all fields", report.overall)]
    cells = ([name or "(root)", f"{row.labels:,}", *_cells(row, bool(report.baseline))] for name, row in rows)
    return format_table(["FIELD", "LABELS", *first, "UNFLAGGED RIGHT", "COVERAGE", "INVENTED"], cells, "")


def _cells(row: FieldScore, is_compared: bool) -> list[str]:
    if not is_compared:
        shares = [_share(each) for each in (row.score.unflagged_right, row.score.coverage, row.score.invented)]
        return [_interval(row.score.f1, ".2f"), *shares]
    f1s = [f"{each.f1.value:.2f}" if each and each.f1 else "-" for each in (row.baseline, row.score)]
    shares = [
        f"{_share(getattr(row.baseline, name, None))} -> {_share(getattr(row.score, name))}".replace("- -> -", "-")
        for name in ("unflagged_right", "coverage", "invented")
    ]
    return [*f1s, _interval(row.difference.f1 if row.difference else None, "+.2f"), *shares]


def _share(share: ScoreInterval | None) -> str:
    return f"{share.value:.0%}" if share else "-"


def _interval(each: ScoreInterval | None, form: str) -> str:
    return f"{each.value:{form}} ({each.low:{form}} to {each.high:{form}})" if each else "-"
