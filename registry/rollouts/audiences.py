"""Works out a rollout's *audience*: the devices that would get the version if the rollout reached everyone.

It uses the same function that plans desired states. The database groups the devices that look the same to that
function, so the cost for each device is only its id and one hash.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import ColumnElement, exists, func, select, true
from sqlalchemy.ext.asyncio import AsyncSession
from sqlalchemy.orm import aliased

from maskwire.protocol.definitions import MAX_SCHEMAS
from maskwire.protocol.version_ranges import range_accepts
from maskwire.resources.rollouts import Stage
from registry.db.tables.fleet import Deployment, Device, Presence, Rollout, StoredPack, StoredVocabulary
from registry.db.tables.models import role_of, subject_of
from registry.db.tables.rollouts import RolloutRecord
from registry.db.tables.schemas import Schema
from registry.fleet.profiles import DeviceProfile
from registry.planning import cohorts, selectors
from registry.planning.cohorts import POSITIONS, AudienceMember, Cohort
from registry.planning.selectors import LabelSelector
from registry.planning.targets import DeviceFacts, RolloutFacts, SchemaFacts, accepted_range, choose_release, find_pin
from registry.rollouts.subjects.model_checks import why_left_out

# For the traits of `count_groups`: the record of the rollout that a device is on.
CURRENT_RECORD = aliased(RolloutRecord)


class DeviceGroup(NamedTuple):
    """Devices that look the same to one schema's rollouts. `facts` describes the first of them."""

    facts: DeviceFacts
    ids: list[str]
    online: bool
    used: int
    is_full: bool


@dataclass
class Audience:
    """The devices that a rollout can reach, in the order in which its stages reach them.

    `running` counts them by the version that they run. `left_out` counts the other devices by the reason.
    """

    members: list[AudienceMember] = field(default_factory=list)
    groups: list[DeviceGroup] = field(default_factory=list)
    running: Counter[str | None] = field(default_factory=Counter)
    left_out: Counter[str] = field(default_factory=Counter)

    def cohort_for(self, stage: Stage, before: Cohort) -> Cohort:
        """Widens `before` to the stage's share. The first stage after a shadow stage starts with an empty cohort."""
        start = before if before.shadow == stage.shadow else Cohort(stage.shadow)
        return cohorts.widen(self.members, stage.share, start)

    def within(self, cohort: Cohort) -> list[AudienceMember]:
        return cohort.split(self.members)[0]


async def read_groups(
    session: AsyncSession, name: str, rules: Sequence[RolloutFacts], at: datetime
) -> list[DeviceGroup]:
    """Groups the devices that are not revoked and whose vocabulary the registry has. `rules` are rollouts and pins."""
    is_full: ColumnElement[bool] = Device.number < 0
    if not role_of(name) and (await session.scalars(select(func.count()).select_from(Schema))).one() > MAX_SCHEMAS:
        is_other = (Deployment.name != name) & ~Deployment.name.endswith(subject_of(""))
        others = select(Deployment.device_number).where(is_other).group_by(Deployment.device_number)
        is_full = Device.number.in_(others.having(func.count() >= MAX_SCHEMAS))
    groups, is_online = [], Presence.online_until > at
    for facts, used, joined, (online, full) in await _group(session, name, rules, true(), _joined, is_online, is_full):
        ids = joined.split(",")
        groups.append(DeviceGroup(replace(facts, id=ids[0]), ids, bool(online), used, bool(full)))
    return groups


async def count_groups(
    session: AsyncSession,
    name: str,
    rules: Sequence[RolloutFacts],
    chosen: ColumnElement[bool],
    *traits: ColumnElement[Any],
) -> list[tuple[DeviceFacts, int, list[Any]]]:
    """Groups the `chosen` devices, also by `traits`. Returns each group's facts, size and values of `traits`."""
    active = (each for each in rules if each.cohort and not each.is_shadow)
    if not (staged := [each for each in active if not selectors.is_covered(each.labels, each.excluded)]):
        groups = await _group(session, name, rules, chosen, func.count, *traits)
        return [(facts, devices, values) for facts, _, devices, values in groups]
    # A stage chooses devices by their ids, so only then are those read.
    return [
        (part.facts, len(part.ids), values)
        for facts, used, joined, values in await _group(session, name, rules, chosen, _joined, *traits)
        for part in _split(DeviceGroup(facts, joined.split(","), False, used, False), name, staged)
    ]


def _joined(ids: ColumnElement[str]) -> ColumnElement[str]:
    return func.aggregate_strings(ids, ",")


