"""API bodies for rollouts with their stages, gates and decisions, for pins, and for drift advice."""

import re
from datetime import datetime, timedelta
from typing import Annotated, Any, Literal

from msgspec import Meta, Raw, Struct, field

from maskwire.protocol.definitions import MAX_LABELS, Label, LabelKey
from maskwire.resources.evaluation import Evaluation
from maskwire.resources.vocabularies import BuildInfo, without_rollout

MAX_STAGES = 20
MAX_LABEL_VALUES = 100
MAX_WAIT_SECONDS = 90 * 86_400
DEFAULT_SOAK_SECONDS = 600

Action = Literal["pause", "resume", "promote", "finish", "abort"]
RecordState = Literal["pending", "offline", "shadow", "applied", "failed", "skipped"]
GateVerdict = Literal["pass", "fail", "inconclusive", "skipped"]
# A device matches if, for every key, its label is one of the values.
Selector = Annotated[
    dict[LabelKey, Annotated[list[Label], Meta(min_length=1, max_length=MAX_LABEL_VALUES)]], Meta(max_length=MAX_LABELS)
]
Reason = Annotated[str, Meta(max_length=400, pattern=r"^[^\x00-\x1f\x7f]*$(?!\n)")]
_Seconds = Annotated[int, Meta(ge=0, le=MAX_WAIT_SECONDS)]
_Fraction = Annotated[float, Meta(ge=0, le=1)]
_Id = Annotated[int, Meta(ge=1, lt=2**53)]
_Sample = Annotated[int, Meta(ge=0, le=10**9)]


class Stage(Struct, frozen=True, forbid_unknown_fields=True):
    """One stage of a rollout. `share` is a percentage of the devices that can take the version."""

    share: Annotated[float, Meta(gt=0, le=100)]
    shadow: bool = False

    @property
    def title(self) -> str:
        """The stage's name for people, such as "shadow 10%"."""
        return f"{'shadow ' if self.shadow else ''}{self.share:g}%"


DEFAULT_STAGES = (Stage(10, shadow=True), Stage(1), Stage(10), Stage(50), Stage(100))


def parse_stages(text: str) -> list[Stage]:
    """Parse "shadow:10,1,100", or titles such as "shadow 10%, 1%, 100%". Raise ValueError for anything else."""
    stages = []
    for part in map(str.strip, re.split("[,，]", text)):
        match = re.fullmatch(r"(shadow[: ] *)?([0-9]{1,3}(?:\.[0-9]{1,6})?) *%?", part)
        if not (match and 0 < float(match[2]) <= 100):
            raise ValueError(f"{part[:40]!r} is not a stage: write percentages up to 100, as in shadow:10,1,10,50,100")
        stages.append(Stage(float(match[2]), shadow=bool(match[1])))
    return stages


class Gates(Struct, frozen=True, forbid_unknown_fields=True):
    """How much worse than the old version the new one may be. If `min_documents` is 0, a stage needs no traffic."""

    min_documents: _Sample = 100
    min_scores: _Sample = 20
    shadow_invalid: _Fraction = 0.001
    activation: _Fraction = 0.05
    recovery: Annotated[float, Meta(ge=0, le=1000)] = 0.05
    budget: _Fraction = 0.02
    latency: Annotated[float, Meta(ge=0, le=1000)] = 0.5
    quality: _Fraction = 0.05
    silence: _Fraction = 0.1
    errors: _Fraction = 0.02
    nulls: _Fraction = 0.25
    flags: _Fraction = 0.1
    review: _Fraction = 0.2


class RolloutRequest(Struct, forbid_unknown_fields=True):
    """A request to roll a version out. With `all`, every matching device gets it at once, with no stages or gates.

    `patience_seconds` is how long after the soak time a gate may stay inconclusive before the rollout pauses.
    `follows` is the id of a finished rollout of this version. The new one takes its builds, and by default its plan.
    For a model, `version` is the model's name.
    """

    version: str
    all: bool = False
    labels: Selector = field(default_factory=dict)
    stages: Annotated[list[Stage], Meta(min_length=1, max_length=MAX_STAGES)] | None = None
    soak_seconds: _Seconds | None = None
    patience_seconds: _Seconds | None = None
    gates: Gates | None = None
    follows: _Id | None = None
    reason: Reason = ""


