"""From a device's counters to metrics, drift advice and the commands; and from decisions to webhooks."""

import base64
import json
import threading
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
import pytest
from click.testing import CliRunner
from msgspec.structs import replace
from prometheus_client.parser import text_string_to_metric_families
from sqlalchemy import update
from standardwebhooks import Webhook as Verifier

from device_agent.store.spool import Spool
from device_agent.telemetry import metrics
from maskwire.errors import MaskwireError
from maskwire.resources.rollouts import RolloutRequest
from maskwire_cli.commands import drift, quality, rollout
from registry import app
from registry.api import requests
from registry.db import retention
from registry.db.tables.base import now
from registry.db.tables.rollouts import FieldTotal, RolloutDecision, RolloutRecord
from registry.db.tables.usage import DailyUsage, DeviceUsage
from registry.errors import SetupError
from registry.rollouts.webhooks import RolloutWebhook, WebhookSender
from tests.support.fleet.registry import shared_rig
from tests.support.servers.processes import free_port
from tests.support.tickets import ticket

SCHEMA = ticket("urgent") | {"x-maskwire": {"privacy": {"report_values": ["/quantity"]}}}


@pytest.fixture(scope="module")
def rig(tmp_path_factory, small_gguf):
    folder = tmp_path_factory.mktemp("monitoring")
    with shared_rig(folder / "registry.db", folder) as started:
        started.add_vocabulary(small_gguf)
        started.add_device(small_gguf)
        started.deploy("工单", SCHEMA)
        yield started


def count(rig, counters, fields=None):
    [device] = rig.devices.values()
    with Spool(device.store.directory) as spool:
        spool.add("工单", "1.0.0", counters, fields)
    return device


def samples(text):
    families = text_string_to_metric_families(text)
    return {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}


def run(rig, command, *arguments):
    env = {"MASKWIRE_URL": rig.url, "MASKWIRE_TOKEN": rig.admin_token}
    return CliRunner().invoke(command.command, list(map(str, arguments)), env=env, catch_exceptions=False)


def test_counts_made_offline_arrive_once_and_show_in_metrics_on_both_sides(rig):
    device = count(rig, {"tokens": 30, "latency_ms": 900, "latency_ms_le_100": 1, "latency_ms_le_1000": 1})
    device.online = False
    rig.settle(60)
    count(rig, {"tokens": 12})
    with metrics.serve_metrics(device.store, port := free_port()):
        local = samples(httpx.get(f"http://127.0.0.1:{port}/metrics", trust_env=False).text)
    assert local["maskwire_device_tokens_total", "工单", "1.0.0"] == 42
    device.online = True
    rig.settle(60)
    rig.upstream += [message for message in rig.traffic if message[0].endswith("/report")]
    rig.settle(60)

    answer = rig.http.get("/metrics")
    assert answer.headers["content-type"].startswith("text/plain; version=0.0.4")
    found = samples(answer.text)
    assert found["maskwire_fleet_tokens_total", "工单", "1.0.0"] == 42
    buckets = [found["maskwire_fleet_generation_seconds_bucket", le, "工单", "1.0.0"] for le in ("0.05", "0.5", "+Inf")]
    assert (buckets, found["maskwire_fleet_generation_seconds_sum", "工单", "1.0.0"]) == ([0, 1, 2], 0.9)
    assert found["maskwire_devices", "online"] == found["maskwire_version_devices", "工单", "1.0.0"] == 1
    assert found["maskwire_gateway_messages_total", "report"] >= 4
    assert httpx.get(f"{rig.url}/metrics", trust_env=False).status_code == 401


