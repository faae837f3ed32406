"""Decides what a device should run, as a pure function of the device's facts and the catalog.

For each schema, a pin comes first. Otherwise, take the rollouts in effect that reach the device and whose version it
accepts, and choose the newest one in the highest major version. If its build for the device's vocabulary failed, use
the rollout before it. If the build is not finished, report that and assign nothing, so that the device does not stay on
an old major version by accident. A rollout in its shadow stage adds a candidate beside the chosen version.

If the rollout that gave a device its version is undone, and no other has a version for it, the device returns to what
it ran before. If it ran nothing, the schema is withdrawn.

A device has at most MAX_SCHEMAS schemas. It keeps those that it has, and is told which others are left out.

The models of one role are chosen by the same rules, as if they were the versions of a schema with a single major. If a
model is withdrawn, the device returns to its own file, or to none. A device is offered only the projectors for the
language model that it should run, so that it can swap the two together.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from typing import Any

import msgspec

from maskwire.protocol.definitions import LANGUAGE, MAX_SCHEMAS, PROJECTOR, one_line
from maskwire.protocol.messages import Blob, DesiredModel, Formats, OwnModel, Problem
from maskwire.protocol.version_ranges import effective_range, range_accepts
from registry.db.tables.models import role_of, subject_of
from registry.planning import cohorts
from registry.planning.cohorts import Cohort
from registry.planning.selectors import LabelSelector, admits_team, matches


@dataclass(frozen=True)
class DeviceFacts:
    """What planning needs to know about a device.

    `ahead_since` is set if the device has a newer state than a restored database: it is that state's time, in ms.
    `assigned` names the schemas that it was sent, reported or not. `copied` means that several agents run as it.
    `recalls` has the schemas whose version is taken back from it. `own_model` is given while it runs another.
    """

    vocabulary: str
    formats: Formats
    accepts: Mapping[str, str]
    running: Mapping[str, str]
    ahead_since: int | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    revoked: bool = False
    id: str = ""
    assigned: Collection[str] = ()
    copied: bool = False
    recalls: Mapping[str, "Recall"] = field(default_factory=dict)
    own_model: OwnModel | None = None


@dataclass(frozen=True)
class BuildFacts:
    """One build. A failed build has an `error` and no `artifact`. `files` has its version's other files, by kind."""

    id: int
    format: int
    artifact: Blob | None
    error: str | None = None
    files: Mapping[str, Blob] = field(default_factory=dict)


@dataclass(frozen=True)
class RolloutFacts:
    """One rollout, or with `id` 0 a pin. `builds` has at most one build for each vocabulary and format.

    The rollout of a `model` has that model's name as its `version`, and no builds.
    """

    version: str
    settings: dict[str, Any]
    builds: Mapping[str, Sequence[BuildFacts]]
    labels: Mapping[str, Sequence[str]] = field(default_factory=dict)
    cohort: Cohort | None = None
    id: int = 0
    excluded: Sequence[LabelSelector] = ()
    model: DesiredModel | None = None

    @property
    def major(self) -> int:
        return 0 if self.model else int(self.version.partition(".")[0])

    @property
    def is_shadow(self) -> bool:
        return self.cohort is not None and self.cohort.shadow

    def selects(self, labels: Mapping[str, str]) -> bool:
        return matches(self.labels, labels) and not self.excludes(labels)

    def excludes(self, labels: Mapping[str, str]) -> bool:
        return any(matches(each, labels) for each in self.excluded)

    def reaches(self, device: DeviceFacts, name: str) -> bool:
        return self.selects(device.labels) and (
            self.cohort is None or self.cohort.includes(device.id, cohorts.position(name, self.version, device.id))
        )


@dataclass(frozen=True)
class Recall:
    """What a device's records say about the `versions` that are taken back from it, newest first.

    `previous` is what it ran before, if it can run that again. `failed` has the rollouts that it could not load.
    With `is_withdrawn`, it has already been told to give the version up.
    """

    versions: Sequence[str]
    previous: RolloutFacts | None
    failed: Collection[int] = ()
    is_withdrawn: bool = False


@dataclass(frozen=True)
class SchemaFacts:
    """A schema's rollouts in effect and pins, newest first. `deployed_at` is the last start, rollback or pin, in ms."""

    deployed_at: int
    rollouts: Sequence[RolloutFacts]
    pins: Sequence[RolloutFacts] = ()


