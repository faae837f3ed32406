"""`maskwire rollout`: starts, shows and controls rollouts, and manages pins."""

import itertools
import re
import time
from collections.abc import Callable, Iterable
from typing import Any, TypeVar, get_args

import click
import msgspec

from maskwire.client import Client, RegistryError
from maskwire.errors import MaskwireError
from maskwire.resources.labels import parse_selector
from maskwire.resources.rollouts import (
    Action,
    Gates,
    PinRequest,
    RecordState,
    RolloutInfo,
    RolloutRequest,
    RolloutSummary,
    Stage,
    describe_selector,
    parse_stages,
)
from maskwire_cli.commands._shared.client import connect
from maskwire_cli.commands._shared.durations import duration
from maskwire_cli.render import output
from maskwire_cli.render.rollouts import (
    describe_pin,
    describe_preview,
    describe_records,
    describe_rollout,
    describe_title,
)

POLL_SECONDS = 1.0
# While waiting, a registry that is being restarted is asked again for this long.
OUTAGE_SECONDS = 120.0
_STATES = ("running", "paused", "done", "aborted", "rolled_back")

_Command = TypeVar("_Command", bound=Callable[..., Any])

major_option = click.option("--major", type=click.IntRange(1, 10**9 - 1), help="Only rollouts of this major version.")
label_option = click.option(
    "--label", "labels", multiple=True, metavar="KEY=VALUE", help="Only devices with this label. A key can repeat."
)
reason_option = click.option("--reason", default="", help="A reason to record in the rollout's history.")
_choice_option = click.option(
    "--label", "labels", multiple=True, metavar="KEY=VALUE", help="Choose the rollout that is for this label."
)
wait_option = click.option("--wait", is_flag=True, help="Wait until it ends or pauses. Exit with 1 unless it succeeds.")


def _gates(texts: tuple[str, ...]) -> Gates | None:
    limits = {}
    for text in texts:
        name, _, value = text.partition("=")
        if name not in Gates.__struct_fields__:
            raise MaskwireError(f"{name!r} is not a gate setting; use one of {', '.join(Gates.__struct_fields__)}")
        if not re.fullmatch(r"[0-9]{1,10}(\.[0-9]{1,10})?%?", value):
            raise MaskwireError(f"--gate takes NAME=NUMBER, such as budget=5% or min_documents=500, not {text!r}")
        limits[name] = float(value.removesuffix("%")) / (100 if value.endswith("%") else 1)
    try:
        return msgspec.convert(limits, Gates, strict=False) if limits else None
    except msgspec.ValidationError as error:
        raise MaskwireError(f"--gate is out of range: {error}") from error


def plan_options(function: _Command) -> _Command:
    """Adds the options that `rollout_request` takes, and --json."""
    for option in (
        output.json_option,
        click.option("--gate", "gates", multiple=True, metavar="NAME=LIMIT", help="A gate's limit, as in budget=5%."),
        click.option(
            "--patience",
            type=duration,
            metavar="TIME",
            help="Pause if a gate is inconclusive this long after the soak.",
        ),
        click.option("--soak", type=duration, metavar="TIME", help="The minimum time in each stage. Default: 10m."),
        click.option(
            "--stages",
            type=parse_stages,
            metavar="PERCENTS",
            help="Default: shadow:10,1,10,50,100. A model has no shadow stage.",
        ),
        label_option,
        reason_option,
        click.option("--all", "everyone", is_flag=True, help="Send it to every device at once, with no gates."),
    ):
        function = option(function)
    return function


def rollout_request(
    version: str,
    everyone: bool,
    labels: tuple[str, ...],
    stages: list[Stage] | None,
    soak: int | None,
    patience: int | None,
    gates: tuple[str, ...],
    reason: str,
    follows: int | None = None,
) -> RolloutRequest:
    """Turns the options of `plan_options` into a request."""
    selector = parse_selector(labels)
    return RolloutRequest(version, everyone, selector, stages, soak, patience, _gates(gates), follows, reason.strip())


@click.group("rollout")
def command() -> None:
    """Send a version to devices in stages, and control the rollout."""


@command.command()
@click.argument("name")
@click.argument("version")
@plan_options
@wait_option
def start(name: str, wait: bool, as_json: bool, **plan: Any) -> None:
    """Roll out VERSION of the schema NAME. The rollout advances or rolls back automatically."""
    start_and_show(connect(), name, rollout_request(**plan), wait, as_json)


