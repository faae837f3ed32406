"""The stored plan of a staged rollout: its stages, times and gate limits. No I/O."""

import itertools

import msgspec
from msgspec import Struct

from maskwire.resources.rollouts import DEFAULT_SOAK_SECONDS, DEFAULT_STAGES, Gates, RolloutRequest, Stage
from registry.db.tables.fleet import Rollout
from registry.errors import InvalidRequestError

AT_ONCE = (Stage(100),)


class RolloutPlan(Struct, frozen=True):
    """The gates compare with the version `previous`. For a `breaking` change, the shadow gate only gives advice."""

    stages: tuple[Stage, ...]
    soak_seconds: int
    patience_seconds: int | None
    gates: Gates
    previous: str | None = None
    breaking: bool = False


def plan_of(rollout: Rollout) -> RolloutPlan | None:
    """Returns a rollout's stored plan, or None if it has no stages."""
    return None if rollout.plan is None else msgspec.convert(rollout.plan, RolloutPlan)


def plan_from_request(request: RolloutRequest, defaults: RolloutPlan | None = None) -> RolloutPlan | None:
    """Validates a request and returns its plan, or None for a rollout to all devices at once."""
    defaults = defaults or RolloutPlan(DEFAULT_STAGES, DEFAULT_SOAK_SECONDS, None, Gates())
    if request.all:
        if (request.stages, request.soak_seconds, request.patience_seconds, request.gates) != (None,) * 4:
            raise InvalidRequestError("a rollout to all devices at once cannot set stages, soak, patience or gates")
        return None
    stages = tuple(request.stages or defaults.stages)
    if any(stage.shadow for stage in stages[1:]):
        raise InvalidRequestError("only the first stage can be a shadow stage")
    if stages[-1] != Stage(100):
        raise InvalidRequestError(
            f"the last stage must be 100%, not {stages[-1].title}; to reach fewer devices, select by labels"
        )
    for before, after in itertools.pairwise(stage for stage in stages if not stage.shadow):
        if after.share <= before.share:
            raise InvalidRequestError(
                f"each stage must be larger than the one before, but {after.title} follows {before.title}"
            )
    soak = defaults.soak_seconds if request.soak_seconds is None else request.soak_seconds
    patience = defaults.patience_seconds if request.patience_seconds is None else request.patience_seconds
    return RolloutPlan(stages, soak, patience, request.gates or defaults.gates)
