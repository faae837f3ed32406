"""A heartbeat that changes nothing writes only the device's presence."""

import asyncio
from unittest import mock

import pytest
from msgspec.structs import replace
from sqlalchemy import select, text, update

from device_agent.store.spool import Spool
from maskwire.protocol.definitions import Channel, topic
from maskwire.protocol.messages import Report
from maskwire.protocol.signing import Envelope
from maskwire.protocol.transport import BrokerSettings
from registry.db.tables.base import now
from registry.db.tables.fleet import Device, LaterUsage, Presence
from registry.db.tables.usage import DeviceUsage
from registry.fleet import batches
from registry.gateway import service
from registry.gateway.handlers import BATCH_DEVICES, Gateway
from registry.gateway.reports import OVERTAKEN_WITHIN
from tests.support.tickets import ticket

HEARTBEAT = 90
on_postgresql = pytest.mark.parametrize("location", [pytest.param("postgresql", marks=pytest.mark.slow)], indirect=True)


@pytest.fixture
def device(rig, small_gguf):
    rig.add_vocabulary(small_gguf)
    added = rig.add_device(small_gguf)
    rig.deploy("ticket", ticket("a"))
    rig.settle(HEARTBEAT)
    return added


def beat(rig):
    """Lets the device send one heartbeat, and returns it."""
    rig.traffic.clear()
    rig.settle(HEARTBEAT)
    return next(each for each in rig.traffic if each[0].endswith(Channel.REPORT))


def test_an_idle_heartbeat_is_heard_and_cannot_be_replayed_after_a_restart(rig, device):
    stored, before = rig.rows(select(Device.__table__)), rig.listed(device)
    older, newest = beat(rig), beat(rig)
    assert rig.rows(select(Device.__table__)) == stored
    assert rig.listed(device).online and rig.listed(device).reported_at > before.reported_at

    rig.gateway = rig.call(Gateway.open(rig.database, rig.online_key, rig.chain, 60))
    silent_since = now() - OVERTAKEN_WITHIN
    rig.write(lambda session: session.execute(update(Presence).values(reported_at=silent_since, online_until=now())))
    other = Envelope.decode(newest[1])
    unsigned = replace(other, payload=other.payload.replace(b'"counter":', b'"counter":9', 1))
    for message in (newest, (newest[0], unsigned.encode()), older):
        rig.call(rig.gateway.receive([message], rig))
        assert not rig.listed(device).online and rig.listed(device).reported_at == silent_since
    assert rig.listed(device).refused == {"from_device_signature": 1, "from_device_stale": 1}
    beat(rig)
    assert rig.listed(device).online


def test_an_idle_heartbeat_still_brings_a_new_interval_and_does_not_revive_a_revoked_device(rig, device):
    before = rig.listed(device).sequence
    rig.gateway = rig.call(Gateway.open(rig.database, rig.online_key, rig.chain, 30))
    report = Envelope.decode(beat(rig)[1]).unverified(Report)
    assert rig.listed(device).reported_sequence == before + 1
    rig.client.revoke_device(device.id)
    later = device.store.key().sign(replace(report, counter=report.counter + 100)).encode()
    rig.call(rig.gateway.receive([(topic(device.id, Channel.REPORT), later)], rig))
    assert not rig.listed(device).online and rig.count(Device, Device.online_until > now()) == 0


@on_postgresql
def test_a_slow_gateway_cannot_lower_the_counter(rig, device):
    async def race():
        async with rig.database.write() as slow:
            batch = await batches.peek(slow, await batches.read(slow, Device.id == device.id, 1))
            async with rig.database.write() as other:
                await other.execute(update(Presence).values(counter=1000))
            batch.devices[0].counter += 1
            await batch.save_idle(batch.devices)

    rig.call(race())
    assert rig.rows(select(Presence.counter)) == [(1000,)]


@on_postgresql
def test_idle_heartbeats_write_little_log_and_survive_a_crash(rig, device, postgres):
    def log():
        return rig.rows(text("SELECT pg_current_wal_insert_lsn() - '0/0'"))[0][0]

    costs = []
    for _ in range(9):
        before = log()
        beat(rig)
        costs.append(log() - before)
    assert 0 < sorted(costs)[4] <= 225

    before = rig.rows(select(Presence.__table__))
    postgres.crash()
    postgres.start()
    assert rig.rows(select(Presence.__table__)) == before and rig.listed(device).online


@pytest.mark.parametrize("location", ["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)], indirect=True)
def test_new_counters_are_counted_once_and_leave_the_stored_report_alone(rig, device):
    def generate(count):
        with Spool(device.store.directory) as spool:
            spool.add("ticket", "1.0.0", {"generations": count}, {"/a": {"seen": count}})
        return beat(rig)

    def counted():
        (listed,) = rig.listed(device).usage
        (past,) = rig.rows(select(DeviceUsage.past))[0]
        return {listed.counters["generations"], past["generations"], rig.client.quality("ticket").totals[0].documents}

    generate(1)
    stored = rig.rows(select(Device.__table__))
    older, newest = generate(2), generate(4)
    rig.call(rig.gateway.receive([newest, older], rig))
    assert counted() == {7} and rig.rows(select(Device.__table__)) == stored

    # An agent that generates nothing more sends the idle kind again.
    tables = [select(each.__table__) for each in (Device, LaterUsage, DeviceUsage)]
    stored, heard_at = [rig.rows(each) for each in tables], rig.listed(device).reported_at
    beat(rig)
    assert [rig.rows(each) for each in tables] == stored and rig.listed(device).reported_at > heard_at

    rig.deploy("ticket", ticket("a", "b"))
    rig.settle(HEARTBEAT)
    assert counted() == {7} and rig.count(LaterUsage) == 0
    generate(8)
    assert counted() == {15}


def test_heartbeats_are_gathered_only_while_no_answer_is_expected(monkeypatch):
    async def handled(*messages):
        gateway.receive.reset_mock()
        for channel in messages:
            running._inbox.put(topic("0" * 32, channel), b"")
        await running._take_turn()
        return sum(len(call.args[0]) for call in gateway.receive.call_args_list)

    async def turns():
        nonlocal running
        running = service.GatewayService(gateway, BrokerSettings("mqtt://127.0.0.1"), lambda: None)
        assert [await handled(Channel.REPORT) for _ in range(3)] == [1, 0, 0]
        assert await handled(Channel.FETCH) == 3
        assert await handled(*[Channel.REPORT] * BATCH_DEVICES) == BATCH_DEVICES
        running._connection.queue.counts["sent"] += 1
        assert await handled(Channel.REPORT) == 1

    gateway, running = mock.AsyncMock(group="g", database=mock.Mock(url=None)), None
    gateway.plan_stale.return_value, gateway.sign_due.return_value = None, False
    monkeypatch.setattr(service.metrics.BROKER, "connection", None)
    monkeypatch.setattr(service, "QUIET_GATHER_SECONDS", 3600)
    asyncio.run(turns())
