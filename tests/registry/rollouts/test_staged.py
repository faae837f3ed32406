"""Staged rollouts through the real API, gateway, controller and devices."""

import asyncio
from datetime import datetime, timedelta

import pytest
from sqlalchemy import select, update

from device_agent.store.spool import Spool
from maskwire.client import RegistryError
from maskwire.resources.rollouts import DeviceCounts, Gates, PinRequest, RolloutRequest, Stage
from registry.db.tables import base
from registry.db.tables.fleet import Device, Presence
from registry.db.tables.rollouts import RolloutStage
from registry.rollouts import controller
from registry.rollouts.controller import RolloutController
from tests.support.fleet.registry import shared_rig
from tests.support.tickets import ticket

pytestmark = pytest.mark.slow

STAGES = [Stage(50, shadow=True), Stage(1), Stage(50), Stage(100)]


@pytest.fixture(scope="module")
def rig(postgres, tmp_path_factory, small_gguf):
    with shared_rig(postgres.empty_database(), tmp_path_factory.mktemp("staged")) as started:
        started.add_vocabulary(small_gguf)
        for _ in range(4):
            started.add_device(small_gguf)
        yield started


def start(rig, name, stages=STAGES, schema=None, version=None, **options):
    """Rolls 1.0.0 out to all, then starts the next version in stages."""
    rig.deploy(name, ticket())
    number = rig.publish_version(name, schema or ticket("a"), version)
    request = RolloutRequest(number, stages=stages, **{"soak_seconds": 0, **options})
    preview = rig.client.preview_rollout(name, request)
    rig.client.roll_out(name, request)
    rig.settle()
    return preview


def on(rig, name, version):
    return {device.id for device in rig.devices.values() if device.versions.get(name) == version}


def shadowing(rig, name):
    return {device.id for device in rig.devices.values() if device.store.snapshot().schemas[name].shadow}


def work(rig, name, new=(), shadow=()):
    """Each device writes 200 documents, and reports. `new` is added on those that have left 1.0.0."""
    for device in rig.devices.values():
        active = device.store.snapshot().schemas[name]
        with Spool(device.store.directory) as spool:
            spool.add(name, active.version, {"generations": 200, **dict(() if active.version == "1.0.0" else new)})
            if active.shadow:
                spool.add(name, active.shadow.version, {"shadow_documents": 200, **dict(shadow)})
    rig.settle(60)


def kinds(info):
    return [decision.kind for decision in info.decisions]


def test_a_good_version_goes_through_the_stages_that_the_preview_showed(rig):
    preview = start(rig, "good")
    assert [stage.devices for stage in preview.stages] == [2, 1, 2, 4]
    assert (shadowing(rig, "good"), on(rig, "good", "1.1.0")) == (set(preview.stages[0].examples), set())
    with pytest.raises(RegistryError, match="still running, and a device can be in only one rollout of a major"):
        rig.client.roll_out_to_all("good", "1.0.0")
    reached = set()
    for stage in preview.stages[1:]:
        work(rig, "good")
        reached |= set(stage.examples)
        assert (shadowing(rig, "good"), on(rig, "good", "1.1.0")) == (set(), reached)
    assert rig.client.rollout("good").state == "running"
    work(rig, "good")
    done = rig.client.rollout("good")
    assert (done.state, done.devices) == ("done", DeviceCounts(total=4, applied=4))
    assert kinds(done) == ["started", "advanced", "advanced", "advanced", "done"]
    assert [stage.state for stage in done.stages] == ["passed"] * 4
    assert [sample.devices.applied for sample in rig.client.rollout_series(done.id)][-1] == 4


