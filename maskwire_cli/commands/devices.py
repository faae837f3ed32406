"""`maskwire devices`: lists, labels, moves and revokes devices, and syncs offline ones."""

import time
from concurrent.futures import ThreadPoolExecutor
from http import HTTPStatus
from pathlib import Path

import click

from maskwire.client import RegistryError
from maskwire.errors import MaskwireError
from maskwire.protocol.definitions import LANGUAGE, check_label_key, role_title
from maskwire.protocol.offline_bundle import REPORT_SUFFIX
from maskwire.resources.devices import DeviceInfo, DeviceModel, DeviceSchema
from maskwire.resources.labels import describe_labels, parse_labels
from maskwire.system.files import write_atomically
from maskwire_cli.commands._shared.client import connect
from maskwire_cli.render import output
from maskwire_cli.render.rollouts import describe_pin
from maskwire_cli.render.tables import format_table

SIGNING_SECONDS = 20
REPORTS_AT_ONCE = 4


@click.group("devices", invoke_without_command=True)
@click.option("--label", "labels", multiple=True, metavar="KEY=VALUE", help="List only the devices with this label.")
@output.json_option
@click.pass_context
def command(context: click.Context, labels: tuple[str, ...], as_json: bool) -> None:
    """List the enrolled devices, what each runs, and what is wrong with any.

    The commands take a device's name, or the first 8 or more digits of its id.
    """
    label = "\n".join(labels) or None
    if context.invoked_subcommand:
        if label or as_json:
            raise click.UsageError("--label is only for the list of devices, and --json must follow the subcommand")
        return
    found = list(connect().devices(label))
    rows = [(each.id[:12], each.name, _condition(each), _schemas(each)) for each in found]
    empty = "No device has that label." if label else "No devices. Enrol one with 'maskwire agent enroll'."
    problems = [
        f"{each.id[:12]}: {problem.detail}" for each in found if not each.revoked_at for problem in each.problems
    ]
    table = format_table(("ID", "NAME", "STATE", "SCHEMAS"), rows, empty)
    output.print_result(as_json, {"devices": found}, "\n".join([table, *problems]))


@command.command("show")
@click.argument("device")
@output.json_option
def show_device(device: str, as_json: bool) -> None:
    """Show one device."""
    _show(connect().device(device), as_json)


@command.command()
@click.argument("device")
@click.argument("labels", nargs=-1, metavar="[KEY=VALUE]...")
@click.option("--remove", multiple=True, metavar="KEY", help="A label to remove.")
@output.json_option
def label(device: str, labels: tuple[str, ...], remove: tuple[str, ...], as_json: bool) -> None:
    """Set and remove a device's labels."""
    changes = {**dict.fromkeys(map(check_label_key, remove)), **parse_labels(labels)}
    _show(connect().label_device(device, changes), as_json)


@command.command()
@click.argument("device")
@click.option("--team", help="The team that gets the device.")
@click.option("--no-team", is_flag=True, help="Take the device out of its team.")
@output.json_option
def move(device: str, team: str | None, no_team: bool, as_json: bool) -> None:
    """Move a device to another team. It gives up the old team's schemas. This needs an admin token with no team."""
    if (team is None) != no_team:
        raise click.UsageError("give either --team TEAM or --no-team")
    _show(connect().move_device(device, team), as_json)


@command.command()
@click.argument("device")
@output.json_option
def revoke(device: str, as_json: bool) -> None:
    """Revoke a device permanently. It keeps the schemas that it has, and gets no more updates."""
    revoked = connect().revoke_device(device)
    text = f"Revoked {revoked.name} ({revoked.id}). To update the broker, run 'maskwire devices revocations FILE'."
    output.print_result(as_json, revoked, text)


