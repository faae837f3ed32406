"""Agents on copies of one store."""

import contextlib
import itertools
import random
import shutil
from datetime import timedelta

import pytest

from device_agent.store.reader import StoreError
from device_agent.store.spool import Spool
from device_agent.store.writer import StoreWriter
from device_agent.sync import factory
from device_agent.sync.enrolment import reenrol
from device_agent.telemetry.status import read_status
from maskwire import MaskwireError
from maskwire.client import Client
from registry.db.tables.base import now
from registry.db.tables.rollouts import UsageTotal
from registry.gateway import handlers
from tests.support.fleet.faults import FaultyDisk, PowerCut
from tests.support.fleet.rig import RigDevice
from tests.support.fleet.visitor import Visitor
from tests.support.tickets import ticket

pytestmark = pytest.mark.slow

HEARTBEAT = 61


@pytest.fixture
def location(tmp_path):
    """tests/end_to_end/test_brokers.py has copies on PostgreSQL."""
    return tmp_path / "registry.db"


@pytest.fixture
def device(rig, small_gguf):
    rig.add_vocabulary(small_gguf)
    added = rig.add_device(small_gguf)
    rig.deploy("ticket", ticket())
    return added


@pytest.fixture
def copy(device, tmp_path):
    return shutil.copytree(device.store.directory, tmp_path / "copy")


def take_turns(rig, *agents):
    """Each pushes the last off the broker, and is given the retained state."""
    for agent in agents:
        retained = [message for message in rig.traffic if message[0].endswith("state")][-1]
        rig.devices[agent.id] = agent
        agent.core.connected()
        rig.downstream.append(retained)
        rig.settle(2)


def test_copies_are_shown_until_only_one_is_heard(rig, device, copy, monkeypatch):
    with StoreWriter(copy) as store:
        twin = RigDevice(rig, store)
        take_turns(rig, twin, device, twin)
        listed = rig.listed(device)
        assert listed.copied and not listed.in_sync and "maskwire agent reenroll" in listed.problems[0].detail
        assert [each.code for agent in (device, twin) for each in read_status(agent.store).problems] == ["copied"] * 2
        assert "maskwire_copied_devices 1.0" in rig.http.get("/metrics").text
        with Visitor(rig.url, rig.admin_token) as visitor:
            assert "Copied 1" in (page := visitor.read("fleet", status="copied")) and "Online copied" in page

        with Spool(copy) as spool:
            spool.add("ticket", "1.0.0", {"generations": 7})
        take_turns(rig, *[device, device, twin, twin] * 2)
        assert rig.listed(device).sequence == listed.sequence and rig.count(UsageTotal, UsageTotal.total > 7) == 0

    async def later(session):
        return now() + timedelta(minutes=4)

    monkeypatch.setattr(handlers, "database_now", later)
    take_turns(rig, device, device)
    listed = rig.listed(device)
    assert not listed.copied and listed.in_sync and not read_status(device.store).problems


def test_more_copies_than_the_registry_remembers(rig, device):
    agents = [device, *(RigDevice(rig, device.store) for _ in range(12))]
    take_turns(rig, *agents, *agents)
    assert rig.listed(device).copied


def test_restarts_restores_and_late_reports_raise_no_alarm(rig, device, copy, monkeypatch):
    generator, delayed, receive = random.Random(5), [], rig.gateway.receive

    def receive_late(messages, outlet):
        delayed.extend(messages * 2)
        generator.shuffle(delayed)
        return receive([delayed.pop() for _ in range(generator.randint(0, len(delayed)) // 2)], outlet)

    monkeypatch.setattr(rig.gateway, "receive", receive_late)
    for turn in range(45):
        if turn % 15 == 0:
            rig.client.roll_out_to_all("ticket", rig.publish_version("ticket", ticket(f"f{turn}")))
        if turn % 11 == 10:
            shutil.copytree(copy, device.store.directory, dirs_exist_ok=True)
        if turn % 11 == 10 or generator.random() < 0.2:
            device.restart()
        device.online = generator.random() < 0.8
        rig.step(HEARTBEAT)
        assert not rig.listed(device).copied


def test_a_copy_becomes_its_own_device_and_keeps_its_schemas(rig, device, copy):
    rig.deploy("ticket", ticket() | {"required": ["name"]}, "2.0.0")
    with StoreWriter(copy) as store:
        twin = RigDevice(rig, store)
        take_turns(rig, twin, device, twin, device)
        with pytest.raises(MaskwireError, match="stop it first"):
            reenrol(copy, rig.enroller, "副本")
    before = {path: path.read_bytes() for path in copy.rglob("*") if path.is_file()}
    with Client(rig.url, f"wrong{rig.enrol_token}") as client, pytest.raises(MaskwireError):
        reenrol(copy, client, "副本")
    assert {path: path.read_bytes() for path in copy.rglob("*") if path.is_file()} == before

    identity, previous = reenrol(copy, rig.enroller, "副本")
    assert previous == device.id != identity.device and not rig.listed(device).copied
    rig.traffic.clear()
    with factory.open_store(copy) as store:
        own = rig.devices[identity.device] = RigDevice(rig, store)
        assert own.versions == {"ticket": "1.0.0"}
        rig.settle(HEARTBEAT)
        assert own.versions == {"ticket": "1.0.0"} and not any(name.endswith("fetch") for name, _ in rig.traffic)
        assert [(each.name, each.in_sync) for each in rig.client.devices()] == [("device-0", True), ("副本", True)]


def test_enrolling_again_can_be_cut_short_anywhere(rig, device, copy, tmp_path, monkeypatch):
    monkeypatch.setattr("device_agent.store.reader.protect_folder", lambda folder: None)
    for at in itertools.count():
        folder = shutil.copytree(copy, tmp_path / f"cut-{at}")
        with pytest.MonkeyPatch.context() as patch, contextlib.suppress(PowerCut):
            disk = FaultyDisk(patch, folder, "power", at)
            reenrol(folder, rig.enroller, "copy")
            break
        disk.tear_unsynced()
        with contextlib.suppress(StoreError), factory.open_store(folder) as store:
            assert (store.identity().device == device.id) == bool(store.ledger().state)
        identity, _ = reenrol(folder, rig.enroller, "copy")
        with factory.open_store(folder) as store:
            assert (store.identity(), list(store.manifest().schemas)) == (identity, ["ticket"])
    assert at > 10
