"""Loads the catalog from the database: everything that desired states depend on, except the devices themselves."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import msgspec
from sqlalchemy import ColumnElement, func, select
from sqlalchemy.ext.asyncio import AsyncSession

from maskwire.protocol.messages import Blob, DesiredModel
from registry.db import revisions
from registry.db.tables.fleet import (
    IS_IN_EFFECT,
    Attachment,
    Build,
    Rollout,
    RolloutBuild,
    StoredBlob,
    StoredPack,
    StoredVocabulary,
)
from registry.db.tables.models import StoredModel, role_of
from registry.db.tables.rollouts import Pin
from registry.db.tables.schemas import Schema, Version, VersionFile
from registry.db.team_rows import acting_for
from registry.planning.cohorts import Cohort
from registry.planning.targets import BuildFacts, RolloutCatalog, RolloutFacts, SchemaFacts, milliseconds

_IDS_PER_QUERY = 10_000
# One version's builds, each with its vocabulary's fingerprint.
_Builds = list[tuple[str, BuildFacts]]


async def load_catalog(session: AsyncSession) -> RolloutCatalog:
    """Reads from the database all that is needed to plan the devices' desired states."""
    # Read the revision first. A change that is committed meanwhile increases it, so the devices are planned again.
    revision = await revisions.current(session)
    schemas = await load_schemas(session) | await _load_models(session)

    packs: dict[str, dict[int, Blob]] = defaultdict(dict)
    for fingerprint, pack_format, sha256, size in await session.execute(
        select(StoredVocabulary.fingerprint, StoredPack.format, StoredPack.sha256, StoredBlob.size)
        .join(StoredPack, StoredPack.vocabulary_id == StoredVocabulary.id)
        .join(StoredBlob, StoredBlob.sha256 == StoredPack.sha256)
    ):
        packs[fingerprint][pack_format] = Blob(sha256, size)

    attachments: dict[str, dict[str, Blob]] = defaultdict(dict)
    for fingerprint, name, sha256, size in await session.execute(
        select(StoredVocabulary.fingerprint, Attachment.name, Attachment.sha256, StoredBlob.size)
        .join(Attachment, Attachment.vocabulary_id == StoredVocabulary.id)
        .join(StoredBlob, StoredBlob.sha256 == Attachment.sha256)
        .order_by(Attachment.name)
    ):
        attachments[fingerprint][name] = Blob(sha256, size)

    return RolloutCatalog(revision, dict(packs), schemas, dict(attachments))


def in_stack(name: str) -> ColumnElement[bool]:
    """Matches the rollouts of a schema, or of all the models of a role."""
    if role := role_of(name):
        return Rollout.model_id.in_(select(StoredModel.id).where(StoredModel.role == role).correlate(None))
    return Rollout.schema_id.in_(select(Schema.id).where(Schema.name == name).correlate(None))


async def load_schemas(session: AsyncSession, name: str | None = None) -> dict[str, SchemaFacts]:
    """Loads every schema that has a pin or has had a rollout, or only the stack `name`, which may be one of models."""
    if name and role_of(name):
        return await _load_models(session)
    where = [] if name is None else [Schema.name == name]
    in_effect = select(Rollout, Schema.name).join(Schema).where(IS_IN_EFFECT, *where).order_by(Rollout.id.desc())
    rollouts = (await session.execute(in_effect)).all()
    pins = (await session.execute(select(Pin, Schema.name).join(Schema).where(*where).order_by(Pin.id.desc()))).all()
    named: dict[int, set[int]] = defaultdict(set)
    links = select(*RolloutBuild.__table__.c).join(Rollout).join(Schema).where(IS_IN_EFFECT, *where)
    for rollout_id, build_id in await session.execute(links):
        named[rollout_id].add(build_id)
    builds = await load_builds(
        session, {row.version_id for row, _ in rollouts if row.version_id} | {pin.version_id for pin, _ in pins}
    )

    stacks: dict[str, list[RolloutFacts]] = defaultdict(list)
    for rollout, schema in rollouts:
        version, cohort = rollout.version, msgspec.convert(rollout.reach, Cohort | None)
        assert version is not None
        chosen = select_builds(builds[version.id], named[rollout.id])
        facts = RolloutFacts(
            version.version, version.settings, chosen, rollout.labels, cohort, rollout.id, rollout.excluded
        )
        stacks[schema].append(facts)
    pinned: dict[str, list[RolloutFacts]] = defaultdict(list)
    # A pin of one device has priority over pins by label.
    for pin, schema in sorted(pins, key=lambda row: row[0].device is None):
        pinned[schema].append(_pin_facts(pin, pin.version, builds, stacks[schema]))

    last_change = func.max(func.coalesce(Rollout.rolled_back_at, Rollout.started_at))
    times = await session.execute(select(Schema.name, last_change).join(Rollout).where(*where).group_by(Schema.name))
    deployed_at = {schema: milliseconds(moment) for schema, moment in times}
    for pin, schema in pins:
        deployed_at[schema] = max(deployed_at.get(schema, 0), milliseconds(pin.created_at))
    return {schema: SchemaFacts(deployed_at[schema], stacks[schema], pinned[schema]) for schema in sorted(deployed_at)}


