"""Rollouts to different labels, what each device returns to, and what is withdrawn."""

import itertools
import json
import random

import pytest
from click.testing import CliRunner
from msgspec.structs import replace

from device_agent.sync import device as agent
from maskwire import MaskwireError
from maskwire.client import RegistryError
from maskwire.protocol.messages import Formats
from maskwire.resources.rollouts import DeviceCounts, PinRequest, RollbackRequest, RolloutRequest, Stage
from maskwire_cli.commands import rollback, rollout
from registry.planning import selectors
from tests.support.fleet.failing import ERROR, fail_to_load
from tests.support.fleet.registry import shared_rig
from tests.support.tickets import ticket

SITES = ("paris", "paris", "rome")


@pytest.fixture(scope="module")
def rig(tmp_path_factory, small_gguf):
    folder = tmp_path_factory.mktemp("environments")
    with shared_rig(folder / "registry.db", folder) as started:
        started.add_vocabulary(small_gguf)
        for site in SITES:
            started.client.label_device(started.add_device(small_gguf).id, {"site": site})
        yield started


def run(rig, module, *arguments):
    environment = {"MASKWIRE_URL": rig.url, "MASKWIRE_TOKEN": rig.admin_token}
    result = CliRunner().invoke(module.command, arguments, env=environment, catch_exceptions=False)
    rig.settle()
    return json.loads(result.stdout) if "--json" in arguments else result.stdout


def publish(rig, name, count):
    for more in range(count):
        rig.publish_version(name, ticket(*"abc"[:more]))


def send(rig, name, version, site=None):
    started = rig.client.roll_out(name, RolloutRequest(version, all=True, labels={"site": [site]} if site else {}))
    rig.settle()
    return rig.client.rollout_by_id(started.id)


def running(rig, name):
    rig.settle()
    return [device.versions.get(name) for device in rig.devices.values()]


def test_one_site_is_counted_and_rolled_back_without_the_other(rig):
    publish(rig, "sites", 3)
    send(rig, "sites", "1.0.0")
    send(rig, "sites", "1.1.0", "paris")
    assert send(rig, "sites", "1.1.0", "rome").devices == DeviceCounts(total=1, applied=1)
    assert run(rig, rollback, "sites", "--json")["current_version"] == "1.0.0"
    assert running(rig, "sites") == ["1.1.0", "1.1.0", "1.0.0"]

    send(rig, "sites", "1.2.0", "rome")
    assert "devices that would change: 1 to 1.0.0" in run(rig, rollback, "sites", "--preview")
    shown = run(rig, rollback, "sites", "--label", "site=paris")
    assert "2 to 1.0.0" in shown and "1.0.0 for small: " in shown
    assert running(rig, "sites") == ["1.0.0", "1.0.0", "1.2.0"]

    nowhere = send(rig, "sites", "1.1.0", "oslo")
    assert nowhere.devices.total == 0 and "no device with site=oslo" in nowhere.warnings[-1]
    assert rig.client.schema("sites").rolled_out == "1.2.0"
    assert "warning: no device has site=roma" in run(rig, rollback, "sites", "--label", "site=roma", "--withdraw")
    assert rig.client.preview_rollout("sites", RolloutRequest("1.0.0", all=True)).warnings == []


@pytest.mark.slow
def test_a_rollout_to_every_device_is_undone_for_one_site_or_to_each_sites_own_version(rig):
    publish(rig, "part", 3)
    send(rig, "part", "1.0.0")
    send(rig, "part", "1.1.0", "rome")
    send(rig, "part", "1.2.0")
    assert rig.client.preview_rollback("part", RollbackRequest()).returns == {"1.0.0": 2, "1.1.0": 1}
    narrowed = run(rig, rollback, "part", "--label", "site=rome", "--json")
    warnings = rig.client.preview_rollout("part", RolloutRequest(narrowed["version"], all=True)).warnings
    assert "it was rolled back for site=rome" in warnings[0]
    assert (narrowed["state"], narrowed["excluded"]) == ("done", [{"site": ["rome"]}])
    assert running(rig, "part") == ["1.2.0", "1.2.0", "1.1.0"]
    run(rig, rollback, "part", "--label", "site=paris", "--to", "1.1.0")
    assert running(rig, "part") == ["1.1.0"] * 3