def test_quality_is_shown_by_version_model_and_day_until_retention_removes_it(rig):
    [device] = rig.devices.values()
    identity = device.core.identity

    def work(model, **counters):
        """The counts leave in the same report as the next change of model."""
        device.core.set_identity(replace(identity, model_file=replace(identity.model_file, sha256=model * 64)))
        rig.settle()
        with Spool(device.store.directory) as spool:
            spool.add("scored", "1.0.0", {"generations": 100, "quality_scores": 10, **counters})

    rig.deploy("scored", ticket())
    assert "no device has reported a document" in run(rig, quality, "scored").stdout
    work("a", quality_sum=9500, latency_ms=80_000)
    work("b", quality_sum=2000, calls=125, errors=25, needs_review=30, fields=400, fields_null=100, fields_flagged=40)
    device.core.set_identity(identity)
    rig.settle(60)
    earlier = (now() - timedelta(30)).date()
    rig.write(lambda session: session.execute(update(DailyUsage).filter_by(model="a" * 64).values(day=str(earlier))))

    new, old = rig.client.quality("scored", "1.0.0", 40).days
    assert (old.model, old.day, old.score, old.latency_ms, old.errors) == ("a" * 64, earlier, 0.95, 800, None)
    assert (new.documents, new.errors, new.needs_review, new.flagged_fields, new.null_fields) == (
        100,
        0.2,
        0.3,
        0.1,
        0.25,
    )
    lines = [" ".join(line.split()) for line in run(rig, quality, "scored").stdout.splitlines()]
    assert lines[3:5] == ["1.0.0 bbbbbbbbbbbb 100 20.0% 30.0% 10.0% 25.0% 0.20 (10) -", ""]
    for query, status in (("days=0", 400), ("days=x", 400), ("days=99999999999", 400), ("version=9.0.0", 404)):
        assert rig.http.get(f"/v1/schemas/scored/quality?{query}").status_code == status

    rig.call(retention.sweep(rig.database, now() + timedelta(70)))
    assert [row.score for row in rig.client.quality("scored", days=40).totals] == [0.2] and rig.count(DeviceUsage)
    rig.call(retention.sweep(rig.database, now() + timedelta(92)))
    assert rig.count(DailyUsage) == rig.count(DeviceUsage) == 0
    assert samples(rig.http.get("/metrics").text)["maskwire_fleet_generations_total", "scored", "1.0.0"] == 200


def test_requests_are_counted_by_route_and_never_by_what_a_caller_wrote(rig):
    async def ask():
        transport = httpx.ASGITransport(requests.with_request_log(app.create_app(rig.database, "mqtt://127.0.0.1:1")))
        async with httpx.AsyncClient(transport=transport, base_url=rig.url, headers=rig.http.headers) as client:
            await client.get("/v1/schemas/secret-name/pins")
            await client.get("/secret-path")
            return (await client.get("/metrics")).text

    text = rig.call(ask())
    assert "secret-" not in text
    assert samples(text)["maskwire_http_requests_total", "GET", "/v1/schemas/{name}/pins", "404"] == 1


def test_drift_writes_a_schema_that_publishes_and_keeps_only_values_that_opted_in(rig, tmp_path):
    assert "no device has reported a document yet" in run(rig, drift, "工单").stdout
    count(rig, {"generations": 7})
    rig.settle(60)
    assert "reported 7 documents, but no counts for their fields" in run(rig, drift, "工单").stdout
    fields = {
        "/name": {"seen": 100, "at_cap": 40, '="张三"': 100},
        "/action": {"seen": 100, "forced": 55},
        "/quantity": {"seen": 100, "=1": 97, "=2": 3},
        "/urgent": {"seen": 100, "compared": 99, "repeated": 99},
        "/phone": {"seen": 49, "forced": 49},
    }
    count(rig, {"generations": 100}, fields)
    rig.settle(60)
    assert rig.count(FieldTotal, FieldTotal.counter.contains("张三")) == 0
    advice = {(each.field, each.kind): each.change for each in rig.client.drift("工单").advice}
    assert advice == {
        ("/action", "forced"): 'enum gains "other"',
        ("/name", "at_cap"): "maxLength 40 → 80",
        ("/quantity", "constant"): "default 1",
        ("/urgent", "constant"): None,
    }
    file = tmp_path / "ticket.json"
    file.write_text(json.dumps(SCHEMA | {"title": "edited since"}))
    with pytest.raises(MaskwireError, match="is not overwritten"):
        run(rig, drift, "工单", "-o", file)
    file.write_text(written := json.dumps(SCHEMA))
    assert '+      "maxLength": 80,' in run(rig, drift, "工单", "-o", file).stdout
    assert file.read_text().startswith(written[: written.index('"maxLength": 40')] + '"maxLength": 80')
    assert rig.publish_version("工单", json.loads(file.read_bytes()), "2.0.0") == "2.0.0"


