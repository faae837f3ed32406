"""`maskwire audit-log` shows who changed what in the registry."""

from itertools import islice
from typing import Any

import click

from maskwire.resources.access import AuditInfo
from maskwire_cli.commands._shared.client import connect
from maskwire_cli.render.output import json_option, print_result
from maskwire_cli.render.tables import format_table


@click.command("audit-log")
@click.option("--by", metavar="TOKEN_NAME", help="Only changes made with this token.")
@click.option("--action", help='Only this action, such as "version.publish", or all of a kind, such as "version".')
@click.option("--subject", help="Only changes to this schema, token or device (by its name or id).")
@click.option("--limit", type=click.IntRange(0, 2**31), default=50, show_default=True, help="Entries; 0 for all.")
@json_option
def command(by: str | None, action: str | None, subject: str | None, limit: int, as_json: bool) -> None:
    """Show who changed what in the registry, newest first."""
    entries = list(islice(connect().audit_log(by=by, action=action, subject=subject), limit or None))
    rows = [(f"{each.at:%F %T}", each.actor, each.action, _subject(each), _details(each.details)) for each in entries]
    header = ("TIME (UTC)", "BY", "ACTION", "SUBJECT", "DETAILS")
    print_result(as_json, {"entries": entries}, format_table(header, rows, "No entries."))


def _subject(entry: AuditInfo) -> str:
    return f"{entry.device_name} ({entry.subject[:12]})" if entry.device_name else entry.subject


def _details(details: dict[str, Any]) -> str:
    return ", ".join(f"{key}: {value}" for key, value in details.items() if value is not None)
