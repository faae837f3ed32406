"""Records the history of a rollout, and ends rollouts. The caller holds the fleet lock."""

from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncSession

from registry.db.tables.base import now
from registry.db.tables.fleet import Rollout, RolloutState
from registry.db.tables.rollouts import RolloutDecision, RolloutStage


def record(session: AsyncSession, rollout: Rollout, kind: str, actor: str, reason: str) -> None:
    """Records a change that was just made to the rollout, and sets the rollout's reason."""
    rollout.reason = reason
    add_to_history(session, rollout, kind, actor, reason)


def add_to_history(session: AsyncSession, rollout: Rollout, kind: str, actor: str, reason: str) -> None:
    """Adds an event to the rollout's history. The same row is later sent as a webhook."""
    rollout.step += 1
    columns = {"kind": kind, "actor": actor, "stage": rollout.stage, "state": rollout.state, "reason": reason}
    session.add(RolloutDecision(rollout_id=rollout.id, announce_at=now(), **columns))


def exclude(session: AsyncSession, rollout: Rollout, labels: dict[str, list[str]], actor: str, reason: str) -> None:
    """Rolls a rollout back for the devices with `labels`. It stays in effect for the others."""
    rollout.excluded, rollout.rolled_back_at = [*rollout.excluded, labels], now()
    record(session, rollout, "narrowed", actor, reason)


async def close_stage(session: AsyncSession, rollout: Rollout, outcome: str) -> None:
    running = select(RolloutStage).where(RolloutStage.rollout_id == rollout.id, RolloutStage.ended_at.is_(None))
    for stage in await session.scalars(running):
        stage.state, stage.ended_at = outcome, now()


async def end_rollout(
    session: AsyncSession, rollout: Rollout, state: RolloutState, actor: str, reason: str, outcome: str = "stopped"
) -> None:
    """Ends the rollout in `state`, and its current stage with `outcome`."""
    await close_stage(session, rollout, outcome)
    rollout.state, rollout.ended_at = state, now()
    if state is RolloutState.DONE:
        rollout.reach = None
    else:
        rollout.rolled_back_at = rollout.ended_at
    record(session, rollout, state, actor, reason)
