"""Limits a request to its caller's team. The guards of all routes and pages call `enter_team`.

A team's caller can use a route only if its path names a schema, a model, a device, a rollout or a job, or if it is
listed here. Any other route, such as /metrics, is refused. `registry.db.team_rows` then hides other teams' rows.
"""

import re

from litestar.types import ASGIApp, Receive, Scope, Send

from registry.auth import teams
from registry.db.team_rows import acting_for, limit_request_to
from registry.errors import ForbiddenError

_SCHEMA_PARAMETER = re.compile(r"/(?:schemas|models|debugger|playground)/\{(name)\}|\{(subject)\}")
_ROW_PARAMETER = re.compile(r"\{(device|rollout|rollout_id|job_id|schema_id)\}")
# List a path only if all that it shows comes from the database, and all that it creates goes through `teams`.
_LIMITED_PATHS = {
    *("/v1/schemas", "/v1/rollouts", "/v1/devices", "/v1/results", "/v1/vocabularies", "/v1/blobs/{sha256}"),
    *("/v1/tokens", "/v1/tokens/{name}", "/v1/audit", "/v1/enrolment-tokens", "/v1/enrolment-tokens/revocations"),
    *("/v1/enrolments", "/v1/starters", "/v1/parcels", "/v1/models", "/v1/model-files/{sha256}", "/ui/models"),
    *("/confluent", "/confluent/schemas", "/confluent/schemas/types", "/confluent/subjects"),
    *("/confluent/config", "/confluent/mode"),
    *("/ui", "/ui/{rest}", "/ui/schemas", "/ui/publish", "/ui/checks", "/ui/builds", "/ui/debugger", "/ui/playground"),
    *("/ui/rollouts", "/ui/rollouts/new", "/ui/fleet", "/ui/enrolment", "/ui/enrolment/revocations"),
    *("/ui/tokens", "/ui/tokens/revocations", "/ui/audit", "/ui/team", "/ui/publish/file"),
}


def enter_team(scope: Scope, team: str | None) -> None:
    """Limits the rest of the request to `team`, or raises ForbiddenError if the team may not use its path."""
    if team is None:
        return
    limit_request_to(team)
    template = scope["path_template"]
    if schema := _SCHEMA_PARAMETER.search(template):
        teams.check_owns(scope["path_params"][schema[1] or schema[2]])
    elif not (_ROW_PARAMETER.search(template) or template in _LIMITED_PATHS):
        raise ForbiddenError(f"this is about the whole registry, so it needs a token with no team, not one of {team}")


def with_team_reset(app: ASGIApp) -> ASGIApp:
    """Wraps an app so that one request's team never lasts into the next request on its connection."""

    async def middleware(scope: Scope, receive: Receive, send: Send) -> None:
        with acting_for(None):
            await app(scope, receive, send)

    return middleware
