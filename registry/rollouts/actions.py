"""The actions of an operator on a rollout in progress."""

from sqlalchemy.ext.asyncio import AsyncSession

from maskwire.resources.rollouts import ActionRequest
from registry.auth import audit, teams
from registry.db import revisions
from registry.db.clock import database_now
from registry.db.tables.fleet import IN_PROGRESS, RolloutState
from registry.db.tables.rollouts import RolloutStage
from registry.errors import ConflictError
from registry.planning import decisions
from registry.rollouts import stages, views
from registry.rollouts.plans import plan_of


async def apply_action(session: AsyncSession, actor: str, rollout_id: int, request: ActionRequest) -> None:
    """Pauses, resumes, promotes, finishes or aborts a rollout."""
    await revisions.lock(session)
    rollout, name = await views.find(session, rollout_id)
    action, plan, title = request.action, plan_of(rollout), f"the rollout of {name} {rollout.release}"
    teams.check_controls(rollout.labels, title)
    if rollout.state not in IN_PROGRESS:
        advice = f"; to undo it, roll {rollout.user_name(name)} back" if rollout.state == RolloutState.DONE else ""
        raise ConflictError(f"{title} has ended ({rollout.state.replace('_', ' ')}){advice}")
    if request.stage not in (None, rollout.stage):
        raise ConflictError(f"{title} is in stage {rollout.stage} now, not {request.stage}")

    def reason(done: str) -> str:
        return f"{done} by {actor}: {request.reason}" if request.reason else f"{done} by {actor}"

    if action == "abort":
        await decisions.end_rollout(session, rollout, RolloutState.ABORTED, actor, reason("aborted"))
        await stages.replan(session, rollout)
    elif plan is None:
        raise ConflictError(f"{title} went to every device at once, so it can only be aborted or rolled back")
    elif action == "promote":
        await stages.advance(session, rollout, plan, actor, reason("promoted"), "promoted")
    elif action == "finish":
        await stages.finish(session, rollout, actor, reason("promoted to every device"), "promoted")
    elif (rollout.state == RolloutState.PAUSED) == (action == "pause"):
        raise ConflictError(f"{title} is already {rollout.state}")
    elif action == "pause":
        rollout.state = RolloutState.PAUSED
        decisions.record(session, rollout, "paused", actor, reason("paused"))
    else:
        rollout.state = RolloutState.RUNNING
        (await session.get_one(RolloutStage, (rollout.id, rollout.stage))).waiting_since = await database_now(session)
        await stages.add_device_if_idle(session, rollout, name, plan)
        decisions.record(session, rollout, "resumed", actor, reason("resumed"))
    audit.record(
        session, actor, f"rollout.{action}", rollout.user_name(name), version=rollout.release, reason=request.reason
    )