@command.command()
@click.argument("file", type=click.Path(path_type=Path, dir_okay=False))
@output.json_option
def revocations(file: Path, as_json: bool) -> None:
    """Write the broker's certificate revocation list to FILE. Mosquitto reads it again on SIGHUP."""
    deadline = time.monotonic() + SIGNING_SECONDS
    client = connect()
    while True:
        try:
            text = client.revocation_list()
            break
        except RegistryError as error:
            if error.status != HTTPStatus.CONFLICT or time.monotonic() > deadline:
                raise
        time.sleep(0.2)
    write_atomically(file, text.encode())
    output.print_result(as_json, {"file": str(file)}, f"Wrote {file}")


@command.command()
@click.argument("folder", type=click.Path(path_type=Path))
@output.json_option
def sync(folder: Path, as_json: bool) -> None:
    """Deliver the reports that 'maskwire agent sync' left in FOLDER, and leave each device's desired state there."""
    from maskwire_cli.deploy.offline_delivery import answer_report

    # Some systems leave a hidden file beside each file on a USB drive.
    paths = sorted(path for path in folder.glob(f"*{REPORT_SUFFIX}") if not path.name.startswith("."))
    if not paths:
        raise MaskwireError(f"{folder} holds no report: run 'maskwire agent sync' on a device first")
    answered, failed = {}, {}
    client = connect()
    with ThreadPoolExecutor(REPORTS_AT_ONCE) as pool:
        for path, outcome in [(path, pool.submit(answer_report, client, path)) for path in paths]:
            try:
                state = outcome.result()
            except (MaskwireError, OSError) as error:
                failed[path.name] = str(error)
                continue
            answered[state.device] = {name: each.active.version for name, each in state.schemas.items()}
            for problem in state.lacking:
                output.progress(f"warning: {state.device[:12]}: {problem.detail}")
    lines = [
        f"{device[:12]}: {', '.join(f'{name} {version}' for name, version in versions.items()) or 'no schemas'}"
        for device, versions in answered.items()
    ]
    lines += [f"{name}: {reason}" for name, reason in failed.items()]
    output.print_result(as_json, {"devices": answered, "failed": failed}, "\n".join(lines))
    if failed:
        raise MaskwireError(f"{len(failed)} of {len(paths)} reports were not answered: {next(iter(failed.values()))}")


def _show(device: DeviceInfo, as_json: bool) -> None:
    lines = [
        f"{device.name} (device {device.id}): {_condition(device)}",
        f"schemas: {_schemas(device)}",
        *(_model(role, each) for role, each in device.models.items()),
        *([f"team: {device.team}"] if device.team else []),
        f"labels: {describe_labels(device.labels)}",
        f"last report: {f'{device.reported_at:%F %T} UTC' if device.reported_at else 'none'}",
        *map(describe_pin, device.pins),
        *(f"problem: {problem.detail}" for problem in device.problems),
        *(f"refused: {count:,} {code}" for code, count in device.refused.items()),
    ]
    output.print_result(as_json, device, "\n  ".join(lines))


def _condition(device: DeviceInfo) -> str:
    if device.revoked_at:
        return "revoked"
    sync = "ahead of the registry" if device.ahead else "in sync" if device.in_sync else "behind"
    state = "copied" if device.copied else "has problems" if device.problems else sync
    return f"{'online' if device.online else 'offline'}, {state}"


def _schemas(device: DeviceInfo) -> str:
    pinned = {pin.name for pin in device.pins}
    return (
        ", ".join(_schema(name, each) + " (pinned)" * (name in pinned) for name, each in device.schemas.items()) or "-"
    )


def _model(role: str, model: DeviceModel) -> str:
    title, without = ("language model", "its own") if role == LANGUAGE else (role_title(role), "none")
    changing = f" -> {model.desired_name or without} ({model.stage or 'sent'})"
    return f"{title}: {model.name or without}" + changing * (model.desired_name != model.name)


def _schema(name: str, schema: DeviceSchema) -> str:
    behind = f" -> {schema.desired_version}" if schema.desired_version not in (None, schema.version) else ""
    return f"{name} {schema.version or 'none'}{behind}"
