"""Finds what a model's audience runs, and checks that all of it works with the model."""

from collections import Counter

import msgspec
from sqlalchemy import false, func, or_, select
from sqlalchemy.ext.asyncio import AsyncSession

from maskwire.protocol.definitions import NEEDED_FOR_ROLE, PROJECTOR, role_title
from maskwire.protocol.messages import Formats
from registry.db.tables.fleet import Build, Deployment, Device, StoredVocabulary
from registry.db.tables.models import StoredModel, subject_of
from registry.db.tables.schemas import Schema, Version
from registry.db.team_rows import acting_for
from registry.evaluation.model_scores import VersionInUse
from registry.fleet.profiles import DeviceProfile
from registry.models.entries import RUNNING_MODEL
from registry.planning import catalog, selectors
from registry.planning.selectors import LabelSelector

_PROFILE = func.coalesce(Device.profile, Device.report, Device.enrolment)


def why_left_out(role: str, base: str | None, formats: Formats) -> str | None:
    """Says why a device with these formats is not offered a model."""
    if role not in formats.models:
        return f"with an agent that cannot take a {role_title(role)}"
    return "with another language model" if role == PROJECTOR and not formats.has_base(base) else None


async def versions_in_use(session: AsyncSession, model: StoredModel, labels: LabelSelector) -> Counter[VersionInUse]:
    """Counts the devices with these labels that can take the model, by each version that they run."""
    version = func.coalesce(Deployment.desired_version, Deployment.version)
    is_kept = version.is_not(None) & ~(Deployment.withdrawn & Deployment.desired_version.is_(None))
    is_kept &= ~Deployment.name.endswith(subject_of(""))
    traits = select(_PROFILE.label("profile"), Deployment.name, version.label("version"), RUNNING_MODEL.label("model"))
    traits = traits.select_from(Device).outerjoin(Deployment, (Deployment.device_number == Device.number) & is_kept)
    traits = traits.where(Device.revoked_at.is_(None), selectors.condition(labels))
    found, alike = Counter[VersionInUse](), traits.subquery().c
    for devices, profile, *use in await session.execute(select(func.count(), *alike).group_by(*alike)):
        if _takes(profile, model):
            found[VersionInUse(*use)] += devices
    return found


async def missing_build(
    session: AsyncSession, model: StoredModel, labels: LabelSelector, in_use: Counter[VersionInUse]
) -> str | None:
    """Says which version could not run on the model. A device would download it, and then never swap."""
    if model.vocabulary is None:
        return None
    vocabulary = await session.scalar(select(StoredVocabulary.id).filter_by(fingerprint=model.vocabulary))
    if vocabulary is None:
        return f"the vocabulary of {model.name} is not registered yet: wait for 'maskwire model add', or run it again"
    query = select(Schema.name, Version.version, Build.error).select_from(Build).join(Version).join(Schema)
    query = query.where(Build.vocabulary_id == vocabulary, Schema.name.in_({each.name for each in in_use}))
    # A team's devices may also run schemas of no team. A build that succeeded comes last, and so wins.
    with acting_for(None):
        rows = await session.execute(query.order_by(Build.sha256.is_not(None), Build.id))
        live = select(Schema.name, Version.version).join(Version).where(Version.deleted_at.is_(None))
        published = set(map(tuple, await session.execute(live.where(Schema.name.in_({each.name for each in in_use})))))
    errors = {(name, version): error for name, version, error in rows}
    needed = {(each.name, each.version) for each in in_use if each.name and each.version}
    # A device keeps a deleted version as it is, which it can do only with the same tokens.
    kept = select(Deployment.name, Deployment.version).join(Device).distinct()
    kept = kept.where(Device.vocabulary != model.vocabulary, selectors.condition(labels))
    if needed - published and (gone := (needed - published) & set(map(tuple, await session.execute(kept)))):
        return (
            f"{model.name} cannot be rolled out, because its devices run {' '.join(min(gone))}, which the registry no "
            "longer has and so cannot build for another tokenizer: publish that schema again and roll it out, or leave "
            "these devices out with --label"
        )
    lacking = sorted(each for each in needed & published if errors.get(each, "") is not None)
    if not lacking:
        return None
    first = next((each for each in lacking if each in errors), lacking[0])
    cause = f"failed to build for it: {errors[first]}" if first in errors else "is not built for it yet"
    others = f" ({len(lacking):,} versions lack a build)" if len(lacking) > 1 else ""
    return f"{model.name} cannot be rolled out, because its devices run {' '.join(first)}{others}, which {cause}"


async def lost_projector(session: AsyncSession, model: StoredModel, labels: LabelSelector) -> str | None:
    """Says how many devices would read no more images, because no projector for this language model reaches them."""
    name = subject_of(PROJECTOR)
    if (stack := (await catalog.load_schemas(session, name)).get(name)) is None:
        return None
    fitting = [each for each in stack.rollouts if each.model and each.model.base == model.base and not each.cohort]
    is_served = or_(false(), *(selectors.condition(each.labels, each.excluded) for each in fitting))
    served = select(Device.number).where(is_served).correlate(None)
    query = select(Deployment.version, func.count()).join(Device).group_by(Deployment.version)
    query = query.where(Deployment.name == name, Deployment.version.is_not(None), Device.number.not_in(served))
    running = dict((await session.execute(query.where(Device.revoked_at.is_(None), selectors.condition(labels)))).all())
    others = select(StoredModel.name).where(StoredModel.name.in_(running), StoredModel.base != model.base)
    with acting_for(None):
        lost = (await session.scalars(others.order_by(StoredModel.name))).all()
    if not lost:
        return None
    whom = "1 device" if (count := sum(running[each] for each in lost)) == 1 else f"{count:,} devices"
    return (
        f"{whom} would read no more images, because the projector {lost[0]} is not for {model.name}: "
        "first roll out a projector for it with --all, which a device gets only together with the model"
    )


async def warn_of_left_out(session: AsyncSession, model: StoredModel, labels: LabelSelector) -> list[str]:
    """Returns a warning for each reason why devices with these labels are not offered the model."""
    profile = select(_PROFILE.label("profile")).where(Device.revoked_at.is_(None), selectors.condition(labels))
    rows = await session.execute(select(column := profile.subquery().c.profile, func.count()).group_by(column))
    counts, install = Counter[str](), f"upgrade the agent, and install {NEEDED_FOR_ROLE[model.role]} for it"
    for stored, devices in rows:
        formats = msgspec.json.decode(stored, type=DeviceProfile).formats
        if reason := why_left_out(model.role, model.base, formats):
            advice = "a device gets the projector with its model" if model.role in formats.models else install
            counts[f"{reason}: {advice}"] += devices
    return [f"{'1 device is' if n == 1 else f'{n:,} devices are'} left out, {why}" for why, n in counts.most_common()]


def _takes(profile: bytes, model: StoredModel) -> bool:
    return model.role in msgspec.json.decode(profile, type=DeviceProfile).formats.models
