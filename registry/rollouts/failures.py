"""Says what has gone wrong with each version, so that every preview, dialog and command can warn about it."""

from sqlalchemy import func, select
from sqlalchemy.ext.asyncio import AsyncSession

from maskwire.protocol.definitions import one_line
from maskwire.resources.rollouts import describe_selector
from registry.db.tables.fleet import Rollout, RolloutState
from registry.db.tables.rollouts import RecordAnswer, RolloutRecord
from registry.db.tables.schemas import Schema, Version


async def failures_by_version(session: AsyncSession, name: str, version: str | None = None) -> dict[str, str]:
    """Returns a sentence for each version that was undone, or that devices failed to load. A newer success keeps it."""
    rollouts = select(Rollout).join(Schema).where(Schema.name == name).order_by(Rollout.id)
    if version is not None:
        rollouts = rollouts.where(Rollout.version.has(Version.version == version))
    found = (await session.scalars(rollouts)).all()
    undone = {}
    for each in found:
        whom = f" for {describe_selector(each.labels)}" if each.labels else ""
        if not each.is_in_effect:
            ended = "aborted" if each.state == RolloutState.ABORTED else "rolled back"
            undone[each.version.version] = f"its rollout{whom} was {ended} ({each.reason})"
        elif each.excluded:
            undone[each.version.version] = f"it was rolled back for {describe_selector(each.excluded[-1])}"

    record, failed = RolloutRecord, {}
    query = select(record.version, func.count(record.device_number.distinct()), func.min(record.error))
    query = query.where(record.rollout_id.in_(rollouts.with_only_columns(Rollout.id).order_by(None)))
    query = query.where(record.answer == RecordAnswer.FAILED, ~record.device_fault).group_by(record.version)
    for number, devices, error in await session.execute(query):
        failed[number] = f"{devices:,} device{'s' * (devices != 1)} failed to load it ({one_line(error)})"
    causes = {number: filter(None, (undone.get(number), failed.get(number))) for number in undone | failed}
    return {number: f"{name} {number} has failed before: {'; '.join(parts)}" for number, parts in causes.items()}


async def warnings_for(session: AsyncSession, name: str, version: str) -> list[str]:
    """Returns the warning about one version's failures, if it has any."""
    return list((await failures_by_version(session, name, version)).values())
