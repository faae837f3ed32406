"""Formats rollouts, previews and pins as text."""

import shlex
from collections.abc import Sequence
from datetime import UTC, datetime

from maskwire.resources.rollouts import (
    DeviceCounts,
    PinInfo,
    Preview,
    RecordInfo,
    RollbackPreview,
    RolloutInfo,
    RolloutSummary,
    StageInfo,
    describe_pinned,
    describe_returns,
    describe_selector,
)
from maskwire.resources.vocabularies import without_rollout
from maskwire_cli.render.jobs import describe_build
from maskwire_cli.render.scores import describe_evaluation
from maskwire_cli.render.tables import format_table

DECISIONS_SHOWN = 8
_GROUPS = {"pending": "updating", "offline": "offline", "failed": "failed"}
_ARRIVALS = {"patch": "sent as a patch", "whole": "sent as a whole file", "held": "already held"}


def describe_rollout(info: RolloutInfo) -> str:
    """Describes a rollout's state, devices, builds, stages and latest decisions."""
    state = info.state.replace("_", " ")
    if info.state == "rolled_back" and info.current_version and len(info.returns) + bool(info.withdrawn) <= 1:
        state += f" to {info.current_version}"
    elif info.state == "rolled_back" and info.role and info.withdrawn and not info.returns:
        state += f" to {without_rollout(info.role)}"
    elif info.staged and info.ended_at is None:
        state += f" in stage {info.stage} of {info.stage_count}"
    lines = [f"{info.title}: {state}"]
    if info.labels:
        lines.append(f"for devices with {describe_selector(info.labels)}")
    lines += [f"rolled back for devices with {describe_selector(each)}" for each in info.excluded]
    lines += _progress(info)
    for way, each in info.arrivals.items():
        lines.append(f"{_ARRIVALS.get(way, way)}: {_devices(each.devices)}, {each.transferred:,} bytes in all")
    # After a rollback, the builds are those of the version that devices return to.
    whose = "" if info.current_version == info.version else f"{info.current_version} for "
    lines += [*(whose + describe_build(each) for each in info.builds), *describe_evaluation(info.evaluation)]
    if info.staged:
        width = max(len(stage.title) for stage in info.stages)
        lines.append(f"stages, each for {info.soak_seconds:,} s at least:")
        for stage in info.stages:
            lines += _stage(stage, width, with_gates=stage.number == info.stage)
        if info.state == "running" and info.soak_ends_at:
            verb = "ends" if info.soak_ends_at > datetime.now(UTC) else "ended"
            lines.append(f"this stage's soak {verb} at {info.soak_ends_at:%F %T}Z")
        lines.append("decisions:")
        lines += [f"  {each.at:%F %T}Z  {each.reason}" for each in info.decisions[-DECISIONS_SHOWN:]]
    return "\n  ".join([*lines, *(f"warning: {warning}" for warning in info.warnings)])


def describe_title(rollout: RolloutSummary) -> str:
    """Names a rollout, such as "ticket 1.1.0 for site=rome"."""
    whom = f" for {describe_selector(rollout.labels)}" if rollout.labels else ""
    return rollout.title + whom


def describe_records(records: Sequence[RecordInfo]) -> str:
    """Lists a rollout's devices as a table."""
    returned = {None: "", True: ", returned", False: ", not yet returned"}
    rows = [
        (
            each.id[:12],
            each.name,
            each.state + returned[each.returned] + (f", has {each.received / 2**20:,.0f} MiB" if each.received else ""),
            each.previous_version or "-",
            each.running_version or "-",
            each.error or "",
        )
        for each in records
    ]
    return format_table(("ID", "NAME", "STATE", "RAN BEFORE", "RUNS NOW", "ERROR"), rows, "no devices")


def describe_rollback(preview: RollbackPreview) -> str:
    """Describes what a rollback would do."""
    is_narrower = preview.labels and any(each.labels != preview.labels for each in preview.rollouts)
    whom = f", on devices with {describe_selector(preview.labels)}" if is_narrower else ""
    lines = [f"would undo {' and '.join(map(describe_title, preview.rollouts))}{whom}"]
    returns = describe_returns(preview.returns, preview.withdrawn, preview.rollouts[0].role)
    lines.append(f"devices that would change: {returns or 'none'}")
    return "\n  ".join([*lines, *(f"warning: {warning}" for warning in preview.warnings)])


def describe_preview(preview: Preview) -> str:
    """Describes which devices each stage of a planned rollout would reach."""
    left_out = ", ".join(f"{count:,} {why}" for why, count in preview.left_out.items())
    lines = [f"{'model' if preview.role else preview.name} {preview.version} can go to {_devices(preview.audience)}"]
    lines += [f"left out: {left_out}"] if left_out else []
    width = max(len(stage.title) for stage in preview.stages)
    for stage in preview.stages:
        examples = f"; such as {', '.join(stage.examples.values())}" if stage.examples else ""
        lines.append(f"{stage.title:>{width}}  {_devices(stage.devices)}, {stage.online:,} online{examples}")
    lines += describe_evaluation(preview.evaluation)
    return "\n  ".join([*lines, *(f"warning: {warning}" for warning in preview.warnings)])


def describe_pin(pin: PinInfo) -> str:
    """Says in one line which devices a pin holds on which version."""
    whom = describe_pinned(pin.device, pin.labels)
    return f"pin {pin.id}: {pin.name} {pin.version} for {whom}, by {pin.pinned_by}"


def _devices(count: int) -> str:
    return f"{count:,} device{'s' * (count != 1)}"


def _progress(info: RolloutInfo) -> list[str]:
    answers, version = info.answers, info.version
    if info.state in ("aborted", "rolled_back"):
        back = info.devices
        lines = [
            f"sent to {_devices(answers.total)}: {answers.applied:,} applied it, and {answers.failed:,} failed",
            ", ".join([f"{back.applied:,} of {back.total:,} are back", *_not_applied(back)]),
        ]
    else:
        has_moved_on = info.running < answers.applied
        loaded = f"{answers.applied:,} of {answers.total:,} devices {'applied' if has_moved_on else 'run'} {version}"
        others = [f"{answers.other:,} not reached"] if answers.other else []
        lines = [", ".join([loaded, *_not_applied(answers), *others])]
        lines += [f"{info.running:,} still run it"] if has_moved_on else []
    if info.returns or info.withdrawn:
        lines.append(f"returning: {describe_returns(info.returns, info.withdrawn, info.role)}")
    if answers.failed or info.devices.failed:
        labels = "".join(f" --label {shlex.quote(describe_selector({key: each}))}" for key, each in info.labels.items())
        lines.append(f"to see the errors, run 'maskwire rollout devices {info.name}{labels}'")
    return lines


def _not_applied(counts: DeviceCounts) -> list[str]:
    return [f"{count:,} {words}" for group, words in _GROUPS.items() if (count := getattr(counts, group))]


def _stage(stage: StageInfo, width: int, *, with_gates: bool) -> list[str]:
    counts, line = stage.devices, f"  {stage.title:>{width}}  {stage.state:8}"
    if stage.started_at:
        line += "  " + ", ".join([f"loaded on {counts.applied:,} of {_devices(counts.total)}", *_not_applied(counts)])
    gates = [
        f"  {'':{width}}    {gate.name}: {gate.verdict}{' (advice only)' if gate.advisory else ''}: {gate.reason}"
        for gate in stage.gates
        if with_gates
    ]
    return [line.rstrip(), *gates]
