"""Enrolment tokens, labels, proofs, revocation, readmission, rotation and mixed fleets, with real devices on a rig."""

import asyncio
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import httpx
import pytest
from msgspec.structs import replace
from sqlalchemy import delete, select, update

from device_agent.sync import device as device_module
from device_agent.sync.agent import Agent
from device_agent.sync.device import FORMATS
from device_agent.sync.models.sources import StoredModels
from maskwire.client import Client, RegistryError
from maskwire.client import device_client as device_client
from maskwire.client.device_client import DeviceClient, DeviceProofAuth
from maskwire.protocol.definitions import sha256_hex
from maskwire.protocol.messages import EnrolmentRequest, Formats, KeyList
from maskwire.protocol.signing import KeyFileError, SigningKey, enrolment_tag
from registry.db.tables.access import AccessToken, AuditEntry
from registry.db.tables.base import now
from registry.db.tables.enrolment import DeviceAdmission
from registry.db.tables.fleet import Build, Device, StoredVocabulary
from registry.errors import SetupError
from registry.gateway.admissions import AdmissionSettings
from registry.gateway.handlers import Gateway
from registry.pki import keys
from registry.planning import attachments
from tests.support.fleet.registry import problem, shared_rig
from tests.support.models import small_vocabulary_gguf
from tests.support.tickets import ticket

HEARTBEAT = 61


@pytest.fixture(scope="module")
def shared(tmp_path_factory, postgres, small_gguf):
    with shared_rig(postgres.empty_database(), tmp_path_factory.mktemp("devices")) as started:
        started.add_vocabulary(small_gguf)
        started.deploy("ticket", ticket())
        yield started


@pytest.fixture
def rig(shared):
    """Earlier tests' devices are switched off."""
    shared.devices.clear()
    return shared


@pytest.fixture
def device(rig, small_gguf):
    added = rig.add_device(small_gguf)
    added.renew()
    rig.settle()
    assert "ticket" in added.versions
    return added


def enrol_key(rig, token, key):
    request = EnrolmentRequest(
        key.public, enrolment_tag(sha256_hex(token.encode()), key.public), "till", "a" * 64, FORMATS
    )
    with Client(rig.url, token) as client:
        try:
            return client.enrol(key.sign(request)).device
        except RegistryError as error:
            return error


def actions(rig, subject):
    return [action for (action,) in rig.rows(select(AuditEntry.action).filter_by(subject=subject).order_by("id"))]


def forget(rig, device):
    """As a restore from before its enrolment does."""
    [(number,)] = rig.rows(select(Device.number).filter_by(id=device.id))
    for table in ("nonces", "admissions", "deployments", "presence", "rollout_records"):
        rows = Device.metadata.tables[table]
        rig.write(lambda session, rows=rows: session.execute(delete(rows).where(rows.c.device_number == number)))
    rig.write(lambda session: session.execute(delete(Device).filter_by(number=number)))


def test_a_token_enrols_only_as_many_as_it_says_even_at_once_and_only_until_it_ends(rig):
    token = rig.client.create_enrolment_token("three", uses=3, labels={"site": "北京 <b>"}).token
    keys_tried = [SigningKey() for _ in range(8)]
    with ThreadPoolExecutor(8) as pool:
        outcomes = list(pool.map(lambda key: enrol_key(rig, token, key), keys_tried))
    enrolled = {each: key for each, key in zip(outcomes, keys_tried, strict=True) if isinstance(each, str)}
    assert len(enrolled) == 3 and sum("used up" in str(each) for each in outcomes) == 5
    assert {each.id for each in rig.client.devices("site=北京 <b>")} == set(enrolled)
    again, key = enrolled.popitem()
    assert enrol_key(rig, token, key) == again
    assert [each.uses for each in rig.client.enrolment_tokens() if each.name == "three"] == [3]

    expired, revoked = (rig.client.create_enrolment_token(name).token for name in ("expired", "revoked"))
    rig.write(lambda session: session.execute(update(AccessToken).filter_by(name="expired").values(expires_at=now())))
    rig.client.revoke_enrolment_token("revoked")
    assert "expired" in str(enrol_key(rig, expired, SigningKey()))
    assert "revoked" in str(enrol_key(rig, revoked, SigningKey()))
    assert actions(rig, "revoked") == ["token.create", "token.terms", "token.revoke"]


def test_operators_edit_labels_but_not_the_automatic_ones(rig, device, small_gguf):
    automatic = {"agent": device_module.agent_version(), "model": sha256_hex(small_gguf.read_bytes())}
    assert rig.client.label_device(device.id[:8], {"ring": "1", "site": "x"}).labels == automatic | {
        "ring": "1",
        "site": "x",
    }
    rig.client.label_device(device.id, {"site": None})
    rig.settle(HEARTBEAT)
    assert [each.labels for each in rig.client.devices("ring=1")] == [automatic | {"ring": "1"}]
    for labels, reason in [
        ({"model": "mine"}, "cannot be edited"),
        ({"agent": None}, "cannot be edited"),
        ({'a"b': "1"}, "labels"),
        ({f"k{n}": "v" for n in range(32)}, "at most 32"),
    ]:
        with pytest.raises(RegistryError, match=reason):
            rig.client.label_device(device.id, labels)
    assert actions(rig, device.id) == ["device.enrol", "device.label", "device.label"]


