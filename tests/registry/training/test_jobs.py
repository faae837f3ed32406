"""Training jobs, with a trainer whose adapters have no weights."""

import json
import time
from datetime import timedelta

import msgspec
import pytest
from sqlalchemy import select, update

from maskwire import MaskwireError
from maskwire.client import Client, PublishRefused, RegistryError
from maskwire.protocol.messages import Blob
from maskwire.resources.training import UnlabelledText
from maskwire.resources.uplink import ReportedCase
from registry.db import retention
from registry.db.tables.base import now
from registry.db.tables.training import Trainer, TrainingJob
from registry.db.tables.uplink import ReviewCase
from registry.review.rows import DELETED, text_hash
from registry.training import service
from tests.support.fleet.model_worker import order, order_cases
from tests.support.fleet.teams import Team
from tests.support.fleet.trainer import BASE, EmptyTrainer
from tests.support.fleet.visitor import Visitor, text_of
from tests.support.servers.endpoints import Endpoint, chat_reply

TEXTS = [each.text for each in order_cases(3)]
only_sqlite = pytest.mark.parametrize("location", ["sqlite"], indirect=True)


@pytest.fixture(autouse=True)
def quick_progress(monkeypatch):
    monkeypatch.setattr(service, "PROGRESS_SECONDS", 0.02)


def publish(rig, schema=None, name="order", **changes):
    return rig.finish(rig.client.publish(name, schema or order(), **changes)).result.version


def review(rig, text, state, kind="corrected"):
    report = msgspec.json.encode(ReportedCase(kind, text, "0" * 64, 0.5))
    facts = {"source": "0" * 64, "text_hash": text_hash(text), "wording_hash": text_hash(text), "confidence": 0.5}
    row = ReviewCase(schema_id=1, kind=kind, state=state, report=report, document=b"{}", version="1.0.0", **facts)
    row.device = "d" * 32
    rig.write(lambda session: session.merge(row))


def until(check):
    deadline = time.monotonic() + 60
    while not check():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_a_job_trains_on_examples_and_accepted_cases_and_publishes_without_deploying(rig):
    publish(rig, examples=order_cases(3))
    for text, state in [("nothing today", "accepted"), ("unseen", "waiting"), (TEXTS[0], DELETED)]:
        review(rig, text, state)
    review(rig, "open the vault", "confirmed", "stopped")
    trainer, job = EmptyTrainer(rig), rig.client.train("order")
    assert (job.state, job.base, job.version) == ("queued", "tiny", "1.0.0")
    trainer.work()
    job = rig.client.training("order", job.id)
    assert (job.state, job.published, job.adapter.report.f1) == ("succeeded", "1.0.1", 0.9)
    assert (trainer.texts(), trainer.tasks[0].stopped) == ([*TEXTS[1:], "nothing today"], ["open the vault"])
    assert [each.text for each in rig.client.examples("order")] == trainer.texts()
    version = rig.client.version("order")
    assert (version.published_by, [each.base for each in version.adapters]) == ("admin", [BASE])
    assert rig.client.schema("order").rolled_out is None
    assert rig.count(ReviewCase, ReviewCase.state == "published") == 1
    assert [each.action for each in rig.client.audit_log()][:2] == ["version.publish", "training.start"]
    trainer.announce()
    assert list((rig.folder / "training").iterdir()) == []

    review(rig, TEXTS[1], DELETED)
    publish(rig, order("Other words."))
    assert rig.client.version("order").adapters == []
    with pytest.raises(PublishRefused, match="has learned a case that was deleted"):
        publish(rig, order("Other words."), adapter=rig.client.blob(Blob(job.adapter.sha256, job.adapter.size)))
    rig.call(retention.sweep(rig.database, now() + timedelta(365)))
    assert rig.count(TrainingJob) == 0


@only_sqlite
@pytest.mark.slow
def test_what_cannot_work_is_refused_at_once(rig):
    def refused(cause, *arguments, client=rig.client, **options):
        with pytest.raises(RegistryError, match=cause):
            client.train("order", *arguments, **options)

    publish(rig)
    refused("no trainer is running")
    trainer = EmptyTrainer(rig)
    refused("has no examples")
    publish(rig, examples=order_cases(3))
    refused("train that, not 1.0.0", "1.0.0")
    for base in ("/etc", "someone/else", "tiny/../large"):
        refused("name one of tiny, large", base=base)
    refused("no trainer has a cloud endpoint", write_examples=5)
    with Client(rig.url, rig.client.create_token("viewer", "reader").token) as reader:
        refused("author", client=reader)
    job = rig.client.train("order", base="large")
    refused(f"already being trained, in job {job.id}")
    trainer.error = MaskwireError("too few examples")
    trainer.work()
    job = rig.client.training("order", job.id)
    assert (job.state, job.error, rig.client.schema("order").latest) == ("failed", "too few examples", "1.0.1")


@only_sqlite
@pytest.mark.slow
def test_a_job_shows_progress_delays_no_publish_and_can_be_cancelled(rig):
    publish(rig, examples=order_cases(3))
    trainer, job = EmptyTrainer(rig), rig.client.train("order")
    turn = trainer.begin()
    until(lambda: rig.client.training("order", job.id).done == 1)
    assert publish(rig, name="other") == "1.0.0"
    with Visitor(rig.url, rig.admin_token) as browser:
        assert "Training: 50%" in browser.read("schemas/order/training")
        browser.send_form("schemas/order/training/cancellation", job=job.id)
        assert turn.result(60) and rig.client.training("order", job.id).state == "cancelled"
        trainer.announce()
        assert "at most 2,000" in text_of(browser.send_form("schemas/order/training", write_examples=2001), 400)
        browser.send_form("schemas/order/training", version="1.0.0", base="large")
        trainer.go.set()
        trainer.work()
        assert "Published as 1.0.1 F1 is 0.90 on 4 held-out examples" in browser.read("schemas/order/training")