class ActionRequest(Struct, forbid_unknown_fields=True):
    """An action on a rollout. `promote` starts the next stage whatever the gates say, and `finish` skips the rest.

    With `stage`, the action is refused unless the rollout is still in that stage, so a repeated request is harmless.
    """

    action: Action
    reason: Reason = ""
    stage: Annotated[int, Meta(ge=1, le=MAX_STAGES)] | None = None


class RollbackRequest(Struct, forbid_unknown_fields=True):
    """A request to undo the newest rollout or the one with the id `rollout`, or to return to the version `to`.

    With `major`, only that major's rollouts count. With `labels`, only those devices are rolled back. Undoing the only
    finished rollout removes the schema from its devices, so it needs `withdraw`.
    """

    to: str | None = None
    major: Annotated[int, Meta(ge=1, lt=10**9)] | None = None
    labels: Selector = field(default_factory=dict)
    rollout: _Id | None = None
    withdraw: bool = False
    reason: Reason = ""


class PinRequest(Struct, forbid_unknown_fields=True):
    """A request to hold devices on a version. Give either a `device` (its name, or its id) or `labels`."""

    version: str
    device: str | None = None
    labels: Selector = field(default_factory=dict)


class PinInfo(Struct):
    """A pin, which holds one device, or the devices with certain labels, on a version.

    A new pin has `warnings`, and in `devices` the number of devices that match it and accept its version.
    """

    id: int
    name: str
    version: str
    device: str | None
    labels: dict[str, list[str]]
    pinned_by: str
    created_at: datetime
    warnings: list[str] = []
    devices: int | None = None


def describe_selector(labels: dict[str, list[str]]) -> str:
    """Write labels as text, such as "site=paris|rome, tier=1"."""
    return ", ".join(f"{key}={'|'.join(values)}" for key, values in labels.items())


def describe_pinned(device: str | None, labels: dict[str, list[str]]) -> str:
    """Say in words which devices a pin holds."""
    return f"device {device}" if device else f"devices with {describe_selector(labels)}"


class DeviceCounts(Struct):
    """Counts of devices by state. `other` has the rest, such as those that a stage has not reached yet."""

    total: int = 0
    applied: int = 0
    pending: int = 0
    offline: int = 0
    failed: int = 0
    other: int = 0


class Arrivals(Struct):
    """How many devices got the version in one way, such as by a patch, and the bytes that were sent to them."""

    devices: int
    transferred: int


class GateInfo(Struct):
    """A gate's result. `name` is that of its limit in `Gates`, or shadow, or length.

    `value` is the new version's figure, and `baseline` is the old one's. Each is a share from 0 to 1, except for
    recovery, nulls, length and latency: those are steps, values, tokens and milliseconds per document. `limit` is the
    worst value that passes. `reason` explains the verdict. An `advisory` result cannot pause or roll back the rollout.
    """

    name: str
    verdict: GateVerdict
    reason: str
    sample: int = 0
    value: float | None = None
    baseline: float | None = None
    limit: float | None = None
    advisory: bool = False


class StageInfo(Struct):
    """A stage, numbered from 1. `state` is waiting, running, passed, promoted, skipped, failed or stopped.

    `devices` counts the devices in the stage, and `gates` has the latest result of each gate.
    """

    number: int
    title: str
    share: float
    shadow: bool
    state: str
    started_at: datetime | None
    ended_at: datetime | None
    devices: DeviceCounts
    gates: list[GateInfo]


class DecisionInfo(Struct):
    """An event in a rollout. `actor` is a token's name, or "(system)". `stage` is the stage after the event.

    `kind` is started, advanced, advised, paused, resumed, promoted, pinned, unpinned, done, aborted or rolled_back. It
    is narrowed if the rollout was rolled back for some labels only.
    """

    id: int
    at: datetime
    kind: str
    actor: str
    stage: int
    reason: str


class SampleInfo(Struct):
    """A point for a chart. `devices` counts the stage's part of the `audience`. `gates` has (value, baseline) pairs."""

    at: datetime
    stage: int
    shadow: bool
    audience: int
    devices: DeviceCounts
    gates: dict[str, tuple[float, float | None]]


