"""A device swaps its model and the files for it together, and nothing that goes wrong costs it the running pair."""

import asyncio
import contextlib
import os
import shutil
import tracemalloc
import weakref
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from device_agent import Generator
from device_agent.store import model_files, spool
from device_agent.store.writer import StoreWriter
from device_agent.sync import factory
from device_agent.sync.models.sources import StoredModels
from device_agent.telemetry.status import read_status
from maskwire.protocol.definitions import sha256_hex
from maskwire.protocol.messages import AppliedModel, OwnModel
from tests.support.fleet.faults import FaultyDisk, PowerCut
from tests.support.fleet.model_bench import ModelBench, TinyModel, file_server

pytest.importorskip("llama_cpp", reason="needs llama-cpp-python (the llama extra)")


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """`twin` has the tokens of `first`. The others all differ."""
    folder, words = tmp_path_factory.mktemp("models"), {"own": [], "first": ["ab"], "twin": ["ab"], "last": ["cd"]}
    made = {name: TinyModel(folder, name, seed=seed, words=words[name]) for seed, name in enumerate(words)}
    return SimpleNamespace(**made)


@pytest.fixture
def bench(tmp_path, models):
    (tmp_path / "device").mkdir()
    with StoreWriter(tmp_path / "device") as store:
        yield ModelBench(store, models.own, tmp_path / "bundle")


def hashes(*models):
    return {model.desired.sha256 for model in models}


def free_space(monkeypatch, bench, size):
    """A disk on which the delivered models may take `size` bytes."""

    def usage(path):
        return SimpleNamespace(free=size - sum(each.stat().st_size for each in path.glob("delivered/*")))

    monkeypatch.setattr(model_files.shutil, "disk_usage", usage)


def test_schemas_are_updated_during_a_download_and_then_swapped_with_the_model(bench, models):
    own, first = models.own, models.first
    bench.send(bench.offer(first, own, "1.1.0"))
    assert bench.runs(own, "1.1.0") and bench.progress.stage == "downloading"
    assert read_status(bench.store).next_model.name == "first"
    bench.attempt()
    assert bench.runs(first, "1.1.0") and bench.trials == ["first"]
    assert "checking" in [each.stage for report in bench.reports for each in report.model_progress.values()]

    report, status = bench.reports[-1], read_status(bench.store)
    assert (report.vocabulary, report.model) == (first.vocabulary.fingerprint, first.desired.sha256)
    assert report.models == {"language": AppliedModel("first", first.desired.sha256)}
    assert report.own_model == OwnModel(own.vocabulary.fingerprint, own.desired.sha256, bench.reports[0].base)
    assert (bench.progress, report.problems, status.next_model, status.problems) == (None, (), None, [])
    assert (status.model.name, status.model.path) == ("first", str(bench.store.model_path()))

    bench.restart()
    bench.send(bench.state_for(first, "1.0.0"))  # as from a restored registry, which knows no model
    assert bench.runs(first) and bench.device.model_job is None


def test_a_rollback_needs_no_download_and_only_the_last_model_is_kept(bench, models):
    own, first, twin, last = models.own, models.first, models.twin, models.last
    before = own.path.stat()
    for following, running in ((twin, own), (first, twin), (last, first)):
        bench.move(following, running)
        assert bench.runs(following)
    assert bench.stored == hashes(first, last)

    state = bench.offer(first, last)
    bench.bundle.path(first.desired).unlink()
    bench.fetches.clear()
    bench.restart()
    bench.send(state)
    bench.attempt()
    assert bench.runs(first) and not bench.fetches and bench.trials == ["twin", "first", "last"]

    bench.move(own, first)
    assert bench.runs(own) and bench.stored == hashes(first) and not bench.reports[-1].models
    assert (own.path.stat().st_ino, own.path.stat().st_ctime_ns) == (before.st_ino, before.st_ctime_ns)


def test_a_rollback_that_crosses_the_swap_is_followed(bench, models):
    bench.move(models.first, models.own)
    bench.send(replace(bench.state_for(models.own), models={"language": None}))
    bench.attempt()
    assert bench.runs(models.own)


def test_a_model_that_the_device_owns_is_not_downloaded(bench, models):
    bench.send(replace(bench.state_for(models.own), models={"language": replace(models.own.desired, name="同")}))
    assert bench.device.model_job is None and bench.reports[-1].models["language"].name == "同"
    assert read_status(bench.store).model.name == "同"


