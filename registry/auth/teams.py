"""Decides what a team may create, and which devices its rollouts, pins and rollbacks reach.

`registry.db.team_rows` hides the rows that other teams have. The functions here cover what hiding cannot: new rows.
A device's team is its label TEAM_LABEL, so planning, admissions and selectors need nothing else to keep teams apart.
"""

from collections.abc import Mapping, Sequence

from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncSession

from maskwire.resources.access import NO_TEAM, TEAM_LABEL, check_team
from registry.db.tables.access import AccessToken
from registry.db.team_rows import acting_for, acting_team
from registry.errors import ForbiddenError
from registry.settings import settings


def prefix_of(name: str) -> str | None:
    """Returns the team that would own a schema with this name. There may be no such team."""
    return name.partition(".")[0] if "." in name else None


async def all_names(session: AsyncSession) -> set[str]:
    """Returns the teams. One exists from when a token or a group of the sign-in provider first names it."""
    with acting_for(None):
        with_token = await session.scalars(select(AccessToken.team).distinct())
    with_group = (grant.team for grants in settings.oidc_groups.values() for grant in grants)
    return {team for team in (*with_token, *with_group) if team}


async def owner_of(session: AsyncSession, name: str) -> str | None:
    """Returns the team that owns a schema, or None if no team does."""
    return prefix if (prefix := prefix_of(name)) and prefix in await all_names(session) else None


def check_owns(name: str) -> None:
    """Raises ForbiddenError unless the caller may use this schema name. It says nothing about what exists."""
    if (team := acting_team()) and prefix_of(name) != team:
        raise ForbiddenError(f"the team {team} can use only the schemas whose names start with '{team}.'")


def team_of_new_token(requested: str | None) -> str | None:
    """Returns the team for a token that the caller creates. A team's caller can give only its own."""
    if (team := acting_team()) and requested not in (None, team):
        raise ForbiddenError(f"the team {team} cannot create a token for another team")
    return team or (None if requested is None else check_team(requested))


def within_team(selector: Mapping[str, Sequence[str]]) -> dict[str, list[str]]:
    """Returns the selector, limited to the devices of the caller's team if it has one."""
    limited = {key: list(values) for key, values in selector.items()}
    if team := acting_team():
        if team not in selector.get(TEAM_LABEL, [team]):
            raise ForbiddenError(f"the team {team} can reach only its own devices")
        limited[TEAM_LABEL] = [team]
    return limited


async def audience_selector(
    session: AsyncSession, name: str, selector: Mapping[str, Sequence[str]]
) -> dict[str, list[str]]:
    """Returns the selector for a new rollout or pin of a schema.

    Even a caller with no team sends one team's schema to another team's devices only by naming that team.
    """
    limited = within_team(selector)
    if TEAM_LABEL not in limited and (owner := await owner_of(session, name)):
        limited[TEAM_LABEL] = [NO_TEAM, owner]
    return limited


def check_controls(selector: Mapping[str, Sequence[str]], title: str) -> None:
    """Raises ForbiddenError if a rollout or a pin with this selector can reach devices outside the caller's team."""
    if (team := acting_team()) and list(selector.get(TEAM_LABEL, ())) != [team]:
        raise ForbiddenError(f"{title} is also for devices outside the team {team}, so it needs a token with no team")