class RolloutSummary(Struct):
    """A rollout. `state` is running, paused, done, aborted or rolled_back. `reason` is that of the last decision.

    It is for the devices that match `labels`, except those that match one of `excluded`, for which it was rolled back.
    The rollout of a model has a `role`. A model's name then stands in `name`, and wherever a version would.
    """

    id: int
    name: str
    version: str
    state: str
    reason: str
    staged: bool
    stage: int
    stage_count: int
    stage_title: str
    labels: dict[str, list[str]]
    excluded: list[dict[str, list[str]]]
    started_by: str
    started_at: datetime
    ended_at: datetime | None
    role: str | None

    @property
    def title(self) -> str:
        """The subject in words, such as "ticket 1.1.0" or "model granite"."""
        return f"{'model' if self.role else self.name} {self.version}"


class RolloutInfo(RolloutSummary):
    """A rollout in full. Its counts come from its own records, so they leave out the devices of other rollouts.

    `answers` counts its devices by their answer to `version`, and `running` of them run it now. While the rollout is in
    effect, `devices` is the same as `answers`. After it is undone, `devices` counts how far they are with returning.
    `returns` then counts them by the version that they return to, and `withdrawn` of them have none to return to.
    `current_version` is `version`, or after a rollback the version that most return to. `builds` are its builds.
    The gates compare with `previous_version`. `evaluation` has the scores on the labelled cases.
    """

    current_version: str | None
    previous_version: str | None
    soak_seconds: int
    stages: list[StageInfo]
    decisions: list[DecisionInfo]
    devices: DeviceCounts
    answers: DeviceCounts
    running: int
    returns: dict[str, int]
    withdrawn: int
    warnings: list[str]
    arrivals: dict[str, Arrivals]
    builds: list[BuildInfo]
    evaluation: Evaluation | None = None

    @property
    def soak_ends_at(self) -> datetime | None:
        """When the soak time of the current stage ends."""
        started = self.stages[self.stage - 1].started_at
        return started and started + timedelta(seconds=self.soak_seconds)


class RecordInfo(Struct):
    """A rollout's record of one device: what it ran before, and what it answered.

    `state` is pending or offline until the device answers. Then it is applied, failed, or shadow if the device only
    tried the version. It is skipped if the device moved on without an answer. After a rollback, `returned` says whether
    the device has left the version. While it downloads a model, `received` counts the bytes that it has.
    """

    id: str
    name: str
    state: RecordState
    error: str | None
    previous_version: str | None
    running_version: str | None
    returned: bool | None
    sent_at: datetime
    answered_at: datetime | None
    received: int | None = None


class RollbackPreview(Struct):
    """What a rollback would do now. It undoes `rollouts` for the devices with `labels`.

    `returns` counts the devices by the version that they would get. `withdrawn` devices would lose the schema.
    """

    name: str
    rollouts: list[RolloutSummary]
    labels: dict[str, list[str]]
    returns: dict[str, int]
    withdrawn: int
    warnings: list[str]


def describe_returns(returns: dict[str, int], withdrawn: int, role: str | None = None) -> str:
    """Say where devices go after a rollback, such as "12 to 1.1.0, 3 to no version"."""
    parts = {**returns, without_rollout(role) if role else "no version": withdrawn}
    return ", ".join(f"{devices:,} to {version}" for version, devices in parts.items() if devices)


class StagePreview(Struct):
    """The devices that one stage would reach. `examples` has the ids and names of the first few that it adds."""

    title: str
    share: float
    shadow: bool
    devices: int
    online: int
    examples: dict[str, str]


class Preview(Struct):
    """What a rollout would do now. `audience` devices can take the version; `left_out` counts the rest by reason."""

    name: str
    version: str
    previous_version: str | None
    audience: int
    left_out: dict[str, int]
    stages: list[StagePreview]
    warnings: list[str]
    evaluation: Evaluation | None = None
    role: str | None = None


class FieldAdvice(Struct):
    """Drift advice on one field. `kind` is at_cap, forced or constant. In `field`, `*` is any item or undeclared key.

    `change` says what the suggested schema alters, if anything. `values` is empty unless the field opted in.
    """

    field: str
    kind: str
    share: float
    sample: int
    advice: str
    change: str | None = None
    values: list[tuple[Any, int]] = []


class DriftReport(Struct):
    """Drift advice on a version. `fields` counts those with enough documents. `schema` is the suggestion, or null."""

    name: str
    version: str
    documents: int
    fields: int
    advice: list[FieldAdvice]
    schema: Raw
    missing: str | None = None