@pytest.mark.parametrize("location", ["postgresql"], indirect=True)
@pytest.mark.slow
def test_another_trainer_resumes_with_the_same_input_and_the_first_stores_nothing(rig):
    publish(rig, examples=order_cases(3))
    first, second, job = EmptyTrainer(rig), EmptyTrainer(rig), rig.client.train("order")
    turn = first.begin()
    second.work()
    assert second.tasks == []
    review(rig, "accepted meanwhile", "accepted")
    rig.write(lambda session: session.execute(update(Trainer).values(live_until=now() - timedelta(1))))
    assert "no trainer is running" in rig.client.training("order", job.id).warning
    second.work()
    first.go.set()
    turn.result(60)
    rig.work()
    assert second.tasks == first.tasks
    assert [each.version for each in rig.client.versions("order")] == ["1.0.0", "1.0.1"]


@only_sqlite
@pytest.mark.parametrize("change", ["a deleted case", "a new version"])
@pytest.mark.slow
def test_a_job_begins_again_after(rig, change):
    publish(rig, examples=order_cases(3))
    trainer, job = EmptyTrainer(rig), rig.client.train("order")
    turn = trainer.begin()
    if change == "a deleted case":
        review(rig, TEXTS[2], DELETED)
    else:
        publish(rig, order("Other words."), examples=order_cases(2))
    trainer.go.set()
    turn.result(60)
    trainer.work()
    assert (trainer.texts(0), trainer.texts(1)) == (TEXTS, TEXTS[:2])
    latest = rig.client.version("order")
    assert (rig.client.training("order", job.id).published, latest.examples) == (latest.version, 2)
    assert json.loads(bytes(latest.schema))["description"] == ("" if change == "a deleted case" else "Other words.")


@only_sqlite
@pytest.mark.slow
def test_a_team_follows_its_own_jobs_whoever_started_them(rig, small_gguf):
    team, other = Team(rig, "shop", small_gguf), Team(rig, "bank", small_gguf)
    publish(rig, name="shop.order", examples=order_cases(3))
    trainer = EmptyTrainer(rig)
    for client in (rig.client, team.client):
        job = client.train("shop.order")
        with pytest.raises(RegistryError, match="bank"):
            other.client.cancel_training("shop.order", job.id)
        trainer.work()
        assert team.client.training("shop.order", job.id).state == "succeeded"
    assert rig.client.version("shop.order").published_by == "shop-admin"


@only_sqlite
@pytest.mark.parametrize("was_always_allowed", [True, False])
@pytest.mark.slow
def test_the_cloud_is_asked_once_and_sees_examples_only_if_every_version_allowed_it(
    rig, monkeypatch, was_always_allowed
):
    allowed = order() | {"x-maskwire": {"privacy": {"cloud_completion": True}}}
    publish(rig, allowed if was_always_allowed else order(), examples=order_cases(3))
    publish(rig, allowed)
    with Endpoint() as cloud:
        cloud.will(chat_reply(json.dumps([each.to_json() for each in order_cases(2, first=7)])))
        monkeypatch.setenv("MASKWIRE_CLOUD_URL", cloud.url)
        monkeypatch.setenv("MASKWIRE_CLOUD_MODEL", "large")
        trainer, job = EmptyTrainer(rig), rig.client.train("order", write_examples=2)
        trainer.begin().cancel()
        trainer.go.set()
        trainer.work()
    [request] = cloud.requests
    assert (TEXTS[0] in request.body.decode()) == was_always_allowed
    assert [each.model_labelled for each in rig.client.examples("order")] == [False] * 3 + [True] * 2
    assert "model-labelled examples from the cloud: 2" in rig.client.training("order", job.id).notes
    assert "cloud.examples" in [each.action for each in rig.client.audit_log()]
    assert rig.rows(select(TrainingJob.model_labelled, TrainingJob.cloud_request)) == [(None, None)]
    with pytest.raises(RegistryError, match="is model-labelled"):
        rig.client.add_cases("order", rig.client.examples("order"))


@only_sqlite
@pytest.mark.slow
def test_a_deleted_case_is_neither_sent_to_the_cloud_nor_learned_from_it(rig, monkeypatch):
    publish(rig, order() | {"x-maskwire": {"privacy": {"cloud_completion": True}}}, examples=order_cases(3))
    gone, written = order_cases(2, first=7)
    review(rig, gone.text, DELETED)
    with Endpoint() as cloud:
        cloud.will(chat_reply(json.dumps([gone.to_json(), written.to_json()])))
        monkeypatch.setenv("MASKWIRE_CLOUD_URL", cloud.url)
        monkeypatch.setenv("MASKWIRE_CLOUD_MODEL", "large")
        trainer = EmptyTrainer(rig)
        job = rig.client.train("order", write_examples=2, label=[UnlabelledText(gone.text, None)])
        trainer.work()
    assert [gone.text in each.body.decode() for each in cloud.requests] == [False]
    assert trainer.texts() == [*TEXTS, written.text] and rig.client.training("order", job.id).state == "succeeded"
