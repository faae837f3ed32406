"""A model as a rollout's subject, with the real gateway and real devices."""

from datetime import timedelta

import msgspec
import pytest
from sqlalchemy import select, update

from device_agent.sync.device import DeviceSync
from maskwire.client import RegistryError
from maskwire.matching.vocabulary import fingerprint_of
from maskwire.protocol.messages import Problem
from maskwire.resources.rollouts import Gates, PinRequest, RollbackRequest, RolloutRequest, Stage
from maskwire.tokenizers.gguf import read_gguf
from registry.db.tables.base import now
from registry.db.tables.fleet import Build, Presence, StoredVocabulary
from registry.db.tables.rollouts import RolloutStage
from registry.db.tables.schemas import Version
from tests.support.fleet.delivery import ERROR, add_model, client_of, deliver, running
from tests.support.tickets import ticket

ONE_STAGE = {"stages": [Stage(100)], "soak_seconds": 0, "gates": Gates(min_documents=0)}

slow_on_sqlite = pytest.mark.parametrize("location", [pytest.param("sqlite", marks=pytest.mark.slow)], indirect=True)


@pytest.fixture
def fleet(rig, small_gguf, files):
    """Two devices, in Rome and in Paris, that run a schema on a model with another vocabulary than the registry's."""
    rig.add_vocabulary(small_gguf)
    devices = [rig.add_device(small_gguf) for _ in range(2)]
    for device, site in zip(devices, ("rome", "paris"), strict=True):
        rig.client.label_device(device.id, {"site": site})
    rig.deploy("ticket", ticket())
    add_model(rig, "llama", files["llama"])
    return devices


def vocabulary(device):
    return device.store.manifest().vocabulary


def test_a_model_arrives_with_its_artifacts_and_each_device_returns_to_what_it_ran(rig, fleet, files, small_gguf):
    (rome, paris), client = fleet, rig.client
    own, artifact = vocabulary(rome), rome.active("ticket").artifact
    add_model(rig, "曼巴", files["mamba"])
    client.roll_out("llama", RolloutRequest("llama", True, {"site": ["rome"]}))
    deliver(rig)
    assert [running(rome), running(paris)] == ["llama", None]
    assert vocabulary(rome) == fingerprint_of(*read_gguf(files["llama"])) != own
    assert rome.versions == {"ticket": "1.0.0"} and rome.active("ticket").artifact != artifact

    client.roll_out_to_all("曼巴", "曼巴")
    deliver(rig)
    status = client.rollout("曼巴")
    assert (status.state, status.title, status.running) == ("done", "model 曼巴", 2)
    records = [(each.state, each.previous_version) for each in client.rollout_devices(status.id)]
    assert records == [("applied", "llama"), ("applied", None)]
    assert [each.devices for each in client.models()] == [0, 2]
    listed = rig.listed(rome)
    assert listed.in_sync and list(listed.schemas) == ["ticket"] and listed.models["language"].name == "曼巴"
    with pytest.raises(RegistryError, match="2 devices run 曼巴"):
        client.remove_model("曼巴")

    preview = client.preview_rollback("曼巴", RollbackRequest())
    assert (preview.returns, preview.withdrawn) == ({"llama": 1}, 1)
    client.roll_back("曼巴")
    rig.settle()
    assert client.rollout("曼巴").devices.failed == 0
    deliver(rig)
    assert [running(rome), running(paris)] == ["llama", None]
    assert (vocabulary(paris), paris.active("ticket").artifact) == (own, artifact)
    status = client.rollout("曼巴")
    assert (status.state, status.devices.applied) == ("rolled_back", 2) and rig.listed(paris).in_sync
    client.remove_model("曼巴")
    assert [each.name for each in client.rollouts()] == ["曼巴", "llama", "ticket"]


@slow_on_sqlite
def test_a_model_that_devices_cannot_load_is_rolled_back_and_schemas_are_updated_meanwhile(rig, fleet):
    started = rig.client.roll_out("llama", RolloutRequest("llama", **ONE_STAGE))
    rig.deploy("ticket", ticket("a"))
    assert [each.versions for each in fleet] == [{"ticket": "1.1.0"}] * 2
    deliver(rig, dict.fromkeys(fleet, "llama"))
    status = rig.client.rollout("llama")
    assert status.state == "rolled_back" and "failed activation" in status.reason
    assert all(each.state == "failed" and ERROR in each.error for each in rig.client.rollout_devices(started.id))
    assert all(each.core.model_job is None and rig.listed(each).in_sync for each in fleet)
    assert rig.client.rollout("ticket").answers.failed == 0
    assert "llama has failed before" in rig.client.preview_rollout("llama", RolloutRequest("llama")).warnings[0]


