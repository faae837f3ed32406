"""A device swaps a speech model or a projector alone, and never has a projector beside another language model."""

import asyncio
import contextlib
import os
import random
import shutil
import sys
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from device_agent import Generator
from device_agent.extraction.settings import media_models_for
from device_agent.store import model_files
from device_agent.store.writer import StoreWriter
from device_agent.sync.model_info import read_model_info
from device_agent.sync.models.sources import StoredModels, installed_roles
from maskwire.adapter_file import base_fingerprint
from maskwire.protocol.definitions import sha256_hex
from maskwire.protocol.messages import DesiredModel
from maskwire.protocol.offline_bundle import BlobFolder
from tests.support import models as real_models
from tests.support.fleet.faults import FaultyDisk, PowerCut
from tests.support.fleet.model_bench import ModelBench, TinyModel
from tests.support.tiny_media_models import IMAGE_WORDS, write_speech_outline, write_tiny_projector

pytest.importorskip("llama_cpp", reason="needs llama-cpp-python (the llama extra)")


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """`twin` has the base of `own`, and `other` has another."""
    folder, kinds = tmp_path_factory.mktemp("models"), {"own": "llama", "twin": "llama", "other": "mamba"}
    made = {name: TinyModel(folder, name, kinds[name], seed=seed, words=IMAGE_WORDS) for seed, name in enumerate(kinds)}
    for model in made.values():
        model.desired = replace(model.desired, base=base_fingerprint(model.path))
    return SimpleNamespace(**made)


@pytest.fixture
def bench(tmp_path, models, monkeypatch):
    monkeypatch.setattr(StoredModels, "roles", ("language", "speech", "projector"))
    (tmp_path / "device").mkdir()
    with StoreWriter(tmp_path / "device") as store:
        yield ModelBench(store, models.own, tmp_path / "bundle")


def bundled(bench, name, beside=None, data=None):
    data = data or name.encode().ljust(1000)
    model = DesiredModel(name, sha256_hex(data), len(data), base=beside.desired.base if beside else None)
    bench.bundle.path(model).write_bytes(data)
    return model


def send(bench, state=None, real_trial=False, **media):
    state = state or bench.state_for(bench.own)
    bench.send(replace(state, models=state.models | media))
    asyncio.run(bench.delivery(real_trial=real_trial).attempt_all())


def names(bench):
    return {role: model.name for role, model in bench.store.manifest().models.items()}


def error(bench, role):
    return bench.reports[-1].model_progress[role].error


def test_one_earlier_model_is_kept_for_each_role(bench, models):
    eye, (one, two, three) = bundled(bench, "eye", models.own), (bundled(bench, f"ear{n}") for n in range(3))
    send(bench, projector=eye)
    for model in (one, two, three):
        send(bench, speech=model)
    assert bench.stored == {eye.sha256, two.sha256, three.sha256} <= set(bench.reports[-1].held)
    bench.bundle.path(two).unlink()
    bench.restart()
    send(bench, speech=two)
    snapshot = bench.store.snapshot()
    assert (snapshot.speech_model_path.read_bytes()[:4], snapshot.projector_path.read_bytes()[:3]) == (b"ear1", b"eye")
    assert bench.trials == ["eye", "ear0", "ear1", "ear2"] and bench.runs(models.own)


def test_a_projector_of_another_model_is_not_even_downloaded(bench, models):
    send(bench, projector=bundled(bench, "eye", models.other))
    assert not bench.stored and "for another language model" in error(bench, "projector").detail


def test_the_projector_leaves_when_the_operator_gives_the_device_another_model(bench, models):
    send(bench, projector=bundled(bench, "eye", models.own))
    for model, expected in [
        (models.twin, {"projector": "eye"}),
        (models.other, {}),
        (models.own, {"projector": "eye"}),
    ]:
        file = read_model_info(model.path, tokenizer=False).file
        bench.device.set_identity(replace(bench.device.identity, model=str(model.path), model_file=file))
        bench.run()
        asyncio.run(bench.delivery().attempt_all())
        assert names(bench) == expected


def test_an_agent_that_lacks_an_engine_refuses_and_keeps_its_model(bench, models, monkeypatch, tmp_path):
    send(bench, speech=bundled(bench, "ear0"))
    monkeypatch.setenv("MTMD_CPP_LIB", str(tmp_path))
    monkeypatch.setitem(sys.modules, "_pywhispercpp", None)
    monkeypatch.setattr(StoredModels, "roles", installed_roles())
    send(bench, speech=bundled(bench, "ear1"), projector=bundled(bench, "eye", models.own))
    assert names(bench) == {"speech": "ear0"} and len(bench.stored) == 1
    assert "install maskwire[speech]" in error(bench, "speech").detail
    assert "multimodal library" in error(bench, "projector").detail


