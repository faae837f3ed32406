"""Prometheus gauges for the fleet, the rollouts and the job queue. Every replica of the API gives the same values."""

from collections import defaultdict

import msgspec
from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily
from sqlalchemy import case, func, select
from sqlalchemy.ext.asyncio import AsyncSession

from maskwire.protocol.metrics import gauge, render_metrics, usage_metrics
from maskwire.resources.rollouts import GateInfo, describe_selector
from registry.db.database import DATABASE_ERRORS, Database
from registry.db.tables.base import now
from registry.db.tables.fleet import IN_PROGRESS, Deployment, Device, Rollout, RolloutState
from registry.db.tables.jobs import Job, JobState
from registry.db.tables.rollouts import RolloutStage, UsageTotal
from registry.db.tables.schemas import Schema, Version
from registry.process import metrics


async def render(database: Database) -> bytes:
    """Returns the gauges in Prometheus's text format, with this process's own metrics, which need no database."""
    try:
        async with database.read() as session:
            found = [*await _fleet(session), *await _rollouts(session), *await _usage(session)]
    except DATABASE_ERRORS:
        found = []
    up = GaugeMetricFamily("maskwire_database_up", "Whether the database answered.", int(bool(found)))
    return metrics.render() + render_metrics([up, *found])


async def _fleet(session: AsyncSession) -> list[Metric]:
    kind = case((Device.revoked_at.is_not(None), "revoked"), (Device.online_until > now(), "online"), else_="offline")
    kinds = select(kind.label("kind")).subquery()
    devices = dict((await session.execute(select(kinds.c.kind, func.count()).group_by(kinds.c.kind))).all())
    # Devices may report any name, so only published versions become labels.
    running = (
        select(Schema.name, Version.version, func.count())
        .select_from(Deployment)
        .join(Schema, Schema.name == Deployment.name)
        .join(Version, (Version.schema_id == Schema.id) & (Version.version == Deployment.version))
        .group_by(Schema.name, Version.version)
    )
    failing = select(Schema.name, func.count()).join(Deployment, Deployment.name == Schema.name)
    unfinished = (JobState.QUEUED, JobState.RUNNING)
    waiting = select(Job.state, func.count()).where(Job.state.in_(unfinished)).group_by(Job.state)
    jobs = dict((await session.execute(waiting)).all())
    states = [(state, devices.get(state, 0)) for state in ("online", "offline", "revoked")]
    failed = await session.execute(failing.where(Deployment.failed).group_by(Schema.name))
    versions = await session.execute(running)
    copied = await session.execute(select(func.count()).where(Device.copied))
    return [
        gauge("maskwire_devices", "Enrolled devices.", ["state"], states),
        gauge("maskwire_copied_devices", "Devices that several agents run as.", [], copied),
        gauge("maskwire_version_devices", "Devices on a version.", ["schema", "version"], versions),
        gauge("maskwire_failing_devices", "Devices that report a problem.", ["schema"], failed),
        gauge("maskwire_jobs", "Unfinished jobs.", ["state"], [(state, jobs.get(state, 0)) for state in unfinished]),
    ]


async def _rollouts(session: AsyncSession) -> list[Metric]:
    by_state = select(Rollout.state, func.count()).where(~Rollout.restores).group_by(Rollout.state)
    counts = dict((await session.execute(by_state)).all())
    in_progress = (
        select(Rollout, Schema.name, RolloutStage.seen)
        .outerjoin(Schema)
        .join(RolloutStage, (RolloutStage.rollout_id == Rollout.id) & (RolloutStage.number == Rollout.stage))
        .where(Rollout.state.in_(IN_PROGRESS))
    )
    keys, stages, gates = ["schema", "version", "devices"], [], []
    for rollout, name, snapshot in await session.execute(in_progress):
        which = (rollout.model.subject if rollout.model else name, rollout.release, describe_selector(rollout.labels))
        stages.append((*which, rollout.stage))
        results = msgspec.convert(snapshot.get("gates", []), list[GateInfo])
        gates += [(*which, gate.name, gate.verdict, 1) for gate in results]
    return [
        gauge("maskwire_rollouts", "Rollouts.", ["state"], [(state, counts.get(state, 0)) for state in RolloutState]),
        gauge("maskwire_rollout_stage", "The stage of a rollout in progress.", keys, stages),
        gauge("maskwire_rollout_gate", "1 for each gate's verdict.", [*keys, "gate", "verdict"], gates),
    ]


async def _usage(session: AsyncSession) -> list[Metric]:
    keys = (Schema.name, Version.version, UsageTotal.counter)
    query = select(*keys, func.sum(UsageTotal.total)).select_from(UsageTotal).join(Version).join(Schema)
    totals: dict[tuple[str, str], dict[str, int]] = defaultdict(dict)
    query = query.where(Version.deleted_at.is_(None)).group_by(*keys)
    for name, version, counter, total in await session.execute(query):
        totals[name, version][counter] = int(total)
    return usage_metrics("maskwire_fleet", totals)
