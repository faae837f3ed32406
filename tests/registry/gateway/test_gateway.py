import random
import shutil
from datetime import timedelta

import pytest
from msgspec.structs import replace
from sqlalchemy import select, update

from maskwire.protocol.definitions import MAX_CHUNK_BYTES, MAX_MESSAGE_BYTES, Channel, topic
from maskwire.protocol.messages import DesiredState, FetchRequest, KeyList, Report
from maskwire.protocol.signing import Envelope, SigningKey
from registry.db.tables.base import now
from registry.db.tables.fleet import Device, FleetRevision, Presence, Rollout
from registry.db.tables.jobs import Job
from registry.errors import SetupError
from registry.gateway import handlers, transfers
from registry.gateway.handlers import Gateway
from registry.gateway.reports import OVERTAKEN_WITHIN
from tests.support.models import small_vocabulary_gguf
from tests.support.tickets import ticket

HEARTBEAT = 61


@pytest.fixture
def device(rig, small_gguf):
    """In sync, on ticket 1.0.0."""
    rig.add_vocabulary(small_gguf)
    added = rig.add_device(small_gguf)
    rig.deploy("ticket", ticket())
    assert added.versions == {"ticket": "1.0.0"}
    rig.traffic.clear()
    return added


def sent(rig, channel):
    return [payload for name, payload in rig.traffic if name.endswith(channel)]


def test_a_small_patch_rides_in_one_message_and_is_computed_once_for_all(rig, device, small_gguf, monkeypatch):
    monkeypatch.setattr(handlers, "BATCH_DEVICES", 2)
    fleet = [device, *(rig.add_device(small_gguf) for _ in range(4))]
    rig.settle()
    rig.traffic.clear()
    rig.deploy("ticket", ticket("urgent"))
    assert {(each.versions["ticket"], each.active("ticket").arrival) for each in fleet} == {("1.1.0", "patch")}
    assert [len(sent(rig, channel)) for channel in ("state", "report", "fetch")] == [5, 5, 0]
    assert rig.count(Job, Job.kind == "patch") == 1
    assert all(each.in_sync for each in rig.client.devices())


def test_a_device_enrolled_before_its_vocabulary_is_told_so_and_converges_in_chunks(rig, tmp_path):
    generator = random.Random(1)
    words = {"".join(generator.choices("abcdefghijklmnopqrstuvwxyz", k=12)) for _ in range(6000)}
    model = small_vocabulary_gguf(tmp_path / "large.gguf", sorted(words))
    device = rig.add_device(model)
    # A fifth of these tokens can follow a backslash, so that step is over the default quota.
    rig.deploy("ticket", ticket() | {"x-maskwire": {"quota": {"token_ms": 3}}})
    assert "maskwire vocab add" in rig.listed(device).problems[0].detail

    rig.add_vocabulary(model)
    rig.settle()
    assert device.versions == {"ticket": "1.0.0"} and rig.listed(device).in_sync
    assert max(map(len, sent(rig, "chunk"))) == MAX_CHUNK_BYTES + 48


def test_without_a_worker_the_whole_file_goes_after_a_wait(rig, device, monkeypatch):
    rig.client.roll_out_to_all("ticket", rig.publish_version("ticket", ticket("a")))
    rig.settle(work=False)
    assert (device.versions["ticket"], rig.client.rollout("ticket").state) == ("1.0.0", "running")
    monkeypatch.setattr(transfers, "PATCH_WAIT", timedelta(0))
    rig.settle(work=False)
    assert (device.versions["ticket"], device.active("ticket").arrival) == ("1.1.0", "whole")


def test_the_sequence_is_committed_before_sending_and_a_heartbeat_repairs_a_lost_state(rig, device):
    class DeadBroker:
        def publish(self, *message, retain=False):
            raise ConnectionError

    before = rig.listed(device).sequence
    rig.client.roll_out_to_all("other", rig.publish_version("other", ticket("a")))
    with pytest.raises(ConnectionError):
        rig.call(rig.gateway.plan_stale(DeadBroker()))
    rig.settle()
    assert (rig.listed(device).sequence, "other" in device.versions) == (before + 1, False)
    rig.settle(HEARTBEAT)
    assert (rig.listed(device).sequence, "other" in device.versions) == (before + 1, True)

    rig.traffic.clear()
    rig.settle(HEARTBEAT)
    assert [name.rpartition("/")[2] for name, _ in rig.traffic] == ["report"]