@dataclass(frozen=True)
class RolloutCatalog:
    """All that devices can be sent. `packs` is by vocabulary and format, `attachments` by vocabulary and name."""

    revision: int
    packs: Mapping[str, Mapping[int, Blob]]
    schemas: Mapping[str, SchemaFacts]
    attachments: Mapping[str, Mapping[str, Blob]] = field(default_factory=dict)

    @cached_property
    def in_effect(self) -> dict[int, RolloutFacts]:
        return {rollout.id: rollout for schema in self.schemas.values() for rollout in schema.rollouts}

    def takes_back(self, rollout: int, labels: Mapping[str, str]) -> bool:
        """Returns whether a rollout has been undone for a device with these labels, or is for other teams."""
        facts = self.in_effect.get(rollout)
        return facts is None or facts.excludes(labels) or not admits_team(facts.labels, labels)


@dataclass(frozen=True)
class ChosenRelease:
    """The build of a schema, or the `model`, that a device should run. `rollout` is 0 if no rollout chose it."""

    version: str
    build: int
    artifact: Blob
    settings: dict[str, Any]
    shadow: "ChosenRelease | None" = None
    files: Mapping[str, Blob] = field(default_factory=dict)
    rollout: int = 0
    model: DesiredModel | None = None


@dataclass(frozen=True)
class DeviceTarget:
    """A desired state, without its sequence number and without the transfers for its files.

    `models` is by the name of a role's stack. `switch` has another vocabulary, and the target that goes with it.
    """

    pack: Blob | None
    schemas: dict[str, ChosenRelease]
    lacking: tuple[Problem, ...]
    attachments: Mapping[str, Blob] = field(default_factory=dict)
    withdrawn: tuple[str, ...] = ()
    models: Mapping[str, ChosenRelease | None] = field(default_factory=dict)
    switch: "tuple[str, DeviceTarget] | None" = None


COPIED = Problem(
    "copied",
    "several agents run as this device, on copies of one store, and disconnect each other from the broker: "
    "on each copy, stop the agent and run 'maskwire agent reenroll'",
)


def desired_target(device: DeviceFacts, catalog: RolloutCatalog) -> DeviceTarget:
    """Returns what the device should run, and the problems that keep it from running more."""
    target = _target(device, catalog)
    if device.formats.models and not device.revoked:
        target = replace(target, models=_models(device, catalog))
    return replace(target, lacking=(COPIED, *target.lacking)) if device.copied and not device.revoked else target


class TargetCache:
    """Calls `desired_target` once for all the devices of a batch that look the same to it."""

    def __init__(self, catalog: RolloutCatalog) -> None:
        self._catalog, self._found = catalog, dict[object, DeviceTarget]()
        rules = ((name, each) for name, schema in catalog.schemas.items() for each in (*schema.rollouts, *schema.pins))
        # Only stages and the pins of single devices depend on a device's id.
        self._partial = [(name, each) for name, each in rules if each.cohort]

    def target_of(self, device: DeviceFacts) -> DeviceTarget:
        if device.recalls:
            return desired_target(device, self._catalog)
        alike = msgspec.msgpack.encode(vars(device) | {"id": None, "assigned": sorted(device.assigned)})
        if (key := (alike, *(each.reaches(device, name) for name, each in self._partial))) not in self._found:
            self._found[key] = desired_target(device, self._catalog)
        return self._found[key]