async def _load_models(session: AsyncSession) -> dict[str, SchemaFacts]:
    """Loads each role's stack. Its rollouts of other teams' models may also reach a team's devices."""
    with acting_for(None):
        rollouts = await session.scalars(
            select(Rollout).where(Rollout.model_id.is_not(None)).order_by(Rollout.id.desc())
        )
    stacks, deployed_at = defaultdict[str, list[RolloutFacts]](list), defaultdict[str, int](int)
    for rollout in rollouts:
        assert rollout.model is not None
        name, changed_at = rollout.model.subject, milliseconds(rollout.rolled_back_at or rollout.started_at)
        deployed_at[name] = max(deployed_at[name], changed_at)
        if rollout.is_in_effect:
            cohort = msgspec.convert(rollout.reach, Cohort | None)
            facts = replace(model_facts(rollout.model), labels=rollout.labels, cohort=cohort, excluded=rollout.excluded)
            stacks[name].append(replace(facts, id=rollout.id))
    return {name: SchemaFacts(moment, stacks[name]) for name, moment in deployed_at.items()}


def model_facts(model: StoredModel) -> RolloutFacts:
    """Describes a model apart from any rollout."""
    desired = DesiredModel(model.name, model.sha256, model.size, model.vocabulary, model.base)
    return RolloutFacts(model.name, {}, {}, model=desired)


async def load_builds(session: AsyncSession, version_ids: Collection[int]) -> dict[int, _Builds]:
    """Loads the builds of these versions, by version id."""
    builds: dict[int, _Builds] = defaultdict(list)
    ids = list(version_ids)
    for start in range(0, len(ids), _IDS_PER_QUERY):
        batch, files = ids[start : start + _IDS_PER_QUERY], defaultdict[int, dict[str, Blob]](dict)
        for file, size in await session.execute(
            select(VersionFile, StoredBlob.size)
            .join(StoredBlob)
            .where(VersionFile.version_id.in_(batch))
            .order_by(VersionFile.kind)
        ):
            files[file.version_id][file.kind] = Blob(file.sha256, size)
        for build, fingerprint, size in await session.execute(
            select(Build, StoredVocabulary.fingerprint, StoredBlob.size)
            .join(StoredVocabulary, StoredVocabulary.id == Build.vocabulary_id)
            .outerjoin(StoredBlob, StoredBlob.sha256 == Build.sha256)
            .where(Build.version_id.in_(batch))
        ):
            artifact = Blob(build.sha256, size) if build.sha256 else None
            facts = BuildFacts(build.id, build.format, artifact, build.error, files[build.version_id])
            builds[build.version_id].append((fingerprint, facts))
    return builds


async def load_release(session: AsyncSession, name: str, number: str) -> RolloutFacts | None:
    """Describes a version, or a model, apart from any rollout. Returns None if it is deleted or unknown."""
    if role := role_of(name):
        with acting_for(None):
            model = await session.scalar(select(StoredModel).filter_by(role=role, name=number, deleted_at=None))
        return model_facts(model) if model else None
    query = select(Version).join(Schema).where(Schema.name == name, Version.version == number)
    if (version := await session.scalar(query.where(Version.deleted_at.is_(None)))) is None:
        return None
    builds = (await load_builds(session, [version.id]))[version.id]
    return RolloutFacts(version.version, version.settings, select_builds(builds, ()))


def select_builds(builds: _Builds, named: Collection[int]) -> dict[str, list[BuildFacts]]:
    """Picks the builds that a rollout `named`, or the first successful build for a vocabulary that was added later."""
    best: dict[str, dict[int, BuildFacts]] = defaultdict(dict)
    ranked = sorted(builds, key=lambda item: (item[1].id not in named, item[1].artifact is None, item[1].id))
    for fingerprint, facts in ranked:
        best[fingerprint].setdefault(facts.format, facts)
    return {fingerprint: list(formats.values()) for fingerprint, formats in best.items()}


def _pin_facts(
    pin: Pin, version: Version, builds: Mapping[int, _Builds], stack: Sequence[RolloutFacts]
) -> RolloutFacts:
    """Describes a pin. It reuses a finished rollout's builds, so pinning the running version changes
    nothing.
    """
    finished = (each.builds for each in stack if each.version == version.version and each.cohort is None)
    chosen = next(finished, None) or select_builds(builds[version.id], ())
    cohort = Cohort(extra_devices=(pin.device,)) if pin.device else None
    return RolloutFacts(version.version, version.settings, chosen, pin.labels, cohort)
