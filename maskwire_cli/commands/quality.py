"""`maskwire quality`: shows what devices counted, by version, model and day."""

import click

from maskwire.resources.quality import DEFAULT_DAYS, MAX_DAYS, QualityReport, QualityRow
from maskwire_cli.commands._shared.client import connect
from maskwire_cli.render import output
from maskwire_cli.render.tables import format_table

_HEADER = (
    "VERSION",
    "MODEL",
    "DOCUMENTS",
    "ERRORS",
    "NEED REVIEW",
    "FLAGGED FIELDS",
    "NULL FIELDS",
    "SCORE",
    "LATENCY",
)


@click.command("quality")
@click.argument("name")
@click.argument("version", required=False)
@click.option(
    "--days", type=click.IntRange(1, MAX_DAYS), default=DEFAULT_DAYS, help=f"How far back. Default: {DEFAULT_DAYS}."
)
@output.json_option
def command(name: str, version: str | None, days: int, as_json: bool) -> None:
    """Show the documents, errors, flags, scores and latency of the schema NAME, by version, model and day."""
    report = connect().quality(name, version, days)
    output.print_result(as_json, report, _describe(report))


def _describe(report: QualityReport) -> str:
    period = f"from {report.first_day} to {report.last_day} (UTC)"
    if not report.totals:
        return f"{report.name}: no device has reported a document {period}"
    parts = [
        f"{report.name}, {period}",
        format_table(_HEADER, map(_cells, report.totals), ""),
        format_table(("DAY", *_HEADER), ((row.day, *_cells(row)) for row in report.days), ""),
    ]
    if report.is_cut:
        parts.append(f"only the newest {len(report.days):,} rows are shown: name a version, or fewer days")
    return "\n\n".join(parts)


def _cells(row: QualityRow) -> list[str]:
    shares = (row.errors, row.needs_review, row.flagged_fields, row.null_fields)
    return [
        row.version,
        row.model[:12],
        f"{row.documents:,}",
        *("-" if share is None else f"{share:.1%}" for share in shares),
        "-" if row.score is None else f"{row.score:.2f} ({row.scores:,})",
        "-" if row.latency_ms is None else f"{row.latency_ms:,.0f} ms",
    ]
