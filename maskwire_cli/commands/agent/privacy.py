"""`maskwire agent privacy`."""

from pathlib import Path

import click

from device_agent.store.reader import StoreReader
from device_agent.uplink.local_only import is_local_only, set_local_only
from device_agent.uplink.outbox import Outbox
from maskwire.settings import Settings
from maskwire_cli.commands.agent._options import dir_option
from maskwire_cli.render import output

_USES = ("cloud_completion", "webhook", "upload", "report_values")


@click.command("privacy")
@dir_option
@click.option(
    "--local-only/--follow-schemas",
    "local_only",
    default=None,
    help="Block all text, documents and values from leaving the device, or let each schema decide.",
)
@output.json_option
def command(directory: Path, local_only: bool | None, as_json: bool) -> None:
    """Show what may leave this device, or turn local-only mode on or off. A change needs no restart."""
    store, outbox = StoreReader(directory), Outbox(directory)
    store.identity()  # a switch in a mistyped folder would protect nothing
    if local_only is not None:
        set_local_only(store.directory, local_only)
    if local_only and (discarded := outbox.discard()):
        output.progress(f"Discarded the results that waited for upload: {discarded:,}.")
    allowed = {name: _uses(Settings.parse(schema.settings)) for name, schema in store.snapshot().schemas.items()}
    data = {"local_only": is_local_only(store.directory), "schemas": allowed, "waiting": len(outbox.waiting())}
    if data["local_only"]:
        lines = ["Local only: no text or document leaves this device."]
    else:
        lines = ["Each schema says what an application may send:"]
        lines += [f"  {name}: {', '.join(uses) or 'nothing'}" for name, uses in allowed.items()] or ["  (no schemas)"]
    lines += [f"Results waiting for upload: {data['waiting']:,}", *(f"  {each}" for each in outbox.problems())]
    output.print_result(as_json, data, "\n".join(lines))


def _uses(settings: Settings) -> list[str]:
    own = [use for use in ("upload_cases", "send_audio") if getattr(settings, use)]
    return [*(use for use in _USES if getattr(settings.privacy, use)), *own]