def test_a_proof_serves_once_for_one_request_and_a_wrong_clock_is_no_bar(rig, device, monkeypatch):
    path, proof = "/v1/device/credentials", DeviceProofAuth(device.store.key())

    def ask(header, target=path, body=b""):
        return rig.http.request("GET", target, content=body, headers={"Authorization": header})

    header = proof.header("GET", path, b"")
    assert "another request" in problem(ask(header, f"{path}?x=1"), 401)
    assert "another body" in problem(ask(header, body=b"{}"), 401)
    assert ask(header).status_code == 200
    assert "used before" in problem(ask(header), 401)
    assert "another request" in problem(ask(proof.header("POST", path, b"")), 401)
    assert "not enrolled" in problem(ask(DeviceProofAuth(SigningKey()).header("GET", path, b"")), 401)
    with monkeypatch.context() as patch:
        patch.setattr(device_client, "device_id", lambda public_key: device.id)
        assert "not signed by" in problem(ask(DeviceProofAuth(SigningKey()).header("GET", path, b"")), 401)

    for date in (0, time.time() + 10**9):
        monkeypatch.setattr(device_client, "time", type("Clock", (), {"time": lambda date=date: date}))
        assert "from the registry's time" in problem(ask(proof.header("GET", path, b"")), 401)
        response = httpx.get(rig.url + path, auth=DeviceProofAuth(device.store.key()), trust_env=False)
        assert response.json()["admission"]


def test_a_device_revoked_while_offline_is_told_so_keeps_its_schemas_and_gets_no_more(rig, small_gguf):
    token = rig.client.create_enrolment_token("batch", uses=3).token
    one, two, forgotten = (rig.add_device(small_gguf, token=token) for _ in range(3))
    forgotten.renew()
    rig.settle()
    held, one.online = one.versions, False
    forget(rig, forgotten)
    rig.client.revoke_device(one.id)
    rig.client.revoke_enrolment_token("batch", devices=True)
    rig.deploy("secret", ticket("a"))
    one.online = True
    for _ in range(3):
        rig.settle(HEARTBEAT)
    for each in (one, two):
        assert (each.versions, [p.code for p in each.core.state.lacking]) == (held, ["revoked"])
        listed = rig.listed(each)
        assert listed.revoked_at and listed.refused["from_device_revoked"] and not listed.online
        with DeviceClient(rig.url, each.store.key()) as client, pytest.raises(RegistryError, match="was revoked"):
            client.credentials()
        assert "was revoked" in str(enrol_key(rig, rig.enrol_token, each.store.key()))
    assert forgotten.id not in {each.id for each in rig.client.devices()}
    # Earlier tests enrolled devices with an unknown vocabulary. No rollout is sent to those.
    can_take_it = Device.revoked_at.is_(None) & Device.vocabulary.in_(select(StoredVocabulary.fingerprint))
    assert rig.client.rollout("secret").devices.total == rig.count(Device, can_take_it)


@pytest.mark.parametrize("way", ["broker", "http"])
def test_a_device_that_a_restore_forgot_is_readmitted_with_its_labels(rig, small_gguf, way):
    token = rig.client.create_enrolment_token(f"by-{way}", labels={"way": way}).token
    device = rig.add_device(small_gguf, token=token)
    device.renew()
    rig.settle()
    forget(rig, device)
    if way == "http":
        device.renew()
    for _ in range(2):
        rig.settle(HEARTBEAT)
    listed = rig.listed(device)
    assert (listed.labels["way"], listed.in_sync, listed.ahead) == (way, True, False)
    forged = SigningKey().sign_bytes(device.core.credentials.admission.payload_type, b"{}")
    assert "not signed by" in problem(rig.http.post("/v1/readmissions", content=forged.encode()), 400)


def test_admissions_are_signed_again_when_due(rig, device):
    first = device.core.credentials
    device.renew()
    assert device.core.credentials == first
    rig.write(lambda session: session.execute(update(DeviceAdmission).values(due_at=now() - timedelta(days=400))))
    device.renew()
    assert device.store.credentials() == device.core.credentials != first


def test_a_device_follows_a_broker_that_moves_only_if_the_new_address_is_signed(rig, device):
    enrolled = device.core.identity.broker
    device.core.take_credentials(device.core.credentials, (), "mqtt://127.0.0.1:2")
    assert device.core.identity.broker == enrolled
    moved = AdmissionSettings(broker="mqtts://127.0.0.1:3")
    rig.gateway = rig.call(Gateway.open(rig.database, rig.online_key, rig.chain, 60, moved))
    device.renew()
    rig.settle()
    assert device.store.identity().broker == moved.broker


