"""PostgreSQL, Mosquitto as shipped, and every service as a process: what goes wrong in the field, in turn."""

import dataclasses
import json
import shutil
import signal
import subprocess
from datetime import UTC, datetime, timedelta

import httpx
import pytest
from click.testing import CliRunner
from cryptography import x509
from msgspec.structs import replace

from device_agent.store.reader import StoreReader, read_record
from device_agent.store.records import StoredCredentials
from device_agent.store.writer import StoreWriter
from device_agent.sync.device import FORMATS
from device_agent.telemetry.status import read_status
from maskwire import Vocabulary
from maskwire.labels.examples import Example
from maskwire.protocol.definitions import MAX_MESSAGE_BYTES, Channel, sha256_hex, topic
from maskwire.protocol.messages import Admission, DesiredState, Report
from maskwire.protocol.signing import Envelope, SigningKey
from maskwire.protocol.transport import BrokerSettings
from maskwire.tokenizers.gguf import read_gguf
from maskwire_cli.main import cli
from registry.pki.certificates import CertificateAuthority, to_pem
from tests.support.fleet.bench import opens_whole
from tests.support.fleet.peer import Peer
from tests.support.servers.processes import free_port
from tests.support.servers.stack import ProductionStack, error_line
from tests.support.tickets import ticket

pytestmark = pytest.mark.slow

SIMULATED = 30


@pytest.fixture(scope="module")
def stack(tmp_path_factory, small_gguf):
    """ticket 1.0.0 to 1.4.0 are published, and the first is rolled out."""
    with ProductionStack(tmp_path_factory.mktemp("field"), heartbeat_seconds=1) as started:
        started.api = api = started.client()
        api.wait(api.add_vocabulary("small", *read_gguf(small_gguf)))
        for count in range(5):
            job = api.publish("ticket", ticket(*"abcd"[:count]))
            started.wait_until(lambda job=job: api.job(job.id).result, "the version")
        api.wait(job)
        yield started
        assert "Traceback" not in started.logs()


@pytest.fixture(autouse=True)
def first_version(stack):
    stack.api.roll_out_to_all("ticket", "1.0.0")