@pytest.mark.slow
def test_environments_run_side_by_side_and_a_version_goes_on_to_the_next(rig):
    publish(rig, "envs", 3)
    send(rig, "envs", "1.0.0")
    run(rig, rollout, "start", "envs", "1.1.0", "--label", "site=paris", "--stages", "50,100", "--soak", "1h")
    run(rig, rollout, "start", "envs", "1.2.0", "--label", "site=rome", "--stages", "100")
    with pytest.raises(MaskwireError, match="choose one with --label"):
        run(rig, rollout, "abort", "envs")
    with pytest.raises(RegistryError, match="is running, and not done"):
        run(rig, rollout, "next", "envs", "--from", "site=paris", "--label", "site=rome")
    run(rig, rollout, "abort", "envs", "--label", "site=rome")
    run(rig, rollout, "promote", "envs", "--all")
    assert running(rig, "envs") == ["1.1.0", "1.1.0", "1.0.0"]
    following = run(rig, rollout, "next", "envs", "--from", "site=paris", "--label", "site=rome", "--json")
    assert (following["version"], following["soak_seconds"], following["stage_count"]) == ("1.1.0", 3600, 2)
    assert running(rig, "envs") == ["1.1.0"] * 3
    run(rig, rollout, "abort", "envs")


def test_a_rollback_upgrades_no_device(rig):
    publish(rig, "back", 3)
    send(rig, "back", "1.0.0")
    for site in ("stagign", "paris"):
        send(rig, "back", "1.2.0", site)
        with pytest.raises(RegistryError, match=r"1\.1\.0 would be no return for"):
            run(rig, rollback, "back", "--to", "1.1.0")
    assert running(rig, "back") == ["1.2.0", "1.2.0", "1.0.0"]
    run(rig, rollback, "back", "--to", "1.1.0", "--label", "site=paris")
    assert running(rig, "back") == ["1.1.0", "1.1.0", "1.0.0"]


def test_a_rollout_that_reached_no_device_has_no_next_environment(rig):
    publish(rig, "typo", 1)
    assert send(rig, "typo", "1.0.0", "stagign").state == "done"
    with pytest.raises(RegistryError, match="no device has applied"):
        run(rig, rollout, "next", "typo", "--label", "site=rome")


def test_a_later_abort_does_not_hide_what_a_gate_found(rig):
    publish(rig, "hidden", 2)
    send(rig, "hidden", "1.0.0")
    fail_to_load(next(iter(rig.devices.values())), "hidden", "1.1.0")
    for site in ("paris", "oslo"):
        run(rig, rollout, "start", "hidden", "1.1.0", "--label", f"site={site}", "--stages", "100")
    run(rig, rollout, "abort", "hidden")
    [warning] = rig.client.preview_rollout("hidden", RolloutRequest("1.1.0")).warnings
    assert "for site=paris was rolled back, because" in warning and "for site=oslo was aborted" in warning
    advice = "'maskwire rollout devices hidden --label site=paris'"
    assert advice in run(rig, rollout, "status", "hidden", "--label", "site=paris")


def test_a_pin_is_in_the_history_of_the_rollout_that_it_affects(rig):
    publish(rig, "held", 2)
    paris, rome = send(rig, "held", "1.0.0", "paris"), send(rig, "held", "1.0.0", "rome")
    rig.client.pin("held", PinRequest("1.1.0", device=next(iter(rig.devices))))
    kinds = [[each.kind for each in rig.client.rollout_by_id(one.id).decisions] for one in (paris, rome)]
    assert ["pinned" in each for each in kinds] == [True, False]


def test_an_automatic_rollback_names_its_devices_and_their_errors_and_the_failure_follows_the_version(rig):
    publish(rig, "bad", 2)
    send(rig, "bad", "1.0.0")
    good, broken, _ = rig.devices.values()
    fail_to_load(broken, "bad", "1.1.0")
    run(rig, rollout, "start", "bad", "1.1.0", "--label", "site=paris", "--stages", "100")
    assert running(rig, "bad") == ["1.0.0"] * 3
    listed = [(each["id"], each["state"], each["error"]) for each in run(rig, rollout, "devices", "bad", "--json")]
    assert listed == [(good.id, "applied", None), (broken.id, "failed", f"bad 1.1.0: {ERROR}")]
    assert "failed, returned" in run(rig, rollout, "devices", "bad", "--state", "failed")
    assert "2 of 2 are back" in run(rig, rollout, "status", "bad")
    assert ERROR in rig.client.preview_rollout("bad", RolloutRequest("1.1.0")).warnings[0]
    assert ERROR in rig.client.pin("bad", PinRequest("1.1.0", good.id)).warnings[0]


def test_a_device_does_not_return_to_a_version_that_it_could_not_load(rig):
    publish(rig, "skipped", 3)
    fail_to_load(next(iter(rig.devices.values())), "skipped", "1.1.0")
    for version in ("1.0.0", "1.1.0", "1.2.0"):
        send(rig, "skipped", version)
    undone = rig.client.roll_back("skipped")
    assert undone.returns == {"1.1.0": 2, "1.0.0": 1} and ERROR in undone.warnings[0]
    assert running(rig, "skipped") == ["1.0.0", "1.1.0", "1.1.0"]