def _target(device: DeviceFacts, catalog: RolloutCatalog) -> DeviceTarget:
    if device.revoked:
        detail = "this device is revoked, and gets no more updates: run 'maskwire agent reset', and enrol it again"
        return DeviceTarget(None, {}, (Problem("revoked", detail),))
    packs = catalog.packs.get(device.vocabulary)
    if packs is None:
        fingerprint = device.vocabulary[:12]
        detail = f"the registry lacks this model's vocabulary ({fingerprint}): run 'maskwire vocab add MODEL'"
        return DeviceTarget(None, {}, (Problem("unknown_vocabulary", detail),))
    readable = set(packs) & set(device.formats.pack)
    if not readable:
        detail = f"the vocabulary is in pack formats {sorted(packs)}, and this agent reads {list(device.formats.pack)}"
        return DeviceTarget(None, {}, (Problem("unreadable_format", one_line(detail)),))

    chosen, lacking, withdrawn, kept = {}, [], [], schemas_kept_after_restore(device, catalog)
    for name, schema in catalog.schemas.items():
        if name in kept or role_of(name):
            continue
        if recall := device.recalls.get(name):
            choice, problem, withdraws = choose_after_recall(device, name, schema, recall)
            withdrawn += [name] if withdraws else []
        else:
            choice, problem = choose_release(device, name, schema)
        if choice:
            chosen[name] = choice
        if problem:
            lacking.append(problem)
    if extra := _over_limit(device, chosen):
        detail = f"a device holds at most {MAX_SCHEMAS} schemas, so this one lacks {len(extra):,}: {', '.join(extra)}"
        lacking.insert(0, Problem("too_many_schemas", one_line(detail)))
        for name in extra:
            del chosen[name]
    attachments = catalog.attachments.get(device.vocabulary, {})
    return DeviceTarget(packs[max(readable)], chosen, tuple(lacking), attachments, tuple(withdrawn))


def _models(device: DeviceFacts, catalog: RolloutCatalog) -> dict[str, ChosenRelease | None]:
    """Returns the model for each role that has one. None returns the device to its own file, or to none."""
    chosen, kept = dict[str, ChosenRelease | None](), schemas_kept_after_restore(device, catalog)
    for role in sorted(device.formats.models, key=lambda each: each != LANGUAGE):
        if (stack := catalog.schemas.get(name := subject_of(role))) is None or name in kept:
            continue
        if recall := device.recalls.get(name):
            choice, _, withdraws = choose_after_recall(device, name, stack, recall)
        else:
            choice, withdraws = choose_release(device, name, stack)[0], False
        if choice or withdraws:
            chosen[name] = choice
            if role == LANGUAGE and (following := choice.model if choice else device.own_model):
                device = replace(device, formats=device.formats.for_base(following.base))
    return chosen


def _over_limit(device: DeviceFacts, chosen: Collection[str]) -> list[str]:
    """Returns the schemas that do not fit. Free places go first to those that the application names, then by name."""
    placed = {name for name in (*device.running, *device.assigned) if not role_of(name)}
    new = sorted((name for name in chosen if name not in placed), key=lambda name: (name not in device.accepts, name))
    return new[max(0, MAX_SCHEMAS - len(placed)) :]


def schemas_kept_after_restore(device: DeviceFacts, catalog: RolloutCatalog) -> set[str]:
    """Returns the schemas for which a device keeps its own version, because the database was restored from a backup.

    This lasts until an operator next acts on the schema. Both times that are compared come from the registry's clock.
    """
    if (since := device.ahead_since) is None:
        return set()

    def is_kept(name: str, version: str) -> bool:
        if (schema := catalog.schemas.get(name)) is None:
            return True
        choice, _ = choose_release(device, name, schema)
        return schema.deployed_at <= since and (choice is None or choice.version != version)

    return {name for name, version in device.running.items() if is_kept(name, version)}


def milliseconds(moment: datetime) -> int:
    """Returns a time as milliseconds since 1970."""
    return int(moment.timestamp() * 1000)


def accepted_range(device: DeviceFacts, name: str) -> str | None:
    """Returns the range of a schema's versions that the device accepts. None accepts any version, or any model."""
    return None if role_of(name) else effective_range(device.accepts.get(name), device.running.get(name))


def choose_release(device: DeviceFacts, name: str, schema: SchemaFacts) -> tuple[ChosenRelease | None, Problem | None]:
    """Returns the release of one schema that the device should run, and any problem. Either can be None."""
    accepted = accepted_range(device, name)
    if pin := find_pin(device, name, schema):
        return first_built(device, name, [pin])
    if not (selected := [rollout for rollout in schema.rollouts if rollout.selects(device.labels)]):
        return None, None
    in_range = [rollout for rollout in selected if range_accepts(accepted, rollout.version)]
    if not in_range:
        within = f" in {accepted}" if accepted else ""
        return None, Problem("out_of_range", f"no version of {name}{within} is rolled out", name)
    reached = [rollout for rollout in in_range if not rollout.is_shadow and rollout.reaches(device, name)]
    if not reached:
        return None, None
    major = max(rollout.major for rollout in reached)
    choice, problem = first_built(device, name, [rollout for rollout in reached if rollout.major == major])
    if choice and (shadow := _shadow(device, name, schema, accepted, major)):
        choice = replace(choice, shadow=replace(shadow, files={}))  # shadow mode uses only the masks
    return choice, problem