def test_a_swap_that_would_cost_a_schema_waits(bench, models):
    state = bench.offer(models.first, models.own)
    bench.send(replace(state, switch=replace(state.switch, schemas={})))
    bench.attempt()
    assert bench.runs(models.own) and not bench.problems
    assert bench.progress.error.code == "lacking" and "answer" in bench.progress.error.detail

    state = bench.offer(models.first, models.own)
    bench.send(replace(state, switch=replace(state.switch, schemas=state.schemas)))  # for the old tokens
    assert bench.runs(models.own) and bench.progress.error.code == "unusable" and not bench.problems

    bench.store.models.path(models.first.desired).write_bytes(b"written while it waited")
    bench.send(bench.offer(models.first, models.own))
    assert bench.runs(models.own) and bench.progress.stage == "downloading"
    bench.attempt()
    assert bench.runs(models.first)


def test_the_own_model_must_still_be_there_and_is_never_removed(bench, models):
    bench.move(models.first, models.own)
    inside = bench.store.model_path()
    bench.device.set_identity(replace(bench.device.identity, model=str(inside.with_name("gone.gguf"))))
    bench.move(models.own, models.first)
    assert bench.runs(models.first) and "gone.gguf is gone" in bench.progress.error.detail

    bench.device.set_identity(replace(bench.device.identity, model=str(inside)))
    (notes := inside.with_name("notes.gguf")).touch()
    bench.move(models.twin, models.first)
    bench.move(models.last, models.twin)
    bench.store.__exit__()
    factory.reset(bench.store.directory)
    assert set(inside.parent.iterdir()) == {inside, notes}


@pytest.mark.parametrize("spoil", [lambda data: data[:-1] + b"?", lambda data: data[1:] + b"longer"])
def test_a_damaged_file_is_never_loaded(bench, models, spoil):
    bench.send(bench.offer(models.first, models.own))
    bench.bundle.path(models.first.desired).write_bytes(spoil(models.first.path.read_bytes()))
    bench.attempt()
    assert bench.runs(models.own) and not bench.trials and not bench.stored
    assert bench.progress.error.code == "damaged" and bench.progress.error in read_status(bench.store).problems


def test_a_torn_download_is_fetched_again_with_no_error(bench, models):
    bench.send(bench.offer(models.first, models.own))
    bench.store.models.append(models.first.desired, lambda offset: [bytes(1000)])
    bench.attempt()
    assert bench.runs(models.first)
    assert not any(each.error for report in bench.reports for each in report.model_progress.values())


def test_the_running_model_is_fetched_again_if_it_rots(bench, models):
    bench.move(models.first, models.own)
    whole, bundled = models.first.path.read_bytes(), bench.bundle.path(models.first.desired)
    bench.store.model_path().write_bytes(whole[:-1] + b"?")
    bundled.unlink()
    asyncio.run(bench.delivery().repair())
    assert bench.problems == {None: "model_damaged"} and models.first.desired.sha256 not in bench.reports[-1].held
    bundled.write_bytes(whole)
    asyncio.run(bench.delivery().repair())
    assert bench.runs(models.first) and not bench.problems


