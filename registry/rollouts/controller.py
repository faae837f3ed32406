"""Evaluates the rollouts in progress, and advances, pauses, ends or rolls them back. Every gateway runs this.

The controller keeps nothing in memory. It observes a rollout without a lock. Then it acts in one transaction, under the
fleet lock, if no decision was made in between. So it can be killed at any time, and several can run at once.
Its times come from the database's clock, because a gateway's own may be wrong.
"""

import asyncio
import contextlib
import logging
import time
from dataclasses import dataclass
from datetime import datetime

import msgspec
from sqlalchemy import exists, func, select
from sqlalchemy.ext.asyncio import AsyncSession

from maskwire.resources.rollouts import SampleInfo
from registry.auth import audit
from registry.db import revisions
from registry.db.clock import database_now
from registry.db.database import DATABASE_ERRORS, Database, describe_error
from registry.db.tables.fleet import IN_PROGRESS, Device, Rollout, RolloutState
from registry.db.tables.rollouts import RolloutDecision, RolloutSample, RolloutStage
from registry.planning import cohorts, decisions
from registry.planning.cohorts import Cohort
from registry.process import metrics
from registry.rollouts import progress, stages, transitions, views
from registry.rollouts.gates import evidence, silence, verdicts
from registry.rollouts.gates.verdicts import GateInput, StageSnapshot
from registry.rollouts.plans import plan_of
from registry.rollouts.subjects import model_evidence
from registry.rollouts.transitions import RolloutTransition, StageProgress

TICK_SECONDS = 1.0
# On a large fleet, the controller sleeps this many times as long as a tick took, to leave time for the gateway.
REST_FACTOR = 4
# If no controller has checked a stage for this long, its patience restarts, because no reports were received either.
UNWATCHED_SECONDS = 30.0
# Widening a cohort replans every device, so it is done only when the cohort is below this fraction of its size.
WIDEN_BELOW = 0.8
# Samples are this share of the rollout's age apart, so their number grows with its logarithm: 400 in 90 days.
SAMPLE_GAP = 1 / 30

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RolloutObservation:
    """What the controller saw of a rollout. It is valid while the rollout's `step` and cohort are unchanged."""

    rollout: int
    step: int
    cohort: Cohort
    widened: Cohort
    at: datetime
    snapshot: StageSnapshot


