"""Speech models and projectors as the subjects of rollouts, with the real gateway and real devices."""

import hashlib

import pytest

from device_agent.store.spool import Spool
from device_agent.sync.device import DeviceSync
from maskwire import MaskwireError
from maskwire.client import RegistryError
from maskwire.resources.rollouts import Gates, RollbackRequest, RolloutRequest, Stage
from tests.support.fleet.delivery import add_model, deliver, running
from tests.support.fleet.registry import problem
from tests.support.tickets import ticket
from tests.support.tiny_media_models import write_speech_outline, write_tiny_projector
from tests.support.tiny_models import write_tiny_model

on_sqlite = pytest.mark.parametrize("location", ["sqlite"], indirect=True)

ROLES = ("language", "speech", "projector")


@pytest.fixture
def device(rig, files, tmp_path, monkeypatch):
    """It runs its own copy of "llama". Each language model has a projector, and there are two speech models."""
    monkeypatch.setattr("device_agent.sync.models.sources.StoredModels.roles", ROLES)
    for seed, name in enumerate(("llama", "mamba")):
        add_model(rig, name, files[name])
        add_model(rig, f"{name}-eye", write_tiny_projector(tmp_path / f"{name}.gguf", seed=seed), language_model=name)
        add_model(rig, f"ear{seed}", write_speech_outline(tmp_path / f"ear{seed}.bin", seed))
    made = add_device(rig, files["llama"])
    rig.deploy("ticket", ticket())
    return made


def add_device(rig, model, roles=ROLES):
    device = rig.add_device(model)
    device.core = DeviceSync(device.store, device._send, model_roles=roles)
    rig.settle(1)
    return device


def runs(device):
    return tuple(running(device, role) for role in ROLES)


def roll_out(rig, *names, reason=""):
    for name in names:
        rig.client.roll_out(name, RolloutRequest(name, True, reason=reason))
        deliver(rig)


def roll_back(rig, name):
    rig.client.roll_back(name)
    deliver(rig)


def pairs_saved(device, monkeypatch):
    """Collects the language model and the projector of every manifest that the device writes."""
    pairs, save = [], device.store.save

    def noting(record):
        if (models := getattr(record, "models", None)) is not None:
            pairs.append(tuple(models[role].name if role in models else None for role in ("language", "projector")))
        save(record)

    monkeypatch.setattr(device.store, "save", noting)
    return pairs


@pytest.mark.slow
@on_sqlite
def test_each_role_is_rolled_out_and_back_alone(rig, device):
    schemas = device.store.manifest().schemas
    roll_out(rig, "ear0", "llama-eye", "ear1")
    assert runs(device) == (None, "ear1", "llama-eye") and rig.listed(device).in_sync
    listed = {each.name: (each.role, each.devices, each.language_models) for each in rig.client.models()}
    assert listed["ear1"] == ("speech", 1, ()) and listed["ear0"] == ("speech", 0, ())
    assert listed["llama-eye"] == ("projector", 1, ("llama",)) and listed["llama"] == ("language", 1, ())
    with pytest.raises(RegistryError, match="1 device runs ear1"):
        rig.client.remove_model("ear1")

    roll_back(rig, "ear1")
    assert runs(device) == (None, "ear0", "llama-eye")
    assert rig.client.preview_rollback("ear0", RollbackRequest()).withdrawn == 1
    roll_back(rig, "ear0")
    assert runs(device) == (None, None, "llama-eye") and device.store.snapshot().speech_model_path is None
    roll_back(rig, "llama-eye")
    assert runs(device) == (None, None, None) and rig.listed(device).in_sync
    assert device.store.manifest().schemas == schemas


@pytest.mark.slow
@pytest.mark.parametrize("location", ["postgresql"], indirect=True)
def test_a_projector_is_swapped_together_with_its_model_in_both_directions(rig, device, monkeypatch):
    roll_out(rig, "ear0", "llama-eye")
    with pytest.raises(RegistryError, match="1 device would read no more images, because the projector llama-eye"):
        roll_out(rig, "mamba")
    preview = rig.client.preview_rollout("mamba-eye", RolloutRequest("mamba-eye"))
    assert (preview.audience, preview.left_out) == (0, {"with another language model": 1})
    roll_out(rig, "mamba-eye")
    assert runs(device) == (None, "ear0", "llama-eye") and not device.core.model_jobs

    pairs = pairs_saved(device, monkeypatch)
    roll_out(rig, "mamba")
    assert runs(device) == ("mamba", "ear0", "mamba-eye") and rig.listed(device).in_sync
    assert rig.client.rollout("mamba-eye").answers.applied == 1
    monkeypatch.setattr("tests.support.fleet.delivery._Source._fetch", None)  # a rollback downloads nothing
    roll_back(rig, "mamba")
    assert runs(device) == (None, "ear0", "llama-eye") and rig.listed(device).in_sync
    assert set(pairs) == {("mamba", "mamba-eye"), (None, "llama-eye")}