def test_a_model_that_rots_is_fetched_again(bench, models):
    send(bench, speech=(ear := bundled(bench, "ear")), projector=bundled(bench, "eye", models.own))
    bench.store.snapshot().speech_model_path.write_bytes(bytes(1000))
    bench.bundle.path(ear).unlink()
    asyncio.run(bench.delivery().repair())
    assert bench.problems == {None: "model_damaged"} and ear.sha256 not in bench.reports[-1].held
    bundled(bench, "ear")
    asyncio.run(bench.delivery().repair())
    assert not bench.problems and bench.store.snapshot().speech_model_path.read_bytes()[:3] == b"ear"


def test_a_full_disk_costs_only_the_smallest_kept_model_that_makes_room(bench, models, monkeypatch):
    eyes = [bundled(bench, f"eye{n}", models.own, bytes([n]) * 5000) for n in range(2)]
    ears = [bundled(bench, f"ear{n}") for n in range(3)]
    for eye, ear in zip(eyes, ears, strict=False):
        send(bench, projector=eye, speech=ear)

    def usage(path):
        return SimpleNamespace(free=12_500 - sum(each.stat().st_size for each in path.glob("delivered/*")))

    monkeypatch.setattr(model_files.shutil, "disk_usage", usage)
    send(bench, speech=ears[2])
    assert bench.stored == {each.sha256 for each in (*eyes, *ears[1:])}


@pytest.mark.parametrize("in_image", [b"ear".ljust(1000), bytes(1000)], ids=["whole", "damaged"])
def test_a_model_comes_from_the_factory_image_unless_that_copy_is_damaged(bench, in_image):
    ear, image = bundled(bench, "ear"), BlobFolder(bench.store.directory / "factory")
    image.path(ear).parent.mkdir(parents=True)
    image.path(ear).write_bytes(in_image)
    if any(in_image):
        bench.bundle.path(ear).unlink()
    send(bench, speech=ear)
    assert names(bench) == {"speech": "ear"}


def test_an_application_follows_each_swap_and_a_pinned_version_keeps_its_projector(bench, models, tmp_path):
    def uses(generator, pinned=None):
        model = generator.model(pinned)
        return [path and path.read_bytes().strip().decode() for path in (model.speech.path, model.projector.path)]

    def opened(**options):
        return Generator(bench.store.directory, context=256, threads=1, **options)

    (given := tmp_path / "given").write_text("given")
    with opened() as usual, opened(model=models.other.path, speech_model=given) as special:
        assert uses(usual) == [None, None]
        send(bench, speech=bundled(bench, "ear0"), projector=bundled(bench, "eye0", models.own))
        pinned = usual.pin("answer")
        assert (uses(usual, pinned), uses(special)) == (["ear0", "eye0"], ["given", None])

        media = {"speech": bundled(bench, "ear1"), "projector": bundled(bench, "eye1", models.other)}
        send(bench, bench.offer(models.other, models.own), **media)
        assert (uses(usual), uses(usual, pinned), uses(special)) == (
            ["ear1", "eye1"],
            ["ear1", "eye0"],
            ["given", "eye1"],
        )
        send(bench, speech=None, projector=None)
        assert (uses(usual), uses(special)) == ([None, None], ["given", None])


def test_a_file_that_replaces_the_own_model_gets_no_projector_even_with_no_agent(bench, models, tmp_path):
    own = shutil.copy(models.own.path, tmp_path / "own.gguf")
    bench.device.set_identity(replace(bench.device.identity, model=str(own)))
    send(bench, speech=bundled(bench, "ear"), projector=bundled(bench, "eye", models.own))
    columns = [["text"], ["Audio"], ["image"]]
    assert [list(media_models_for(bench.store, own, each, {})) for each in columns] == [
        [],
        ["speech_model"],
        ["projector"],
    ]
    shutil.copy(models.other.path, own)
    with Generator(bench.store.directory, context=256, threads=1) as generator:
        assert bench.store.snapshot().projector_path and generator.model().projector.path is None