def test_bad_reports_are_refused_and_counted(rig, device, small_gguf, caplog):
    other = rig.add_device(small_gguf)
    rig.settle(HEARTBEAT)
    old = next(payload for name, payload in rig.traffic if name == topic(device.id, Channel.REPORT))
    rig.settle(HEARTBEAT)
    rig.upstream.append((topic(device.id, Channel.REPORT), old))
    rig.settle()
    assert not rig.listed(device).refused, "a report that was only overtaken is no fault"
    rig.write(lambda session: session.execute(update(Presence).values(reported_at=now() - OVERTAKEN_WITHIN)))
    lie = replace(Envelope.decode(old).unverified(Report), counter=10**6, schemas={})
    key = device.store.key()
    bad = [
        old,
        b"junk",
        b" " * (MAX_MESSAGE_BYTES + 1),
        other.store.key().sign(lie).encode(),
        key.sign(replace(lie, device=other.id)).encode(),
        key.sign(replace(lie, sequence=2**53)).encode(),
        key.sign(FetchRequest(device.id, "0" * 64, 0, 1)).encode(),
    ]
    rig.upstream += [(topic(device.id, Channel.REPORT), message) for message in bad]
    rig.upstream += [(topic("f" * 32, Channel.REPORT), old), ("maskwire/v1/../report", old)] * 2
    rig.settle()
    assert caplog.text.count(f"{'f' * 32} is not enrolled here") == 1
    listed = rig.listed(device)
    counts = {
        "stale": 1,
        "malformed": 1,
        "sequence": 1,
        "oversized": 1,
        "signature": 1,
        "other_device": 1,
        "payload_type": 1,
    }
    assert listed.refused == {f"from_device_{code}": count for code, count in counts.items()}
    assert listed.schemas["ticket"].version == "1.0.0" and listed.in_sync


def test_a_device_can_fetch_only_what_its_state_offers(rig, device):
    rig.publish_version("unreleased", ticket("secret"))
    [(payload,)] = rig.rows(select(Device.state))
    offered = (
        rig.online_key.sign_bytes(DesiredState.payload_type, payload).unverified(DesiredState).pack.transfers[0].blob
    )
    key = device.store.key()
    for signer, fetch, answers in [
        (key, FetchRequest(device.id, offered.sha256, 0, 10), 1),
        (key, FetchRequest(device.id, offered.sha256, offered.size, 10), 0),
        (key, FetchRequest(device.id, offered.sha256, 0, MAX_CHUNK_BYTES + 1), 0),
        (key, FetchRequest(device.id, rig.client.version("unreleased").builds[0].sha256, 0, 10), 0),
        (SigningKey(), FetchRequest(device.id, offered.sha256, 0, 10), 0),
    ]:
        rig.downstream.clear()
        rig.call(rig.gateway.receive([(topic(device.id, Channel.FETCH), signer.sign(fetch).encode())], rig))
        assert len(rig.downstream) == answers, fetch


def test_after_a_restore_the_registry_continues_above_the_device_and_leaves_it_alone(rig, device):
    [backup] = rig.rows(select(Device.__table__))
    rig.deploy("ticket", ticket("a"))
    rig.deploy("ticket", ticket("a", "b"))
    reached = rig.listed(device).sequence
    rig.write(lambda session: session.execute(update(Device).values(backup._asdict())))
    rig.write(lambda session: session.execute(update(Rollout).where(Rollout.id > 1).values(state="rolled_back")))
    rig.call(rig.gateway.install())

    rig.settle(HEARTBEAT)
    listed = rig.listed(device)
    assert (listed.ahead, listed.sequence, device.versions) == (True, reached + 1, {"ticket": "1.2.0"})
    rig.client.roll_out_to_all("ticket", "1.1.0")
    rig.settle()
    assert (rig.listed(device).ahead, device.versions) == (False, {"ticket": "1.1.0"})


def test_a_gateway_that_outlives_a_restore_does_not_plan_from_what_was_lost(rig, device):
    for field in "ab":
        rig.publish_version("ticket", ticket(field))
    device.online = False
    [backup], [(revision,)] = rig.rows(select(Device.__table__)), rig.rows(select(FleetRevision.revision))
    rig.client.roll_out_to_all("ticket", "1.1.0")
    rig.settle()
    rig.write(lambda session: session.execute(update(Device).values(backup._asdict())))
    rig.write(lambda session: session.execute(update(FleetRevision).values(revision=revision)))
    rig.write(lambda session: session.execute(update(Rollout).where(Rollout.id > 1).values(state="rolled_back")))
    rig.settle()

    device.online = True
    rig.client.roll_out_to_all("ticket", "1.2.0")
    rig.settle()
    assert device.versions == {"ticket": "1.2.0"}