@slow_on_sqlite
def test_a_slow_download_is_neither_silence_nor_a_reason_to_pause(rig, fleet):
    started = rig.client.roll_out("llama", RolloutRequest("llama", patience_seconds=60, **ONE_STAGE))

    def an_hour_later():
        rig.write(
            lambda session: session.execute(update(RolloutStage).values(waiting_since=now() - timedelta(hours=1)))
        )
        rig.settle()
        return rig.client.rollout("llama")

    rig.settle()
    for device in fleet:
        device.core.model_job.received = 50_000
    rig.settle(60)
    assert an_hour_later().state == "running"
    assert [(each.state, each.received) for each in rig.client.rollout_devices(started.id)] == [("pending", 50_000)] * 2

    fleet[0].core.model_job.error = Problem("download", "the connection was cut")
    rig.settle(60)
    first = next(rig.client.rollout_devices(started.id))
    assert first.state == "pending" and "the connection was cut" in first.error

    rig.write(lambda session: session.execute(update(Presence).values(online_until=now())))
    status = an_hour_later()
    assert status.state == "paused" and not status.warnings
    assert {gate.name: gate.verdict for gate in status.stages[0].gates}["silence"] == "skipped"


@slow_on_sqlite
def test_a_schema_that_no_rollout_sends_any_more_is_built_for_the_new_model_too(rig, fleet):
    rome = fleet[0]
    rig.client.roll_out("note", RolloutRequest(rig.publish_version("note", ticket("b")), True, {"site": ["rome"]}))
    rig.settle()
    rig.client.label_device(rome.id, {"site": "oslo"})
    rig.client.roll_out_to_all("llama", "llama")
    deliver(rig)
    assert running(rome) == "llama" and rome.versions == {"note": "1.0.0", "ticket": "1.0.0"}


@slow_on_sqlite
def test_a_rollout_is_refused_while_a_schema_of_its_audience_has_no_build(rig, fleet):
    theirs = select(StoredVocabulary.id).filter_by(name="llama").scalar_subquery()
    failure = {"state": "failed", "sha256": None, "error": "no token spells 票"}
    rig.write(lambda session: session.execute(update(Build).where(Build.vocabulary_id == theirs).values(failure)))
    with pytest.raises(RegistryError, match=r"run ticket 1\.0\.0, which failed to build for it: no token spells 票"):
        rig.client.roll_out("llama", RolloutRequest("llama", True, reason="no reason overrides it"))
    assert rig.client.roll_out("llama", RolloutRequest("llama", True, {"site": ["oslo"]})).warnings
    # A restore can leave devices with a version that the registry lacks.
    rig.write(lambda session: session.execute(update(Version).values(deleted_at=now())))
    with pytest.raises(RegistryError, match=r"ticket 1\.0\.0, which the registry no longer has"):
        rig.client.roll_out_to_all("llama", "llama")


@slow_on_sqlite
def test_an_agent_that_takes_no_models_is_left_out_visibly(rig, fleet):
    old = fleet[1]
    old.core = DeviceSync(old.store, old._send, model_roles=())
    rig.settle(1)
    preview = rig.client.preview_rollout("llama", RolloutRequest("llama"))
    assert (preview.audience, preview.left_out) == (1, {"with an agent that cannot take a model": 1})
    assert [stage.title for stage in preview.stages] == ["1%", "10%", "50%", "100%"]
    rig.client.roll_out_to_all("llama", "llama")
    deliver(rig)
    status = rig.client.rollout("llama")
    assert (status.state, status.answers.total) == ("done", 1) and "1 device is left out" in status.warnings[0]
    assert b"llama" not in msgspec.json.encode(old.core.state)
    with client_of(rig, old) as client, pytest.raises(RegistryError, match="was not sent"):
        list(client.download(f"/v1/device/models/{rig.client.model('llama').sha256}"))


@slow_on_sqlite
def test_requests_that_make_no_sense_for_a_model_are_refused(rig, fleet, files):
    client = rig.client
    add_model(rig, "mamba", files["mamba"])
    client.roll_out("llama", RolloutRequest("llama"))
    for call, words in [
        (lambda: client.roll_out("mamba", RolloutRequest("mamba")), "only one rollout of a model"),
        (lambda: client.roll_out("mamba", RolloutRequest("1.0.0")), "has no versions"),
        (lambda: client.roll_out("mamba", RolloutRequest("mamba", True, {"model": ["a"]})), "choose by another label"),
        (lambda: client.pin("llama", PinRequest("1.0.0", fleet[0].id)), "cannot be pinned"),
        (lambda: client.roll_back("mamba"), "nothing to roll back"),
        (lambda: client.roll_back("llama", to="mamba"), "no finished rollout of mamba"),
        (lambda: client.rollout("mamba"), "mamba has not been rolled out"),
        (lambda: client.remove_model("llama"), "is being rolled out"),
        (lambda: client.publish("llama", ticket()), "is a model's name"),
        (lambda: client.add_model("ticket", files["lfm2"]), "is a schema's name"),
    ]:
        with pytest.raises(RegistryError, match=words):
            call()
