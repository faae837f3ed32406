"""Finds the rollouts that still decide what some devices run, such as one for each environment."""

from collections import defaultdict
from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncSession

from maskwire.resources.access import TEAM_LABEL
from registry.auth import teams
from registry.db.tables.fleet import Deployment, Rollout
from registry.planning import selectors
from registry.planning.selectors import LabelSelector
from registry.rollouts import audiences, starting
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
    return [each for each in current if await audiences.overlaps(session, each, teams.within_team({}))]


async def audiences_by_version(session: AsyncSession, current: Sequence[Rollout]) -> dict[str, list[LabelSelector]]:
    """Returns the labels that each version is rolled out to. Only the newest rollout counts without having devices."""
    is_sent = Deployment.rollout_id.in_([each.id for each in current]) & Deployment.desired_version.is_not(None)
    reached = set(await session.scalars(select(Deployment.rollout_id).where(is_sent).distinct()))
    found = defaultdict[str, list[LabelSelector]](list)
    for rollout in current:
        if rollout.id in reached or (rollout is current[0] and not rollout.labels.keys() - {TEAM_LABEL}):
            found[rollout.version.version].append(rollout.labels)
    return dict(found)


def stack_key(current: Sequence[Rollout]) -> str:
    """Returns a text that changes with every rollout and rollback, so that a form can tell that it is out of date."""
    return " ".join(f"{each.id}-{len(each.excluded)}" for each in current)