def test_a_device_restored_from_an_older_copy_is_heard_again(rig, device, tmp_path):
    shutil.copytree(device.store.directory, tmp_path / "copy")
    for field in "ab":
        device.restart()
        rig.deploy("ticket", ticket(field))
    device.restart()
    rig.settle()
    shutil.copytree(tmp_path / "copy", device.store.directory, dirs_exist_ok=True)
    rig.write(lambda session: session.execute(update(Presence).values(online_until=now())))
    device.restart()
    rig.step()
    rig.downstream.clear()
    assert device.versions == {"ticket": "1.0.0"}

    rig.settle(HEARTBEAT)
    listed = rig.listed(device)
    assert (device.versions, listed.online, listed.in_sync) == ({"ticket": "1.2.0"}, True, True)


def test_replayed_reports_neither_revive_a_silent_device_nor_use_up_numbers(rig, device):
    for _ in range(2):
        rig.settle(HEARTBEAT)
    old, before, device.online = sent(rig, "report")[0], rig.listed(device), False
    rig.write(lambda session: session.execute(update(Presence).values(online_until=now())))
    for _ in range(3):
        rig.upstream.append((topic(device.id, Channel.REPORT), old))
        rig.settle()
    after = rig.listed(device)
    assert (after.online, after.reported_at, after.sequence) == (False, before.reported_at, before.sequence + 1)


def test_a_device_follows_a_new_online_key_and_a_new_root(rig, device):
    root, successor, online = SigningKey.load(rig.folder / "keys" / "root.key"), SigningKey(), SigningKey()
    chain = [
        *rig.chain,
        root.sign(KeyList(2, root.public, (), successor.public)),
        successor.sign(KeyList(3, successor.public, (online.public,))),
    ]
    with pytest.raises(SetupError, match="not in key list 3"):
        rig.call(Gateway.open(rig.database, rig.online_key, chain, 60))
    rig.gateway = rig.call(Gateway.open(rig.database, online, chain, 60))
    rig.deploy("ticket", ticket("a"))
    rig.deploy("ticket", ticket("b"))
    assert (device.versions["ticket"], device.store.ledger().anchor.root) == ("1.2.0", successor.public)
    assert [len(Envelope.decode(message).keys) for message in sent(rig, "state")] == [2, 0]


def test_devices_converge_over_a_link_that_drops_repeats_reorders_and_corrupts(rig, small_gguf, monkeypatch):
    generator = random.Random(7)

    def spoil(messages):
        kept = [message for message in messages for _ in range(generator.choice([0, 1, 1, 2]))]
        for index, (name, payload) in enumerate(kept):
            if generator.random() < 0.2:
                at = generator.randrange(len(payload))
                kept[index] = name, payload[:at] + bytes([payload[at] ^ 1]) + payload[at + 1 :]
        return generator.sample(kept, len(kept))

    rig.add_vocabulary(small_gguf)
    fleet, history = [rig.add_device(small_gguf) for _ in range(3)], []
    receive, said = rig.gateway.receive, []

    def receive_spoilt(messages, outlet):
        said.extend(messages)
        return receive(spoil(messages + generator.sample(said, min(1, len(said)))), outlet)

    monkeypatch.setattr(rig.gateway, "receive", receive_spoilt)
    for turn in range(40):
        if turn % 10 == 0:
            rig.client.roll_out_to_all("ticket", rig.publish_version("ticket", ticket(f"f{turn}")))
        history += rig.downstream
        rig.downstream = spoil(rig.downstream + generator.sample(history, min(2, len(history))))
        for each in fleet:
            each.online = generator.random() < 0.8
        if turn % 3 == 0:
            generator.choice(fleet).restart()
        rig.step(20)
    monkeypatch.setattr(rig.gateway, "receive", receive)
    for each in fleet:
        each.online = True
    rig.settle(1000)
    assert {"signature", "from_device_signature"} <= {code for each in rig.client.devices() for code in each.refused}
    assert [each.versions for each in fleet] == [{"ticket": "1.3.0"}] * 3
    assert all(each.in_sync and not each.ahead for each in rig.client.devices())