def test_a_device_says_why_it_does_not_follow_an_unsigned_move(device):
    device.store.save(replace(device.store.identity(), broker="mqtt://127.0.0.1:2"))

    async def renew():
        agent = Agent(device.store, StoredModels(device.store.models))
        await agent._renew()
        agent.device.advance(0.0)

    asyncio.run(renew())
    [found] = device.store.ledger().problems
    assert "broker mqtt://127.0.0.1:1, but no gateway has signed" in found.detail


def test_each_vocabulary_and_each_agent_gets_what_it_can_read_and_a_failed_build_holds_back_its_own(
    rig, small_gguf, tmp_path, monkeypatch
):
    other_model = small_vocabulary_gguf(tmp_path / "other.gguf", ["zebra"])
    other_vocabulary = rig.add_vocabulary(other_model).result.vocabulary
    usual, other = rig.add_device(small_gguf), rig.add_device(other_model)
    rig.deploy("mixed", ticket())
    assert usual.active("mixed").artifact != other.active("mixed").artifact

    [(vocabulary,)] = rig.rows(select(StoredVocabulary.id).filter_by(fingerprint=other_vocabulary))
    rig.publish_version("mixed", ticket("a"))
    failed = update(Build).filter_by(version_id=rig.client.version("mixed").id, vocabulary_id=vocabulary)
    rig.write(lambda session: session.execute(failed.values(state="failed", sha256=None, error="too big")))
    rig.write(lambda session: attachments.attach(session, vocabulary, "map:x", b"a map", zlib.compress(b"a map")))
    rig.client.roll_out_to_all("mixed", "1.1.0")
    rig.settle()
    assert (usual.versions["mixed"], other.versions["mixed"]) == ("1.1.0", "1.0.0")
    assert [each.detail for each in rig.listed(other).problems] == ["mixed 1.1.0 failed to build: too big"]
    assert usual.store.snapshot().attachments == {}
    assert other.store.snapshot().attachments["map:x"].read_bytes() == b"a map"

    # 1.2.0 exists only in a newer format, which the device reads once its agent is upgraded.
    rig.publish_version("mixed", ticket("a", "b"))
    newer = update(Build).filter_by(version_id=rig.client.version("mixed").id).values(format=99)
    rig.write(lambda session: session.execute(newer))
    rig.client.roll_out_to_all("mixed", "1.2.0")
    rig.settle()
    assert (usual.versions["mixed"], rig.listed(usual).problems[0].code) == ("1.1.0", "unreadable_format")
    monkeypatch.setattr(device_module, "FORMATS", Formats((*FORMATS.artifact, 99), FORMATS.pack))
    rig.settle()
    assert (usual.versions["mixed"], rig.listed(usual).problems) == ("1.2.0", [])


def test_devices_follow_rotations_whether_or_not_they_were_online(rig, device, small_gguf):
    folder, away = rig.folder / "keys", rig.add_device(small_gguf)
    rig.settle()
    away.online, retired, first_root = False, rig.gateway, device.core.anchor.root
    for name in (keys.ONLINE_KEY, keys.ROOT_KEY, keys.ONLINE_KEY):
        keys.rotate(folder, name)
    chain = keys.read_chain(folder / keys.KEY_LISTS)
    rig.gateway = rig.call(Gateway.open(rig.database, SigningKey.load(folder / keys.ONLINE_KEY), chain, 60))
    with pytest.raises(SetupError, match="not in key list 5"):
        rig.call(retired.sign_due())

    # Nothing is rolled out, and still each learns that the old key has ended.
    rig.call(rig.gateway.resend_unanswered(rig))
    rig.settle()
    assert (device.core.anchor.number, away.core.anchor.number) == (5, 1)
    away.online = True
    rig.settle(HEARTBEAT)
    late = rig.add_device(small_gguf)
    rig.deploy("rotated", ticket())
    for each in (device, away, late):
        each.renew()
        assert each.store.ledger().anchor.root == SigningKey.load(folder / keys.ROOT_KEY).public != first_root
        assert "rotated" in each.versions and rig.listed(each).key_list == 5


@pytest.mark.parametrize("name", [keys.ONLINE_KEY, keys.ROOT_KEY])
def test_a_rotation_that_was_cut_short_is_finished_by_the_next(name, tmp_path, monkeypatch):
    keys.create(tmp_path)
    real = keys.write_atomically
    for listed in (False, True):
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            patch.setattr(keys, "write_atomically", lambda *file, listed=listed: (listed and real(*file), 1 / 0))
            keys.rotate(tmp_path, name)
        newest = keys.rotate(tmp_path, name)
        assert keys.read_chain(tmp_path / keys.KEY_LISTS)[-1].unverified(KeyList) == newest
        held = [SigningKey.load(tmp_path / each).public for each in (keys.ROOT_KEY, keys.ONLINE_KEY)]
        assert held == [newest.root, *newest.online]
    assert newest.number == (3 if name == keys.ONLINE_KEY else 5)
    SigningKey().save(tmp_path / keys.ROOT_KEY)
    with pytest.raises(KeyFileError, match="is not the root"):
        keys.rotate(tmp_path, name)
