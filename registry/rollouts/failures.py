"""Says what has gone wrong with each version, so that every preview, dialog and command can warn about it."""

from collections import defaultdict

from sqlalchemy import exists, func, select
from sqlalchemy.ext.asyncio import AsyncSession

from maskwire.protocol.definitions import one_line
from maskwire.resources.rollouts import describe_selector
from registry.db.tables.fleet import Device, Rollout
from registry.db.tables.rollouts import RolloutRecord
from registry.planning import selectors
from registry.planning.catalog import in_stack

MAX_CAUSES = 3  # the newest that gates found, and as many that operators gave

# A record of a version that a device could not load. Few records have an error, and an index lists them.
IS_FAILURE = RolloutRecord.error.is_not(None) & ~RolloutRecord.device_fault


async def failures_by_version(session: AsyncSession, name: str, version: str | None = None) -> dict[str, str]:
    """Returns a sentence for each version that was undone, or that devices failed to load. No success erases it."""
    rollouts = select(Rollout).where(in_stack(name)).order_by(Rollout.id)
    found = [each for each in await session.scalars(rollouts) if version in (None, each.release)]
    by_gates, by_hand = defaultdict[str, list[str]](list), defaultdict[str, list[str]](list)
    for each in found:
        whom = f" for {describe_selector(each.labels)}" if each.labels else ""
        if not each.is_in_effect:
            by_operator = each.reason.startswith(("aborted", "rolled back"))
            ended = each.reason if by_operator else f"rolled back, because {each.reason or 'an operator undid it'}"
            (by_hand if by_operator else by_gates)[each.release].append(f"its rollout{whom} was {ended}")
            continue
        # Labels that no device has were probably mistyped, and say nothing about the version.
        for labels in reversed(each.excluded):
            if await session.scalar(select(exists(Device.number).where(selectors.condition(labels)))):
                by_hand[each.release].append(f"it was rolled back for {describe_selector(labels)}")
                break
    undone = {
        number: "; ".join(dict.fromkeys([*by_gates[number][-MAX_CAUSES:], *by_hand[number][-MAX_CAUSES:]]))
        for number in [*by_gates, *by_hand]
    }

    record, failed = RolloutRecord, {}
    query = select(record.version, func.count(record.device_number.distinct()), func.min(record.error))
    query = query.where(record.rollout_id.in_(rollouts.with_only_columns(Rollout.id).order_by(None)))
    query = query.where(IS_FAILURE, *([record.version == version] if version else [])).group_by(record.version)
    for number, devices, error in await session.execute(query):
        whom = "1 device" if devices == 1 else f"{devices:,} devices"
        failed[number] = f'{whom} could not load it, with an error such as "{one_line(error)}"'
    causes = {number: filter(None, (undone.get(number), failed.get(number))) for number in undone | failed}
    return {number: f"{name} {number} has failed before: {'; '.join(parts)}" for number, parts in causes.items()}


async def warnings_for(session: AsyncSession, name: str, version: str) -> list[str]:
    """Returns the warning about one version's failures, if it has any."""
    return list((await failures_by_version(session, name, version)).values())