def command(stack, *arguments, **env):
    """A command's JSON, run in this process to save starting another."""
    result = CliRunner().invoke(cli, [*map(str, arguments), "--json"], env=stack.env | env, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def enrol(stack, folder, model):
    return folder, command(stack, "agent", "enroll", "--dir", folder, "--model", model)["device"]


def as_device(stack, folder):
    credentials = read_record(folder, StoredCredentials)
    (folder / "own.crt").write_text(credentials.admission.unverified(Admission).certificate)
    files = {"cert_file": str(folder / "own.crt"), "key_file": str(folder / "device.key")}
    return BrokerSettings(stack.broker.url, ca_text=credentials.broker_authority, **files)


def as_gateway(stack):
    names = ("url", "ca_file", "cert_file", "key_file")
    return BrokerSettings(**{name: stack.broker.settings[f"MASKWIRE_MQTT_{name.upper()}"] for name in names})


def test_on_mosquitto_a_device_can_neither_read_nor_write_anothers_topics(stack, tmp_path, small_gguf):
    (one, one_id), (two, two_id) = (enrol(stack, tmp_path / name, small_gguf) for name in ("one", "two"))
    everything, others = ["#", "maskwire/v1/+/state"], [topic(two_id, channel) for channel in Channel]
    with (
        Peer(as_gateway(stack), "watcher", ["#"]) as gateway,
        Peer(as_device(stack, two), two_id, others) as second,
    ):
        stack.wait_until(lambda: gateway.connections and second.heard, "the second device's retained state")
        # It even claims the other's client id.
        with Peer(as_device(stack, one), two_id, [*everything, *others]) as first:
            first.wait_for_connection()
            for name in (*others, topic(one_id, Channel.STATE), topic(one_id, Channel.FETCH)):
                first.publish(name, b"from one")
            second.publish(topic(two_id, Channel.FETCH), b"from two")
            for each in (two_id, one_id):
                gateway.publish(topic(each, Channel.CHUNK), b"last")
            stack.wait_until(
                lambda: all(b"last" in dict(p.heard).values() for p in (first, second)), "the last message"
            )
            stack.wait_until(lambda: b"from two" in dict(gateway.heard).values(), "the second device's message")
        assert {name for name, _ in first.heard} <= {topic(one_id, Channel.STATE), topic(one_id, Channel.CHUNK)}
        passed_on = [
            name for peer in (first, second, gateway) for name, payload in peer.heard if payload == b"from one"
        ]
        assert (passed_on, second.connections) == ([topic(one_id, Channel.FETCH)], 1)

    own = as_device(stack, one)
    for settings in (
        dataclasses.replace(own, url=as_gateway(stack).url),
        dataclasses.replace(own, cert_file=None, key_file=None, username=two_id),
    ):
        with Peer(settings, "test", everything) as peer:
            stack.wait_until(lambda peer=peer: peer.rejections, "the broker's refusal")
            assert not peer.connections


def test_bad_messages_on_the_real_broker_are_counted_and_the_version_stays(stack, tmp_path, small_gguf):
    (one, one_id), (_, two_id) = (enrol(stack, tmp_path / name, small_gguf) for name in ("one", "two"))
    states = []
    for folder, device in ((one, one_id), (tmp_path / "two", two_id)):
        with Peer(as_device(stack, folder), device, [topic(device, Channel.STATE)]) as peer:
            states.append(stack.wait_until(lambda peer=peer: peer.heard, "a state")[0][1])
            peer.publish(topic(device, Channel.REPORT), forged_report(one))
    agent = stack.start_agent(one, "--metrics-port", port := free_port())
    stack.api.roll_out_to_all("ticket", "1.1.0")
    running = stack.wait_for_version(one, "ticket", "1.1.0")
    assert 'version="1.1.0"' in httpx.get(f"http://127.0.0.1:{port}/metrics", trust_env=False).text
    old = Envelope.decode(states[0])
    unsigned = SigningKey().sign(replace(old.unverified(DesiredState), sequence=10**6)).encode()
    with Peer(as_gateway(stack), "sender", ["#"]) as sender:
        sender.wait_for_connection()
        for message in (unsigned, *states, b" " * (MAX_MESSAGE_BYTES + 1)):
            assert sender.publish(topic(one_id, Channel.STATE), message)
    expected = {"signature": 1, "stale": 1, "other_device": 1, "oversized": 1, "from_device_signature": 1}
    stack.wait_until(lambda: stack.api.device(one_id).refused == expected, "the counts")
    assert (StoreReader(one).snapshot().schemas["ticket"], agent.stop()) == (running, 0)


def forged_report(folder):
    identity = StoreReader(folder).identity()
    return SigningKey().sign(Report(identity.device, 10**6, 1, 1, identity.vocabulary, FORMATS, "0")).encode()


def test_an_expired_certificate_is_renewed_and_a_revoked_one_is_refused(stack, tmp_path, small_gguf):
    folder, device = enrol(stack, tmp_path / "device", small_gguf)
    # By the device's own clock, renewal is months away: only the broker's refusal can start it.
    with StoreWriter(folder) as store:
        held, long_ago = store.credentials(), datetime.now(UTC) - timedelta(days=400)
        expired = CertificateAuthority.load(stack.keys / "authority.pem").for_device(
            store.key().public, long_ago, timedelta(90)
        )
        admission = replace(held.admission.unverified(Admission), certificate=to_pem(expired))
        store.save(replace(held, admission=SigningKey.load(stack.keys / "online.key").sign(admission)))
    agent = stack.spawn("agent", "agent", "run", "--dir", folder, env={"PYTHONPROFILEIMPORTTIME": "1"})
    stack.wait_for_version(folder, "ticket", "1.0.0")
    assert "no link to the broker" in agent.log and "new credentials" in agent.log
    assert "import time:" in agent.log and "httpx" not in agent.log, "an idle agent has no room for the HTTP client"

    command(stack, "devices", "revoke", device[:12])
    stack.wait_until(lambda: "revoked" in [p.code for p in read_status(StoreReader(folder)).problems], "the revocation")
    assert (agent.stop(), list(opens_whole(StoreReader(folder)))) == (0, ["ticket"])
    other, other_id = enrol(stack, tmp_path / "other", small_gguf)
    command(stack, "devices", "revocations", stack.broker.folder / "revoked.crl")
    stack.broker.reload()
    with (
        Peer(as_device(stack, folder), device, ["#"]) as revoked,
        Peer(as_device(stack, other), other_id, ["#"]) as good,
    ):
        stack.wait_until(lambda: (revoked.rejections or revoked.connections) and good.connections, "both answers")
        assert not revoked.connections


def test_an_image_boots_offline_enrols_later_and_is_reset(stack, tmp_path, small_gguf):
    batch = command(stack, "enroll-token", "create", "batch-7", "--uses", 5, "--expires", "365d", "--label", "batch=7")
    image, stick = tmp_path / "image", tmp_path / "stick"
    command(stack, "image", "--dir", image, "--model", small_gguf, MASKWIRE_ENROLL_TOKEN=batch["token"])
    one, two, spoilt = (shutil.copytree(image, tmp_path / name) for name in ("one", "two", "spoilt"))
    stick.mkdir()
    booted = [command(stack, "agent", "sync", stick, "--dir", each) for each in (one, two)]
    assert [opens_whole(StoreReader(each))["ticket"][0] for each in (one, two)] == ["1.0.0", "1.0.0"]
    assert booted[0]["device"] != booted[1]["device"] and not list(stack.api.devices("batch=7"))

    stack.api.roll_out_to_all("ticket", "1.1.0")
    agent = stack.start_agent(one)
    assert stack.wait_for_version(one, "ticket", "1.1.0") and agent.stop() == 0
    assert [each.id for each in stack.api.devices("batch=7")] == [booted[0]["device"]]

    command(stack, "enroll-token", "revoke", "batch-7")
    assert command(stack, "agent", "reset", "--dir", one, "--yes")["device"] == booted[0]["device"]
    assert sorted(path.name for path in one.iterdir()) == [".gitignore", "factory", "lock"]
    agent = stack.start_agent(one)
    agent.wait_for_log("it is unknown or revoked")
    assert (
        opens_whole(StoreReader(one))["ticket"][0] == "1.0.0"
        and StoreReader(one).identity().device != booted[0]["device"]
    )
    assert agent.stop() == 0

    starter = Envelope.decode((spoilt / "factory/starter.json").read_bytes())
    forged = SigningKey().sign_bytes(starter.payload_type, starter.payload, starter.keys)
    (spoilt / "factory/starter.json").write_bytes(forged.encode())
    assert "not signed by a trusted key" in error_line(stack.attempt("agent", "run", "--dir", spoilt))


def test_a_device_that_never_has_a_network_enrols_and_syncs_by_files(stack, tmp_path, small_gguf):
    device, stick, fingerprint = tmp_path / "device", tmp_path / "stick", Vocabulary.from_gguf(small_gguf).fingerprint
    nowhere = f"http://127.0.0.1:{free_port()}"
    command(stack, "image", "--dir", device, "--vocabulary", fingerprint, "--url", nowhere)
    stick.mkdir()
    name = command(stack, "agent", "sync", stick, "--dir", device)["device"]
    assert stack.env["MASKWIRE_ENROLL_TOKEN"] not in (stick / f"{name}.report").read_text()

    states = []
    for version in ("1.2.0", "1.4.0"):
        stack.api.roll_out_to_all("ticket", version)
        assert command(stack, "devices", "sync", stick)["devices"] == {name: {"ticket": version}}
        states.append((stick / f"{name}.state").read_bytes())
        active = command(stack, "agent", "sync", stick, "--dir", device)["schemas"]["ticket"]
        assert (active["version"], active["arrival"]) == (version, "patch")
    for _ in range(2):
        command(stack, "devices", "sync", stick)
    listed = stack.api.device(name)
    assert (listed.schemas["ticket"].version, listed.in_sync, listed.online) == ("1.4.0", True, False)

    (stick / f"{name}.state").write_bytes(states[0])
    assert "is not newer" in error_line(stack.attempt("agent", "sync", stick, "--dir", device))
    (stick / "torn.report").write_text('{"format": 1, "rep')
    assert "1 of 2 reports" in error_line(stack.attempt("devices", "sync", stick))
    assert opens_whole(StoreReader(device))["ticket"][0] == "1.4.0"

    (stick / "torn.report").unlink()
    examples = [Example(sha256_hex(b"%d" % number), {}) for number in range(300)]  # too many to ride in the state
    stack.api.wait(stack.api.publish("taught", {"properties": {"a": {"type": "string"}}}, examples=examples))
    stack.api.roll_out_to_all("taught", "1.0.0")
    command(stack, "devices", "sync", stick)
    command(stack, "agent", "sync", stick, "--dir", device)
    assert list(StoreReader(device).snapshot().schemas["taught"].examples()) == examples


def test_a_fleet_converges_through_kills_a_lost_broker_a_rotation_and_a_restore(stack, tmp_path, small_gguf):
    api, url = stack.api, stack.server_env["MASKWIRE_DATABASE_URL"]
    token = api.create_enrolment_token("simulated", uses=SIMULATED + 1, labels={"fleet": "simulated"}).token
    stack.env["MASKWIRE_ENROLL_TOKEN"], usual = token, stack.env["MASKWIRE_ENROLL_TOKEN"]
    options = "--devices", SIMULATED, "--model", small_gguf, "--break", "ticket@1.2.0", "--json"
    # As from the shell that started the gateway, whose certificate is not for devices.
    simulator = stack.spawn("simulate", "simulate", *options, env=stack.env | stack.gateway_env)

    def wait_for_all(version, count=SIMULATED, ahead=False):
        def check():
            listed = list(api.devices("fleet=simulated"))
            found = [(d.schemas["ticket"].version, d.ahead, d.in_sync) for d in listed if d.schemas and d.online]
            return found == [(version, ahead, True)] * count

        stack.wait_until(check, f"{count} devices on {version}")

    wait_for_all("1.0.0")
    api.roll_out_to_all("ticket", "1.2.0")
    stack.wait_until(lambda: api.rollout("ticket").devices.failed == SIMULATED, "the broken version to fail")
    api.roll_back("ticket")
    wait_for_all("1.0.0")
    tools = stack.postgres._programs
    subprocess.run([tools / "pg_dump", "--clean", "--file", tmp_path / "backup.sql", url], check=True)

    # The worker dies with the patch unmade, the gateway while it waits for it, and the broker with them.
    stack.services["worker"].popen.send_signal(signal.SIGSTOP)
    api.roll_out_to_all("ticket", "1.3.0")
    waiting = [tools / "psql", "-Atc", "SELECT 1 FROM encodings WHERE NOT finished", url]
    stack.wait_until(lambda: subprocess.run(waiting, capture_output=True).stdout, "the order for the patch")
    for process in (*(stack.services[name] for name in ("worker", "gateway")), stack.broker):
        process.kill()
    for which in ("online", "root"):
        command(stack, "server", "keys", "rotate", which, "--dir", stack.keys)
    stack.broker.start()
    for name in ("gateway", "worker"):
        stack.start_service(name)
    late, late_id = enrol(stack, tmp_path / "late", small_gguf)
    stack.env["MASKWIRE_ENROLL_TOKEN"] = usual
    stack.start_agent(late)
    wait_for_all("1.3.0", SIMULATED + 1)

    # The backup knows neither that rollout, nor the new keys, nor the late device. No service is restarted.
    restore = [tools / "psql", "--quiet", "--single-transaction", "--set=ON_ERROR_STOP=1", url]
    stack.postgres.stop()
    stack.postgres.start()
    stack.wait_until(
        lambda: not subprocess.run([*restore, "--file", tmp_path / "backup.sql"], capture_output=True).returncode,
        "the restore",
    )
    stack.wait_until(lambda: not stack.attempt("devices").returncode, "the API")
    wait_for_all("1.3.0", SIMULATED + 1, ahead=True)
    api.roll_out_to_all("ticket", "1.4.0")
    wait_for_all("1.4.0", SIMULATED + 1)
    # The restore lost the record of the certificate that the late device uses.
    in_use = x509.load_pem_x509_certificate((late / "device.crt").read_bytes())
    command(stack, "devices", "revoke", late_id)
    command(stack, "devices", "revocations", tmp_path / "revoked.crl")
    listed = x509.load_pem_x509_crl((tmp_path / "revoked.crl").read_bytes())
    assert listed.get_revoked_certificate_by_serial_number(in_use.serial_number) is not None
    assert simulator.stop() == 0
    census = json.loads(simulator.log[simulator.log.index("{\n") :])
    census["schemas"].pop("taught", None)  # another test of this stack rolls it out to every device
    assert (census["connected"], census["schemas"]) == (SIMULATED, {"ticket": {"1.4.0": SIMULATED}})