def test_a_failed_gate_rolls_back_even_while_paused_and_an_old_failure_does_not_haunt_a_new_rollout(rig):
    start(rig, "worse", STAGES[1:])
    rig.client.steer(rig.client.rollout("worse").id, "pause")
    work(rig, "worse", new={"budget_closed": 60})
    back = rig.client.rollout("worse")
    assert (back.state, back.current_version, on(rig, "worse", "1.1.0")) == ("rolled_back", "1.0.0", set())
    assert "budget (30% closed by the budget in 200 documents, against 0%" in back.reason
    assert [stage.state for stage in back.stages] == ["failed", "skipped", "skipped"]

    rig.client.roll_out("worse", RolloutRequest("1.1.0", stages=STAGES[1:], soak_seconds=0))
    rig.settle()
    work(rig, "worse")
    assert rig.client.rollout("worse").stage == 2
    assert rig.client.roll_back("worse").state == "rolled_back"


def report(rig, name, counters):
    """`counters` is a function of a device's place in the fleet, and of whether it has left 1.0.0."""
    for place, device in enumerate(rig.devices.values()):
        with Spool(device.store.directory) as spool:
            spool.add(name, device.versions[name], counters(place, device.versions[name] != "1.0.0"))
    rig.settle(60)


def gate(rig, name, which):
    info = rig.client.rollout(name)
    return next(each for each in info.stages[info.stage - 1].gates if each.name == which)


def test_each_device_is_compared_with_its_own_past_and_a_version_that_raises_is_rolled_back(rig):
    def uneven(place, is_new):
        return {"calls": 200, "generations": 200, "latency_ms": 200 * 50 * 10**place}

    rig.deploy("uneven", ticket())
    report(rig, "uneven", uneven)
    rig.client.roll_out(
        "uneven", RolloutRequest(rig.publish_version("uneven", ticket("a")), stages=STAGES[1:], soak_seconds=0)
    )
    rig.settle()
    for _ in range(2):
        report(rig, "uneven", uneven)
    latencies = [
        each for stage in rig.client.rollout("uneven").stages[:2] for each in stage.gates if each.name == "latency"
    ]
    assert [(each.verdict, each.sample, each.value / each.baseline) for each in latencies] == [
        ("pass", 200, 1),
        ("pass", 400, 1),
    ]
    report(rig, "uneven", lambda *_: {"calls": 200, "errors": 180, "generations": 20})
    assert "failed errors (90% errors in 800 calls, against 0%" in rig.client.rollout("uneven").reason
    assert not on(rig, "uneven", "1.1.0")


@pytest.mark.parametrize(("name", "state"), [("hot", "done"), ("heavy", "rolled_back"), ("faulty", "done")])
def test_a_second_device_tells_one_bad_device_from_a_bad_version(rig, name, state):
    def counters(place, is_new):
        is_slow = list(rig.devices.values())[place].id in first or (is_new and name == "heavy")
        if name == "faulty":
            return {"calls": 200, "errors": 180 * is_slow, "generations": 200 - 180 * is_slow}
        return {"generations": 200, "latency_ms": 200 * (900 if is_slow else 100)}

    first = set()
    rig.deploy(name, ticket())
    report(rig, name, counters)
    version = rig.publish_version(name, ticket("a"))
    rollout = rig.client.roll_out(name, RolloutRequest(version, stages=[Stage(10), Stage(100)], soak_seconds=0))
    rig.settle()
    first = on(rig, name, version)
    report(rig, name, counters)
    assert (len(first), len(on(rig, name, version)), rig.client.rollout(name).stage) == (1, 2, 1)
    report(rig, name, counters)
    report(rig, name, counters)
    assert rig.client.rollout(name).state == state
    assert len(list(rig.client.rollout_devices(rollout.id))) == (4 if state == "done" else 2)


def test_a_stage_waits_to_hear_its_devices_again_and_fails_if_they_stay_silent(rig, monkeypatch):
    start(rig, "silent", [Stage(100)], gates=Gates(min_documents=0))
    assert gate(rig, "silent", "silence").reason == "4 of 4 devices have yet to report a second time"
    silent = list(rig.devices.values())[:3]
    try:
        for device in silent:
            device.online = False
        rig.settle(60)
        numbers = select(Device.number).where(Device.id.in_([device.id for device in silent]))
        expired = update(Presence).where(Presence.device_number.in_(numbers)).values(online_until=Presence.reported_at)
        rig.write(lambda session: session.execute(expired))
        rig.settle()
        assert "fails unless they return soon" in gate(rig, "silent", "silence").reason
        monkeypatch.setattr(controller.verdicts, "SILENCE_HEARTBEATS", 1e-6)
        rig.settle()
        assert "failed silence (3 of 4 devices have gone silent" in rig.client.rollout("silent").reason
    finally:
        for device in silent:
            device.online = True
        rig.settle(60)