@command.command("next")
@click.argument("name")
@click.option("--from", "source", multiple=True, metavar="KEY=VALUE", help="Follow the rollout to this label.")
@major_option
@plan_options
@wait_option
def to_next(name: str, source: tuple[str, ...], major: int | None, wait: bool, as_json: bool, **plan: Any) -> None:
    """Send the version of the newest rollout of NAME to the devices with --label, with the same builds and stages."""
    client = connect()
    if not plan["labels"]:
        raise MaskwireError("name the next devices with --label, such as --label env=production")
    earlier = _newest(client, name, major, source)
    start_and_show(client, name, rollout_request(earlier.version, **plan, follows=earlier.id), wait, as_json)


@command.command()
@click.argument("name")
@click.argument("version")
@plan_options
def preview(name: str, as_json: bool, **plan: Any) -> None:
    """Show which devices each stage would reach, and change nothing."""
    found = connect().preview_rollout(name, rollout_request(**plan))
    output.print_result(as_json, found, describe_preview(found))


@command.command()
@click.argument("name")
@major_option
@_choice_option
@wait_option
@output.json_option
def status(name: str, major: int | None, labels: tuple[str, ...], wait: bool, as_json: bool) -> None:
    """Show the newest rollout of the schema or the model NAME."""
    client = connect()
    _show_or_follow(client, client.rollout_by_id(_newest(client, name, major, labels).id), wait, as_json)


@command.command()
@click.argument("name")
@major_option
@_choice_option
@click.option("--state", type=click.Choice(get_args(RecordState)), help="Only devices in this state.")
@output.json_option
def devices(name: str, major: int | None, labels: tuple[str, ...], state: str | None, as_json: bool) -> None:
    """List the devices that the newest rollout of NAME was sent to, with their answers and errors."""
    client = connect()
    found = list(client.rollout_devices(_newest(client, name, major, labels).id, state))
    output.print_result(as_json, found, describe_records(found))


@command.command("list")
@click.argument("name", required=False)
@click.option("--state", type=click.Choice(_STATES), help="Only rollouts in this state.")
@click.option("--limit", type=click.IntRange(1, 10**9), default=50, show_default=True, help="How many to list.")
@output.json_option
def list_rollouts(name: str | None, state: str | None, limit: int, as_json: bool) -> None:
    """List rollouts, newest first."""
    found = list(itertools.islice(connect().rollouts(name, state), limit))
    lines = [f"{each.started_at:%F %T}Z  {describe_title(each)}  {each.state}: {each.reason}" for each in found]
    output.print_result(as_json, found, "\n".join(lines) or "no rollouts")


def _add_action_command(action: Action, summary: str) -> None:
    @command.command(action, help=summary)
    @click.argument("name")
    @major_option
    @_choice_option
    @reason_option
    @output.json_option
    def steer(name: str, major: int | None, labels: tuple[str, ...], reason: str, as_json: bool) -> None:
        _send_action(name, major, labels, action, reason, as_json)


_add_action_command("pause", "Keep the rollout of NAME in its stage. A gate that fails still rolls it back.")
_add_action_command("resume", "Continue the paused rollout of NAME.")
_add_action_command("abort", "End the rollout of NAME, and return each device to what it ran before.")


@command.command()
@click.argument("name")
@click.option("--all", "everyone", is_flag=True, help="Skip every stage that is left.")
@major_option
@_choice_option
@reason_option
@output.json_option
def promote(name: str, everyone: bool, major: int | None, labels: tuple[str, ...], reason: str, as_json: bool) -> None:
    """Move the rollout of NAME to its next stage now, without waiting for its gates or its soak time."""
    _send_action(name, major, labels, "finish" if everyone else "promote", reason, as_json)


@command.command()
@click.argument("name")
@click.argument("version")
@click.option("--device", metavar="DEVICE", help="One device: its name, or the start of its id.")
@label_option
@output.json_option
def pin(name: str, version: str, device: str | None, labels: tuple[str, ...], as_json: bool) -> None:
    """Keep devices on VERSION of the schema NAME, whatever is rolled out or rolled back."""
    made = connect().pin(name, PinRequest(version, device, parse_selector(labels)))
    for warning in made.warnings:
        output.progress(f"warning: {warning}")
    output.print_result(as_json, made, describe_pin(made))


