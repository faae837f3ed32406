"""Moves a staged rollout from one stage to the next. The caller holds the fleet lock."""

import msgspec
from sqlalchemy.ext.asyncio import AsyncSession

from registry.db import revisions
from registry.db.clock import database_now
from registry.db.tables.fleet import Rollout, RolloutState
from registry.db.tables.rollouts import RolloutStage
from registry.planning import catalog, cohorts, decisions
from registry.planning.cohorts import Cohort
from registry.rollouts import audiences, progress
from registry.rollouts.audiences import Audience
from registry.rollouts.gates.verdicts import StageSnapshot
from registry.rollouts.plans import RolloutPlan
from registry.rollouts.subjects.stacks import subject_of_rollout


def cohort_of(rollout: Rollout) -> Cohort:
    return msgspec.convert(rollout.reach, Cohort)


async def load_audience(session: AsyncSession, rollout: Rollout, name: str, shadow: bool) -> Audience:
    schema = (await catalog.load_schemas(session, name)).get(name)
    if schema is None or not (facts := next((each for each in schema.rollouts if each.id == rollout.id), None)):
        return Audience()
    groups = await audiences.read_groups(session, name, [*schema.rollouts, *schema.pins], await database_now(session))
    return audiences.audience_of(groups, name, schema, facts, shadow=shadow)


async def begin(session: AsyncSession, rollout: Rollout, plan: RolloutPlan, number: int) -> str:
    """Starts the stage `number`, and returns a phrase that describes it for the rollout's history."""
    stage, subject = plan.stages[number - 1], await subject_of_rollout(session, rollout)
    audience = await load_audience(session, rollout, subject.stack, stage.shadow)
    cohort = audience.cohort_for(stage, cohort_of(rollout))
    rollout.stage, rollout.state, rollout.reach = number, RolloutState.RUNNING, msgspec.to_builtins(cohort)
    await replan(session, rollout)

    counts = await progress.count_stage(session, rollout, audience.within(cohort), shadow=stage.shadow)
    snapshot, at = StageSnapshot(len(audience.members), counts), await database_now(session)
    times = {"started_at": at, "waiting_since": at, "seen_at": at}
    row = RolloutStage(rollout_id=rollout.id, number=number, state="running", **times)
    row.seen = msgspec.to_builtins(snapshot)
    session.add(row)
    return f"stage {stage.title} begins on {snapshot.devices.total:,} of {snapshot.audience:,} devices"


async def add_device_if_idle(session: AsyncSession, rollout: Rollout, name: str, plan: RolloutPlan) -> None:
    """Adds a device to a cohort whose devices are all offline or idle.

    Only an operator's resume does this. If the controller did, a version that crashes devices would crash them all.
    """
    stage, before = plan.stages[rollout.stage - 1], cohort_of(rollout)
    audience = await load_audience(session, rollout, name, stage.shadow)
    if (cohort := audience.cohort_for(stage, before)) != before:
        rollout.reach = msgspec.to_builtins(cohort)
        await replan(session, rollout)


async def advance(
    session: AsyncSession, rollout: Rollout, plan: RolloutPlan, actor: str, reason: str, outcome: str
) -> None:
    """Starts the next stage, or ends the rollout. `outcome` is "passed", or "promoted" for an operator's action."""
    if rollout.stage == len(plan.stages):
        await finish(session, rollout, actor, reason, outcome)
        return
    await decisions.close_stage(session, rollout, outcome)
    begun = await begin(session, rollout, plan, rollout.stage + 1)
    decisions.record(session, rollout, "advanced" if outcome == "passed" else outcome, actor, f"{reason}; {begun}")


async def finish(session: AsyncSession, rollout: Rollout, actor: str, reason: str, outcome: str) -> None:
    """Ends the rollout as done, so that it reaches its whole audience."""
    widens = cohort_of(rollout) != Cohort(False, cohorts.POSITIONS)
    await decisions.end_rollout(session, rollout, RolloutState.DONE, actor, reason, outcome)
    if widens:
        await replan(session, rollout)


async def replan(session: AsyncSession, rollout: Rollout) -> None:
    """Tells the gateways to plan every device again."""
    (await subject_of_rollout(session, rollout)).row.deployed_revision = await revisions.advance(session)
