import random

import pytest
from semver import Version

from compiler_worker.jobs.worker import run_job
from compiler_worker.sandbox.runner import SandboxLimits
from maskwire.client import RegistryError
from maskwire.resources.rollouts import DeviceCounts
from registry.errors import ConflictError
from registry.rollouts.rollback import undone_by_return
from tests.support.tickets import ticket


def after_return(in_effect, to):
    stack = [Version.parse(each) for each in in_effect]
    undone, restores = undone_by_return("t", stack, Version.parse(to), [True] * len(stack))
    return [each for index, each in enumerate(in_effect) if index not in undone] + ([to] if restores else [])


@pytest.mark.parametrize(
    ("in_effect", "to", "left"),
    [
        ("1.0.0 1.1.0 1.2.0", "1.0.0", "1.0.0"),
        ("1.0.0 1.2.0", "1.1.0", "1.0.0 1.1.0"),
        ("1.1.0", "1.0.0", "1.0.0"),
        ("1.1.0 1.0.0", "1.1.0", "1.1.0"),
        ("1.0.0 1.1.0 2.0.0", "1.0.0", "1.0.0"),
        ("1.0.0 2.0.0 1.1.0", "1.0.0", "1.0.0 2.0.0"),
    ],
)
def test_what_a_return_to_a_version_leaves_in_effect(in_effect, to, left):
    assert after_return(in_effect.split(), to) == left.split()


@pytest.mark.parametrize(
    ("in_effect", "to", "reason"), [("1.0.0 1.1.0", "1.1.0", "already at"), ("1.0.0", "1.1.0", "start a rollout")]
)
def test_returns_that_make_no_sense_are_refused(in_effect, to, reason):
    with pytest.raises(ConflictError, match=reason):
        after_return(in_effect.split(), to)


def test_any_return_ends_on_the_version_asked_for():
    generator = random.Random(2)
    versions = [f"{major}.{minor}.0" for major in (1, 2, 3) for minor in range(3)]
    checked = 0
    for _ in range(2000):
        in_effect, to = generator.choices(versions, k=generator.randint(1, 6)), generator.choice(versions)
        try:
            left = after_return(in_effect, to)
        except ConflictError:
            continue
        assert [each for each in left if each[0] == to[0]][-1] == to, (in_effect, to)
        assert not any(to[0] < each[0] <= in_effect[-1][0] for each in left), (in_effect, to)
        checked += 1
    assert checked > 1000


def test_a_rollout_runs_until_the_online_devices_have_it_and_can_be_taken_back(rig, small_gguf):
    rig.add_vocabulary(small_gguf)
    device = rig.add_device(small_gguf)
    rig.deploy("ticket", ticket())
    absent = rig.add_device(small_gguf)
    absent.online = False
    with pytest.raises(RegistryError, match=r"no version 1\.1\.0; its latest is 1\.0\.0"):
        rig.client.roll_out_to_all("ticket", "1.1.0")

    started = rig.client.roll_out_to_all("ticket", rig.publish_version("ticket", ticket("a")))
    assert (started.state, started.devices) == ("running", DeviceCounts(total=2, pending=1, offline=1))
    rig.step()
    assert rig.client.rollout("ticket").state == "running"
    rig.settle()
    done = rig.client.rollout("ticket")
    assert (done.state, done.devices) == ("done", DeviceCounts(total=2, applied=1, offline=1))
    assert done.arrivals["patch"].transferred == device.active("ticket").transferred < done.builds[0].compressed_size

    rig.client.roll_back("ticket")
    rig.settle()
    back = rig.client.rollout("ticket")
    assert (back.state, back.version, back.current_version) == ("rolled_back", "1.1.0", "1.0.0")
    assert (device.versions, device.active("ticket").arrival) == ({"ticket": "1.0.0"}, "held")
    assert [schema.rolled_out for schema in rig.client.schemas()] == ["1.0.0"]


def test_a_rollback_can_name_a_version_that_was_never_rolled_out(rig, small_gguf):
    rig.add_vocabulary(small_gguf)
    device = rig.add_device(small_gguf)
    rig.publish_version("ticket", ticket())
    rig.deploy("ticket", ticket("a"))
    assert rig.client.roll_back("ticket", "1.0.0").state == "rolled_back"
    rig.settle()
    assert device.versions == {"ticket": "1.0.0"}


def test_a_major_version_reaches_only_devices_that_are_ready_for_it(rig, small_gguf):
    rig.add_vocabulary(small_gguf)
    old, asking = rig.add_device(small_gguf), rig.add_device(small_gguf, {"ticket": "^2"})
    rig.deploy("ticket", ticket())
    assert [problem.code for problem in rig.listed(asking).problems] == ["out_of_range"]
    rig.deploy("ticket", ticket("a"), "2.0.0")
    new = rig.add_device(small_gguf)
    rig.settle()
    assert [each.versions["ticket"] for each in (old, asking, new)] == ["1.0.0", "2.0.0", "2.0.0"]
    assert rig.client.rollout("ticket").devices == DeviceCounts(total=2, applied=2)

    rig.deploy("ticket", ticket("b"), "1.1.0")
    assert rig.client.roll_back("ticket").current_version == "1.0.0"
    rig.settle()
    assert [each.versions["ticket"] for each in (old, asking, new)] == ["1.0.0", "2.0.0", "2.0.0"]
    assert rig.client.rollout("ticket").devices == DeviceCounts(total=1, applied=1)


def test_a_rollout_is_not_done_while_its_devices_wait_for_the_build(rig, small_gguf):
    rig.add_vocabulary(small_gguf)
    rig.add_device(small_gguf)
    rig.call(run_job(rig.database, rig.client.publish("ticket", ticket()).id, SandboxLimits()))
    rig.client.roll_out_to_all("ticket", "1.0.0")
    rig.settle(work=False)
    waiting = rig.client.rollout("ticket")
    assert (waiting.state, waiting.devices) == ("running", DeviceCounts(total=1, pending=1))
    rig.settle()
    done = rig.client.rollout("ticket")
    assert (done.state, done.devices) == ("done", DeviceCounts(total=1, applied=1))