def test_the_commands_start_and_steer_a_rollout(rig):
    rig.deploy("cli", ticket())
    plan = ("cli", rig.publish_version("cli", ticket("a")), "--stages", "shadow:50,2.5%,100", "--gate", "budget=5%")
    assert "2.5%  1 device, 1 online" in run(rig, rollout, "preview", *plan).stdout
    started = json.loads(
        run(rig, rollout, "start", *plan, "--soak", "5s", "--gate", "min_documents=7", "--json").stdout
    )
    assert (started["state"], started["soak_seconds"]) == ("running", 5)
    rig.settle()
    assert "shadow: inconclusive: 0 of the 7 documents" in run(rig, rollout, "status", "cli").stdout
    assert "this stage's soak end" in run(rig, rollout, "status", "cli").stdout
    assert "running in stage 2 of 3" in run(rig, rollout, "promote", "cli").stdout
    assert "paused by admin: lunch" in run(rig, rollout, "pause", "cli", "--reason", "lunch").stdout
    assert run(rig, rollout, "status", "cli", "--wait").exit_code == 1
    assert run(rig, rollout, "promote", "cli", "--all").stdout.startswith("cli 1.1.0: done")
    assert "with site=a|b" in run(rig, rollout, "pin", "cli", "1.0.0", "--label", "site=b", "--label", "site=a").stdout
    with pytest.raises(MaskwireError, match="not a gate setting"):
        run(rig, rollout, "start", *plan, "--gate", "speed=1")


def test_waiting_for_a_rollout_to_all_fails_if_a_device_did(rig):
    rig.deploy("blunt", ticket())
    assert run(rig, rollout, "status", "blunt", "--wait").exit_code == 0
    rig.write(lambda session: session.execute(update(RolloutRecord).filter_by(subject="blunt").values(answer="failed")))
    assert run(rig, rollout, "status", "blunt", "--wait").exit_code == 1


def test_webhooks_are_signed_retried_and_kept_in_order(rig, monkeypatch):
    received, statuses = [], [500]

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append((self.rfile.read(int(self.headers["content-length"])), dict(self.headers)))
            self.send_response(statuses.pop() if statuses else 204)
            self.end_headers()

    rig.deploy("hooked", ticket())
    rig.write(lambda session: session.execute(update(RolloutDecision).values(announce_at=None)))
    started = rig.client.roll_out("hooked", RolloutRequest(rig.publish_version("hooked", ticket("a"))))
    rig.client.steer(started.id, "abort", "不对")
    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.02}, daemon=True).start()
        monkeypatch.setenv("MASKWIRE_ROLLOUT_WEBHOOK_URL", f"http://127.0.0.1:{server.server_port}/hook")
        monkeypatch.setenv("MASKWIRE_ROLLOUT_WEBHOOK_SECRET", "short")
        with pytest.raises(SetupError, match="at least 24 random bytes"):
            RolloutWebhook.from_environment()
        monkeypatch.setenv(
            "MASKWIRE_ROLLOUT_WEBHOOK_SECRET", secret := "whsec_" + base64.b64encode(bytes(range(33))).decode()
        )
        announcer = WebhookSender(rig.database, RolloutWebhook.from_environment())
        assert rig.call(announcer.send_next())
        retry = update(RolloutDecision).where(RolloutDecision.announce_at.is_not(None)).values(announce_at=now())
        rig.write(lambda session: session.execute(retry))
        assert [rig.call(announcer.send_next()) for _ in range(3)] == [True, True, False]
        server.shutdown()
    events = [Verifier(secret).verify(body, headers) for body, headers in received]
    assert [event["type"] for event in events] == ["rollout.started", "rollout.started", "rollout.aborted"]
    assert received[0][1]["webhook-id"] == received[1][1]["webhook-id"] != received[2][1]["webhook-id"]
    assert (
        events[2]["data"].items() >= {"name": "hooked", "state": "aborted", "reason": "aborted by admin: 不对"}.items()
    )