def choose_after_recall(
    device: DeviceFacts, name: str, schema: SchemaFacts, recall: Recall
) -> tuple[ChosenRelease | None, Problem | None, bool]:
    """Like `choose_release`, for a device whose version is taken back. Also returns whether to withdraw that version.

    A withdrawn version no longer binds the device to its major. If nothing replaces it, the device removes it.
    """
    as_before = replace(device, running={name: recall.previous.version} if recall.previous else {})
    for facts in (device, as_before):
        choice, problem = choose_release(facts, name, schema)
        if choice and choice.rollout not in recall.failed:
            ranges = [effective_range(None, version) for version in recall.versions[:1] if not role_of(name)]
            keeps_major = facts is device and all(range_accepts(each, choice.version) for each in ranges)
            return choice, problem, recall.is_withdrawn or not keeps_major
        if choice is None and problem and problem.code == "build_pending":
            return None, problem, False
    choice, _ = first_built(device, name, [recall.previous] if recall.previous else [])
    # A version that no rollout sent, such as one that a restored database lacks, is never removed.
    return choice, None, choice is not None or device.running.get(name) in (None, *recall.versions)


def find_pin(device: DeviceFacts, name: str, schema: SchemaFacts) -> RolloutFacts | None:
    """Returns the first pin that applies to the device and has a version that it accepts."""
    accepted = accepted_range(device, name) if schema.pins else None
    pins = (pin for pin in schema.pins if pin.reaches(device, name) and range_accepts(accepted, pin.version))
    return next(pins, None)


def _shadow(
    device: DeviceFacts, name: str, schema: SchemaFacts, accepted: str | None, major: int
) -> ChosenRelease | None:
    """Returns the release that the device should try in shadow mode, if any.

    A shadow changes no output, so a device may try a new major version that its application does not accept yet. Once
    that major version is active somewhere, only its own devices try the next: older documents would only fail.
    """

    def may_try(rollout: RolloutFacts) -> bool:
        if rollout.major <= major:
            return rollout.major == major and range_accepts(accepted, rollout.version)
        return not any(each.major == rollout.major and not each.is_shadow for each in schema.rollouts)

    candidates = [each for each in schema.rollouts if each.is_shadow and may_try(each) and each.reaches(device, name)]
    return first_built(device, name, [min(candidates, key=lambda each: each.major)])[0] if candidates else None


def first_built(
    device: DeviceFacts, name: str, rollouts: Sequence[RolloutFacts]
) -> tuple[ChosenRelease | None, Problem | None]:
    """Returns the first of `rollouts` that the device can run, and why it cannot run the very first."""
    problem = None
    for rollout in rollouts:
        if model := rollout.model:
            if role_of(name) == PROJECTOR and not device.formats.has_base(model.base):
                continue
            chosen = ChosenRelease(model.name, 0, Blob(model.sha256, model.size), {}, rollout=rollout.id, model=model)
            return chosen if role_of(name) in device.formats.models else None, None
        title, builds = f"{name} {rollout.version}", rollout.builds.get(device.vocabulary, ())
        if not builds:
            return None, problem or Problem("build_pending", f"{title} is not yet built for this vocabulary", name)
        readable = sorted((b for b in builds if b.format in device.formats.artifact), key=lambda build: -build.format)
        for build in readable:
            if build.artifact:
                files = {kind: blob for kind, blob in build.files.items() if kind in device.formats.files}
                chosen = ChosenRelease(
                    rollout.version, build.id, build.artifact, rollout.settings, None, files, rollout.id
                )
                return chosen, problem
        if problem is None and readable:
            problem = Problem("build_failed", one_line(f"{title} failed to build: {readable[0].error}"), name)
        elif problem is None:
            problem = Problem("unreadable_format", f"{title} is not built in a format that this agent reads", name)
    return None, problem