class RolloutController:
    """Checks every staged rollout about once a second."""

    def __init__(self, database: Database, heartbeat_seconds: int) -> None:
        self.database, self._heartbeat_seconds = database, heartbeat_seconds
        self._period = 0.0

    async def run(self, stop: asyncio.Event) -> None:
        last_error = None
        while not stop.is_set():
            started = time.monotonic()
            try:
                await self.tick()
                last_error = None
                metrics.TICKS.observe(time.monotonic() - started)
                metrics.TICKED.set_to_current_time()
            except DATABASE_ERRORS as error:
                if last_error != (last_error := describe_error(error)):
                    log.warning("the rollout controller cannot use the database (%s); trying again", last_error)
            except Exception:
                log.exception("the rollout controller failed, and tries again")
            took = 0.0 if last_error else time.monotonic() - started
            self._period = took * (1 + REST_FACTOR)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(stop.wait(), min(max(TICK_SECONDS, took * REST_FACTOR), 60.0))

    async def tick(self) -> None:
        staged = select(Rollout.id).where(Rollout.state.in_(IN_PROGRESS), Rollout.plan.is_not(None))
        async with self.database.read() as session:
            ids = (await session.scalars(staged.order_by(Rollout.id))).all()
        for rollout_id in ids:
            try:
                if observation := await self.observe(rollout_id):
                    await self.act(observation)
            except DATABASE_ERRORS:
                raise
            except Exception:
                log.exception("the controller could not evaluate rollout %s, so it stays in its stage", rollout_id)

    async def observe(self, rollout_id: int) -> RolloutObservation | None:
        """Evaluates the gates of a rollout's current stage. Returns None if it is not a staged rollout in progress."""
        async with self.database.read() as session:
            rollout, name = await views.find(session, rollout_id)
            if rollout.state not in IN_PROGRESS or (plan := plan_of(rollout)) is None:
                return None
            at, stage, cohort = await database_now(session), plan.stages[rollout.stage - 1], stages.cohort_of(rollout)
            row = await session.get_one(RolloutStage, (rollout.id, rollout.stage))
            audience = await stages.load_audience(session, rollout, name, stage.shadow)
            devices, began = audience.within(cohort), row.started_at
            trial = silence.trial_seconds(plan.soak_seconds, self._heartbeat_seconds)
            data = GateInput(
                len(audience.members),
                await progress.count_stage(session, rollout, devices, shadow=stage.shadow),
                await evidence.read_failing_elsewhere(session, rollout, name, at),
                await evidence.read_silence(session, rollout, at, trial, shadow=stage.shadow),
                in_use=sum(len(group.ids) for group in audience.groups if group.used),
            )
            if stage.shadow:
                data.shadow = await evidence.read_shadow(session, rollout, began)
            elif rollout.model:
                data.cohort = await model_evidence.read_cohort(session, rollout, rollout.model, began, at)
                data.rest = await model_evidence.read_rest(session, rollout, began)
            else:
                data.cohort = await evidence.read_cohort(session, rollout, began, at)
                data.rest = await evidence.read_rest(session, rollout, plan.previous, began)

        silent_since = msgspec.convert(row.seen, StageSnapshot).silent_since if self._was_watched(row, at) else None
        snapshot = verdicts.evaluate(data, plan, rollout.stage, at, silent_since, self._heartbeat_seconds)
        wanted = max(1, int(len(audience.members) * stage.share / 100))
        too_small = rollout.state == RolloutState.RUNNING and len(devices) < WIDEN_BELOW * wanted
        wider = audience.cohort_for(stage, cohort) if too_small else cohort
        if rollout.state == RolloutState.RUNNING and snapshot.wants_second_device:
            wider = cohorts.with_second_device(audience.members, wider)
        return RolloutObservation(rollout.id, rollout.step, cohort, wider, at, snapshot)

    async def act(self, observation: RolloutObservation) -> None:
        """Stores the observation, and makes the transition that it calls for."""
        async with self.database.write() as session:
            await revisions.lock(session)
            rollout, name = await views.find(session, observation.rollout)
            if rollout.step != observation.step or stages.cohort_of(rollout) != observation.cohort:
                return
            plan, stage = plan_of(rollout), await session.get_one(RolloutStage, (rollout.id, rollout.stage))
            at, snapshot = observation.at, observation.snapshot
            # Another controller has seen more. A time in the future only shows that the database's clock was set back.
            if plan is None or at < stage.seen_at <= await database_now(session):
                return
            # A model may take hours to arrive. Patience runs out only once no download is under way.
            if not self._was_watched(stage, at) or (rollout.model and await progress.is_downloading(session, rollout)):
                stage.waiting_since = at
            stage.seen, stage.seen_at = msgspec.to_builtins(snapshot), at
            soaked, waited = ((at - since).total_seconds() for since in (stage.started_at, stage.waiting_since))
            paused = rollout.state == RolloutState.PAUSED
            reached = StageProgress(rollout.stage, paused, soaked, waited, snapshot.gates)
            transition, reason = transitions.next_transition(plan, reached, self._heartbeat_seconds)
            await _record_sample(session, rollout, at, snapshot, always=transition is not RolloutTransition.WAIT)
            await _record_advice(session, rollout, snapshot)

            shown, version = rollout.user_name(name), rollout.release
            if transition is RolloutTransition.ROLL_BACK:
                await decisions.end_rollout(session, rollout, RolloutState.ROLLED_BACK, audit.SYSTEM, reason, "failed")
                await stages.replan(session, rollout)
                audit.record(session, audit.SYSTEM, "rollout.roll_back", shown, version=version, reason=reason)
            elif transition is RolloutTransition.ADVANCE:
                await stages.advance(session, rollout, plan, audit.SYSTEM, reason, "passed")
            elif transition is RolloutTransition.PAUSE:
                rollout.state = RolloutState.PAUSED
                decisions.record(session, rollout, "paused", audit.SYSTEM, reason)
                audit.record(session, audit.SYSTEM, "rollout.pause", shown, version=version, reason=reason)
            elif observation.widened != observation.cohort:
                rollout.reach = msgspec.to_builtins(observation.widened)
                await stages.replan(session, rollout)
        if rollout.step != observation.step:
            log.info("rollout %s of %s %s: %s", rollout.id, name, version, rollout.reason)

    def _was_watched(self, stage: RolloutStage, at: datetime) -> bool:
        return abs(at - stage.seen_at).total_seconds() <= max(UNWATCHED_SECONDS, 2 * self._period)


async def finish_settled(session: AsyncSession) -> None:
    """Ends each all-at-once rollout that every online device has answered. Offline devices catch up later."""
    running = select(Rollout).where(Rollout.state == RolloutState.RUNNING, Rollout.plan.is_(None))
    if not await session.scalar(select(running.exists())):
        return
    await revisions.lock(session)
    revision = await revisions.current(session)
    if await session.scalar(select(exists().where(Device.planned_revision < revision))):
        return
    for rollout in (await session.scalars(running)).all():
        if not await progress.is_waiting(session, rollout, revision):
            counts = (await progress.count(session, rollout)).answers
            reason = f"every online device has answered: {counts.applied:,} applied it, and {counts.failed:,} failed"
            if not counts.total:
                reason = "it has reached no device; a device that can take it later will get it"
            await decisions.end_rollout(session, rollout, RolloutState.DONE, audit.SYSTEM, reason)


async def _record_advice(session: AsyncSession, rollout: Rollout, snapshot: StageSnapshot) -> None:
    """Records, once for each rollout, that an advisory gate would have failed."""
    advised = select(exists().where(RolloutDecision.rollout_id == rollout.id, RolloutDecision.kind == "advised"))
    for gate in snapshot.gates:
        if gate.advisory and gate.verdict == "fail" and not await session.scalar(advised):
            reason = f"the {gate.name} gate only advises on a breaking change, and would have failed: {gate.reason}"
            decisions.record(session, rollout, "advised", audit.SYSTEM, reason)


async def _record_sample(
    session: AsyncSession, rollout: Rollout, at: datetime, snapshot: StageSnapshot, *, always: bool
) -> None:
    last = await session.scalar(select(func.max(RolloutSample.at)).where(RolloutSample.rollout_id == rollout.id))
    if always or last is None or at - last >= (at - rollout.started_at) * SAMPLE_GAP:
        values = {gate.name: (gate.value, gate.baseline) for gate in snapshot.gates if gate.value is not None}
        shadow = stages.cohort_of(rollout).shadow
        sample = SampleInfo(at, rollout.stage, shadow, snapshot.audience, snapshot.devices, values)
        figures = msgspec.to_builtins(sample)
        del figures["at"]
        session.add(RolloutSample(rollout_id=rollout.id, at=at, figures=figures))
