"""Starts a publish of a schema's latest version with other examples."""

from sqlalchemy.ext.asyncio import AsyncSession

from maskwire.resources.common import JobInfo
from maskwire.versioning.examples import ExamplesChange
from registry.errors import ConflictError
from registry.jobs import queue
from registry.jobs.inputs import PublishJob
from registry.review import deletion, teaching
from registry.schemas import versions


async def publish_examples(
    session: AsyncSession, actor: str, name: str, change: ExamplesChange, reason: str
) -> JobInfo:
    """Queues a publish that keeps the latest version's schema."""
    base = await versions.describe(session, name, versions.LATEST)
    origin = await versions.read_origin(session, name, base.version, False) if base.language else None
    text = bytes(base.schema).decode()
    order = PublishJob(name, text, None, base.references, reason, origin, base=base.version, examples=change)
    return await queue.start(session, order, actor)


async def publish_reviewed(session: AsyncSession, actor: str, name: str) -> JobInfo:
    """Queues a publish that adds the accepted cases to the examples, and takes out the deleted ones."""
    latest = await versions.find(session, name, versions.LATEST)
    accepted, remarks = await teaching.accepted_examples(session, latest)
    if not ((removed := await deletion.count_in(session, latest)) or accepted):
        raise ConflictError(f"{name} has nothing to publish: {'; '.join(remarks) or 'no case is accepted'}")
    change = ExamplesChange.of(accepted, add=True, remarks=remarks)
    return await publish_examples(
        session, actor, name, change, f"Reviewed cases: {len(accepted):,} in, {removed:,} out"
    )