@pytest.mark.slow
@on_sqlite
def test_a_projector_leaves_with_its_model_and_stays_with_another_file_of_it(rig, device, tmp_path, monkeypatch):
    add_model(rig, "twin", write_tiny_model(tmp_path / "twin.gguf", "llama", seed=1))  # with the same norms
    roll_out(rig, "llama-eye")
    pairs = pairs_saved(device, monkeypatch)
    roll_out(rig, "twin")
    roll_out(rig, "mamba", reason="we read no images any more")
    assert device.store.snapshot().projector_path is None and rig.listed(device).in_sync
    roll_out(rig, "mamba-eye")
    roll_back(rig, "mamba")
    assert list(dict.fromkeys(pairs)) == [("twin", "llama-eye"), ("mamba", None), ("mamba", "mamba-eye")]
    assert runs(device) == ("twin", None, "llama-eye")


@pytest.mark.slow
@on_sqlite
def test_a_model_waits_for_a_projector_that_fails_and_is_not_blamed(rig, device):
    roll_out(rig, "llama-eye", "mamba-eye")
    started = rig.client.roll_out("mamba", RolloutRequest("mamba", stages=[Stage(100)], soak_seconds=0))
    deliver(rig, {device: "mamba-eye"})
    assert runs(device) == (None, None, "llama-eye") and rig.client.rollout("mamba").state == "running"
    assert "it waits for the projector mamba-eye: its trial" in next(rig.client.rollout_devices(started.id)).error
    roll_back(rig, "mamba-eye")
    assert runs(device) == ("mamba", None, None)


@pytest.mark.slow
@on_sqlite
def test_an_agent_without_the_engine_is_left_out_and_keeps_what_it_had(rig, device):
    roll_out(rig, "ear0")
    device.core = DeviceSync(device.store, device._send, model_roles=("language",))
    rig.settle(1)
    for name, advice in [("ear1", "install maskwire[speech]"), ("llama-eye", "multimodal library")]:
        assert advice in rig.client.preview_rollout(name, RolloutRequest(name)).warnings[-1]
        roll_out(rig, name)
        assert advice in rig.client.rollout(name).warnings[0]
    assert runs(device) == (None, "ear0", None)


@pytest.mark.slow
@pytest.mark.parametrize(("flagged", "outcome"), [(10, "done"), (150, "rolled_back")])
@on_sqlite
def test_the_gates_compare_a_device_with_its_time_before_a_speech_model(rig, device, flagged, outcome):
    def work(flagged):
        (device.store.directory / "spool").mkdir(exist_ok=True)
        with Spool(device.store.directory) as spool:
            spool.add("ticket", "1.0.0", {"calls": 200, "generations": 200, "needs_review": flagged})
        rig.settle(60)

    roll_out(rig, "ear0")
    work(10)
    work(10)
    plan = {"stages": [Stage(100)], "soak_seconds": 0, "gates": Gates(min_documents=100)}
    rig.client.roll_out("ear1", RolloutRequest("ear1", **plan))
    rig.settle()
    work(10)  # during the download, which says nothing about the new model
    deliver(rig)
    rig.settle(60)
    assert rig.client.rollout("ear1").state == "running"
    work(flagged)
    rig.settle(60)
    deliver(rig)
    status = rig.client.rollout("ear1")
    assert status.state == outcome, status.stages[0].gates
    assert running(device, "speech") == ("ear1" if outcome == "done" else "ear0")


@on_sqlite
def test_the_role_comes_from_the_file_and_a_projector_needs_its_model(rig, files, tmp_path):
    def put(data, **query):
        return rig.http.put("/v1/models/m", params={"sha256": hashlib.sha256(data).hexdigest(), **query}, content=data)

    eye, ear = write_tiny_projector(tmp_path / "eye.bin"), write_speech_outline(tmp_path / "ear.gguf")
    for name in ("llama", "mamba"):
        rig.client.add_model(name, files[name])
    assert rig.client.add_model("ear", ear).job is None
    assert rig.client.add_model("eye", eye, language_model="llama").model.base == rig.client.model("llama").base
    for name, path, model, words in [
        ("m", eye, None, "name that with --for"),
        ("m", eye, "ear", "ear is a speech model"),
        ("m", eye, "lfm2", "there is no model named 'lfm2'"),
        ("eye", eye, "mamba", "was added for another model"),
        ("m", ear, "llama", "only a projector belongs"),
        ("m", write_tiny_projector(tmp_path / "deaf.gguf", sees=False), "llama", "no image encoder"),
    ]:
        with pytest.raises(MaskwireError, match=words):
            rig.client.add_model(name, path, language_model=model)
    assert "name that with --for" in problem(put(eye.read_bytes()), 400)
    assert "truncated" in problem(put(eye.read_bytes()[:-100], language_model="llama"), 400)
    for data in (ear.read_bytes()[:-1], ear.read_bytes()[:30], ear.read_bytes() + b"?"):
        assert problem(put(data), 400).endswith("the speech model is damaged, or was cut short")
    assert [each.name for each in rig.client.models()] == ["llama", "mamba", "ear", "eye"]