def test_a_clock_that_jumps_neither_ends_the_soak_nor_stops_the_gates(rig, monkeypatch):
    class Ahead(datetime):
        @classmethod
        def now(cls, zone):
            return datetime.now(zone) + timedelta(hours=1)

    start(rig, "jump", STAGES[1:], soak_seconds=600, gates=Gates(silence=1))
    work(rig, "jump")
    with monkeypatch.context() as patch:
        patch.setattr(base, "datetime", Ahead)
        work(rig, "jump")
    info = rig.client.rollout("jump")
    assert (info.state, info.stage, info.stages[0].devices.applied) == ("running", 1, 1)
    # The database's own clock is set back by an hour.
    later = update(RolloutStage).filter_by(rollout_id=info.id).values(seen_at=base.now() + timedelta(hours=1))
    rig.write(lambda session: session.execute(later))
    work(rig, "jump", new={"budget_closed": 200})
    assert rig.client.rollout("jump").state == "rolled_back"


def test_the_shadow_gate_stops_a_compatible_version_and_only_advises_on_a_breaking_one(rig):
    start(rig, "strict")
    work(rig, "strict", shadow={"shadow_invalid": 1})
    assert "2 of 400 documents are invalid" in rig.client.rollout("strict").reason
    assert (rig.client.rollout("strict").state, shadowing(rig, "strict")) == ("rolled_back", set())

    preview = start(rig, "breaking", schema=ticket() | {"required": ["phone"]}, version="2.0.0", soak_seconds=600)
    assert (preview.audience, preview.left_out) == (0, {"on another major or range": 4})
    assert len(shadowing(rig, "breaking")) == 2
    work(rig, "breaking", shadow={"shadow_invalid": 50})
    assert kinds(rig.client.rollout("breaking")) == ["started", "advised"]
    # Another major's rollout runs beside it, and has a status and a rollback of its own.
    rig.deploy("breaking", ticket("a"), "1.1.0")
    assert rig.client.rollout("breaking", 2).state == "running"
    assert rig.client.roll_back("breaking", major=1).current_version == "1.0.0"
    assert rig.client.steer(rig.client.rollout("breaking", 2).id, "abort").state == "aborted"


def test_without_evidence_it_pauses_and_an_operator_steers_it(rig):
    start(rig, "quiet", STAGES[1:], patience_seconds=0)
    paused = rig.client.rollout("quiet")
    assert paused.state == "paused" and "0 of the 100 documents that it needs" in paused.reason
    work(rig, "quiet")
    assert rig.client.rollout("quiet").stage == 1
    assert rig.client.steer(paused.id, "resume").state == "running"
    assert rig.client.steer(paused.id, "promote", "看起来不错", stage=1).reason.startswith("promoted by admin: 看起来")
    with pytest.raises(RegistryError, match="in stage 2 now"):
        rig.client.steer(paused.id, "promote", stage=1)
    rig.settle()
    assert len(on(rig, "quiet", "1.1.0")) == 2
    assert rig.client.steer(paused.id, "abort").state == "aborted"
    rig.settle()
    assert not on(rig, "quiet", "1.1.0")
    with pytest.raises(RegistryError, match="has ended"):
        rig.client.steer(paused.id, "resume")


def test_the_first_device_is_one_that_uses_the_schema(rig):
    rig.deploy("idle", ticket())
    request = RolloutRequest(rig.publish_version("idle", ticket("a")), stages=STAGES[1:])
    by_position = rig.client.preview_rollout("idle", request).stages[0].examples
    user = next(device for device in rig.devices.values() if device.id not in by_position)
    with Spool(user.store.directory) as spool:
        spool.add("idle", "1.0.0", {"generations": 1})
    rig.settle(60)
    assert list(rig.client.preview_rollout("idle", request).stages[0].examples) == [user.id]