@command.command()
@click.argument("name")
@click.argument("number", metavar="PIN", type=click.IntRange(1, 2**53))
@output.json_option
def unpin(name: str, number: int, as_json: bool) -> None:
    """Remove a pin, by the number that 'maskwire rollout pins' shows."""
    removed = connect().unpin(name, number)
    output.print_result(as_json, removed, f"removed {describe_pin(removed)}")


@command.command()
@click.argument("name")
@output.json_option
def pins(name: str, as_json: bool) -> None:
    """List the pins of the schema NAME."""
    found = connect().pins(name)
    output.print_result(as_json, found, "\n".join(map(describe_pin, found)) or f"{name} has no pins")


def show_rollout(info: RolloutInfo, as_json: bool) -> None:
    """Prints a rollout's status, as text or as JSON."""
    output.print_result(as_json, info, describe_rollout(info))


def print_warnings(info: RolloutInfo) -> None:
    """Prints a rollout's warnings to standard error, where a script that reads JSON still shows them."""
    for warning in info.warnings:
        output.progress(f"warning: {warning}")


def start_and_show(client: Client, name: str, request: RolloutRequest, wait: bool, as_json: bool) -> None:
    """Starts a rollout, and prints it at once or, with `wait`, when it has ended or paused."""
    started = client.roll_out(name, request)
    if not started.role and (reason := client.version(name, started.version).deprecation) is not None:
        output.progress(f"warning: {name} {started.version} is deprecated: {reason}")
    if as_json or wait:
        print_warnings(started)
    _show_or_follow(client, started, wait, as_json)


def _matching(found: Iterable[RolloutSummary], major: int | None, labels: tuple[str, ...]) -> list[RolloutSummary]:
    """Returns the rollouts that are for devices with these labels. A rollout to every device is one of them."""
    wanted = parse_selector(labels)

    def allows(rollout: RolloutSummary) -> bool:
        return all(set(values) & set(rollout.labels.get(key, values)) for key, values in wanted.items())

    allowing = [each for each in found if (major is None or each.version.startswith(f"{major}.")) and allows(each)]
    return [each for each in allowing if each.labels.keys() >= wanted.keys() or each.labels.keys() <= wanted.keys()]


def _newest(client: Client, name: str, major: int | None, labels: tuple[str, ...]) -> RolloutSummary:
    if not labels:
        return client.rollout(name, major)
    if not (found := _matching(client.rollouts(name), major, labels)):
        raise MaskwireError(
            f"{name} has not been rolled out to devices with {describe_selector(parse_selector(labels))}"
        )
    return found[0]


def _send_action(
    name: str, major: int | None, labels: tuple[str, ...], action: Action, reason: str, as_json: bool
) -> None:
    client = connect()
    in_progress = _matching(
        (each for state in ("running", "paused") for each in client.rollouts(name, state)), major, labels
    )
    if len(in_progress) > 1:
        titles = " and ".join(map(describe_title, in_progress))
        raise MaskwireError(f"{titles} are each being rolled out: choose one with --label or --major")
    # With none in progress, the registry says what became of the last.
    chosen = in_progress[0] if in_progress else _newest(client, name, major, labels)
    stage = chosen.stage if action == "promote" else None
    show_rollout(client.steer(chosen.id, action, reason, stage), as_json)


def _show_or_follow(client: Client, info: RolloutInfo, wait: bool, as_json: bool) -> None:
    last_printed, answered = 0, time.monotonic()
    while wait and info.state == "running":
        for decision in (each for each in info.decisions if each.id > last_printed):
            output.progress(decision.reason)
            last_printed = decision.id
        time.sleep(POLL_SECONDS)
        try:
            info, answered = client.rollout_by_id(info.id), time.monotonic()
        except RegistryError as error:
            if error.status not in (None, 429, 502, 503, 504) or time.monotonic() > answered + OUTAGE_SECONDS:
                raise
    show_rollout(info, as_json)
    # With no gates, a rollout is done however its devices answer.
    if wait and (info.state != "done" or (not info.staged and info.devices.failed)):
        raise SystemExit(1)