def test_a_stalled_download_does_not_delay_another_role(bench, models):
    async def run():
        delivery = bench.delivery()
        obtain, running = delivery._source.obtain, asyncio.create_task(delivery.run())
        delivery._source.obtain = lambda model, url: asyncio.Event().wait() if model.vocabulary else obtain(model, url)
        state = bench.offer(models.other, models.own)
        for name in ("ear0", "ear1"):
            bench.send(
                replace(state, sequence=bench.state().sequence, models=state.models | {"speech": bundled(bench, name)})
            )
            delivery.notice_job()
            while names(bench) != {"speech": name}:
                await asyncio.sleep(0.01)
        running.cancel()

    asyncio.run(asyncio.wait_for(run(), 30))
    assert bench.progress.stage == "downloading"


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_no_order_of_states_and_restarts_saves_a_projector_beside_another_model(bench, models, seed, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    languages = vars(models)
    eyes = [bundled(bench, f"{name}-{n}", languages[name]) for name in ("own", "other") for n in (0, 1)]
    draw, save, seen = random.Random(seed), bench.store.save, set()

    def checked(record):
        if "projector" in (running := getattr(record, "models", {})):
            seen.add((running["language"].name if "language" in running else "own", running["projector"].name[:-2]))
        save(record)

    monkeypatch.setattr(bench.store, "save", checked)
    for _ in range(150):
        if draw.random() < 0.4:
            state = bench.offer(draw.choice([*languages.values()]), models.own)
            named = draw.choice([{}, {"projector": None}, *({"projector": each} for each in eyes)])
            bench.send(replace(state, models=state.models | named))
        elif draw.random() < 0.1:
            bench.restart()
        elif jobs := [job for job in bench.device.model_jobs if job.can_start]:
            asyncio.run(bench.delivery().attempt(draw.choice(jobs)))
    assert len(seen) > 1 and seen <= {("own", "own"), ("twin", "own"), ("other", "other")}


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["full", "power"])
def test_a_fault_at_each_operation_on_the_disk(bench, models, fault, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    monkeypatch.setattr("device_agent.sync.models.sources.in_daemon_thread", call_here)
    send(bench, speech=bundled(bench, "ear0"), projector=bundled(bench, "eye0", models.own))
    folder, state = bench.store.directory, bench.offer(models.other, models.own)
    media = {"speech": bundled(bench, "ear1"), "projector": bundled(bench, "eye1", models.other)}
    shutil.copytree(folder, tmp_path / "before")

    def trial(fault, at):
        shutil.rmtree(folder)
        shutil.copytree(tmp_path / "before", folder)
        bench.restart()
        bench.run(60)
        with monkeypatch.context() as patch, contextlib.suppress(PowerCut):
            disk = FaultyDisk(patch, folder, fault, at)
            send(bench, state, **media)
        if fault == "power":
            disk.tear_unsynced()
            bench.restart()
        found, snapshot = names(bench), bench.store.snapshot()
        assert (found.get("language"), found["projector"]) in [(None, "eye0"), ("other", "eye1")], at
        for role, path in [("speech", snapshot.speech_model_path), ("projector", snapshot.projector_path)]:
            assert path.read_bytes().strip().decode() == found[role], at
        bench.run(60)
        send(bench, state, **media)
        bench.run(60)
        assert names(bench) == {"language": "other", "speech": "ear1", "projector": "eye1"}, (at, disk.operations)
        return disk.operations

    for at in range(len(trial(None, None))):
        assert len(trial(fault, at)) > at


async def call_here(function, *arguments):
    return function(*arguments)


@pytest.mark.slow
def test_only_a_projector_that_runs_with_the_model_passes_its_trial(bench, models, tmp_path):
    if "projector" not in installed_roles():
        pytest.skip("needs llama.cpp's multimodal library")
    for name, options, reason in [
        ("good", {}, None),
        ("wide", {"width": 64}, "cannot use the projector"),
        ("blind", {"scale": float("nan")}, "not numbers"),
    ]:
        data = write_tiny_projector(tmp_path / name, **options).read_bytes()
        send(bench, real_trial=True, projector=bundled(bench, name, models.own, data))
        assert names(bench) == {"projector": "good"}, bench.reports[-1].model_progress
        assert reason is None or reason in error(bench, "projector").detail


@pytest.mark.slow
def test_only_a_speech_model_that_runs_passes_its_trial(bench, tmp_path):
    whole = real_models.whisper("tiny").read_bytes()
    norm = whole.index(b"encoder.ln_post.weight") + len(b"encoder.ln_post.weight")
    for name, data, reason in [
        ("good", whole, None),
        ("empty", write_speech_outline(tmp_path / "empty").read_bytes(), "whisper.cpp cannot load"),
        ("deaf", whole[:norm] + b"\xff" * 1536 + whole[norm + 1536 :], "not numbers"),
    ]:
        send(bench, real_trial=True, speech=bundled(bench, name, data=data))
        assert names(bench) == {"speech": "good"}, bench.reports[-1].model_progress
        assert reason is None or reason in error(bench, "speech").detail