async def _group(
    session: AsyncSession,
    name: str,
    rules: Sequence[RolloutFacts],
    chosen: ColumnElement[bool],
    aggregate: Callable[[ColumnElement[str]], ColumnElement[Any]],
    *more: ColumnElement[Any],
) -> list[tuple[DeviceFacts, int, Any, list[Any]]]:
    """Returns each group's facts, its use of the schema, the aggregate of its ids, and its `more` values."""
    keys = sorted({key for rule in rules for selector in (rule.labels, *rule.excluded) for key in selector})
    stored = func.coalesce(Device.profile, Device.report, Device.enrolment)
    traits = (Device.vocabulary, stored, Deployment.version, *(Device.labels[key].as_string() for key in keys), *more)
    known = Device.vocabulary.in_(select(StoredVocabulary.fingerprint).join(StoredPack))
    ids, *alike = (
        select(Device.id, *(trait.label(f"trait_{index}") for index, trait in enumerate(traits)))
        .outerjoin(Presence, Presence.device_number == Device.number)
        .outerjoin(Deployment, (Deployment.device_number == Device.number) & (Deployment.name == name))
        .outerjoin(
            CURRENT_RECORD,
            (CURRENT_RECORD.device_number == Device.number) & (CURRENT_RECORD.rollout_id == Deployment.rollout_id),
        )
        .where(Device.revoked_at.is_(None), true() if role_of(name) else known, chosen)
        .subquery()
        .c
    )
    groups, decode = [], msgspec.json.Decoder(DeviceProfile).decode
    for total, vocabulary, message, version, *values in await session.execute(
        select(aggregate(ids), *alike).group_by(*alike)
    ):
        profile, running = decode(message), {name: version} if version else {}
        labels = {key: value for key, value in zip(keys, values, strict=False) if value is not None}
        facts = DeviceFacts(vocabulary, profile.formats, profile.accepts, running, labels=labels)
        groups.append((facts, profile.use_of(name), total, values[len(keys) :]))
    return groups


async def overlaps(session: AsyncSession, rollout: Rollout, selector: LabelSelector) -> bool:
    """Returns whether a rollout and a selector can mean the same devices.

    Selectors with unrelated keys, such as site=rome and tier=canary, overlap only if some device matches both.
    """
    both = selectors.intersection(rollout.labels, selector)
    if both is None or selectors.is_covered(both, rollout.excluded):
        return False
    if len(both) == max(len(rollout.labels), len(selector)):
        return True
    shared = exists().where(Device.revoked_at.is_(None), selectors.condition(both, rollout.excluded))
    return bool(await session.scalar(select(shared)))


def audience_of(
    groups: Sequence[DeviceGroup],
    name: str,
    schema: SchemaFacts,
    rollout: RolloutFacts,
    *,
    shadow: bool,
    like: Audience | None = None,
) -> Audience:
    """Returns the audience of `rollout`, which is one of the schema's or is about to start.

    `like` is another audience of the same rollout. If it has the same devices, they are not ranked again.
    """
    wide = replace(rollout, cohort=Cohort(shadow, POSITIONS) if shadow else None)
    stack = [wide if each.id == rollout.id else each for each in schema.rollouts]
    widened = replace(schema, rollouts=stack if any(each is wide for each in stack) else [wide, *stack])
    partial = [each for each in (*widened.rollouts, *schema.pins) if each.cohort and each is not wide]

    audience = Audience()
    for whole in groups:
        if not wide.reaches(whole.facts, name):
            audience.left_out["other labels"] += len(whole.ids)
            continue
        for group in _split(whole, name, partial):
            why_not = _why_left_out(group.facts, name, widened, wide)
            if why_not or group.is_full:
                audience.left_out[why_not or f"at the limit of {MAX_SCHEMAS} schemas"] += len(group.ids)
                continue
            audience.running[group.facts.running.get(name)] += len(group.ids)
            audience.groups.append(group)
    if like and like.groups == audience.groups:
        return replace(audience, members=like.members)
    for group in audience.groups:
        audience.members += cohorts.members(name, rollout.version, group.ids, group.online, group.used)
    audience.members.sort(key=cohorts.BY_POSITION)
    return audience


def _split(group: DeviceGroup, name: str, partial: Sequence[RolloutFacts]) -> Iterator[DeviceGroup]:
    """Splits a group by the pins of single devices and by the stages of other rollouts, which depend on the id."""
    matching = [(each, each.cohort) for each in partial if each.cohort and each.selects(group.facts.labels)]
    if not matching:
        yield group
        return
    named = {device for _, cohort in matching for device in cohort.extra_devices}
    cutoffs = [(each.version, cohort.cutoff) for each, cohort in matching if cohort.cutoff]
    parts = defaultdict[object, list[str]](list)
    for device in group.ids:
        inside = tuple(cohorts.position(name, version, device) < cutoff for version, cutoff in cutoffs)
        parts[device if device in named else inside].append(device)
    for ids in parts.values():
        yield group._replace(facts=replace(group.facts, id=ids[0]), ids=ids)


def _why_left_out(device: DeviceFacts, name: str, schema: SchemaFacts, rollout: RolloutFacts) -> str | None:
    if find_pin(device, name, schema):
        return "pinned"
    builds = rollout.builds.get(device.vocabulary, ())
    choice, problem = choose_release(device, name, schema)
    offered = choice.shadow if choice and rollout.is_shadow else choice
    if offered and offered.rollout == rollout.id:
        return None
    if rollout.model:
        return why_left_out(str(role_of(name)), rollout.model.base, device.formats) or "in a newer rollout"
    in_range = range_accepts(accepted_range(device, name), rollout.version)
    if not builds and in_range and (choice if rollout.is_shadow else problem and problem.code == "build_pending"):
        return None
    if builds and not any(build.artifact and build.format in device.formats.artifact for build in builds):
        return "no usable build"
    if offered and offered.rollout > rollout.id > 0 and offered.version.startswith(f"{rollout.major}."):
        return "in a newer rollout"
    return "on another major or range" if choice or not in_range else "no active version"