def test_a_first_rollout_is_withdrawn(rig):
    publish(rig, "first", 1)
    started = rig.client.roll_out("first", RolloutRequest("1.0.0", stages=[Stage(100)]))
    assert running(rig, "first") == ["1.0.0"] * 3
    rig.client.steer(started.id, "abort")
    assert running(rig, "first") == [None] * 3
    aborted = rig.client.rollout("first")
    assert (aborted.withdrawn, aborted.devices) == (3, DeviceCounts(total=3, applied=3))
    assert not any("first" in each.schemas for each in rig.client.devices())

    send(rig, "first", "1.0.0")
    with pytest.raises(RegistryError, match="--withdraw"):
        rig.client.roll_back("first")
    run(rig, rollback, "first", "--withdraw")
    assert running(rig, "first") == [None] * 3


@pytest.mark.slow
def test_a_majors_first_rollout_is_undone_on_every_kind_of_device(tmp_path, small_gguf):
    with shared_rig(tmp_path / "registry.db", tmp_path) as rig:
        rig.add_vocabulary(small_gguf)
        upgraded, _ = rig.add_device(small_gguf), rig.add_device(small_gguf, {"t": "^2"})
        rig.deploy("t", ticket())
        upgraded.core.set_identity(replace(upgraded.core.identity, accepts={"t": "^2"}))
        rig.deploy("t", ticket("a"), "2.0.0")
        rig.add_device(small_gguf)
        assert running(rig, "t") == ["2.0.0"] * 3
        undone = rig.client.roll_back("t")
        assert (undone.returns, undone.withdrawn) == ({"1.0.0": 2}, 1)
        assert running(rig, "t") == ["1.0.0", None, "1.0.0"]
        assert rig.client.rollout("t").devices == DeviceCounts(total=3, applied=3)
        rig.deploy("t", ticket("a", "b"), "2.1.0")
        assert running(rig, "t") == ["2.1.0", "2.1.0", "1.0.0"]


def test_a_rollback_counts_the_devices_that_return_into_a_stage_of_another_major(rig):
    publish(rig, "majors", 2)
    send(rig, "majors", "1.0.0")
    staged = rig.client.roll_out("majors", RolloutRequest("1.1.0", stages=[Stage(50), Stage(100)]))
    rig.client.steer(staged.id, "pause")
    assert sorted(before := running(rig, "majors")) == ["1.0.0", "1.0.0", "1.1.0"]

    def accept(ranges):
        for each in rig.devices.values():
            each.core.set_identity(replace(each.core.identity, accepts=ranges))

    accept({"majors": "^2"})
    rig.deploy("majors", ticket("a", "b"), "2.0.0")
    accept({})
    assert running(rig, "majors") == ["2.0.0"] * 3
    assert rig.client.roll_back("majors").returns == {"1.0.0": 2, "1.1.0": 1}
    assert running(rig, "majors") == before


@pytest.mark.slow
def test_an_agent_that_cannot_withdraw_a_schema_is_named(tmp_path, small_gguf, monkeypatch):
    monkeypatch.setattr(agent, "FORMATS", Formats(agent.FORMATS.artifact, agent.FORMATS.pack))
    with shared_rig(tmp_path / "registry.db", tmp_path) as rig:
        rig.add_vocabulary(small_gguf)
        rig.add_device(small_gguf)
        rig.deploy("t", ticket())
        undone = rig.client.roll_back("t", withdraw=True)
        assert running(rig, "t") == ["1.0.0"]
        [record] = rig.client.rollout_devices(undone.id)
        assert record.returned is False and "too old" in record.error
        assert rig.client.rollout("t").devices == DeviceCounts(total=1, failed=1)


def test_selectors_cover_and_intersect_as_every_possible_device_says():
    generator, values = random.Random(1), ["a", "b", "c"]
    devices = [
        {key: value for key, value in zip("xy", pair, strict=True) if value}
        for pair in itertools.product([None, *values], repeat=2)
    ]

    def selector():
        return {key: generator.sample(values, generator.randint(1, 3)) for key in "xy" if generator.random() < 0.7}

    def matching(selector):
        return {index for index, labels in enumerate(devices) if selectors.matches(selector, labels)}

    for _ in range(500):
        one, *covers = (selector() for _ in range(generator.randint(2, 5)))
        assert selectors.is_covered(one, covers) == (matching(one) <= set().union(*map(matching, covers)))
        both = selectors.intersection(one, covers[0])
        assert (set() if both is None else matching(both)) == matching(one) & matching(covers[0])
