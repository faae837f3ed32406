"""Finds the rollouts that still decide what some devices run, such as one for each environment."""

from collections import defaultdict
from collections.abc import Sequence

from sqlalchemy import exists, select
from sqlalchemy.ext.asyncio import AsyncSession

from registry.db.tables.fleet import Rollout
from registry.db.tables.rollouts import RolloutRecord
from registry.planning import selectors
from registry.planning.selectors import LabelSelector
from registry.rollouts import starting
from registry.schemas import versions


async def current_rollouts(session: AsyncSession, name: str) -> list[Rollout]:
    """Returns the rollouts in effect that no newer one has replaced for all of their devices, newest first."""
    schema, current = await versions.find_schema(session, name, deleted=True), list[Rollout]()
    replaced = defaultdict[int, list[LabelSelector]](list)
    for rollout in reversed(await starting.rollouts_in_effect(session, schema, None)):
        newer = replaced[starting.major_of(rollout.version)]
        if not selectors.is_covered(rollout.labels, [*newer, *rollout.excluded]):
            current.append(rollout)
            newer += [rollout.labels] if rollout.reach is None and not rollout.excluded else []
    return current


async def audiences_by_version(session: AsyncSession, current: Sequence[Rollout]) -> dict[str, list[LabelSelector]]:
    """Returns the labels that each version is rolled out to. Labels that matched no device are left out."""
    has_records = exists().where(RolloutRecord.rollout_id == Rollout.id)
    reached = set(
        await session.scalars(select(Rollout.id).where(Rollout.id.in_([each.id for each in current]), has_records))
    )
    found = defaultdict[str, list[LabelSelector]](list)
    for rollout in current:
        if rollout.id in reached or not rollout.labels:
            found[rollout.version.version].append(rollout.labels)
    return dict(found)


def stack_key(current: Sequence[Rollout]) -> str:
    """Returns a text that changes with every rollout and rollback, so that a form can tell that it is out of date."""
    return " ".join(f"{each.id}-{len(each.excluded)}" for each in current)