def test_resuming_replaces_a_cohort_that_has_gone_offline(rig):
    start(rig, "lost", STAGES[1:], patience_seconds=0)
    [canary] = [device for device in rig.devices.values() if device.id in on(rig, "lost", "1.1.0")]
    canary._send("report", canary.core.report(stopping=True))
    canary.online = False
    try:
        rig.settle()
        assert on(rig, "lost", "1.1.0") == {canary.id}
        paused = rig.client.rollout("lost")
        rig.client.steer(paused.id, "resume")
        rig.settle()
        assert len(on(rig, "lost", "1.1.0")) == 2
        rig.client.steer(paused.id, "abort")
    finally:
        canary.online = True
        rig.settle(60)


def test_two_controllers_that_saw_the_same_thing_make_one_decision(rig):
    start(rig, "twice", soak_seconds=0, gates=Gates(min_documents=0))
    rig.client.roll_back("twice")
    started = rig.client.roll_out("twice", RolloutRequest("1.1.0", stages=STAGES, soak_seconds=0))
    tick, rig.gateway.controller.tick = rig.gateway.controller.tick, lambda: asyncio.sleep(0)
    try:
        rig.settle()
        work(rig, "twice")
    finally:
        rig.gateway.controller.tick = tick

    async def race():
        pair = [RolloutController(rig.database, 60) for _ in range(2)]
        findings = [await each.observe(started.id) for each in pair]
        await asyncio.gather(*(each.act(finding) for each, finding in zip(pair, findings, strict=True)))

    rig.call(race())
    assert kinds(rig.client.rollout("twice")) == ["started", "advanced"]
    assert rig.client.steer(started.id, "finish").state == "done"
    rig.settle()
    assert len(on(rig, "twice", "1.1.0")) == 4


def test_labels_and_pins_choose_the_devices_and_a_later_device_joins(rig, small_gguf):
    first, second, *_ = rig.devices.values()
    for device in (first, second):
        rig.client.label_device(device.id, {"site": "深圳"})
    rig.deploy("chosen", ticket())
    pin = rig.client.pin("chosen", PinRequest("1.0.0", device=second.id[:12]))
    request = RolloutRequest(rig.publish_version("chosen", ticket("a")), labels={"site": ["深圳", "x"]})
    assert rig.client.preview_rollout("chosen", request).left_out == {"other labels": 2, "pinned": 1}
    rig.client.steer(rig.client.roll_out("chosen", request).id, "finish")
    late = rig.add_device(small_gguf)
    rig.client.label_device(late.id, {"site": "深圳"})
    rig.settle()
    assert on(rig, "chosen", "1.1.0") == {first.id, late.id}
    rig.client.unpin("chosen", pin.id)
    rig.settle()
    assert on(rig, "chosen", "1.1.0") == {first.id, second.id, late.id}
    after = rig.client.rollout("chosen")
    assert after.decisions[-1].reason == f"unpinned by admin: device {second.id} from 1.0.0"
    assert after.reason == "promoted to every device by admin"
    rig.client.revoke_device(rig.devices.pop(late.id).id)


def test_a_first_version_needs_no_shadow_and_its_stage_finds_the_one_device_that_is_online(rig):
    awake, *asleep = rig.devices.values()
    for device in asleep:
        device._send("report", device.core.report(stopping=True))
        device.online = False
    try:
        rig.settle()
        started = rig.client.roll_out("first", RolloutRequest(rig.publish_version("first", ticket())))
        assert [stage.title for stage in started.stages] == ["1%", "10%", "50%", "100%"]
        rig.settle()
        assert on(rig, "first", "1.0.0") == {awake.id}
        assert rig.client.steer(started.id, "abort").current_version is None
    finally:
        for device in asleep:
            device.online = True
        rig.settle(60)