def test_a_full_disk_stops_a_download_before_it_starts_and_the_kept_model_gives_way(bench, models, monkeypatch):
    size = models.first.desired.size
    free_space(monkeypatch, bench, size)
    bench.move(models.first, models.own)
    assert bench.runs(models.own) and not bench.stored
    assert bench.progress.error.code == "no_space" and f"{size // 10:,} more free bytes" in bench.progress.error.detail

    free_space(monkeypatch, bench, size * 5 // 2)
    bench.attempt()
    bench.move(models.twin, models.first)
    assert bench.stored == hashes(models.first, models.twin)
    bench.move(models.last, models.twin)
    assert bench.runs(models.last) and bench.stored == hashes(models.twin, models.last)


def test_an_agent_that_cannot_try_a_model_takes_none(bench, models, monkeypatch):
    monkeypatch.setattr(StoredModels, "roles", ())
    bench.move(models.first, models.own)
    assert bench.runs(models.own) and not bench.stored and "maskwire[llama]" in bench.progress.error.detail


def test_a_trial_that_is_killed_costs_the_agent_nothing(bench, models, monkeypatch):
    monkeypatch.setattr("device_agent.sync.models.sources.TRIAL_SECONDS", 0)
    bench.send(bench.offer(models.first, models.own))
    bench.attempt(real_trial=True)
    assert bench.runs(models.own) and "(signal 9)" in bench.progress.error.detail


def test_memory_does_not_grow_with_the_file(bench, models, tmp_path):
    large = TinyModel(tmp_path, "large", padding=16 << 20)
    bench.send(bench.offer(large, models.own))
    tracemalloc.start()
    bench.attempt()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert bench.runs(large) and peak < 4 << 20


def test_an_application_follows_the_swap_and_each_model_has_its_own_counts(bench, models):
    talk = [{"role": "user", "content": "Well?"}]
    with Generator(bench.store.directory, context=256, threads=1) as generator:
        pinned, early = generator.pin("answer"), generator.generate("answer", talk)
        old = weakref.ref(generator.model(pinned))
        bench.move(models.first, models.own)
        for _ in range(2):
            assert generator.generate("answer", talk).status == generator.generate(pinned, talk).status == "valid"
            assert (generator.model().name, generator.model(pinned)) == ("first", old())
        generator.score(early, 1)
        del pinned
        assert old() is None, "the old model is still loaded"
        assert generator.model_names == {"own", "first"}
    batches = bench.store.read_spool(()).values()
    counted = {usage.model: usage.counters for usage in spool.sum_usage((), (u for each in batches for u in each))}
    own, first = counted[None], counted[models.first.desired.sha256]
    assert (own["calls"], own["quality_scores"], first["calls"], "quality_scores" in first) == (3, 1, 2, False)
    bench.run(60)
    assert {usage.model: usage.counters for usage in bench.reports[-1].usage} == counted


@pytest.mark.slow
@pytest.mark.parametrize("ranges", [True, False])
def test_a_cut_download_goes_on_from_where_it_stopped(bench, models, ranges):
    with file_server(models.first.path.read_bytes()) as server:
        bench.device.set_identity(replace(bench.device.identity, registry=server.url))
        bench.send(bench.offer(models.first, models.own))
        server.cut_after, server.ranges = 100_000, ranges
        bench.attempt(online=True)
        assert bench.runs(models.own) and (bench.progress.received, bench.progress.error.code) == (100_000, "download")
        bench.restart()
        server.cut_after = None
        bench.attempt(online=True)
    assert bench.runs(models.first) and server.offsets == [0, 100_000]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda data: data.replace(b"blk.3.attn_q", b"blk.3.attn_z"), "trial load failed: llama.cpp cannot load"),
        (lambda data: data[:-5000] + b"\xff" * 5000, "not numbers"),
        (lambda data: data.replace(b"\x02" + bytes(7) + b"ab", b"\x02" + bytes(7) + b"zz"), "its tokenizer is"),
    ],
)
def test_a_model_that_fails_its_trial_is_not_swapped_in(bench, models, spoil, reason):
    state, data = bench.offer(models.first, models.own), spoil(models.first.path.read_bytes())
    signed = replace(models.first.desired, sha256=sha256_hex(data), size=len(data))
    bench.bundle.path(signed).write_bytes(data)
    bench.send(replace(state, models={"language": signed}))
    bench.attempt(real_trial=True)
    assert bench.runs(models.own) and bench.progress.error.code == "unusable" and reason in bench.progress.error.detail


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["error", "full", "power"])
def test_a_fault_at_each_operation_on_the_disk(bench, models, fault, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    bench.move(models.first, models.own)
    folder, state = bench.store.directory, bench.offer(models.last, models.first)
    shutil.copytree(folder, tmp_path / "before")

    def attempt():
        bench.send(state)
        if bench.device.model_job:
            bench.attempt()

    def trial(fault, at):
        shutil.rmtree(folder)
        shutil.copytree(tmp_path / "before", folder)
        bench.restart()
        bench.run(60)
        with monkeypatch.context() as patch, contextlib.suppress(PowerCut):
            disk = FaultyDisk(patch, folder, fault, at)
            patch.setattr("device_agent.sync.models.sources.in_daemon_thread", call_here)
            attempt()
        if fault == "power":
            disk.tear_unsynced()
            bench.restart()
        assert bench.runs(models.first) or bench.runs(models.last), (at, disk.operations)
        bench.run(60)
        attempt()
        bench.run(60)
        assert bench.runs(models.last) and not bench.problems and not bench.progress, (at, disk.operations)
        assert bench.stored == hashes(models.first, models.last)
        return disk.operations

    for at in range(len(trial(None, None))):
        assert len(trial(fault, at)) > at


async def call_here(function, *arguments):
    return function(*arguments)
