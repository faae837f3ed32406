"""Reads everything that desired states depend on, apart from the devices themselves."""

from collections import defaultdict

from sqlalchemy import func, select
from sqlalchemy.ext.asyncio import AsyncSession

from maskwire.messages import Blob
from registry import fleet
from registry.desired import BuildFacts, Catalog, RolloutFacts, SchemaFacts, milliseconds
from registry.tables.fleet import Attachment, Build, Pack, Rollout, RolloutBuild, RolloutState, StoredBlob, Vocabulary
from registry.tables.schemas import Schema


async def load_catalog(session: AsyncSession) -> Catalog:
    # The revision is read first: a change that lands meanwhile raises it, and so is planned for again.
    revision = await fleet.revision(session)
    stands = Rollout.state != RolloutState.ROLLED_BACK
    rollouts = (
        await session.execute(select(Rollout, Schema).join(Schema).where(stands).order_by(Rollout.id.desc()))
    ).all()
    named = {(rollout, build) for rollout, build in await session.execute(select(*RolloutBuild.__table__.c))}

    builds: dict[int, list[tuple[str, BuildFacts]]] = defaultdict(list)
    for build, fingerprint, size in await session.execute(
        select(Build, Vocabulary.fingerprint, StoredBlob.size)
        .join(Vocabulary, Vocabulary.id == Build.vocabulary_id)
        .outerjoin(StoredBlob, StoredBlob.sha256 == Build.sha256)
        .where(Build.version_id.in_(select(Rollout.version_id).where(stands)))
    ):
        artifact = Blob(build.sha256, size) if build.sha256 else None
        builds[build.version_id].append((fingerprint, BuildFacts(build.id, build.format, artifact, build.error)))

    standing: dict[Schema, list[RolloutFacts]] = defaultdict(list)
    for rollout, schema in rollouts:
        # The build that the rollout named; for a vocabulary added since, the first that succeeded.
        best: dict[str, dict[int, BuildFacts]] = defaultdict(dict)
        ranked = sorted(
            builds[rollout.version_id],
            key=lambda item: ((rollout.id, item[1].id) not in named, item[1].artifact is None, item[1].id),
        )
        for fingerprint, facts in ranked:
            best[fingerprint].setdefault(facts.format, facts)
        by_vocabulary = {fingerprint: list(formats.values()) for fingerprint, formats in best.items()}
        standing[schema].append(RolloutFacts(rollout.version.version, rollout.version.settings, by_vocabulary))

    packs: dict[str, dict[int, Blob]] = defaultdict(dict)
    for fingerprint, pack_format, sha256, size in await session.execute(
        select(Vocabulary.fingerprint, Pack.format, Pack.sha256, StoredBlob.size)
        .join(Pack, Pack.vocabulary_id == Vocabulary.id)
        .join(StoredBlob, StoredBlob.sha256 == Pack.sha256)
    ):
        packs[fingerprint][pack_format] = Blob(sha256, size)

    attachments: dict[str, dict[str, Blob]] = defaultdict(dict)
    for fingerprint, name, sha256, size in await session.execute(
        select(Vocabulary.fingerprint, Attachment.name, Attachment.sha256, StoredBlob.size)
        .join(Attachment, Attachment.vocabulary_id == Vocabulary.id)
        .join(StoredBlob, StoredBlob.sha256 == Attachment.sha256)
        .order_by(Attachment.name)
    ):
        attachments[fingerprint][name] = Blob(sha256, size)

    acted = func.max(func.coalesce(Rollout.rolled_back_at, Rollout.started_at))
    times = await session.execute(select(Rollout.schema_id, acted).group_by(Rollout.schema_id))
    deployed_at = {schema_id: milliseconds(moment) for schema_id, moment in times}
    by_name = sorted(standing, key=lambda schema: schema.name)
    schemas = {schema.name: SchemaFacts(deployed_at[schema.id], standing[schema]) for schema in by_name}
    return Catalog(revision, dict(packs), schemas, dict(attachments))
